"""Following a job's files at a cost that does not depend on how fast it writes."""

import codecs
import json
import math
import os
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from ...client.curves import Point, Series
from ...store.jobfiles import Report
from ...store.terminal import Terminal

_LOG_BYTES = 16 << 10  # per look
_LINE_LENGTH = 4000
_CURSOR_UP = re.compile(r"\x1b\[\d*A")
_HALF_AN_ESCAPE = re.compile(r"\x1b(\[[0-?]{0,16})?\Z")
_SAMPLE_BYTES = 1 << 10
_POINTS = 400  # per line; about one for every two pixels


def size_of(path: Path) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


def _read(path: Path, start: int, size: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, start)
    except FileNotFoundError:
        return b""


def _values(lines: list[bytes]) -> Iterator[Any]:
    for line in lines:
        try:
            yield json.loads(line)
        except ValueError:  # spoiled by a kill or a full disk
            continue


class Tail:
    """A file of JSON lines, of which each look reads only the newest."""

    def __init__(self, path: Path) -> None:
        self.path, self.offset = path, 0
        self.skipped = False  # by the last look

    def read(self, limit: int) -> list[Any]:
        size = size_of(self.path)
        start = max(self.offset, size - limit)
        self.skipped = start > self.offset
        if size <= start:
            return []
        *lines, rest = _read(self.path, start, size - start).split(b"\n")
        self.offset = size - len(rest)
        return list(_values(lines[self.skipped :]))


class Curve(Series):
    """A job's reports, thinned to what a chart can show."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._tail = Tail(path)

    def catch_up(self, limit: int) -> int:
        """Read about `limit` bytes at most, in even samples if there are more. Returns how many."""
        path, start = self._tail.path, self._tail.offset
        backlog = size_of(path) - start
        rows: list[Any] = []
        if backlog > limit:
            limit //= 2
            for at in range(start, start + backlog - limit, backlog * _SAMPLE_BYTES // limit):
                size = min(_SAMPLE_BYTES, start + backlog - limit - at)
                rows += _values(_read(path, at, size).split(b"\n")[at > start : -1])
        for row in rows + self._tail.read(limit):
            self.add(Report(*row))
        for name, points in self.points.items():
            if len(points) > 2 * _POINTS:
                self.points[name] = _thin(points)
        return min(self._tail.offset - start, 2 * limit)


def _thin(points: list[Point]) -> list[Point]:
    """The lowest and highest of each stretch of steps, so that spikes stay."""
    points = [point for point in points if math.isfinite(point[0])] or points[-1:]
    steps = [step for step, _ in points]
    width = (max(steps) - min(steps)) / (_POINTS / 2) or 1
    kept = points[:1]
    for _, stretch in groupby(points[1:-1], lambda point: point[0] // width):
        run = list(stretch)
        kept += sorted({min(run, key=lambda p: p[1]), max(run, key=lambda p: p[1])})
    return [*kept[:: 1 + len(kept) // (_POINTS + 10)], points[-1]]


class LogTail:
    """Splits a growing log into lines that are final, and those that a bar may still rewrite."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._start_over()

    def _start_over(self) -> None:
        self._terminal = Terminal()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._open_lines = 1

    def read(self) -> tuple[int, list[str], str]:
        """The bytes passed over, the lines that became final, and the rest."""
        size = size_of(self._path)
        if size < self._offset:
            self._offset = 0
        start = max(self._offset, size - _LOG_BYTES)
        data = _read(self._path, start, size - start) if size > start else b""
        skipped, self._offset = start - self._offset, start + len(data)
        if skipped:
            self._start_over()
            data = data.partition(b"\n")[2] or data
        new = self._held + self._decoder.decode(data)
        half = _HALF_AN_ESCAPE.search(new)
        new, self._held = (new[: half.start()], half[0]) if half else (new, "")
        if _CURSOR_UP.search(new):  # nested bars
            self._open_lines = 8
        terminal = self._terminal
        terminal.feed(new)
        lines = [line if len(line) <= _LINE_LENGTH else _ends(line) for line in terminal.lines]
        final = max(0, min(terminal.row, len(lines) - self._open_lines))
        terminal.lines, terminal.row = lines[final:], terminal.row - final
        terminal.column = min(terminal.column, _LINE_LENGTH)
        return skipped, lines[:final], "\n".join(terminal.lines).rstrip()


def _ends(line: str) -> str:
    return f"{line[: _LINE_LENGTH // 2 - 1]}…{line[-_LINE_LENGTH // 2 :]}"
