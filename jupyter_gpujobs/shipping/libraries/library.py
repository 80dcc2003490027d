"""The form in which each file of this folder describes its library."""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

Reduced = tuple[Any, ...] | None  # as `__reduce__` gives; None leaves the object to other rules
Reducers = dict[str, Callable[[Any], Reduced]]  # by a type's dotted name, where `*` is any text
Values = dict[str, Any]


ON_IMPORT, ONCE_LOADED = "on import", "once the job's code is loaded"


@dataclass(frozen=True)
class Library:
    """What we know of one library. Types go by name, so that nothing here imports it."""

    reducers: Reducers = field(default_factory=dict)
    outgoing: Reducers = field(default_factory=dict)  # only on the way to a job
    returning: Reducers = field(default_factory=dict)  # only for results
    # Of a type that pickles as a sealed archive: the object, then its parts, in an order that lasts.
    parts: Reducers = field(default_factory=dict)
    # What a fingerprint takes in place of an object, to leave out the caches that using it fills.
    comparable: Reducers = field(default_factory=dict)
    # For the settings that comparing modules cannot carry, as compiled code or a process holds them.
    read_settings: Callable[[Any], Values] = lambda module: {}
    apply_settings: Callable[[Any, Values], object] = lambda module, values: None
    # The settings that a resume compares, with their values in a kernel that lacks the library.
    compared_defaults: Values = field(default_factory=dict)
    compared: Callable[[Values], Iterable[str]] = lambda values: ()  # or words for those in force
    applies: tuple[str, ...] = (ON_IMPORT,)
    has_large_settings: bool = False  # so they are read only if the job's code leads to it
    # How the names of places in its modules begin:
    own: tuple[str, ...] = ()  # that belong to a process or a device, or hold those settings
    compiled: tuple[str, ...] = ()  # that mirror a state in compiled code, so a copy would not do
    cosmetic: tuple[str, ...] = ()  # that change no result
    # How a class is registered: a function to call with its copy, then any more arguments.
    registration: Callable[[type], tuple[Any, ...] | None] = lambda cls: None


def stays(obj: object) -> Reduced:
    """An entry for an object that pickles, but would not work in another process."""
    raise pickle.PicklingError("it belongs to the process that made it")


def without(*caches: str) -> Callable[[Any], Reduced]:
    """An entry for `comparable` that leaves out those attributes."""
    return lambda obj: (type(obj), {k: v for k, v in vars(obj).items() if k not in caches})
