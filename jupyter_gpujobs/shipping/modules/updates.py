"""In a job: doing to its modules what the notebook did to the kernel's. Stored pickles name these."""

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from ...analysis import generators
from ...analysis.modules.loggers import is_listener
from ...analysis.modules.places import (
    ATTRIBUTE,
    CELL,
    CONTEXT,
    DISPATCH,
    ITEM,
    LOGGER,
    VARIABLE,
    Place,
    child,
    look,
)
from ...analysis.observing.imports import when_imported
from ...analysis.snapshots import IMMUTABLE_TYPE, MISSING, by_class, variables

_CONTAINERS = (collections.OrderedDict, dict, list, set)
_PLAIN_BASES = {object, SimpleNamespace, collections.defaultdict, *_CONTAINERS}
_OWN_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__slots__")
_RELOAD = "If you have edited its file, reload it. If not, put %%gpu_setup at the top of that cell."


class Update(NamedTuple):
    action: Callable[[Place, Any], None]
    place: Place
    value: Any = None
    is_needed: bool = True  # or else the job goes on if it does not fit


@by_class
def is_plain(cls: Any) -> bool:
    """Whether its instances are no more than their variables and items, and so can be refilled."""
    return not any(
        base.__flags__ & IMMUTABLE_TYPE
        or base.__module__ in ("weakref", "_weakrefset")
        or "__dict__" not in dir(cls)
        or any(map(vars(base).get, _OWN_PICKLING))
        for base in cls.__mro__
        if base not in _PLAIN_BASES
    )


def container_type(obj: Any) -> Any:
    return next((base for base in _CONTAINERS if issubclass(type(obj), base)), None)


def find(place: Place, type_name: str = "") -> Any:
    """The object at a place, which must be there, and of the type that the notebook's has."""
    if (found := look(place)) is MISSING or type_name not in ("", type(found).__name__):
        raise LookupError(
            f"{place} is not what it is in the notebook, since a job imports {place.module} afresh. "
            f"{_RELOAD}"
        )
    return found


def claim(place: Place, cls: type) -> Any:
    """The object at a place, or a new and empty one if the module does not make it by itself."""
    if type(found := look(place)) is cls:
        return found
    return next(base for base in cls.__mro__ if base in _PLAIN_BASES).__new__(cls)  # type: ignore[call-overload]


def contents(obj: Any) -> tuple[Any, dict[str, Any]]:
    """A shallow copy of a plain object's items and variables, for `fill`."""
    factory = {"default_factory": obj.default_factory} if _has_factory(obj) else {}
    return items_of(obj), {**variables(obj), **factory}


def _has_factory(obj: Any) -> bool:
    return issubclass(type(obj), collections.defaultdict)


def fill(obj: Any, content: tuple[Any, dict[str, Any]]) -> Any:
    items, named = content[0], dict(content[1])
    if _has_factory(obj):
        obj.default_factory = named.pop("default_factory")
    variables(obj).clear()
    variables(obj).update(named)
    if items is not None:
        replace_items(obj, items)
    return obj


def items_of(obj: Any) -> Any:
    """A list of a container's items, read without a subclass's methods. None for any other object."""
    base = container_type(obj)
    return base and list(base.items(obj) if issubclass(base, dict) else base.__iter__(obj))


def replace_items(obj: Any, items: Any) -> None:
    """Give a dict, list or set these items, without a subclass's methods."""
    base = container_type(obj)
    base.clear(obj)
    if issubclass(base, dict):
        for key, value in items:
            base.__setitem__(obj, key, value)
    else:
        (list.extend if base is list else set.update)(obj, items)


def refill(place: Place, content: tuple[Any, dict[str, Any]]) -> None:
    fill(find(place), content)


_lengths: dict[int, int] = {}  # of the list before each append, for a process that is reused


def append(place: Place, numbered: tuple[int, list[Any]]) -> None:
    number, items = numbered
    before = [*find(place)]
    before = before[: _lengths.setdefault(number, len(before))]
    # Rebuilding a class runs its bases' hooks, which may have put it there already.
    there = {id(each) for each in before if isinstance(each, type | FunctionType)}
    set_items(place, [*before, *(each for each in items if id(each) not in there)])


def set_items(place: Place, items: list[Any]) -> None:
    base: Any = list if isinstance(found := find(place), list) else collections.deque
    base.clear(found)
    base.extend(found, items)


def toggle(place: Place, members: tuple[list[Any], list[Any] | None]) -> None:
    """Add some members to a set, and remove others. None stands for all the others."""
    found, (added, removed) = find(place), members
    set.difference_update(found, [*found] if removed is None else removed)
    set.update(found, added)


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
    if type(owner) is tuple and owner[key] is value:  # a default, which loading has overwritten
        return
    if kind in (VARIABLE, ATTRIBUTE) and callable(old := child(owner, (kind, key))):
        _originals.setdefault(dotted_name(place), old)
    if kind == ATTRIBUTE:
        is_slot = hasattr(type(owner), "__slots__")  # its class may be frozen
        (object.__setattr__ if is_slot else setattr)(owner, key, value)
    elif kind == VARIABLE and isinstance(owner, type):
        type.__setattr__(owner, key, value)
    elif kind == VARIABLE:
        variables(owner)[key] = value
    elif kind == CELL:
        owner.__closure__[key].cell_contents = value
    elif kind == CONTEXT:
        owner.set(value)
    elif kind == LOGGER:
        _attach(owner.getLogger(key[0]), key, value)
    elif kind == DISPATCH:
        owner.register(key, value)
    else:
        (container_type(owner) or type(owner)).__setitem__(owner, key, value)


_attached: dict[object, object] = {}  # for a process that is reused


def _attach(logger: Any, key: tuple[str, int, bool], listener: Any) -> None:
    """Give a logger a handler or a filter, unless an import that was not watched has done so."""
    logger.removeHandler(earlier := _attached.get(key))
    logger.removeFilter(earlier)
    _attached[key], may_be_there = listener, key[2]
    sent = set(map(id, _attached.values()))
    there = (e for e in (*logger.handlers, *logger.filters) if id(e) not in sent and is_listener(e))
    if not (may_be_there and type(listener) in map(type, there)):
        (logger.addHandler if hasattr(listener, "emit") else logger.addFilter)(listener)


def remove(place: Place, _: None) -> None:
    owner, (kind, key) = look(place.parent), place.path[-1]
    with contextlib.suppress(AttributeError, KeyError, TypeError):  # it is gone already
        if kind == ITEM:
            (container_type(owner) or type(owner)).__delitem__(owner, key)
        elif kind == VARIABLE and not isinstance(owner, type):
            del variables(owner)[key]
        else:
            delattr(owner, key)


def refuse(place: Place, reason: str) -> None:
    raise RuntimeError(reason)


applied: list[Update] = []  # for the job's spawned children


def apply(update: Update) -> None:
    """Make an update as soon as its module is imported."""

    def make(module: ModuleType) -> None:
        try:
            update.action(update.place, update.value)
        except Exception as error:
            if update.is_needed:
                error_ = RuntimeError(f"A cell changed {update.place}, and a job cannot: {error}")
                raise error_ from None

    applied.append(update)
    when_imported(update.place.module, make)


def apply_again() -> None:
    """Undo what loading has added since: a base class's hook counts each class that is rebuilt."""
    for update in applied:
        if update.place.module in sys.modules:
            with contextlib.suppress(Exception):  # `apply` has found that the job can do without it
                update.action(update.place, update.value)


def current() -> list[Update]:
    """An update for each of those applied, that gives its place what it holds by now."""
    found = []
    for update in applied:
        place = update.place
        if place.module not in sys.modules or (value := look(place)) is MISSING:
            found += [update] * (place.module not in sys.modules or update.action is remove)
        elif update.action in (append, set_items):
            found.append(update._replace(action=set_items, value=list(value)))
        elif update.action in (toggle, refill):
            whole = (list(value), None) if update.action is toggle else contents(value)
            found.append(update._replace(value=whole))
        else:
            found.append(update._replace(action=put, value=value))
    return found


_by_import: dict[str, list[Update]] = {}  # for a process that is reused


def follow_import(name: str, make: Callable[[], None]) -> None:
    """Make an import, and keep what it does to the updated places from being undone."""
    if name not in _by_import:
        before = set(map(_parts, current()))
        make()
        _by_import[name] = [each for each in current() if _parts(each) not in before]
    for update in _by_import[name]:
        apply(update)


def _parts(update: Update) -> object:
    is_whole = update.action in (set_items, toggle, refill)
    items = update.value if update.action is set_items else is_whole and update.value[0]
    return str(update.place), tuple(map(id, items or ())) if is_whole else id(update.value)


def rebind(homes: Iterable[Place], copy: Any) -> Any:
    """Make a copy of a module's object the module's own."""
    for place in homes:
        when_imported(place.module, functools.partial(_replace, place, copy))
    return copy


def overwrite(homes: list[Place], copy: Any) -> Any:
    """Give a module's array or generator the state of a copy, or else that copy its place."""
    own = look(homes[0])
    if type(own) is not type(copy):
        return rebind(homes, copy)
    if not hasattr(own, "dtype"):
        generators.set_own(own, generators.get_own(copy))
    elif (own.shape, own.dtype, own.flags.writeable) == (copy.shape, copy.dtype, True):
        own[...] = copy
    else:
        return rebind(homes, copy)
    return own


def _replace(place: Place, copy: Any, module: ModuleType) -> None:
    is_fixed = isinstance(look(place.parent), tuple)
    if type(old := look(place)) is type(copy) and old is not copy and not is_fixed:
        put(place, copy)


def last(*values: Any) -> Any:
    return values[-1]
