"""Signals on Windows, which has none between processes: a named event stands for each."""

import _thread
import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import sys
import time
from ctypes import wintypes

from . import api

assert sys.platform == "win32"

PRUNE_SIGNAL: int = signal.SIGBREAK
_DUMP, _DUMPED = 100, 101  # no real signal has these numbers
_EVENT_ACCESS, _ONLY_ONCE = 0x100002, 8
_DUMP_PATIENCE = 5000  # milliseconds


def _name(pid: int, number: int) -> str:
    return f"gpujobs-{pid}-{int(number)}"


def _event(pid: int, number: int) -> int:
    return api.call("CreateEventW", api.private(), 0, 0, _name(pid, number))


@functools.cache
def receive_signals() -> None:
    numbers = (signal.SIGTERM, PRUNE_SIGNAL, _DUMP)
    events = (wintypes.HANDLE * len(numbers))(*(_event(os.getpid(), each) for each in numbers))
    interrupt = ctypes.pythonapi["_PyOS_SigintEvent"]()  # it ends the main thread's `time.sleep`

    def relay() -> None:
        while (at := api.kernel32.WaitForMultipleObjects(len(events), events, 0, -1)) >= 0:
            if numbers[at] == _DUMP:
                faulthandler.dump_traceback(2)
                send_signal(os.getpid(), _DUMPED)
            else:
                ctypes.cdll.ucrtbase["raise"](int(numbers[at]))
                api.call("SetEvent", interrupt)

    _thread.start_new_thread(relay, ())  # which the job's `threading` does not list


def send_signal(pid: int, number: int) -> bool:
    """Returns whether that process receives signals."""
    with contextlib.suppress(OSError):
        event = api.call("OpenEventW", _EVENT_ACCESS, 0, _name(pid, number))
        return bool(api.call("SetEvent", event) and api.call("CloseHandle", event))
    return False


@functools.cache
def allow_stack_dumps() -> None:
    """Our thread cannot run while native code holds Python's lock, but one of the system's can abort."""
    abort = (_event(os.getpid(), signal.SIGABRT), ctypes.cdll.ucrtbase["raise"], signal.SIGABRT)
    api.call("RegisterWaitForSingleObject", ctypes.byref(wintypes.HANDLE()), *abort, -1, _ONLY_ONCE)


def dump_stacks(pid: int) -> None:
    dumped = _event(pid, _DUMPED)
    if send_signal(pid, _DUMP) and api.kernel32.WaitForSingleObject(dumped, _DUMP_PATIENCE):
        send_signal(pid, signal.SIGABRT)  # on which `faulthandler` prints the stacks
        time.sleep(0.2)
    api.call("CloseHandle", dumped)
