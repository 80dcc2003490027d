"""pandas's arrays of times, which cache a frequency."""

from typing import Any

from .library import Library, Reduced


def _times(array: Any) -> Reduced:
    return str(array.dtype), str(getattr(array, "freq", None)), array.asi8


LIBRARY = Library(
    comparable={"pandas*.DatetimeArray": _times, "pandas*.TimedeltaArray": _times},
    cosmetic=tuple(f"pandas._config.config._global_config['{k}']" for k in ("display", "styler")),
)
