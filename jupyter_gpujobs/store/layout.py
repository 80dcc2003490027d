"""Where everything is. No other module spells out a path inside the store."""

import contextlib
import errno
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_first_directory: Path | None = None


class StoreError(OSError):
    """The store cannot be read or written."""


def store_root() -> Path:
    global _first_directory
    if chosen := os.environ.get("GPUJOBS_DIR"):
        return Path(chosen).expanduser().absolute()
    _first_directory = _first_directory or Path.cwd()
    return _first_directory / ".gpujobs"


def explain_write_error(error: OSError, where: Path) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        advice = "The disk is full: free some space (`gpujobs clean` helps)"
    elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        advice = "The store is read-only: make it writable"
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
def appearing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that readers see whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


@dataclass(frozen=True)
class JobPaths:
    folder: Path

    @property
    def files(self) -> Path:
        """The user's own folder: `job.path`."""
        return self.folder / "files"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def reports(self) -> Path:
        return self.folder / "reports.jsonl"

    @property
    def progress(self) -> Path:
        return self.folder / "progress"

    @property
    def outputs(self) -> Path:
        return self.folder / "outputs.jsonl"

    @property
    def result(self) -> Path:
        return self.folder / "result"

    @property
    def result_draft(self) -> Path:
        """The job writes this; its keeper renames it unless the job was being stopped."""
        return self.folder / "result.draft"

    @property
    def error(self) -> Path:
        return self.folder / "error"

    @property
    def arriving(self) -> "JobPaths":
        """Where a cluster's copy of an attempt's files gathers until it is whole."""
        return JobPaths(self.folder / ".arriving")

    @property
    def prune_request(self) -> Path:
        return self.folder / "prune"


@dataclass(frozen=True)
class PayloadPaths:
    """What one launch shipped."""

    folder: Path

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest.json"

    @property
    def function(self) -> Path:
        return self.folder / "function.pickle"

    @property
    def modules(self) -> Path:
        return self.folder / "modules"

    @property
    def cluster(self) -> Path:
        """How to reach the Dask scheduler. It may hold keys, so it never goes to a worker."""
        return self.folder / "cluster.json"

    def data(self, digest: str) -> Path:
        return self.folder / f"{digest}.data"

    def compiled(self, module: str) -> Path:
        return self.folder / f"{module}.code"

    def shipped(self) -> list[Path]:
        """The files that a job on another machine needs."""
        return [self.manifest, self.function, self.modules, *sorted(self.folder.glob("*.data"))]

    def twins(self, name: str) -> list[Path]:
        """Data files of other launches that have this name, and so the same content."""
        store = self.folder.parents[2]
        return list(store.glob(f"*/payloads/*/{name}")) if name.endswith(".data") else []


@dataclass(frozen=True)
class SweepPaths:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "SweepPaths":
        """A name is text: anything but a plain lower-case word gets a made-up folder name."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,79}", name):
            digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
            name = f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:40].strip('-')}+{digest}"
        return cls(store_root() / name)

    @classmethod
    def all_in(cls, root: Path) -> list["SweepPaths"]:
        return [cls(journal.parent) for journal in sorted(root.glob("*/journal.jsonl"))]

    def create(self) -> bool:
        """Returns whether the folder is new."""
        root, is_new = self.folder.parent, not self.folder.is_dir()
        with explained_writes(root):
            for folder in (root, self.folder):
                if not folder.is_dir():
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    (folder / ".gitignore").write_text("*\n")
        # GPUJOBS_DIR may be a folder with other things in it, and `delete` would remove them.
        entries = set(os.listdir(self.folder)) - {".gitignore"}
        if entries and not entries & {self.lock.name, self.journal.name}:
            raise StoreError(f"{self.folder} exists and is not a sweep. Use another name.")
        return is_new

    @property
    def journal(self) -> Path:
        return self.folder / "journal.jsonl"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def payloads(self) -> Path:
        return self.folder / "payloads"

    def payload(self, name: str) -> PayloadPaths:
        return PayloadPaths(self.payloads / name)

    def job(self, number: int) -> JobPaths:
        return JobPaths(self.folder / f"jobs/{number}")

    def learned_imports(self, code_digest: str) -> Path:
        """Shared by the store's sweeps, so that the same code starts faster the next time."""
        return self.folder.parent / ".imports" / code_digest
