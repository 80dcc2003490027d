"""The figures of a sweep that take a pass over all of its jobs."""

import math
from collections import Counter, defaultdict

from ..store.records import UNFINISHED, AnyDict, JobState, Status
from . import failures
from .view import SweepView

_SAMPLE = 200  # jobs whose times stand for those of the rest
_UNPRUNED = 10  # trials, after which a study that has pruned none may never


class SweepStats:
    def __init__(self, view: SweepView, limit: int | None = None) -> None:
        """Count the jobs as they are now, reading about `limit` bytes of reports for each."""
        self.version = view.state.version
        self.ended_on: dict[str, Counter[Status]] = defaultdict(Counter)  # by device
        self.interruption = ""  # why jobs were interrupted
        self.failures = failures.group(view.jobs)
        reported: AnyDict = {}
        returned: AnyDict = {}
        ended: list[JobState] = []
        self.peak_gpu_memory = max((job.peak_gpu_memory or 0 for job in view.jobs), default=0)
        self.unused_cards = sum(job.unused_card for job in view.jobs if job.status is Status.DONE)
        self.sources: dict[str, dict[str, None]] = defaultdict(dict)  # the metrics from each
        for job in (job for job in view.jobs if job.status is not Status.QUEUED):
            reported |= view.metrics(job, limit)
            for name, source in view.sources(job).items():
                self.sources[source][name] = None
            for key in job.devices:
                self.ended_on[key][job.status] += job.status not in UNFINISHED
            if job.status in (Status.DONE, Status.PRUNED):
                ended.append(job)
                returned |= job.summary or {}
            elif job.status is Status.INTERRUPTED:
                self.interruption = job.reason
        self.reported, self.returned = list(reported), list(returned)
        self.names = list(reported | returned)
        spec = view.state.spec
        pruned = [job.started or 0 for job in ended if job.status is Status.PRUNED]
        self.prunes = bool(pruned or spec.stop_early or (spec.study and spec.metric))
        # A pruner lets the first trials run to their end, so those say little about the rest.
        since = min(pruned, default=math.inf if self.prunes else 0)
        if not pruned and len(ended) >= max(_UNPRUNED, view.counts().total() // 3):
            since = 0
        # And pruned ones end first, so only those count that began before every running one.
        until = min((job.started or 0 for job in view.running() if self.prunes), default=math.inf)
        typical = [job for job in ended if since <= (job.started or 0) <= until]
        typical = typical[:: -(len(typical) // _SAMPLE + 1)]
        self.durations = {job: job.duration or 0 for job in typical}
