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
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from ..store.layout import PayloadPaths
from ..store.records import Record
from . import buffers, config_copies, definitions
from .describing import describe
from .diagnosis import shipping_error
from .fingerprint import Fingerprinter
from .pickler import CodePickler, Dependencies

_PLAIN = {type(None), bool, int, float}
_LONG_TEXT = 200  # characters
_INLINE = 1024  # bytes of pickle that may stand in the journal
# A copy of one of these is as good as the original.
_BY_VALUE = (*_PLAIN, str, bytes, tuple, frozenset, PurePath, enum.Enum)
_UNSHARED = (*_BY_VALUE, type, BuiltinFunctionType, CodeType, ModuleType)
_THE_FUNCTION = None  # in place of a config key, as the source of a shared object
Memo = dict[int, tuple[int, object]]  # by id: an object's place in a pickle, and the object


@functools.lru_cache(maxsize=256)
def _can_be_shared(cls: type) -> bool:
    return not (issubclass(cls, _UNSHARED) or cls.__name__.lower().endswith(("dtype", "ufunc")))


def _has_identity(obj: Any) -> bool:
    cls: Any = type(obj)
    if cls is FunctionType:
        return not (definitions.is_named_by_its_module(obj) or definitions.is_named_by_main(obj))
    return _can_be_shared(cls)


class _ValuePickler(CodePickler):
    shipped: dict[int, str]
    sources: dict[str | None, Callable[[], Memo]]
    refers = refers_to_function = False

    def persistent_id(self, obj: object) -> object:
        if name := self.shipped.get(id(obj)):
            self.refers = True
            return name
        if not _has_identity(obj):
            return None
        for source, memo in self.sources.items():
            if found := memo().get(id(obj)):
                self.refers = True
                self.refers_to_function |= source is _THE_FUNCTION
                return source, found[0]
        return None


class _ValueUnpickler(pickle.Unpickler):
    sources: dict[str | None, Callable[[], dict[int, object]]]

    def persistent_load(self, pid: Any) -> Any:
        if isinstance(pid, str):
            return definitions.main_namespace()[pid]
        source, place = pid
        return self.sources[source]()[place]


@dataclass(eq=False, slots=True)
class _Pickled:
    stream: bytes
    extents: list[buffers.Extent]
    memo: Memo
    stands_alone: bool  # it needs no other pickle, and holds no code
    needs_function: bool
    entry: Record | None = None  # once a job uses it


class ConfigPacker:
    def __init__(
        self,
        digests: buffers.Digests,
        found: Dependencies,
        leave_out: Callable[[str], bool],
        shipped: dict[str, Any],
        function_memo: Callable[[], Memo],
        payload: PayloadPaths,
    ) -> None:
        self.data = buffers.DataFile(digests)
        self.fingerprints = Fingerprinter(digests, leave_out)
        self._found, self._payload = found, payload
        self._function_memo = functools.cache(function_memo)  # a copy, which few sweeps need
        self._leave_out = lambda name: name in shipped or leave_out(name)
        self._shipped = {id(v): k for k, v in shipped.items() if not isinstance(v, _BY_VALUE)}
        self._pickled: dict[tuple[object, ...], _Pickled] = {}
        self._canonical: dict[int, bytes] = {}
        self._overlaps: dict[tuple[_Pickled, _Pickled], bool] = {}

    def pack(self, configs: Sequence[Record]) -> list[tuple[str, Record]]:
        jobs = []
        for index, config in enumerate(configs):
            stored, canonical, earlier = {}, {}, dict[str, _Pickled]()
            for name, value in config.items():
                if type(value) in _PLAIN or (type(value) is str and len(value) <= _LONG_TEXT):
                    stored[name] = canonical[name] = value
                    continue
                label = f"configs[{index}][{name!r}]"
                alone = self._pickle(label, value, {})
                related = {k: other for k, other in earlier.items() if self._overlap(alone, other)}
                earlier[name] = pickled = self._pickle(label, value, related) if related else alone
                stored[name] = pickled.entry = pickled.entry or self._entry(
                    pickled, value, len(configs)
                )
                canonical[name] = self._digest(name, value)
            key = hashlib.sha256(ascii(sorted(canonical.items())).encode()).hexdigest()[:24]
            jobs.append((key, stored))
        self.fingerprints.follow_globals()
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

    def _pickle(self, label: str, value: object, related: dict[str, _Pickled]) -> _Pickled:
        key, found = (id(value), *related.items()), self._found
        if key not in self._pickled:
            stream, extents = io.BytesIO(), list[buffers.Extent]()
            pickler = _ValuePickler(stream, found, self._leave_out, self.data.collector(extents))
            pickler.shipped, pickler.sources = self._shipped, {_THE_FUNCTION: self._function_memo}
            for name, other in related.items():
                pickler.sources[name] = functools.partial(getattr, other, "memo")
            code_before = len(found.functions), len(found.classes)
            try:
                pickler.dump(value)
            except Exception as error:
                raise shipping_error(label, value, pickler.last_seen, error) from None
            has_code = code_before != (len(found.functions), len(found.classes))
            self._pickled[key] = _Pickled(
                stream.getvalue(),
                extents,
                {at: item for at, item in pickler.memo.copy().items() if _has_identity(item[1])},
                stands_alone=not (pickler.refers or has_code),
                needs_function=pickler.refers_to_function,
            )
        return self._pickled[key]

    def _entry(self, pickled: _Pickled, value: object, jobs: int) -> Record:
        entry: Record = {"text": describe(value)}
        if pickled.extents or len(pickled.stream) > _INLINE:
            entry["extents"] = [self.data.add(memoryview(pickled.stream)), *pickled.extents]
        else:
            entry["pickle"] = base64.b64encode(pickled.stream).decode()
        if pickled.needs_function:
            entry["payload"] = self._payload.folder.name
        if "pickle" not in entry or not pickled.stands_alone:
            entry["kept"] = config_copies.make(value, jobs)
        return entry

    def _digest(self, name: str, value: object) -> bytes:
        if id(value) not in self._canonical:
            self._canonical[id(value)] = self.fingerprints.config_value(value)
            if self.fingerprints.size >= buffers.LARGE and id(value) not in self._shipped:
                label = f"the config value {name}"
                self.fingerprints.sizes[label] = (
                    self.fingerprints.sizes.get(label, 0) + self.fingerprints.size
                )
        return self._canonical[id(value)]


def refers_to_function(stored: Record) -> bool:
    """Whether this config refers into the function as one launch pickled it."""
    return any(isinstance(entry, dict) and "payload" in entry for entry in stored.values())


def unpack(stored: Record, payload: PayloadPaths, function: pickle.Unpickler) -> Record:
    """Load a job's config, inside `definitions.loading`, once `function` has loaded the payload."""
    config = dict(stored)
    sources: dict[str | None, Callable[[], dict[int, object]]] = {_THE_FUNCTION: _memo_of(function)}
    for name, entry in stored.items():
        if not isinstance(entry, dict):
            continue
        if entry.get("payload", payload.folder.name) != payload.folder.name:
            raise RuntimeError(
                f"The config value {name!r} is tied to the code of an earlier launch. Launch this "
                "config again."
            )
        if "pickle" in entry:
            unpickler = _ValueUnpickler(io.BytesIO(base64.b64decode(entry["pickle"])))
        else:
            stream, *views = buffers.views(payload.data(entry["data"]), entry["extents"])
            unpickler = _ValueUnpickler(io.BytesIO(stream), buffers=views)
        unpickler.sources = sources
        config[name] = unpickler.load()
        sources = sources | {name: _memo_of(unpickler)}
    return config


def _memo_of(unpickler: Any) -> Callable[[], dict[int, object]]:
    return functools.cache(lambda: unpickler.memo.copy())
