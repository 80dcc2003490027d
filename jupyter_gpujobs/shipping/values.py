"""Configs in their stored form: each job unpickles only its own values, each stored once."""

import base64
import hashlib
import io
import pickle
import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

from ..store.layout import PayloadPaths
from ..store.records import Record
from . import buffers, definitions
from .diagnosis import unshippable
from .fingerprint import Fingerprinter
from .pickler import CodePickler, Findings

_PLAIN = {type(None), bool, int, float}
_LONG_TEXT = 200  # characters
_INLINE = 1024  # bytes of pickle that may stand in the journal, and so outlive the payload


class _ValuePickler(CodePickler):
    shipped: dict[int, str]

    def persistent_id(self, obj: object) -> str | None:
        return self.shipped.get(id(obj))


class _ValueUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not definitions.in_job() and (
            name in ("make_storage", "load_script") or module.startswith(("jax", "cupy", "marshal"))
        ):
            raise pickle.UnpicklingError("arrays and code in a config are for its job alone")
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        return definitions.notebook_value(pid)


class ConfigPacker:
    def __init__(
        self,
        digests: buffers.Digests,
        findings: Findings,
        leave_out: Callable[[str], bool],
        shipped: dict[str, Any],
    ) -> None:
        self.data = buffers.DataFile(digests)
        self.prints = Fingerprinter(digests, leave_out)
        self._findings = findings
        self._leave_out = lambda name: name in shipped or leave_out(name)
        by_value = (*_PLAIN, str, tuple, bytes, frozenset)  # their identity does not matter
        self._shipped = {id(v): k for k, v in shipped.items() if not isinstance(v, by_value)}
        self._packed: dict[int, tuple[Record, bytes]] = {}

    def pack(self, configs: Sequence[Record]) -> list[tuple[str, Record]]:
        jobs = []
        for index, config in enumerate(configs):
            stored, canonical = {}, {}
            for name, value in config.items():
                if type(value) in _PLAIN or (type(value) is str and len(value) <= _LONG_TEXT):
                    stored[name] = canonical[name] = value
                else:
                    stored[name], canonical[name] = self._value(index, name, value)
            key = hashlib.sha256(ascii(sorted(canonical.items())).encode()).hexdigest()[:24]
            jobs.append((key, stored))
        self.prints.follow_globals()
        for entry, _ in self._packed.values():
            if "extents" in entry:
                entry["data"] = self.data.digest
        return jobs

    def _value(self, index: int, name: str, value: Any) -> tuple[Any, Any]:
        if id(value) not in self._packed:
            stream, extents = io.BytesIO(), list[buffers.Extent]()
            pickler = _ValuePickler(
                stream, self._findings, self._leave_out, self.data.collector(extents)
            )
            pickler.shipped = self._shipped
            try:
                pickler.dump(value)
            except Exception as error:
                label = f"configs[{index}][{name!r}]"
                raise unshippable(label, value, pickler.last_seen, error) from None
            entry: Record = {"text": describe(value)}
            if extents or stream.tell() > _INLINE:
                entry["extents"] = [self.data.add(memoryview(stream.getvalue())), *extents]
            else:
                entry["pickle"] = base64.b64encode(stream.getvalue()).decode()
            self._packed[id(value)] = entry, self.prints.config_value(value)
            if self.prints.size >= buffers.LARGE and id(value) not in self._shipped:
                label = f"the config value {name}"
                self.prints.sizes[label] = self.prints.sizes.get(label, 0) + self.prints.size
        return self._packed[id(value)]


def unpack(entry: Any, payload: PayloadPaths) -> Any:
    """Call inside `definitions.loading`."""
    if not isinstance(entry, dict):
        return entry
    if "pickle" in entry:
        return unpack_small(entry)
    stream, *views = buffers.views(payload.data(entry["data"]), entry["extents"])
    return _ValueUnpickler(io.BytesIO(stream), buffers=views).load()


def unpack_small(entry: Record) -> Any:
    """A value that stands in the journal. In the kernel, only one that cannot touch a GPU."""
    return _ValueUnpickler(io.BytesIO(base64.b64decode(entry["pickle"]))).load()


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlist = _brief.maxtuple = _brief.maxdict = 8


def describe(value: Any) -> str:
    """A value in a few words, without addresses, and without reading a device's memory."""
    try:
        if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
            return str(value.__name__)
        is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", 0) == ()
        if hasattr(value, "shape") and not is_numpy_scalar:
            facts = [f"shape={tuple(value.shape)}"]
            facts += [f"{k}={getattr(value, k)}" for k in ("dtype", "device") if hasattr(value, k)]
            return f"{type(value).__name__}({', '.join(facts)})"
        return re.sub(r" at 0x[0-9a-f]+", "", " ".join(_brief.repr(value).split()))
    except Exception:
        return f"<{type(value).__name__}>"
