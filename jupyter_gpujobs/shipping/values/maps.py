"""The files of the notebook's writable memory maps as they are at launch, for jobs to start from."""

import errno
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from .buffers import DataFile, Extent

BLOCK = 1 << 20  # bytes
_MOST_BLOCKS = 256  # since each job copies them, even if it only reads


@dataclass
class MapContents:
    """A file's blocks, without the holes that most of a new map is."""

    size: int
    item: int  # the bytes that change together, so that half a number is never written
    starts: list[int]
    extents: list[Extent]


def take(array: Any, data: DataFile) -> MapContents | None:
    """Add the contents of a map's file to the data, unless there is too much of them."""
    array.flush()
    with open(array.filename, "rb", buffering=0) as file:
        size, starts = os.fstat(file.fileno()).st_size, list[int]()
        for start in block_starts(file):
            if len(starts) == _MOST_BLOCKS:
                return None
            starts.append(start)
        extents = [data.add(memoryview(read_block(file, start))) for start in starts]
    return MapContents(
        size, math.gcd(array.dtype.alignment, array.offset, size, 8), starts, extents
    )


def read_block(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.read(BLOCK)


def block_starts(file: BinaryIO) -> Iterator[int]:
    """Where the blocks begin that are not known to be holes."""
    start, size = 0, os.fstat(file.fileno()).st_size
    while start < size:
        try:
            found = file.seek(start, os.SEEK_DATA) if hasattr(os, "SEEK_DATA") else start
        except OSError as error:
            found = size + BLOCK if error.errno == errno.ENXIO else start
        if (start := found // BLOCK * BLOCK) < size:
            yield start
        start += BLOCK
