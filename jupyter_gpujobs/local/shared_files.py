"""Noticing that two jobs wrote the same file, and so may have read each other's."""

from collections.abc import Iterable

from ..store.records import JobState
from ..wording import listed

_MOST_PATHS = 1_000_000
_ADVICE = (
    "so one may have overwritten or read the other's. Write under current_job().path, which is each "
    "job's own."
)


class SharedFiles:
    def __init__(self) -> None:
        self._writers: dict[int, JobState] = {}  # by the hash of a path

    def notices(self, job: JobState, written: list[str], told: Iterable[str]) -> list[str]:
        """The notice for the first two jobs that clash. `told` has the launch's notices so far."""
        clashes: dict[JobState, list[str]] = {}
        for path in written:
            first = self._writers.get(hash(path), job)
            if len(self._writers) < _MOST_PATHS:
                self._writers[hash(path)] = first
            if first is not job:
                clashes.setdefault(first, []).append(path)
        if not clashes or any(text.endswith(_ADVICE) for text in told):
            return []
        first, paths = next(iter(clashes.items()))
        one, other = sorted((first.index, job.index))
        return [f"Jobs {one} and {other} both wrote {listed(paths, 4)}, {_ADVICE}"]
