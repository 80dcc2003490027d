"""Matplotlib's settings."""

from typing import Any

from .library import Library, Values


def _read(matplotlib: Any) -> Values:
    current, original = matplotlib.rcParams, matplotlib.rcParamsOrig
    names = [name for name in current if not name.startswith(("backend", "interactive"))]
    return {name: current[name] for name in names if repr(current[name]) != repr(original[name])}


LIBRARY = Library(
    read_settings=_read,
    apply_settings=lambda matplotlib, values: matplotlib.rcParams.update(values),
)
