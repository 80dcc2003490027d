"""The file of a job's variables, and how much a sweep may keep in those files.

The file is a row of entries, so that those which were whole outlive a job that is killed. Each is a
line with the offset of its end, then a line of JSON, and then a pickle unless that gives a reason.
"""

import contextlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

from .following import size_of
from .records import AnyDict

TOTAL = 2 << 30  # bytes for a sweep, apart from numbers and from what `--save` names
_DIGITS = 15


class StoredVariable(NamedTuple):
    start: int  # of its line of JSON
    end: int
    header: AnyDict


def first_line(end: int = 0) -> bytes:
    """What an entry begins with. It has no end until it is whole."""
    return b"%*d\n" % (_DIGITS, end)


def entries(path: Path) -> dict[str, StoredVariable]:
    """The whole entries, by name."""
    found = {}
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        size = size_of(path)
        while (end := int(file.read(_DIGITS + 1))) > (start := file.tell()) and end <= size:
            header = json.loads(file.readline())
            found[header["name"]] = StoredVariable(start, end, header)
            file.seek(end)
    return found


def counted_bytes(path: Path) -> int:
    """How much of the sweep's total this file takes."""
    return sum(each.end - each.start for each in entries(path).values() if "counts" in each.header)


def disk_room(folder: Path) -> int:
    """The most that variables may take of that disk now. The rest is for results and for others."""
    try:
        return shutil.disk_usage(folder).free // 2
    except OSError:  # a write will tell
        return 1 << 62


def share(folder: Path, jobs: int, waiting: int, used: int, promised: int) -> int:
    """The bytes for the next of the `waiting` jobs: an equal part, as far as there is room left.

    Finished jobs have `used` some, and running ones have been `promised` theirs.
    """
    left = min(TOTAL - used, disk_room(folder)) - promised
    return max(0, min(TOTAL // jobs, left // max(1, waiting)))
