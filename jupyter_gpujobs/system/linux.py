"""Processes, locks and limits on Linux."""

import errno
import faulthandler
import fcntl
import os
import signal
import struct
import sys
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from . import forking, posix
from .common import Family
from .forking import adopt_orphans as adopt_orphans
from .forking import die_with_parent as die_with_parent

assert sys.platform == "linux"

CAN_FORK = True
MAY_HIDE_CARDS = True  # CUDA can work where NVML does not
_STACK_DUMP_SIGNAL = signal.SIGRTMIN + 7  # trainers already use SIGUSR1 and SIGUSR2
PRUNE_SIGNAL: int = _STACK_DUMP_SIGNAL + 1
# Linux's numbers. Python names them only if it was built with recent headers, and some of
# conda-forge's builds were not.
_O_PATH = 0o10000000
_F_OFD_GETLK, _F_OFD_SETLK, _F_OFD_SETLKW = 36, 37, 38
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def start_family(
    module: str, argument: object, descriptors: Sequence[int], **options: Any
) -> Family:
    """`spawn` our only child, such that its descendants can be found."""
    adopt_orphans()
    process = posix.spawn(module, argument, descriptors, start_new_session=True, **options)
    process.returncode = 0  # or `subprocess` would collect it behind our back
    return forking.Descendants(process.pid)


def kill_strays(parent: int | None, spare: Collection[int]) -> None:
    """Kill what is left of that dead descendant's families. `spare` has our other descendants."""
    forking.kill_descendants(spare)


def reap() -> bool:
    """Collect the orphans that have ended. Returns whether any may be left."""
    return forking.reap()


def has_had_children() -> bool:
    """Whether this process may have started another that did any work."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return any(os.times()[2:4])
    return True


def allow_stack_dumps() -> None:
    faulthandler.register(_STACK_DUMP_SIGNAL)


def dump_stacks(pid: int) -> None:
    """Have a process that allows it print where its threads are."""
    os.kill(pid, _STACK_DUMP_SIGNAL)
    time.sleep(0.2)


def _stat_fields(pid: int) -> list[bytes]:
    """A live process's status fields, from its state on; none if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return []
    return [] if fields[:1] in ([b"Z"], [b"X"]) else fields


def start_time(pid: int) -> int | None:
    """When a live process started. With its pid, this identifies it even after pids wrap round."""
    fields = _stat_fields(pid)
    return int(fields[19]) if fields else None


def lineage(pid: int) -> list[int]:
    """The process and its ancestors. Empty if there is no such process here."""
    found = []
    while pid and (fields := _stat_fields(pid)):
        found.append(pid)
        pid = int(fields[1])
    return found


def has_private_pages(address: int) -> bool:
    """Whether this process has written to the copy-on-write mapping at that address."""
    inside = False
    with open("/proc/self/smaps", "rb") as file:
        for first, *rest in map(bytes.split, file):
            if not first.endswith(b":"):
                start, end = (int(bound, 16) for bound in first.split(b"-"))
                inside = start <= address < end
            elif inside and first in (b"Anonymous:", b"Swap:") and int(rest[0]):
                return True
    return False


def try_lock(path: Path) -> int | None:
    """Lock the file, made if need be, until every copy of the descriptor in any process is closed.

    Open-file-description locks, because `flock` cannot be tested without being taken, and a
    classic POSIX lock is not passed to children. These work on NFS too.
    """
    descriptor = posix.open_file(path, os.O_RDWR | os.O_CREAT)
    try:
        fcntl.fcntl(descriptor, _F_OFD_SETLK, _WHOLE_FILE)
    except OSError as error:
        os.close(descriptor)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return None
        raise
    return descriptor


def create_locked(path: Path) -> int:
    """Make a new file that is locked in the same way, and that others may still append to."""
    descriptor = posix.open_file(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    fcntl.fcntl(descriptor, _F_OFD_SETLKW, _WHOLE_FILE)
    return descriptor


def is_locked(descriptor: int) -> bool:
    answer = fcntl.fcntl(descriptor, _F_OFD_GETLK, _WHOLE_FILE)
    return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)


def follow_directory() -> Callable[[], Path]:
    """Give a function that tells where the present working directory is by then."""
    link = f"/proc/self/fd/{os.open('.', _O_PATH)}"
    return lambda: Path(os.readlink(link).removesuffix(" (deleted)"))


def usable_cores() -> int:
    """The cores that both the affinity mask and every enclosing cgroup quota allow."""
    cores = float(len(os.sched_getaffinity(0)))
    for folder in _cgroups("cpu"):
        limit = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(limit) == 2 and limit[0].isdigit():
            cores = min(cores, int(limit[0]) / int(limit[1]))
    return max(1, int(cores))


def host_memory_left() -> float:
    """The bytes that each enclosing cgroup still allows. Cached files give way, so do not count."""
    left = float("inf")
    for folder in _cgroups("memory"):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        used = _words(folder / "memory.current") or _words(folder / "memory.usage_in_bytes")
        if limit and limit[0].isdigit() and used:
            words = _words(folder / "memory.stat")
            stat = dict(zip(words[::2], map(int, words[1::2]), strict=False))
            names = ("active_file", "inactive_file")
            cached = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in names)
            left = min(left, int(limit[0]) - int(used[0]) + cached)
    return left


def _cgroups(controller: str) -> list[Path]:
    folders = []
    for line in _words(Path("/proc/self/cgroup")):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            folders += [Path("/sys/fs/cgroup", controllers, p) for p in (own, *own.parents)]
    return folders


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
