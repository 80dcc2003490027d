"""Hearing of the calls that a job makes to a library, without changing what they do."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from .reporting import Channel


def listen(owner: Any, name: str, listener: Callable[..., object], before: bool = False) -> None:
    """Pass the arguments of each call to the listener too. Its failures never reach the job."""
    if not (function := getattr(owner, name, None)):  # another release of that library
        return

    @functools.wraps(function)
    def notifying(*arguments: Any, **options: Any) -> Any:
        result = None if before else function(*arguments, **options)
        try:  # noqa: SIM105 (this runs at every step of a training loop)
            listener(*arguments, **options)
        except Exception:
            pass
        return function(*arguments, **options) if before else result

    setattr(owner, name, notifying)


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
