"""How a job is stopped, and how it exits."""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from importlib import import_module
from typing import NoReturn

from .. import system
from .reporting import Pruned

_CHILD_GRACE = 5.0  # seconds for a pruned job's children to unwind


class Terminated(BaseException):
    """SIGTERM, as an exception, so that `finally` blocks can save a checkpoint."""


def _terminate(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise Terminated


def _prune(number: int, frame: object) -> NoReturn:
    stop_pruning()
    raise Pruned("Pruned by the study.")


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


def begin() -> None:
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
    for name in user_modules:
        namespace = getattr(sys.modules.get(name), "__dict__", {})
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
    objects = gc.get_objects()
    files = {cls for cls in set(map(type, objects)) if issubclass(cls, io.IOBase)}
    for file in [obj for obj in objects if type(obj) in files]:
        with contextlib.suppress(Exception):
            file.flush()
