"""CuPy's arrays, which come back as NumPy's."""

import sys

from .library import Library

LIBRARY = Library(
    # Its own pickle would turn Fortran's order into C's.
    outgoing={"cupy.ndarray": lambda a: (sys.modules["cupy"].array, (a.get(order="A"),))},
    returning={"cupy.ndarray": lambda a: (sys.modules["numpy"].asarray, (a.get(),))},
)
