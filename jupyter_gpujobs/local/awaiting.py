"""Keeping a job off the cards until the jobs that its config holds have ended."""

from collections import defaultdict
from pathlib import Path

from ..store import events
from ..store.journal import Reader
from ..store.layout import StoreError, SweepPaths
from ..store.records import UNFINISHED, JobState, Status
from ..store.state import SweepState

Awaited = tuple[str, float, int]  # a sweep's folder and time of creation, and a job's number


class Awaiting:
    def __init__(self, state: SweepState) -> None:
        self.reason = ""  # for the jobs that are held back, if any are
        self._state = state
        self._held: dict[Awaited, list[JobState]] = defaultdict(list)
        self._readers: dict[tuple[str, float], Reader | None] = {}

    def holds(self, job: JobState) -> bool:
        """Take the job, until `release`, unless each one that it awaits has given its result."""
        for entry in (each for each in job.config.values() if isinstance(each, dict)):
            for folder, created, number in entry.get("awaits", ()):
                other = self._find(awaited := (folder, created, number))[0]
                if not other or other.status not in (Status.DONE, Status.PRUNED):
                    self._held[awaited].append(job)
                    return True
        return False

    def release(self) -> list[events.Event]:
        """Queue again the jobs whose wait is over. Returns the records that cancel the hopeless ones."""
        cancelled, self.reason = list[events.Event](), ""
        for awaited, jobs in list(self._held.items()):
            other, title = self._find(awaited)
            if other and other.status in UNFINISHED:
                self.reason = self.reason or f"Waiting for {title}, which a config holds."
                continue
            del self._held[awaited]
            if other and other.status in (Status.DONE, Status.PRUNED):
                self._state.queue.extendleft(reversed(jobs))
            else:
                ending = f"ended as {other.status.words}: {other.reason}" if other else "is gone."
                reason = f"Cancelled, since its config holds {title}, which {ending}"
                cancelled.append(events.Cancel([job.number for job in jobs], reason))
        return cancelled

    def _find(self, awaited: Awaited) -> tuple[JobState | None, str]:
        folder, created, number = awaited
        state, key = self._state, (folder, created)
        if created != state.created:
            try:
                if key not in self._readers:
                    self._readers[key] = Reader.find(SweepPaths(Path(folder)), created)
                state = reader.refresh(0.05) if (reader := self._readers[key]) else state
            except StoreError:
                reader = None
            if not reader or reader.deleted:
                return None, f"a job of the sweep in {folder}"
        return state.stored[number], f"job {state.stored[number].index} of the sweep {state.name!r}"
