"""Giving a job, or its spawned child, what the notebook did to modules, and the steps of its plan."""

import base64
import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ..analysis import generators
from ..analysis.instructions import alias
from ..analysis.observing.imports import when_imported
from ..shipping import libraries, settings
from ..shipping.definitions import loading
from ..shipping.manifest import Manifest
from ..shipping.modules import updates
from ..shipping.modules.owners import OwnedUnpickler
from ..shipping.steps import SetupStep
from . import axes, draws, guarding

setup_done: list[SetupStep] = []


def apply_settings(manifest: Manifest, when: str) -> None:
    for library, values in manifest.settings.items():
        if when in libraries.ALL[library].applies:
            when_imported(library, functools.partial(settings.apply, library, values))


def decode_settings(manifest: Manifest) -> None:
    """Spare each fork that work, which for warning filters includes compiling their patterns."""
    for library in manifest.settings.keys() & sys.modules.keys():
        settings.decode(manifest.settings[library])


def import_in_order(manifest: Manifest, after: int | None = None) -> None:
    """Make the notebook's imports that come after so many pickles, or all of them."""
    for name in () if after else manifest.first_imports:
        _import(name)
    for count, how in manifest.ordered_imports:
        if after in (count, None):
            updates.follow_import(how["name"], functools.partial(_import_as_it_was, **how))


def _import_as_it_was(
    name: str,
    is_needed: bool,
    folder: str,
    environment: dict[str, list[str | None]],
    draws: dict[str, str],
) -> None:
    """Import a module with the folder, variables and random numbers that it had in the notebook."""
    if name in sys.modules:
        return
    # A variable that the job has another value for, as by `env=`, keeps that.
    changed = {key: both for key, both in environment.items() if os.getenv(key) == both[1]}
    _set_variables({key: then for key, (then, _) in changed.items()})
    states = {each: generators.state(each) for each in draws if import_module(each)}
    for each, state in draws.items():
        generators.set_state(each, base64.b64decode(state))
    here = os.getcwd()
    os.chdir(folder if os.path.isdir(folder) else here)
    _import(name, is_needed)
    os.chdir(here)
    for each, own in states.items():
        generators.set_state(each, own)
    _set_variables({k: now for k, (then, now) in changed.items() if os.getenv(k) == then})


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def prepare_axes(keys: Sequence[str], replicates: Sequence[str]) -> None:
    """Give edited code the values that it reads."""
    values = axes.values
    loading.main_namespace().update({alias(key): values[key] for key in keys if key in values})
    draws.set_replicate([values.get(key) for key in replicates])


def run_setup(
    step: SetupStep, run: Callable[[SetupStep], object] = lambda step: step.code()
) -> None:
    main = loading.main_namespace()
    main.update(step.before)
    axes.set_where_possible(step.swept)
    prepare_axes(step.keys, step.replicates)
    draws.start(step.draws)
    guarding.refuse_reading(step.stale_files)
    with contextlib.nullcontext() if step.may_write else guarding.replaying():
        run(step)
    draws.end()
    setup_done.append(step)
    made = (main.get(name) for name in step.made)
    # Their instances must come back as those of the notebook's namesakes.
    loading.notebook_classes.update(
        each for each in made if isinstance(each, type) and each.__module__ == "__main__"
    )


def watch_later_imports(manifest: Manifest) -> None:
    """Arrange for what the notebook did to the modules that a job may never import."""
    for package, names in manifest.later_imports.items():
        for name in names:
            _after_package(package, functools.partial(_import, name, False))
    for module, encoded in manifest.later_changes.items():
        _after_package(module, functools.partial(_update, encoded))


def _after_package(module: str, act: Callable[[], None]) -> None:
    """Act once the module is imported, and its package too, which may be what is importing it."""
    when_imported(module.partition(".")[0], lambda _: when_imported(module, lambda _: act()))


def _import(name: str, is_needed: bool = True) -> None:
    try:
        import_module(name)
    except ModuleNotFoundError as error:  # a cluster's worker may lack what the job does not use
        if is_needed or error.name != name.partition(".")[0]:
            raise


def _update(encoded: str) -> None:
    stream = io.BytesIO(data := base64.b64decode(encoded))
    with loading.directed(in_job=True):
        while stream.tell() < len(data):
            updates.apply(OwnedUnpickler(stream).load())
