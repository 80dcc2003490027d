"""A job's reports as points to draw, by metric."""

import math
from itertools import groupby

from ..store.following import size_of
from ..store.jobfiles import Report, ReportFollower
from ..store.layout import JobPaths

Point = tuple[float, float]
_SAMPLE_BYTES = 1 << 10
_POINTS = 400  # per line; about one for every two pixels


class Series:
    """One job's points. A new attempt replaces the steps that it goes over again."""

    def __init__(self, paths: JobPaths) -> None:
        self.points: dict[str, list[Point]] = {}
        self._paths, self._follower = paths, ReportFollower(paths)
        self._attempts: dict[str, int] = {}

    def read_all(self) -> None:
        for report in self._follower.reports():
            self._add(report)

    def read_sample(self, limit: int) -> int:
        """Read about `limit` bytes, spread evenly over what is new, and thin the points.

        Returns the number of bytes that it read.
        """
        start, end = self._follower.offset, size_of(self._paths.reports)
        if end - start > limit:
            limit //= 2
            for at in range(start, end - limit, (end - start) * _SAMPLE_BYTES // limit):
                size = min(_SAMPLE_BYTES, end - limit - at)
                for report in ReportFollower(self._paths, at).reports(size):
                    self._add(report)
        for report in self._follower.reports(limit, newest=True):
            self._add(report)
        self.points |= {k: _thin(v) for k, v in self.points.items() if len(v) > 2 * _POINTS}
        return min(self._follower.offset - start, 2 * limit)

    def _add(self, report: Report) -> None:
        for name, value in report.metrics.items():
            if self._attempts.get(name) != report.attempt:
                self._attempts[name] = report.attempt
                self.points[name] = [p for p in self.points.get(name, ()) if p[0] < report.step]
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
