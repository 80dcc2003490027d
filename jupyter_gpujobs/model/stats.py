"""The figures of a sweep that take a pass over all of its jobs."""

from collections import Counter, defaultdict

from ..store.records import UNFINISHED, JobState, Record, Status
from . import failures
from .view import SweepView


class SweepStats:
    def __init__(self, view: SweepView, limit: int | None = None) -> None:
        """Count the jobs as they are now, reading about `limit` bytes of reports for each."""
        self.version = view.state.version
        self.running: list[JobState] = []
        self.ended_on: dict[str, Counter[Status]] = defaultdict(Counter)  # by device
        self.interruption = ""  # why jobs were interrupted
        self.failures = failures.group(view.jobs)
        reported: Record = {}
        returned: Record = {}
        durations = []
        self.peak_gpu_memory = max((job.peak_gpu_memory or 0 for job in view.jobs), default=0)
        self.sources: dict[str, dict[str, None]] = defaultdict(dict)  # the metrics from each
        for job in (job for job in view.jobs if job.status is not Status.QUEUED):
            reported |= view.metrics(job, limit)
            for name, source in view.sources(job).items():
                self.sources[source][name] = None
            for key in job.devices:
                self.ended_on[key][job.status] += job.status not in UNFINISHED
            if job.status is Status.RUNNING:
                self.running.append(job)
            elif job.status is Status.DONE:
                durations.append(job.duration or 0)
                returned |= job.summary or {}
            elif job.status is Status.INTERRUPTED:
                self.interruption = job.reason
        self.reported, self.names = list(reported), list(reported | returned)
        self.typical = sum(durations) / len(durations) if durations else None  # seconds a job
