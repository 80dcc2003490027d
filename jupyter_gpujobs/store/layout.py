"""The paths inside the store. No other module spells one out."""

import contextlib
import errno
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .. import system

INSIDE_A_JOB = "GPUJOBS_INSIDE_JOB"  # a variable, so that the job's subprocesses know too


class StoreError(OSError):
    """The store cannot be read or written."""


def store_root() -> Path:
    if chosen := os.environ.get("GPUJOBS_DIR"):
        return Path(chosen).expanduser().absolute()
    return _first_directory()() / ".gpujobs"


@functools.cache
def _first_directory() -> Callable[[], Path]:
    return system.follow_directory()


def explain_write_error(error: OSError, where: Path) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        advice = "The disk is full: free some space (`gpujobs clean` helps)"
    elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        advice = "The store is read-only: make it writable"
    elif error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL):
        advice = "That file system has no locks, which the store needs: mount it with them"
    elif error.errno in (errno.ENOENT, errno.ESTALE):
        advice = "The store was deleted or moved: launch again"
    else:
        advice = "Check that folder"
    return (
        f"Cannot write to {where} ({error.strerror or error}). "
        f"{advice}, or set GPUJOBS_DIR to another folder."
    )


@contextlib.contextmanager
def explained_writes(where: Path) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(explain_write_error(error, where)) from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a file that readers see whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "wb") as file:
            yield file
        system.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


class _Entry:
    """An attribute that gives the path of this name inside its object's `folder`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute

    def __get__(self, paths: Any, owner: type) -> Path:
        # Kept, since joining is slow enough to show in the time of a short job.
        found: Path = vars(paths).setdefault(self._attribute, paths.folder / self._name)
        return found


@dataclass(frozen=True)
class JobPaths:
    folder: Path
    files = _Entry("files")  # the user's own folder: `job.path`
    log = _Entry("log")
    reports = _Entry("reports.jsonl")
    emitted = _Entry("emitted.jsonl")  # the metrics that it printed, or gave to a library
    progress = _Entry("progress")
    notes = _Entry("notes.jsonl")  # from any of its processes: paths written, notices, scripts run
    outputs = _Entry("outputs.jsonl")
    result = _Entry("result")
    result_draft = _Entry("result.draft")  # the keeper renames it, unless the job is being stopped
    variables = _Entry("variables")  # of a cell, apart from its numbers
    error = _Entry("error")
    prune_request = _Entry("prune")
    own = _Entry("own.jsonl")  # the paths of which it has its own copies, in `files`
    maps = _Entry("maps")  # while it runs, its copies of the files that the notebook has mapped
    attempt = _Entry("attempt.json")  # for a process that cannot be told it in any other way
    arriving = _Entry(".arriving")  # where an attempt's files from a cluster gather until whole

    @functools.cached_property
    def sweep(self) -> "SweepPaths":
        return SweepPaths(self.folder.parents[1])


@dataclass(frozen=True)
class PayloadPaths:
    """The files of what one launch shipped."""

    folder: Path
    manifest = _Entry("manifest.json")
    function = _Entry("function.pickle")
    modules = _Entry("modules")
    cluster = _Entry("cluster.json")  # may hold the scheduler's keys, so it never goes to a worker
    space = _Entry("space.json")  # of a search

    def data(self, digest: str) -> Path:
        return self.folder / f"{digest}.data"

    def compiled(self, module: str) -> Path:
        return self.folder / f"{module}.code"

    def shipped(self) -> list[Path]:
        """The files that a job on another machine needs."""
        return [self.manifest, self.function, self.modules, *sorted(self.folder.glob("*.data"))]

    def namesakes(self, name: str) -> list[Path]:
        """Other launches' files of this name. For a data file, that means the same content."""
        return list(self.folder.parents[2].glob(f"*/payloads/*/{name}"))


@dataclass(frozen=True)
class SweepPaths:
    folder: Path
    journal = _Entry("journal.jsonl")
    lock = _Entry("lock")
    payloads = _Entry("payloads")
    origin = _Entry("origin")  # apart from the journal, which other sweeps' views need not read
    written = _Entry("written.jsonl")  # the paths outside the store that its jobs wrote
    shared = _Entry("shared")  # what keeps jobs that use one path apart
    diagnostics = _Entry("diagnostics.log")  # the stderr of the supervisor and its helpers

    @classmethod
    def named(cls, name: str) -> "SweepPaths":
        """The paths for a name. Anything but a plain lower-case word gets a made-up folder name."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,79}", name) or system.is_reserved(name):
            digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
            name = f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:40].strip('-')}+{digest}"
        return cls(store_root() / name)

    @classmethod
    def all_in(cls, root: Path) -> list["SweepPaths"]:
        return [cls(journal.parent) for journal in sorted(root.glob("*/journal.jsonl"))]

    def create(self) -> bool:
        """Make the folder, and return whether it is new."""
        root, is_new = self.folder.parent, not self.folder.is_dir()
        with explained_writes(root):
            for folder in (root, self.folder):
                if not folder.is_dir():
                    system.make_private_folder(folder)
                    (folder / ".gitignore").write_text("*\n")
        # GPUJOBS_DIR may be a folder with other things in it, and `delete` would remove them.
        entries = set(os.listdir(self.folder)) - {".gitignore"}
        if entries and not entries & {self.lock.name, self.journal.name}:
            raise StoreError(f"{self.folder} exists and is not a sweep. Use another name.")
        return is_new

    @property
    def diagnostics_advice(self) -> str:
        return f"See {self.diagnostics}, and include it if you report this."

    def payload(self, name: str) -> PayloadPaths:
        return PayloadPaths(self.payloads / name)

    def source(self, payload: str) -> Path:
        """The text of that payload's code, which outlasts it."""
        return self.folder / f"sources/{payload}.py"

    def facts(self, payload: str) -> Path:
        """Its captured values in words, its Python and its git commit."""
        return self.folder / f"sources/{payload}.json"

    def inputs(self, version: int) -> Path:
        """What the jobs of that version of the code read and imported."""
        return self.folder / f"inputs-{version}.jsonl"

    def job(self, number: int) -> JobPaths:
        return JobPaths(self.folder / f"jobs/{number}")
