"""Giving a job's spawned children its `__main__`, which has no file for them to import."""

import builtins
import functools
import io
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from ..analysis.observing.imports import when_imported
from ..shipping import shell
from ..shipping.definitions import loading
from ..shipping.libraries.library import ON_IMPORT, ONCE_LOADED
from ..shipping.manifest import Manifest
from ..shipping.modules import finder, updates
from ..shipping.modules.index import ModuleIndex
from ..shipping.modules.owners import OwnedPickler, OwnedUnpickler, Owners
from ..shipping.values import buffers
from ..shipping.values.buffers import Extent
from ..shipping.values.pickler import Call, CodePickler
from ..shipping.values.probe import probe
from ..store.layout import PayloadPaths
from ..store.options import VISIBLE_DEVICES
from ..system import IMPORT_OURSELVES
from . import axes, bars, reporting, restoring, seeding, watching

# Whether each kind of child needs the definitions. joblib's sends them with every task.
_SPAWNERS = {
    "multiprocessing.spawn": True,
    "joblib.externals.loky.backend.spawn": False,
    "loky.backend.spawn": False,
}
_seeds: Iterator[int] = iter(())  # for the children of the job that is running
_replaced: list[ModuleType] = []  # their code is still running


def replace_main(file: str | None) -> None:
    if not _replaced:  # a library that a warm process imported may hold the new one
        _replaced.append(sys.modules["__main__"])
        sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
        shell.keep_main()
    main = sys.modules["__main__"]
    vars(main)["__builtins__"] = builtins
    if file:
        main.__file__ = file


def print_utf8() -> None:
    """Write what a log is read as, whatever the locale or the code page."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream:
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")


def seed_children(seed: int) -> None:
    global _seeds
    _seeds = map(functools.partial(seeding.derived, seed), itertools.count())


def prepare_process(manifest: Manifest, payload: PayloadPaths) -> None:
    """Install the hooks that a job, or a spawned child, needs before anything is unpickled."""
    restoring.apply_settings(manifest, ON_IMPORT)
    axes.install()
    for name in _SPAWNERS:
        when_imported(name, lambda spawn: _extend_spawn(spawn, manifest, payload))
    when_imported("multiprocessing.reduction", _pickle_unnamed_by_value)
    os.putenv, os.unsetenv = _guarding_cards(os.putenv), _guarding_cards(os.unsetenv)


def _guarding_cards(change: Callable[..., None]) -> Any:
    def guarded(name: Any, *value: Any) -> None:
        key = os.fsdecode(name)
        if key in VISIBLE_DEVICES and [*map(os.fsdecode, value)] != [os.getenv(key)]:
            print(
                f"Warning: this job changes {key} from {os.getenv(key)!r}, so it may "
                "run on a card that was not given to it. Remove that line, and choose the cards "
                "when you launch.",
                file=sys.stderr,
            )
        change(name, *value)

    return guarded


def _extend_spawn(spawn: Any, manifest: Manifest, payload: PayloadPaths) -> None:
    prepare = spawn.get_preparation_data

    def get_preparation_data(*arguments: Any, **options: Any) -> dict[str, Any]:
        # Given the main script's name, the child would run it, and so the sweep, again.
        data = {k: v for k, v in prepare(*arguments, **options).items() if "init_main" not in k}
        own_seed, fill = next(_seeds), _SPAWNERS[spawn.__name__]
        path = Call(exec, IMPORT_OURSELVES, {})  # the child has not set its `sys.path` yet
        return data | {
            "gpujobs_path": path,
            "gpujobs": _child_state(manifest, payload, own_seed, fill),
        }

    spawn.get_preparation_data = get_preparation_data


def _pickle_unnamed_by_value(reduction: Any) -> None:
    """Make multiprocessing send lambdas, and definitions that a later cell replaced, by value."""

    def reducer_override(self: object, obj: Any) -> Any:
        in_main = isinstance(obj, type | FunctionType) and obj.__module__ == "__main__"
        if not in_main or loading.is_named_by_main(obj):
            return NotImplemented
        stream = io.BytesIO()
        CodePickler(stream).dump(obj)
        return pickle.loads, (stream.getvalue(),)

    reduction.ForkingPickler.reducer_override = reducer_override


def _child_state(manifest: Manifest, payload: PayloadPaths, seed: int, fill: bool) -> Call:
    """What makes a new child like the job as it is now. Unpickling it is the child's first act."""
    main = dict(loading.main_namespace())
    roots = {k: v for k, v in main.items() if fill and _is_definition(v)}
    try:
        dumped = _dump(manifest, roots, set())
    except Exception:  # an open file, say, which a script's child would not get either
        stay = {k for k, v in main.items() if not _pickles_alone(v, main)}
        dumped = _dump(manifest, {k: v for k, v in roots.items() if k not in stay}, stay)
    return Call(_restore, payload, sys.path, seed, bars.any_open(), *dumped)


def _dump(manifest: Manifest, roots: dict[str, Any], stay: set[str]) -> tuple[bytes, list[Extent]]:
    stream, extents, digests = io.BytesIO(), list[Extent](), buffers.Digests()
    unused = dict(manifest.contents)

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        # An array that the job has not changed is still in the payload, to be shared.
        view = buffer.raw()
        if view.nbytes < buffers.LARGE or not unused or digests.of(view) not in unused:
            return True
        extents.append(unused.pop(digests.of(view)))
        return False

    steps = [step for step in restoring.setup_done if step.is_for_children]
    main = loading.main_namespace()
    made = {name for step in steps for name in step.made}
    changes = [each for each in updates.current() if not probe(each.value).error]
    replaced = [each.place for each in changes if each.action is updates.put]
    owners = Owners(ModuleIndex(None, set(map(str, replaced))), replaced)
    pickler = OwnedPickler(owners, stream, None, (stay | made).__contains__, in_band)
    pickler.dump([Call(updates.apply, change) for change in changes])
    # An imported object is made afresh in the child, and so needs its swept values again.
    paths = axes.current()
    holders = {name: main[name] for name in {key.partition(".")[0] for key in paths}}
    imported = {k: v for k, v in holders.items() if _is_imported(v, owners.index)}
    early = {key for step in steps for key in (*step.swept, *step.keys)}
    pickler.dump((imported, {key: axes.values[key] for key in early & axes.values.keys()}))
    pickler.dump(steps)
    # The job may have trained what a step made. What cannot be sent is the child's own.
    sent = [name for name in made if name in main and not probe(main[name]).error]
    pickler.dump((roots, reporting.channel))
    pickler.dump({name: main[name] for name in sent if name in pickler.found.names})
    pickler.dump({k: v for k, v in paths.items() if k.partition(".")[0] in imported})
    return stream.getvalue(), extents


def _is_imported(value: object, index: ModuleIndex) -> bool:
    is_class = isinstance(value, type) and value.__module__ != "__main__"
    return is_class or isinstance(value, ModuleType) or bool(index.home(value))


def _is_definition(value: object) -> bool:
    return getattr(value, "__module__", None) == "__main__" and hasattr(value, "__qualname__")


def _pickles_alone(value: object, others: dict[str, Any]) -> bool:
    try:
        CodePickler(io.BytesIO(), None, others.__contains__, lambda _: False).dump(value)
    except Exception:
        return False
    return True


def _restore(
    payload: PayloadPaths,
    path: list[str],
    seed: int,
    parent_has_bar: bool,
    stream: bytes,
    extents: list[Extent],
) -> None:
    manifest = Manifest.read(payload)
    sys.path[:] = path
    print_utf8()
    replace_main(manifest.main_file)
    finder.install(manifest, payload)
    prepare_process(manifest, payload)
    seed_children(seed)
    restoring.import_in_order(manifest)
    restoring.watch_later_imports(manifest)
    views = buffers.views(payload.data(manifest.data), extents)
    unpickler = OwnedUnpickler(io.BytesIO(stream), buffers=views)
    with loading.directed(in_job=True):
        unpickler.load()  # the changes
        imported, early = unpickler.load()
        loading.main_namespace().update(imported)
        axes.values.update(early)
        for step in unpickler.load():
            restoring.run_setup(step)
        roots, reporting.channel = unpickler.load()
        loading.main_namespace().update(unpickler.load() | roots)
        axes.values.update(paths := unpickler.load())
    if not restoring.setup_done:
        updates.apply_again()
    axes.set_where_possible(paths)
    restoring.apply_settings(manifest, ONCE_LOADED)
    if reporting.channel:
        watching.install(reporting.channel, manifest, payload, may_drive=not parent_has_bar)
    seeding.seed_libraries(seed)
