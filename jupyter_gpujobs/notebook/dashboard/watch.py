"""What the panels know about a sweep, gathered at a bounded cost per tick."""

import heapq
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ...client import curves
from ...client.view import View
from ...store import jobfiles
from ...store.layout import JobPaths
from ...store.records import FAILURES, UNFINISHED, JobState, Record, Status
from .markup import is_number
from .tails import Tail

_REPORT_BYTES = 8 << 10  # per running job and tick
_NAMES = 200  # more metrics than a menu can hold


class Pace:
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


@dataclass
class Failure:
    """The jobs that failed in the same words."""

    first: JobState
    count: int = 0


@dataclass
class Census:
    """All that takes a pass over every job."""

    version: int = -1
    counts: Counter[Status] = field(default_factory=Counter)
    running: list[JobState] = field(default_factory=list)
    ended_on: dict[str, Counter[Status]] = field(default_factory=lambda: defaultdict(Counter))
    failures: list[Failure] = field(default_factory=list)  # the earliest, then the most common
    interruption: str = ""
    typical: float | None = None  # seconds that a successful job takes


@dataclass
class Live:
    """A running job's latest figures."""

    attempt: int
    paths: JobPaths
    reports: Tail
    metrics: Record = field(default_factory=dict)
    fraction: float | None = None
    count: float | None = None  # for a bar without a total


class Watch:
    def __init__(self, view: View) -> None:
        self.view, self.state = view, view.state
        self.census = Census()
        self.counts: Counter[Status] = Counter()
        self.live: dict[JobState, Live] = {}
        self.keys: list[str] = []  # of the configs, those that vary
        self.names: list[str] = []  # of metrics and results, in the order in which they appeared
        self.reported: list[str] = []  # those of them that have curves
        self.done = False
        self.urgent = True  # a click or the end: no panel may put off its work
        self.moved = False  # since the last tick
        self._interrupted: dict[JobState, Live] = {}  # the journal has no metrics for these
        self._keys_of = 0
        self._pace = Pace(0.02)

    @property
    def title(self) -> str:
        return self.state.name if self.state.named else self.state.title

    def update(self, clicked: bool) -> None:
        view, state = self.view, self.view.refresh(0)
        busy = view.is_busy()
        with view.reader.lock:
            self.urgent = clicked or not (state.unfinished or busy)
            self.moved = self.census.version != state.version
            if self.moved and (self.urgent or self._pace.due):
                with self._pace:
                    self.census = self._count()
            self.counts = view.counts() if view.jobs is state.jobs else self.census.counts
        self.done = not busy and not any(self.counts[status] for status in UNFINISHED)
        self.urgent |= self.done
        running = (job for job in self.census.running if job.status is Status.RUNNING)
        self.live = {job: self._look_at(job) for job in running}

    def values(self, job: JobState) -> Record:
        """Its latest metrics, under its result's scalars."""
        if live := self.live.get(job) or self._interrupted.get(job):
            return live.metrics
        result = job.summary if job.status is Status.DONE else None
        return {**(job.metrics or {}), **result} if result else job.metrics or {}

    def ranked(self, jobs: list[JobState], name: str, mode: str, count: int) -> list[JobState]:
        """The first `count` by that value. Jobs without one come last."""
        sign = -1 if mode == "max" else 1

        def rank(job: JobState) -> tuple[bool, float]:
            value = self.values(job).get(name)
            return (False, sign * value) if value is not None and is_number(value) else (True, 0)

        return heapq.nsmallest(count, jobs, key=rank)

    def time_left(self, job: JobState) -> float | None:
        spent, live = self.view.duration(job) or 0, self.live.get(job)
        if live and live.fraction and (live.fraction >= 0.05 or not self.census.typical):
            return min(1e9, spent * (1 - live.fraction) / live.fraction)
        typical = self.census.typical
        return typical - spent if typical and typical > spent else None

    def eta(self) -> float | None:
        if not self.live or self.state.paused:
            return None
        left = {job: self.time_left(job) for job in self.live}
        wholes = [(self.view.duration(job) or 0) + t for job, t in left.items() if t is not None]
        typical = self.census.typical or (sum(wholes) / len(wholes) if wholes else None)
        if typical is None:
            return None
        busy = [
            max(0, typical - (self.view.duration(job) or 0)) if seconds is None else seconds
            for job, seconds in left.items()
        ]
        slots = len(busy) if self.state.waiting else self.state.total_slots
        return finish_time(busy, self.counts[Status.QUEUED], slots, typical)

    def _look_at(self, job: JobState) -> Live:
        live = self.live.get(job)
        if live is None or live.attempt != job.attempts:
            paths = self.view.paths(job)
            live = Live(job.attempts, paths, Tail(paths.reports))
        before = live.reports.offset, live.count
        for attempt, _, _, metrics in live.reports.read(_REPORT_BYTES):
            if attempt == live.attempt:
                live.metrics |= metrics
        done, total = jobfiles.read_progress(live.paths) or (math.nan, None)
        known = math.isfinite(done)
        live.count = done if known else None
        live.fraction = min(1, max(0, done / total)) if known and total else None
        if before != (live.reports.offset, live.count):
            self.moved = True
            self._learn(live.metrics, self.reported)
            self._learn(live.metrics, self.names)
        return live

    def _count(self) -> Census:
        jobs, census = self.view.jobs, Census(self.state.version)
        failures: dict[str, Failure] = {}
        reported: Record = {}
        results: Record = {}
        places: Counter[tuple[tuple[str, ...], Status]] = Counter()
        seconds, self._interrupted = 0.0, {}
        for job in jobs:
            status = job.status
            places[job.devices, status] += 1
            if status is Status.QUEUED:
                continue
            reported.update(job.metrics or ())
            if status is Status.RUNNING:
                census.running.append(job)
            elif status is Status.DONE:
                seconds += job.duration or 0
                results.update(job.summary or ())
            elif status is Status.INTERRUPTED:
                census.interruption = job.reason
                if job.devices:
                    self._interrupted[job] = self._look_at(job)
            elif status in FAILURES:
                failure = failures.get(job.reason) or failures.setdefault(job.reason, Failure(job))
                failure.count += 1
                if _end(job) < _end(failure.first):
                    failure.first = job
        for (devices, status), count in places.items():
            census.counts[status] += count
            for key in devices if status not in UNFINISHED else ():
                census.ended_on[key][status] += count
        census.typical = seconds / census.counts[Status.DONE] if seconds else None
        groups = sorted(failures.values(), key=lambda failure: _end(failure.first))
        census.failures = groups[:1] + sorted(groups[1:], key=lambda failure: -failure.count)
        self._learn(reported, self.reported)
        self._learn(reported | results, self.names)
        if self._keys_of != len(jobs):
            self._keys_of = len(jobs)
            self.keys = curves.varying(jobs) if len(jobs) != 1 else list(jobs[0].config)
        return census

    @staticmethod
    def _learn(values: Record, names: list[str]) -> None:
        if len(names) < _NAMES:
            known = set(names)
            names += [name for name in values if name not in known][: _NAMES - len(names)]


def finish_time(busy: list[float], queued: int, slots: int, typical: float) -> float:
    """When the last job ends, if each queued one takes the first slot to come free."""
    free_at = sorted(busy + [0.0] * (max(1, slots) - len(busy)))
    rounds = max(0, queued // len(free_at) - 4)  # these only shift every slot alike
    for _ in range(queued - rounds * len(free_at)):
        heapq.heapreplace(free_at, free_at[0] + typical)
    return max(free_at) + rounds * typical


def _end(job: JobState) -> float:
    return (job.started or 0) + (job.duration or 0)
