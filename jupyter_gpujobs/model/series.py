"""A job's reports as points to draw, by metric."""

import math
from itertools import groupby
from pathlib import Path

from ..store.following import size_of
from ..store.layout import JobPaths
from ..store.reports import Owners, Report, ReportFollower

Point = tuple[float, float]
_SAMPLE_BYTES = 1 << 10
_POINTS = 400  # per line; about one for every two pixels


class Series:
    """One job's points. A new attempt replaces the steps that it goes over again."""

    def __init__(self, paths: JobPaths) -> None:
        self._paths = paths
        self._follow(paths.emitted)

    def _follow(self, path: Path) -> None:
        self.points: dict[str, list[Point]] = {}
        self.sources = Owners()
        self._follower = ReportFollower(path)
        self._runs: dict[str, tuple[int, str]] = {}  # by metric: its latest attempt, and source

    def _prefer_reports(self) -> None:
        if self._follower.path != self._paths.reports and size_of(self._paths.reports):
            self._follow(self._paths.reports)

    def read_all(self) -> None:
        self._prefer_reports()
        for report in self._follower.reports():
            self._add(report)

    def read_sample(self, limit: int) -> int:
        """Read about `limit` bytes, spread evenly over what is new, and thin the points.

        Returns the number of bytes that it read.
        """
        self._prefer_reports()
        start, end = self._follower.offset, size_of(self._follower.path)
        if end - start > limit:
            limit //= 2
            for at in range(start, end - limit, (end - start) * _SAMPLE_BYTES // limit):
                size = min(_SAMPLE_BYTES, end - limit - at)
                for report in ReportFollower(self._follower.path, at).reports(size):
                    self._add(report)
        for report in self._follower.reports(limit, newest=True):
            self._add(report)
        self.points |= {k: _thin(v) for k, v in self.points.items() if len(v) > 2 * _POINTS}
        return min(self._follower.offset - start, 2 * limit)

    def _add(self, report: Report) -> None:
        for name, value in report.metrics.items():
            if not self.sources.accepts(name, report.source):
                continue
            if (last := self._runs.get(name)) != (report.attempt, report.source):
                self._runs[name] = report.attempt, report.source
                earlier = self.points[name] if last and last[1] == report.source else []
                self.points[name] = [point for point in earlier if point[0] < report.step]
            self.points[name].append((report.step, value))


def _thin(points: list[Point]) -> list[Point]:
    """Keep the lowest and highest point of each stretch of steps, so that spikes stay."""
    points = [point for point in points if math.isfinite(point[0])] or points[-1:]
    steps = [step for step, _ in points]
    width = (max(steps) - min(steps)) / (_POINTS / 2) or 1
    kept = points[:1]
    for _, stretch in groupby(points[1:-1], lambda point: point[0] // width):
        run = list(stretch)
        kept += sorted({min(run, key=lambda p: p[1]), max(run, key=lambda p: p[1])})
    return [*kept[:: 1 + len(kept) // (_POINTS + 10)], points[-1]]
