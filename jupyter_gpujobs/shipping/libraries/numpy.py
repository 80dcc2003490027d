"""NumPy's arrays, memory maps and error settings."""

import mmap
import os
import sys
from typing import Any

from ... import system
from ..buffers import LARGE
from ..frameworks import part_of_map
from .library import Library, Reduced


def _array(array: Any) -> Reduced:
    numpy = sys.modules["numpy"]
    if isinstance(array, numpy.memmap):
        return _mapped_array(array, numpy) or (numpy.asarray, (numpy.asarray(array),))
    scattered = not (array.flags.c_contiguous or array.flags.f_contiguous)
    if type(array) is numpy.ndarray and scattered and array.nbytes >= LARGE:
        return tuple(array.copy().__reduce_ex__(5))  # only contiguous memory can be shared
    return None


def _mapped_array(array: Any, numpy: Any) -> Reduced:
    """Pickle a memory map by its file's name, so that what a job writes reaches the file."""
    whole, writes = array, array.mode in ("w+", "r+")
    while writes and isinstance(whole.base, numpy.memmap):
        whole = whole.base
    if not (
        isinstance(whole.base, mmap.mmap) and whole.filename and os.path.exists(whole.filename)
    ):
        return None
    if array.mode == "c" and system.has_private_pages(array.ctypes.data):
        return None  # it has been edited, and the file has not
    order = "C" if whole.flags.c_contiguous else "F"
    if whole is array:
        layout = (array.dtype, "r+" if writes else array.mode, array.offset, array.shape, order)
        return numpy.memmap, (str(array.filename), *layout)
    offset = array.ctypes.data - whole.ctypes.data
    return part_of_map, (whole, array.shape, array.dtype, offset, array.strides)


LIBRARY = Library(
    outgoing={"numpy.ndarray": _array},
    read_settings=lambda numpy: numpy.geterr(),
    apply_settings=lambda numpy, values: numpy.seterr(**values),
)
