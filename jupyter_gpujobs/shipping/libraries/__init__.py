"""What we know about particular libraries. Each file is named for the module that it describes."""

import fnmatch
import functools
import pkgutil
import re
from collections.abc import Callable, Iterable
from importlib import import_module
from sys import modules  # `sys` is also the name of a file here
from typing import Any
from weakref import WeakKeyDictionary

from ...analysis.modules.places import Place
from .library import Library, Reduced, Reducers

ALL: dict[str, Library] = {
    name: import_module(f".{name}", __name__).LIBRARY
    for _, name, _ in pkgutil.iter_modules(__path__)
    if name != "library"
}


def registrations_of(cls: type) -> list[tuple[Any, ...]]:
    loaded = (library for name, library in ALL.items() if name in modules)
    return [found for library in loaded if (found := library.registration(cls))]


def has_settings(package: str) -> bool:
    return package in ALL and ALL[package].read_settings is not Library.read_settings


def _is_among(field: str, place: Place) -> bool:
    library = ALL.get(place.package)
    return bool(library and f"{place}.".startswith(getattr(library, field)))


is_own, is_compiled, is_cosmetic = (
    functools.partial(_is_among, field) for field in ("own", "compiled", "cosmetic")
)


def table(reducers: list[Reducers], inherited: bool = True) -> Callable[[Any], Reduced]:
    """A function that reduces an object by the entry for its type, or an `inherited` one."""
    entries = {name: reducer for each in reducers for name, reducer in each.items()}
    patterns = {name: re.compile(fnmatch.translate(name)) for name in entries if "*" in name}

    by_class: WeakKeyDictionary[type, Callable[[Any], Reduced] | None] = WeakKeyDictionary()

    def reduce(obj: Any) -> Reduced:
        if (cls := type(obj)) not in by_class:
            names = (f"{c.__module__}.{c.__name__}" for c in (cls.__mro__ if inherited else [cls]))
            keys = (next((k for k, p in patterns.items() if p.match(n)), n) for n in names)
            by_class[cls] = next((entries[key] for key in keys if key in entries), None)
        return reducer(obj) if (reducer := by_class[cls]) else None

    return reduce


def is_one_of(*names: Iterable[str]) -> Callable[[Any], bool]:
    """A function that tells whether an object's type, or one of its bases, has one of those names."""
    found = table([dict.fromkeys(each, lambda obj: ()) for each in names])
    return lambda obj: found(obj) is not None
