"""Putting a process back as it was before a job, as far as that can be done."""

import contextlib
import gc
import os
import re
import sys
import threading
import warnings
from typing import Any

from ...analysis.modules.contents import ModuleContents
from ...analysis.modules.origins import is_installed_path
from ...shipping import job_notices, libraries
from ...shipping.definitions import loading
from ...shipping.modules import updates
from ...shipping.values import buffers, results
from .. import axes, lifetime, restoring
from ..listening import stop_listening
from .kept import Kept

_COMPILERS = re.compile(r"^__(?!file__)|_\d{6,}_c\d+$")  # the globals that torch.compile adds
# Where the settings are that shift results: in a library's compiled code, or in these modules.
_NUMERICAL = ("torch", "jax", "numpy", "decimal")
_CONFIGS = ("keras.src.backend.config", "keras.src.backend.common.global_state", "sklearn._config")


class Process:
    def __init__(self, kept: Kept) -> None:
        self.kept = kept
        self._names, self._argv = dict(loading.main_namespace()), sys.argv[:]
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._python_path = os.environ.get("PYTHONPATH")
        self._settings, self._configs = dict[str, Any](), ModuleContents()
        self._environment, self._path, self._handlers = dict(os.environ), sys.path[:], _handlers()
        kept.on_loaded = self._note

    def _note(self) -> None:
        """Note what loading and the set-up cells have made of the process, since that must stay."""
        self._environment, self._path, self._handlers = dict(os.environ), sys.path[:], _handlers()
        self._settings, self._configs = _settings(), ModuleContents()
        self._configs.add_modules(
            {name: sys.modules[name] for name in _CONFIGS if name in sys.modules}
        )

    def reset(self) -> bool:
        """Undo what the job did. Returns whether the process is then fit for another."""
        if _has_work_left() or self._changed_settings():
            return False
        self._configs.restore()
        self.kept.end()
        lifetime.flush()  # first: collecting a cycle may close a file beneath its buffer
        stop_listening()
        for logger, handler in _handlers() - self._handlers:
            if hasattr(handler, "baseFilename") or not _is_a_librarys(logger.name):
                logger.removeHandler(handler)
                handler.close()
        main = loading.main_namespace()
        # What finalizers may need goes last.
        for name in sorted(
            main, key=lambda name: callable(main[name]) or type(main[name]) is type(sys)
        ):
            if not _COMPILERS.search(name):
                main.pop(name, None)
        main.update(self._names)
        for leftover in (
            results.arrived,
            axes.values,
            axes.paths,
            updates.applied,
            restoring.setup_done,
        ):
            leftover.clear()
        buffers.forget_mappings()
        gc.collect()
        sys.stdin, sys.stdout, sys.stderr = self._streams
        sys.argv[:], sys.path[:] = self._argv, self._path
        self._restore_environment()
        if trained := self.kept.trained():
            job_notices.found[
                f"A job trained {trained}, which its process would have kept for the next. So such jobs "
                "each get a new process, and reuse saves nothing. Build the model inside the job."
            ] = None
        return not trained

    def _restore_environment(self) -> None:
        wanted = self._environment | {"PYTHONPATH": self._python_path}
        now = dict(os.environ)
        for name in {name for name, _ in now.items() ^ wanted.items()}:
            if (value := wanted.get(name)) is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def _changed_settings(self) -> bool:
        """Put the libraries' settings back, and return whether any would not go."""
        if self._has_settings():
            return False
        for name, values in self._settings.items():
            with contextlib.suppress(Exception):
                libraries.ALL[name].apply_settings(sys.modules[name], values)
        return not self._has_settings()

    def _has_settings(self) -> bool:
        now = _settings()  # some, such as a decimal context, can be compared only as text
        return all(repr(values) == repr(now[name]) for name, values in self._settings.items())


def _settings() -> dict[str, Any]:
    loaded = (name for name in _NUMERICAL if name in sys.modules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # reading a deprecated flag is not the user's doing
        return {name: libraries.ALL[name].read_settings(sys.modules[name]) for name in loaded}


def _handlers() -> set[tuple[Any, Any]]:
    if not (logging := sys.modules.get("logging")):
        return set()
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {(logger, each) for logger in loggers for each in getattr(logger, "handlers", ())}


def _is_a_librarys(logger: str) -> bool:
    return is_installed_path(
        getattr(sys.modules.get(logger.partition(".")[0]), "__file__", "") or ""
    )


def _has_work_left() -> bool:
    """Whether the job has left something that only the end of its process would finish."""
    threads = (each for each in threading.enumerate() if each is not threading.main_thread())
    pools = ("ThreadPoolExecutor", "_ExecutorManagerThread", "ExecutorManagerThread")
    is_waited_for = any(
        not (each.daemon or each.name.startswith(pools) or type(each).__name__ in pools)
        for each in threads
    )
    has_writer = any(
        "EventFile" in type(each).__name__ or "AsyncWriter" in type(each).__name__
        for each in threading.enumerate()
    )
    distributed, wandb = sys.modules.get("torch.distributed"), sys.modules.get("wandb")
    in_group = distributed and distributed.is_available() and distributed.is_initialized()
    return bool(is_waited_for or has_writer or in_group or getattr(wandb, "run", None))
