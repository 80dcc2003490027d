"""A job's reports as lines to draw, one for each metric. Every report is read; none is sampled."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..store.following import size_of
from ..store.layout import JobPaths
from ..store.reports import RANKS, Report, ReportFollower
from .thinning import Point, ThinLine

FINEST = 400  # points of a thinned line; about one for every two pixels
_COARSEST = 16
Runs = dict[tuple[int, str], ThinLine]  # by attempt and source


class Trace(NamedTuple):
    points: list[Point]
    replaced: list[list[Point]]  # of earlier attempts, at steps that a later one went over again
    means: list[Point] | None  # if it is thinned
    source: str


class Curves:
    def __init__(
        self,
        paths: JobPaths,
        points: int | None,
        only: str = "",
        x: str = "",
        window: Sequence[float] | None = None,
    ) -> None:
        """Keep about that many `points` in all, or every one; of one metric, if `only` names it.

        A point's last number is the value that the metric `x` had then. Without `x` it is the
        step. Outside a `window` of those, a line keeps only its ends and the points next to it.
        """
        self._points = points
        self._files = [_File(each, only, x, window) for each in (paths.reports, paths.emitted)]

    @property
    def names(self) -> list[str]:
        return list(self._files[0].names | self._files[1].names)

    @property
    def most(self) -> int:
        """The points that it keeps of each line."""
        lines = len(self._files[0].lines) or len(self._files[1].lines) or 1
        return max(_COARSEST, min(FINEST, (self._points or 0) // lines))

    def unread(self) -> int:
        return sum(max(0, size_of(f.follower.path) - f.follower.offset) for f in self._files)

    def read(self, limit: int | None = None) -> None:
        for file in self._files:
            for report in file.follower.reports(limit):
                file.add(report)
        most = self.most
        for file in self._files if self._points else ():
            for line in (line for runs in file.lines.values() for line in runs.values()):
                line.thin(most)

    def finish(self) -> None:
        """Take the last points too, which would otherwise wait for their `x`."""
        for file in self._files:
            file.finish()
        self.read(0)

    def traces(self) -> dict[str, Trace]:
        """By metric, from the same reports and sources as `history()` has."""
        reported, emitted = self._files
        found = {}
        for name in reported.lines | emitted.lines:
            runs = {
                k: v
                for k, v in emitted.lines.get(name, {}).items()
                if k[0] not in reported.attempts
                or (name == emitted.objective and name not in reported.lines)
            }
            best = min((source for _, source in runs), key=lambda s: RANKS.get(s, 99), default="")
            runs = {k: v for k, v in runs.items() if k[1] == best} | reported.lines.get(name, {})
            if runs:
                found[name] = _trace(runs)
        return found


class _File:
    def __init__(self, path: Path, only: str, x: str, window: Sequence[float] | None) -> None:
        self.follower = ReportFollower(path)
        self.lines: dict[str, Runs] = defaultdict(lambda: defaultdict(ThinLine))
        self.names: dict[str, None] = {}
        self.attempts: set[int] = set()
        self.objective = ""
        self._only, self._x, self._x_value = only, x, math.nan
        self._at, self._seen, self._window = (0, math.nan), set[str](), window
        # For each line, the side of the window that it is on, and its last point if that is left out.
        self._outside: dict[ThinLine, tuple[int, tuple[float, float, float] | None]] = {}
        self._held: list[Report] = []  # `x` may follow at the same step, as with add_scalar

    def add(self, report: Report) -> None:
        attempt, step, _, metrics, *_ = report
        self.objective = report.objective or self.objective
        if (attempt, step) != self._at or not self._seen.isdisjoint(metrics):
            self._end_moment()
            if attempt not in self.attempts:
                self.attempts.add(attempt)
                self._x_value = math.nan
            self._at, self._seen = (attempt, step), set()
        self._seen.update(metrics)
        if self._only or not self.names.keys() >= metrics.keys():
            self.names |= dict.fromkeys(metrics)
        if self._x:
            self._x_value = metrics.get(self._x, self._x_value)
            self._held.append(report)
        else:
            self._take(report, step)

    def finish(self) -> None:
        self._end_moment()
        for line, (side, last) in self._outside.items():
            if last:
                line.add(*last)
                self._outside[line] = side, None

    def _end_moment(self) -> None:
        for report in self._held:
            self._take(report, self._x_value)
        self._held.clear()

    def _take(self, report: Report, x: float) -> None:
        attempt, step, _, metrics, source, *_ = report
        for name in metrics.keys() & {self._only} if self._only else metrics:
            line, point = self.lines[name][attempt, source], (step, metrics[name], x)
            if self._window:
                side = (x > self._window[1]) - (x < self._window[0])
                was, last = self._outside.get(line, (0, None))
                self._outside[line] = side, point if side and side == was else None
                if side and side == was:
                    continue
                if last:
                    line.add(*last)
            line.add(*point)


def _trace(runs: Runs) -> Trace:
    points: list[Point] = []
    means: list[Point] = []
    replaced = []
    for key in sorted(runs):
        first = (new := runs[key].points())[0][1]
        if again := [point for point in points if not point[1] < first]:
            replaced.append(again)
        points = [point for point in points if point[1] < first] + new
        means = [point for point in means if point[1] < first] + runs[key].means()
    is_thinned = any(line.is_thinned for line in runs.values())
    return Trace(points, replaced, means if is_thinned else None, max(runs)[1])
