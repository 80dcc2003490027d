"""Following a file that another process appends to, reading each part of it once."""

import codecs
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import system

_PIECE = 1 << 20  # bytes


def size_of(path: Path) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def append_lines(path: Path, *values: object) -> None:
    """Add a line of JSON for each, in one write, since other processes append too."""
    descriptor = system.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    try:
        os.write(descriptor, "".join(f"{json.dumps(each)}\n" for each in values).encode())
    finally:
        os.close(descriptor)


class Follower:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self.offset = path, offset
        self.skipped = 0  # bytes that the last read passed over
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished_line = bytearray()

    def read(self, limit: int | None = None, newest: bool = False) -> Iterator[bytes]:
        """Yield what is new, up to `limit` bytes: the first of them, or else the `newest`."""
        self.skipped = 0
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)  # fixed now, since a job can write faster than we read
            if end < self.offset:  # a new attempt has replaced the file
                self.offset = 0
            if limit is not None and newest:
                self.skipped = max(0, end - limit - self.offset)
            elif limit is not None:
                end = min(end, self.offset + limit)
            self.offset = file.seek(self.offset + self.skipped)
            if mid_line := self.skipped:
                self._decoder.reset()
                self._unfinished_line.clear()
            while data := file.read(min(_PIECE, end - self.offset)):
                self.offset += len(data)
                yield (data.partition(b"\n")[2] or data) if mid_line else data
                mid_line = 0

    def text(self, limit: int | None = None, newest: bool = False) -> Iterator[str]:
        return map(self._decoder.decode, self.read(limit, newest))

    def json_lines(self, limit: int | None = None, newest: bool = False) -> Iterator[Any]:
        """Yield the value of each whole line, except those that a full disk or a kill spoiled."""
        for data in self.read(limit, newest):
            self._unfinished_line += data
            if b"\n" in data:
                *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
                for line in lines:
                    try:
                        yield json.loads(line)
                    except ValueError:
                        continue
