"""Copying an object whose class does not say how, without running any code of that class.

Pickle would call its `__new__`, `__init__` or `__setitem__` again, and so look a singleton up, scale
a number twice, or drop items from a bounded table. Stored pickles name the public functions here.
"""

import collections
import contextlib
import sys
from typing import Any

from ...analysis.modules.origins import is_users_code
from ...analysis.observing import attributes
from ...analysis.snapshots import ATOMS, IMMUTABLE_TYPE, by_class, variables

_VALUES = (int, float, str, bytes, tuple)
_MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
_BASES = (*_VALUES, *_MAPPINGS, collections.deque, list, set, BaseException, object)
_OWN_WAYS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_OWN_WAYS |= {"__getnewargs__", "__getnewargs_ex__"}


def reduce(obj: Any, returning: bool) -> tuple[Any, ...] | None:
    """None where pickle's way is as good, or the class has its own."""
    cls: Any = type(obj)
    if not _is_transparent(cls):
        return None
    base: Any = next(each for each in cls.__mro__ if each in _BASES)
    is_shared = sys.getrefcount(variables(obj)) > _UNSHARED  # as after `config = vars(args)`
    own, slots = variables(obj), attributes.in_slots(obj)
    if base is object and returning and not (own or slots):
        return None  # a marker, which its `__new__` may look up
    is_keyed = base is object and cls.__hash__ not in (None, object.__hash__)
    if base is object and cls.__new__ is object.__new__ and not (is_shared or is_keyed):
        return None
    # A set that leads back to the object hashes it before it is filled.
    first = {k: v for k, v in own.items() if type(v) in ATOMS} if is_keyed else {}
    arguments = base.__getnewargs__(obj) if base in _VALUES else ()
    state = base, _items(obj, base), own, is_shared, slots
    return blank, (cls, arguments, first), state, None, None, fill


@by_class
def _is_transparent(cls: Any) -> bool:
    def adds_nothing(each: Any) -> bool:
        if each.__flags__ & IMMUTABLE_TYPE:
            return issubclass(each, BaseException) and not attributes.is_kept_in_c(each)
        has_new = "__new__" in vars(each) and not is_users_code(each)
        return not has_new and (each is collections.Counter or _OWN_WAYS.isdisjoint(vars(each)))

    is_ours = cls.__module__ == "argparse" or is_users_code(cls)
    is_data = is_ours or (issubclass(cls, dict) and cls not in (*_BASES, collections.Counter))
    return is_data and all(each in _BASES or adds_nothing(each) for each in cls.__mro__)


def _items(obj: Any, base: Any) -> Any:
    if base in _MAPPINGS:
        factory = obj.default_factory if base is collections.defaultdict else None
        return list(base.keys(obj)), list(base.values(obj)), factory
    if base is collections.deque:
        return list(base.__iter__(obj)), obj.maxlen
    if base is BaseException:
        return obj.args
    return (list(base.__iter__(obj)),) if base in (list, set) else ()


def blank(cls: type, arguments: tuple[Any, ...], first: dict[str, Any]) -> Any:
    maker = next(each for each in cls.__mro__ if each.__flags__ & IMMUTABLE_TYPE)
    variables(obj := maker.__new__(cls, *arguments)).update(first)
    return obj


def fill(obj: Any, state: tuple[Any, Any, dict[str, Any], bool, dict[str, Any]]) -> None:
    base, items, own, is_shared, slots = state
    if base in _MAPPINGS:
        base.__init__(obj, *[items[2]] * (base is collections.defaultdict))
        for key, value in zip(*items[:2], strict=True):
            base.__setitem__(obj, key, value)
    elif items:
        base.__init__(obj, *items)
    with contextlib.suppress(AttributeError):  # it has only slots
        object.__setattr__(obj, "__dict__", own) if is_shared else variables(obj).update(own)
    for name, value in slots.items():
        object.__setattr__(obj, name, value)


class _Sample:
    pass


_UNSHARED = sys.getrefcount(variables(_sample := _Sample()))
