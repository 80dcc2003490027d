"""Importing libraries ahead of the jobs, and telling whether they could notice that."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Collection, Iterator
from importlib import import_module

from .. import system
from ..shipping.manifest import Manifest
from ..worker import session


class UnsafeImport(Exception):
    """An import has changed this process in a way that jobs must not inherit."""


@contextlib.contextmanager
def batch() -> Iterator[None]:
    gc.disable()  # nothing here is garbage, and looking for it is a tenth of an import
    yield
    gc.freeze()  # a job's collector then leaves these pages shared
    gc.enable()


def load(name: str, local_modules: Collection[str] = ()) -> bool:
    """Import it, or raise `UnsafeImport`. Returns whether that drew random numbers."""
    generators = _generator_states()
    absent = [module for module in local_modules if module not in sys.modules]
    try:
        with _capturing_output(name):
            import_module(name)
    except BaseException as error:  # the job will raise it, with a traceback
        if not (isinstance(error, ModuleNotFoundError) and error.name == name.partition(".")[0]):
            raise UnsafeImport from error
    if any(module in sys.modules for module in absent) or system.cuda_is_initialised():
        raise UnsafeImport
    return any(_generator_states()[key] != value for key, value in generators.items())


def preload(
    manifest: Manifest,
    banned: Collection[str],
    refused: tuple[str, ...] = (),
    load: Callable[[str, Collection[str]], bool] = load,
) -> str:
    """Import what the jobs need. Returns the ban on the first import that was unsafe, if any was.

    Nothing after one that is left out is imported, since that may have to come first to patch it.
    """
    likely = [] if manifest.sets_environment else manifest.likely_imports
    wanted = [("needed", name) for name in manifest.imports] + [("later", name) for name in likely]
    with batch():
        for kind, name in wanted:
            if name in sys.modules:
                continue
            if (ban := f"{kind} {name}") in banned or f"{name}.".startswith(refused):
                break
            try:
                # In a job a later import would come after seeding, and so shift the numbers drawn.
                if load(name, manifest.modules) and kind == "later":
                    return ban
            except UnsafeImport:
                return ban
    return ""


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


def _generator_states() -> dict[str, object]:
    states = {}
    if random := sys.modules.get("random"):
        states["random"] = random.getstate()
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = repr(numpy.get_state()[2:])
    return states
