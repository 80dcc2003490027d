"""What code reads, and what objects hold."""

import functools
import gc
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from ...analysis.reading import bytecode
from ...shipping.definitions.loading import main_namespace
from ..cell import Cell

CACHING = {"_lru_cache_wrapper": "cache_clear", "PjitFunction": "clear_cache"}  # by type
_MOST_OBJECTS = 500_000


def names_read(code: object) -> set[str]:
    """The notebook's names that calling this may read, through any of the notebook's definitions."""
    main, names = main_namespace(), set[str]()
    pending: list[Any] = [code]
    seen = {id(code)}
    for value in pending:
        inner = _parts(value)
        if isinstance(value, FunctionType) and value.__globals__ is main:
            info = bytecode.code_info(value.__code__)
            names |= (
                info.globals
                | bytecode.names_in_text(value.__code__)
                | (info.names & {"current_job"})
            )
            inner += [main[name] for name in info.globals if name in main]
        pending += [each for each in inner if id(each) not in seen]
        seen.update(map(id, inner))
    return names


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Cell):
        return list(vars(value).values())
    if isinstance(value, type):
        is_notebooks = value.__module__ == "__main__"
        return [*vars(value).values(), *value.__bases__] if is_notebooks else []
    if isinstance(value, ModuleType):
        return []
    if isinstance(value, FunctionType):
        return [each for cell in value.__closure__ or () for each in gc.get_referents(cell)]
    wrappers = (classmethod, staticmethod, property, functools.partial)
    is_wrapper = isinstance(value, wrappers) or type(value).__name__ in CACHING
    return [type(value), *(filter(callable, gc.get_referents(value)) if is_wrapper else ())]


def held_by(roots: Iterable[object]) -> dict[int, Any]:
    """By id, the objects that these hold, other than through a module or a class."""
    found = {id(each): each for each in roots}
    shared = {id(getattr(module, "__dict__", None)) for module in list(sys.modules.values())}
    layer = list(found.values())
    while layer and len(found) < _MOST_OBJECTS:
        inner = gc.get_referents(
            *(each for each in layer if not isinstance(each, type | ModuleType))
        )
        new = {id(each): each for each in inner if id(each) not in found and id(each) not in shared}
        found |= new
        layer = list(new.values())
    return found
