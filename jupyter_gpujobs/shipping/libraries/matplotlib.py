"""Matplotlib, whose backend and figures are each process's own."""

from .library import Library

_TABLES = ("rcParams", "rcParamsDefault", "rcParamsOrig")
LIBRARY = Library(
    own=(
        *(f"matplotlib.{table}['{key}" for table in _TABLES for key in ("backend", "interactive")),
        *("matplotlib.backend", "matplotlib.pyplot._", "matplotlib._pylab_helpers."),
    ),
    cosmetic=("matplotlib.",),
)
