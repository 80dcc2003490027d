"""Putting a job's own files in the way of Python's file functions.

Rejected: a working directory of links for each job, which misses absolute paths and hides new files.
"""

import _io
import builtins
import contextlib
import errno
import functools
import io
import os
import pathlib
import shutil
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ...store.copies import discard, transfer
from .. import stack
from .own import OwnFiles
from .routing import absolute, for_mode, job, mode_of, route
from .usage import unwatched

_SYSTEM = sys.modules[os.stat.__module__]
_CHECKS = ("stat", "lstat", "access")
_CHECKERS = {
    "exists",
    "lexists",
    "isdir",
    "isfile",
    "is_dir",
    "is_file",
    "stat",
    "__call__",
    "_check",
}
_MAKERS = ("makedirs", "mkdir")
_OTHER_READS = ("chmod", "utime", "readlink", "listxattr", "getxattr", "setxattr")


def _opening(real: Any, path: Any, mode: str, *arguments: Any, **options: Any) -> Any:
    chosen = route(path, choose := for_mode(mode))
    try:
        return real(chosen, *arguments, **options)
    except FileNotFoundError:  # another job may just have set it aside
        if (again := route(path, choose)) == chosen:
            raise
    return real(again, *arguments, **options)


def _open(real: Any, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    if job.files and "w" in str(mode) and (whole := absolute(file)) in job.files.missed:
        # Another job may have begun the log since this one looked.
        mode = mode.replace("w", "a") if job.files.rules.is_log(whole) else mode
    return _opening(real, file, str(mode), mode, *arguments, **options)


def _os_open(real: Any, path: Any, flags: int, *arguments: Any, **options: Any) -> Any:
    return _opening(real, path, mode_of(flags), flags, *arguments, **options)


def _read(real: Any, path: Any, *arguments: Any, **options: Any) -> Any:
    return _opening(real, path, "r", *arguments, **options)


def _check(real: Any, path: Any, *arguments: Any, **options: Any) -> Any:
    if not (job.files and job.fills and (whole := absolute(path))) or whole.startswith(
        job.files.ours
    ):
        return real(path, *arguments, **options)
    with unwatched:
        if job.files.rules.named.guards and not job.files.rules.is_particular(whole):
            job.fills.look(whole)
    found = False
    try:
        found = _opening(real, path, "r", *arguments, **options)
        return found
    finally:
        if found is False and _is_users_call(_CHECKERS):
            job.files.missed.add(whole)


def _is_users_call(between: Collection[str]) -> bool:
    """Whether the user's code called one of these functions, and not a library's."""
    caller = sys._getframe(3)
    while caller.f_back and caller.f_code.co_name in between:
        caller = caller.f_back
    with unwatched:
        return stack.is_users(caller)


def _remove(real: Any, path: Any, *arguments: Any, **options: Any) -> None:
    is_folder, name = os.path.isdir(path) and not os.path.islink(path), real.__name__
    if name == "rmtree" and not os.path.lexists(path):
        route(path, OwnFiles.to_clear)
    if is_folder != (name in ("rmtree", "rmdir")) or (name == "rmdir" and os.listdir(path)):
        _read(real, path, *arguments, **options)  # which raises
    elif (chosen := route(path, OwnFiles.to_remove)) is not None:
        with unwatched if name == "rmtree" else contextlib.nullcontext():
            real(chosen, *arguments, **options)


def _mkdir(real: Any, path: Any, *arguments: Any, **options: Any) -> None:
    caller = sys._getframe(2)
    is_indifferent = caller.f_code.co_name in _MAKERS and caller.f_locals.get("exist_ok")
    must_be_new = not is_indifferent and _is_users_call(_MAKERS)
    if chosen := route(path, OwnFiles.to_make_folder, must_be_new):
        real(chosen, *arguments, **options)
    elif not path:
        real(path)  # which raises


def _chdir(real: Any, path: Any) -> None:
    real(route(path, OwnFiles.to_enter))


def _rename(real: Any, src: Any, dst: Any, **options: Any) -> Any:
    source, whole = route(src, OwnFiles.to_read), absolute(src)
    if not (job.files and os.path.lexists(source)):
        return real(source, dst, **options)
    with unwatched:
        is_scattered = os.path.isdir(source) and job.files.has_inside(whole)
    if is_scattered:  # its files are in several places
        shutil.copytree(
            src, dst, symlinks=True, dirs_exist_ok=os.path.isdir(dst) and not os.listdir(dst)
        )
        return shutil.rmtree(src)
    target = route(dst, OwnFiles.to_replace)
    with unwatched:
        if job.files.is_others(whole):  # which the other jobs must still find
            transfer(absolute(source), absolute(target), keep=True)
            return discard(whole) if job.files.to_remove(whole) else None
        try:
            return real(source, target, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or (source is src and target is dst):
                raise
        return transfer(absolute(source), absolute(target))


def _link(real: Any, src: Any, dst: Any, *arguments: Any, **options: Any) -> None:
    taken = route(dst, OwnFiles.to_read if os.path.lexists(dst) else OwnFiles.to_replace)
    real(route(src, OwnFiles.to_read), taken, *arguments, **options)


def _symlink(real: Any, src: Any, dst: Any, *arguments: Any, **options: Any) -> None:
    target = absolute(os.path.join(os.path.dirname(absolute(dst)), os.fsdecode(src)))
    real(src, route(dst, OwnFiles.to_link, target), *arguments, **options)


def _entries(path: Any) -> "list[os.DirEntry[str]] | None":
    """Those of a folder whose files are not all where they seem to be."""
    if not (job.files and (whole := absolute(path))) or whole.startswith(job.files.ours):
        return None
    with unwatched:
        if not (others := job.files.listed(whole)) or isinstance(path, bytes):
            return None
        found, taken = list[os.DirEntry[str]](), set[str]()
        shared = os.fspath(path) if os.path.isdir(whole) else job.files.to_read(whole)
        for folder, names in (others[0], (shared, None), others[1]):
            with (
                contextlib.suppress(*([] if names is None else [OSError])),
                os.scandir(folder) as entries,
            ):
                new = [
                    e for e in entries if e.name not in taken and (names is None or e.name in names)
                ]
                found += new
                taken.update(each.name for each in new)
            taken.update(names or ())
        return found


class _Scan(contextlib.AbstractContextManager["_Scan"], Iterator[Any]):
    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _scandir(real: Any, path: Any = ".") -> Any:
    return _read(real, path) if (found := _entries(path)) is None else _Scan(found)


def _listdir(real: Any, path: Any = ".") -> Any:
    return _read(real, path) if (found := _entries(path)) is None else [each.name for each in found]


class _Redirected:
    """Stands for a built-in function, which does not become a method in a class, as a function would."""

    def __init__(self, real: Any, how: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self._real, self._route = real, how

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        is_relative = options and any(
            v is not None for k, v in options.items() if k.endswith("dir_fd")
        )
        if is_relative or unwatched.depth or not job.files:
            return self._real(*arguments, **options)
        return self._route(self._real, *arguments, **options)

    def __reduce__(self) -> str:
        return str(self._real.__name__)


_ROUTES: list[tuple[tuple[Any, ...], Any]] = [
    ((builtins, io, _io), {"open": _open}),
    ((shutil,), {"rmtree": _remove}),
    # On Windows these are compiled.
    (
        (os.path,),
        {
            n: _check
            for n in ("exists", "lexists", "isfile", "isdir")
            if not hasattr(getattr(os.path, n), "__code__")
        },
    ),
    (
        (os, _SYSTEM),
        dict.fromkeys(_CHECKS, _check)
        | dict.fromkeys(_OTHER_READS, _read)
        | dict.fromkeys(("remove", "unlink", "rmdir"), _remove)
        | {"open": _os_open, "mkdir": _mkdir, "rename": _rename, "replace": _rename}
        | {
            "link": _link,
            "symlink": _symlink,
            "chdir": _chdir,
            "scandir": _scandir,
            "listdir": _listdir,
        },
    ),
]
_WRAPPERS = [
    (owners, name, _Redirected(real, how))
    for owners, routes in _ROUTES
    for name, how in routes.items()
    if (real := getattr(owners[0], name, None))
]


def patch() -> None:
    by_id = {id(wrapper._real): wrapper for _, _, wrapper in _WRAPPERS}
    for owners, name, wrapper in _WRAPPERS:
        for owner in (each for each in owners if getattr(each, name, None) is wrapper._real):
            setattr(owner, name, wrapper)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            able.update([wrapper] * (wrapper._real in able))
    # These took the functions as they were imported.
    for module, name in (("tarfile", "bltn_open"), ("bz2", "_builtin_open")):
        if module in sys.modules:
            setattr(sys.modules[module], name, builtins.open)
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["numpy.lib._datasource"]._file_openers._file_openers[None] = builtins.open
    globber = getattr(sys.modules.get("glob"), "_StringGlobber", None)
    for cls in filter(None, (getattr(pathlib, "_NormalAccessor", None), globber)):
        for name, value in list(vars(cls).items()):
            if wrapper_ := by_id.get(id(getattr(value, "__func__", value))):
                setattr(cls, name, wrapper_)


def explain_failure(error: BaseException) -> None:
    """Have the jobs take turns if this one may have failed because a file was moved."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if job.files and frames and frames[-1].f_code is not _opening.__code__:
        with unwatched, contextlib.suppress(Exception):
            job.files.check_failure(str(error))
