"""Configs in their stored form: each job unpickles only its own values, each stored once.

A value may share objects with the function or with the values before it, as an optimiser shares its
model's parameters. It then refers to them by their place in that other pickle's memo.
Rejected: one pickle for each job, which would store the captured data once a job.
"""

import base64
import enum
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from ...configs.describing import describe
from ...configs.texts import PLAIN, ConfigTexts, drop_constant_fields, is_plain
from ...secrets import masked
from ...store.layout import PayloadPaths
from ...store.records import WHOLE, AnyDict
from ..definitions import loading
from ..fingerprint import Fingerprinter
from ..modules.owners import Held, Met, OwnedPickler, OwnedUnpickler, Owners
from . import buffers, config_copies
from .diagnosis import shipping_error
from .pickler import Dependencies

_SMALL_MEMO = 256  # objects
_INLINE = 1024  # bytes of pickle that may stand in the journal
# A copy of one of these is as good as the original.
_BY_VALUE = (*PLAIN, str, bytes, tuple, frozenset, PurePath, enum.Enum)
_UNSHARED = (*_BY_VALUE, type, BuiltinFunctionType, CodeType, ModuleType)
_THE_FUNCTION = None  # in place of a config key, as the source of a shared object
# A `Job` adds itself here as it is pickled: its sweep's folder and time, and its number.
jobs_met: list[tuple[str, float, int]] = []
Memo = dict[int, tuple[int, object]]  # by id: an object's place in a pickle, and the object


@functools.lru_cache(maxsize=256)
def _can_be_shared(cls: type) -> bool:
    return not (issubclass(cls, _UNSHARED) or cls.__name__.lower().endswith(("dtype", "ufunc")))


def _has_identity(obj: Any) -> bool:
    cls: Any = type(obj)
    if cls is FunctionType:
        return not (loading.is_named_by_its_module(obj) or loading.is_named_by_main(obj))
    return _can_be_shared(cls)


class _ValuePickler(OwnedPickler):
    shipped: dict[int, str]
    sources: dict[str | None, Callable[[], Memo]]
    refers_to_function = False

    def persistent_id(self, obj: object) -> object:
        if type(obj).__module__ == "jupyter_gpujobs.client.job":  # even if the function has it too
            return None
        if name := self.shipped.get(id(obj)):
            self.refers = True
            return name
        for source, memo in self.sources.items() if _has_identity(obj) else ():
            if found := memo().get(id(obj)):
                self.refers = True
                self.refers_to_function |= source is _THE_FUNCTION
                return source, found[0]
        return super().persistent_id(obj)


class _ValueUnpickler(OwnedUnpickler):
    memo_of: Callable[[Any], dict[int, object]]

    def persistent_load(self, pid: Any) -> Any:
        if isinstance(pid, str):
            return loading.main_namespace()[pid]
        if type(pid) is list:
            return super().persistent_load(pid)
        source, place = pid
        return self.memo_of(source)[place]


@dataclass(eq=False, slots=True)
class _Pickled:
    stream: bytes
    extents: list[buffers.Extent]
    memo: Memo
    stands_alone: bool  # it needs no other pickle, and holds no code
    needs_function: bool
    awaits: list[tuple[str, float, int]]
    entry: AnyDict | None = None  # once a job uses it


class _Earlier:
    """A config's values so far. Small ones are found by their objects, and large ones by comparing."""

    def __init__(self, overlap: Callable[[_Pickled, _Pickled], bool]) -> None:
        self._overlap = overlap
        self._values: dict[str, tuple[int, _Pickled]] = {}
        self._small: dict[int, list[str]] = {}
        self._large: list[str] = []

    def add(self, name: str, pickled: _Pickled) -> None:
        self._values[name] = len(self._values), pickled
        if len(pickled.memo) > _SMALL_MEMO:
            self._large.append(name)
        else:
            for key in pickled.memo:
                self._small.setdefault(key, []).append(name)

    def related(self, pickled: _Pickled) -> dict[str, _Pickled]:
        names = {name for name in self._large if self._overlap(pickled, self._values[name][1])}
        fewer, more = sorted((pickled.memo.keys(), self._small.keys()), key=len)
        names.update(name for key in fewer if key in more for name in self._small[key])
        return {
            name: self._values[name][1] for name in sorted(names, key=lambda n: self._values[n][0])
        }


@dataclass
class Function:
    """What config values need to know of the pickle that a job loads before them."""

    shipped: dict[str, Any] = field(default_factory=dict)  # the globals that travel in it
    memo: Callable[[], Memo] = dict
    met: Met = field(default_factory=dict)  # the modules' objects that it holds
    leave_out: Callable[[str], bool] = lambda name: False
    early_keys: Collection[str] = ()  # of values that are loaded before its globals are


class ConfigPacker:
    def __init__(
        self,
        digests: buffers.Digests,
        found: Dependencies,
        owners: Owners,
        function: Function,
        payload: PayloadPaths,
    ) -> None:
        self.data, self._named = buffers.DataFile(digests), dict[int, tuple[object, str]]()
        self.fingerprints = Fingerprinter(digests, function.leave_out, self._named)
        self._leaf_prints = Fingerprinter(digests, function.leave_out, self._named)
        self.filled: Held = {}  # the modules' objects that the values hold
        self._found, self._owners, self._payload, self._function = found, owners, payload, function
        self._function_memo = functools.cache(function.memo)  # which few configs need
        shipped = function.shipped
        self._leave_out = lambda name: name in shipped or function.leave_out(name)
        self._shipped = {id(v): k for k, v in shipped.items() if not isinstance(v, _BY_VALUE)}
        self._pickled: dict[tuple[object, ...], _Pickled] = {}
        self._canonical: dict[int, bytes] = {}
        self._overlaps: dict[tuple[_Pickled, _Pickled], bool] = {}

    def pack(self, configs: Sequence[AnyDict]) -> list[tuple[str, AnyDict]]:
        jobs, texts = [], ConfigTexts(self._leaf_prints.config_value, len(configs))
        for index, config in enumerate(configs):
            stored, canonical, earlier = {}, {}, _Earlier(self._overlap)
            for name, value in config.items():
                if is_plain(value):
                    stored[name] = canonical[name] = value
                    if type(value) is not str or masked(value) == value:
                        continue
                label = f"configs[{index}][{name!r}]"
                alone = self._pickle(
                    label, value, {}, is_early := name in self._function.early_keys
                )
                related = earlier.related(alone)
                pickled = self._pickle(label, value, related, is_early) if related else alone
                earlier.add(name, pickled)
                canonical.setdefault(name, self._digest(value))
                if not pickled.entry:
                    pickled.entry = self._entry(pickled, value, len(configs))
                    if name != WHOLE:
                        texts.add(pickled.entry, value, self._digest(value))
                    if columns := getattr(type(value), "_gpujobs_columns", None):
                        pickled.entry["fields"] = columns(value)
                stored[name] = pickled.entry
            key = hashlib.sha256(ascii(sorted(canonical.items())).encode()).hexdigest()[:24]
            jobs.append((key, stored))
        self.fingerprints.follow_globals()
        drop_constant_fields([stored for _, stored in jobs])
        for pickled in self._pickled.values():
            if pickled.entry and "extents" in pickled.entry:
                pickled.entry["data"] = self.data.digest
        return jobs

    def _overlap(self, one: _Pickled, other: _Pickled) -> bool:
        if not (one.memo and other.memo):
            return False
        if (one, other) not in self._overlaps:
            self._overlaps[one, other] = not one.memo.keys().isdisjoint(other.memo.keys())
        return self._overlaps[one, other]

    def _pickle(
        self, label: str, value: object, related: dict[str, _Pickled], is_early: bool
    ) -> _Pickled:
        key, found = (id(value), is_early, *related.items()), self._found
        if key not in self._pickled:
            stream, extents = io.BytesIO(), list[buffers.Extent]()
            collect = self.data.collector(extents)
            pickler = _ValuePickler(self._owners, stream, found, self._leave_out, collect)
            pickler.shipped = {} if is_early else self._shipped
            pickler.sources = {_THE_FUNCTION: self._function_memo}
            pickler.met_before = self._function.met
            for name, other in related.items():
                pickler.sources[name] = functools.partial(getattr, other, "memo")
            jobs_met.clear()
            code_before = len(found.functions), len(found.classes)
            try:
                pickler.dump(value)
            except Exception as error:
                raise shipping_error(label, value, pickler.last_seen, error) from None
            self.filled |= pickler.filled
            self._named |= pickler.named
            has_code = code_before != (len(found.functions), len(found.classes))
            self._pickled[key] = _Pickled(
                stream.getvalue(),
                extents,
                {at: item for at, item in pickler.memo.copy().items() if _has_identity(item[1])},
                stands_alone=not (pickler.refers or has_code),
                needs_function=pickler.refers_to_function,
                awaits=list(jobs_met),
            )
        return self._pickled[key]

    def _entry(self, pickled: _Pickled, value: object, jobs: int) -> AnyDict:
        entry: AnyDict = {"text": describe(value)}
        if pickled.extents or len(pickled.stream) > _INLINE:
            entry["extents"] = [
                self.data.add(memoryview(pickled.stream)),
                *self.data.shortened(pickled.extents),
            ]
        else:
            entry["pickle"] = base64.b64encode(pickled.stream).decode()
        if pickled.awaits:
            entry["awaits"] = pickled.awaits
        if pickled.needs_function:
            entry["payload"] = self._payload.folder.name
        if "pickle" not in entry or not pickled.stands_alone:
            entry["kept"] = config_copies.make(value, jobs)
        return entry

    def _digest(self, value: object) -> bytes:
        if id(value) not in self._canonical:
            self._canonical[id(value)] = self.fingerprints.config_value(value)
        return self._canonical[id(value)]


def refers_to_function(stored: AnyDict) -> bool:
    """Whether this config refers into the function as one launch pickled it."""
    return any(isinstance(entry, dict) and "payload" in entry for entry in stored.values())


class ConfigLoader:
    """Loads a job's config, inside `loading.loading`, as far as `function` has got."""

    def __init__(
        self, stored: AnyDict, payload: PayloadPaths, function: pickle.Unpickler | None
    ) -> None:
        self._stored, self._payload, self._function = stored, payload, function
        self._loaded: dict[str, tuple[Any, pickle.Unpickler]] = {}
        self._memos: dict[str | None, dict[int, object]] = {}

    def load(self, names: Collection[str]) -> AnyDict:
        self._memos.clear()  # the function's has grown since
        for name in names:
            if isinstance(self._stored[name], dict):
                self._unpickler(name)
        found = {n: self._loaded[n][0] if n in self._loaded else self._stored[n] for n in names}
        # As a literal would be, for code that tests `kind is "relu"`.
        return {name: sys.intern(v) if type(v) is str else v for name, v in found.items()}

    def _memo_of(self, name: str | None) -> dict[int, object]:
        if name not in self._memos:
            self._memos[name] = self._unpickler(name).memo.copy()
        return self._memos[name]

    def _unpickler(self, name: str | None) -> Any:
        """The unpickler that has loaded that key's value, or the function."""
        if name is _THE_FUNCTION:
            return self._function
        if name not in self._loaded:
            entry, payload = self._stored[name], self._payload
            if entry.get("payload", payload.folder.name) != payload.folder.name:
                raise RuntimeError(
                    f"The config value {name!r} is tied to the code of an earlier launch. Launch "
                    "this config again."
                )
            if "pickle" in entry:
                unpickler = _ValueUnpickler(io.BytesIO(base64.b64decode(entry["pickle"])))
            else:
                stream, *views = buffers.views(payload.data(entry["data"]), entry["extents"])
                unpickler = _ValueUnpickler(io.BytesIO(stream), buffers=views)
            unpickler.memo_of = self._memo_of
            self._loaded[name] = config_copies.with_drawn(unpickler.load(), entry), unpickler
            del unpickler.memo_of  # a circle would keep alive whatever the job deletes
        return self._loaded[name][1]
