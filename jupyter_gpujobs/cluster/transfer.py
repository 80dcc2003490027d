"""Messages and files between a supervisor and an agent, which share no file system."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..store import jobfiles
from ..store.following import Follower
from ..store.layout import JobPaths, atomic_write
from ..store.records import AnyDict

CHUNK = 1 << 18  # bytes of a file in one frame
BATCH = 1 << 22  # bytes in one call to a worker
_GROWING = ("log", "reports", "emitted", "outputs")


def frame(kind: str, data: bytes = b"", **fields: object) -> bytes:
    """Encode a message: a line of JSON, and then the bytes that it announces."""
    return json.dumps({"kind": kind, "size": len(data), **fields}).encode() + b"\n" + data


class FrameReader:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[AnyDict, bytes]]:
        self._pending += data
        while start := self._pending.find(b"\n") + 1:
            message = json.loads(self._pending[:start])
            end = start + message["size"]
            if len(self._pending) < end:
                return
            content = bytes(self._pending[start:end])
            del self._pending[:end]
            yield message, content


def file_frames(path: Path, root: Path, job: int | None) -> Iterator[bytes]:
    name, offset = str(path.relative_to(root)), 0
    with open(path, "rb") as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777
        while (data := file.read(CHUNK)) or not offset:
            yield frame("file", data, job=job, name=name, offset=offset, mode=mode)
            offset += CHUNK


def folder_frames(paths: JobPaths, job: int) -> Iterator[bytes]:
    """Yield all of `job.path`. A link to a file travels as that file; other links stay behind."""
    for folder, _, names in os.walk(paths.files):
        yield frame("file", job=job, name=os.path.relpath(folder, paths.folder), offset=None)
        for path in (Path(folder, name) for name in names):
            if path.is_file():
                yield from file_frames(path, paths.folder, job)


def receive_file(root: Path, message: AnyDict, data: bytes) -> None:
    name = PurePosixPath(message["name"])
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"The file {str(name)!r} would lie outside {root}.")
    if message["offset"] is None:
        (root / name).mkdir(exist_ok=True)
        return
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if message["offset"] else os.O_TRUNC)
    with open(os.open(root / name, flags, message["mode"] & 0o777 | 0o600), "wb") as file:
        file.write(data)


class Sender:
    """Reads, on the worker, what one attempt has written that the store does not have yet."""

    def __init__(self, paths: JobPaths, job: int) -> None:
        self._paths, self._job = paths, job
        self._growing = {name: Follower(getattr(paths, name)) for name in _GROWING}
        self._progress = b""

    def new_frames(self) -> bytes:
        frames: list[bytes] = []
        for name, follower in self._growing.items():
            frames += (frame("grew", new, job=self._job, name=name) for new in follower.read(CHUNK))
        if (progress := b"".join(Follower(self._paths.progress).read())) != self._progress:
            self._progress = progress
            frames.append(frame("grew", progress, job=self._job, name="progress"))
        return b"".join(frames)

    def last_frames(self) -> Iterator[bytes]:
        """Yield everything that is left, once the job's processes are gone."""
        yield from iter(self.new_frames, b"")
        yield from folder_frames(self._paths, self._job)
        for path in (self._paths.error, self._paths.result):
            if path.exists():
                yield from file_frames(path, self._paths.folder, self._job)
        with contextlib.suppress(OSError):  # last, so that a disk's last room goes to the result
            yield from file_frames(self._paths.variables, self._paths.folder, self._job)


class Receiver:
    """Writes one attempt's files into the store as they arrive."""

    def __init__(self, paths: JobPaths) -> None:
        self.error: OSError | None = None
        self._paths, self._arriving = paths, JobPaths(paths.arriving)
        self._takes_variables = True

    def begin(self) -> None:
        paths = self._paths
        self.discard()
        with self._noting_errors():
            # One by one, so that a sweep that was deleted does not come back.
            for folder in (paths.folder.parent, paths.folder, paths.files, self._arriving.folder):
                folder.mkdir(exist_ok=True)
            jobfiles.reset(paths)

    def grow(self, name: str, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk loses these lines, not the job
            if name == "progress":
                with atomic_write(self._paths.progress) as file:
                    file.write(data)
            elif name in _GROWING:
                with open(getattr(self._paths, name), "ab") as file:
                    file.write(data)

    def receive(self, message: AnyDict, data: bytes) -> None:
        if message["name"] != self._paths.variables.name:
            with self._noting_errors():
                receive_file(self._arriving.folder, message, data)
        elif self._takes_variables:
            try:
                receive_file(self._arriving.folder, message, data)
            except OSError:  # a full disk loses them, not the job
                self._takes_variables = False
                with contextlib.suppress(OSError):
                    self._arriving.variables.unlink()

    def commit(self) -> None:
        """Move the files into place: the result last, so that a job with one has the others too."""
        paths, arriving = self._paths, self._arriving
        with contextlib.suppress(OSError):
            if self._takes_variables and not self.error:
                arriving.variables.rename(paths.variables)
        with self._noting_errors():
            if not self.error and arriving.files.exists():
                with contextlib.suppress(FileNotFoundError):
                    paths.files.rename(arriving.folder / "replaced")
                arriving.files.rename(paths.files)
            for draft, final in ((arriving.error, paths.error), (arriving.result, paths.result)):
                if not self.error and draft.exists():
                    with open(draft, "rb") as file:
                        os.fsync(file.fileno())
                    draft.rename(final)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self._arriving.folder, ignore_errors=True)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
