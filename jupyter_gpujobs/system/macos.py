"""Processes and locks on macOS, and on any Unix that lacks something of Linux's.

`linux` has the docstrings. Nothing forks here: Apple's libraries do not survive that.
"""

import _thread
import contextlib
import faulthandler
import fcntl
import os
import signal
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from . import posix
from .common import Family
from .portable import *  # noqa: F403

assert sys.platform != "win32"

MAY_HIDE_CARDS = False
_STACK_DUMP_SIGNAL = signal.SIGURG  # trainers already use SIGUSR1 and SIGUSR2
PRUNE_SIGNAL: int = signal.SIGVTALRM
_MARK = "GPUJOBS_FAMILY"  # a variable: the pid of the process that started it, and a random word


class _Marked:
    """A `Family`, known by its session, by a variable that it inherits, and by parentage."""

    def __init__(
        self, module: str, argument: object, descriptors: Sequence[int], **options: Any
    ) -> None:
        self._mark = f"{os.getpid()}:{os.urandom(4).hex()}"
        options["env"] = {**options.get("env", os.environ), _MARK: self._mark}
        self._process = posix.spawn(
            module, argument, descriptors, start_new_session=True, **options
        )
        self.pid = self._process.pid
        self._known: set[Any] = set()  # remembered, since a parent may end before its child

    def exit_code(self) -> int | None:
        return self._process.poll()

    def is_alive(self) -> bool:
        return self.exit_code() is None or self._signal(0)

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        while self._signal(signal.SIGKILL):
            time.sleep(0.005)
        self._process.wait()

    def _signal(self, number: int) -> bool:
        return _signal_marked(number, self._mark, self.pid, self._known)


def _signal_marked(number: int, mark: str, session: int | None, known: set[Any]) -> bool:
    """Signal those processes and their descendants, and return whether there were any."""
    import psutil

    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if os.getsid(pid) == session or process.environ().get(_MARK, "").startswith(mark):
                known.add(process)
    found, any_alive = [each for each in known if each.is_running()], False
    for process in found:
        found += [child for child in children.pop(process.pid, ()) if child not in known]
        known.add(process)
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(number)
                any_alive = True
    return any_alive


def start_family(
    module: str, argument: object, descriptors: Sequence[int], **options: Any
) -> Family:
    return _Marked(module, argument, descriptors, **options)


def kill_strays(parent: int | None, spare: Collection[int]) -> None:
    known: set[Any] = set()
    while parent and _signal_marked(signal.SIGKILL, f"{parent}:", None, known):
        time.sleep(0.005)


def die_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(0, signal.SIGKILL)

    _thread.start_new_thread(watch, ())  # which the job's `threading` does not list


def allow_stack_dumps() -> None:
    faulthandler.register(_STACK_DUMP_SIGNAL)


def dump_stacks(pid: int) -> None:
    os.kill(pid, _STACK_DUMP_SIGNAL)
    time.sleep(0.2)


def try_lock(path: Path) -> int | None:
    """This also fails during another's `is_locked`, so callers try again."""
    descriptor = posix.open_file(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def create_locked(path: Path) -> int:
    descriptor = posix.open_file(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False
