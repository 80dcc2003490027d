"""What only Linux offers: forking a process that has libraries loaded, and adopting orphans."""

# Code that every system type-checks imports this, though it runs only on Linux.
# mypy: disable-error-code="attr-defined"

import contextlib
import ctypes
import functools
import json
import os
import signal
import time
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from .common import python_command

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    _libc().prctl(option, value, 0, 0, 0)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of threads, which we have found harmless
        return int(os.fork())


def start_again(
    module: str, argument: object, descriptors: list[int], env: dict[str, str]
) -> NoReturn:
    """Replace this process by what `spawn` would start."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    command = python_command(module, json.dumps([argument, descriptors]))
    os.execve(command[0], command, env)


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def start_session() -> None:
    os.setsid()


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, whatever its session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(parent: int) -> None:
    """Have this process killed when the thread that started it ends, so use a main thread."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def outlive_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 0)


def inherited() -> object:
    """What a child has from this process beyond its variables and folder: limits, priority and so on."""
    status = Path("/proc/self/status").read_text().splitlines()
    lines = [each for each in status if each.startswith(("Umask", "Uid", "Gid", "Groups"))]
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    return lines, Path("/proc/self/limits").read_text(), priority, os.sched_getaffinity(0)


def is_busy() -> bool:
    """Whether more threads want to run, ours among them, than there are cores."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        running = Path("/proc/loadavg").read_text().split()[3].partition("/")[0]
        return int(running) > (os.cpu_count() or 1)
    return False


def has_gpu_driver() -> bool:
    """Whether this process has loaded CUDA's or HIP's library."""
    return _has_loaded("libcuda.so", "libamdhip64")


def has_gpu_monitor() -> bool:
    return _has_loaded("libnvidia-ml.so", "libamd_smi")


def _has_loaded(*libraries: str) -> bool:
    mapped = Path("/proc/self/maps").read_bytes()
    return any(f"/{name}".encode() in mapped for name in libraries)


def has_group(leader: int) -> bool:
    """Whether any process is left of the group that this one began."""
    with contextlib.suppress(OSError):
        os.killpg(leader, 0)
        return True
    return False


def ignore_interrupts(ignored: bool) -> None:
    """By the signal mask, which a library that is imported meanwhile does not look at."""
    signal.pthread_sigmask(signal.SIG_BLOCK if ignored else signal.SIG_UNBLOCK, [signal.SIGINT])


def thread_names() -> list[str]:
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text().strip())
    return names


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


class Descendants:
    """The `Family` of our only child. It needs `adopt_orphans`.

    Rejected: the child's process group, which misses a descendant that starts its own session.
    """

    def __init__(self, pid: int) -> None:
        self.pid, self._exit_codes = pid, dict[int, int]()

    def exit_code(self) -> int | None:
        is_alive = self.is_alive()
        return self._exit_codes.get(self.pid, None if is_alive else 0)

    def is_alive(self) -> bool:
        return reap(self._exit_codes)

    def terminate(self) -> None:
        signal_descendants(signal.SIGTERM)

    def kill(self) -> None:
        kill_descendants()


class SignalPipe:
    """Turns SIGCHLD and SIGTERM into bytes on a pipe."""

    def __init__(self) -> None:
        self._numbers = (signal.SIGCHLD, signal.SIGTERM)
        self.descriptor, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in self._numbers:
            signal.signal(number, lambda *_: None)

    def fork(self) -> int:
        """Fork a child that dies with us, in a process group of its own, so that it cannot signal us.

        The signals are blocked meanwhile, or a child that is stopped at once would lose its SIGTERM.
        """
        parent = os.getpid()
        signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        try:
            if (child := int(os.fork())) == 0:
                signal.set_wakeup_fd(-1)
                for number in self._numbers:
                    signal.signal(number, signal.SIG_DFL)
                os.close(self.descriptor)
                os.close(self._writer)
                die_with_parent(parent)
                os.setpgid(0, 0)
            return child
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._numbers)
