"""What the panels know about a sweep, taken from the read model at a bounded cost per tick."""

import time
from collections import Counter

from ...model import ranking
from ...model.configs import varying_keys
from ...model.stats import SweepStats
from ...model.view import SweepView
from ...store.jobfiles import Progress
from ...store.records import UNFINISHED, JobState, Record, Status

_REPORT_BYTES = 16 << 10  # per running job and tick
_NAMES = 200  # more metrics than a menu can hold


class Throttle:
    """Keeps work whose cost grows with the sweep to a small share of a core."""

    def __init__(self, share: float, least: float = 0.0) -> None:
        self._share, self._least = share, least
        self._began = self.next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self.next

    def __enter__(self) -> None:
        self._began = time.thread_time()

    def __exit__(self, *_: object) -> None:
        cost = time.thread_time() - self._began
        self.next = time.monotonic() + max(self._least, min(10, cost / self._share))


class Snapshot:
    def __init__(self, view: SweepView) -> None:
        self.view, self.state = view, view.state
        self.counts: Counter[Status] = Counter()
        self.running: dict[JobState, tuple[Record, Progress]] = {}  # its metrics and its bar
        self.keys: list[str] = []  # of the configs, those that vary
        self.names: list[str] = []  # of metrics and results, in the order in which they appeared
        self.reported: list[str] = []  # those of them that have curves
        self.done = False
        self.urgent = True  # a click or the end: no panel may put off its work
        self.changed = False  # since the last tick
        self._job_count = 0
        self._throttle = Throttle(0.02)
        with view.reader.lock:
            self._count()

    def update(self, clicked: bool) -> None:
        view, state = self.view, self.view.refresh(0)
        busy = view.is_busy()
        with view.reader.lock:
            self.urgent = clicked or not (state.unfinished or busy)
            self.changed = self.stats.version != state.version
            if self.changed and (self.urgent or self._throttle.due):
                with self._throttle:
                    self._count()
            self.counts = view.counts()
        self.done = not busy and not any(self.counts[status] for status in UNFINISHED)
        self.urgent |= self.done
        jobs = (job for job in self.stats.running if job.status is Status.RUNNING)
        running = {job: (view.metrics(job, _REPORT_BYTES), view.progress(job)) for job in jobs}
        self.changed |= running != self.running
        self.running = running
        reported = [name for metrics, _ in running.values() for name in metrics]
        self._add_names(reported, reported)

    def values(self, job: JobState) -> Record:
        return self.view.values(job, limit=0)

    def fraction(self, job: JobState) -> float | None:
        return self.running[job][1].fraction if job in self.running else None

    def ranked(
        self, jobs: list[JobState], order: ranking.Order | None, count: int
    ) -> list[JobState]:
        return ranking.ranked(jobs, self.values, order, count) if order else jobs[:count]

    def _count(self) -> None:
        self.stats, jobs = SweepStats(self.view, _REPORT_BYTES), self.view.jobs
        self._add_names(self.stats.reported, self.stats.names)
        if self._job_count != len(jobs):
            self._job_count = len(jobs)
            self.keys = varying_keys(jobs) if len(jobs) != 1 else list(jobs[0].config)

    def _add_names(self, reported: list[str], names: list[str]) -> None:
        """Append those that are new. Menus rely on the earlier ones keeping their places."""
        self.reported = list(dict.fromkeys(self.reported + reported))[:_NAMES]
        self.names = list(dict.fromkeys(self.names + names))[:_NAMES]
