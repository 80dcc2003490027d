"""A keeper: holds a job's lease, writes its log, and outlives every process that the job starts.

It runs no user code, so it can go on to the next job, which saves a second fork of a large process.
It stops the job when the supervisor says so or dies, so a slot is never freed while it is in use.
"""

import contextlib
import os

from .. import system
from .loop import Link
from .protocols import Starter
from .watch import Watch


def serve(link: Link, starter: Starter) -> None:
    """Serve the supervisor, one job at a time, until it hangs up."""
    system.adopt_orphans()
    kept: Watch | None = None  # the last job, if its process waits for another
    with contextlib.closing(starter):
        while (messages := link.receive()) is not None:
            for at, message in enumerate(messages):  # a late "stop" for the last job is passed over
                if "prepare" in message:
                    starter.prepare()
                elif "wanted" in message:
                    starter.prepare()
                    link.send({"keeper": os.getpid()})
                elif "retire" in message:
                    _retire(kept, link)
                    kept = None
                    link.send({"retired": True})
                elif "attempt" in message:
                    job = Watch(link, starter, message)
                    outcome = job.run(kept.process if kept else None, messages[at + 1 :])
                    if not (kept := job if job.is_kept else None):
                        _retire(None, link)
                    link.send({"outcome": vars(outcome), "kept": bool(kept)})
        _retire(kept, link)


def _retire(kept: Watch | None, link: Link) -> None:
    """End the process that was kept, if any, and only then let go of its lease."""
    if kept:
        kept.retire()
    while link.descriptors:
        os.close(link.descriptors.pop())
