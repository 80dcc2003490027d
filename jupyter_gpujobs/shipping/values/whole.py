"""Making an object arrive whole, though its own pickle leaves out attributes or gives another class.

Its own way still builds it, since that may open a file again or look a singleton up. What that leaves
out is then put back, other than what stands for something of the kernel's.
"""

import enum
import itertools
import pickle
import re
from collections.abc import Callable, Mapping
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from ...analysis.modules import holders
from ...analysis.modules.origins import holds_users_code, is_users_code, reachable
from ...analysis.observing import attributes, walking
from ...analysis.snapshots import HEAP_TYPE, IMMUTABLE_TYPE, by_class, variables
from ..definitions.loading import is_named_by_its_module

Reduced = tuple[Any, ...]
_OWN_WAYS = ("__reduce__", "__reduce_ex__", "__getstate__")
_SLOTS = (MemberDescriptorType, GetSetDescriptorType)
# An attribute like these is left out because it is true of one process only.
_OF_A_PROCESS = re.compile(r"(^|_)(cache|hash|fd|fileno|handle|ptr|pid)_*$|^_.*(cache|hash)", re.I)
_LARGEST_PRIVATE = 2000  # objects. A larger one leads away from its owner, as to a trainer.


@by_class
def has_own_way(cls: Any) -> bool:
    """Whether a class says itself how its objects are pickled."""
    is_ours = str(cls.__module__).startswith("jupyter_gpujobs")
    if is_ours or not cls.__flags__ & HEAP_TYPE or issubclass(cls, enum.Enum):
        return False
    own = (name in vars(base) for base in cls.__mro__[:-1] for name in _OWN_WAYS)
    return any(own) or _answers_any_name(cls)


def _answers_any_name(cls: type) -> bool:
    """Whether pickle would ask an empty copy's `__getattr__` for `__setstate__`, often without end."""
    return not hasattr(cls, "__setstate__") and any("__getattr__" in vars(c) for c in cls.__mro__)


def completed(obj: Any, is_brief: bool = False, also: Mapping[str, Any] = {}) -> Any:
    """What `__reduce__` gives, the rest, and the attributes `also`.

    If `is_brief`, the rest is without a library's private attributes.
    """
    if isinstance(reduced := obj.__reduce_ex__(5), str):
        return reduced
    cls = type(obj)
    padded: list[Any] = [*reduced, *[None] * 4]
    make, arguments, state, items, entries, setter = padded[:6]
    is_named = cls.__module__ == "__main__" or is_named_by_its_module(cls)
    may_change = is_named and not any(cls is each for each in (make, *arguments[:2]))
    is_users = may_change and is_users_code(cls)
    more = left_out(obj, () if is_users else reduced, is_brief)
    if may_change:
        is_all_sent = is_users and more.keys() == _attributes(obj).keys()
        make, arguments = rebuild, (cls, is_all_sent, make, *arguments)
    more = {**_containers_among(arguments, obj), **more, **also}
    if not (more or (state is not None and _answers_any_name(cls))):
        return make, arguments, state, items, entries, setter
    return make, arguments, (state, setter, more), items, entries, restore


def _containers_among(arguments: Reduced, obj: object) -> dict[str, Any]:
    """The attributes that its maker is given and may pass over, as a `GraphModule`'s does hooks."""
    return {
        name: value
        for table in arguments
        if type(table) is dict
        for name, value in variables(obj).items()
        if table.get(name) is value and issubclass(type(value), dict | list | set)
    }


def left_out(obj: object, reduced: Reduced, is_brief: bool) -> dict[str, Any]:
    """The attributes that a pickle lacks, and that are worth sending."""
    cls, own = type(obj), _attributes(obj)
    tables = [each for each in _near(reduced[1:3]) if type(each) is dict] if own else []
    missing = {
        name: value
        for name, value in own.items()
        if not any(table.get(name, table) is value for table in tables)
        if not _OF_A_PROCESS.search(str(name))
    }
    data = {name: value for name, value in missing.items() if _is_data(obj, str(name), value)}
    # Beside something that is made afresh, an attribute may say what state that is in.
    if is_mixed := len(data) < len(missing):
        said = {*dir(cls), *(name for table in tables for name in table if type(name) is str)}
        said.update(
            getattr(getattr(getattr(cls, "__setstate__", 0), "__code__", 0), "co_names", ())
        )
        data = {
            k: v
            for k, v in data.items()
            if type(v) is not bool or not (k in said or _is_private(k))
        }
    if is_users_code(cls):
        return data
    for name in (n for n in missing.keys() - data.keys() if _is_lost_code(missing[n])):
        raise pickle.PicklingError(f"its pickle leaves out {name}, which cannot be pickled")
    if is_brief or is_mixed:
        return {k: v for k, v in data.items() if not _is_private(k) or holds_users_code(v)}
    return data


def _attributes(obj: object) -> dict[str, Any]:
    has_slots = hasattr(type(obj), "__slots__") and is_users_code(type(obj))
    return variables(obj) | attributes.in_slots(obj) if has_slots else variables(obj)


def _is_private(name: object) -> bool:
    return str(name).startswith("_")


def compared(obj: object, reduced: Reduced) -> dict[str, Any]:
    """What a fingerprint takes of the attributes that a pickle lacks."""
    carried = set(map(id, _near(reduced[1:3])))
    return {k: v for k, v in left_out(obj, reduced, True).items() if id(v) not in carried}


def _near(values: Reduced) -> list[Any]:
    found, layer = list[Any](), list(values)
    for _ in range(4):
        found += layer
        short = [each for each in layer if type(each) in (tuple, dict) and len(each) < 1000]
        layer = [part for each in short for part in (each.values() if type(each) is dict else each)]
    return found


def _is_data(owner: object, name: str, value: object) -> bool:
    if holders.is_atom(value):
        return True

    def is_opened(obj: Any) -> bool:
        return obj is not owner and not walking.is_opaque(type(obj))

    for count, each in enumerate(reachable([value], is_opened)):
        is_far = name.startswith("_") and count > _LARGEST_PRIVATE
        if is_far or (each is not owner and walking.is_resource(type(each))):
            return False
    return True


def _is_lost_code(value: object) -> bool:
    """Whether it is a table of the user's functions, such as hooks."""
    is_table = issubclass(type(value), dict | list)
    inside = reachable([value], lambda obj: obj is value) if is_table else ()
    return any(callable(each) and is_users_code(each) for each in itertools.islice(inside, 100))


_blank: set[int] = set()  # the objects that were made without their own way


def rebuild(cls: Any, is_all_sent: bool, make: Callable[..., Any], *arguments: Any) -> Any:
    """Make an object in its own way, and give it its class again."""
    obj = make(*arguments)
    if isinstance(obj, cls):
        return obj
    if not issubclass(cls, base := type(obj)):
        if not (is_all_sent and cls.__new__ is object.__new__):
            return obj  # a proxy, which stands for this
        _blank.add(id(obj := object.__new__(cls)))
    elif base.__flags__ & IMMUTABLE_TYPE:
        was, obj = obj, base.__new__(cls, obj)
        base.__init__(obj, was) if base.__hash__ is None else None
    else:
        object.__setattr__(obj, "__class__", cls)
    return obj


def restore(obj: Any, parts: tuple[Any, Any, dict[str, Any]]) -> None:
    """Set an object's state as pickle does, and then the attributes that its pickle left out."""
    state, setter, more = parts
    if state is None or id(obj) in _blank:
        _blank.discard(id(obj))
    elif setter or hasattr(type(obj), "__setstate__"):
        setter(obj, state) if setter else obj.__setstate__(state)
    else:
        state, slots = state if isinstance(state, tuple) else (state, None)
        variables(obj).update(state or {})
        for name, value in (slots or {}).items():
            setattr(obj, name, value)
    for name, value in more.items():
        is_slot = type(getattr(type(obj), str(name), None)) in _SLOTS
        object.__setattr__(obj, name, value) if is_slot else variables(obj).update({name: value})
