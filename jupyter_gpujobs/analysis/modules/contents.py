"""A copy of what modules hold, object by object, which a later look is compared with.

PyTorch alone has a quarter of a million references. A look asks the collector for those of a few
hundred objects at once, and compares their addresses as bytes.
"""

import ctypes
import enum
import functools
import gc
import re
import struct
import sys
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType
from typing import Any

from ..observing import digests, walking
from ..snapshots import IMMUTABLE_TYPE, variables
from . import holders
from .holders import (
    CLOSED,
    DEFAULTS,
    LIST,
    OPAQUE,
    PER_THREAD,
    READERS,
    SET,
    STEPS,
    TUPLE,
    WEAK,
    WRAPS,
    Contents,
)
from .origins import is_standard, is_users
from .places import CELL, DISPATCH, ITEM, VARIABLE, Place

CACHE = re.compile(r"cache|memo(?!ry)", re.I)
_GROUP = 200  # holders
LONG = 1000  # items, beyond which a container is taken as a whole
_CODE = {id(each) for each in (FunctionType, classmethod, staticmethod)}


@dataclass(slots=True, eq=False)
class Holder:
    """An object, with what it held in one way at the last look."""

    obj: Any
    way: str
    module: str
    parent: "Holder | None"
    seen: Contents
    origin: Any = None  # the change that brought it, or an object around it, into the module
    group: "Group | None" = None
    digest: int = 0

    def place(self) -> Place:
        if not self.parent:
            return Place(self.module)
        key = next(key for key, value in self.parent.seen.items() if value is self.obj)
        return self.parent.place_of(key)

    def place_of(self, key: object) -> Place:
        return self.place().then((STEPS.get(self.way, self.way), key))


@dataclass(eq=False)
class Group:
    holders: list[Holder] = field(default_factory=list)
    _objects: list[object] = field(default_factory=list)
    _addresses: bytes = b""

    def settle(self) -> None:
        """Take note of the holders, after some were added or removed."""
        self._objects = [each for h in self.holders for each in READERS[h.way][1](h.obj)]
        self._addresses = b""

    def may_have_changed(self) -> bool:
        found = tuple(gc.get_referents(*self._objects))
        now = ctypes.string_at(id(found) + tuple.__basicsize__, len(found) * tuple.__itemsize__)
        was, self._addresses = self._addresses, now
        return now != was

    def may_hold(self, obj: object) -> bool:
        return not self._addresses or struct.pack("P", id(obj)) in self._addresses


@dataclass(eq=False)
class WatchedPackage:
    is_local: bool
    is_standard: bool
    groups: list[Group] = field(default_factory=list)
    opaque: dict[int, Holder] = field(default_factory=dict)
    refers_to: set[str] = field(default_factory=set)  # the packages whose names its modules hold
    modules: int = 0
    has_compiled_code: bool = False

    @property
    def is_small(self) -> bool:
        return self.modules <= 50

    @property
    def is_tiny(self) -> bool:
        return self.modules <= 10

    @property
    def is_thorough(self) -> bool:
        """Whether its methods, and the functions and arrays inside its objects, are looked into."""
        return self.is_local or (self.is_tiny and not self.is_standard)

    @property
    def deepest(self) -> int:
        """How many steps from a module the objects are watched."""
        return 50 if self.is_thorough else 2 if self.is_standard else 4


class ModuleContents:
    def __init__(self) -> None:
        self.packages: dict[str, WatchedPackage] = {}
        self.local: set[str] = set()  # those of them that are the user's
        self.holders: dict[int, list[Holder]] = {}  # by the id of their object
        for each in (sys.modules, vars(sys.modules["__main__"]), vars(sys)):
            self.holders[id(each)] = []

    def add_modules(self, modules: dict[str, ModuleType]) -> set[str]:
        """Copy what these hold. Returns the packages that they refer to."""
        roots, referred = [], set[str]()
        for name, module in modules.items():
            top = name.partition(".")[0]
            if top not in self.packages:
                self.packages[top] = WatchedPackage(is_users(top), is_standard(top))
                self.local |= {top} if self.packages[top].is_local else set()
            roots.append(root := Holder(module, VARIABLE, name, None, variables(module).copy()))
            self.holders[id(module)], self.holders[id(variables(module))] = [root], []
            referred |= (homes := _homes(root.seen.values()))
            self.packages[top].refers_to |= homes
            self.packages[top].modules += 1
            is_compiled = str(root.seen.get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
            self.packages[top].has_compiled_code |= is_compiled or "ctypes" in homes
        self._add(roots)
        return referred

    def add_value(self, parent: Holder, key: object, origin: object) -> None:
        """Copy what has been put into a module. The notebook's own definitions are left out."""
        found = self._inside(parent, {key: parent.seen[key]}, _depth(parent))
        for each in found:
            each.origin = origin
        self._add(found, most=_GROUP if origin else None)

    def _add(self, layer: list[Holder], most: int | None = None) -> None:
        """Go down from these, so that each object is known by the shortest way to it."""
        groups: dict[str, Group] = {}
        depth, count = _depth(layer[0]) if layer else 0, 0
        while layer:
            below: list[Holder] = []
            for holder in layer:
                top = holder.module.partition(".")[0]
                if holder.way == OPAQUE:
                    self.packages[top].opaque[id(holder.obj)] = holder
                elif holder.way not in (CLOSED, TUPLE, WRAPS):
                    if top not in groups or len(groups[top].holders) == _GROUP:
                        self._close(top, groups.get(top))
                        groups[top] = Group()
                    holder.group = groups[top]
                    groups[top].holders.append(holder)
                if holder.seen and holder.way != SET and count + len(below) < (most or sys.maxsize):
                    below += self._inside(holder, holder.seen, depth)
            layer, depth, count = below, depth + 1, count + len(below)
        for top, group in groups.items():
            self._close(top, group)

    def _close(self, top: str, group: Group | None) -> None:
        if group:
            group.settle()
            group.may_have_changed()
            self.packages[top].groups.append(group)

    def _inside(self, parent: Holder, contents: Contents, depth: int) -> list[Holder]:
        package = self.packages[parent.module.partition(".")[0]]
        is_thorough, has_names = package.is_thorough, parent.way == VARIABLE
        if depth >= package.deepest or (not has_names and len(contents) > LONG):
            return []
        found: list[Holder] = []
        known, ways = self.holders, holders.ways
        skips_code = depth and not is_thorough
        for key, obj in contents.items():
            cls = type(obj)
            if (own := ways.get(id(cls))) is None:
                own = ways.of(cls)
            if not own or (skips_code and id(cls) in _CODE) or id(obj) in known:
                continue
            try:
                if not (
                    chosen := _chosen(obj, own, package, depth, 1 if has_names else len(contents))
                ):
                    continue
                if (
                    has_names
                    and type(key) is str
                    and cls is not FunctionType
                    and _is_passed_over(key, package)
                ):
                    continue
                new = [
                    Holder(obj, w, parent.module, parent, _read(obj, w), parent.origin)
                    for w in chosen
                ]
            except Exception:  # an object that does not let us is not watched
                continue
            if chosen[0] == OPAQUE:
                new[0].digest = digests.digest(obj)
            known[id(obj)] = new
            found += new
        return found

    def take_as_a_whole(self, holder: Holder) -> list[Holder]:
        """Stop looking into a container that has grown long. Returns the holders that this drops."""
        gone = self.forget(holder.obj, holder.parent)
        whole = Holder(holder.obj, OPAQUE, holder.module, holder.parent, {}, holder.origin)
        whole.digest, self.holders[id(holder.obj)] = digests.digest(holder.obj), [whole]
        self._add([whole])
        return gone

    def forget(self, obj: object, parent: Holder | None) -> list[Holder]:
        """Drop an object that has left the holder by which it was known, and all inside it."""
        pending = [each for each in self.holders.get(id(obj), ()) if each.parent is parent]
        for holder in pending:
            self.holders.pop(id(holder.obj), None)
            self.packages[holder.module.partition(".")[0]].opaque.pop(id(holder.obj), None)
            inner = (self.holders.get(key, ()) for key in set(map(id, holder.seen.values())))
            pending += [each for found in inner for each in found if each.parent is holder]
        gone = set(pending)
        for group in {each.group for each in pending if each.group}:
            group.holders = [each for each in group.holders if each not in gone]
            group.settle()
        for each in pending:
            each.group = None
        return pending

    def restore(self) -> None:
        """Give the modules, their objects and their dicts what they held when they were copied."""
        for holder in (each for found in self.holders.values() for each in found):
            if holder.way in (VARIABLE, ITEM, PER_THREAD) and not isinstance(holder.obj, type):
                [table] = READERS[holder.way][1](holder.obj)
                for key in table.keys() - holder.seen.keys():
                    del table[key]
                table.update(holder.seen)

    def keys_of(self, obj: object, package: str) -> Iterator[tuple[Holder, object]]:
        """Wherever that package, or one of the user's, holds the object."""
        packages = [p for name, p in self.packages.items() if p.is_local or name == package]
        for group in [g for each in packages for g in each.groups if g.may_hold(obj)]:
            for holder in (each for each in group.holders if each.way != SET):
                yield from ((holder, key) for key, value in holder.seen.items() if value is obj)


def _depth(holder: Holder) -> int:
    return 1 + _depth(holder.parent) if holder.parent else 0


def _read(obj: object, way: str) -> Contents:
    return READERS[way][0](obj) if way in READERS else {}


def _is_passed_over(name: str, package: WatchedPackage) -> bool:
    return (name[:2] == "__" and name[-2:] == "__") or (
        not package.is_local and _names_a_cache(name)
    )


@functools.lru_cache(maxsize=4096)
def _names_a_cache(name: str) -> bool:
    return bool(CACHE.search(name))


def _chosen(
    obj: Any, ways: tuple[str, ...], package: WatchedPackage, depth: int, siblings: int
) -> tuple[str, ...]:
    """Those of an object's ways of holding that are worth a look."""
    is_local, is_thorough = package.is_local, package.is_thorough
    cls, first = type(obj), ways[0]
    if cls is FunctionType:
        if obj.__globals__ is vars(sys.modules["__main__"]):
            return ()
        if holders.is_single_dispatch(obj):
            return (DISPATCH,)
        has_state = obj.__closure__ and obj.__code__.co_freevars != ("__class__",)
        return (CELL,) * bool(has_state) + (DEFAULTS, VARIABLE) * is_thorough
    if issubclass(cls, type):
        is_fixed = obj.__flags__ & IMMUTABLE_TYPE
        return () if is_fixed or variables(obj).get("__module__") == "__main__" else ways
    if first == TUPLE and holders.are_atoms(tuple.__iter__(obj)):
        return ()
    if (first == WRAPS or issubclass(cls, enum.Enum)) and not is_thorough:
        return ()
    if first in (CLOSED, WEAK) or issubclass(cls, weakref.WeakSet):
        return ways if is_local else ()
    if first == OPAQUE:
        return ways if is_local or (walking.is_array(cls) and (is_thorough or not depth)) else ()
    if is_thorough and first in (ITEM, LIST, SET, TUPLE):
        size = (
            len(_read(obj, first))
            if cls.__module__ not in ("builtins", "collections")
            else len(obj)
        )
        return (OPAQUE,) if size > LONG or size * siblings > 20 * LONG else ways
    return ways


def _homes(values: Iterable[Any]) -> set[str]:
    """The packages of the modules, classes and functions among these."""
    found = set()
    for value in values:
        cls = type(value)
        if cls is FunctionType:
            found.add(value.__module__)
        elif issubclass(cls, type | ModuleType):
            found.add(variables(value).get("__module__" if issubclass(cls, type) else "__name__"))
    return {name.partition(".")[0] for name in found if type(name) is str}
