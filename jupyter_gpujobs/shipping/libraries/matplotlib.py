"""Matplotlib's settings, and the colour maps that seaborn or a cell has registered."""

import contextlib
import pickle
from typing import Any

from .library import Library, Values

_COLOUR_MAPS = "colour maps"


def _read(matplotlib: Any) -> Values:
    current, original = matplotlib.rcParams, matplotlib.rcParamsOrig
    names = [name for name in current if not name.startswith(("backend", "interactive"))]
    values = {name: current[name] for name in names if repr(current[name]) != repr(original[name])}
    registry, maps = matplotlib.colormaps, {}
    for name in set(registry) - set(registry._builtin_cmaps):
        with contextlib.suppress(Exception):  # one made of the notebook's functions
            maps[name] = pickle.dumps(registry[name])
    return values | ({_COLOUR_MAPS: maps} if maps else {})


def _apply(matplotlib: Any, values: Values) -> None:
    for name, pickled in values.pop(_COLOUR_MAPS, {}).items():
        if name not in matplotlib.colormaps:
            matplotlib.colormaps.register(pickle.loads(pickled), name=name)
    matplotlib.rcParams.update(values)


LIBRARY = Library(
    read_settings=_read,
    apply_settings=_apply,
    managed=lambda matplotlib: [matplotlib.rcParams, matplotlib.colormaps],
    setters=".*",
)
