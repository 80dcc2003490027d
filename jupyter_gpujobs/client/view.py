"""What a `Sweep`, its dashboard and the command line all read: one launch's jobs, kept current."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..store import jobfiles
from ..store.journal import Reader
from ..store.layout import JobPaths, SweepPaths
from ..store.records import UNFINISHED, Device, JobState, Record, Status
from ..store.state import SweepState

Run = tuple[int, float | None, str]  # a job's number, start and status
_FRESH = 0.01  # seconds; a loop over many jobs need not read the journal for each


class View:
    def __init__(self, reader: Reader, jobs: list[JobState] | None = None) -> None:
        """`jobs` differ from the sweep's own list only for a launch that joined a running one."""
        self.reader = reader
        self.jobs = reader.state.jobs if jobs is None else jobs
        self.configs: dict[int, Record] = {}  # by job number: the objects that were launched
        self.is_busy: Callable[[], bool] = lambda: False  # a study still has trials to tell
        self.problem: Exception | None = None  # what went wrong on a study's thread
        self._reports: dict[int, tuple[int, jobfiles.ReportReader, Record]] = {}

    @property
    def state(self) -> SweepState:
        """As of the last `refresh`. Hold `reader.lock` to loop over its dicts."""
        return self.reader.state

    def refresh(self, max_age: float = _FRESH) -> SweepState:
        return self.reader.refresh(max_age)

    def counts(self) -> Counter[Status]:
        """A study's trials that are still to be asked for count as queued."""
        with self.reader.lock:
            if self.jobs is not self.state.jobs:
                return Counter(job.status for job in self.jobs)
            return self.state.counts + Counter({Status.QUEUED: self.state.expected})

    @property
    def done(self) -> bool:
        self.refresh()
        return not any(status in UNFINISHED for status in self.counts()) and not self.is_busy()

    def summary(self) -> str:
        """Such as `4 done, 1 failed`."""
        counts = self.counts()
        order = sorted(
            counts, key=lambda status: (status in UNFINISHED, list(Status).index(status))
        )
        return ", ".join(f"{counts[status]:,} {status.words}" for status in order) or "no jobs"

    def paths(self, job: JobState) -> JobPaths:
        paths = self.reader.paths
        if self.reader.deleted:  # its folder may be another sweep's by now
            paths = SweepPaths(paths.folder / "deleted")
        return paths.job(job.number)

    def identity(self, jobs: list[JobState]) -> tuple[str, float, list[Run]]:
        """What finds these very jobs again, and changes when one of them runs again."""
        runs = [(job.number, job.started, job.status.value) for job in jobs]
        return str(self.reader.paths.folder), self.state.created, runs

    def raise_problem(self) -> None:
        """Once, so that the results can still be read."""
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

    def progress(self, job: JobState) -> float | None:
        running = job.status is Status.RUNNING
        return jobfiles.read_fraction(self.paths(job)) if running else job.progress

    def metrics(self, job: JobState) -> Record:
        """The last value of each. For a running job this reads all that it has reported since."""
        with self.reader.lock:
            if job.metrics is not None or job.status not in (Status.RUNNING, Status.INTERRUPTED):
                self._reports.pop(job.number, None)
                return dict(job.metrics or {})
            attempt, reports, last = self._reports.get(job.number) or (0, None, {})
            if reports is None or attempt != job.attempts:
                reports, last = jobfiles.ReportReader(self.paths(job)), {}
                self._reports[job.number] = job.attempts, reports, last
            for report in reports.read():
                if report.attempt == job.attempts:
                    last |= report.metrics
            return dict(last)

    def final_value(self, job: JobState, metric: str) -> Any:
        """The result's entry of that name, or else the last report of it."""
        summary = job.summary or {}
        return summary[metric] if metric in summary else self.metrics(job).get(metric)


def config_text(config: Record) -> str:
    """For a stored config, or a part of one: `lr=0.1, data='mnist'`."""
    return ", ".join(
        f"{name}={value['text'] if isinstance(value, dict) else repr(value)}"
        for name, value in config.items()
    )
