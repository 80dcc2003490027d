"""The leases and claims of all this user's sweeps on this host.

Each is a file that counts for as long as it is locked, so a dead process needs no tidying up after.
All of a user's environments share these files, and release 0.1.0 crashes on a field or a file that
it does not know. So `Lease` and `Claim` must keep exactly their fields; anything new goes elsewhere.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from .. import system
from ..store.records import from_record
from .placement import Claim, Lease

_PATIENCE = 1.0  # seconds; the table is locked for far less than a millisecond
_GONE = (FileNotFoundError, PermissionError)  # the latter while a deleted file is still open


class LeaseFile:
    """One of our own files in the table."""

    def __init__(self, folder: Path, value: Lease | Claim) -> None:
        self.value = value
        self.path = folder / f"{type(value).__name__.lower()}-{os.urandom(8).hex()}"
        self._create()

    def _create(self) -> None:
        self.descriptor = system.create_locked(self.path)
        self._size = os.write(self.descriptor, json.dumps(vars(self.value), default=str).encode())

    def keep(self) -> None:
        """Keep the file from a cleaner of old files, or make it again. Call this inside `locked`."""
        try:
            os.utime(self.path)
        except FileNotFoundError:
            former, was_shared = self.descriptor, self.was_shared()
            self._create()
            os.write(self.descriptor, b" " * was_shared)
            os.close(former)

    def was_shared(self) -> bool:
        return os.fstat(self.descriptor).st_size > self._size

    def release(self) -> None:
        self.path.unlink(missing_ok=True)
        os.close(self.descriptor)


class LeaseTable:
    def __init__(self) -> None:
        self._folder = system.runtime_folder() / "leases"
        self._known: dict[str, Lease | Claim] = {}
        self._files: dict[str, int] = {}  # open, so that a lock counts even if its file is removed

    @contextlib.contextmanager
    def locked(self) -> Iterator[tuple[list[Lease], list[Claim]]]:
        """Lock the table against everybody else, and give its live leases and claims."""
        (system.runtime_folder() / self._folder.name).mkdir(mode=0o700, exist_ok=True)
        path, deadline = self._folder.parent / "leases.lock", time.monotonic() + _PATIENCE
        while (mutex := system.try_lock(path)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError("Waiting for a stopped process of yours, which locks the cards.")
            time.sleep(0.001)
        try:
            os.utime(path)
            found = {name: self._read(name) for name in {*os.listdir(self._folder), *self._files}}
            self._known = {name: value for name, value in found.items() if value}
            values = self._known.values()
            leases = [value for value in values if isinstance(value, Lease)]
            yield leases, [value for value in values if isinstance(value, Claim)]
        finally:
            os.close(mutex)

    def add(self, value: Lease | Claim) -> LeaseFile:
        """Add a file for the lease or claim. Call this only inside `locked`."""
        entry = LeaseFile(self._folder, value)
        cards = value.shares.keys() if isinstance(value, Lease) else set()
        for name, other in self._known.items():
            if isinstance(other, Lease) and cards & other.shares.keys():
                self._mark_shared(self._folder / name)
                self._mark_shared(entry.path)
        return entry

    def _mark_shared(self, path: Path) -> None:
        """Append a space, which tells the lease's holder that its job has shared a card."""
        with contextlib.suppress(*_GONE), open(path, "r+b", 0, opener=system.open_file) as file:
            file.seek(0, os.SEEK_END)
            file.write(b" ")

    def _read(self, name: str) -> Lease | Claim | None:
        path = self._folder / name
        if name in self._files and not system.is_locked(self._files[name]):
            os.close(self._files.pop(name))  # its owner may have made the file again
        try:
            if name not in self._files:
                self._files[name] = system.open_file(path, os.O_RDONLY)
                if not system.is_locked(self._files[name]):
                    os.close(self._files.pop(name))
                    os.unlink(path)
                    return None
        except _GONE:
            return None
        if name in self._known:
            return self._known[name]
        os.lseek(self._files[name], 0, os.SEEK_SET)
        return _parse(name, os.read(self._files[name], 1 << 16))


def _parse(name: str, data: bytes) -> Lease | Claim:
    fields = json.loads(data)
    if name.startswith("claim"):
        return from_record(Claim, fields)
    shares = {key: Fraction(share) for key, share in fields["shares"].items()}
    return from_record(Lease, fields | {"shares": shares})


def peek() -> list[Lease]:
    """The leases, for display. It takes no lock, so that a view never holds a job up."""
    found = []
    for path in (system.runtime_folder() / "leases").glob("lease-*"):
        with (
            contextlib.suppress(OSError, ValueError),
            open(path, "rb", opener=system.open_file) as file,
        ):
            if system.is_locked(file.fileno()):
                found.append(_parse(path.name, file.read()))
    return [each for each in found if isinstance(each, Lease)]
