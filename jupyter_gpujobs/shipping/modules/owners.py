"""Pickling an object that belongs to a module as that module's object in the job."""

import enum
import sys
from collections.abc import Iterable
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

from ..definitions.loading import main_namespace
from ..moved import Unpickler
from ..state import shapes
from ..values import reducers
from ..values.pickler import Call, CodePickler
from ..values.probe import Probe, probe
from . import places
from .index import ModuleIndex, is_standard
from .places import ATOMS, Change, Place

if TYPE_CHECKING:  # a job uses this module too, and would pay for the import
    from ..state.survey import Survey

Met = dict[int, tuple[object, Call | None]]  # by id: an object, and the reference to it if any
_VALUES = (*ATOMS, frozenset, PurePath, enum.Enum, CodeType, MethodType, BuiltinFunctionType)


@places.by_class
def _may_be_owned(cls: type) -> bool:
    return not issubclass(cls, (*_VALUES, type, FunctionType, ModuleType, Call))


@places.by_class
def is_mutable(cls: Any) -> bool:
    """Whether two copies of such an object could come to differ."""
    is_torch = any(f"{c.__module__}.{c.__name__}" == "torch.Tensor" for c in cls.__mro__)
    has_state = cls.__hash__ is object.__hash__ and bool(cls.__dictoffset__)
    return _may_be_owned(cls) and (cls.__hash__ is None or has_state or is_torch)


class Owners:
    """What a launch knows of the modules' objects, shared by its picklers."""

    def __init__(self, index: ModuleIndex, survey: "Survey | None" = None) -> None:
        self.index, self.survey = index, survey
        self.named: dict[int, tuple[object, str]] = {}  # what no copy was made of, for fingerprints
        self.made: dict[int, tuple[object, str]] = {}  # by the plan's steps
        self.fixed: set[str] = set()  # the places and packages whose contents the plan sees to
        self.views: dict[int, tuple[Any, ...]] = {}
        self.namespaces: dict[int, object] = {}  # by the id of their `__dict__`
        self._replaced: set[tuple[str, str]] = set()
        self._probes: dict[int, tuple[object, Probe]] = {}
        self.holders: dict[int, object] = {}  # for a part of a closed object, that object
        for key, (obj, homes) in index.local.items():
            is_closed = survey and key not in survey.opened and not shapes.is_definition(obj)
            if is_closed and not self.probe(obj).error and not self.is_stale(homes[0]):
                parts = self.probe(obj).inside.items()
                self.holders |= {k: obj for k, part in parts if k != key and is_mutable(type(part))}

    def probe(self, obj: object) -> Probe:
        if id(obj) not in self._probes:
            self._probes[id(obj)] = obj, probe(obj, keep_inside=id(obj) in self.index.local)
        return self._probes[id(obj)][1]

    def is_stale(self, place: Place) -> bool:
        return bool(self.survey and self.survey.is_stale(place.module))

    def note_changes(self, changes: Iterable[Change]) -> None:
        self._replaced = {places.dotted_name(change.place) for change in changes}

    def tie_namespaces(self, values: list[Any]) -> None:
        """Keep `vars(namespace)` tied to it, which can be done only from the dict's side."""
        dicts = {id(each) for each in values if type(each) is dict}
        for each in values:
            if (
                type(each) is SimpleNamespace
                and id(vars(each)) in dicts
                and not self.index.home(each)
            ):
                self.views[id(each)] = SimpleNamespace, (), dict(vars(each))
                self.namespaces[id(vars(each))] = each

    def original(self, obj: Any) -> tuple[str, str] | None:
        """The name of a module's definition that a patch has taken the place of."""
        if not (self._replaced and callable(obj)):
            return None
        named = issubclass(type(obj), type | FunctionType | BuiltinFunctionType)
        if not (named or str(type(obj).__module__).startswith("numpy")):
            return None
        module, name = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
        if not (
            isinstance(module, str) and isinstance(name, str) and (module, name) in self._replaced
        ):
            return None
        if type(obj) is FunctionType and obj.__globals__ is not vars(sys.modules[module]):
            return None  # a wrapper that took its name
        steps = tuple((places.ATTRIBUTE, each) for each in name.split("."))
        if places.look(Place(module, steps)) is obj:
            return None
        self.named[id(obj)] = obj, f"{module}.{name}"
        return module, name


class OwnedPickler(CodePickler):
    """Sends a module's object as a reference, with the contents that it has in the notebook.

    An object that cannot be refilled is copied, and the copy takes its place in the module.
    """

    def __init__(self, owners: Owners, *arguments: Any, refer_only: bool = False) -> None:
        super().__init__(*arguments)
        self.met: Met = {}
        self.met_before: Met = {}  # by a pickle that is loaded before this one
        self.copied: dict[int, object] = {}
        self.named = owners.named
        self.refers = False
        self._owners, self._refer_only = owners, refer_only
        self._parts: dict[int, Place] = {}  # of the installed modules' objects that were met

    def persistent_id(self, obj: Any) -> object:
        if type(obj) in ATOMS:
            return None
        # In a list, so that it cannot be mistaken for another kind of id once it is unpickled.
        return [call] if (call := self._reference(obj)) else None

    def _reference(self, obj: Any) -> Call | None:
        key, owners = id(obj), self._owners
        if key in self.met:
            return self.met[key][1]
        if key in self.met_before and self.met_before[key][1]:
            self.refers = True
            return self.met_before[key][1]
        if key in owners.namespaces:
            return Call(vars, owners.namespaces[key])
        if key in owners.made and key not in owners.index.local:
            self.refers = True
            owners.named[key] = owners.made[key]
            return Call(from_setup, owners.made[key][1])
        if _may_be_owned(type(obj)):
            if place := owners.index.home(obj) or self._parts.get(key):
                return self._owned(obj, place)
            if key in owners.holders and id(holder := owners.holders[key]) not in self.met:
                self.met[key] = obj, None
                return None if self._refer_only else Call(places.last, holder, obj)
        return None

    def module_objects(self) -> dict[int, object]:
        return self.copied | {key: obj for key, (obj, reference) in self.met.items() if reference}

    def reducer_override(self, obj: Any) -> Any:
        if name := self._owners.original(obj):
            self.found.modules[name[0]] = None
            return places.original, name
        return self._owners.views.get(id(obj)) or super().reducer_override(obj)

    def _owned(self, obj: Any, place: Place) -> Call | None:
        owners, key, cls = self._owners, id(obj), type(obj)
        is_local = key in owners.index.local
        self.met[key] = obj, None
        if not is_local and self._travels_by_itself(obj):
            return None
        is_opened = bool(owners.survey and key in owners.survey.opened and shapes.is_open(obj))
        error = "" if is_opened else owners.probe(obj).error
        if error and owners.survey and key in owners.survey.handled and not is_local:
            return None  # the notebook has set it up, so pickling must say that it cannot travel
        self.refers, self.found.modules[place.module] = True, None
        is_modules_own = key in owners.index.managed or is_standard(place.module)
        if error or key in owners.index.managed:
            owners.named[key] = obj, str(place)
        if error or is_modules_own or self._refer_only or self._keeps_its_contents(place):
            self.met[key] = obj, Call(places.find, place, cls.__name__)
            return self.met[key][1]
        if not shapes.is_open(obj):
            self.copied[key] = obj
            return Call(places.rebind, owners.index.homes(obj) or [place], obj)
        if not is_local:
            parts = (shapes.parts_of(obj) or {}).items()
            self._parts |= {id(v): place.then(step) for step, v in parts if shapes.is_open(v)}
        self.met[key] = obj, Call(places.claim, place, cls)
        return Call(places.fill, self.met[key][1], places.contents(obj))

    def _travels_by_itself(self, obj: Any) -> bool:
        """Whether an installed module's object is best left to its own way of pickling."""
        if id(obj) in self._owners.index.managed and is_mutable(type(obj)):
            return reducers.reduce(obj, False, {}) is not None
        if type(obj).__module__ == "__main__":
            return True
        is_data = shapes.is_open(obj) or type(obj).__hash__ is None or hasattr(type(obj), "storage")
        return not (is_data and not callable(obj)) and not self._owners.probe(obj).error

    def _keeps_its_contents(self, place: Place) -> bool:
        label = str(place)
        below = (f"{label}.", f"{label}[")
        fixed = any(each == label or each.startswith(below) for each in self._owners.fixed)
        return fixed or place.package in self._owners.fixed or self._owners.is_stale(place)


def from_setup(name: str) -> Any:
    return main_namespace()[name]


class OwnedUnpickler(Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        return pid[0]  # unpickling the id has already found the object
