"""A template: imports a job's installed libraries once, never runs user code, and forks.

Rejected: forking the kernel, which fails once it has used CUDA and copies locks held by its threads.
Rejected: reusing a worker, where one job's leak or broken context ruins the next.
Rejected: preloading what earlier jobs imported, which makes a result depend on the jobs before it.
"""

import atexit
import contextlib
import gc
import json
import os
import socket
import stat
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import system
from ..shipping.manifest import Manifest
from ..store.diagnostics import log_diagnostic
from ..store.layout import PayloadPaths
from ..store.records import Record
from ..worker import session
from . import keeper

_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}  # Arrow's allocator, which handles fork itself
_REMOVERS = {"rmtree", "remove", "unlink", "rmdir", "TemporaryDirectory.cleanup"}
_removals = contextlib.ExitStack()


class _UnsafeImport(Exception):
    """An import has changed this process in a way that jobs must not inherit."""


def main() -> None:
    options = json.loads(sys.argv[1])
    system.die_with_parent(options["parent"])
    environment = dict(os.environ)
    link = socket.socket(fileno=options["link"])
    payload = PayloadPaths(Path(options["payload"]))
    manifest = Manifest.read(payload)
    with contextlib.suppress(OSError):  # each job says so
        os.chdir(manifest.directory or ".")
    session.prepare_interpreter(manifest, payload)
    try:
        with _removals:
            _preload(manifest, options)
            _serve(link, manifest, payload, options)
    except _UnsafeImport as unsafe:
        # An import cannot be undone, so start again without it. Requests wait in the socket.
        options["banned"].append(unsafe.args[0])
        command = system.python_command("local.template", json.dumps(options))
        os.execve(command[0], command, environment)
    atexit._run_exitfuncs()
    os._exit(0)


def _serve(link: socket.socket, manifest: Manifest, payload: PayloadPaths, options: Record) -> None:
    while True:
        request, descriptors, _, _ = socket.recv_fds(link, 1, 1)
        system.reap()
        if not request:
            return
        if _fork() == 0:
            try:
                link.close()
                keeper.serve(descriptors[0], manifest, payload, options)
                os._exit(0)
            except BaseException:
                log_diagnostic(f"A keeper crashed: {traceback.format_exc()}")
            finally:
                os._exit(1)
        else:
            os.close(descriptors[0])


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of threads that `_preload` found harmless
        return os.fork()


def _preload(manifest: Manifest, options: Record) -> None:
    gc.disable()  # nothing here is garbage, and looking for it is a tenth of an import
    if options["preload"]:
        later = [] if manifest.sets_environment else manifest.likely_imports
        for name in manifest.imports:
            _import(name, f"needed {name.partition('.')[0]}", manifest, options["banned"])
        for name in later:
            package = name.partition(".")[0]
            if f"needed {package}" not in options["banned"]:
                state = _generator_states()
                _import(name, f"later {package}", manifest, options["banned"])
                # In a job this import would come after seeding, and so shift the numbers drawn.
                if any(_generator_states()[key] != value for key, value in state.items()):
                    raise _UnsafeImport(f"later {package}")
    gc.freeze()  # a job's collector then leaves these pages shared
    gc.enable()


def _import(name: str, ban: str, manifest: Manifest, banned: list[str]) -> None:
    if name in sys.modules or ban in banned:
        return
    files = _open_files()
    try:
        with _capturing_output(), _deferring_removals():
            import_module(name)
    except BaseException as error:  # the job will raise it, with a traceback
        raise _UnsafeImport(ban) from error
    ran_user_code = any(module in sys.modules for module in manifest.modules)
    opened_files = _open_files() - files  # jobs would share a position, or a connection
    if ran_user_code or opened_files or system.cuda_is_initialised() or _threads_survive_fork():
        raise _UnsafeImport(ban)


@contextlib.contextmanager
def _capturing_output() -> Iterator[None]:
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
        session.import_output += file.read()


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
        _removals.callback(remove, hook, arguments, options)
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
        if (child := _fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return others() > 0
