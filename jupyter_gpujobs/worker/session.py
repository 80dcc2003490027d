"""Turning a fresh process into the notebook, as far as one job needs, and calling the function."""

import builtins
import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from .. import system
from ..shipping import buffers, config_values, definitions, frozen, results
from ..shipping.manifest import Manifest
from ..store.layout import JobPaths, PayloadPaths
from ..store.records import Attempt
from . import bars, children, display, lifetime, reporting
from .imports import ImportWatcher

import_output = bytearray()  # what preloaded libraries printed, which belongs in each job's log


def prepare_interpreter(manifest: Manifest, payload: PayloadPaths) -> None:
    """Set up what is the same for every job, and must come before any library is imported."""
    sys.path[:] = dict.fromkeys([*manifest.path, *sys.path])
    sys.argv[:] = manifest.argv
    # As in a kernel. Lightning then knows that running the main script again is no way to start
    # more processes.
    sys.ps1 = ">>> "
    children.replace_main(manifest)
    frozen.install(manifest, payload)


@dataclass(frozen=True)
class Session:
    """One attempt, with all that its process is given."""

    manifest: Manifest
    payload: PayloadPaths
    attempt: Attempt
    paths: JobPaths

    def command(self, module: str, *more: object) -> list[str]:
        """The command that hands this to the `main()` of that module, in a new interpreter."""
        given = (self.payload.folder, self.paths.folder, json.dumps(vars(self.attempt)))
        return system.python_command(module, *given, *more)

    @classmethod
    def from_command(cls) -> "Session":
        payload, paths = PayloadPaths(Path(sys.argv[1])), JobPaths(Path(sys.argv[2]))
        session = cls(Manifest.read(payload), payload, Attempt(**json.loads(sys.argv[3])), paths)
        prepare_interpreter(session.manifest, payload)
        return session

    def watch_imports(self) -> ImportWatcher:
        os.environ.update(self.attempt.env)
        return children.prepare_process(self.manifest, self.payload, self.attempt.seed)

    def call(self, watcher: ImportWatcher, recorded: bool = True) -> Any:
        """Load the function and the config, and return what the one makes of the other."""
        attempt, config = self.attempt, dict[str, Any]()
        job = reporting.CurrentJob(
            attempt.index, config, attempt.attempt, attempt.seed, attempt.gpu_ids, self.paths.files
        )
        prune_signal = lifetime.PRUNE_SIGNAL if attempt.prunable else 0
        reporting.channel = reporting.Channel(job, self.paths if recorded else None, prune_signal)
        bars.install(watcher, reporting.channel)
        display.install(watcher)
        if self.manifest.directory:
            os.chdir(self.manifest.directory)
        with definitions.loading(in_job=True):
            function, unpickler = _load_function(self.manifest, self.payload)
            watcher.function_is_loaded()
            config.update(config_values.unpack(attempt.config, self.payload, unpickler))
        del unpickler  # its memo would keep alive whatever the job deletes
        results.arrived.update(definitions.main_namespace())
        children.seed_libraries(watcher, attempt.seed)
        try:
            result = function(**config)
            return import_module("asyncio").run(result) if inspect.iscoroutine(result) else result
        finally:
            display.show_open_figures()


def disable_keyboard(watcher: ImportWatcher) -> None:
    def refusal(name: str) -> Callable[..., NoReturn]:
        def refuse(*arguments: object, **options: object) -> NoReturn:
            raise RuntimeError(
                f"{name}() cannot be used in a job, which has no keyboard. Pass values in the "
                "config; to debug, run `gpujobs debug NAME INDEX` in a terminal."
            )

        return refuse

    builtins.input, sys.breakpointhook = refusal("input"), refusal("breakpoint")
    watcher.when_imported("getpass", lambda module: setattr(module, "getpass", refusal("getpass")))
    watcher.when_imported("pdb", lambda pdb: setattr(pdb.Pdb, "set_trace", refusal("set_trace")))


def _load_function(manifest: Manifest, payload: PayloadPaths) -> tuple[Any, pickle.Unpickler]:
    if import_output:
        os.write(2, import_output)
    for name in manifest.imports:  # in the template's order, whether or not it has run
        try:
            import_module(name)
        except Exception:  # the user's own import will say so, with a line number
            continue
    views = buffers.views(payload.data(manifest.data), manifest.extents)
    with open(payload.function, "rb") as file:
        unpickler = pickle.Unpickler(file, buffers=views)
        function, named = unpickler.load(), unpickler.load()
    definitions.main_namespace().update(named)
    return function, unpickler
