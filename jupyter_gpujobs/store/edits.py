"""Which jobs have used a common file that one of them opened to change in place.

Such a file gets no copy for each job: `numpy.memmap` opens even a huge data set that way, only
to read it, and a file that guards itself with a lock is opened before it is locked. So it stays
shared, and a job that may have seen another's change fails.
"""

import contextlib
import os
from collections.abc import Iterable

from .following import Follower, append_lines, size_of
from .layout import SweepPaths

OPENED, READ, LOCKED, _LEFT = "opened", "read", "locked", "left"


class Edits:
    def __init__(self, paths: SweepPaths) -> None:
        self._log = Follower(paths.shared / "edits.jsonl")
        self._lines: dict[str, list[tuple[str, int, object]]] = {}  # how, which job, the stamp

    def note(self, how: str, number: int, paths: Iterable[str]) -> None:
        if lines := [[path, how, number, _stamp(path)] for path in paths]:
            self._log.path.parent.mkdir(parents=True, exist_ok=True)
            append_lines(self._log.path, *lines)

    def paths(self) -> list[str]:
        for path, *line in self._log.json_lines() if size_of(self._log.path) else ():
            lines = self._lines.setdefault(path, [])
            if lines and lines[-1][0] == _LEFT and lines[-1][2] != line[2]:
                lines.clear()  # somebody has put another file there since the sweep ended
            lines.append(tuple(line))
        return list(self._lines)

    def note_end(self) -> None:
        self.note(_LEFT, -1, self.paths())

    def spoiled(self, number: int) -> str:
        """A file that this job used, and that has changed since another opened it for that."""
        for path in self.paths():
            lines = self._lines[path]
            others = [stamp for how, job, stamp in lines if how == OPENED and job != number]
            is_used = any(job == number for _, job, _ in lines)
            is_guarded = any(how == LOCKED for how, _, _ in lines)
            if is_used and not is_guarded and others and others[0] != _stamp(path):
                return path
        return ""


def _stamp(path: str) -> object:
    with contextlib.suppress(OSError):
        return [(found := os.stat(path)).st_mtime_ns, found.st_size]
    return None
