"""The journal's copy of a config value, which `job.config` gives once the payload has gone."""

import base64
import io
import pickle
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ... import secrets
from ...configs import dotted
from ...store.records import AnyDict
from ..definitions import loading
from ..moved import Unpickler
from .buffers import LimitedBuffer
from .pickler import CodePickler

_LEAST, _MOST = 1 << 10, 64 << 10  # bytes for one value
_BUDGET = 4 << 20  # for one config key, since the journal repeats a value for every job


@dataclass(frozen=True, repr=False)
class NotStored:
    """Stands for a value that cannot be given back. Plain text could pass for the value itself."""

    text: str

    def __repr__(self) -> str:
        return f"<not stored: {self.text}>"


class _Pickler(CodePickler):
    def persistent_id(self, obj: object) -> str | None:
        """Name the notebook's definitions, since bytecode is safe on one Python version only."""
        if isinstance(obj, type | FunctionType) and obj.__module__ == "__main__":
            name = obj.__qualname__
            return name if self._main.get(name) is obj else None
        return None


class _Unpickler(Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in ("make_storage", "load_script") or module.startswith(("jax", "cupy", "marshal")):
            raise pickle.UnpicklingError("code, and arrays that could touch a GPU, are for jobs")
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        found = loading.main_namespace()[pid]
        if not isinstance(found, type | FunctionType):
            raise pickle.UnpicklingError(f"{pid} is no longer a definition")
        return found


def make(value: object, jobs: int) -> str | None:
    """Pickle the value for the journal, unless it holds a secret or is too large for so many jobs."""
    stream = LimitedBuffer(max(_LEAST, min(_MOST, _BUDGET // jobs)))
    try:
        _Pickler(stream).dump(value)
    except Exception:
        return None
    found, data = secrets.packing.get(), stream.getvalue()
    return None if found and found.occur_in(data) else base64.b64encode(data).decode()


def with_drawn(value: Any, entry: AnyDict) -> Any:
    """A copy that holds the values which a search has drawn for places inside it."""
    for key, drawn in entry.get("drawn", {}).items():
        value = dotted.replaced(value, key, drawn)
    return value


def load(entry: AnyDict) -> Any:
    try:
        kept = base64.b64decode(entry["kept"] if "kept" in entry else entry["pickle"])
        with loading.directed(in_job=False):
            return with_drawn(_Unpickler(io.BytesIO(kept)).load(), entry)
    except Exception:
        return NotStored(entry["text"])
