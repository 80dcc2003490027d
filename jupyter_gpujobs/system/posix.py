"""What Linux and macOS share: Unix sockets, signals, file modes, the shell."""

import contextlib
import ctypes
import json
import os
import re
import select
import shlex
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from .common import CRASH, QUIET, early_exit, python_command, single_quoted

assert sys.platform != "win32"

REFUSED: dict[str, str] = {}  # by option, why it cannot be used here
_PYTHONPATH = re.compile(r"(?<![\w$])PYTHONPATH=")
# So that `python train.py | tee log` fails if the script does. 141 only means that `head` had enough.
_FIRST_FAILURE = (
    '\nfor code in "${PIPESTATUS[@]}"; do [[ $code = 0 || $code = 141 ]] || exit $code; done'
)
_SIGNAL_CAUSES: dict[int, str] = {
    signal.SIGKILL: "probably by the system's memory killer. Use less host memory, or fewer jobs",
    signal.SIGTERM: "by another process",
    signal.SIGBUS: f"full shared memory (/dev/shm), a mapped file that shrank, or {CRASH}",
    **dict.fromkeys((signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE), CRASH),
}
_fflush = ctypes.CDLL(None).fflush


# Processes


def spawn(
    module: str, argument: object, descriptors: Sequence[int] = (), **options: Any
) -> "subprocess.Popen[bytes]":
    """Start `main()` of one of our modules, where `started_with` gives the next two arguments.

    `start_new_session` keeps our interrupts from it. The options are `Popen`'s.
    """
    command = python_command(module, json.dumps([argument, descriptors]))
    return subprocess.Popen(command, pass_fds=descriptors, **QUIET | options)


def spawn_apart(
    module: str, argument: object, descriptors: Sequence[int], **options: Any
) -> "subprocess.Popen[bytes]":
    """`spawn` a process that is not our descendant. Returns the go-between that has started it.

    To interrupt or restart a kernel, Jupyter signals its group, and VS Code all its descendants.
    """
    code = "import posix, sys; posix.posix_spawn(sys.argv[1], sys.argv[1:], posix.environ)"
    command = python_command(module, json.dumps([argument, descriptors]))
    between = [sys.executable, "-I", "-S", "-c", code, *command]
    how: dict[str, Any] = QUIET | options | {"start_new_session": True}
    return subprocess.Popen(between, pass_fds=descriptors, **how)


def why_nothing_outlives_us() -> str:
    return ""


def started_with() -> tuple[Any, list[int]]:
    """In a process that `spawn` started: the argument and the descriptors."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # in case our parent ignores it
    argument, descriptors = json.loads(sys.argv[1])
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return argument, descriptors


def become_python(command: list[str]) -> NoReturn:
    """Replace this process by a new interpreter."""
    os.execv(sys.executable, command)


def after_fork(hook: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=hook)


def receive_signals() -> None:
    """Let `send_signal` reach this process, as it does by itself here."""


def send_signal(pid: int, number: int) -> None:
    os.kill(pid, number)


def has_alarm() -> bool:
    return signal.getitimer(signal.ITIMER_REAL)[0] > 0


def explain_exit(code: int) -> str:
    if code >= 0:
        return early_exit(code)
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    cause = _SIGNAL_CAUSES.get(-code)
    return f"Killed by {name}: {cause}." if cause else f"Killed by {name}."


def run_shell(
    line: str, python_path: str = "", **streams: Any
) -> "subprocess.CompletedProcess[bytes]":
    """Run a command line. `python_path` comes first in any PYTHONPATH that the line sets."""
    import shutil

    if python_path:
        line = _PYTHONPATH.sub(lambda _: f"PYTHONPATH={shlex.quote(python_path)}:", line)
    if re.search(r"(?<!\|)\|(?!\|)", line):
        line += _FIRST_FAILURE
    return subprocess.run(line, shell=True, executable=shutil.which("bash"), **streams)


def with_argument(line: str, text: str, after: str) -> str:
    """Add text to a command line so that the shell passes it on unread. `after` will follow it."""
    return single_quoted(line, text, has_escapes=True)


with_word = with_argument  # the same for `split_words`


def split_words(line: str) -> list[str]:
    return shlex.split(line)


def flush_c_streams() -> None:
    _fflush(None)


# Pipes and connections, each a file descriptor


def pipe() -> tuple[int, int]:
    """The ends to read and to write. Not a socket, on which `echo > /dev/stdout` fails."""
    return os.pipe()


def connected_pair() -> tuple[int, int]:
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return ends[0].detach(), ends[1].detach()


def wait(descriptors: Collection[int], timeout: float | None) -> list[int]:
    """Those that can be read without blocking, as soon as there are any."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    ready = poll.poll(None if timeout is None else min(max(0.0, timeout), 3600) * 1000)
    return [descriptor for descriptor, _ in ready]


@contextlib.contextmanager
def _as_socket(descriptor: int, timeout: float | None = None) -> Iterator[socket.socket]:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
    try:
        connection.settimeout(timeout)
        yield connection
    finally:
        connection.detach()


def send(
    connection: int,
    data: bytes,
    timeout: float | None = None,
    descriptors: Sequence[int] = (),
    pid: int = 0,
) -> None:
    """Send all the data, and copies of the descriptors to that process, which is at the other end."""
    with _as_socket(connection, timeout) as link:
        sent = socket.send_fds(link, [data[:1]], descriptors) if descriptors else 0
        link.sendall(data[sent:])


def receive(connection: int) -> tuple[bytes, list[int]]:
    """Wait for some data, and any descriptors with it. No data means that the peer has gone."""
    with _as_socket(connection) as link, contextlib.suppress(ConnectionError):
        return socket.recv_fds(link, 1 << 16, 8)[:2]
    return b"", []


def has_hung_up(connection: int) -> bool:
    """Whether the peer has gone, and left nothing to read."""
    if not wait([connection], 0):
        return False
    with _as_socket(connection) as link, contextlib.suppress(ConnectionError):
        return not link.recv(1, socket.MSG_PEEK)
    return True


class Listener:
    """Takes connections from this user's other processes."""

    def __init__(self, address: str = "", descriptor: int | None = None) -> None:
        """Listen at a new address, or take over from the process that did."""
        self.address = address or str(runtime_folder() / f"{os.urandom(8).hex()}.sock")
        self.descriptor = self._listen() if descriptor is None else descriptor

    def _listen(self) -> int:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen(64)
            return listener.detach()

    def accept(self) -> int:
        with _as_socket(self.descriptor) as listener:
            return listener.accept()[0].detach()

    def keep(self) -> None:
        """Keep the address from a cleaner of old files, or listen again if one has removed it."""
        if runtime_folder() and os.path.exists(self.address):
            return os.utime(self.address)
        os.dup2(new := self._listen(), self.descriptor, inheritable=False)
        os.close(new)


def remove_address(address: str) -> None:
    if Path(address).parent == runtime_folder():
        Path(address).unlink(missing_ok=True)


def connect(address: str, timeout: float) -> int | None:
    """A connection, or None if nobody listens there. Raises `TimeoutError` if nobody accepts."""
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        try:
            link.connect(address)
        except BlockingIOError:  # its backlog is full
            raise TimeoutError from None
        except (FileNotFoundError, ConnectionError):
            return None
        return link.detach()


def how_to_continue(pid: int) -> str:
    return f"If it was stopped, continue it with `kill -CONT {pid or 'PID'}`"


# Files


def open_file(path: str | Path, flags: int) -> int:
    """Open a private file of bytes, which others may meanwhile write to, or delete."""
    return os.open(path, flags, 0o600)


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    os.pwrite(descriptor, data, offset)


def replace(source: Path, target: Path) -> None:
    os.replace(source, target)


def remove(path: Path) -> None:
    """Remove the file, if there is one."""
    path.unlink(missing_ok=True)


def rename_folder(source: Path, target: Path, inside: Sequence[int]) -> None:
    """Rename it. Afterwards our descriptors of files `inside` it are good only for closing."""
    os.rename(source, target)


def is_reserved(name: str) -> bool:
    """Whether no file can have this name, though it is made of letters, digits, `.`, `-` and `_`."""
    return False


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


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


# CUDA


def cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def cuda_is_loaded() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD))
    except OSError:
        return False
