"""Finding the notebook's functions and classes where they were put into installed libraries."""

import collections
import enum
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import libraries
from ..definitions.loading import main_namespace
from ..modules import places
from ..modules.index import ModuleIndex, is_standard
from ..modules.places import ATTRIBUTE, DISPATCH, ITEM, VARIABLE, Change, Place

_REGISTRIES = {dict, list, collections.OrderedDict, collections.defaultdict}
_WRAPPED = {
    **dict.fromkeys((staticmethod, classmethod, MethodType), "__func__"),
    **dict.fromkeys(
        (functools.partial, functools.partialmethod, functools.cached_property), "func"
    ),
    property: "fget",
}
_CLOSED = (ModuleType, enum.Enum, *places.WEAK)
_MODULE_OF = vars(type)["__module__"].__get__  # without asking a metaclass
_CACHE = re.compile("cache|memo", re.I)
_OF_PYTHONS = {"__builtins__", "__annotations__", "__all__", "__path__", "__dataclass_fields__"}
_LARGEST = 5000  # entries of a registry


_NOTHING, _FUNCTION, _WRAPPER, _REGISTRY, _CLASS, _INSTANCE, _NOTEBOOKS = range(7)


class _Kinds(dict[type, int]):
    """How to look at the objects of each type. A launch looks at half a million objects."""

    def __missing__(self, cls: type) -> int:
        if cls is FunctionType or cls in _WRAPPED:
            kind = _FUNCTION if cls is FunctionType else _WRAPPER
        elif cls in _REGISTRIES or issubclass(cls, type):
            kind = _REGISTRY if cls in _REGISTRIES else _CLASS
        elif cls.__module__ == "__main__":
            kind = _NOTEBOOKS
        else:
            kind = _INSTANCE if cls.__dictoffset__ and not issubclass(cls, _CLOSED) else _NOTHING
        self[cls] = kind
        return kind


class _Scanner:
    def __init__(self, index: ModuleIndex) -> None:
        self.changes: list[Change] = []
        self._main, self._kinds = main_namespace(), _Kinds()
        self._seen = set(index.managed)

    def scan(self, owner: Any, module: str, names: tuple[str, ...], registries: bool) -> None:
        """Look through the variables of a module or, under those `names`, a class or an instance."""
        kinds, main, seen = self._kinds, self._main, self._seen
        for name, value in places.variables(owner).copy().items():
            try:
                if not (kind := kinds[type(value)]):
                    continue
                if kind == _FUNCTION:
                    if value.__globals__ is not main and not hasattr(value, "__wrapped__"):
                        continue
                elif id(value) in seen or (
                    kind == _REGISTRY and (not (registries and value) or name in _OF_PYTHONS)
                ):
                    continue
                if kind != _REGISTRY and self._is_notebooks(value):
                    self.changes.append(Change(places.put, _place(module, *names, name), value))
                    continue
                seen.add(id(value))
                if kind == _REGISTRY:
                    if len(value) <= _LARGEST and not _CACHE.search(name):
                        self._scan_registry(value, _place(module, *names, name))
                elif kind == _FUNCTION:
                    if places.is_single_dispatch(value) and id(value.registry) not in seen:
                        seen.add(id(value.registry))
                        self._scan_entries(value.registry, _place(module, *names, name), DISPATCH)
                elif names:
                    seen.remove(id(value))  # it may be met at the top of a module too
                elif _can_be_patched(value) if kind == _CLASS else kind == _INSTANCE and registries:
                    self.scan(value, module, (name,), registries)
            except Exception:  # a library's odd object, such as one whose class cannot be hashed
                continue

    def _scan_registry(self, registry: Any, place: Place) -> None:
        if type(registry) is not list:
            self._scan_entries(registry, place, ITEM)
        elif self._holds_notebooks(registry):
            self.changes.append(Change(places.refill, place, places.contents(registry)))

    def _scan_entries(self, entries: Any, place: Place, kind: str) -> None:
        if self._holds_notebooks(entries.values()) or self._holds_notebooks(entries):
            for key, value in list(entries.items()):
                if self._is_notebooks(value) or self._is_notebooks(key):
                    self.changes.append(Change(places.put, place.then((kind, key)), value))

    def _holds_notebooks(self, values: Iterable[Any]) -> bool:
        kinds = {self._kinds[cls] for cls in set(map(type, values))} - {_NOTHING, _REGISTRY}
        return bool(kinds) and any(map(self._is_notebooks, list(values)))

    def _is_notebooks(self, obj: Any) -> bool:
        """Whether the notebook defined it or its class, or it wraps something that it defined."""
        for _ in range(8):
            kind = self._kinds[type(obj)]
            if kind == _FUNCTION and obj.__globals__ is not self._main:
                obj = getattr(obj, "__wrapped__", None)
            elif kind == _WRAPPER:
                obj = getattr(obj, _WRAPPED[type(obj)])
            elif kind == _INSTANCE and callable(obj):
                obj = places.variables(obj).get("__wrapped__")
            else:
                is_class = kind == _CLASS and _MODULE_OF(obj) == "__main__"
                return is_class or kind in (_FUNCTION, _NOTEBOOKS)
        return False


def _can_be_patched(cls: type) -> bool:
    return not cls.__flags__ & places.IMMUTABLE_TYPE


def _place(module: str, *names: str) -> Place:
    return Place(module, tuple((VARIABLE, name) for name in names))


def find(index: ModuleIndex) -> list[Change]:
    scanner = _Scanner(index)
    for name, module in index.modules.items():
        # The standard library's tables hold threads and handles, which are not registrations.
        if name != "sys":
            scanner.scan(module, name, (), name == "copyreg" or not is_standard(name))
    return [*scanner.changes, *_registered()]


def _registered() -> Iterator[Change]:
    """The entries that only a library's own file can tell from those that it came with."""
    for name, library in libraries.ALL.items():
        if module := sys.modules.get(name):
            for owner, attributes, keys in library.registered(module):
                steps = tuple((ATTRIBUTE, each) for each in attributes.split("."))
                registry = Place(owner, steps)
                kind = ITEM if isinstance(places.look(registry), dict) else VARIABLE
                for place in (registry.then((kind, key)) for key in keys):
                    yield Change(places.put, place, places.look(place))
