"""How a job is stopped, and how it exits."""

import _io
import _signal  # type: ignore[import-not-found]
import atexit
import contextlib
import faulthandler
import gc
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn

from .. import system
from .reporting import Pruned

# What schedulers and people send to stop a job, or to warn that they are about to.
_STOPS = {
    each
    for each in signal.Signals
    if each.name[3:] in ("TERM", "INT", "HUP", "XCPU", "USR1", "USR2")
}
_frozen_files = weakref.WeakValueDictionary[int, Any]()
_CHILD_GRACE = 5.0  # seconds for a pruned job's children to unwind


class Terminated(BaseException):
    """SIGTERM, as an exception, so that `finally` blocks can save a checkpoint."""


def _terminate(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise Terminated


def _prune(number: int, frame: object) -> NoReturn:
    stop_pruning()
    raise Pruned("Pruned by the study.")


signalled: list[int] = []  # from outside, during this job
sent: set[int] = set()  # to other processes, as papermill interrupts its kernel at the end
_own: list[int] = []  # that it is sending to itself


@dataclass(frozen=True)
class _Noting:
    """A signal's handler, which may end the training early and let the job return."""

    handler: Callable[[int, Any], object]

    def __call__(self, number: int, frame: object) -> object:
        _own.remove(number) if number in _own else signalled.append(number)
        return self.handler(number, frame)


def note_signals(is_script: bool = False) -> None:
    """From now on, fill `signalled`, whichever handlers the job's code sets. A script fills `sent`."""
    put, get, kill, send = _signal.signal, _signal.getsignal, os.kill, signal.raise_signal

    def bare(handler: object) -> object:
        return handler.handler if isinstance(handler, _Noting) else handler

    def set_handler(number: int, handler: Any) -> object:
        return bare(
            put(number, _Noting(handler) if number in _STOPS and callable(handler) else handler)
        )

    def killing(pid: int, number: int, /) -> None:
        _own.extend([number] * (pid == os.getpid() and isinstance(number and get(number), _Noting)))
        kill(pid, number)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.kill", "os.killpg"):
            sent.add(arguments[1])

    def raising(number: int, /) -> None:
        _own.extend([number] * isinstance(get(number), _Noting))
        send(number)

    _signal.signal, _signal.getsignal = set_handler, lambda number: bare(get(number))
    os.kill, signal.raise_signal = killing, raising
    if is_script:
        sys.addaudithook(audit)
    for number in (each for each in _STOPS if callable(get(each))):
        set_handler(number, get(number))


def stop_pruning() -> None:
    signal.signal(system.PRUNE_SIGNAL, signal.SIG_IGN)


def end_children() -> None:
    """Give the job's child processes a moment, then kill them: a rank may wait for ever."""
    deadline = time.monotonic() + _CHILD_GRACE
    for child in import_module("multiprocessing").active_children():
        if not child.daemon:
            child.join(max(0, deadline - time.monotonic()))
            child.kill()


def _restore_default() -> None:
    if signal.getsignal(signal.SIGTERM) is _terminate:  # Pool.terminate() relies on the default
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def prepare() -> None:
    system.after_fork(_restore_default)
    note_signals()


def begin() -> None:
    signalled.clear()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(system.PRUNE_SIGNAL, _prune)  # from a thread or child whose report was the last
    faulthandler.enable()
    system.allow_stack_dumps()


def finish(user_modules: Iterable[str]) -> None:
    """Do what Python does on exit, for the objects that this job made.

    Rejected: the interpreter's own shutdown. It also tears down every preloaded library, which with
    PyTorch takes longer than a small job does.
    """
    _restore_default()
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush_files()  # first: collecting a cycle may close a file beneath its buffer
    for module in filter(None, map(sys.modules.get, user_modules)):
        namespace = getattr(module, "__dict__", {})
        for key in [key for key, value in namespace.items() if not _finalizers_may_need(value)]:
            if not key.startswith("__"):
                namespace[key] = None
    gc.collect()
    flush()


def flush() -> None:
    _flush_files()
    flush_streams()


def flush_streams() -> None:
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    system.flush_c_streams()


def _finalizers_may_need(value: object) -> bool:
    return isinstance(value, type | type(sys) | type(finish) | str | int | float | os.PathLike)


def _flush_files() -> None:
    """Flush the files that the job opened. Preloaded objects are frozen, and so not looked at."""
    for file in (*_frozen_files.values(), *_open_files()):
        with contextlib.suppress(Exception):
            file.flush()


def _open_files() -> list[Any]:
    # Not `io.IOBase`: asking an abstract class about each type would take longer than a small job.
    objects = gc.get_objects()
    files = {cls for cls in set(map(type, objects)) if issubclass(cls, _io._IOBase)}
    return [each for each in objects if type(each) in files] if files else []


def freeze() -> None:
    """Spare every later look, and the collector, the objects that there are now."""
    _frozen_files.update({id(each): each for each in _open_files()})
    gc.freeze()
