"""Looking inside an object that can only be read by pickling it."""

import warnings
from dataclasses import dataclass, field
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from .pickler import CodePickler

_STREAM = 2 << 20  # bytes that are read of one object


@dataclass
class Probe:
    error: str = ""  # why it cannot be pickled
    culprit: object = None
    inside: dict[int, object] = field(default_factory=dict)  # by id


class _Enough(BaseException):
    pass


class _Prober(CodePickler):
    completes = False

    def __init__(self) -> None:
        self._written = 0
        super().__init__(self, buffer_callback=lambda buffer: False)

    def write(self, data: Any) -> None:
        self._written += len(data)
        if self._written > _STREAM:
            raise _Enough

    def reducer_override(self, obj: Any) -> Any:
        if obj is int:
            return NotImplemented
        if issubclass(type(obj), type | FunctionType | ModuleType):
            return int, (id(obj),)
        return super().reducer_override(obj)


def culprit(obj: object, with_globals: bool = False) -> object:
    """What stops an object from being pickled, if anything.

    The globals that its functions name count only `with_globals`.
    """
    nowhere: Any = SimpleNamespace(write=lambda data: None)
    pickler = CodePickler(nowhere, None, lambda name: not with_globals, lambda buffer: False)
    try:
        pickler.dump(obj)
    except Exception:
        return pickler.last_seen
    return None


def probe(obj: object, keep_inside: bool = False) -> Probe:
    """Try pickling the object, without following its classes and functions."""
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
    return Probe(error, prober.last_seen, {at: found for at, (_, found) in seen.items()})
