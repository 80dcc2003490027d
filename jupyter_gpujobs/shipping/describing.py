"""A short text for any value."""

import re
import reprlib
from typing import Any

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
            details = [f"shape={tuple(value.shape)}"]
            details += [
                f"{k}={getattr(value, k)}" for k in ("dtype", "device") if hasattr(value, k)
            ]
            return f"{type(value).__name__}({', '.join(details)})"
        return re.sub(r" at 0x[0-9a-f]+", "", " ".join(_brief.repr(value).split()))
    except Exception:
        return f"<{type(value).__name__}>"
