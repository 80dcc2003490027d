"""The order of the cells in the notebook's file. No front end sends a cell's position."""

import contextlib
import functools
import json
import os
from pathlib import Path

from ..analysis.planning.notebook import SavedOrder


def read() -> SavedOrder:
    """Empty unless Jupyter's server has named the file, as it does for JupyterLab and Notebook 7."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # as while it is written
        return _parsed(path := os.environ["JPY_SESSION_NAME"], os.path.getmtime(path))
    return SavedOrder()


@functools.lru_cache(maxsize=1)
def _parsed(path: str, time: float) -> SavedOrder:
    cells = json.loads(Path(path).read_bytes())["cells"]
    return SavedOrder(tuple(cell["id"] for cell in cells), time)
