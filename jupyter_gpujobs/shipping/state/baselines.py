"""What each local module held when it was imported, against which a launch finds what has changed.

Rejected: sending all of a module's variables, which would undo an edit of its file, `env=`, and
whatever it works out from the job's own devices.
"""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from ...analysis.observing import imports
from ..modules import places
from ..modules.freezing import is_installed_path
from ..modules.index import is_kernel_machinery, source_file
from ..modules.places import Change, Place
from . import history
from .shapes import Comparer, Recorder, Shape

MOST_MODULES = 200  # with more, looking into each of them would slow imports and launches down


@dataclass
class Effects:
    """The changes that something made which a job does again, and which so need not be sent."""

    made: dict[str, tuple[Place, Shape, Change | None]] = field(default_factory=dict)

    @contextlib.contextmanager
    def recording(self, find: Callable[[], list[Change]]) -> Iterator[None]:
        before = {str(change.place): (change, _shape_of(change)) for change in find()}
        yield
        for change in find():
            earlier, shape = before.get(label := str(change.place), (None, None))
            if not (shape and _is_as_it_was(shape, change)):
                earlier = self.made[label][2] if label in self.made else earlier
                self.made[label] = change.place, _shape_of(change), earlier

    def undo(self, change: Change) -> Change | None:
        """The change as it was before these effects, unless a cell has changed it since."""
        _, shape, earlier = self.made.get(str(change.place), (None, None, None))
        return earlier if shape and _is_as_it_was(shape, change) else change


def _current(change: Change) -> object:
    return places.look(change.place) if change.action is places.refill else change.value


def _shape_of(change: Change) -> Shape:
    return Recorder().record(_current(change))


def _is_as_it_was(shape: Shape, change: Change) -> bool:
    return not any(Comparer().compare(shape, _current(change), change.place))


@dataclass
class Baseline:
    module: ModuleType
    spec: ModuleSpec
    source: bytes
    shape: Shape
    cell: int | None  # that imported it; None if that happened before we were there to see it
    effects: Effects = field(default_factory=Effects)  # of its import, on other local modules
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    was_current: bool = True  # its file had not been edited between the import and this record


_baselines: dict[str, Baseline] = {}
_importing: list[ModuleType] = []  # those of the outermost import under way


def watch() -> None:
    """Record the local modules that are loaded, and from now on each one as it is imported."""
    _finder.install()
    for name, module in places.loaded_modules().items():
        known = _baselines.get(name)
        is_known = known and known.module is module and known.spec is module.__spec__
        if not (is_known or is_kernel_machinery(name) or module in _importing) and source_file(
            module
        ):
            _record(module, _read(module), cell=None).was_current = _is_current(module)


def loaded() -> dict[str, Baseline]:
    """The baselines of the local modules, each after those that it imported."""
    return {
        name: known
        for name, module in list(sys.modules.items())
        if (known := _baselines.get(name)) and known.module is module
    }


def changes(comparer: Comparer | None = None) -> list[Change]:
    comparer = comparer or Comparer()
    return [
        change
        for name, known in loaded().items()
        for change in comparer.compare(known.shape, known.module, Place(name), known.module)
    ]


def is_edited(known: Baseline) -> bool:
    return _read(known.module) != known.source


def _read(module: ModuleType) -> bytes:
    with contextlib.suppress(OSError):
        return Path(source_file(module) or "").read_bytes()
    return b""


def _record(module: ModuleType, source: bytes, cell: int | None) -> Baseline:
    assert module.__spec__
    known = Baseline(module, module.__spec__, source, Recorder(module).record(module), cell)
    _baselines[module.__name__] = known
    return known


def _is_current(module: ModuleType) -> bool:
    """Whether the module's file is known to be as it was when Python imported it."""
    import psutil

    with contextlib.suppress(OSError, NotImplementedError):
        file = os.stat(path := source_file(module) or "")
        if file.st_mtime < psutil.Process().create_time():
            return True
        with open(importlib.util.cache_from_source(path), "rb") as compiled:
            stamp = compiled.read(16)[8:]  # the time and size of the source that it was made from
        return stamp == b"".join(
            (int(number) & 0xFFFFFFFF).to_bytes(4, "little")
            for number in (file.st_mtime, file.st_size)
        )
    return False


@contextlib.contextmanager
def _import(module: ModuleType) -> Iterator[None]:
    """Record a module once the outermost import is over, since a package's parts change each other."""
    is_outermost, effects = not _importing, Effects()
    _baselines.pop(module.__name__, None)
    _importing.append(module)
    if not is_outermost:
        yield
        return
    try:
        with effects.recording(changes if len(_baselines) <= MOST_MODULES else list):
            yield
    finally:
        imported, _importing[:] = list(_importing), []
        for each in imported:
            if sys.modules.get(each.__name__) is each:
                _record(each, _read(each), history.current_cell())
    if known := _baselines.get(module.__name__):
        known.effects.made = {k: made for k, made in effects.made.items() if made[2] is None}


def _around(spec: ModuleSpec) -> imports.Around | None:
    is_local = type(spec.loader) is SourceFileLoader and not is_installed_path(spec.origin or "")
    return _import if is_local else None


_finder = imports.Finder(lambda name: not is_kernel_machinery(name), _around)
