"""Where the files lie that keep apart jobs that use one path: their own copies, and what was there.

A path that a job has replaced is absent from the working directory until the sweep ends. A reader
that we cannot redirect then fails, where it would have got an old file.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from .. import system
from .following import Follower
from .layout import SweepPaths
from .patterns import PathRules

OWN, TURNS = "own", "turns"  # each job has its own copies; or one job at a time has the real paths


def wait_for_lock(path: Path) -> int:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        if (lock := system.try_lock(path)) is not None:
            return lock
        time.sleep(0.01)


def transfer(source: str, target: str, keep: bool = False) -> None:
    """Move a file or a folder's files, or copy them to `keep` them. Each replaces its namesake."""
    if os.path.isdir(source) and not os.path.islink(source):
        if keep or os.path.lexists(target):
            os.makedirs(target, exist_ok=True)
            for name in os.listdir(source):
                transfer(os.path.join(source, name), os.path.join(target, name), keep)
            return None if keep else os.rmdir(source)
    elif not os.path.lexists(source):
        return None
    os.makedirs(os.path.dirname(target), exist_ok=True)
    # Another job may look at any moment, and must find it whole in one place or the other.
    if not keep:
        with contextlib.suppress(OSError):  # it lies on another disk
            return os.replace(source, target)
    draft = f"{target}.{os.urandom(4).hex()}"
    if os.path.isdir(source) and not os.path.islink(source):
        shutil.copytree(source, draft, symlinks=True)
    else:
        shutil.copy2(source, draft, follow_symlinks=False)
    os.replace(draft, target)
    return None if keep else discard(source)


def discard(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def files_in(path: str) -> list[str]:
    """The path itself, unless it is a folder."""
    if not os.path.isdir(path):
        return [path] * os.path.lexists(path)
    return [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]


class Copies:
    def __init__(self, paths: SweepPaths, payload: str, rules: PathRules) -> None:
        self.paths, self.rules, self._payload = paths, rules, payload
        self.originals = os.path.join(paths.shared, "originals")

    def original(self, path: str) -> str:
        return os.path.join(self.originals, self.rules.name_of(path))

    def of_job(self, number: int, path: str) -> str:
        """Code that knows of `job.path` may put a file of the same name there itself."""
        inner = "working-directory" * self.rules.named.uses_job_path
        return os.path.join(self.paths.job(number).files, inner, self.rules.name_of(path))

    def set_aside(self, path: str, keep: bool = False) -> None:
        """Keep what is there for the jobs that have not replaced it."""
        with self.locked():
            if os.path.isdir(path) or not os.path.lexists(self.original(path)):
                transfer(path, self.original(path), keep)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        lock = wait_for_lock(self.paths.shared / "lock")
        try:
            yield
        finally:
            os.close(lock)

    def _claim(self, path: str) -> Path:
        return self.paths.shared / f"claims/{_digest(path)}"

    def claim(self, path: str, number: int) -> bool:
        """Whether that job is the first to replace a path that was not expected to be common."""
        (claim := self._claim(path)).parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError), open(claim, "x") as file:
            file.write(str(number))
        return claim.read_text() == str(number)

    def is_claimed(self, path: str) -> bool:
        return self._claim(path).exists()

    def put_back_claimed(self, folder: str) -> None:
        """Restore the files that jobs wrote in a folder before another job removed all of it."""
        for each in (
            files_in(original := self.original(folder))
            if os.path.isdir(self.original(folder))
            else ()
        ):
            if self.is_claimed(path := folder + each[len(original) :]):
                transfer(each, path)

    def rescue(self, path: str) -> None:
        """Give the job that claimed a path its file, before another's takes that place."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            target = self.of_job(int(self._claim(path).read_text()), path)
            if os.path.isfile(path) and not os.path.lexists(target):
                transfer(path, target)

    @property
    def fills(self) -> Path:
        """Not in the sweep's folder, as a cluster's workers on one host each have their own."""
        return system.runtime_folder() / f"fills-{_digest(self._payload + self.rules.directory)}"

    def fill(self, statement: str) -> Path:
        """A lock, which lists the paths that were missing for as long as they are being filled."""
        return self.fills / _digest(statement)

    def undo_fill(self, record: Path, lock: int, number: int) -> list[str]:
        """Make what an unfinished fill has left that job's own, and return those paths."""
        made = [path for path in Follower(record).json_lines() if os.path.lexists(path)]
        for path in made:
            transfer(path, self.of_job(number, path) if number >= 0 else self.unclaimed(path))
        os.ftruncate(lock, 0)
        return made

    def unclaimed(self, path: str) -> str:
        """A place for a file that is no job's."""
        return os.path.join(self.paths.shared, "unclaimed", self.rules.name_of(path))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
