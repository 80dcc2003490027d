"""fastprogress, which gives a notebook other classes of bar than it gives a job."""

import sys
from typing import Any

from .library import Library, Reduced

_BARS = "fastprogress.fastprogress"


def _text_bar(cls: Any) -> Reduced:
    if cls.__module__ != _BARS or cls.__name__ not in ("NBMasterBar", "NBProgressBar"):
        return None
    return getattr, (sys.modules[_BARS], cls.__name__.replace("NB", "Console"))


LIBRARY = Library(outgoing={"builtins.type": _text_bar})
