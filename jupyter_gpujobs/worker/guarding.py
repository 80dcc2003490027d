"""Stopping a job where a statement that runs again would harm a file, or a stale one would be read."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from ..analysis.instructions import USE_THE_VALUE
from ..analysis.modules.origins import is_installed_path
from ..store.patterns import is_inside, is_users

_WRITING = os.O_WRONLY | os.O_RDWR


class _Guard:
    launched = 0.0  # files that are older are the user's
    store = ""
    left = here = ""  # the working directories of a stored sweep and of its run elsewhere
    is_replaying = is_installed = False
    stale: dict[str, tuple[float, str]] | None = None


_guard = _Guard()


def reset(launched: float, store: str, left_directory: str) -> None:
    _guard.launched, _guard.store, _guard.stale = launched, store, None
    if left_directory:
        _guard.left, _guard.here = left_directory, os.getcwd()
        _install()


@contextlib.contextmanager
def replaying() -> Iterator[None]:
    """Meanwhile, refuse to write to or remove a file that was there at launch."""
    _install()
    _guard.is_replaying = True
    try:
        yield
    finally:
        _guard.is_replaying = False


def refuse_reading(stale: dict[str, tuple[float, str]] | None) -> None:
    if stale:
        _install()
    _guard.stale = stale


def _install() -> None:
    if not _guard.is_installed:  # a hook cannot be removed, so one serves every job of a process
        _guard.is_installed = True
        sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        flags = arguments[2]
        if flags & _WRITING:
            check_write(arguments[0])
        elif _guard.stale:
            _check_read(arguments[0])
    elif event == "os.remove":
        check_write(arguments[0])
    elif event == "os.rename":
        check_write(arguments[0])
        check_write(arguments[1])


def _found(file: Any) -> tuple[str, float]:
    with contextlib.suppress(TypeError, OSError, ValueError):  # a descriptor, a stream, or no file
        path = os.path.abspath(os.fsdecode(file))
        return path, os.path.getmtime(path)
    return "", 0.0


def check_write(file: Any) -> None:
    if _guard.left and isinstance(file, str | os.PathLike):
        whole = os.path.abspath(os.fsdecode(file))
        own = (each for each in (_guard.here, _guard.store) if not is_inside(_guard.left, each))
        is_own = any(is_inside(whole, each) for each in own) or is_installed_path(whole)
        if is_inside(whole, _guard.left) and not is_own:
            raise RuntimeError(
                f"The job was about to write {whole}, among the stored sweep's own files, since it "
                f"captured that whole path. Run it from {_guard.left}, or use a relative path."
            )
    path, time = _found(file) if _guard.is_replaying else ("", 0.0)
    is_theirs = path and time < _guard.launched and os.path.isfile(path) and is_users(path)
    if is_theirs and not (path.startswith(_guard.store) or is_installed_path(path)):
        raise RuntimeError(
            f"A statement of the notebook that each job runs again was about to overwrite or remove "
            f"{path}. Move that to a statement of its own, put %%gpu_setup at the top of its cell to "
            "allow it, or take the kernel's value with --keep NAME."
        )


def _check_read(file: Any) -> None:
    path, time = _found(file)
    saved, cause = (_guard.stale or {}).get(path, (None, ""))
    if time == saved:
        raise RuntimeError(f"The job reads {path}, which {cause}. {USE_THE_VALUE}")
