"""Hearing of the calls that a job makes to a library, without changing what they do."""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .reporting import Channel

Listeners = tuple[list[Callable[..., object]], list[Callable[..., object]]]  # before, and after
_wrappers: weakref.WeakKeyDictionary[Callable[..., object], Listeners] = weakref.WeakKeyDictionary()


def listen(owner: Any, name: str, listener: Callable[..., object], before: bool = False) -> None:
    """Pass the arguments of each call to the listener too. Its failures never reach the job."""
    if not (function := getattr(owner, name, None)):  # another release of that library
        return
    if not (isinstance(function, FunctionType) and function in _wrappers):
        setattr(owner, name, function := _notifying(function))
    _wrappers[function][not before].append(listener)


def stop_listening() -> None:
    for first, last in list(_wrappers.values()):
        del first[:], last[:]


def _notifying(function: Callable[..., object]) -> Callable[..., object]:
    def tell(listeners: list[Callable[..., object]], arguments: Any, options: Any) -> None:
        for listener in listeners:
            try:  # noqa: SIM105 (this runs at every step of a training loop)
                listener(*arguments, **options)
            except Exception:
                pass

    @functools.wraps(function)
    def notifying(*arguments: Any, **options: Any) -> Any:
        tell(first, arguments, options)
        result = function(*arguments, **options)
        tell(last, arguments, options)
        return result

    first, last = _wrappers[notifying] = [], []
    return notifying


def is_first_process(channel: Channel) -> bool:
    """Whether this process speaks for the job: its own, or rank 0, but no loader's worker."""
    distributed, data = sys.modules.get("torch.distributed"), sys.modules.get("torch.utils.data")
    if os.getpid() == channel.pid:
        return True
    if data and data.get_worker_info():
        return False
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return os.getpid() == channel.script_pid
