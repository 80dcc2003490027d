"""Noticing that two jobs wrote the same file, and so may have read each other's."""

from collections.abc import Iterator

from ..store.records import JobState

_MOST_PATHS, _MOST_NOTICES = 1_000_000, 5


class SharedFiles:
    def __init__(self) -> None:
        self._writers: dict[int, JobState] = {}  # by the hash of a path
        self._told: set[str] = set()

    def notices(self, job: JobState, written: list[str]) -> Iterator[str]:
        for path in written:
            first = self._writers.get(hash(path), job)
            if len(self._writers) < _MOST_PATHS:
                self._writers[hash(path)] = first
            if first is not job and path not in self._told and len(self._told) < _MOST_NOTICES:
                self._told.add(path)
                one, other = sorted((first.index, job.index))
                yield (
                    f"Jobs {one} and {other} both wrote {path}, so one may have overwritten or read "
                    "the other's. Put it under current_job().path, which is each job's own."
                )
