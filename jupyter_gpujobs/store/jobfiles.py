"""Reading what a job leaves in its folder. Nothing here unpickles."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .layout import JobPaths
from .records import Outcome, Record, Status
from .terminal import render


class Report(NamedTuple):
    attempt: int
    step: int | float
    time: float
    metrics: dict[str, float]


class ReportReader:
    """Follows a job's reports, reading each once."""

    def __init__(self, paths: JobPaths) -> None:
        self._path = paths.reports
        self.offset = 0

    def read(self) -> Iterator[Report]:
        for size, row in _json_lines(self._path, self.offset):
            self.offset += size
            if row:
                yield Report(*row)


def last_metrics(paths: JobPaths, attempt: int) -> Record:
    metrics: Record = {}
    for report in ReportReader(paths).read():
        if report.attempt == attempt:
            metrics |= report.metrics
    return metrics


def read_progress(paths: JobPaths) -> tuple[float, float | None] | None:
    """How much is done, and out of how much if that is known."""
    try:
        done, total = map(float, paths.progress.read_bytes().split())
    except (OSError, ValueError):
        return None
    return done, total if 0 < total < math.inf else None


def read_fraction(paths: JobPaths) -> float | None:
    done, total = read_progress(paths) or (0, None)
    return None if total is None else min(1.0, max(0.0, done / total))


def read_outputs(paths: JobPaths) -> list[Record]:
    return [bundle for _, bundle in _json_lines(paths.outputs, 0) if bundle]


def read_log(paths: JobPaths, last_bytes: int | None = None) -> str:
    """The log as a terminal would show it; with `last_bytes`, at a cost that ignores its size."""
    try:
        with open(paths.log, "rb") as file:
            size = file.seek(0, 2)
            start = file.seek(0 if last_bytes is None else max(0, size - last_bytes))
            data = file.read(size - start)
    except FileNotFoundError:
        return ""
    if start:
        data = data.partition(b"\n")[2] or data
    return render(data.decode(errors="replace"))


def read_log_bytes(paths: JobPaths, offset: int) -> bytes:
    """The next piece of a log that is being followed; nothing once we have caught up."""
    try:
        with open(paths.log, "rb") as file:
            file.seek(offset)
            return file.read(1 << 20)
    except FileNotFoundError:
        return b""


def read_header(path: Path) -> Record | None:
    """The first line of a result or error file. The pickle follows it."""
    try:
        with open(path, "rb") as file:
            return dict(json.loads(file.readline()))
    except (OSError, ValueError):
        return None


def recover(paths: JobPaths, attempt: int) -> Outcome | None:
    """The outcome of a job that stored its result, whatever became of its processes."""
    header = read_header(paths.result)
    if header is None:
        return None
    metrics = last_metrics(paths, attempt)
    return Outcome(Status.DONE, "", header["duration"], 1.0, metrics, header["summary"])


def _json_lines(path: Path, offset: int) -> Iterator[tuple[int, Any]]:
    """Each whole line's size and value. A line that a full disk or a kill spoiled gives None."""
    try:
        with open(path, "rb") as file:
            end = file.seek(0, 2)  # a job can write faster than we read
            file.seek(offset)
            while offset < end and (line := file.readline()).endswith(b"\n"):
                offset += len(line)
                try:
                    value = json.loads(line)
                except ValueError:
                    value = None
                yield len(line), value
    except FileNotFoundError:
        return
