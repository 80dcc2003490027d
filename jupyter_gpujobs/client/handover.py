"""Handing a sweep over from the kernel to a new supervisor."""

import contextlib
import os
import socket
import subprocess
import threading

from .. import secrets, system
from ..gpus import driver
from ..shipping import manifest
from ..store import control, events
from ..store.journal import Reader, uninterrupted
from ..store.layout import explained_writes
from . import warmth


def client_record() -> events.Client:
    """The record that keeps the sweep going for as long as this process lives."""
    return events.Client([os.getpid(), system.start_time(os.getpid())], driver.held_here())


@uninterrupted()  # or the journal could tell of jobs that nobody runs
def start_supervisor(ownership: control.Ownership, records: list[events.Event]) -> None:
    """Append the records and, if that leaves work to do, start a supervisor for it."""
    reader, folder = ownership.reader, ownership.reader.paths.folder
    listener = system.Listener()
    with contextlib.ExitStack() as ours, contextlib.ExitStack() as unused:
        ours.callback(os.close, listener.descriptor)
        unused.callback(system.remove_address, listener.address)
        ownership.append(
            [
                *control.unapplied(reader, records),
                events.Owner(socket.gethostname(), listener.address),
                client_record(),
            ]
        )
        with reader.lock:
            reader.read()
        if not reader.state.unfinished:
            ownership.remove_unneeded_payloads(manifest.trim)
            return
        with explained_writes(folder):
            log = system.open_file(reader.paths.diagnostics, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            ours.callback(os.close, log)
            ending = _start(reader, listener.address, [ownership.lock, listener.descriptor], log)
        unused.pop_all()
    reader.exit_message = ""
    reader.supervisor = threading.Thread(
        target=_await_end, args=(ending, reader), name="gpujobs-supervisor", daemon=True
    )
    reader.supervisor.start()


def _start(reader: Reader, address: str, descriptors: list[int], log: int) -> warmth.Ending:
    paths, spec = reader.paths, reader.state.spec
    may_be_warm = spec.preload and not spec.cluster
    payload = paths.payload(spec.payload)
    if may_be_warm and (
        ending := warmth.start_supervisor(paths, address, payload, [*descriptors, log])
    ):
        return ending
    argument = [str(paths.folder), address]
    env = os.environ | secrets.given.get(spec.payload, {})
    process = system.spawn_apart(
        "supervisor", argument, descriptors, stdout=subprocess.PIPE, stderr=log, env=env
    )

    def last_words() -> bytes:
        process.wait()  # the go-between, which ends at once
        return process.communicate()[0]

    return last_words


def _await_end(ending: warmth.Ending, reader: Reader) -> None:
    reader.exit_message = ending().decode(errors="replace").strip()
