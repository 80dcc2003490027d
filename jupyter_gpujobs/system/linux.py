"""Processes, locks, limits and the CUDA driver on Linux."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import socket
import stat
import struct
import time
from collections.abc import Collection
from pathlib import Path

STACK_DUMP_SIGNAL = signal.SIGRTMIN + 7  # trainers already use SIGUSR1 and SIGUSR2
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# Linux's numbers. `fcntl` names them only if Python was built with recent headers, and some of
# conda-forge's builds were not.
_F_OFD_GETLK, _F_OFD_SETLK, _F_OFD_SETLKW = 36, 37, 38
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
_libc = ctypes.CDLL(None)
_prctl, _fflush = _libc.prctl, _libc.fflush


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, whatever its session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(parent: int) -> None:
    """Have this process killed when the thread that started it ends, so use a main thread."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def outlive_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 0, 0, 0, 0)


def is_busy() -> bool:
    """Whether more threads want to run, ours among them, than there are cores."""
    running = "".join(_words(Path("/proc/loadavg"))[3:4]).partition("/")[0]
    return int(running or 0) > (os.cpu_count() or 1)


def nvml_is_loaded() -> bool:
    try:
        return bool(ctypes.CDLL("libnvidia-ml.so.1", mode=os.RTLD_NOLOAD))
    except OSError:
        return False


def flush_c_streams() -> None:
    _fflush(None)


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


def signal_descendants(number: int, spare: Collection[int] = ()) -> int:
    """Signal our live descendants, except the children in `spare` and theirs. Returns how many."""
    import psutil

    count, spared = 0, set(spare)
    for process in psutil.Process().children(recursive=True):  # each comes after its parent
        with contextlib.suppress(psutil.Error):
            if process.pid in spared or (spare and process.ppid() in spared):
                spared.add(process.pid)
                continue
            process.send_signal(number)
            count += process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return count


def kill_descendants(spare: Collection[int] = ()) -> None:
    """Kill our descendants, repeatedly since they may be forking, and return once all are gone."""
    while reap() and signal_descendants(signal.SIGKILL, spare):
        time.sleep(0.005)
    reap()


def reap(statuses: dict[int, int] | None = None) -> bool:
    """Collect ended children, noting their exit codes. Returns whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if statuses is not None:
                statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def thread_names() -> list[str]:
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text().strip())
    return names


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


def try_lock(descriptor: int) -> bool:
    """Lock a file until every copy of the descriptor, in any process, is closed.

    Open-file-description locks, because `flock` cannot be tested without being taken, and a
    classic POSIX lock is not passed to children. These work on NFS too.
    """
    try:
        fcntl.fcntl(descriptor, _F_OFD_SETLK, _WHOLE_FILE)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def is_locked(descriptor: int) -> bool:
    answer = fcntl.fcntl(descriptor, _F_OFD_GETLK, _WHOLE_FILE)
    return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)


def path_of(descriptor: int) -> Path:
    """Where an open folder is by now."""
    return Path(os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(" (deleted)"))


def free_port() -> int:
    """A port that nobody is using, for `torch.distributed`. We never listen on it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def runtime_folder() -> Path:
    """This user's private folder on this host, for leases and control sockets.

    Not XDG_RUNTIME_DIR, which is removed at logout, nor TMPDIR, which differs between sessions.
    """
    folder = Path(os.environ.get("GPUJOBS_RUNTIME_DIR") or f"/tmp/gpujobs-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    info = folder.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise PermissionError(
            f"{folder} must be a folder that only you can use. Remove it, or set "
            "GPUJOBS_RUNTIME_DIR to a private folder on local disk."
        )
    return folder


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


def host_memory_limit() -> float:
    """The tightest enclosing cgroup limit, in bytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [w for folder in _cgroups("memory") for name in names for w in _words(folder / name)]
    return min((int(limit) for limit in limits if limit.isdigit()), default=float("inf"))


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


def cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def cuda_is_initialised() -> bool:
    """Whether this process has called cuInit, found without calling it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
