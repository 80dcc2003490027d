"""Giving a job, or its spawned child, what the notebook did to modules, and the steps of its plan."""

import base64
import contextlib
import functools
import io
from collections.abc import Callable, Sequence
from importlib import import_module

from ..analysis.instructions import alias
from ..analysis.observing.imports import when_imported
from ..shipping import libraries, notices, settings
from ..shipping.definitions import loading
from ..shipping.manifest import Manifest
from ..shipping.modules import places
from ..shipping.modules.owners import OwnedUnpickler
from ..shipping.steps import SetupStep
from . import axes, draws, guarding

setup_done: list[SetupStep] = []


def apply_settings(manifest: Manifest, when: str) -> None:
    for library, values in manifest.settings.items():
        if when in libraries.ALL[library].applies:
            when_imported(library, functools.partial(settings.apply, library, values))


def import_first(manifest: Manifest) -> None:
    for name in manifest.first_imports:
        _import(name)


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
            _after_package(package, functools.partial(_import, name))
    for module, encoded in manifest.later_changes.items():
        _after_package(module, functools.partial(_change, module, encoded))


def _after_package(module: str, act: Callable[[], None]) -> None:
    """Act once the module is imported, and its package too, which may be what is importing it."""
    when_imported(module.partition(".")[0], lambda _: when_imported(module, lambda _: act()))


def _import(name: str) -> None:
    try:
        import_module(name)
    except Exception as error:
        notice = (
            f"The notebook imported {name}, but a job cannot ({type(error).__name__}: {error})."
        )
        notices.in_job[notice] = None


def _change(module: str, encoded: str) -> None:
    stream = io.BytesIO(data := base64.b64decode(encoded))
    try:
        with loading.directed(in_job=True):
            while stream.tell() < len(data):
                places.apply(OwnedUnpickler(stream).load())
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        notices.in_job[places.left_behind(places.Place(module), reason)] = None
