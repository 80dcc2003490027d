"""Following a call into a module's functions, by their bytecode and without running anything."""

from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from ..snapshots import variables
from .bytecode import code_info

_DEEPEST_WRAPPER = 3


def reached(
    starts: Iterable[tuple[Any, str]], is_followed: Callable[[FunctionType, int], bool]
) -> Iterator[tuple[FunctionType, list[Any]]]:
    """The functions along each path from its value, and those that they name, each with all it names.

    `is_followed` is also told how many calls away a function is.
    """
    pending = [(each, 0) for value, path in starts for each in _along(value, path.split("."))]
    seen = set[FunctionType]()
    for function, depth in pending:
        if type(function) is FunctionType and function not in seen and is_followed(function, depth):
            seen.add(function)
            names, scope = code_info(function.__code__).names, function.__globals__
            owners = [scope.get(function.__qualname__.partition(".")[0]), *map(scope.get, names)]
            named = [each for owner in owners for each in _members(owner, {*names, "__init__"})]
            pending += [(each, depth + 1) for each in named]
            yield function, named


def _along(value: Any, path: list[str]) -> list[Any]:
    """The functions on the way from a value along a path."""
    found = [value]
    for name in filter(None, path):
        found += [each for owner in found for each in _members(owner, [name])[1:]]
    return [each for owner in found for each in _members(owner, ())]


def _members(owner: Any, names: Iterable[str]) -> list[Any]:
    """An object and its attributes of those names, each without its wrappers."""
    cls = type(owner)
    tables = [variables(owner), *map(variables, (owner if issubclass(cls, type) else cls).__mro__)]
    found = [owner, *(table[name] for name in names for table in tables if name in table)]
    for at, each in enumerate(found):
        for _ in range(_DEEPEST_WRAPPER):
            inner = each.__func__ if issubclass(type(each), classmethod | staticmethod) else None
            each = found[at] = inner or variables(each).get("__wrapped__", each)
    return found
