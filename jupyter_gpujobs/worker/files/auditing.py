"""Hearing of each file that a job opens or runs, and of its locks and commands."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from ...analysis.modules.origins import is_installed_path
from ...shipping.modules.finder import FINDER
from ...shipping.modules.scripts import shell_scripts
from ...shipping.values.rebuilding import mapped
from .routing import absolute, job, mode_of
from .usage import FileUsage, unwatched

# Each with the operation that unlocks.
_LOCKS = {"fcntl.flock": 8, "fcntl.lockf": 8, "msvcrt.locking": 0}
observers: list[Callable[[str, bool], object]] = []  # of each path opened, and whether to write


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDITED and job.usage and not unwatched.depth:
        with unwatched:
            _AUDITED[event](job.usage, event, *arguments)


def _opened(usage: FileUsage, event: str, path: Any, mode: Any, flags: int) -> None:
    if not (whole := absolute(path)):
        return
    for observer in observers:
        observer(whole, mode_of(flags) != "r")
    if mode_of(flags) == "r":
        usage.read(whole)
    elif mode_of(flags) == "r+":
        usage.may_change(whole)
        if job.files and (whole in mapped or job.files.is_others(whole)):
            job.files.note_editing(whole)
    elif not os.path.isdir(whole):  # `tempfile` names its folder when it opens a new file
        _wrote(usage, whole, mode_of(flags) == "w")


def _ran(usage: FileUsage, event: str, code: CodeType) -> None:
    path = code.co_filename
    if path.endswith(".py") and not is_installed_path(path) and not FINDER.is_frozen(path):
        usage.ran(absolute(path))


def _compiled(usage: FileUsage, event: str, source: object, filename: object) -> None:
    usage.compiled(source)


def _wrote(usage: FileUsage, path: str, replaces: bool) -> None:
    is_missed = replaces and path != unwatched.approved  # its function was bound before ours were
    if (
        is_missed
        and job.files
        and not path.startswith(job.files.ours)
        and job.files.to_replace(path) != path
    ):
        job.files.take_turns(path)
    usage.wrote(path)


def _renamed(usage: FileUsage, event: str, source: Any, target: Any, *folders: int) -> None:
    if (whole := absolute(target)) and set(folders) <= {-1, None}:
        _wrote(usage, whole, True)


def _removed(usage: FileUsage, event: str, path: Any, folder: int | None) -> None:
    if (whole := absolute(path)) and folder in (-1, None):
        usage.wrote(whole)


def _listing(usage: FileUsage, event: str, path: Any) -> None:
    if (
        job.rules
        and (whole := absolute(path))
        and (job.rules.is_named(whole) or job.rules.is_varied(whole))
        and whole not in sys.path
    ):
        usage.listed(os.path.join(glob.escape(whole), "*"))


def _globbed(usage: FileUsage, event: str, pattern: Any, *_: Any) -> None:
    if (whole := absolute(pattern)) and glob.has_magic(whole):
        usage.listed(whole)


def _connected(usage: FileUsage, event: str, database: Any) -> None:
    if whole := absolute(database):
        usage.may_change(whole)


def _made_folder(usage: FileUsage, event: str, path: Any, *_: Any) -> None:
    for observer in observers if not os.path.isdir(path) else ():
        observer(os.path.join(absolute(path), ""), True)


def _locking(usage: FileUsage, event: str, descriptor: int, operation: int, *_: Any) -> None:
    if job.files:
        with contextlib.suppress(OSError):
            job.files.note_lock(descriptor, operation != _LOCKS[event])


def _starting(usage: FileUsage, event: str, *arguments: Any) -> None:
    command = arguments[0 if event == "os.system" else 1]
    words = [
        *map(os.fsdecode, [command] if isinstance(command, str | bytes | os.PathLike) else command)
    ]
    for path in shell_scripts(" ".join(words)):
        usage.ran(absolute(path))
    if job.files:
        is_for_a_shell = words[1:2] == ["-c"] and words[0].endswith("sh")
        job.files.check_command(
            re.sub(r'(?i)^\S*cmd\.exe /c "(.*)"$', r"\1", " ".join(words[2 * is_for_a_shell :]))
        )


_AUDITED: dict[str, Callable[..., None]] = {
    "open": _opened,
    "exec": _ran,
    "compile": _compiled,
    "os.rename": _renamed,
    "os.remove": _removed,
    "os.mkdir": _made_folder,
    "glob.glob": _globbed,
    "sqlite3.connect": _connected,
    **dict.fromkeys(("os.listdir", "os.scandir"), _listing),
    **dict.fromkeys(_LOCKS, _locking),
    **dict.fromkeys(("os.system", "subprocess.Popen"), _starting),
}
