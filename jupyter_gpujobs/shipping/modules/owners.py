"""Pickling an object that belongs to a module as that module's object in the job."""

import copy
import enum
import marshal
import sys
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from ... import secrets
from ...analysis.modules.origins import is_standard, is_users
from ...analysis.modules.places import ATTRIBUTE, Place, look
from ...analysis.snapshots import ATOMS, by_class
from ..definitions.loading import main_namespace
from ..libraries import numpy
from ..moved import Unpickler
from ..values import parts, reducers, shared_memory
from ..values.buffers import LARGE
from ..values.pickler import Call, CodePickler
from ..values.probe import probe
from . import updates
from .index import ModuleIndex

Met = dict[int, tuple[object, Call | None]]  # by id: an object, and the reference to it if any
Held = dict[int, tuple[object, Place]]  # by id: a module's object, and its place
_LOWEST_ADDRESS = 1 << 24
_VALUES = (*ATOMS, frozenset, PurePath, enum.Enum, CodeType, MethodType, BuiltinFunctionType)


@by_class
def _may_be_owned(cls: Any) -> bool:
    return not issubclass(cls, (*_VALUES, type, FunctionType, ModuleType, Call))


@by_class
def is_mutable(cls: Any) -> bool:
    """Whether two copies of such an object could come to differ."""
    is_torch = any(f"{c.__module__}.{c.__name__}" == "torch.Tensor" for c in cls.__mro__)
    has_state = cls.__hash__ is object.__hash__ and bool(cls.__dictoffset__)
    return _may_be_owned(cls) and (cls.__hash__ is None or has_state or is_torch)


def can_be_refilled(obj: Any) -> bool:
    cls = type(obj)
    return cls in (dict, list, set) or (updates.is_plain(cls) and not reducers.has_reducer(obj))


def interned(text: bytes) -> str:
    """The one object that Python's literals of this text are. Stored pickles name this."""
    return sys.intern(text.decode())


class Owners:
    """What a launch knows of the modules' objects, shared by its picklers."""

    def __init__(self, index: ModuleIndex, changed: Iterable[Place] = ()) -> None:
        self.index = index
        self.named: dict[int, tuple[object, str]] = {}  # what no copy was made of, for fingerprints
        self.made: dict[int, tuple[object, str]] = {}  # by the plan's steps
        self.rewritten: set[int] = set()  # the arrays and the like that have changed in place
        # Whether a job's own import, with the updates, gives the object there its right contents.
        self.is_settled: Callable[[Place], bool] = lambda place: False
        self.changed_by_classes: dict[str, set[str]] = {}  # packages, by the notebook's class
        self.views: dict[int, tuple[Any, ...]] = {}
        self.namespaces: dict[int, object] = {}  # by the id of their `__dict__`
        self.scopes: set[int] = set()  # of the dicts that are functions' globals too
        self.by_id: dict[int, object] = {}  # those whose ids are sent too
        self.interned: dict[int, list[Call]] = {}  # by the ids of texts
        modules = [sys.modules[name] for name in ("math", "numpy") if name in sys.modules]
        self.nans = {id(vars(each).get("nan")): [Call(getattr, each, "nan")] for each in modules}
        self._replaced = set(map(updates.dotted_name, changed))
        self._errors: dict[int, tuple[object, str]] = {}

    def error(self, obj: object) -> str:
        """Why it cannot be pickled, if it cannot."""
        if id(obj) not in self._errors:
            self._errors[id(obj)] = obj, probe(obj).error
        return self._errors[id(obj)][1]

    def tie_namespaces(self, values: list[Any]) -> None:
        """Keep a dict tied to the namespace or the functions whose variables it holds."""
        dicts = {id(each) for each in values if type(each) is dict}
        for each in values:
            if id(each) in dicts and "__builtins__" in each and each is not main_namespace():
                self.scopes.add(id(each))
            is_tied = type(each) is SimpleNamespace and id(vars(each)) in dicts
            if is_tied and not self.index.home(each):
                self.views[id(each)] = SimpleNamespace, (), dict(vars(each))
                self.namespaces[id(vars(each))] = each

    def tie_ids(self, pickler: "OwnedPickler") -> None:
        """Keep `id(x)` the id of `x`, as `frozen = list(map(id, layer.parameters()))` needs."""
        memo = pickler.memo.copy() if pickler.large_integers else {}
        for key in pickler.large_integers & (memo.keys() | pickler.met.keys()):
            self.by_id[key] = memo[key][1] if key in memo else pickler.met[key][0]

    def tie_texts(self, literals: Iterable[str]) -> None:
        """Keep `kind is "relu"` true where it is in the kernel, which has one object for both."""
        self.interned = {id(each): [Call(interned, each.encode())] for each in literals}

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
        if look(Place(module, tuple((ATTRIBUTE, each) for each in name.split(".")))) is obj:
            return None
        self.named[id(obj)] = obj, f"{module}.{name}"
        return module, name


class OwnedPickler(CodePickler):
    """Sends a module's object as a reference.

    A local module's gets the contents that it has in the notebook too, as an import may read a file or
    the clock. One that cannot be refilled is copied, and the copy takes its place in the module.
    """

    def __init__(self, owners: Owners, *arguments: Any, refer_only: bool = False) -> None:
        super().__init__(*arguments)
        self.met: Met = {}
        self.met_before: Met = {}  # by a pickle that is loaded before this one
        self.filled: Held = {}  # or copied
        self.sharers: list[object] = []  # what may share memory with another
        self.archives: list[tuple[Any, ...]] = []  # each with its parts
        self.large_integers: set[int] = set()
        self.named, self.scopes = owners.named, owners.scopes
        self.refers = False
        self._owners, self._refer_only = owners, refer_only
        self._secrets = found if (found := secrets.packing.get()) and found.names else None

    def persistent_id(self, obj: Any) -> object:
        if (cls := type(obj)) in ATOMS:
            if cls is int and obj > _LOWEST_ADDRESS:
                self.large_integers.add(obj)
                return [Call(id, self._owners.by_id[obj])] if obj in self._owners.by_id else None
            if cls is float and obj != obj:  # which a table finds only by its identity
                return self._owners.nans.get(id(obj))
            if self._secrets and cls in (str, bytes) and self._secrets.occur_in(obj):
                return [Call(secrets.revealed, self._secrets.hidden(obj))]
            return self._owners.interned.get(id(obj))
        # In a list, so that it cannot be mistaken for another kind of id once it is unpickled.
        return [call] if (call := self._reference(obj)) else None

    def _sends_updates_for(self, cls: type) -> bool:
        changed = self._owners.changed_by_classes.get(cls.__qualname__, ())
        is_seen = cls.__module__ == "__main__" and any(map(is_users, changed))
        return is_seen or super()._sends_updates_for(cls)

    def _reference(self, obj: Any) -> Call | None:
        key, owners = id(obj), self._owners
        if key in self.met:
            return self.met[key][1]
        if key in self.met_before and self.met_before[key][1]:
            self.refers = True
            return self.met_before[key][1]
        if key in owners.namespaces:
            return Call(vars, owners.namespaces[key])
        place = owners.index.home(obj) if _may_be_owned(type(obj)) else None
        if key in owners.made and not (place and owners.index.is_local(place)):
            self.refers = True
            owners.named[key] = owners.made[key]
            return Call(from_setup, owners.made[key][1])
        return self._owned(obj, place) if place else None

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType and self._secrets and self._secrets.occur_in(marshal.dumps(obj)):
            return with_constants, (
                marshal.dumps(obj.replace(co_consts=(None,) * len(obj.co_consts))),
                obj.co_consts,
            )
        if name := self._owners.original(obj):
            self.found.modules[name[0]] = None
            return updates.original, name
        if shared_memory.may_share(type(obj)):
            self.sharers.append(obj)
        if inside := parts.parts_of(obj):
            self.archives.append(inside)
        return (
            self._owners.views.get(id(obj)) or numpy.shareable(obj) or super().reducer_override(obj)
        )

    def _owned(self, obj: Any, place: Place) -> Call | None:
        owners, key, cls = self._owners, id(obj), type(obj)
        is_local, is_rewritten = owners.index.is_local(place), key in owners.rewritten
        self.met[key] = obj, None
        if not (is_local or is_rewritten) and self._travels_by_itself(obj, place):
            return None
        self.refers, self.found.modules[place.module] = True, None
        is_open = owners.index.is_open(obj)
        is_plain = can_be_refilled(obj)
        is_sent = is_rewritten or (is_local and not (self._refer_only or owners.is_settled(place)))
        if not is_sent or (not (is_open and is_plain) and owners.error(obj)):
            is_constant = is_standard(place.module) and place.module != "sys"
            if not (is_local or is_constant) or owners.error(obj):
                owners.named[key] = obj, str(place)
            self.met[key] = obj, Call(updates.find, place, cls.__name__)
            return self.met[key][1]
        self.filled[key] = obj, place
        if is_plain:
            self.met[key] = obj, Call(updates.claim, place, cls)
            return Call(updates.fill, self.met[key][1], updates.contents(obj))
        if is_open:  # so each of its parts is a module's object too, and can be sent as one
            self.met[key] = obj, Call(updates.find, place, cls.__name__)
            return Call(updates.last, owners.index.parts(obj), self.met[key][1])
        homes = owners.index.homes(obj, place) or [place]
        if _is_worth_overwriting(obj, is_rewritten):  # since a default or a closure may hold it too
            self.met[key] = obj, Call(updates.overwrite, homes, copy.deepcopy(obj))
            return self.met[key][1]
        return Call(updates.rebind, homes, obj)

    def _travels_by_itself(self, obj: Any, place: Place) -> bool:
        """Whether an installed module's object is best left to its own way of pickling."""
        if type(obj).__module__ == "__main__" or reducers.reduce(obj, False) is not None:
            return True
        is_data = (
            can_be_refilled(obj) or type(obj).__hash__ is None or hasattr(type(obj), "storage")
        )
        if is_data and not callable(obj):
            return len(place.path) > 1 and not self._owners.index.is_open(obj)
        return not self._owners.error(obj) or (len(place.path) > 1 and is_standard(place.module))


def _is_worth_overwriting(obj: Any, has_changed: bool) -> bool:
    """Not so for a large array as it was imported, whose copy the jobs can share."""
    name = reducers.type_name(type(obj))
    if name == "numpy.ndarray" and not obj.dtype.hasobject:
        return bool(has_changed or obj.nbytes < LARGE)
    return name in reducers.GENERATORS


def with_constants(code: bytes, constants: tuple[object, ...]) -> Any:
    """Rebuild code whose constants were pickled apart, as one of them holds a secret."""
    return marshal.loads(code).replace(co_consts=constants)


def from_setup(name: str) -> Any:
    return main_namespace()[name]


class OwnedUnpickler(Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        return pid[0]  # unpickling the id has already found the object
