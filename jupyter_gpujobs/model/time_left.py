"""Estimating how long the running jobs, and the whole sweep, will still take. None if unsure."""

import contextlib
import heapq
from collections import deque
from statistics import fmean, median

from ..store.records import JobState, Status
from .stats import SweepStats
from .view import SweepView

_FEWEST_TRIALS = 8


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


def of_job(view: SweepView, stats: SweepStats, job: JobState) -> float | None:
    """Seconds, from its bar or from the jobs that have ended. Those decide where some are pruned."""
    spent = view.duration(job) or 0
    if job.cancelling or (stats.prunes and len(stats.durations) < _FEWEST_TRIALS):
        return None
    if _has_stalled(view, job):
        return None
    whole, longer = _length_by_bar(view, job), [each for each in stats.durations if each > spent]
    if longer and (stats.prunes or whole is None):
        whole = fmean(longer)
    return whole - spent if whole and whole > spent else None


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


def of_sweep(view: SweepView, stats: SweepStats) -> float | None:
    running = [job for job in view.running() if not job.cancelling]
    if not running or view.state.paused or (stats.prunes and len(stats.durations) < _FEWEST_TRIALS):
        return None
    lefts = [of_job(view, stats, job) for job in running]
    # The first jobs to end are the short ones, so those that still run count too.
    wholes = [] if stats.prunes else [_length_by_bar(view, job) for job in running]
    lengths = [*stats.durations, *filter(None, wholes)]
    queued = view.counts()[Status.QUEUED]
    if not lengths or not any(lefts) or (None in lefts and not queued):
        return None
    typical = fmean(lengths)
    spent = (view.duration(job) or 0 for job in running)
    busy = [left or max(0, typical - took) for left, took in zip(lefts, spent, strict=True)]
    slots = len(busy) if view.state.waiting else view.state.total_slots
    return finish_time(busy, queued, slots, typical)


def finish_time(busy: list[float], queued: int, slots: int, typical: float) -> float:
    """When the last job ends, if each queued one takes the first slot to come free."""
    free_at = sorted(busy + [0.0] * (max(1, slots) - len(busy)))
    rounds = max(0, queued // len(free_at) - 4)  # these only shift every slot alike
    for _ in range(queued - rounds * len(free_at)):
        heapq.heapreplace(free_at, free_at[0] + typical)
    return max(free_at) + rounds * typical
