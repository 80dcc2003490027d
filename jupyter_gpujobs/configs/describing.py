"""A short text for any value."""

import enum
import inspect
import itertools
import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from ..secrets import masked
from ..wording import cut_middle
from . import dotted

_MOST_DESCRIBED, _MOST_FIELDS = 500, 100
_PLAIN = (type(None), bool, int, float, complex, str, bytes, PurePath, range, enum.Enum)


class _Brief(reprlib.Repr):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.maxstring = self.maxother = length
        self.maxlist = self.maxtuple = self.maxdict = length // 10

    # A text is masked before it is cut, or a part of a secret would be left.
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(masked(x), level)

    def repr_instance(self, x: Any, level: int) -> str:
        return super().repr_instance(_Shown(masked(repr(x))), level)


class _Shown(str):
    __repr__ = str.__str__


def describe(value: Any, length: int = 80) -> str:
    """A value in a few words, without addresses, and without reading a device's memory."""
    try:
        if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
            return str(value.__name__)
        is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", 0) == ()
        if hasattr(value, "shape") and not is_numpy_scalar:
            details = [f"shape={tuple(value.shape)}"]
            details += [
                f"{k}={getattr(value, k)}" for k in ("dtype", "device") if hasattr(value, k)
            ]
            return f"{type(value).__name__}({', '.join(details)})"
        return re.sub(r" at 0x[0-9a-f]+", "", " ".join(_Brief(length).repr(value).split()))
    except Exception:
        return f"<{type(value).__name__}>"


def describe_all(values: dict[str, Any]) -> dict[str, str]:
    """Those that are data, with each field of settings under its dotted name."""
    found = (pair for name, value in sorted(values.items()) for pair in _described(name, value, 4))
    return dict(itertools.islice(found, _MOST_DESCRIBED))


def _described(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    is_settings = type(value) is dict or not isinstance(value, Mapping)
    if inspect.isroutine(value) or isinstance(value, type | ModuleType):
        return
    if depth and is_settings and dotted.is_record(value) and 0 < _size(value) <= _MOST_FIELDS:
        for key, each in (value if type(value) is dict else vars(value)).items():
            yield from _described(masked(f"{name}.{key}"), each, depth - 1)
    elif _is_plain(value, 3) or type(value).__module__ == "numpy":
        yield name, describe(value, 200)
    else:  # its own repr may be slow, or read a device's memory
        yield name, f"<{type(value).__name__}>"


def _size(record: Any) -> int:
    return len(record if type(record) is dict else getattr(record, "__dict__", ()))


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) in (list, tuple, set, frozenset) and len(value) <= _MOST_FIELDS:
        return bool(depth) and all(_is_plain(each, depth - 1) for each in value)
    return isinstance(value, _PLAIN)


def describe_fully(value: Any, length: int) -> str:
    """The same in up to `length` characters, with a text or a path as it is."""
    is_text = isinstance(value, str | PurePath)
    return cut_middle(masked(str(value)) if is_text else describe(value, length=length), length)
