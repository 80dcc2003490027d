"""Taking the snapshot of a notebook's value."""

import argparse
import collections
import dataclasses
import io
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from ..snapshots import (
    ATOMS,
    DATA_SET,
    DEFINITION,
    MODULE,
    Bulk,
    Has,
    Package,
    Snapshot,
    token,
    variables,
)
from .passes import MOST_WORK, Known
from .walking import Walk, is_array

_LONGEST_ATOM = 2000  # characters
_DEEPEST_FIELD = 4
_NO_NEWS = Snapshot()  # of an installed package
_HOOKS = {"__getattr__", "__getattribute__", "__setattr__", "__getitem__", "__setitem__"}


def take(known: Known, value: Any, last: Snapshot | None = None) -> Snapshot:
    """Look at a value, and give `last` if it is still so. One that does not let us counts as hidden."""
    try:
        is_long = type(value) in (str, bytes) and len(value) > _LONGEST_ATOM
        if type(value) in ATOMS and not is_long:
            return Snapshot(hash(token(value)), atom=(value,))
        if type(value) is Package and not (value.is_local or value.contents()):
            return _NO_NEWS
        found = Walk(known).run(value)
        if last and found.digest == last.digest:
            last.parts, last.identity = found.parts, found.identity  # a cache may have filled
            return last
        if found.work > MOST_WORK and id(value) not in known.objects:
            known.objects[id(value)] = Bulk.of(found)
            found = Walk(known).run(value)
        _describe(known, value, found)
    except Exception:
        return Snapshot(id(value), id(value), Has.HIDDEN | Has.OBJECT, parts={id(value)})
    if type(value) is Package and not (value.is_local or found.has & Has.HIDDEN):
        value.settle()  # whatever else has changed in it, a job can be given
        return _NO_NEWS
    return found


def check(known: Known, value: object, checked: set[Bulk]) -> None:
    """Hash the value's bulks again, other than those `checked`, and mark those that differ."""
    try:
        Walk(known, checked).run(value)
    except Exception:
        return


def _describe(known: Known, value: Any, found: Snapshot) -> None:
    cls = type(value)
    if issubclass(cls, PurePath):
        found.atom = (value,)
    elif issubclass(cls, types.ModuleType):
        found.kind, found.home = MODULE, str(variables(value).get("__name__"))
    elif issubclass(cls, type | types.FunctionType | types.BuiltinFunctionType):
        module = value.__module__ or type(getattr(value, "__self__", None)).__module__
        found.kind, found.home = DEFINITION, "" if module == "__main__" else str(module)
        found.defines = id(value)
        found.has |= Has.CLASS * issubclass(cls, type)
    elif issubclass(cls, io.BytesIO | io.StringIO):
        found.has |= Has.IN_MEMORY
    elif cls in (set, frozenset):
        found.kind = DATA_SET
        is_of_numbers = type(next(iter(value), "")) in (int, float)
        is_reordered = is_of_numbers and list(set(items := list(value))) != items  # by being copied
        found.has |= Has.SET * (is_reordered or not is_of_numbers) | Has.ORDERED_SET * is_reordered
    elif hasattr(cls, "__getitem__") or hasattr(cls, "__iter__"):
        found.kind = DATA_SET
        found.has |= Has.CHANGED_BY_USE * (
            issubclass(cls, collections.defaultdict) or hasattr(cls, "__next__")
        )
    if id(value) not in known.objects and not is_array(cls):
        found.fields = dict(_fields(known, value, _DEEPEST_FIELD))


def _fields(known: Known, value: Any, depth: int) -> Iterator[tuple[str, object]]:
    for name, part in settings_of(known, value).items() if depth else ():
        if type(part) in ATOMS:
            yield name, token(part)
            continue
        inside = Walk(known).run(part)
        if not (inside.bulks or inside.code or inside.has & (Has.HIDDEN | Has.DEVICE)):
            yield name, inside.digest
            yield from ((f"{name}.{k}", v) for k, v in _fields(known, part, depth - 1))


def settings_of(known: Known, value: Any) -> dict[str, Any]:
    """The entries of an object that only holds settings, so that reading one reads no other."""
    cls = type(value)
    if issubclass(cls, dict):
        return {k: v for k, v in dict.items(value) if type(k) is str and "." not in k}
    classes = (value if issubclass(cls, type) else cls).__mro__[:-1]
    for each in classes:
        package = str(each.__module__).partition(".")[0]
        is_own = package == "__main__" or known.is_local(package)
        if not issubclass(each, argparse.Namespace | types.SimpleNamespace) and not (
            each.__module__ == "argparse"
            or (is_own and (dataclasses.is_dataclass(each) or _HOOKS.isdisjoint(variables(each))))
        ):
            return {}
    found = {k: v for owner in (*classes[::-1], value) for k, v in variables(owner).items()}
    return {
        name: part
        for name, part in found.items()
        if not (name.startswith("_") or hasattr(type(part), "__get__"))
    }
