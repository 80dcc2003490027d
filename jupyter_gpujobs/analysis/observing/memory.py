"""Where a buffer's memory lies, and its hash, whichever library it belongs to."""

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from ..snapshots import Span

_MEMORY = ctypes.c_char * (sys.maxsize >> 16)  # one type for any length; making one is slow


def extent(first: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Span:
    """The addresses that an array reaches, given that of its first item."""
    steps = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
    return first + sum(min(s, 0) for s in steps), first + sum(max(s, 0) for s in steps) + itemsize


def on_device(array: Any) -> Span | None:
    """The same for one of CuPy's arrays, which have addresses on their GPU."""
    first = getattr(getattr(array, "data", None), "ptr", 0)
    return extent(first, array.shape, array.strides, array.itemsize) if first else None


def _view(span: Span) -> memoryview:
    return memoryview(_MEMORY.from_address(span[0]))[: span[1] - span[0]]


def digest(span: Span) -> int:
    return xxh3_64_intdigest(_view(span)) if span[0] else 0


def is_readable(span: Span) -> bool:
    """Whether memory is still mapped, which that of a closed or shortened file is not.

    Reading it ourselves would kill the kernel, where a system call only fails.
    """
    if span[0] == span[1]:
        return True
    reader, writer = os.pipe()
    try:
        for end in (_view(span)[:1], _view(span)[-1:]):
            os.write(writer, end)
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)
    return True
