"""Driving a sweep from an Optuna study, on a thread of the kernel."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import system
from ..errors import UsageTypeError, UsageValueError
from ..extras import require
from ..search.curves import Curve
from ..secrets import masked
from ..store import control, events
from ..store.options import Options
from ..store.records import MAX_JOBS, UNFINISHED, JobState, Status
from ..wording import suggestion
from . import submitting
from .job import Job
from .launching import StudySpec, start
from .notices import warn
from .stored import open_folder
from .sweep import Sweep, view_of

Space = Callable[[Any], Mapping[str, Any]] | Mapping[str, Any]
_POLL = 0.02  # seconds; a job runs on until we have seen its report
_STOP_TIMEOUT = 30.0  # seconds; longer than a dead kernel's sweep takes to stop
_JOB_ATTRIBUTE = "gpujobs"  # a trial's user attribute: its host, its sweep and its job's number


@dataclass
class _Trial:
    trial: Any
    job: JobState
    curve: Curve
    seen: int = 0  # of the curve's values
    steps: set[int] = field(default_factory=set)  # Optuna keeps one value for each
    attempt: int = 0  # that gave those
    pruned_attempt: int = 0


def start_study(
    function: Any, study: Any, space: Space, n_trials: int, metric: str | None, options: Options
) -> Sweep:
    optuna = require("optuna", "launch_study")
    if not isinstance(study, optuna.Study):
        raise UsageTypeError(f"study must come from optuna.create_study(), not be {study!r:.60}.")
    if type(n_trials) is not int or not 0 <= n_trials <= MAX_JOBS:
        raise UsageValueError(
            f"n_trials must be a whole number up to {MAX_JOBS:,}, not {n_trials!r}."
        )
    if metric and len(study.directions) > 1:
        raise UsageValueError(
            "Optuna cannot prune a study with several objectives. Leave metric out."
        )
    for name in (n for n in ("minimize", "maximize", "trials") if getattr(options, n)):
        raise UsageValueError(f"launch_study takes no {name}: the study and n_trials say that.")
    driver = _Driver(optuna, study, space, metric)
    driver.settle_abandoned_trials()
    direction = study.direction.name[:3].lower() if len(study.directions) == 1 else ""
    spec = StudySpec(
        min(n_trials, options.limit or n_trials),
        direction,
        metric or "",
        _record(study) if direction else None,
    )
    sweep = start(function, [], options, study=spec)
    driver.begin(sweep)
    return sweep


def _record(study: Any) -> list[Any] | None:
    try:
        best = study.best_trial
    except ValueError:  # none is complete
        return None
    words = ", ".join(f"{name}={value!r}" for name, value in best.params.items())
    return [best.value, masked(f"the study's earlier trial {best.number} ({words})")]


class _Driver:
    def __init__(self, optuna: Any, study: Any, space: Space, metric: str | None) -> None:
        distribution = optuna.distributions.BaseDistribution
        if not callable(space) and not (
            isinstance(space, Mapping) and any(isinstance(v, distribution) for v in space.values())
        ):
            raise UsageTypeError(
                'space must be a function such as lambda trial: {"lr": trial.suggest_float(...)}, '
                "or a dict of optuna.distributions."
            )
        self._states, self._distribution = optuna.trial.TrialState, distribution
        self._study, self._space, self._metric = study, space, metric
        self._running: list[_Trial] = []
        self._exhausted = False  # the sampler has nothing more to try
        self._metric_is_checked = False

    def settle_abandoned_trials(self) -> None:
        """Tell Optuna how the trials ended that a dead kernel left running."""
        for trial in self._study.get_trials(deepcopy=False, states=[self._states.RUNNING]):
            origin = trial.user_attrs.get(_JOB_ATTRIBUTE)
            if not origin:
                continue
            sweep, is_local = open_folder(origin["folder"]), origin["host"] == socket.gethostname()
            view = view_of(sweep)
            if view.state.created != origin["created"]:  # deleted, or another sweep of that name
                if is_local:  # another machine may share the study, but not the store
                    self._settle(trial.number, None)
                continue
            clients = view.state.clients
            if is_local and not any(system.start_time(pid) == since for pid, since in clients):
                with contextlib.suppress(TimeoutError):
                    sweep.wait(_STOP_TIMEOUT)
            if sweep.done:
                number = origin["job"]
                job = None if number is None else Job(view, view.state.stored[number])
                with contextlib.suppress(_NoObjective):
                    self._settle(trial.number, job)

    def begin(self, sweep: Sweep) -> None:
        self._sweep, self._view = sweep, view_of(sweep)
        try:
            if self._view.state.expected:
                self._ask()  # here, so that a mistake in `space` raises at launch
        except BaseException:
            sweep.cancel() if len(sweep) else sweep.delete()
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
                # One trial may wait for a slot, even where there is none yet, but never two.
                room = len(self._running) < max(1, state.total_slots)
                if state.expected and self._exhausted:
                    control.send(view.reader, events.Expect(0))
                elif state.expected and room and not (state.counts[Status.QUEUED] or state.paused):
                    self._ask()
                else:
                    time.sleep(_POLL)
        except Exception as error:
            view.problem = error
            reason = f"Cancelled, since the study raised {error!r}."
            with contextlib.suppress(OSError):
                control.send(view.reader, events.Cancel(reason=reason))
            for running in self._running:
                with contextlib.suppress(Exception):  # its storage may be what failed
                    self._tell(running.trial.number, self._states.FAIL)

    def _ask(self) -> None:
        space, view = self._space, self._view
        fixed = {} if callable(space) else dict(space)
        trial = self._study.ask(
            {k: v for k, v in fixed.items() if isinstance(v, self._distribution)}
        )
        try:
            sweep = {"folder": str(self._sweep.path), "created": view.state.created}
            origin = {"host": socket.gethostname(), **sweep, "job": None}
            trial.set_user_attr(_JOB_ATTRIBUTE, origin)
            config = space(trial) if callable(space) else fixed | trial.params
            if not (expected := view.refresh(0).expected):  # cancelled while the sampler thought
                return self._tell(trial.number, self._states.FAIL)
            [job] = submitting.add(view, self._sweep._cache, [config], trials=1)
            trial.set_user_attr(_JOB_ATTRIBUTE, origin | {"job": job.number})
        except BaseException:
            self._tell(trial.number, self._states.FAIL)
            raise
        curve = Curve(view.paths(job), self._metric or "", only_reported=True)
        self._running.append(_Trial(trial, job, curve))
        if expected > 1 and not view.state.expected:  # cancelled while the config was stored
            Job(view, job).cancel()

    def _follow(self, running: _Trial) -> None:
        ended = running.job.status not in UNFINISHED  # first, so that no last report is missed
        if self._metric:
            curve = running.curve.read()
            first = running.seen if curve.attempt == running.attempt else 0
            running.seen, running.attempt = len(curve.values), curve.attempt
            for step, value in zip(curve.steps[first:], curve.values[first:], strict=True):
                if curve.attempt != running.pruned_attempt:
                    self._report(running, int(step), value)
        if ended:
            job = Job(self._view, running.job)
            self._check_metric(running, job)
            try:
                self._settle(running.trial.number, job)
            except _NoObjective as error:
                self._view.problem = self._view.problem or TypeError(*error.args)
            self._running.remove(running)

    def _report(self, running: _Trial, step: int, value: float) -> None:
        if step not in running.steps and step >= 0:
            running.steps.add(step)
            running.trial.report(value, step)
            if running.job.status in UNFINISHED and running.trial.should_prune():
                running.pruned_attempt = running.attempt
                control.send(self._view.reader, events.Prune([running.job.number]))

    def _check_metric(self, running: _Trial, job: Job) -> None:
        """Warn if the first finished job never reported the metric, which may be misspelt."""
        if self._metric and job.status is Status.DONE and not self._metric_is_checked:
            self._metric_is_checked = True
            if not running.steps and self._metric not in (running.job.summary or {}):
                hint = suggestion(self._metric, job.metrics)
                if self._metric in job.metrics:
                    hint = " Only what it passes to report() counts for that."
                text = f"{job!r} never reported {self._metric!r}, so it could not be pruned.{hint}"
                self._view.announced.add(text)
                control.send(self._view.reader, events.Add([], {}, notices=[text]))
                warn(text)

    def _settle(self, number: int, job: Job | None) -> None:
        state, values = self._states.FAIL, None
        try:
            if job and job.status is Status.PRUNED:
                state = self._states.PRUNED
            elif job and job.status is Status.DONE:
                objectives = self._objectives(job)
                if not any(map(math.isnan, objectives)):
                    state, values = self._states.COMPLETE, objectives
        finally:
            self._tell(number, state, values)

    def _tell(self, number: int, state: Any, values: list[float] | None = None) -> None:
        try:
            self._study.tell(number, values, state, skip_if_finished=True)
        except RuntimeError as error:
            # A grid's sampler ends a study by a call that works only inside `study.optimize`.
            if "Study.stop" not in str(error):
                raise
            self._exhausted = True

    def _objectives(self, job: Job) -> list[float]:
        count = len(self._study.directions)
        try:
            result = job.result()
            if isinstance(result, Mapping) and self._metric in result:
                result = result[self._metric]
            result = result.tolist() if hasattr(result, "tolist") else result
            values = [float(v) for v in (result if isinstance(result, list | tuple) else [result])]
        except Exception:
            values = []
        if len(values) != count:
            raise _NoObjective(
                f"{job!r} must return the study's objective, {count} number(s). Trials without it "
                "were told to Optuna as failed; the jobs' results are stored."
            )
        return values


class _NoObjective(Exception):
    pass
