"""CuPy's arrays, which come back as NumPy's."""

import sys
from typing import Any

from .library import Library, Reduced


def _outgoing_array(array: Any) -> Reduced:
    """CuPy's own pickle would turn Fortran's order into C's."""
    cupy = sys.modules["cupy"]
    return (cupy.array, (array.get(order="A"),)) if type(array) is cupy.ndarray else None


LIBRARY = Library(
    outgoing={"cupy.ndarray": _outgoing_array},
    returning={"cupy.ndarray": lambda a: (sys.modules["numpy"].asarray, (a.get(),))},
)
