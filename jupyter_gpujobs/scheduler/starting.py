"""In the kernel: handing a sweep over to a new supervisor."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time

from .. import system
from ..store import control
from ..store.journal import RESUME_ADVICE, Reader
from ..store.records import Record


def client_record() -> Record:
    """Keeps the sweep going for as long as this process lives."""
    return {"event": "client", "process": [os.getpid(), system.start_time(os.getpid())]}


def start_supervisor(ownership: control.Ownership, records: list[Record]) -> None:
    """Append the records and, if that leaves work to do, start a supervisor for it."""
    reader = ownership.reader
    address = system.runtime_folder() / f"{os.urandom(8).hex()}.sock"
    owner = {"event": "owner", "host": socket.gethostname(), "socket": str(address)}
    with control.listen(address) as listener, contextlib.ExitStack() as unused:
        unused.callback(address.unlink)
        ownership.append([*records, {**owner, "time": time.time()}, client_record()])
        with reader.lock:
            reader.read()
        if not reader.state.unfinished:
            ownership.remove_unneeded_payloads()
            return
        descriptors = [ownership.lock, listener.fileno()]
        arguments = json.dumps([str(reader.paths.folder), *descriptors])
        # Its own session, because interrupting any cell signals the kernel's whole process group.
        process = subprocess.Popen(
            system.python_command("scheduler.supervisor", arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=descriptors,
            start_new_session=True,
        )
        unused.pop_all()
    reader.last_words = ""
    reader.supervisor = threading.Thread(
        target=_await_end, args=(process, reader), name="gpujobs-supervisor", daemon=True
    )
    reader.supervisor.start()


def _await_end(process: "subprocess.Popen[bytes]", reader: Reader) -> None:
    words = process.communicate()[1].decode(errors="replace").strip()
    if process.returncode < 0:
        words = f"The sweep's supervisor was killed by {signal.Signals(-process.returncode).name}."
    elif process.returncode:
        words = f"The sweep's supervisor crashed:\n{words[-2000:]}\n"
    reader.last_words = f"{words} {RESUME_ADVICE}" if process.returncode else words
