"""Changing a sweep: by asking its owner or, when it has none, by becoming the owner."""

import contextlib
import json
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator

from .. import system
from . import journal
from .events import Cancel, Event
from .layout import PayloadPaths, StoreError, explained_writes
from .records import PROTOCOL

_ANSWER_TIMEOUT = 5.0  # seconds, and one more for each MB that is sent
_TIMEOUT = 30.0  # seconds; longer than jobs take to stop after their supervisor has gone


class Ownership:
    """The sweep's lock, and with it the right to append to the journal."""

    def __init__(self, reader: journal.Reader, lock: int) -> None:
        self.reader, self.lock = reader, lock
        self.journal = system.open_file(reader.paths.journal, os.O_RDWR | os.O_APPEND | os.O_CREAT)

    def append(self, records: list[Event]) -> bool:
        with explained_writes(self.reader.paths.folder):
            journal.append(self.journal, records)
        return True

    def remove_unneeded_payloads(self, trim: Callable[[PayloadPaths], None]) -> None:
        """`trim` is for one that is kept only because its sweep has a name."""
        state, paths = self.reader.state, self.reader.paths
        latest = paths.payload(state.spec.payload)
        for folder in paths.payloads.glob("*"):
            if folder != latest.folder or not (state.named or state.can_go_on):
                shutil.rmtree(folder, ignore_errors=True)
        if state.named and not (state.can_go_on or (state.spec.search and state.spec.cluster)):
            with contextlib.suppress(OSError):
                trim(latest)


class SupervisorConnection:
    """Appends to the journal by asking the sweep's supervisor, over a private connection."""

    def __init__(self, link: int, pid: int) -> None:
        self._link, self._pid = link, pid

    def append(self, records: list[Event]) -> bool:
        """Send the records. Returns False if the supervisor ended before it took them."""
        message = {"protocol": PROTOCOL, "events": [each.to_record() for each in records]}
        data = f"{journal.encode(message)}\n".encode()
        # One that has not yet recorded its pid is still starting, which is slow on a busy machine.
        timeout, answer = (_ANSWER_TIMEOUT if self._pid else _TIMEOUT) + len(data) / 1e6, b""
        try:
            system.send(self._link, data, timeout)
            while not answer.endswith(b"\n"):
                if not system.wait([self._link], timeout):
                    raise TimeoutError
                if not (more := system.receive(self._link)[0]):
                    return False
                answer += more
        except TimeoutError:
            raise _timeout_error(self._pid) from None
        except ConnectionError:
            return False
        if problem := json.loads(answer):
            raise StoreError(problem)
        return True


class SupervisorTimeout(StoreError):
    pass


def _timeout_error(pid: int) -> SupervisorTimeout:
    advice = (
        f"{system.how_to_continue(pid)}; killing it interrupts the sweep, which can be resumed."
        if pid
        else "It is still starting. Try again in a moment."
    )
    return SupervisorTimeout(
        f"The sweep's supervisor does not answer, so nothing was changed. {advice}"
    )


def other_release(name: str, supervisor: int) -> str:
    return (
        f"The sweep {name!r} is running under another release of jupyter_gpujobs, so nothing was "
        f"changed. Use that release, wait for the sweep, or end process {supervisor} and resume it."
    )


@contextlib.contextmanager
def open_writer(
    reader: journal.Reader, tidy: bool = True
) -> Iterator[Ownership | SupervisorConnection]:
    """Take the sweep's lock or, if a supervisor holds it, connect to that.

    `tidy` first records how the last owner ended, which takes room on the disk.
    """
    deadline = time.monotonic() + _TIMEOUT
    while True:
        with contextlib.ExitStack() as resources:
            if writer := _claim(reader, resources, tidy) or _connect(reader, resources):
                yield writer
                return
        if time.monotonic() > deadline:
            raise StoreError(
                f"The sweep {reader.state.name!r} is locked, but its supervisor does not answer. "
                "A job may be stuck in the GPU driver: look for it with nvidia-smi."
            )
        time.sleep(0.01)


def unapplied(reader: journal.Reader, records: list[Event]) -> list[Event]:
    """Leave out what a supervisor recorded before it ended, without having answered."""
    return list(filter(None, map(reader.state.unapplied, records)))


def send(reader: journal.Reader, *records: Event) -> None:
    """Record a change that starts no job."""
    while True:
        with open_writer(reader) as writer:
            if writer.append(unapplied(reader, list(records))):
                break
    reader.refresh()


def delete(reader: journal.Reader, cancel: bool = True) -> bool:
    """Remove the sweep's folder. One that is running is stopped first or, without `cancel`, left."""
    reader.refresh()
    if reader.deleted:
        return False
    while True:
        with open_writer(reader, tidy=False) as writer:
            if isinstance(writer, Ownership):
                with explained_writes(reader.paths.folder):
                    system.remove(reader.paths.journal)  # first, so that nobody opens half a sweep
                break
            if reader.state.unfinished and not cancel:
                return False
            try:
                writer.append([Cancel()])
            except SupervisorTimeout:
                raise
            except StoreError:  # on a full disk it stops the jobs, but cannot write that down
                pass
        time.sleep(0.05)
    shutil.rmtree(reader.paths.folder, ignore_errors=True)  # NFS keeps a file while it is open
    reader.refresh()
    return True


def _claim(reader: journal.Reader, resources: contextlib.ExitStack, tidy: bool) -> Ownership | None:
    with reader.lock:
        reader.read()
        if reader.deleted:
            raise StoreError(f"The sweep {reader.state.name!r} was deleted. Launch it again.")
        with explained_writes(reader.paths.folder):
            if (lock := system.try_lock(reader.paths.lock)) is None:
                return None
            resources.callback(os.close, lock)
            ownership = Ownership(reader, lock)
            resources.callback(os.close, ownership.journal)
            reader.read()
            if reader.torn:
                os.ftruncate(ownership.journal, reader.offset)
        # `reader` may show jobs as interrupted that the journal does not yet, so read it afresh.
        written = journal.Reader(reader.paths)
        written.exit_message = reader.exit_message
        written.read()
        if written.state.unfinished:
            ownership.append(written.closing_records() if tidy else [])
            if (owner := written.state.owner) and owner.host == socket.gethostname():
                system.remove_address(owner.socket)  # which a killed supervisor leaves
            reader.read()
        return ownership


def _connect(
    reader: journal.Reader, resources: contextlib.ExitStack
) -> SupervisorConnection | None:
    owner = reader.state.owner
    if not owner:
        return None
    if owner.host != socket.gethostname():
        if not reader.state.unfinished:
            return None  # that owner has ended, and the lock is somebody else's for a moment
        raise StoreError(
            f"The sweep {reader.state.name!r} is running on {owner.host}, and is read-only "
            "from here. Control it on that machine."
        )
    try:
        if (link := system.connect(owner.socket, _ANSWER_TIMEOUT)) is None:
            return None
    except TimeoutError:
        raise _timeout_error(reader.state.supervisor) from None
    resources.callback(os.close, link)
    if owner.protocol != PROTOCOL and not reader.state.unfinished:
        return None  # it is about to end
    if owner.protocol != PROTOCOL:
        raise StoreError(other_release(reader.state.name, reader.state.supervisor))
    return SupervisorConnection(link, reader.state.supervisor)
