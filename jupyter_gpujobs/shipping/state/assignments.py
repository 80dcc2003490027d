"""The changes to modules that the cells' text spells out, each with the value that it has now."""

import contextlib
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..definitions.loading import is_named_by_its_module
from ..modules import places
from ..modules.index import ModuleIndex, is_kernel_machinery
from ..modules.places import ATOMS, ATTRIBUTE, ITEM, MISSING, VARIABLE, Change, Place
from ..values import reducers
from . import shapes
from .history import Entry, Target


class Found(NamedTuple):
    place: Place
    obj: Any
    whole: bool = False  # the target lies inside this object, where no place can lead


class Resolver:
    """Follows the targets in the cells' text to the places that they mean now."""

    def __init__(self, entries: list[Entry], index: ModuleIndex, scope: dict[str, Any]) -> None:
        self._entries, self._index, self._scope = entries, index, scope
        self._imported = {
            name or what.partition(".")[0]: what if name else what.partition(".")[0]
            for _, block in entries
            for what, name in block.imports
        }

    def follow(self, target: Target) -> Found | None:
        obj = self._scope.get(target.name, MISSING)
        if obj is MISSING:  # deleted since, or imported inside a function
            module, _, name = self._imported.get(target.name, "").rpartition(".")
            whole = sys.modules.get(self._imported.get(target.name, ""))
            obj = whole or places.variables(sys.modules.get(module)).get(name, MISSING)
        place = self._anchor(obj) or self._index.home(obj)
        for left, (kind, key) in enumerate(target.path, 1 - len(target.path)):
            if place is None or obj is MISSING or id(obj) in self._index.managed:
                return None
            if kind == ITEM and shapes.is_definition(obj):  # by way of `vars`
                kind = ATTRIBUTE
            elif kind == ITEM and not isinstance(obj, dict):
                return Found(place, obj, whole=True)
            owner, obj = obj, places.child(obj, (VARIABLE if kind == ATTRIBUTE else kind, key))
            obj = places.child(owner, (kind, key)) if obj is MISSING else obj
            place = (left and self._anchor(obj)) or place.then((kind, key))
        if place is None or is_kernel_machinery(place.module) or id(obj) in self._index.managed:
            return None
        return Found(place, obj)

    def changes(self) -> Iterator[tuple[int, Change]]:
        """Each change, with the number of the cell that made it."""
        for cell, block in self._entries:
            for found in filter(None, map(self.follow, block.assigned)):
                if found.whole:
                    yield from ((cell, change) for change in _edited(found))
                elif found.obj is MISSING:
                    yield cell, Change(places.remove, found.place)
                elif found.place.path:
                    yield cell, Change(places.put, found.place, found.obj)
            for found in filter(None, map(self.follow, block.edited)):
                yield from ((cell, change) for change in _edited(found))
            for found in filter(None, map(self.follow, block.mutated)):
                if places.container_type(found.obj):  # unlike `np.append` or `logger.add`
                    yield from ((cell, change) for change in _edited(found))

    def aliased(self) -> Iterator[Found]:
        """The installed modules' objects that the notebook has a name for."""
        targets = [Target(name, ()) for name in list(self._scope) if name[:1] != "_"]
        targets += [target for _, block in self._entries for target in block.aliased]
        for found in filter(None, map(self.follow, targets)):
            if found.place.module in self._index.modules and not found.whole:
                yield found

    def handled(self) -> dict[int, tuple[int, Place]]:
        """The modules' objects that calls were given, by id, with the last such cell."""
        return {
            id(found.obj): (cell, found.place)
            for cell, block in self._entries
            for found in filter(None, map(self.follow, [*block.passed, *block.mutated]))
            if type(found.obj) not in ATOMS and found.obj is not MISSING and found.place.path
        }

    def _anchor(self, obj: Any) -> Place | None:
        """The place of a module, or of a definition that goes by its name."""
        if issubclass(type(obj), ModuleType):
            name = reducers.module_name(obj)
            return Place(name) if name and name != "__main__" else None
        with contextlib.suppress(AttributeError):
            if issubclass(type(obj), type | FunctionType) and is_named_by_its_module(obj):
                steps = ((ATTRIBUTE, name) for name in obj.__qualname__.split("."))
                return Place(obj.__module__, tuple(steps))
        return None


def _edited(found: Found) -> Iterator[Change]:
    place, obj, _ = found
    if shapes.is_definition(obj):  # which attribute is not known, so all the plain ones go
        for name, value in list(places.variables(obj).items()):
            if type(value) in ATOMS and not name.startswith("_"):
                yield Change(places.put, place.then((ATTRIBUTE, name)), value, certain=False)
    elif obj is not MISSING and type(obj) not in ATOMS and place.path:
        yield shapes.Comparer.whole(place, obj)
