"""One job of a sweep."""

import dataclasses
import time
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from ..model import failures
from ..model.configs import config_text
from ..model.view import Run, SweepView
from ..store import control, events, jobfiles
from ..store.following import Follower
from ..store.layout import JobPaths
from ..store.records import UNFINISHED, JobState, Status, gpu_ids, leaves
from ..wording import one_line
from . import notices, submitting, waiting
from .variables import Variables

_TAIL_LINES = 25


class JobError(Exception):
    """A job gave no result. `job` is the job, and `__cause__` its exception if that could be rebuilt."""

    __module__ = "jupyter_gpujobs"

    def __init__(self, message: str, job: "Job") -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeError, self.args


class Job:
    """One config's run. Every attribute is current when it is read."""

    def __init__(
        self, view: SweepView, state: JobState, cache: submitting.PayloadCache | None = None
    ) -> None:
        self._view, self._state, self._cache = view, state, cache

    @property
    def _current(self) -> JobState:
        self._view.refresh()
        return self._state

    @property
    def index(self) -> int:
        """Its position in the sweep, or its last one if a later launch has left it out."""
        return self._view.position(self._state)

    @property
    def config(self) -> dict[str, Any]:
        launched = self._view.configs.get(self._state.number, {})
        return {
            name: self._value(entry, launched[name]) if name in launched else self._value(entry)
            for name, entry in self._state.config.items()
        }

    @property
    def status(self) -> Status:
        """One of queued, running, done, failed, timed_out, cancelled, pruned and interrupted."""
        return self._current.status

    @property
    def reason(self) -> str:
        """Why it waits, or why it ended as it did."""
        return self._view.reason(self._current)

    @property
    def gpu_ids(self) -> list[int]:
        """The cards of its latest attempt. Empty while it is queued, and on the CPU."""
        return gpu_ids(self._view.devices(self._current))

    @property
    def attempts(self) -> int:
        return self._current.attempts

    @property
    def code_version(self) -> int | None:
        """Which version of the sweep's code its latest attempt ran, counted from 1."""
        return self._current.code_version

    @property
    def seed(self) -> int:
        job = self._current
        return job.seed_from(self._view.state.spec) if job.seed is None else job.seed

    @property
    def duration(self) -> float | None:
        """Seconds that its latest attempt took, or has taken so far."""
        return self._view.duration(self._current)

    @property
    def peak_gpu_memory(self) -> int | None:
        """The most bytes that its latest ended attempt was seen to hold on a card, if any were."""
        return self._current.peak_gpu_memory

    @property
    def progress(self) -> float | None:
        """How far it is, from 0 to 1, or None if it has no bar."""
        return self._view.progress(self._current).fraction

    @property
    def metrics(self) -> dict[str, float]:
        """The last value of each metric that it has reported, or else printed or logged."""
        return dict(self._view.metrics(self._current))

    @property
    def log(self) -> str:
        """Its stdout and stderr, as a terminal would show them."""
        return jobfiles.read_log(self._view.paths(self._current))

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """A MIME bundle for each thing that it displayed."""
        return list(filter(None, Follower(self._view.paths(self._current).outputs).json_lines()))

    @property
    def traceback(self) -> str | None:
        """The traceback's text, if it failed with an exception."""
        return self._view.traceback(self._current)

    @property
    def path(self) -> Path:
        """Its own folder, for checkpoints: `current_job().path` inside it."""
        return self._view.paths(self._current).files

    @property
    def variables(self) -> Mapping[str, Any]:
        """The final values of what its cell assigned or changed, each loaded when it is asked for.

        Using it waits for the job. A name that was not kept raises a `KeyError` that says why.
        """

        def is_done() -> bool:
            return self.status is Status.DONE and not self._view.reader.deleted

        return Variables(f"Job {self.index}", is_done, self._finished, self._load)

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job, and load what it returned. Raises `JobError` if it returned nothing."""
        return self._load("result", self._finished(timeout).result)

    def _finished(self, timeout: float | None = None) -> JobPaths:
        """Wait for the job, and give its files. Raises `JobError` unless it is done."""
        with waiting.interruptible():
            look = waiting.looks(
                self._view, timeout, lambda: f"Job {self.index} is still {self.status}"
            )
            while self.status in UNFINISHED:
                next(look)
        if self._state.status is not Status.DONE:
            raise self._error()
        if self._view.reader.deleted:
            raise JobError(f"{self._title()} finished, but its sweep has been deleted.", self)
        return self._view.paths(self._state)

    def _load(self, what: str, path: Path, offset: int = 0) -> Any:
        from ..shipping.values import results

        try:
            value, warnings = results.load(path, offset)
        except Exception as error:
            problem = f"finished, but its {what} cannot be loaded here: {error!r}"
            raise JobError(f"{self._title()} {problem}", self) from error
        notices.announce(self._view, warnings)
        return value

    def cancel(self) -> None:
        """Stop it, or take it out of the queue. A job that has ended stays as it is."""
        if self.status in UNFINISHED:
            control.send(self._view.reader, events.Cancel([self._state.number]))

    def retry(self) -> None:
        """Queue it again, with the same code. One that is queued or running stays as it is."""
        pauses = waiting.pauses(None, str)
        while self._view.refresh(0) and self._state.cancelling:
            time.sleep(next(pauses))
        if self._state.status is Status.DONE:
            raise ValueError(
                f"{self._title()} is done. To run its config again, use the sweep's add()."
            )
        if self._state.status not in UNFINISHED:
            submitting.retry(self._view, self._cache, [self._state.number])

    def debug(self) -> None:
        """Run it again, on a copy of its folder, and open the debugger here where it fails."""
        from . import debugging

        debugging.run_on_copy(self._view, self._current)

    def __repr__(self) -> str:
        return one_line(f"<Job {self.index} ({config_text(self._state)}): {self.status.words}>")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other._state is self._state

    def __hash__(self) -> int:
        return hash(self._state)

    def __reduce__(self) -> tuple[Any, ...]:
        from ..shipping.values.config_values import jobs_met

        folder, created, runs = identity = self._view.identity([self._current])
        jobs_met.append((folder, created, runs[0][0]))
        return reopen_job, identity

    def _gpujobs_columns(self) -> dict[str, Any]:
        """What a sweep that has this job as a config value shows of it."""
        return leaves(self._state.config)

    def _title(self) -> str:
        where = self._view.where(self._state)
        title = f"Job {self.index} ({config_text(self._state)})"
        return one_line(f"{title} on {where}" if where else title)

    def _error(self) -> JobError:
        from ..shipping.values import results

        paths, status = self._view.paths(self._state), self._state.status
        details = self.traceback
        if details is None:
            lines = failures.log_ending(self._view, self._state, _TAIL_LINES)
            title = "The end of its log (all of it is in job.log):"
            details = "\n".join([title, *lines]) if lines else ""
        verb = status.words if status in (Status.FAILED, Status.TIMED_OUT) else f"was {status}"
        error = JobError(f"{self._title()} {verb}: {self.reason}\n\n{details}".strip(), self)
        try:
            cause = results.load(paths.error)[0] if self.traceback else None
        except Exception:  # it cannot be rebuilt, and the text says it all
            cause = None
        error.__cause__ = cause if isinstance(cause, BaseException) else None
        return error

    def _value(self, entry: Any, *launched: Any) -> Any:
        """The object that was launched if we have it, unless that may since have been edited."""
        from ..shipping.values import config_copies

        if not isinstance(entry, dict):
            return entry
        # What cannot be hashed compares by content, so a copy can stand for it.
        for original in launched:
            if isinstance(original, Hashable) and not dataclasses.is_dataclass(original):
                return original
        value = config_copies.load(entry)
        return launched[0] if launched and isinstance(value, config_copies.NotStored) else value


def reopen_job(folder: str, created: float, runs: list[Run]) -> Job:
    view = SweepView.reopen(folder, created, runs)
    return Job(SweepView(view.reader), view.jobs[0])
