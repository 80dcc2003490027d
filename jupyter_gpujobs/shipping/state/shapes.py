"""Recording what a local module holds, and finding what has changed in it since."""

import enum
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from .. import libraries
from ..modules import places
from ..modules.places import (
    ATOMS,
    ATTRIBUTE,
    CELL,
    DISPATCH,
    ITEM,
    MISSING,
    VARIABLE,
    Change,
    Place,
    Step,
)
from ..values import reducers
from ..values.probe import probe

# Past these, an object is compared and sent whole.
_DEPTH, _WIDTH, _BUDGET = 8, 1000, 20_000
_DEFINITIONS = (type, FunctionType, ModuleType, staticmethod, classmethod, property)


@dataclass(slots=True)
class Shape:
    mark: Any  # a plain value or a definition; for anything else, its type and id
    parts: "dict[Step, Shape] | None" = None
    digest: int | None = None  # of an object that has no parts


def managed() -> dict[int, object]:
    """The objects that belong to a process, or whose contents travel as a library's settings."""
    found = [sys, os.environ]
    found += [value for name, value in vars(sys).items() if not name.startswith("last_")]
    for name, library in libraries.ALL.items():
        if module := sys.modules.get(name):
            found += library.managed(module)
    return {id(each): each for each in found if type(each) not in ATOMS}


def is_definition(obj: Any) -> bool:
    return issubclass(type(obj), _DEFINITIONS)


def is_open(obj: Any) -> bool:
    """Whether an object's state is all in its items and variables."""
    cls = type(obj)
    return cls in (dict, list, set) or (places.is_plain(cls) and not reducers.has_reducer(obj))


def parts_of(obj: Any, home: ModuleType | None = None) -> dict[Step, Any] | None:
    """What an object holds, by step. Of definitions, only those of the module `home` are opened."""
    named = places.variables(obj)
    if home and obj is home:
        # A submodule appears in its package whenever anything imports it.
        return {
            (VARIABLE, name): value
            for name, value in list(named.items())
            if not _is_special(name)
            and sys.modules.get(f"{obj.__name__}.{name}", MISSING) is not value
        }
    if is_definition(obj):
        return _parts_of_definition(obj, home) if home else None
    if issubclass(type(obj), places.WEAK):
        return {(ITEM, key): value for key, value in list(obj.items())}
    if not is_open(obj) or issubclass(type(obj), set):
        return None
    base = places.container_type(obj)
    if len(named) + (base.__len__(obj) if base else 0) > _WIDTH:
        return None
    items = places.contents(obj)[0] or ()
    parts = {(ITEM, key): value for key, value in (enumerate(items) if base is list else items)}
    return parts | {(VARIABLE, key): value for key, value in named.items()}


def _is_special(name: object) -> bool:
    return not isinstance(name, str) or name.startswith(("__", "_abc_"))


def _parts_of_definition(obj: Any, home: ModuleType) -> dict[Step, Any] | None:
    named = places.variables(obj)
    if places.is_single_dispatch(obj):
        return {(DISPATCH, cls): function for cls, function in obj.registry.items()}
    if isinstance(obj, type) and named.get("__module__") == home.__name__:
        hidden = "_" if isinstance(obj, enum.EnumMeta) else ("__", "_abc_")
        return {
            (VARIABLE, name): value
            for name, value in named.items()
            if not name.startswith(hidden) or (name.endswith("__") and is_definition(value))
        }
    if type(obj) is FunctionType and obj.__globals__ is vars(home):
        steps: list[Step] = [(ATTRIBUTE, "__defaults__"), (ATTRIBUTE, "__kwdefaults__")]
        steps += [(CELL, at) for at in range(len(obj.__closure__ or ()))]
        steps += [(VARIABLE, name) for name in named if not _is_special(name)]
        return {step: value for step in steps if (value := places.child(obj, step)) is not MISSING}
    return None


def mark(obj: Any) -> Any:
    cls = type(obj)
    return obj if cls in ATOMS or issubclass(cls, _DEFINITIONS) else (cls, id(obj))


def is_marked(shape: Shape, obj: Any) -> bool:
    """Whether this is the object, or the plain value, that the shape was taken of."""
    old = shape.mark
    if old is obj:
        return True
    if type(obj) in ATOMS:
        return type(old) is type(obj) and old == obj
    return type(old) is tuple and old[0] is type(obj) and old[1] == id(obj)


class Recorder:
    def __init__(self, home: ModuleType | None = None) -> None:
        self._home = home
        self._seen: dict[int, Shape] = {at: Shape(mark(obj)) for at, obj in managed().items()}

    def record(self, obj: Any, depth: int = 0) -> Shape:
        if type(obj) in ATOMS:
            return Shape(obj)
        if id(obj) in self._seen:
            return self._seen[id(obj)]
        shape = self._seen[id(obj)] = Shape(mark(obj))
        may_open = depth < 2 or (depth < _DEPTH and len(self._seen) < _BUDGET)
        if may_open and (parts := parts_of(obj, self._home)) is not None:
            shape.parts = {step: self.record(part, depth + 1) for step, part in parts.items()}
        elif not is_definition(obj):
            shape.digest = digest(obj)
        return shape


def digest(obj: Any) -> int:
    found = probe(obj)
    return -1 if found.error else found.digest


class Comparer:
    """Finds what differs from a shape. `kept` gets the objects that are still where they were."""

    def __init__(self) -> None:
        self.kept: dict[int, tuple[Any, list[Place]]] = {}
        self.opened: set[int] = set()  # those of them whose parts are in `kept` too
        self._digests: dict[int, int] = {}

    def compare(
        self, shape: Shape, obj: Any, place: Place, home: ModuleType | None = None
    ) -> Iterator[Change]:
        if not is_marked(shape, obj):
            yield Change(places.put, place, obj)
        elif shape.digest is not None:
            if id(obj) not in self._digests:
                self._digests[id(obj)] = digest(obj)
            if self._digests[id(obj)] != shape.digest:
                yield self.whole(place, obj)
            if self._digests[id(obj)] == shape.digest or is_open(obj):
                self._keep(obj, place)
        elif shape.parts is not None and self._keep(obj, place):
            yield from self._compare_parts(shape.parts, obj, place, home)

    @staticmethod
    def whole(place: Place, obj: Any) -> Change:
        """The change that gives a module all of this object's contents."""
        if is_open(obj):
            return Change(places.refill, place, places.contents(obj))
        return Change(places.put, place, obj)

    def _keep(self, obj: Any, place: Place) -> bool:
        """Note where the object is, and return whether it is met for the first time."""
        homes = self.kept.setdefault(id(obj), (obj, []))[1]
        homes.append(place)
        return len(homes) == 1

    def _compare_parts(
        self, shapes: dict[Step, Shape], obj: Any, place: Place, home: ModuleType | None
    ) -> Iterator[Change]:
        parts = parts_of(obj, home)
        if parts is None or (isinstance(obj, list) and not _holds_the_same(shapes, parts)):
            yield self.whole(place, obj)
            return
        self.opened.add(id(obj))
        for step, part in parts.items():
            if step not in shapes:
                yield Change(places.put, place.then(step), part)
            elif type(part) not in ATOMS or shapes[step].mark is not part:
                yield from self.compare(shapes[step], part, place.then(step), home)
        yield from (Change(places.remove, place.then(s)) for s in shapes if s not in parts)


def _holds_the_same(shapes: dict[Step, Shape], parts: dict[Step, Any]) -> bool:
    return shapes.keys() == parts.keys() and all(is_marked(shapes[s], parts[s]) for s in parts)
