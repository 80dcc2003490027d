"""The leases and claims of all this user's sweeps on this host.

Each is a file that counts for as long as it is locked, so a dead process needs no tidying up after.
All of a user's environments share these files. We do not interpret one of another `PROTOCOL`, and stay
off any card whose key it mentions.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from .. import system
from ..store.layout import StoreError
from ..store.records import PROTOCOL, Device
from .placement import Claim, Lease

_OTHER_RELEASE = (
    "{} is in use by a sweep of another release of jupyter_gpujobs, with which this one cannot take "
    "turns. Let that sweep end, use other cards, or install one release in both environments."
)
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
        text = json.dumps({"protocol": PROTOCOL, **vars(self.value)}, default=str)
        self._size = os.write(self.descriptor, text.encode())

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


class _Foreign(NamedTuple):
    """A live file that another release wrote."""

    data: bytes


class LeaseTable:
    def __init__(self) -> None:
        self._folder = system.runtime_folder() / "leases"
        self._known: dict[str, Lease | Claim | _Foreign] = {}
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

    def barred(self, devices: Iterable[Device]) -> dict[str, str]:
        """By key, why a card is not ours to take, as of when the table was last locked."""
        return _barred(self._known.values(), devices)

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

    def _read(self, name: str) -> Lease | Claim | _Foreign | None:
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


def _parse(name: str, data: bytes) -> Lease | Claim | _Foreign:
    fields = json.loads(data)
    if fields.pop("protocol", None) != PROTOCOL:
        return _Foreign(data)
    if name.startswith("claim"):
        return Claim(**fields)
    shares = {key: Fraction(share) for key, share in fields["shares"].items()}
    return Lease(**fields | {"shares": shares})


def peek() -> list[Lease]:
    """The leases, for display. It takes no lock, so that a view never holds a job up."""
    return [each for each in _live_leases() if isinstance(each, Lease)]


def refuse_other_release(devices: Iterable[Device]) -> None:
    for why in _barred(_live_leases(), devices).values():
        raise StoreError(why)


def _barred(found: Iterable[object], devices: Iterable[Device]) -> dict[str, str]:
    data = b"".join(each.data for each in found if isinstance(each, _Foreign))
    named = (each for each in devices if data and json.dumps(each.key).encode() in data)
    return {each.key: _OTHER_RELEASE.format(each.label) for each in named}


def _live_leases() -> list[Lease | Claim | _Foreign]:
    found = []
    for path in (system.runtime_folder() / "leases").glob("lease-*"):
        with (
            contextlib.suppress(OSError, ValueError),
            open(path, "rb", opener=system.open_file) as file,
        ):
            if system.is_locked(file.fileno()):
                found.append(_parse(path.name, file.read()))
    return found
