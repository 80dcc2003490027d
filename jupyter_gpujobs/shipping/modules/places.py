"""Where in a module an object lives, and reaching it there. Stored pickles name these functions."""

import collections
import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ...analysis.modules.places import ATTRIBUTE as ATTRIBUTE
from ...analysis.modules.places import CELL as CELL
from ...analysis.modules.places import DISPATCH as DISPATCH
from ...analysis.modules.places import ITEM as ITEM
from ...analysis.modules.places import MISSING as MISSING
from ...analysis.modules.places import VARIABLE as VARIABLE
from ...analysis.modules.places import Place as Place
from ...analysis.modules.places import Step as Step
from ...analysis.modules.places import child as child
from ...analysis.modules.places import look as look
from ...analysis.observing.imports import when_imported
from ...analysis.snapshots import ATOMS as ATOMS
from ...analysis.snapshots import variables as variables
from .. import notices

_CONTAINERS = (collections.OrderedDict, dict, list, set)
_PLAIN_BASES = {object, SimpleNamespace, collections.defaultdict, *_CONTAINERS}
WEAK = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_OWN_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__slots__")
IMMUTABLE_TYPE = 1 << 8  # in the flags of a class that is written in C


class Change(NamedTuple):
    """One thing to do to a module in a job."""

    action: Callable[[Place, Any], None]
    place: Place
    value: Any = None
    certain: bool = True  # that the notebook did it; otherwise the value only may differ in a job


def by_class(question: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Remember the answer for each class, since pickling asks it of every object."""
    return functools.lru_cache(maxsize=4096)(question)


@by_class
def is_plain(cls: type) -> bool:
    """Whether its instances are no more than their variables and items, and so can be refilled."""
    own = [base for base in cls.__mro__ if base not in _PLAIN_BASES]
    return not any(
        base.__flags__ & IMMUTABLE_TYPE
        or base in (*WEAK, weakref.WeakSet)
        or "__dict__" not in dir(cls)
        or any(map(vars(base).get, _OWN_PICKLING))
        for base in own
    )


def container_type(obj: Any) -> Any:
    return next((base for base in _CONTAINERS if issubclass(type(obj), base)), None)


def find(place: Place, type_name: str = "") -> Any:
    """The object at a place, which must be there, and of the type that the notebook's has."""
    if (found := look(place)) is MISSING or type_name not in ("", type(found).__name__):
        raise LookupError(
            f"{place} is not what it is in the notebook, since a job imports {place.module} afresh. "
            f"{notices.remedy('the cell that makes it')}"
        )
    return found


def claim(place: Place, cls: type) -> Any:
    """The object at a place, or a new and empty one if the module does not make it by itself."""
    if type(found := look(place)) is cls:
        return found
    return next(base for base in cls.__mro__ if base in _PLAIN_BASES).__new__(cls)  # type: ignore[call-overload]


def contents(obj: Any) -> tuple[Any, dict[str, Any]]:
    """A shallow copy of a plain object's items and variables, for `fill`."""
    base = container_type(obj)
    items = base and list(base.items(obj) if issubclass(base, dict) else base.__iter__(obj))
    factory = {"default_factory": obj.default_factory} if _has_factory(obj) else {}
    return items, {**variables(obj), **factory}


def _has_factory(obj: Any) -> bool:
    return issubclass(type(obj), collections.defaultdict)


def fill(obj: Any, content: tuple[Any, dict[str, Any]]) -> Any:
    items, named = content[0], dict(content[1])
    if _has_factory(obj):
        obj.default_factory = named.pop("default_factory")
    variables(obj).clear()
    variables(obj).update(named)
    if base := container_type(obj):
        base.clear(obj)
        if issubclass(base, dict):
            for key, value in items:
                base.__setitem__(obj, key, value)
        else:
            (list.extend if base is list else set.update)(obj, items)
    return obj


def refill(place: Place, content: tuple[Any, dict[str, Any]]) -> None:
    fill(find(place), content)


_originals: dict[tuple[str, str], Any] = {}  # what `put` replaced, by module and dotted name


def dotted_name(place: Place) -> tuple[str, str]:
    return place.module, ".".join(str(key) for _, key in place.path)


def original(module: str, name: str) -> Any:
    """A module's own definition of that name, even after a patch has taken its place."""
    if (module, name) in _originals:
        return _originals[module, name]
    return functools.reduce(getattr, name.split("."), import_module(module))


def put(place: Place, value: Any) -> None:
    owner, (kind, key) = find(place.parent), place.path[-1]
    if kind in (VARIABLE, ATTRIBUTE) and callable(old := child(owner, (ATTRIBUTE, key))):
        _originals.setdefault(dotted_name(place), old)
    if kind == ATTRIBUTE:
        setattr(owner, key, value)
    elif kind == VARIABLE and isinstance(owner, type):
        type.__setattr__(owner, key, value)
    elif kind == VARIABLE:
        variables(owner)[key] = value
    elif kind == CELL:
        owner.__closure__[key].cell_contents = value
    elif kind == DISPATCH:
        owner.register(key, value)
    else:
        (container_type(owner) or type(owner)).__setitem__(owner, key, value)


def remove(place: Place, _: None) -> None:
    owner, (kind, key) = look(place.parent), place.path[-1]
    with contextlib.suppress(AttributeError, KeyError, TypeError):  # it is gone already
        if kind == ITEM:
            container_type(owner).__delitem__(owner, key)
        elif kind == VARIABLE and not isinstance(owner, type):
            del variables(owner)[key]
        else:
            delattr(owner, key)


applied: list[Change] = []  # in a job, for its spawned children


def apply(change: Change) -> None:
    """Make a change as soon as its module is imported."""

    def make(module: ModuleType) -> None:
        try:
            change.action(change.place, change.value)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".partition(", since a job")[0]
            notices.in_job[left_behind(change.place, reason)] = None

    applied.append(change)
    when_imported(change.place.module, make)


def apply_again() -> None:
    """Undo what loading has added since: a base class's hook counts each class that is rebuilt."""
    for change in applied:
        if change.place.module in sys.modules:
            with contextlib.suppress(Exception):  # `apply` has given the notice
                change.action(change.place, change.value)


def left_behind(place: Place, reason: str, cell: str = "") -> str:
    return (
        f"The notebook changed {place}, but jobs do not get that change ({reason}). "
        f"{notices.remedy(cell)}"
    )


def report(place: Place, notice: str) -> None:
    notices.in_job[notice] = None


def rebind(homes: Iterable[Place], copy: Any) -> Any:
    """Make a copy of a module's object the module's own."""
    for place in homes:
        when_imported(place.module, functools.partial(_replace, place, copy))
    return copy


def _replace(place: Place, copy: Any, module: ModuleType) -> None:
    if type(old := look(place)) is type(copy) and old is not copy:
        put(place, copy)


def last(*values: Any) -> Any:
    return values[-1]


def is_single_dispatch(obj: Any) -> bool:
    is_wrapper = type(obj) is FunctionType and obj.__code__.co_filename == functools.__file__
    return is_wrapper and "registry" in vars(obj)


def loaded_modules() -> dict[str, ModuleType]:
    """The modules that a job could import, each after those that it imported."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
        and module is not sys.modules["__main__"]
        and variables(module).get("__name__") == name
    }
