"""Estimating how long the running jobs, and the whole sweep, will still take. None if unsure."""

import contextlib
import heapq
from collections import Counter, deque
from statistics import fmean, median

from ..store.records import JobState, Status
from .durations import Durations
from .stats import SweepStats
from .view import SweepView

_FEWEST_TRIALS = 8
_MOST_QUEUED = 400  # jobs whose predictions stand for those of the rest
_MOST_DOUBT = 0.15  # of an estimate, as a deviation


class Steady:
    """Passes an estimate on only while those of the last moments agree on when the end is."""

    def __init__(self) -> None:
        self._ends: deque[tuple[float, float]] = deque()  # when each was made, and what it said
        self._shown = False

    def update(self, left: float | None, now: float) -> float | None:
        if left is None:
            return None
        self._ends.append((now, now + left))
        while len(self._ends) > 2 and self._ends[1][0] < now - min(60, max(5, left / 10)):
            self._ends.popleft()
        ends = [end for _, end in self._ends]
        tolerance = 3 + left * (0.6 if self._shown else 0.3)
        self._shown = now - self._ends[0][0] >= 1 and max(ends) - min(ends) <= tolerance
        return max(1, median(ends) - now) if self._shown else None


class TimeLeft:
    """For the jobs that run and wait now. Their bars are read afresh at each call."""

    def __init__(self, view: SweepView, stats: SweepStats) -> None:
        self._view, self._prunes = view, stats.prunes
        running = view.running()
        queued = [job for job in view.jobs if job.status is Status.QUEUED]
        self._queued = queued[:: len(queued) // _MOST_QUEUED + 1]
        # The first jobs to end are the short ones, so those that still run count too.
        lengths = {} if stats.prunes else {job: _length_by_bar(view, job) for job in running}
        known = stats.durations | {job: each for job, each in lengths.items() if each}
        self._jobs, self._durations = {*running, *self._queued}, None
        self._ended = list(stats.durations.values())
        if self._jobs and known and not stats.prunes:
            self._durations = Durations(known, [*running, *self._queued])

    def of_job(self, job: JobState) -> float | None:
        view, spent = self._view, self._view.duration(job) or 0
        if job.cancelling or _has_stalled(view, job):
            return None
        if (whole := _length_by_bar(view, job)) and not self._prunes:
            return whole - spent if whole > spent else None
        left = self._rest(job, spent)
        return left if left and self._is_sure({job: left + spent}, 2 * left) else None

    def of_sweep(self) -> float | None:
        view, state = self._view, self._view.state
        running = [job for job in view.running() if not job.cancelling]
        count = view.counts()[Status.QUEUED]
        if not running or state.paused or not (typical := self._likely(running[0])):
            return None
        lefts, guessed = dict[JobState, float](), dict[JobState, float]()
        for job in running:
            spent, whole = view.duration(job) or 0, _length_by_bar(view, job)
            if not whole or self._prunes:
                left = self._rest(job, spent)
                guessed[job] = spent + (left or 0)
            else:
                left = max(0, whole - spent)
            if _has_stalled(view, job) or (not left and (not count or self._is_overdue(job))):
                return None
            lefts[job] = left or 0
        queued = [job for job in self._queued if job.status is Status.QUEUED]
        lengths = [fmean(self._likely(job)) for job in queued] or [fmean(typical)]
        slots = self._slots(lefts)
        total = max(*lefts.values(), finish_time(slots, lengths, count) if count else 0)
        each = count / len(lengths)
        guessed |= {job: length * each for job, length in zip(queued, lengths, strict=False)}
        return total if total and self._is_sure(guessed, total * len(slots)) else None

    def _likely(self, job: JobState) -> list[float]:
        """Times that it may take in all, each as likely as the others."""
        if self._prunes:  # when it will be stopped is not in its config
            return self._ended * (len(self._ended) >= _FEWEST_TRIALS)
        if not (self._durations and job in self._jobs):
            return []
        usual = self._durations.of(job)
        return [usual * ratio for ratio in self._durations.ratios]

    def _rest(self, job: JobState, spent: float) -> float | None:
        longer = [each for each in self._likely(job) if each > spent]
        return fmean(longer) - spent if longer else None

    def _is_overdue(self, job: JobState) -> bool:
        return (self._view.duration(job) or 0) > 1.5 * max(self._likely(job), default=0)

    def _is_sure(self, predicted: dict[JobState, float], whole: float) -> bool:
        known = {job: each for job, each in predicted.items() if job in self._jobs}
        return not self._durations or self._durations.doubt(known) <= _MOST_DOUBT * whole

    def _slots(self, lefts: dict[JobState, float]) -> list[float]:
        """When each slot that will take more jobs is free. One that was switched off is not."""
        state, taken, found = self._view.state, Counter[str](), list[float]()
        for job in sorted(lefts, key=lefts.__getitem__, reverse=True):
            taken.update(job.devices)
            if all(taken[key] <= state.slots.get(key, 0) for key in job.devices):
                found.append(lefts[job])
        room = len(found) if state.waiting else state.total_slots
        return found + [0.0] * (max(1, room) - len(found))


def _until_last_move(view: SweepView, job: JobState) -> float:
    """Its seconds up to its bar's last move. Going by the present, an estimate would saw up and down."""
    spent = view.duration(job) or 0
    with contextlib.suppress(OSError):
        if 0 < (moved := view.paths(job).progress.stat().st_mtime - (job.started or 0)) < spent:
            return moved
    return spent


def _has_stalled(view: SweepView, job: JobState) -> bool:
    """Whether a bar that spans the job has stood still for several of its units, and a tenth of it."""
    done, fraction, is_whole = view.progress(job)
    if not (is_whole and done and fraction and fraction < 1):
        return False
    moved = _until_last_move(view, job)
    return (view.duration(job) or 0) - moved > max(3 * moved / done, moved / fraction / 10)


def _length_by_bar(view: SweepView, job: JobState) -> float | None:
    progress = view.progress(job)
    # A bar that comes before any metric may only be loading the data.
    if not (progress.fraction and (progress.is_whole or view.metrics(job, limit=0))):
        return None
    spent = _until_last_move(view, job)
    return min(1e9, spent / progress.fraction) if progress.fraction >= 0.05 or spent > 60 else None


def finish_time(slots: list[float], lengths: list[float], count: int) -> float:
    """When the last of `count` jobs ends, if each takes the first slot to come free.

    `lengths` are theirs in order, or an even sample of those.
    """
    free_at, each = sorted(slots), max(1, count / len(lengths))
    for length in lengths[:count]:
        for _ in range(pieces := min(int(each), len(slots))):  # the jobs that it stands for
            heapq.heapreplace(free_at, free_at[0] + length * each / pieces)
    return max(free_at)
