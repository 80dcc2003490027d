"""pandas's options and accessors, `tqdm.pandas()`, and arrays of times, which cache a frequency."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from .library import Library, Reduced, Values

_BARS = "tqdm.pandas()"


def _times(array: Any) -> Reduced:
    return str(array.dtype), str(getattr(array, "freq", None)), array.asi8


def _read(pandas: Any) -> Values:
    options = pandas._config.config._registered_options
    values = {name: pandas.get_option(name) for name in options}
    changed = {
        name: value
        for name, value in values.items()
        if isinstance(value, int | float | str | None) and value != options[name].defval
    }
    return changed | ({_BARS: True} if hasattr(pandas.DataFrame, "progress_apply") else {})


def _apply(pandas: Any, values: Values) -> None:
    if values.pop(_BARS, False):
        import_module("tqdm").tqdm.pandas()
    for name, value in values.items():
        pandas.set_option(name, value)


def _accessors(pandas: Any) -> Iterator[tuple[str, str, list[str]]]:
    for name in ("DataFrame", "Series", "Index"):
        held = {k: getattr(v, "_accessor", None) for k, v in vars(getattr(pandas, name)).items()}
        yield "pandas", name, [k for k, v in held.items() if v and v.__module__ == "__main__"]


LIBRARY = Library(
    comparable={"pandas*.DatetimeArray": _times, "pandas*.TimedeltaArray": _times},
    read_settings=_read,
    apply_settings=_apply,
    compared=lambda values: [
        f"{name}={value}" for name, value in values.items() if name.startswith(("mode.", "future."))
    ],
    managed=lambda pandas: [pandas.options],
    registered=_accessors,
    setters="set_option|register.*",
)
