"""What the feed knows about a sweep, taken from the read model at a bounded cost per tick."""

import time
from collections import Counter, defaultdict

from ..model import leaders, settings, time_left
from ..model.labels import Labels
from ..model.ranking import Order
from ..model.stats import SweepStats
from ..model.view import SweepView
from ..store.jobfiles import Progress
from ..store.records import UNFINISHED, AnyDict, JobState, Status
from .page_state import PageState

_REPORT_BYTES = 64 << 10  # per running job and tick
_NAMES = 500
_RUNNING = 256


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
        self.next = time.monotonic() + max(self._least, min(30, cost / self._share))


class SweepSnapshot:
    def __init__(self, view: SweepView) -> None:
        self.view, self.state = view, view.state
        self.page_state = PageState()
        self.version = -1  # of the state, when this tick began
        self.counts: Counter[Status] = Counter()
        self.running: dict[JobState, Progress] = {}
        self.left: dict[JobState | None, float | None] = {}  # seconds; under None, the sweep's
        self.names: list[str] = []  # of metrics and results, in the order in which they appeared
        self.reported: list[str] = []  # those of them that have curves
        self.done = False
        self.urgent = True  # a click or the end: nothing may put off its work
        self.seeds: list[str] = []
        self.settings: list[settings.Setting] = []
        self.setting_of: dict[JobState, int] = {}
        self._estimates: dict[object, time_left.Steady] = defaultdict(time_left.Steady)
        self._positions: dict[JobState, int] = {}
        self._job_count = -1
        self._time_left: time_left.TimeLeft | None = None
        self._throttle, self._refit = Throttle(0.03), Throttle(0.003)
        self._count()

    @property
    def order(self) -> Order | None:
        picked = self.page_state.objective
        return Order(*picked) if picked else self._objective

    @property
    def is_current(self) -> bool:
        return self.version == self.stats.version == self.state.version

    def update(self, page_state: PageState) -> None:
        view, state = self.view, self.view.refresh(0)
        busy = view.is_busy()
        with view.reader.lock:
            self.version, self.counts, running = state.version, view.counts(), view.running()
        self.done = not busy and not any(self.counts[status] for status in UNFINISHED)
        self.urgent, self.page_state = self.done or page_state != self.page_state, page_state
        if self.stats.version != self.version and (self.done or self._throttle.due):
            with self._throttle:
                self._count()
        self.running = {job: view.progress(job) for job in running[:_RUNNING]}
        room = min(_REPORT_BYTES, 8 * _REPORT_BYTES // (len(self.running) or 1))
        reported = [name for job in self.running for name in view.metrics(job, room)]
        self._add_names(reported, reported)
        self._estimate()

    def values(self, job: JobState) -> AnyDict:
        return self.view.values(job, limit=0)

    def position(self, job: JobState) -> int:
        return self._positions[job] if job in self._positions else self.view.position(job)

    def _estimate(self) -> None:
        view, now = self.view, time.monotonic()
        if self._refit.due or not self._time_left:
            with self._refit:
                self._time_left = time_left.TimeLeft(view, self.stats)
        raw: dict[JobState | None, float | None] = {None: self._time_left.of_sweep()}
        raw |= {job: self._time_left.of_job(job) for job in self.running}
        keys = {job: (job, job.attempts if job else self.counts.total()) for job in raw}
        self.left = {job: self._estimates[keys[job]].update(raw[job], now) for job in raw}
        for key in self._estimates.keys() - keys.values():
            del self._estimates[key]

    def _count(self) -> None:
        view = self.view
        with view.reader.lock:
            self.stats, jobs = SweepStats(view, _REPORT_BYTES), list(view.jobs)
        self._add_names(self.stats.reported, self.stats.names)
        self._positions = {job: at for at, job in enumerate(jobs) if job.index != at}
        if is_new := self._job_count != len(jobs):
            self._job_count, self.labels = len(jobs), Labels(jobs)
            self.seeds = settings.seed_keys(self.labels.varying, self.state.spec.seed_keys)
        if is_new or len(self.state.code_versions) > 1:  # a job may have replaced an older one
            self.settings = leaders.replicates(jobs, self.seeds)
            self.setting_of = {job: at for at, each in enumerate(self.settings) for job in each}
        self._objective = leaders.objective(view, self.stats, self.names)

    def _add_names(self, reported: list[str], names: list[str]) -> None:
        before = len(self.names)
        self.reported = list(dict.fromkeys(self.reported + reported))[:_NAMES]
        self.names = list(dict.fromkeys(self.names + names))[:_NAMES]
        if len(self.names) != before:
            self._objective = leaders.objective(self.view, self.stats, self.names)
