"""Estimating how long the running jobs, and the whole sweep, will still take."""

import heapq

from ..store.records import JobState, Status
from .stats import SweepStats
from .view import SweepView


def of_job(view: SweepView, stats: SweepStats, job: JobState) -> float | None:
    """Seconds, from its bar or, while that says little, from the jobs that have finished."""
    spent, fraction, typical = view.duration(job) or 0, view.progress(job).fraction, stats.typical
    if fraction and (fraction >= 0.05 or not typical):
        return min(1e9, spent * (1 - fraction) / fraction)
    return typical - spent if typical and typical > spent else None


def of_sweep(view: SweepView, stats: SweepStats) -> float | None:
    running = [job for job in stats.running if job.status is Status.RUNNING]
    times = [(view.duration(job) or 0, of_job(view, stats, job)) for job in running]
    wholes = [spent + left for spent, left in times if left is not None]
    typical = stats.typical or (sum(wholes) / len(wholes) if wholes else None)
    if typical is None or not running or view.state.paused:
        return None
    busy = [max(0, typical - spent) if left is None else left for spent, left in times]
    slots = len(busy) if view.state.waiting else view.state.total_slots
    return finish_time(busy, view.counts()[Status.QUEUED], slots, typical)


def finish_time(busy: list[float], queued: int, slots: int, typical: float) -> float:
    """When the last job ends, if each queued one takes the first slot to come free."""
    free_at = sorted(busy + [0.0] * (max(1, slots) - len(busy)))
    rounds = max(0, queued // len(free_at) - 4)  # these only shift every slot alike
    for _ in range(queued - rounds * len(free_at)):
        heapq.heapreplace(free_at, free_at[0] + typical)
    return max(free_at) + rounds * typical
