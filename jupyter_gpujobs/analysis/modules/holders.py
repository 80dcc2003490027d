"""Reading what an object holds, one level deep, without running any of its code."""

import collections
import contextlib
import contextvars
import enum
import functools
import gc
import threading
import weakref
from collections.abc import Callable
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ..observing import attributes, walking
from ..snapshots import ATOMS, MISSING, variables
from .places import ATTRIBUTE, CELL, CONTEXT, DISPATCH, ITEM, VARIABLE, child, weakly

# The ways of holding, beyond those that are kinds of step too.
LIST, SET, TUPLE, WEAK, SLOTS, DEFAULTS, PER_THREAD = (
    *("list", "set", "tuple", "weak", "slots", "defaults", "per thread"),
)
WRAPS = "wraps"  # as a bound method does its object
OPAQUE = "opaque"  # only a digest shows a change, as in an array
CLOSED = "closed"  # nothing does, as in a lock
STEPS = dict.fromkeys((LIST, TUPLE, WEAK), ITEM) | dict.fromkeys(
    (SLOTS, DEFAULTS, PER_THREAD, WRAPS), ATTRIBUTE
)
Contents = dict[Any, Any]

_ATOMS = frozenset(map(id, ATOMS))  # by id, as a class whose metaclass has `__eq__` has no hash
_ITEMS: list[tuple[Any, str]] = [
    (dict, ITEM),
    ((list, collections.deque), LIST),
    (set, SET),
    (tuple, TUPLE),
]
_WRAPPED = ("__self__", "__func__", "args", "keywords")
_classes: list[type] = []  # which keeps their ids from being used again


class _Ways(dict[int, tuple[str, ...]]):
    def of(self, cls: type) -> tuple[str, ...]:
        """How the objects of a class hold things."""
        if id(cls) not in self:
            _classes.append(cls)
            self[id(cls)] = ()
            with contextlib.suppress(Exception):
                self[id(cls)] = _ways_of(cls)
        return self[id(cls)]


ways = _Ways(dict.fromkeys(_ATOMS, ()))


def _ways_of(cls: Any) -> tuple[str, ...]:
    # Read first, which completes a C class that its module left unfinished, as f2py's do.
    # Asking an abstract class about such a one crashes Python 3.10.
    bases = cls.__mro__
    if cls is FunctionType:
        return CELL, DEFAULTS, VARIABLE
    if issubclass(cls, type):
        return (VARIABLE,)
    if cls in (MethodType, staticmethod, classmethod, functools.partial):
        return (WRAPS,)
    if issubclass(cls, enum.Enum):
        return (VARIABLE,)
    if issubclass(cls, (ModuleType, frozenset, *ATOMS)):
        return ()
    if cls is contextvars.ContextVar:
        return (CONTEXT,)
    if issubclass(cls, threading.local):
        return (PER_THREAD,)
    if issubclass(cls, weakref.WeakKeyDictionary | weakref.WeakValueDictionary):
        return (WEAK,)
    if walking.is_opaque(cls):
        return (OPAQUE,)
    if walking.is_left_alone(cls):
        return (CLOSED,)
    found = [way for kinds, way in _ITEMS if issubclass(cls, kinds)]
    own = next((variables(c)["__dict__"] for c in bases if "__dict__" in variables(c)), None)
    found += [VARIABLE] * (type(own) in (GetSetDescriptorType, MemberDescriptorType))
    found += [SLOTS] * bool(hasattr(cls, "__slots__") and attributes.layout(cls).slots)
    return tuple(found) or (CLOSED,) * (cls.__hash__ is object.__hash__ and not _is_code(cls))


def _is_code(cls: type) -> bool:
    return hasattr(cls, "__get__") or "__call__" in dir(cls)


def is_atom(value: object) -> bool:
    return id(type(value)) in _ATOMS


def are_atoms(values: Any) -> bool:
    return _ATOMS.issuperset(map(id, map(type, values)))


def is_single_dispatch(obj: Any) -> bool:
    is_wrapper = type(obj) is FunctionType and obj.__code__.co_filename == functools.__file__
    return is_wrapper and "registry" in vars(obj)


def _entries(table: Any) -> Contents:
    base: Any = (
        collections.OrderedDict if issubclass(type(table), collections.OrderedDict) else dict
    )
    return table.copy() if type(table) is dict else dict(base.items(table))


def _weak_entries(table: Any) -> Contents:
    if issubclass(type(table), weakref.WeakKeyDictionary):
        return {weakly(key): value for key, value in table.items()}
    return {key: weakly(value) for key, value in table.items()}


def _listed(obj: Any) -> Contents:
    base: Any = next(b for b in (list, tuple, collections.deque) if issubclass(type(obj), b))
    return dict(enumerate(base.__iter__(obj)))


def _own_variables(obj: Any) -> Any:
    found = variables(obj)  # a class gives a view of its own
    return gc.get_referents(found)[0] if issubclass(type(obj), type) else found


def _by_steps(obj: Any, kind: str, keys: Any) -> Contents:
    return {key: found for key in keys if (found := child(obj, (kind, key))) is not MISSING}


# For each way: a copy of what is held, and the objects whose references change when that does.
READERS: dict[str, tuple[Callable[[Any], Contents], Callable[[Any], Any]]] = {
    VARIABLE: (lambda obj: _entries(_own_variables(obj)), lambda obj: [_own_variables(obj)]),
    PER_THREAD: (
        lambda obj: attributes.of_thread(obj).copy(),
        lambda obj: [attributes.of_thread(obj)],
    ),
    ITEM: (_entries, lambda obj: [obj]),
    WEAK: (_weak_entries, lambda obj: [obj.data]),
    LIST: (_listed, lambda obj: [obj]),
    TUPLE: (_listed, lambda obj: []),
    WRAPS: (lambda obj: _by_steps(obj, ATTRIBUTE, _WRAPPED), lambda obj: []),
    SET: (lambda obj: {id(each): each for each in list(set.__iter__(obj))}, lambda obj: [obj]),
    SLOTS: (attributes.in_slots, lambda obj: [obj]),
    DISPATCH: (lambda obj: dict(obj.registry), lambda obj: gc.get_referents(obj.registry)),
    CONTEXT: (lambda obj: _by_steps(obj, CONTEXT, [None]), lambda obj: []),
    CELL: (
        lambda obj: _by_steps(obj, CELL, range(len(obj.__closure__))),
        lambda obj: obj.__closure__,
    ),
    DEFAULTS: (
        lambda obj: {"__defaults__": obj.__defaults__, "__kwdefaults__": obj.__kwdefaults__},
        lambda obj: [obj],
    ),
}
