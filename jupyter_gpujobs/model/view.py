"""One launch's jobs as `Sweep`, the dashboard and the command all see them, kept current."""

import contextlib
import copy
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ..store import jobfiles
from ..store.journal import Reader
from ..store.layout import JobPaths, StoreError, SweepPaths
from ..store.records import UNFINISHED, AnyDict, Device, JobState, Status
from ..store.reports import LastMetrics
from ..store.state import SweepState
from .idle_axes import IdleAxes

Run = tuple[int, float | None, str]  # a job's number, start and status
_FRESH = 0.01  # seconds; a loop over many jobs need not read the journal for each


class SweepView:
    def __init__(self, reader: Reader, jobs: list[JobState] | None = None) -> None:
        """View the sweep's own list of jobs or, for a launch that joined it, those `jobs`."""
        self.reader = reader
        self.jobs = reader.state.jobs if jobs is None or jobs == reader.state.jobs else jobs
        self.configs: dict[int, AnyDict] = {}  # by job number: the objects that were launched
        self.is_busy: Callable[[], bool] = lambda: False  # a study still has trials to tell
        self.problem: Exception | None = None  # what went wrong on a study's thread
        self.unstored_notices: dict[str, None] = {}  # about this kernel, not about the sweep
        self.announced: set[str] = set()  # the notices that this kernel has printed
        self._metrics: dict[int, LastMetrics] = {}
        self._idle = -1, IdleAxes([], reader.paths.job)  # as of that version of the state

    @property
    def state(self) -> SweepState:
        """The state as of the last `refresh`. Hold `reader.lock` to loop over its dicts."""
        return self.reader.state

    def refresh(self, max_age: float = _FRESH) -> SweepState:
        return self.reader.refresh(max_age)

    def without_configs(self) -> "SweepView":
        """A view of the same jobs that keeps none of the notebook's objects alive."""
        twin = copy.copy(self)
        twin.configs, twin.problem, twin._metrics = {}, None, {}
        return twin

    def counts(self) -> Counter[Status]:
        """The jobs in each status. A study's trials that are still to come count as queued."""
        with self.reader.lock:
            if self.jobs is not self.state.jobs:
                return Counter(job.status for job in self.jobs)
            return self.state.counts + Counter({Status.QUEUED: self.state.expected})

    @property
    def done(self) -> bool:
        self.refresh()
        return not any(status in UNFINISHED for status in self.counts()) and not self.is_busy()

    @property
    def title(self) -> str:
        return self.state.name if self.state.named else self.state.title

    @property
    def elapsed(self) -> float:
        state = self.state
        return (time.time() if state.unfinished else state.last_event) - state.started - state.idle

    def position(self, job: JobState) -> int:
        """Its index in this view, or its last one if a later launch has left it out."""
        if self.jobs[job.index : job.index + 1] != [job]:  # a later launch has changed the list
            with contextlib.suppress(ValueError):
                return self.jobs.index(job)
        return job.index

    def running(self) -> list[JobState]:
        with self.reader.lock:
            jobs = sorted(self.state.running, key=lambda job: job.index)
        mine = None if self.jobs is self.state.jobs else set(self.jobs)
        return [job for job in jobs if mine is None or job in mine]

    def summary(self) -> str:
        """The counts in words, such as `4 done, 1 failed`."""
        counts = self.counts()
        order = sorted(counts, key=lambda each: (each in UNFINISHED, list(Status).index(each)))
        return ", ".join(f"{counts[status]:,} {status.words}" for status in order) or "no jobs"

    def stored_summary(self) -> str:
        """The same, with the results that the latest launch left out."""
        more = self.state.left_out()
        return self.summary() + (f", and {more:,} done in earlier launches" if more else "")

    @property
    def mixes_code(self) -> bool:
        """Whether some of these jobs ran other code than the latest launch's."""
        current = (None, self.state.code_version)
        several = len(self.state.code_versions) > 1
        return several and any(job.code_version not in current for job in self.jobs)

    def idle_axes(self) -> IdleAxes:
        """What made no difference. It finds nothing until every job has ended."""
        with self.reader.lock:
            if self._idle[0] != self.state.version:
                has_ended = not any(status in UNFINISHED for status in self.counts())
                self._idle = (
                    self.state.version,
                    IdleAxes(self.jobs if has_ended else [], self.reader.paths.job),
                )
            return self._idle[1]

    def notices(self) -> list[str]:
        with self.reader.lock:
            idle = self.idle_axes().notices(self.state.spec)
            return [*self.state.notices | self.unstored_notices, *idle]

    def paths(self, job: JobState) -> JobPaths:
        paths = self.reader.paths
        if self.reader.deleted:  # its folder may be another sweep's by now
            paths = SweepPaths(paths.folder / "deleted")
        return paths.job(job.number)

    def identity(self, jobs: list[JobState]) -> tuple[str, float, list[Run]]:
        """What finds these very jobs again, and changes when one of them runs again."""
        runs = [(job.number, job.started, job.status.value) for job in jobs]
        return str(self.reader.paths.folder), self.state.created, runs

    @classmethod
    def reopen(cls, folder: str, created: float, runs: list[Run]) -> "SweepView":
        """Find the jobs that `identity` gave, even if their sweep has since been set aside."""
        if reader := Reader.find(SweepPaths(Path(folder)), created):
            return cls(reader, [reader.state.stored[number] for number, _, _ in runs])
        raise StoreError(
            f"The sweep that was in {folder} has been deleted, or is on another machine."
        )

    def raise_problem(self) -> None:
        """Raise what went wrong on a study's thread, once, so that the results can still be read."""
        problem, self.problem = self.problem, None
        if problem:
            raise problem

    def devices(self, job: JobState) -> list[Device]:
        return [self.state.devices[key] for key in job.devices]

    def where(self, job: JobState) -> str:
        return ", ".join(device.label for device in self.devices(job))

    def reason(self, job: JobState) -> str:
        if job.status is not Status.QUEUED:
            return job.reason or ("Finished." if job.status is Status.DONE else "Running.")
        waiting = "The sweep is paused." if self.state.paused else self.state.waiting
        return f"{job.reason} {waiting}".strip() or "Waiting for a free slot."

    def duration(self, job: JobState) -> float | None:
        running = job.status is Status.RUNNING and job.started
        return time.time() - (job.started or 0) if running else job.duration

    def progress(self, job: JobState) -> jobfiles.Progress:
        if job.status is Status.RUNNING:
            return jobfiles.read_progress(self.paths(job))
        return jobfiles.Progress(fraction=job.progress)

    def metrics(self, job: JobState, limit: int | None = None) -> AnyDict:
        """The last value of each metric of its latest attempt. Reads about `limit` bytes at most."""
        unrecorded = job.metrics is None and job.status in (Status.RUNNING, Status.INTERRUPTED)
        if not (unrecorded and job.devices):
            self._metrics.pop(job.number, None)
            return job.metrics or {}
        if limit and job.status is Status.INTERRUPTED:  # there will be no later call to catch up
            limit = None
        with self.reader.lock:
            last = self._metrics.get(job.number)
            if last is None or last.attempt != job.attempts:
                last = self._metrics[job.number] = LastMetrics(self.paths(job), job.attempts)
            return last.values if limit == 0 else last.update(limit)

    def sources(self, job: JobState) -> AnyDict:
        """Where the values that `metrics` last gave came from, if the job did not report them."""
        last = self._metrics.get(job.number)
        return last.sources if last else (job.metrics and job.sources) or {}

    def values(self, job: JobState, limit: int | None = None) -> AnyDict:
        """What a job is judged by: its result's entries and, for other names, its last reports."""
        return self.metrics(job, limit) | (job.summary or {})

    def traceback(self, job: JobState) -> str | None:
        header = (
            jobfiles.read_header(self.paths(job).error) if job.status is Status.FAILED else None
        )
        return header["traceback"] if header else None
