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
from collections.abc import Callable, Iterator
from typing import Any

from ...store.copies import discard, transfer
from .. import stack
from .own import OwnFiles
from .routing import absolute, for_mode, job, mode_of, route
from .usage import unwatched

_SYSTEM = sys.modules[os.stat.__module__]
_CHECKS = ("stat", "lstat", "access")
_OTHER_READS = ("chmod", "utime", "chdir", "readlink", "listxattr", "getxattr", "setxattr")


def _opening(real: Any, path: Any, mode: str, *arguments: Any, **options: Any) -> Any:
    chosen = route(path, choose := for_mode(mode))
    try:
        return real(chosen, *arguments, **options)
    except FileNotFoundError:  # another job may just have set it aside
        if (again := route(path, choose)) == chosen:
            raise
    return real(again, *arguments, **options)


def _open(real: Any, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    return _opening(real, file, str(mode), mode, *arguments, **options)


def _os_open(real: Any, path: Any, flags: int, *arguments: Any, **options: Any) -> Any:
    return _opening(real, path, mode_of(flags), flags, *arguments, **options)


def _read(real: Any, path: Any, *arguments: Any, **options: Any) -> Any:
    return _opening(real, path, "r", *arguments, **options)


def _check(real: Any, path: Any, *arguments: Any, **options: Any) -> Any:
    if (
        job.fills
        and job.usage
        and job.rules
        and job.rules.named.guards
        and (whole := absolute(path))
    ):
        with unwatched:
            if job.usage.is_data(whole) and not job.rules.is_particular(whole):
                job.fills.look(whole)
    return _opening(real, path, "r", *arguments, **options)


def _remove(real: Any, path: Any, *arguments: Any, **options: Any) -> None:
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if is_folder != (real.__name__ in ("rmtree", "rmdir")) or (
        real.__name__ == "rmdir" and os.listdir(path)
    ):
        _read(real, path, *arguments, **options)  # which raises
    elif (chosen := route(path, OwnFiles.to_remove)) is not None:
        with unwatched if real is _REAL["rmtree"] else contextlib.nullcontext():
            real(chosen, *arguments, **options)


def _mkdir(real: Any, path: Any, *arguments: Any, **options: Any) -> None:
    caller = sys._getframe(2)
    is_indifferent = caller.f_code.co_name in ("makedirs", "mkdir") and caller.f_locals.get(
        "exist_ok"
    )
    while caller.f_back and caller.f_code.co_name in ("makedirs", "mkdir"):
        caller = caller.f_back
    is_users = stack.is_users(caller)
    must_be_new = is_users and (
        not is_indifferent or bool(job.fills and job.fills.is_filling_its_own())
    )
    real(route(path, OwnFiles.to_make_folder, must_be_new), *arguments, **options)


def _rename(real: Any, src: Any, dst: Any, **options: Any) -> None:
    source, whole = route(src, OwnFiles.to_read), absolute(src)
    if not (job.files and os.path.lexists(source)):
        return real(source, dst, **options)  # type: ignore[no-any-return]
    target = route(dst, OwnFiles.to_replace)
    with unwatched:
        if job.files.is_others(whole):  # which the other jobs must still find
            transfer(absolute(source), absolute(target), keep=True)
            return discard(whole) if job.files.to_remove(whole) else None
        try:
            return real(source, target, **options)  # type: ignore[no-any-return]
        except OSError as error:
            if error.errno != errno.EXDEV or (source is src and target is dst):
                raise
        return transfer(absolute(source), absolute(target))


def _link(real: Any, src: Any, dst: Any, *arguments: Any, **options: Any) -> None:
    source = route(src, OwnFiles.to_read) if real is _REAL["link"] else src
    real(source, route(dst, OwnFiles.to_read), *arguments, **options)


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
        | {"link": _link, "symlink": _link, "scandir": _scandir, "listdir": _listdir},
    ),
]
_REAL = {"rmtree": shutil.rmtree, "link": os.link}
_WRAPPERS = [
    (owners, name, _Redirected(real, how))
    for owners, routes in _ROUTES
    for name, how in routes.items()
    if (real := getattr(owners[0], name, None))
]


@functools.cache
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
