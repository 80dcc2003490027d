"""NumPy's arrays, views, memory maps and settings."""

import contextlib
import mmap
import os
import sys
from typing import Any

from ... import system
from ...analysis import generators
from ..values.buffers import LARGE, SMALL
from ..values.rebuilding import map_again, part_of_map, viewed_as
from .library import Library, Reduced, Values


def _array(array: Any) -> Reduced:
    numpy = sys.modules["numpy"]
    if isinstance(array, numpy.memmap):
        return _mapped_array(array, numpy) or (numpy.asarray, (numpy.asarray(array),))
    scattered = not (array.flags.c_contiguous or array.flags.f_contiguous)
    if type(array) is numpy.ndarray and scattered and array.nbytes >= LARGE:
        return tuple(array.copy().__reduce_ex__(5))  # only contiguous memory can be shared
    return None


def shareable(array: Any) -> Reduced:
    """Pickle an array as a buffer where NumPy would copy it into the pickle, as it does for dates."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(array) not in (numpy.ndarray, numpy.recarray, numpy.matrix):
        return None
    if array.nbytes < SMALL or array.dtype.hasobject or array.dtype.kind == "T":
        return None
    whole = numpy.asarray(array if array.flags.forc else array.copy())
    with contextlib.suppress(ValueError):  # Python's buffers have no code for that dtype
        if type(array) is numpy.ndarray and memoryview(whole):
            return None if whole is array else tuple(whole.__reduce_ex__(5))
    return viewed_as, (whole.view(f"S{whole.itemsize}"), array.dtype, type(array))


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
        return map_again, (str(array.filename), *layout)
    offset = array.ctypes.data - whole.ctypes.data
    return part_of_map, (whole, array.shape, array.dtype, offset, array.strides)


def map_under(array: Any) -> Any:
    """The writable memory map that an array is a view of, if a job can map it again."""
    numpy = sys.modules["numpy"]
    while isinstance(array.base, numpy.ndarray):
        array = array.base
    writes = type(array) is numpy.memmap and array.mode in ("w+", "r+")
    return array if writes and _mapped_array(array, numpy) else None


def _read(numpy: Any) -> Values:
    printing = numpy.get_printoptions()
    plain = {k: v for k, v in printing.items() if isinstance(v, int | float | str)}
    return {**numpy.geterr(), "printing": plain, "generator": generators.numpys_kind()}


def _apply(numpy: Any, values: Values) -> None:
    numpy.set_printoptions(**values.pop("printing", {}))
    generators.set_numpys_kind(values.pop("generator", "MT19937"))
    numpy.seterr(**values)


LIBRARY = Library(
    outgoing={"numpy.ndarray": _array},
    own=("numpy._core.", "numpy.core."),
    read_settings=_read,
    apply_settings=_apply,
    compared=lambda values: [f"{kind}='raise'" for kind, how in values.items() if how == "raise"],
)
