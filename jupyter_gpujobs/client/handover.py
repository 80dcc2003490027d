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
        descriptors = [ownership.lock, listener.fileno()]
        # Its own session, because interrupting any cell signals the kernel's whole process group.
        how = {"stdout": subprocess.PIPE, "pass_fds": descriptors, "start_new_session": True}
        with explained_writes(folder), open(reader.paths.diagnostics, "ab") as log:
            process = system.spawn("supervisor", [str(folder), *descriptors], stderr=log, **how)
        unused.pop_all()
    reader.exit_message = ""
    reader.supervisor = threading.Thread(
        target=_await_end, args=(process, reader), name="gpujobs-supervisor", daemon=True
    )
    reader.supervisor.start()


def _await_end(process: "subprocess.Popen[bytes]", reader: Reader) -> None:
    message = process.communicate()[0].decode(errors="replace").strip()
    if process.returncode < 0:
        message = (
            f"The sweep's supervisor was killed by {signal.Signals(-process.returncode).name}."
        )
    elif process.returncode:
        message = "The sweep's supervisor crashed."
    reader.exit_message = f"{message} {RESUME_ADVICE}" if process.returncode else message
