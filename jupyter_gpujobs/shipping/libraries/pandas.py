"""pandas's arrays of times, which cache their frequency."""

from typing import Any

from .library import Library, Reduced


def _times(array: Any) -> Reduced:
    return str(array.dtype), str(getattr(array, "freq", None)), array.asi8


LIBRARY = Library(comparable={"pandas*.DatetimeArray": _times, "pandas*.TimedeltaArray": _times})
