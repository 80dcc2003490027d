"""fastprogress, which gives a notebook other classes of bar than it gives a job."""

import sys
from typing import Any

from .library import Library, Reduced


def _text_bar(cls: Any) -> Reduced:
    module = sys.modules["fastprogress.fastprogress"]
    is_widget = cls.__name__ in ("NBMasterBar", "NBProgressBar")
    return (getattr, (module, cls.__name__.replace("NB", "Console"))) if is_widget else None


LIBRARY = Library(classes=_text_bar)
