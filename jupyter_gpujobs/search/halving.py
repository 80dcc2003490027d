"""Stopping settings early, by Optuna's successive halving on the means of their replicates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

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


def pruner(optuna: Any) -> Any:
    """Its steps are counted in first rungs."""
    return optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=_REDUCTION)


@dataclass(eq=False)
class Entrant:
    """A setting, or one job, as a trial of a study."""

    jobs: list[JobState]
    trial: Any = None  # Optuna's
    passed: int = 0  # rungs
    doubted: int = 0  # rungs, at the last of which one of its jobs did badly on its own
    verdict: str = ""  # why it is stopped
    alone: dict[JobState, "Entrant"] = field(default_factory=dict)


class Halving:
    """A mean needs every replicate, which few slots cannot run side by side. So one that does badly
    among single jobs makes room for the others, and the setting is judged once all have come as far.
    """

    def __init__(
        self, singles: Any, spec: LaunchSpec, paths: Callable[[int], JobPaths], end: End
    ) -> None:
        """`singles` is a study in which single jobs compete."""
        self._singles, self._name, self._paths, self._end = singles, spec.metric, paths, end
        self._curves: dict[JobState, Curve] = {}
        self._first, self._length = spec.grace or 0, 0  # in values: of the first rung, and of a run

    def read(self, setting: Entrant) -> None:
        for job in setting.jobs:
            paths = self._paths(job.number)
            curve = self._curves[job] = self._curves.get(job) or Curve(paths, self._name)
            count = len(curve.read().values)
            if job.status is Status.DONE and count >= _SHORTEST:
                self._length = max(self._length, count)
            elif job.status is Status.RUNNING and count >= _SHORTEST and not self._length:
                bar = jobfiles.read_progress(paths)
                if bar.is_whole and bar.fraction:
                    self._length = round(count / bar.fraction)
        if self._length and not self._first:
            self._first = max(1, round(self._length * _FIRST_RUNG))

    def judge(self, setting: Entrant) -> None:
        """Stop the setting's jobs, or park some, as its curves call for."""
        if self._loses(setting) and not setting.verdict:
            at = self._rung(setting.passed - 1)
            whose = f"the mean {self._name} of its setting" if setting.jobs[1:] else self._name
            setting.verdict = (
                f"Stopped early: {whose} was not among the best after {at} of its values."
            )
        if any(job.is_spared for job in setting.jobs):
            return
        for job in setting.jobs if setting.jobs[1:] else ():
            single = setting.alone.get(job) or Entrant([job], self._singles.ask())
            setting.alone[job] = single
            if self._loses(single) and setting.doubted <= setting.passed:
                setting.doubted = single.passed
        for job in setting.jobs:
            if job.status in UNFINISHED and setting.verdict:
                self._end(job, Status.PRUNED, setting.verdict)
            elif job.status is Status.RUNNING and self._is_ahead(setting, job, [Status.QUEUED]):
                self._end(job, Status.QUEUED, _PARKED)

    def holds(self, setting: Entrant, job: JobState) -> bool:
        """Whether a parked job must still wait."""
        return self._is_ahead(setting, job, UNFINISHED)

    def forget(self, setting: Entrant) -> None:
        for job in setting.jobs:
            self._curves.pop(job, None)

    def _is_ahead(self, setting: Entrant, job: JobState, others: Sequence[Status]) -> bool:
        """Whether it has reached the rung that is in doubt, and a replicate in such a state has not."""
        is_whole = all(each.status in (*UNFINISHED, Status.DONE) for each in setting.jobs)
        if setting.doubted <= setting.passed or not is_whole:
            return False
        rung = self._rung(setting.doubted - 1)
        behind = [each for each in setting.jobs if len(self._values(each)) < rung]
        return job not in behind and any(each.status in others for each in behind)

    def _values(self, job: JobState) -> list[float]:
        return self._curves[job].values if job in self._curves else []

    def _rung(self, number: int) -> int:
        """After how many values the comparison of that number comes."""
        return int(self._first * _REDUCTION**number)

    def _loses(self, entrant: Entrant) -> bool:
        """Enter it at each rung that its jobs have reached. Returns whether it lost at the last."""
        has_lost = False
        while (rung := self._rung(entrant.passed)) and (
            not entrant.passed or rung <= self._length * _LAST_RUNG
        ):
            curves = [self._values(job) for job in entrant.jobs]
            # One that ended sooner by itself stays at its last value.
            pairs = zip(entrant.jobs, map(len, curves), strict=True)
            is_there = all(n >= rung or (n and job.status is Status.DONE) for job, n in pairs)
            if not (is_there and max(map(len, curves)) >= rung):
                break
            recent = max(1, self._first // 4)  # a value for each batch is noisy
            value = mean([mean(each[:rung][-recent:]) for each in curves])
            entrant.trial.report(value, _REDUCTION**entrant.passed)
            has_lost = entrant.trial.should_prune()
            entrant.passed += 1
            if has_lost and math.isnan(value):  # the pruner does not take it to the next rung
                break
        return has_lost


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)
