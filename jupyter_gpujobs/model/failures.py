"""Grouping failed jobs, and finding the text that explains one."""

from collections import defaultdict
from collections.abc import Iterable

from ..store import jobfiles
from ..store.records import FAILURES, JobState
from ..store.terminal import render
from .view import SweepView

# From Python 3.14 a crash's C stack follows the Python one, and would push out the user's lines.
_C_STACK = ("Current thread's C stack trace", '  Binary file "')


def group(jobs: Iterable[JobState]) -> list[list[JobState]]:
    """The failed jobs, by reason: the group that failed first, and then the largest ones."""
    groups = defaultdict(list)
    for job in sorted((job for job in jobs if job.status in FAILURES), key=JobState.end_time):
        groups[job.reason].append(job)
    found = list(groups.values())
    return found[:1] + sorted(found[1:], key=len, reverse=True)


def log_ending(view: SweepView, job: JobState, count: int) -> list[str]:
    lines = jobfiles.read_log(view.paths(job), last_bytes=1 << 14).rstrip().splitlines()
    return [line for line in lines if not line.startswith(_C_STACK)][-count:]


def excerpt(view: SweepView, job: JobState, count: int = 6) -> list[str]:
    """The last lines of its traceback or, after a crash or a timeout, of its log."""
    frames = (view.traceback(job) or "").partition("\n\nVariables in ")[0].rstrip()
    lines = frames.splitlines()[-count:] or log_ending(view, job, count)
    return [render(line[:300]) for line in lines]
