"""Importing a library in a process that is to be forked, whose children share what that leaves."""

import atexit
import contextlib
import functools
import os
import stat
import sys
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ...analysis.observing.environment import is_listing
from ...store.options import VISIBLE_DEVICES
from ...system import forking
from .. import preloading
from ..environment import CARD_VARIABLES

_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}  # Arrow's allocator, which handles fork itself
_REMOVERS = {"rmtree", "remove", "unlink", "rmdir", "TemporaryDirectory.cleanup"}
_STARTERS = {"cuInit", "cudaGetDeviceCount", "hipInit", "hipGetDeviceCount"}
_TORCH_PROBE = (
    "PYTORCH_NVML_BASED_CUDA_CHECK"  # `is_available` reads it, and asks CUDA unless it is 1
)
_probes: set[str] = set()  # the ways in which the present import has asked the driver
removals = contextlib.ExitStack()  # what this process's imports want removed when it ends
seen_variables: dict[str, str | None] = {}  # the card's variables that imports have read


def disown_removals() -> None:
    """In a forked process: leave what the parent's imports made, a temporary folder say, to it."""
    removals.pop_all()
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def load(name: str, local_modules: Collection[str] = ()) -> bool:
    """As `preloading.load`, and also refuse what would not survive a fork."""
    files, had_torch, had_driver = _open_files(), "torch" in sys.modules, forking.has_gpu_driver()
    _probes.clear()
    _audit_probes()
    with _deferring_removals(), _watching_variables():
        has_drawn = preloading.load(name, local_modules)
    # Jobs would share an open file's position, or a connection.
    if _open_files() - files or _threads_survive_fork():
        raise preloading.UnsafeImport
    # A library remembers "there is no GPU", which was true only of these cards at this moment.
    if (has_driver := forking.has_gpu_driver()) and _probes:
        raise preloading.UnsafeImport
    # Its native code may have asked too. PyTorch loads the driver without asking.
    if has_driver and not had_driver and had_torch == ("torch" in sys.modules):
        seen_variables.update({each: os.environ.get(each) for each in VISIBLE_DEVICES})
    return has_drawn


@functools.cache
def _audit_probes() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "ctypes.dlsym" and arguments[1] in _STARTERS:
            _probes.add(arguments[1])

    sys.addaudithook(audit)


@contextlib.contextmanager
def _watching_variables() -> Iterator[None]:
    environ: Any = type(os.environ)
    get = environ.__getitem__

    def watched(variables: Any, key: Any) -> Any:
        name = "" if is_listing(sys._getframe(1)) else os.fsdecode(key)
        if name == _TORCH_PROBE and os.environ.copy().get(name) != "1":
            _probes.add(name)
        if name in CARD_VARIABLES:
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


def _threads_survive_fork() -> bool:
    def others() -> int:
        return sum(name not in _FORK_SAFE_THREADS for name in forking.thread_names()) - 1

    if others():  # OpenBLAS stops its own before a fork, so try one
        if (child := forking.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return others() > 0
