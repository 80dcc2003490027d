"""Driving a sweep from an Optuna study, on a thread of the kernel."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..store import control, jobfiles
from ..store.records import MAX_JOBS, UNFINISHED, JobState, Record, Status
from .extras import require
from .job import Job
from .launching import start
from .options import Options
from .stored import open_folder
from .sweep import Sweep, view_of

Space = Callable[[Any], Mapping[str, Any]] | Mapping[str, Any]
_POLL = 0.02  # seconds; a job runs on until we have seen its report
_ORIGIN = "gpujobs"  # a trial's user attribute: its sweep's folder, and its job's position there


@dataclass
class _Running:
    trial: Any
    job: JobState
    reports: jobfiles.ReportReader
    pruned: bool = False
    last_step: int = -1


def start_study(
    function: Callable[..., object],
    study: Any,
    space: Space,
    n_trials: int,
    metric: str | None,
    options: Options,
) -> Sweep:
    optuna = require("optuna", "launch_study")
    if not isinstance(study, optuna.Study):
        raise TypeError(f"study must come from optuna.create_study(), not be {study!r:.60}.")
    if type(n_trials) is not int or not 0 <= n_trials <= MAX_JOBS:
        raise ValueError(f"n_trials must be a whole number up to {MAX_JOBS:,}, not {n_trials!r}.")
    if metric and len(study.directions) > 1:
        raise ValueError("Optuna cannot prune a study with several objectives. Leave metric out.")
    driver = _Driver(optuna, study, space, metric)
    driver.settle_abandoned_trials()
    sweep = start(function, [], options, trials=n_trials)
    driver.begin(sweep)
    return sweep


class _Driver:
    def __init__(self, optuna: Any, study: Any, space: Space, metric: str | None) -> None:
        distribution = optuna.distributions.BaseDistribution
        if not callable(space) and not (
            isinstance(space, Mapping) and any(isinstance(v, distribution) for v in space.values())
        ):
            raise TypeError(
                'space must be a function such as lambda trial: {"lr": trial.suggest_float(...)}, '
                "or a dict of optuna.distributions."
            )
        self._states, self._distribution = optuna.trial.TrialState, distribution
        self._study, self._space, self._metric = study, space, metric
        self._running: list[_Running] = []

    def settle_abandoned_trials(self) -> None:
        """A kernel that died left its trials running. Their jobs may even have finished."""
        for trial in self._study.get_trials(deepcopy=False, states=[self._states.RUNNING]):
            if origin := trial.user_attrs.get(_ORIGIN):
                sweep = open_folder(origin["folder"])
                if sweep.done:
                    self._tell(trial.number, next(iter(sweep[origin["job"] :]), None))

    def begin(self, sweep: Sweep) -> None:
        self._sweep, self._view = sweep, view_of(sweep)
        try:
            if self._view.state.expected:
                self._ask()  # here, so that a mistake in `space` raises at launch
        except BaseException:
            sweep.cancel()
            raise
        thread = threading.Thread(target=self._drive, name="gpujobs-study", daemon=True)
        self._view.is_busy = thread.is_alive
        self._view.reader.helpers.append(thread)
        thread.start()

    def _drive(self) -> None:
        view = self._view
        try:
            while view.refresh(0).expected or self._running:
                for running in list(self._running):
                    self._follow(running)
                state = view.state
                room = len(self._running) < state.total_slots and not state.counts[Status.QUEUED]
                if state.expected and room and not state.paused:
                    self._ask()
                else:
                    time.sleep(_POLL)
        except Exception as error:
            view.problem = error
            reason = f"Cancelled, since the study raised {error!r}."
            with contextlib.suppress(OSError):
                control.send(view.reader, {**control.cancellation(), "reason": reason})
            for running in self._running:
                self._study.tell(running.trial, state=self._states.FAIL, skip_if_finished=True)

    def _ask(self) -> None:
        space = self._space
        fixed = {} if callable(space) else dict(space)
        drawn = {k: v for k, v in fixed.items() if isinstance(v, self._distribution)}
        trial = self._study.ask(drawn)
        try:
            config = space(trial) if callable(space) else fixed | trial.params
            origin = {"folder": str(self._sweep.path), "job": len(self._view.jobs)}
            trial.set_user_attr(_ORIGIN, origin)
            if not self._view.refresh(0).expected:  # cancelled while the sampler was thinking
                self._study.tell(trial, state=self._states.FAIL)
                return
            job = self._sweep.add([config])[0]._state
        except BaseException:
            self._study.tell(trial, state=self._states.FAIL)
            raise
        self._running.append(_Running(trial, job, jobfiles.ReportReader(self._view.paths(job))))

    def _follow(self, running: _Running) -> None:
        ended = running.job.status not in UNFINISHED  # first, so that no last report is missed
        for report in running.reports.read() if self._metric else ():
            if self._metric in report.metrics and not running.pruned:
                self._report(running, int(report.step), report.metrics[self._metric], ended)
        if ended:
            self._tell(running.trial.number, Job(self._view, running.job))
            self._running.remove(running)

    def _report(self, running: _Running, step: int, value: float, ended: bool) -> None:
        if running.job.attempts > 1 and step <= running.last_step:  # Optuna has those already
            return
        running.last_step = step
        running.trial.report(value, step)
        if not ended and running.trial.should_prune():
            running.pruned = True
            record: Record = {"event": "prune", "jobs": [running.job.number]}
            control.send(self._view.reader, record)

    def _tell(self, number: int, job: Job | None) -> None:
        status = job.status if job else Status.INTERRUPTED
        values = self._objectives(job) if job and status is Status.DONE else None
        state = self._states.PRUNED if status is Status.PRUNED else self._states.FAIL
        self._study.tell(number, values, None if values else state, skip_if_finished=True)

    def _objectives(self, job: Job) -> list[float] | None:
        count = len(self._study.directions)
        try:
            result = job.result()
            if isinstance(result, Mapping) and self._metric in result:
                result = result[self._metric]
            values = [float(v) for v in (result if isinstance(result, list | tuple) else [result])]
        except Exception:
            values = []
        if len(values) != count:
            self._view.problem = self._view.problem or TypeError(
                f"{job!r} must return the study's objective, {count} number(s). Trials without it "
                "were told to Optuna as failed; the jobs' results are stored."
            )
        return values if len(values) == count and not any(map(math.isnan, values)) else None
