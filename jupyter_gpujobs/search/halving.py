"""Stopping settings early, by Optuna's successive halving on the means of their replicates."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..model.ranking import Order
from ..store import jobfiles
from ..store.layout import JobPaths
from ..store.options import LaunchSpec
from ..store.records import UNFINISHED, JobState, Status
from .curves import Curve

# benchmarks/pruning.py shows what these give. The best fifth go on, to five times as many values.
_FIRST_RUNG, _REDUCTION = 1 / 15, 5
_LAST_RUNG = 0.6  # of a run; after that, too little is left to save
_SHORTEST = 3  # values; a job that gave fewer has given up, and says nothing of a run's length
_PARKED = "Waits for its setting's other replicates to come as far, and runs again if that goes on."
End = Callable[[JobState, Status, str], None]


@dataclass(eq=False)
class Setting:
    """Jobs that differ only in their replicate, as one trial of a study."""

    jobs: list[JobState]
    task: object = ()  # it is compared only with those of the same
    trial: Any = None  # Optuna's, for the sampler
    entry: Any = None  # and for its task's pruner
    passed: int = 0  # rungs
    is_doubted: bool = False  # those of its jobs that have reached the next rung did badly
    verdict: str = ""  # why it is stopped


class Halving:
    """A mean needs every replicate, which few slots cannot run side by side. So those that do badly
    make room for the others, and the setting is judged once all have come as far.
    """

    def __init__(
        self, optuna: Any, spec: LaunchSpec, paths: Callable[[int], JobPaths], end: End
    ) -> None:
        self._order, self._paths, self._end = Order(spec.metric, spec.direction), paths, end
        self._curves: dict[JobState, Curve] = {}
        self._best: dict[tuple[object, int], float] = {}  # the mean, by task and rung
        # Its steps are counted in first rungs.
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=_REDUCTION)
        self._studies = defaultdict[object, Any](
            lambda: optuna.create_study(direction=f"{spec.direction}imize", pruner=pruner)
        )
        self._first, self._length = spec.grace or 0, 0  # in values: of the first rung, and of a run

    def judge(self, setting: Setting) -> None:
        """Stop the setting's jobs, or park some, as its curves call for."""
        self._read(setting)
        if self._loses(setting) and not setting.verdict:
            at, name = self._first * _REDUCTION ** (setting.passed - 1), self._order.name
            whose = f"the mean {name} of its setting" if setting.jobs[1:] else name
            setting.verdict = (
                f"Stopped early: {whose} was not among the best after {at} of its values."
            )
        if any(job.is_spared for job in setting.jobs):
            return
        rung = self._next_rung(setting)
        there = [job for job in setting.jobs if len(self._values(job)) >= rung]
        if there and (setting.task, rung) in self._best:
            key = self._order.key
            setting.is_doubted |= key(self._mean_at(rung, there)) > key(
                self._best[setting.task, rung]
            )
        for job in setting.jobs:
            if job.status in UNFINISHED and setting.verdict:
                self._end(job, Status.PRUNED, setting.verdict)
            elif job.status is Status.RUNNING and self._is_ahead(setting, job, [Status.QUEUED]):
                self._end(job, Status.QUEUED, _PARKED)

    def holds(self, setting: Setting, job: JobState) -> bool:
        """Whether a parked job must still wait."""
        return self._is_ahead(setting, job, UNFINISHED)

    def forget(self, setting: Setting) -> None:
        for job in setting.jobs:
            self._curves.pop(job, None)

    def _read(self, setting: Setting) -> None:
        for job in setting.jobs:
            paths = self._paths(job.number)
            self._curves[job] = self._curves.get(job) or Curve(paths, self._order.name)
            self._curves[job].read(has_ended=job.status is Status.DONE)
            count = len(self._values(job))
            if job.status is Status.DONE and count >= _SHORTEST:
                self._length = max(self._length, count)
            elif job.status is Status.RUNNING and count >= _SHORTEST and not self._length:
                bar = jobfiles.read_progress(paths)
                if bar.is_whole and bar.fraction:
                    self._length = round(count / bar.fraction)
        if self._length and not self._first:
            self._first = max(1, round(self._length * _FIRST_RUNG))

    def _values(self, job: JobState) -> list[float]:
        """None count of an attempt that is to be made again, perhaps with mended code."""
        curve, is_void = (
            self._curves.get(job),
            job.status is Status.QUEUED and job.reason != _PARKED,
        )
        return curve.values if curve and curve.attempt == job.attempts and not is_void else []

    def _is_ahead(self, setting: Setting, job: JobState, others: Sequence[Status]) -> bool:
        """Whether it has reached a rung that is in doubt, and a replicate in such a state has not."""
        is_whole = all(each.status in (*UNFINISHED, Status.DONE) for each in setting.jobs)
        if not (setting.is_doubted and is_whole):
            return False
        behind = [j for j in setting.jobs if len(self._values(j)) < self._next_rung(setting)]
        return job not in behind and any(each.status in others for each in behind)

    def _next_rung(self, setting: Setting) -> int:
        """After how many values it is next compared. 0 if that is not known, or never."""
        rung: int = self._first * _REDUCTION**setting.passed
        return rung if not setting.passed or rung <= self._length * _LAST_RUNG else 0

    def _mean_at(self, rung: int, jobs: Sequence[JobState]) -> float:
        recent = max(1, self._first // 4)  # a value for each batch is noisy
        return mean([mean(self._values(job)[:rung][-recent:]) for job in jobs])

    def _loses(self, setting: Setting) -> bool:
        """Enter it at each rung that its jobs have reached. Returns whether it lost at the last."""
        has_lost = False
        while rung := self._next_rung(setting):
            counts = {job: len(self._values(job)) for job in setting.jobs}
            # One that ended sooner by itself stays at its last value.
            is_there = all(n >= rung or (n and j.status is Status.DONE) for j, n in counts.items())
            if not (is_there and max(counts.values()) >= rung):
                break
            value = self._mean_at(rung, setting.jobs)
            best = self._best.get(at := (setting.task, rung), value)
            self._best[at] = min(best, value, key=self._order.key)
            setting.entry = setting.entry or self._studies[setting.task].ask()
            for trial in (setting.trial, setting.entry):
                trial.report(value, _REDUCTION**setting.passed)
            has_lost = setting.entry.should_prune()
            setting.passed, setting.is_doubted = setting.passed + 1, False
            if has_lost and math.isnan(value):  # the pruner does not take it to the next rung
                break
        return has_lost


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)
