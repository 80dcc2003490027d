"""Processes on Windows. A Job Object holds a job's descendants, and ends them when it is closed."""

import contextlib
import ctypes
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from ctypes import wintypes
from typing import Any, NoReturn

from ..common import CRASH, QUIET, Family, early_exit, python_command, single_quoted
from ..portable import lineage
from . import api, signals

assert sys.platform == "win32"

REFUSED = {"cluster": "is not available on Windows. Start Jupyter inside WSL2, or on the cluster"}
MAY_HIDE_CARDS = True
_PROCESS_LIST, _EXTENDED_LIMITS, _SET_QUOTA_AND_TERMINATE = 3, 9, 0x101
_NO_CRASH_DIALOG, _BREAKAWAY, _SILENT_BREAKAWAY, _KILL_ON_CLOSE = 0x400, 0x800, 0x1000, 0x2000
_LIMIT_WORDS, _FLAGS_AT = 36, 4  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, as 32-bit words
_MEMORY = (
    "the system ran out of memory. Use less host memory or fewer jobs, or a larger paging file"
)
_LIBRARY = "a DLL is missing, or is of the wrong version. Check the libraries that the job imports"
_EXIT_CAUSES = {
    0xC0000005: f"an access violation, which is {CRASH}",
    0xC0000006: "a mapped file could not be read. Check its disk",
    0xC000001D: f"an illegal instruction, which is {CRASH}",
    0xC00000FD: "a stack overflow. Look for a recursion that does not end",
    0xC000013A: "Ctrl-C, or its console was closed",
    0xC0000374: f"a damaged heap, which is {CRASH}",
    0xC0000409: f"an abort, which is {CRASH}",
    **dict.fromkeys((0xC0000017, 0xC000012D), _MEMORY),
    **dict.fromkeys((0xC0000135, 0xC0000139, 0xC0000142), _LIBRARY),
}


def _start(
    command: list[str], handles: list[int], options: dict[str, Any]
) -> "subprocess.Popen[bytes]":
    env = {name.upper(): text for name, text in options.pop("env", os.environ).items()}
    # It gets a console that nobody sees, which its descendants share, and which our Ctrl-C misses.
    if options.pop("start_new_session", False):
        options["creationflags"] = options.get("creationflags", 0) | subprocess.CREATE_NO_WINDOW
    # A virtual environment's python.exe only starts the real one, which would get no handles.
    env |= {} if _real_python() == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable}
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    try:
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        command = [_real_python(), *command[1:]]
        return subprocess.Popen(command, env=env, startupinfo=inherited, **QUIET | options)
    finally:
        for handle in handles:
            os.set_handle_inheritable(handle, False)


def _real_python() -> str:
    return str(getattr(sys, "_base_executable", sys.executable))


def spawn(
    module: str, argument: object, descriptors: Sequence[int] = (), **options: Any
) -> "subprocess.Popen[bytes]":
    handles = list(map(api.handle_of, descriptors))
    return _start(python_command(module, json.dumps([argument, handles])), handles, options)


def spawn_apart(
    module: str, argument: object, descriptors: Sequence[int], **options: Any
) -> "subprocess.Popen[bytes]":
    handles = list(map(api.handle_of, descriptors))
    command = python_command(module, json.dumps([argument, handles]))
    code = (
        "import os, subprocess, sys; os.environ['__PYVENV_LAUNCHER__'] = sys.argv[1]; "
        "subprocess.Popen(sys.argv[2:], close_fds=False, stdin=0, stdout=1, stderr=2)"
    )
    between = ["", "-I", "-S", "-c", code, sys.executable, _real_python(), *command[1:]]
    if _own_limits() & _BREAKAWAY:
        options["creationflags"] = subprocess.CREATE_BREAKAWAY_FROM_JOB
    return _start(between, handles, options | {"start_new_session": True})


def _own_limits() -> int:
    limits = (wintypes.DWORD * _LIMIT_WORDS)()
    with contextlib.suppress(OSError):  # we are in no Job Object
        size = ctypes.sizeof(limits)
        api.call("QueryInformationJobObject", None, _EXTENDED_LIMITS, limits, size, None)
    return int(limits[_FLAGS_AT])


def why_nothing_outlives_us() -> str:
    if _own_limits() & (_KILL_ON_CLOSE | _BREAKAWAY | _SILENT_BREAKAWAY) == _KILL_ON_CLOSE:
        return "the program that started this Python ends all of its descendants when it closes"
    return ""


def started_with() -> tuple[Any, list[int]]:
    argument, handles = json.loads(sys.argv[1])
    return argument, list(map(api.descriptor_of, handles))


def become_python(command: list[str]) -> NoReturn:
    """Wait for it instead: here `os.execv` would tell our parent at once that we have succeeded."""
    code = subprocess.call(command, executable=sys.executable)
    os._exit(ctypes.c_int32(code).value)


class _JobObject:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        """Take in a Python that has only just started, and so has no children yet."""
        self._process, self.pid = process, process.pid
        self._handle = api.call("CreateJobObjectW", None, None)
        limits = (wintypes.DWORD * _LIMIT_WORDS)()
        limits[_FLAGS_AT] = _KILL_ON_CLOSE | _NO_CRASH_DIALOG
        size = ctypes.sizeof(limits)
        api.call("SetInformationJobObject", self._handle, _EXTENDED_LIMITS, limits, size)
        child = api.call("OpenProcess", _SET_QUOTA_AND_TERMINATE, 0, self.pid)
        api.call("AssignProcessToJobObject", self._handle, child)
        api.call("CloseHandle", child)

    def exit_code(self) -> int | None:
        return self._process.poll()

    def is_alive(self) -> bool:
        return self.exit_code() is None or bool(self._members())

    def terminate(self) -> None:
        """Those that take no signal are ended, as SIGTERM would, unless one that does is below them."""
        members = self._members()
        told = [pid for pid in members if signals.send_signal(pid, signal.SIGTERM)]
        spared = {above for pid in told for above in lineage(pid)} if members != told else {*told}
        for pid in set(members) - spared:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM)

    def kill(self) -> None:
        while self.is_alive():
            api.call("TerminateJobObject", self._handle, 1)
            time.sleep(0.005)
        api.call("CloseHandle", self._handle)

    def _members(self) -> list[int]:
        words = (ctypes.c_uint64 * 16384)()  # two counts in the first, and then the pids
        size = ctypes.sizeof(words)
        with contextlib.suppress(OSError):  # there are more, and these are some of them
            api.call("QueryInformationJobObject", self._handle, _PROCESS_LIST, words, size, None)
        return list(words[1 : 1 + (words[0] >> 32)])


def start_family(
    module: str, argument: object, descriptors: Sequence[int], **options: Any
) -> Family:
    return _JobObject(spawn(module, argument, descriptors, **options))


def kill_strays(parent: int | None, spare: Collection[int]) -> None:
    """Do nothing: its Job Objects closed as it died."""


def die_with_parent(parent: int) -> None:
    """Do nothing, for the same reason."""


def after_fork(hook: Callable[[], None]) -> None:
    """Do nothing: there is no fork."""


def has_alarm() -> bool:
    return False


def explain_exit(code: int) -> str:
    if code == 3:
        return f"{early_exit(code)} That is also the code of an abort, which is {CRASH}."
    if code < 0x80000000:
        return early_exit(code)
    return f"The job's process ended with code 0x{code:X}: {_EXIT_CAUSES.get(code, CRASH)}."


def how_to_continue(pid: int) -> str:
    return f"If its process{f', {pid},' if pid else ''} is suspended, resume it in Resource Monitor"


def run_shell(
    line: str, python_path: str = "", **streams: Any
) -> "subprocess.CompletedProcess[bytes]":
    """In cmd.exe, as IPython does. A Python there must print UTF-8, which is how logs are read."""
    if python_path:
        line = re.sub(r"(?i)(?<![\w%])PYTHONPATH=", lambda _: f"PYTHONPATH={python_path};", line)
    env = {"PYTHONIOENCODING": "utf-8", **os.environ}
    return subprocess.run(line, shell=True, env=env, **streams)


def with_argument(line: str, text: str, after: str) -> str:
    """Inside quotes cmd.exe reads only `%`, and the program takes `""` for a quote.

    Nothing escapes `%`, so it gets a quote on each side: no variable's name has one.
    """
    if "\n" in text or "\r" in text:
        raise ValueError(
            f"cmd.exe cannot pass on the line break in {text!r:.60}. Use subprocess.run."
        )
    if not (is_open := line.count('"') % 2):  # a backslash would escape our quote
        start = line.rstrip("\\")
        text, line = line[len(start) :] + text, start[:-1] if start.endswith('"') else f'{start}"'
    ends = '"|$' if not is_open or after.startswith('"') else '"'
    text = re.sub(rf"(\\*)({ends})", lambda found: found[1] * 2 + found[2] * 2, text)
    return line + re.sub(r"(\\*)%", r'\1\1"%"', text) + '"' * (not is_open)


def with_word(line: str, text: str, after: str) -> str:
    return single_quoted(line, text, has_escapes=False)


def split_words(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = ""  # a backslash is part of a path
    return list(words)


def flush_c_streams() -> None:
    ctypes.cdll.ucrtbase.fflush(None)


def cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll")


def cuda_is_loaded() -> bool:
    return bool(api.kernel32.GetModuleHandleW("nvcuda.dll"))
