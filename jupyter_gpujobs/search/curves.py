"""Following one metric of a job as it runs."""

from collections import defaultdict

from ..store.layout import JobPaths
from ..store.reports import RANKS, REPORTED, ReportFollower


class Curve:
    """The values that a job has given for it, in order, from the most exact source that has any."""

    def __init__(self, paths: JobPaths, name: str, only_reported: bool = False) -> None:
        files = [paths.reports] if only_reported else [paths.reports, paths.emitted]
        self._followers, self._name = [ReportFollower(each) for each in files], name
        self._sources: dict[str, _Points] = defaultdict(_Points)
        self._best = self._sources[REPORTED]

    @property
    def steps(self) -> list[float]:
        """They never go back: a counter that starts again, as for each fold, counts on."""
        return self._best.steps

    @property
    def values(self) -> list[float]:
        return self._best.values

    @property
    def attempt(self) -> int:
        """That gave the last value."""
        return self._best.attempt

    def read(self, has_ended: bool = False) -> "Curve":
        """Catch up. In the end, a source with many values goes before one with only a final one."""
        for report in (each for follower in self._followers for each in follower.reports()):
            if self._name in report.metrics:
                points = self._sources[report.source]
                points.add(report.attempt, report.step, report.metrics[self._name])
        filled = [source for source, points in self._sources.items() if points.values]
        if has_ended:
            filled = [source for source in filled if self._sources[source].values[1:]] or filled
        self._best = self._sources[min(filled, key=lambda s: RANKS.get(s, 99), default=REPORTED)]
        return self


class _Points:
    def __init__(self) -> None:
        self.steps, self.values = list[float](), list[float]()
        self.attempt, self._offset = 0, 0.0

    def add(self, attempt: int, step: float, value: float) -> None:
        if attempt != self.attempt:  # it starts afresh, or goes on from a checkpoint
            kept = sum(each < step for each in self.steps)
            del self.steps[kept:], self.values[kept:]
            self.attempt, self._offset = attempt, 0.0
        if self.steps and step + self._offset < self.steps[-1]:
            self._offset = self.steps[-1] + 1 - step
        self.steps.append(step + self._offset)
        self.values.append(value)
