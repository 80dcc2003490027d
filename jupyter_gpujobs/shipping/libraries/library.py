"""The form in which each file of this folder describes its library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Reduced = tuple[Any, ...] | None  # as `__reduce__` gives; None leaves the object to other rules
Reducers = dict[str, Callable[[Any], Reduced]]  # by a type's dotted name, where `*` is any text
Values = dict[str, Any]


@dataclass(frozen=True)
class Library:
    """What we know of one library. Types go by name, so that nothing here imports it."""

    reducers: Reducers = field(default_factory=dict)
    outgoing: Reducers = field(default_factory=dict)  # only on the way to a job
    returning: Reducers = field(default_factory=dict)  # only for results
    # What a fingerprint takes in place of an object, to leave out the caches that using it fills.
    comparable: Reducers = field(default_factory=dict)
    read_settings: Callable[[Any], Values] = lambda module: {}
    apply_settings: Callable[[Any, Values], object] = lambda module, values: None
    # The settings that a resume compares, with their values in a kernel that lacks the library.
    compared_defaults: Values = field(default_factory=dict)


def without(*caches: str) -> Callable[[Any], Reduced]:
    """An entry for `comparable` that leaves out those attributes."""
    return lambda obj: (type(obj), {k: v for k, v in vars(obj).items() if k not in caches})
