"""A sweep's settings as the trials of an Optuna study, which is made again from the store."""

import json
import math
import warnings
from importlib import import_module
from typing import Any

from ..model.configs import identities
from ..model.settings import seed_keys, task_keys
from ..store.layout import SweepPaths
from ..store.records import UNFINISHED, JobState, Status
from ..store.state import SweepState
from . import halving
from .halving import End, Halving, Setting
from .space import Point, Space, StoredJob

_TRIES = 3  # of the sampler, to find something new, before we draw at random


class Trials:
    def __init__(self, state: SweepState, paths: SweepPaths, end: End) -> None:
        warnings.simplefilter("ignore")  # of Optuna's experimental options
        self._optuna = optuna = import_module("optuna")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._state, spec = state, state.spec
        seed = (spec.base_seed + len(state.jobs)) % 2**32
        self._random = optuna.samplers.RandomSampler(seed)
        # With the liar, trials that run together spread out.
        learns = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        self._study = optuna.create_study(
            direction=f"{spec.direction or 'min'}imize",
            sampler=learns if spec.search and spec.metric else self._random,
        )
        self.space, self._halving = None, None
        if spec.search:
            stored = json.loads(paths.payload(spec.payload).space.read_bytes())
            self.space = Space(stored["configs"], stored["ranges"], spec.seed_keys)
        if spec.stop_early:
            self._halving = Halving(optuna, spec, paths.job, end)
        self.tried: dict[Point, Any] = {}  # each with Optuna's trial
        self._settings: dict[object, Setting] = {}
        self.setting_of: dict[JobState, Setting] = {}
        self._open: dict[Setting, None] = {}  # begun, and not yet told to Optuna
        self._told: set[Setting] = set()

    def adopt(self) -> bool:
        """Group the jobs that are new. Returns whether there were any."""
        new = self._state.jobs[len(self.setting_of) :]
        for job in new:
            own, point = identities(job), self.space and self.space.find(job)
            seeds = seed_keys(own, self._state.spec.seed_keys)
            key = point or frozenset(each for each in own.items() if each[0] not in seeds)
            if key not in self._settings:
                task = tuple(own[name] for name in task_keys(own, self._state.spec.task or ()))
                self._settings[key] = Setting([], task, self._trial_at(point) if point else None)
            self.setting_of[job] = self._settings[key]
            self._settings[key].jobs.append(job)
        for job in sorted((job for job in new if job.started), key=lambda job: job.started or 0):
            self.begin(job)
        return bool(new)

    def _trial_at(self, point: Point) -> Any:
        if self.space and point not in self.tried:
            self._study.enqueue_trial(self.space.parameters(point))
            self.space.suggest(trial := self._study.ask())
            self.tried[point] = trial
        return self.tried[point]

    def begin(self, job: JobState) -> None:
        if (setting := self.setting_of[job]) not in self._told:
            setting.trial = setting.trial or self._study.ask()
            self._open[setting] = None

    def propose(self) -> list[StoredJob]:
        """The jobs of a trial that has not been tried. The space must have one left."""
        assert self.space
        sampler, tries = self._study.sampler, 0
        while (point := self.space.suggest(trial := self._study.ask())) in self.tried:
            self._study.tell(
                trial, state=self._optuna.trial.TrialState.FAIL
            )  # so it is passed over
            if (tries := tries + 1) == _TRIES:
                self._study.sampler = self._random
        self._study.sampler, self.tried[point] = sampler, trial
        return self.space.jobs(point)

    def holds(self, job: JobState) -> bool:
        setting = self.setting_of.get(job)
        return bool(self._halving and setting and self._halving.holds(setting, job))

    def follow(self) -> None:
        """Judge the settings that are running, and tell Optuna of those that have ended."""
        for setting in list(self._open):
            if self._halving:
                self._halving.judge(setting)
            if not any(job.status in UNFINISHED for job in setting.jobs):
                del self._open[setting]
                self._tell(setting)

    def _tell(self, setting: Setting) -> None:
        spec, states = self._state.spec, self._optuna.trial.TrialState
        self._told.add(setting)
        if self._halving:
            self._halving.forget(setting)
        finals = [final_value(job, spec.metric) for job in setting.jobs]
        if len(numbers := [each for each in finals if each is not None]) == len(finals):
            # The sampler passes over a NaN, and would never learn what diverges.
            worst = -math.inf if spec.direction == "max" else math.inf
            value = halving.mean(numbers)
            self._study.tell(setting.trial, worst if math.isnan(value) else value)
        else:
            was_stopped = any(job.status is Status.PRUNED for job in setting.jobs)
            self._study.tell(setting.trial, state=states.PRUNED if was_stopped else states.FAIL)


def final_value(job: JobState, name: str) -> float | None:
    value = ((job.metrics or {}) | (job.summary or {})).get(name)
    return float(value) if job.status is Status.DONE and isinstance(value, int | float) else None
