"""Files and locks on Windows, where an open file is in the way unless it was opened not to be.

A file is locked while it is open for writing, which a handle passes on to other processes.
Rejected: `msvcrt.locking`, whose lock ends with the process that took it.
"""

import contextlib
import errno
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import api

assert sys.platform == "win32"

_SHARE_READ_AND_DELETE, _SHARE_ALL = 5, 7
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
# The system itself then appends, so that two processes cannot overwrite each other.
_APPEND_ONLY = 0x100084
_SHARING_VIOLATION = 32
_PATIENCE = 5.0  # seconds for a reader, or a virus scanner, to close a file


def _open(path: str | Path, flags: int, sharing: int) -> int:
    access = api.GENERIC_WRITE if flags & os.O_WRONLY else api.GENERIC_READ
    if flags & os.O_RDWR:
        access |= api.GENERIC_WRITE
    elif flags & os.O_APPEND:
        access, flags = _APPEND_ONLY, flags & ~os.O_APPEND
    how = (
        _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS if flags & os.O_CREAT else _OPEN_EXISTING
    )
    try:
        handle = api.call("CreateFileW", str(path), access, sharing, None, how, 0, None)
    except OSError as error:
        error.filename = str(path)
        raise
    return api.descriptor_of(handle, flags & os.O_APPEND)


def open_file(path: str | Path, flags: int) -> int:
    return _open(path, flags, _SHARE_ALL)


def try_lock(path: Path) -> int | None:
    """This also fails during another's `is_locked`, so callers try again."""
    try:
        return _open(path, os.O_RDWR | os.O_CREAT, _SHARE_READ_AND_DELETE)
    except OSError as error:
        if error.winerror == _SHARING_VIOLATION:
            return None
        raise


def create_locked(path: Path) -> int:
    return open_file(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)


def is_locked(descriptor: int) -> bool:
    how = (api.GENERIC_READ, _SHARE_READ_AND_DELETE, 0)
    try:
        api.call("CloseHandle", api.call("ReOpenFile", api.handle_of(descriptor), *how))
    except OSError as error:
        return error.winerror == _SHARING_VIOLATION  # otherwise, it has been deleted
    return False


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    os.write(descriptor, data)


def _patiently(change: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            change()
            return
        time.sleep(0.02)
    try:
        change()
    except PermissionError as error:
        why = "another program has a file there open; close it"
        raise OSError(errno.EBUSY, why, error.filename) from error


def replace(source: Path, target: Path) -> None:
    _patiently(lambda: os.replace(source, target))


def remove(path: Path) -> None:
    _patiently(lambda: path.unlink(missing_ok=True))


def rename_folder(source: Path, target: Path, inside: Sequence[int]) -> None:
    """This lets go of our locks in it. If another process takes one, that stops the renaming."""
    with open(os.devnull, "rb") as nothing:
        for descriptor in inside:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _patiently(lambda: os.rename(source, target))


def is_reserved(name: str) -> bool:
    return bool(re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.", name, re.IGNORECASE))


def make_private_folder(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        api.call("CreateDirectoryW", str(folder), api.private())


def runtime_folder() -> Path:
    """Not TEMP, which differs between sessions."""
    local = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local"
    folder = Path(os.environ.get("GPUJOBS_RUNTIME_DIR") or Path(local, "gpujobs"))
    if not folder.is_dir():
        make_private_folder(folder)
    return folder
