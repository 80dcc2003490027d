"""The files in a job's folder: reading them, and clearing them for the next attempt."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .following import Follower, size_of
from .layout import JobPaths
from .records import Outcome, Record, Status
from .terminal import render


class Report(NamedTuple):
    attempt: int
    step: int | float
    time: float
    metrics: dict[str, float]


class ReportFollower(Follower):
    def __init__(self, paths: JobPaths, offset: int = 0) -> None:
        super().__init__(paths.reports, offset)

    def reports(self, limit: int | None = None, newest: bool = False) -> Iterator[Report]:
        return (Report(*row[:4]) for row in self.json_lines(limit, newest))


class LastMetrics:
    """Keeps the last value of each metric that one attempt has reported."""

    def __init__(self, paths: JobPaths, attempt: int) -> None:
        self.attempt, self._paths, self._all = attempt, paths, ReportFollower(paths)
        self._in_order: Record = {}
        self.values: Record = {}

    def update(self, limit: int | None = None) -> Record:
        """Read the new reports, and return `values`.

        Of a backlog over `limit` bytes, this reads the start and the end. So frequent metrics are
        always current, and rare ones catch up over the next calls.
        """
        self._in_order |= self._last(self._all.reports(limit))
        self.values = dict(self._in_order)
        if limit is not None and size_of(self._paths.reports) > self._all.offset:
            ahead = ReportFollower(self._paths, self._all.offset)
            self.values |= self._last(ahead.reports(limit, newest=True))
        return self.values

    def _last(self, reports: Iterator[Report]) -> Record:
        return {k: v for r in reports if r.attempt == self.attempt for k, v in r.metrics.items()}


def reset(paths: JobPaths) -> None:
    """Remove what the last attempt left, except its log, reports and `job.path`."""
    for stale in (paths.result, paths.error, paths.progress, paths.outputs, paths.prune_request):
        stale.unlink(missing_ok=True)
    if b"".join(Follower(paths.reports).read(1, newest=True)).strip():  # it died in mid-line
        with open(paths.reports, "ab") as file:
            file.write(b"\n")


class Progress(NamedTuple):
    done: float | None = None  # in the units of the job's bar
    fraction: float | None = None  # None if the bar has no total


def read_progress(paths: JobPaths) -> Progress:
    try:
        done, total = map(float, paths.progress.read_bytes().split())
    except (OSError, ValueError):
        return Progress()
    if not math.isfinite(done):
        return Progress()
    return Progress(done, min(1.0, max(0.0, done / total)) if 0 < total < math.inf else None)


def read_log(paths: JobPaths, last_bytes: int | None = None) -> str:
    """The log as a terminal would show it; with `last_bytes`, at a cost that ignores its size."""
    return render("".join(Follower(paths.log).text(last_bytes, newest=True)))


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
    metrics = LastMetrics(paths, attempt).update()
    return Outcome(Status.DONE, "", header["duration"], 1.0, metrics, header["summary"])
