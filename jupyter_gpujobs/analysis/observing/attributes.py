"""Which of an object's attributes are its state, found without running any of its code."""

import contextlib
import functools
import gc
import threading
import types
from typing import Any, NamedTuple

from ..snapshots import ATOMS, Has, variables

_MOST_ENTRIES = 16  # of a cache that keeps singletons, and not the answers to many questions


class Layout(NamedTuple):
    slots: list[Any]
    caches: set[str]  # its cached properties
    has: int
    package: str


@functools.lru_cache(maxsize=1024)
def layout(cls: Any) -> Layout:
    own = {name: value for base in cls.__mro__[::-1] for name, value in variables(base).items()}
    slots = [v for k, v in own.items() if type(v) is types.MemberDescriptorType and k[:2] != "__"]
    caches = {name for name, value in own.items() if isinstance(value, functools.cached_property)}
    learns = any(callable(own.get(name)) for name in ("fit", "learn", "train", "init"))
    package = str(cls.__module__).partition(".")[0]
    return Layout(slots, caches, Has.OBJECT | Has.LEARNER * learns, package)


def of_object(obj: object, found: Layout, is_users: bool) -> dict[str, Any]:
    """Without what an installed library remembers there when the object is read."""
    state = variables(obj) | in_slots(obj) if found.slots else variables(obj)
    if is_users:
        return state
    return {k: v for k, v in state.items() if k not in found.caches and "cache" not in str(k)}


def in_slots(obj: Any) -> dict[str, Any]:
    state = {}
    cls: Any = type(obj)
    for slot in layout(cls).slots:
        with contextlib.suppress(AttributeError):
            state[slot.__name__] = slot.__get__(obj)
    return state


def of_thread(local: threading.local) -> Any:
    """The attributes that a `threading.local` has in this thread."""
    return threading.local.__getattribute__(local, "__dict__")


def of_cache(function: Any) -> list[Any]:
    """The objects that a `functools.cache` keeps, which only the collector shows."""
    info = function.cache_info()
    held = gc.get_referents(function) if 0 < info.currsize <= _MOST_ENTRIES else []
    tables = [each for each in held if type(each) is dict and each is not vars(function)]
    if info.maxsize is None:
        held = [value for table in tables for value in table.values()]
    return [
        each
        for each in held
        if all(each is not own for own in (vars(function), *tables[-1:]))
        if not (type(each) in (*ATOMS, object) or issubclass(type(each), type | types.FunctionType))
    ]


def of_class(cls: type) -> dict[str, Any]:
    """Without Python's own bookkeeping."""
    return {
        name: value
        for name, value in variables(cls).items()
        if not name.startswith(("__", "_abc_", "_value2member_map_"))
        or isinstance(value, types.FunctionType | classmethod | staticmethod)
    }


def is_kept_in_c(cls: Any) -> bool:
    """Whether a class adds fields that are no attributes."""
    is_pythons = {"__slots__", "__weakref__"} & variables(cls).keys()
    return not is_pythons and cls.__basicsize__ > cls.__base__.__basicsize__
