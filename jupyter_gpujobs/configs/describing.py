"""A short text for any value."""

import re
import reprlib
from pathlib import PurePath
from typing import Any

from ..secrets import masked
from ..wording import cut_middle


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


def describe_fully(value: Any, length: int) -> str:
    """The same in up to `length` characters, with a text or a path as it is."""
    is_text = isinstance(value, str | PurePath)
    return cut_middle(masked(str(value)) if is_text else describe(value, length=length), length)
