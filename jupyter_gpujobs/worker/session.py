"""Turning a fresh process into the notebook, as far as one job needs, and calling the function."""

import builtins
import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from .. import secrets, system
from ..analysis.observing.imports import when_imported
from ..configs.parameters import Parameters
from ..shipping import job_notices, shell
from ..shipping.definitions import loading
from ..shipping.libraries.library import ONCE_LOADED
from ..shipping.manifest import Manifest
from ..shipping.modules import finder, updates
from ..shipping.modules.owners import OwnedUnpickler
from ..shipping.values import buffers, config_values, job_globals, results
from ..store.layout import JobPaths, PayloadPaths
from ..store.records import WHOLE, AnyDict, Attempt
from . import (
    assumptions,
    axes,
    children,
    display,
    draws,
    guarding,
    interpreters,
    reporting,
    restoring,
    seeding,
    stack,
    watching,
)
from .commands import Commands
from .files import maps
from .frozen_scripts import FrozenScripts
from .reuse.kept import ReusingUnpickler
from .reuse.resetting import Process

import_output: dict[str, bytes] = {}  # what each preloaded import printed, for the jobs' logs
first_steps: list[Callable[[], object]] = []  # that a template leaves to each job


def prepare_interpreter(manifest: Manifest, payload: PayloadPaths) -> None:
    """Set up what is the same for every job, and must come before any library is imported."""
    with contextlib.suppress(OSError):  # each job says so
        os.chdir(manifest.directory or ".")
    children.print_utf8()
    resemble_kernel(manifest.path, manifest.argv)
    children.replace_main(manifest.main_file)
    finder.install(manifest, payload)


def resemble_kernel(path: list[str], argv: list[str]) -> None:
    sys.path[:] = results.first_path[:] = list(dict.fromkeys([*path, *sys.path]))
    sys.argv[:] = argv
    # As in a kernel. Lightning then knows that running the main script again is no way to start
    # more processes.
    sys.ps1 = ">>> "


@dataclass(frozen=True)
class Session:
    """One attempt, with all that its process is given."""

    manifest: Manifest
    payload: PayloadPaths
    attempt: Attempt
    paths: JobPaths

    @classmethod
    def ordered(cls, manifest: Manifest, payload: PayloadPaths, order: AnyDict) -> "Session":
        """The attempt that a keeper's order describes."""
        return cls(manifest, payload, Attempt(**order["attempt"]), JobPaths(Path(order["folder"])))

    def call(self, recorded: bool = True, process: Process | None = None) -> Any:
        """Load the function and the config, and return what the one makes of the other."""
        attempt, paths = self.attempt, self.paths
        os.environ.update(attempt.env)
        for name in (name for name in self.manifest.needed_secrets if name not in os.environ):
            raise secrets.MissingSecret(name)
        children.seed_children(attempt.seed)
        prune_signal = system.PRUNE_SIGNAL if attempt.prunable else 0
        channel = reporting.channel = reporting.Channel(attempt, paths, prune_signal, recorded)
        if self.manifest.directory:
            os.chdir(self.manifest.directory)
        job, channel.directory = channel.job, os.getcwd()
        watching.install(channel, self.manifest, self.payload)
        assumptions.use_own_port()
        interpreters.announce(self.payload, paths, attempt, channel)
        commands = Commands(FrozenScripts(self.manifest, self.payload, paths, os.getcwd()))
        shell.current = commands
        draws.reset(attempt.seed, attempt.occurrence)
        launched, store = self.payload.manifest.stat().st_mtime, str(paths.folder.parents[2])
        guarding.reset(launched, store, self.manifest.left_directory)
        maps.lay_out(self.manifest, self.payload)
        with loading.directed(in_job=True):
            function = self._load(job.config, process)
        commands.settle()
        job_globals.note_arrival()
        job_globals.note_changed(name for step in restoring.setup_done for name in step.made)
        if process:
            process.loaded()
        positional, named = Parameters(function).arguments(job.config)
        job.config.pop(WHOLE, None)
        try:
            result = function(*positional, **named)
            if inspect.iscoroutine(result):
                result = import_module("asyncio").run(result)
        except SystemExit as stop:
            if stop.code:
                raise
            result = None
            _note_early_exit(stop)
        finally:
            display.show_open_figures()
        commands.check(result)
        return result

    def _load(self, config: dict[str, Any], process: Process | None) -> Any:
        """Load the function, fill the config, and run the plan's steps on the way."""
        manifest, payload, stored = self.manifest, self.payload, self.attempt.config
        _import_libraries(manifest)
        views = buffers.views(payload.data(manifest.data), manifest.extents)
        with open(payload.function, "rb") as file:
            unpickler = (ReusingUnpickler if process else OwnedUnpickler)(file, buffers=views)
            loader = config_values.ConfigLoader(stored, payload, unpickler)
            for count in range(manifest.prelude):
                restoring.import_in_order(manifest, count)
                if step := unpickler.load():
                    keys = [key for key in (*step.swept, *step.keys) if key in stored]
                    axes.values.update(loader.load(keys))
                    if not restoring.setup_done:
                        self._begin(process)
                    restoring.run_setup(step, *([process.kept.run_setup] if process else []))
            restoring.import_in_order(manifest, manifest.prelude)
            function, named = unpickler.load(), unpickler.load()
        loading.main_namespace().update(named)
        config.update(loader.load(stored))
        if not restoring.setup_done:
            self._begin(process)
        return function

    def _begin(self, process: Process | None) -> None:
        """Do what must come after loading, and before the first line of the user's code."""
        updates.apply_again()
        restoring.apply_settings(self.manifest, ONCE_LOADED)
        restoring.watch_later_imports(self.manifest)
        seeding.seed_libraries(self.attempt.seed)
        if process:
            process.begin()


def _note_early_exit(stop: SystemExit) -> None:
    places = [each for each in traceback.walk_tb(stop.__traceback__) if stack.is_users(each[0])]
    if not stack.is_at_end(places[:1]):
        job_notices.found[
            "A job called sys.exit(0) before the end of its code. It counts as done, and its result "
            "is None."
        ] = None


def disable_keyboard() -> None:
    def refusal(name: str) -> Callable[..., NoReturn]:
        def refuse(*arguments: object, **options: object) -> NoReturn:
            raise RuntimeError(
                f"{name}() cannot be used in a job, which has no keyboard. Pass values in the "
                "config; to debug, call the failed job's debug()."
            )

        return refuse

    builtins.input, sys.breakpointhook = refusal("input"), refusal("breakpoint")
    when_imported("getpass", lambda module: setattr(module, "getpass", refusal("getpass")))
    when_imported("pdb", lambda pdb: setattr(pdb.Pdb, "set_trace", refusal("set_trace")))


def _import_libraries(manifest: Manifest) -> None:
    packages = {name.partition(".")[0] for name in manifest.imports}
    for name, output in import_output.items():
        if output and name.partition(".")[0] in packages:
            os.write(2, output)
    for name in manifest.imports:  # in the template's order, whether or not it has run
        try:
            import_module(name)
        except Exception:  # the user's own import will say so, with a line number
            continue
