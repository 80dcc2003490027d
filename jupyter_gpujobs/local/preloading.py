"""Importing a library ahead of the jobs, and telling whether they could notice that."""

import atexit
import contextlib
import gc
import os
import stat
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from typing import Any

from .. import system
from ..worker import session
from .environment import CARD_VARIABLES

_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}  # Arrow's allocator, which handles fork itself
_REMOVERS = {"rmtree", "remove", "unlink", "rmdir", "TemporaryDirectory.cleanup"}
removals = contextlib.ExitStack()  # what this process's imports want removed when it ends
seen_variables: dict[str, str | None] = {}  # the card's variables that imports have read


class UnsafeImport(Exception):
    """An import has changed this process in a way that jobs must not inherit."""


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of threads that `load` found harmless
        return os.fork()


def disown_removals() -> None:
    """In a forked process: leave what the parent's imports made, a temporary folder say, to it."""
    removals.pop_all()
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


@contextlib.contextmanager
def batch() -> Iterator[None]:
    gc.disable()  # nothing here is garbage, and looking for it is a tenth of an import
    yield
    gc.freeze()  # a job's collector then leaves these pages shared
    gc.enable()


def load(name: str, local_modules: Collection[str] = ()) -> bool:
    """Import it, or raise `UnsafeImport`. Returns whether that drew random numbers."""
    files, generators = _open_files(), _generator_states()
    absent = [module for module in local_modules if module not in sys.modules]
    try:
        with _capturing_output(name), _deferring_removals(), _watching_variables():
            import_module(name)
    except BaseException as error:  # the job will raise it, with a traceback
        raise UnsafeImport from error
    ran_user_code = any(module in sys.modules for module in absent)
    opened_files = _open_files() - files  # jobs would share a position, or a connection
    if ran_user_code or opened_files or system.cuda_is_initialised() or _threads_survive_fork():
        raise UnsafeImport
    return any(_generator_states()[key] != value for key, value in generators.items())


@contextlib.contextmanager
def _watching_variables() -> Iterator[None]:
    environ: Any = type(os.environ)
    get = environ.__getitem__

    def watched(variables: Any, key: Any) -> Any:
        is_listing = sys._getframe(1).f_code.co_name in ("__iter__", "copy")  # as tqdm's search is
        if not is_listing and (name := os.fsdecode(key)) in CARD_VARIABLES:
            seen_variables[name] = None
            with contextlib.suppress(KeyError):
                seen_variables[name] = get(os.environ, name)
        return get(variables, key)

    environ.__getitem__ = watched
    try:
        yield
    finally:
        environ.__getitem__ = get


@contextlib.contextmanager
def _capturing_output(name: str) -> Iterator[None]:
    import tempfile  # slow, and a sweep with nothing to preload never gets here

    saved = os.dup(2)
    with tempfile.TemporaryFile() as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            system.flush_c_streams()
            for descriptor in (1, 2):
                os.dup2(saved, descriptor)
            os.close(saved)
        file.seek(0)
        session.import_output[name] = file.read()


@contextlib.contextmanager
def _deferring_removals() -> Iterator[None]:
    """Run a library's file-removing exit hooks when the template ends, not when each job does."""
    register, template = atexit.register, os.getpid()

    def remove(hook: Callable[..., object], arguments: Any, options: Any) -> None:
        with contextlib.suppress(Exception):
            hook(*arguments, **options)

    def register_or_defer(hook: Any, /, *arguments: Any, **options: Any) -> Any:
        if os.getpid() != template or getattr(hook, "__qualname__", "") not in _REMOVERS:
            return register(hook, *arguments, **options)
        removals.callback(remove, hook, arguments, options)
        return hook

    atexit.register = register_or_defer
    try:
        yield
    finally:
        atexit.register = register


def _open_files() -> set[int]:
    """The descriptors of open files and sockets. Devices such as /dev/urandom are safe to share."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own
            if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFSOCK):
                found.add(descriptor)
    return found


def _generator_states() -> dict[str, object]:
    states = {}
    if random := sys.modules.get("random"):
        states["random"] = random.getstate()
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = repr(numpy.get_state()[2:])
    return states


def _threads_survive_fork() -> bool:
    def others() -> int:
        return sum(name not in _FORK_SAFE_THREADS for name in system.thread_names()) - 1

    if others():  # OpenBLAS stops its own before a fork, so try one
        if (child := fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return others() > 0
