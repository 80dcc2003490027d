"""Where in a module an object lives, and reaching it there."""

import contextlib
import functools
import weakref
from collections.abc import Container
from importlib import import_module
from typing import Any, NamedTuple

from ..snapshots import ATOMS, MISSING, variables

# The kinds of step. A variable is an entry of `__dict__`, reached without any code of its owner's.
VARIABLE, ATTRIBUTE, ITEM, CELL, DISPATCH = "variable", "attribute", "item", "cell", "dispatch"
CONTEXT = "context"  # the value of a `ContextVar`
# A handler or a filter: its logger's name, its id, and whether it came before the watch.
LOGGER = "logger"
Access = tuple[str, Any]


class Weakly(weakref.ref[Any]):
    """Stands for a weak dict's member, which watching must not keep alive. A job gets the member."""

    __eq__, __hash__ = object.__eq__, object.__hash__


_stand_ins: dict[int, Weakly] = {}  # one for each member, since a look compares identities


def weakly(member: object) -> object:
    if issubclass(type(member), type):  # which we keep alive anyway
        return member
    if (key := id(member)) not in _stand_ins:
        _stand_ins[key] = Weakly(member, functools.partial(_stand_ins.pop, key))
    return _stand_ins[key]


class Place(NamedTuple):
    module: str
    path: tuple[Access, ...] = ()

    def then(self, step: Access) -> "Place":
        return Place(self.module, (*self.path, step))

    @property
    def parent(self) -> "Place":
        return Place(self.module, self.path[:-1])

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_gone(self) -> bool:
        """Whether it lay under a weak dict's key that has been freed."""
        return any(type(key) is Weakly and key() is None for _, key in self.path)

    def holders(self) -> list["Place"]:
        """The places on the way to it, from its module down."""
        return [Place(self.module, self.path[:length]) for length in range(len(self.path))]

    def is_within(self, labels: Container[str]) -> bool:
        """Whether one of the labels is this place's, or that of a place that holds it."""
        return any(str(each) in labels for each in (*self.holders()[1:], self))

    def __str__(self) -> str:
        return self.module + "".join(map(_step_text, self.path))


def _step_text(step: Access) -> str:
    kind, key = step
    if kind in (VARIABLE, ATTRIBUTE):
        return f".{key}"
    if kind == CONTEXT:
        return ".get()"
    if kind == LOGGER:
        return f".getLogger({key[0]!r})#{key[1]:x}"
    is_plain = any(type(key) is each for each in (*ATOMS, tuple))
    return f"[{key!r:.60}]" if is_plain else f"[{getattr(key, '__name__', type(key).__name__)}]"


def child(owner: Any, step: Access) -> Any:
    """What one step leads to, or `MISSING`."""
    kind, key = step
    with contextlib.suppress(Exception):
        if kind == VARIABLE:
            return variables(owner)[key]
        if kind == ATTRIBUTE:
            return getattr(owner, key)
        if kind == CELL:
            return owner.__closure__[key].cell_contents
        if kind == CONTEXT:
            return owner.get()
        if kind == DISPATCH:
            return owner.registry[key]
        key = key() if type(key) is Weakly else key
        return dict.get(owner, key, MISSING) if isinstance(owner, dict) else owner[key]
    return MISSING


def look(place: Place) -> Any:
    """The object at a place, or `MISSING`."""
    return functools.reduce(child, place.path, import_module(place.module))
