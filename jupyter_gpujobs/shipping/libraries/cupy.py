"""CuPy's arrays, which come back as NumPy's."""

import sys

from .library import Library

LIBRARY = Library(returning={"cupy.ndarray": lambda a: (sys.modules["numpy"].asarray, (a.get(),))})
