"""Looking inside an object that can only be read by pickling it."""

import pickle
import warnings
import zlib
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from .pickler import CodePickler

# How much is read of one object. A change that lies beyond it shows only in the cells' history.
_STREAM, _EACH_BUFFER, _ALL_BUFFERS = 2 << 20, 8 << 20, 64 << 20  # bytes


@dataclass
class Probe:
    digest: int = 0  # comparable within this process only
    error: str = ""  # why it cannot be pickled
    inside: dict[int, object] = field(default_factory=dict)  # by id


class _Enough(BaseException):
    pass


class _Prober(CodePickler):
    keeps_ties = False  # or the digest would depend on who is looking at the object

    def __init__(self) -> None:
        self.digest = self._written = self._buffered = 0
        super().__init__(self, buffer_callback=self._add_buffer)

    def write(self, data: Any) -> None:
        self.digest = zlib.crc32(memoryview(data)[:_STREAM], self.digest)
        self._written += len(data)
        if self._written > _STREAM:
            raise _Enough

    def _add_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()[:_EACH_BUFFER]
        if self._buffered < _ALL_BUFFERS:
            self.digest = zlib.crc32(view, self.digest)
            self._buffered += len(view)
        return False

    def reducer_override(self, obj: Any) -> Any:
        if obj is int:
            return NotImplemented
        if issubclass(type(obj), type | FunctionType | ModuleType):
            return int, (id(obj),)
        return super().reducer_override(obj)


class _Nowhere:
    def write(self, data: object) -> None:
        return None


def culprit(obj: object) -> object:
    """What stops an object from being pickled, leaving out the globals of its functions, if anything."""
    pickler = CodePickler(_Nowhere(), None, lambda name: True, lambda buffer: False)  # type: ignore[arg-type]
    try:
        pickler.dump(obj)
    except Exception:
        return pickler.last_seen
    return None


def probe(obj: object, keep_inside: bool = False) -> Probe:
    """Pickle the object into a digest, without following its classes and functions."""
    prober, error = _Prober(), ""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            prober.dump(obj)
        except _Enough:
            pass
        except Exception as failure:
            error = str(failure) or type(failure).__name__
    seen = prober.memo.copy() if keep_inside else {}
    return Probe(prober.digest, error, {at: found for at, (_, found) in seen.items()})
