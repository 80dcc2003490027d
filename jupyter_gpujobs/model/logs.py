"""Reading a log's last lines as a terminal would show them, at a cost that ignores its size.

A bar may put megabytes between two printed lines. So this looks for where lines begin, backwards,
and reads only the end of each long one. Rejected: the last so many bytes, which are all bar.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..store.following import size_of
from ..store.terminal import render

_PIECE = 1 << 15  # bytes
_LONG = 4000  # bytes, above which a line is cut
_REDRAWN = 512  # bytes that are enough to hold a bar's last state
_MOVE = re.compile(rb"\n|\x1b\[(\d{0,4})A")
_MOVE_OR_RETURN = re.compile(rb"\r|" + _MOVE.pattern)
_HALF_AN_ESCAPE = re.compile(rb"\x1b(\[[0-?]{0,8})?\Z")


class LogLine(NamedTuple):
    start: int  # its bytes in the file
    end: int
    text: str


class LogTail:
    def __init__(self, path: Path, count: int, end: int | None = None) -> None:
        """Follow the last `count` lines of the file, or of its part before the line at `end`."""
        self._path, self._count, self._limit = path, count, end
        self._starts: list[int] = []  # of the lines that begin between `_from` and `_to`
        self._from = self._to = self._size = 0
        self._owed = 0  # how many rows above `_from` the cursor later goes up to
        self._room = 0  # bytes that it may still search, since a line may be endless

    @property
    def behind(self) -> bool:
        return self._from > 0 and len(self._starts) <= self._count and self._room > 0

    def read(self, limit: int) -> bool:
        """Search about `limit` bytes. Returns whether the lines may have changed."""
        size = size_of(self._path) if self._limit is None else self._limit
        if size == self._size and not self.behind:
            return False
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb", buffering=0) as file:
            half = _HALF_AN_ESCAPE.search(_bytes(file, max(0, size - 10), size))
            end = size - (len(half[0]) if half else 0)
            if self._to and 0 <= end - self._to <= min(limit, 8 * _PIECE):
                self._go_on(_bytes(file, self._to, end))
            else:
                self._starts, self._from, self._owed, self._room = [], end, 0, 64 << 20
            self._to, self._size = end, size
            while self.behind and limit > 0:
                limit -= self._go_back(file)
        self._size = size
        if len(self._starts) > 2 * self._count:
            del self._starts[: -self._count - 1]
            self._from, self._owed = self._starts[0], 1  # the newline before it is counted
        return True

    def lines(self, room: int) -> list[LogLine]:
        """The last lines, as many as come to about `room` bytes."""
        starts = self._starts
        if not (starts and self._from) and self._from not in starts[:1]:
            starts = [self._from, *starts]
        spans = list(zip(starts, [*starts[1:], self._to], strict=True))[-self._count - 1 :]
        pieces: list[bytes] = []
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb", buffering=0) as file:
            for start, end in reversed(spans):
                pieces.append(_essence(file, start, end))
                if (room := room - min(len(pieces[-1]), _LONG)) < 0:
                    break
        rows = render(b"".join(reversed(pieces)).decode(errors="replace")).split("\n")
        rows += [""] * (len(pieces) - len(rows))
        # Inner bars lie below the cursor's line.
        rows[len(pieces) - 1 :] = ["\n".join(rows[len(pieces) - 1 :]).rstrip("\n")]
        found = [
            LogLine(*span, row)
            for span, row in zip(spans[::-1], rows[: len(pieces)][::-1], strict=False)
        ]
        return [
            line
            for line in found[::-1]
            if line.start < line.end or (line.text and self._limit is None)
        ]

    def _go_on(self, data: bytes) -> None:
        for move in _MOVE.finditer(data):
            if move[0] == b"\n":
                self._starts.append(self._to + move.end())
            else:
                self._owed += max(0, _rows(move) - len(self._starts))
                del self._starts[-_rows(move) :]

    def _go_back(self, file: BinaryIO) -> int:
        start = max(0, self._from - _PIECE)
        data, found = _bytes(file, start, min(self._to, self._from + 8)), []
        for move in reversed(list(_moves(data))):
            if start + move.start() >= self._from:
                continue
            if move[0] != b"\n":
                self._owed += _rows(move)
            elif self._owed:
                self._owed -= 1
            else:
                found.append(start + move.end())
        self._starts[:0], self._from, self._room = found[::-1], start, self._room - _PIECE
        return _PIECE


def _bytes(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _moves(data: bytes) -> Iterator[re.Match[bytes]]:
    return _MOVE.finditer(data if b"\n" in data or b"\x1b" in data else b"")


def _rows(up: re.Match[bytes]) -> int:
    return int(up[1] or 1) or 1


def _essence(file: BinaryIO, start: int, end: int) -> bytes:
    """Bytes that draw what the line shows in the end."""
    data = _bytes(file, max(start, end - _LONG), end)
    needed = _REDRAWN
    if data.count(b"\n") > 1 or b"\x1b[A" in data:  # nested bars, whose outer one is seldom drawn
        data, needed = _bytes(file, max(start, end - _PIECE), end), _PIECE - _LONG
    if end - start <= 2 * needed and len(data) == end - start:
        return data
    depth = -data.endswith(b"\n")  # rows below the line's own, going backwards
    for move in reversed(list(_MOVE_OR_RETURN.finditer(data))):
        is_up = move[0] not in b"\r\n"
        if is_up and not depth and len(data) - move.end() >= needed:
            return data[move.end() :]
        depth += _rows(move) if is_up else (move[0] == b"\n") * (1 if depth < 0 else -1)
        if move[0] == b"\r" and not depth and len(data) - move.start() >= needed:
            return data[move.start() :]
    if len(data) == end - start:
        return data
    head = _bytes(file, start, start + _LONG // 2).partition(b"\n")[0]
    return head + "…".encode() + data[-_LONG // 2 :]
