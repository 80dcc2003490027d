"""Reading and appending to a sweep's journal: one JSON record a line, never rewritten."""

import contextlib
import dataclasses
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

from .. import system
from . import events, jobfiles
from .following import size_of
from .layout import StoreError, SweepPaths, explained_writes, store_root
from .records import FORMAT, Status, resume_advice
from .state import SweepState

_IDENTITY_SIZE = 56  # the header's first bytes, which hold the sweep's random id
encode = json.JSONEncoder(separators=(",", ":"), default=vars).encode


def append(descriptor: int, records: list[events.Event]) -> None:
    """Write all of the records or none. Only the holder of the sweep's lock may."""
    data = memoryview("".join(f"{encode(each.to_record())}\n" for each in records).encode())
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, data[written:])
    except OSError:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        raise


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C until the block ends."""
    handler, arrived = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: arrived.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for arguments in arrived[:1]:
            handler(*arguments)


class Reader:
    """Follows a journal. `state` is current as of the last `refresh`. Safe across threads."""

    def __init__(self, paths: SweepPaths) -> None:
        self.paths = paths
        self.state = SweepState()
        self.lock = threading.RLock()
        self.offset = 0  # the end of the last whole line
        self.torn = False
        self.deleted = False
        self.supervisor: threading.Thread | None = None  # waits for one that we started
        self.helpers: list[threading.Thread] = []  # that a script must wait for, too
        self.listeners: list[Callable[[], object]] = []  # called when there are new records
        self.exit_message = ""  # why that supervisor ended, if it said
        self.launched_by = "", ""  # if this kernel did: the cell's id, and its run's
        self._identity = b""
        self._refreshed = 0.0

    @classmethod
    def find(cls, paths: SweepPaths, created: float) -> "Reader | None":
        """The sweep that was there, even if it has since been set aside."""
        readers = map(cls, [paths, *SweepPaths.all_in(paths.folder.parent)])
        return next((each for each in readers if each.refresh().created == created), None)

    def refresh(self, max_age: float = 0.0) -> SweepState:
        """Catch up, and show the unfinished jobs of a sweep that nobody owns as interrupted."""
        with self.lock:
            if time.monotonic() - self._refreshed >= max_age:
                self.read()
                # A new owner may come and go between the two looks, hence the second read.
                if self.state.unfinished and not self.owned() and not self.read():
                    self._show_abandoned()
                self._refreshed = time.monotonic()
            return self.state

    def owned(self) -> bool:
        """Whether a supervisor, or any process that guards one of its jobs, is alive."""
        try:
            descriptor = system.open_file(self.paths.lock, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            with explained_writes(self.paths.folder):
                return not self.deleted and system.is_locked(descriptor)
        finally:
            os.close(descriptor)

    def read(self) -> bool:
        """Apply the lines that are new. Returns whether there were any."""
        data = self._unread(self.paths)
        if data is None:
            self._relocate()
            return False
        *lines, rest = data.split(b"\n")
        self.torn = bool(rest)
        if not lines:
            return False
        with uninterrupted():  # a half-applied record would be applied again
            for line in lines:
                self._apply(line)
                self._identity = self._identity or line[:_IDENTITY_SIZE]
                self.offset += len(line) + 1
        for listener in self.listeners:
            listener()
        return True

    def closing_records(self) -> list[events.Event]:
        """The records that the last owner would have ended with, had it been able to."""
        records: list[events.Event] = []
        for job in self.state.jobs:
            paths = self.paths.job(job.number) if job.status is Status.RUNNING else None
            if paths and (outcome := jobfiles.recover(paths, job.attempts, job.config)):
                records.append(
                    dataclasses.replace(events.AttemptEnd.of(job.number, outcome), time=None)
                )
        advice = resume_advice(self.state.spec.variable)
        reason = self.exit_message or f"The sweep's supervisor ended. {advice}"
        if size_of(self.paths.diagnostics):
            reason = f"{reason} {self.paths.diagnostics_advice}"
        if self.deleted:
            reason = f"The sweep's folder, {self.paths.folder}, was deleted. Launch it again."
        return [*records, events.Interrupt(reason)]

    def _show_abandoned(self) -> None:
        if self.supervisor:
            self.supervisor.join(1)  # for its exit message
        for record in self.closing_records():
            self.state.apply(record)

    def _unread(self, paths: SweepPaths) -> bytes | None:
        """The new bytes, or None if our journal is gone. Opens it anew, which makes NFS look again."""
        try:
            with open(paths.journal, "rb", 0, opener=system.open_file) as file:
                if file.read(len(self._identity)) != self._identity:
                    return None
                file.seek(self.offset)
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _relocate(self) -> None:
        """Find the new folder of a sweep that was set aside or moved, or else mark it as deleted."""
        if self.deleted or not self._identity:
            return
        for paths in (
            each
            for root in {self.paths.folder.parent, store_root()}
            for each in SweepPaths.all_in(root)
        ):
            if self._unread(paths) is not None:
                self.paths = paths
                self.read()
                return
        self.deleted = True
        for listener in self.listeners:
            listener()

    def _apply(self, line: bytes) -> None:
        try:
            record = json.loads(line)
            if record["event"] == "sweep" and record["format"] > FORMAT:
                raise StoreError(
                    f"The sweep {record.get('name')!r} in {self.paths.folder} has store format "
                    f"{record['format']}, and this jupyter_gpujobs reads up to format {FORMAT}. "
                    "Upgrade jupyter_gpujobs to open it."
                )
            if event := events.parse(record):
                self.state.apply(event)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StoreError(
                f"{self.paths.journal} is damaged at byte {self.offset} ({error!r}). Results and "
                "logs are still in the jobs folder beside it. Restore it, or use another name."
            ) from error
