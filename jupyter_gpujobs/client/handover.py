"""Handing a sweep over from the kernel to a new supervisor."""

import contextlib
import os
import signal
import socket
import subprocess
import threading

from .. import system
from ..gpus import driver
from ..store import control, events
from ..store.journal import Reader, uninterrupted
from ..store.layout import explained_writes
from ..store.records import RESUME_ADVICE
from . import warmth


def client_record() -> events.Client:
    """The record that keeps the sweep going for as long as this process lives."""
    return events.Client([os.getpid(), system.start_time(os.getpid())], driver.held_here())


@uninterrupted()  # or the journal could tell of jobs that nobody runs
def start_supervisor(ownership: control.Ownership, records: list[events.Event]) -> None:
    """Append the records and, if that leaves work to do, start a supervisor for it."""
    reader, folder = ownership.reader, ownership.reader.paths.folder
    address = system.runtime_folder() / f"{os.urandom(8).hex()}.sock"
    with control.listen(address) as listener, contextlib.ExitStack() as unused:
        unused.callback(address.unlink)
        ownership.append(
            [
                *control.unapplied(reader, records),
                events.Owner(socket.gethostname(), str(address)),
                client_record(),
            ]
        )
        with reader.lock:
            reader.read()
        if not reader.state.unfinished:
            ownership.remove_unneeded_payloads()
            return
        with explained_writes(folder), open(reader.paths.diagnostics, "ab") as log:
            ending = _start(reader, [ownership.lock, listener.fileno()], log.fileno())
        unused.pop_all()
    reader.exit_message = ""
    reader.supervisor = threading.Thread(
        target=_await_end, args=(ending, reader), name="gpujobs-supervisor", daemon=True
    )
    reader.supervisor.start()


def _start(reader: Reader, descriptors: list[int], log: int) -> warmth.Ending:
    paths, plan = reader.paths, reader.state.plan
    may_be_warm = plan.preload and not plan.cluster
    payload = paths.payload(plan.payload)
    if may_be_warm and (ending := warmth.start_supervisor(paths, payload, [*descriptors, log])):
        return ending
    # Its own session, because interrupting any cell signals the kernel's whole process group.
    how = {"stdout": subprocess.PIPE, "pass_fds": descriptors, "start_new_session": True}
    process = system.spawn("supervisor", [str(paths.folder), *descriptors], stderr=log, **how)
    return lambda: (process.communicate()[0], process.returncode)


def _await_end(ending: warmth.Ending, reader: Reader) -> None:
    words, code = ending()
    message = words.decode(errors="replace").strip()
    if code:
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "crashed"
        message = f"The sweep's supervisor {how}. {RESUME_ADVICE}"
    reader.exit_message = message
