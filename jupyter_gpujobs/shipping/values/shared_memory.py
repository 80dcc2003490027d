"""Arrays, tensors and views that share memory, pickled so that they share it in a job too."""

import array
import ctypes
import gc
import itertools
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator
from types import MappingProxyType
from typing import Any, NamedTuple

from ...analysis.modules.origins import reachable
from ...analysis.observing import memory
from ...analysis.snapshots import by_class
from ..libraries import numpy as numpy_
from .buffers import LARGE
from .pickler import Call
from .rebuilding import storage_of, storage_on_card, view_of, view_on_card

_MOST_COMPARED = 32  # arrays whose items lie between each other's; more are taken to share some
_ALIGNMENT = 16  # bytes, that any allocation has
_VIEWERS: dict[type, Any] = {MappingProxyType: MappingProxyType} | {
    type(getattr(cls(), name)()): getattr(cls, name)
    for cls in (dict, OrderedDict)
    for name in ("keys", "values", "items")
}


class _Part(NamedTuple):
    start: int  # the lowest address that it reaches
    end: int
    first: int  # that of its first item
    obj: Any


@by_class
def may_share(cls: Any) -> bool:
    """Whether `ties` and `followers` need to be given such objects."""
    is_view = cls in _VIEWERS or _is_row(cls)
    return is_view or _is_array(cls) or _is_cupys(cls) or _is_storage(cls) or _is_from_pandas(cls)


def followers(met: Iterable[Any], sent: Callable[[], Container[int]]) -> dict[int, Any]:
    """The same as `ties`, for a row and the views of a dict or of bytes, if their source is sent."""
    sources = [(each, source) for each in met if (source := _source(each)) is not None]
    ids = sent() if sources else ()
    return {id(each): _follower(each, source) for each, source in sources if id(source) in ids}


def _source(obj: Any) -> Any:
    if type(obj) in _VIEWERS:
        return gc.get_referents(obj)[0]
    source = obj
    while _is_array(type(source)) or _is_row(type(source)):
        if _is_row(type(obj)) and source.base is None and not source.dtype.hasobject:
            return source if source is not obj and source.flags.forc else None
        source = source.base
    source = source.obj if type(source) is memoryview else source
    return source if type(source) in (bytearray, array.array) else None


def _follower(obj: Any, source: Any) -> tuple[Any, ...]:
    if type(obj) in _VIEWERS:
        return _VIEWERS[type(obj)], (source,)
    numpy = sys.modules["numpy"]
    first = numpy.frombuffer(obj, "u1") if _is_row(type(obj)) else obj
    whole = source if _is_array(type(source)) else numpy.frombuffer(source, "u1")
    layout = obj.shape, obj.dtype, first.ctypes.data - whole.ctypes.data, obj.strides
    if _is_row(type(obj)):
        return operator.getitem, (Call(view_of, source, *layout), ())
    return view_of, (source, *layout, obj.flags.writeable)


def ties(met: Iterable[Any], named: list[Any], has_files: bool) -> dict[int, tuple[Any, ...]]:
    """How to pickle each of those that share memory as a view again, by id.

    `named` are the values of variables. `has_files` says that a job can map the kernel's files.
    """
    if not (numpy := sys.modules.get("numpy")):
        return {}
    objects = {id(each): each for each in met}
    # pandas shares memory only until one of its objects is written to, which a job's would not know.
    for each in reachable([o for o in objects.values() if _is_from_pandas(type(o))], _is_inner):
        objects.pop(id(each), None)
    objects |= {id(each): each for each in named if _is_array(type(each))}
    maps = (numpy_.map_under(each) for each in objects.values() if _is_array(type(each)))
    objects |= {id(each): each for each in maps if each is not None} if has_files else {}
    found: dict[int, tuple[Any, ...]] = {}
    for parts in _overlapping(filter(None, map(_part, objects.values()))):
        if _is_worth_tying(parts, numpy):
            whole = _whole(parts, numpy)
            views = (each for each in parts if type(each.obj) is not numpy.memmap)
            found |= {id(each.obj): _view(each, whole) for each in views if each is not whole}
    if "cupy" in sys.modules:
        for parts in _overlapping(filter(None, map(_part_on_card, objects.values()))):
            found.update(_views_on_card(parts))
    return found


@by_class
def _is_array(cls: Any) -> bool:
    return cls.__module__ == "numpy" and cls.__name__ in ("ndarray", "memmap")


def _is_cupys(cls: Any) -> bool:
    return bool(cls.__module__ == "cupy" and cls.__name__ == "ndarray")


def _is_row(cls: Any) -> bool:
    return cls.__module__ == "numpy" and cls.__name__ in ("void", "record")


def _is_storage(cls: Any) -> bool:
    return bool(cls.__module__ == "torch.storage" and cls.__name__ == "UntypedStorage")


@by_class
def _is_from_pandas(cls: Any) -> bool:
    return any(str(each.__module__).partition(".")[0] == "pandas" for each in cls.__mro__)


def _is_inner(obj: object) -> bool:
    return type(obj) in (dict, list, tuple) or _is_from_pandas(type(obj))


def _part(obj: Any) -> _Part | None:
    if _is_storage(type(obj)):
        size = obj.nbytes() if obj.device.type == "cpu" else 0
        return _Part(first := obj.data_ptr(), first + size, first, obj) if size else None
    if not _is_array(type(obj)) or not obj.size or obj.dtype.hasobject:
        return None
    first = obj.__array_interface__["data"][0]
    return _Part(*memory.extent(first, obj.shape, obj.strides, obj.itemsize), first, obj)


def _part_on_card(obj: Any) -> _Part | None:
    if _is_storage(type(obj)) and obj.device.type == "cuda" and obj.nbytes():
        return _Part(first := obj.data_ptr(), first + obj.nbytes(), first, obj)
    span = _is_cupys(type(obj)) and obj.size and memory.on_device(obj)
    return _Part(*span, obj.data.ptr, obj) if span else None


def _views_on_card(parts: list[_Part]) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each part as a view of one CuPy array of bytes that holds them all."""
    cupy, start = sys.modules["cupy"], parts[0].start - parts[0].start % _ALIGNMENT
    size = max(each.end for each in parts) - start
    block = cupy.cuda.UnownedMemory(start, size, parts)  # which keep it allocated
    whole = cupy.ndarray(size, "u1", cupy.cuda.MemoryPointer(block, 0))
    for _, end, first, obj in parts:
        if _is_storage(type(obj)):
            yield id(obj), (storage_on_card, (whole, first - start, end - first))
        else:
            yield id(obj), (view_on_card, (whole, obj.shape, obj.dtype, first - start, obj.strides))


def _overlapping(parts: Iterable[_Part]) -> Iterator[list[_Part]]:
    groups, end = list[list[_Part]](), 0
    for part in sorted(parts, key=lambda each: each.start):
        groups += [[]] if part.start >= end else []
        groups[-1].append(part)
        end = max(end, part.end)
    return (each for each in groups if len(each) > 1)


def _is_worth_tying(parts: list[_Part], numpy: Any) -> bool:
    """Not so if none can be written to, or for a few separate columns of a wide table."""
    arrays = [each.obj for each in parts if _is_array(type(each.obj))]
    if len(arrays) < len(parts):
        return True
    if not any(each.flags.writeable for each in arrays):
        return False
    size = max(each.end for each in parts) - parts[0].start
    if size <= max(LARGE, 2 * sum(each.nbytes for each in arrays)) or len(parts) > _MOST_COMPARED:
        return True
    return any(numpy.may_share_memory(*pair, LARGE) for pair in itertools.combinations(arrays, 2))


def _whole(parts: list[_Part], numpy: Any) -> _Part:
    """An array that holds all the parts: one of them if it can be, and a memory map at best."""
    start, end = parts[0].start, max(each.end for each in parts)
    for each in sorted(parts, key=lambda each: type(each.obj) is not numpy.memmap):
        is_all = (each.start, each.end) == (start, end) and _is_array(type(each.obj))
        if is_all and each.obj.flags.forc and each.obj.flags.writeable:
            return each
    start -= start % _ALIGNMENT
    block: Any = (ctypes.c_char * (end - start)).from_address(start)
    block.parts = parts  # which keep it allocated
    return _Part(start, end, start, numpy.frombuffer(block, "u1"))


def _view(part: _Part, whole: _Part) -> tuple[Any, ...]:
    obj, offset = part.obj, part.first - whole.start
    if not _is_array(type(obj)):
        return storage_of, (whole.obj, offset, part.end - part.start)
    return view_of, (whole.obj, obj.shape, obj.dtype, offset, obj.strides, obj.flags.writeable)
