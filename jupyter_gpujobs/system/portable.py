"""What macOS and Windows do alike, where Linux has a better way. `linux` has the docstrings."""

import contextlib
import math
import os
from collections.abc import Callable
from pathlib import Path

CAN_FORK = False


def start_time(pid: int) -> int | None:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if not (psutil.POSIX and process.status() == psutil.STATUS_ZOMBIE):
            # Not `create_time()`, which on a Mac moves when the clock is corrected.
            return hash(process)
    return None


def lineage(pid: int) -> list[int]:
    import psutil

    with contextlib.suppress(psutil.Error):
        return [pid, *(parent.pid for parent in psutil.Process(pid).parents())]
    return []


def adopt_orphans() -> None:
    """Do nothing: here a `Family` finds its orphans in another way."""


def reap() -> bool:
    return False


def has_had_children() -> bool:
    return True


def has_private_pages(address: int) -> bool:
    """Say yes, since there is no telling. An array that may have changed is then sent whole."""
    return True


def follow_directory() -> Callable[[], Path]:
    """This follows a renamed folder only for as long as it is the working directory."""
    first, identity = Path.cwd(), os.stat(".")
    return lambda: Path.cwd() if os.path.samestat(os.stat("."), identity) else first


def usable_cores() -> int:
    return os.cpu_count() or 1


def host_memory_left() -> float:
    return math.inf
