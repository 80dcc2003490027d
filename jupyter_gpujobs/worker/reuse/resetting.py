"""Putting a process back as it was before a job, or finding that it cannot be."""

import atexit
import contextlib
import gc
import os
import re
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from ... import system
from ...analysis import generators
from ...analysis.modules.importing import is_users_import
from ...analysis.modules.origins import is_kernel_machinery, is_standard
from ...analysis.observing import imports
from ...analysis.observing.surroundings import now
from ...shipping import job_notices
from ...shipping.definitions import loading
from ...shipping.manifest import Manifest
from ...shipping.modules import updates
from ...shipping.values import buffers, job_globals, reducers
from .. import axes, lifetime, module_code, reporting, restoring, stack
from ..listening import stop_listening
from . import effects
from .caches import Caches
from .kept import Kept
from .modules import Modules
from .surroundings import ProcessState, set_variable

_COMPILERS = re.compile(r"^__(?!file__)|_\d{6,}_c\d+$")  # the globals that torch.compile adds
# The threads and processes of libraries, which wait for work and print nothing.
_HELPERS = re.compile(
    r"TMonitor|_DummyThread|InductorSubproc|resource_tracker|compile_worker|conhost"
)
_STARTS = {"subprocess.Popen", "os.system", "os.fork", "os.posix_spawn"}


class Process:
    def __init__(self, manifest: Manifest) -> None:
        self._modules = Modules(manifest)
        self.kept = Kept(self._modules)
        self._caches, self._names = Caches(self.kept), dict(loading.main_namespace())
        self._streams, self._threads = (sys.stdin, sys.stdout, sys.stderr), threading.enumerate()
        self._python_path = os.environ.get("PYTHONPATH")
        self._surroundings: ProcessState | None = None  # while a job's own code runs
        self._loggers, self._classes = effects.loggers(), dict[type, set[str]]()
        self._left = ""  # what this job has done that only a new process undoes
        self._is_importing = self._has_started = False
        self._frozen_with = 0  # modules
        imports.ImportHook(self._wants, self._around).install()
        sys.addaudithook(self._audit)
        self._register, atexit.register = atexit.register, self._register_exit_hook

    def begin(self) -> None:
        """Note how things stand, once the job is loaded and before any of the user's code runs."""
        self._surroundings, self._loggers = ProcessState(), effects.loggers()
        self._modules.note()

    def loaded(self) -> None:
        classes = set(loading.known_classes.values())
        self._classes = {cls: self._classes.get(cls) or set(vars(cls)) for cls in classes}
        self._caches.loaded()

    def _audit(self, event: str, arguments: object) -> None:
        self._has_started |= event in _STARTS

    def _register_exit_hook(self, hook: Any, /, *arguments: Any, **options: Any) -> Any:
        if self._surroundings and stack.is_users(sys._getframe(1)):
            self._left = "registered an exit hook"
        return self._register(hook, *arguments, **options)

    def _wants(self, name: str) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return bool(
            self._surroundings and is_main and not (self._is_importing or is_kernel_machinery(name))
        )

    def _around(self, spec: ModuleSpec) -> imports.Around | None:
        is_own = isinstance(spec.loader, SourceFileLoader | ExtensionFileLoader)
        return self._import if is_own else None

    @contextlib.contextmanager
    def _import(self, module: ModuleType) -> Iterator[None]:
        self._is_importing = True  # also while we look, which may import something
        try:
            yield from self._judge_import(module)
        finally:
            self._is_importing = False

    def _judge_import(self, module: ModuleType) -> Iterator[None]:
        """The next job will find the module there, so its import must neither depend on this job nor
        do anything to it."""
        start, channel, name = self._surroundings, reporting.channel, module.__name__
        assert start and channel
        is_local, around = self._modules.is_local(name), now(None)
        is_users = is_local or (is_users_import(sys._getframe()) and not is_standard(name))
        is_fit = not is_users or start.holds(with_settings=False)
        before = (ProcessState(), generators.states(), channel.uses) if is_local else None
        is_fit &= not (is_local and self._modules.changed_local())
        yield
        if before:
            has_drawn = any(
                v != before[1][k] if k in before[1] else not generators.is_fresh(k, v)
                for k, v in generators.states().items()
            )
            is_fit &= before[0].holds() and before[2] == channel.uses and not has_drawn
            self._modules.note_local()
        start.add_import(around)
        if is_users or is_users_import(sys._getframe()):
            self._modules.note_new()
        if not is_fit:
            self._left = f"imported {name} after changing its process, or that import changed it"

    def reset(self) -> bool:
        """Undo what the job did. Returns whether the process is then fit for another."""
        surroundings, self._surroundings = self._surroundings, None
        assert surroundings
        if left := self._left or self._work_left() or self._undo(surroundings):
            job_notices.found[
                f"A job {left}, so its process ended, and reuse saves nothing for such jobs."
            ] = None
            return False
        lifetime.flush()  # first: collecting a cycle may close a file beneath its buffer
        stop_listening()
        for logger, (_, handlers) in effects.loggers().items():
            level, known = self._loggers.get(logger, (30 * (logger.name == "root"), []))
            is_users = not effects.is_a_librarys(logger)
            if logger.level != level and (is_users or logger in self._loggers):
                logger.setLevel(level)
            for handler in (
                h for h in handlers if h not in known and (is_users or hasattr(h, "baseFilename"))
            ):
                logger.removeHandler(handler)
                handler.close()
        self.kept.end()
        for cls, names in self._classes.items():
            for name in vars(cls).keys() - names:
                type.__delattr__(cls, name)
        loading.used_classes.update(self._classes)
        self._clear()
        # What is left belongs to libraries. Anything that is kept has to stay within reach of the
        # collector, or a model that a later job replaces would hold its card's memory.
        if self._frozen_with != len(sys.modules) and self.kept.is_empty:
            self._frozen_with = len(sys.modules)
            lifetime.freeze()
        return True

    def _undo(self, surroundings: ProcessState) -> str:
        self._caches.end()
        if axes.paths and "jax" in sys.modules and self._modules.digests():
            sys.modules["jax"].clear_caches()  # a module's function may have traced a swept value
        axes.undo()
        module_code.undo()
        if changed := self._modules.restore():
            return f"changed {changed}"
        is_restored = surroundings.restore()
        set_variable("PYTHONPATH", self._python_path)
        return "" if is_restored else "changed a setting that does not go back"

    def _clear(self) -> None:
        main = loading.main_namespace()
        # What finalizers may need goes last.
        for name in sorted(
            main, key=lambda name: callable(main[name]) or type(main[name]) is type(sys)
        ):
            if not _COMPILERS.search(name):
                main.pop(name, None)
        main.update(self._names)
        for each in (
            job_globals.arrived,
            reducers.weak_members,
            axes.values,
            axes.paths,
            updates.applied,
            restoring.setup_done,
        ):
            each.clear()
        buffers.forget_mappings()
        gc.collect()
        sys.stdin, sys.stdout, sys.stderr = self._streams

    def _work_left(self) -> str:
        """What the job has left going, whose output would pass for the next job's."""
        threads = (each for each in threading.enumerate() if each not in self._threads)
        if any(not _HELPERS.search(f"{type(each).__name__} {each.name}") for each in threads):
            return "left a thread running"
        distributed, wandb = sys.modules.get("torch.distributed"), sys.modules.get("wandb")
        in_group = distributed and distributed.is_available() and distributed.is_initialized()
        if in_group or getattr(wandb, "run", None):
            return "left a process group or a W&B run open"
        if system.has_alarm():
            return "left an alarm set"
        # multiprocessing and loky start theirs unaudited, by a module that they import only then.
        may_have_children = self._has_started or ".popen_" in " ".join(sys.modules)
        self._has_started = False
        return "left a process running" if may_have_children and _has_others() else ""


def _has_others() -> bool:
    """Whether the keeper has any process but this one. It adopts those whose parent has ended."""
    psutil = import_module("psutil")
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            is_other = process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE
            if is_other and not _HELPERS.search(" ".join(process.cmdline())):
                return True
    return False
