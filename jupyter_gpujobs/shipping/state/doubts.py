"""What may differ in a local module though its baseline shows no change.

A module that was imported before us has a baseline with the cells' work already in it. And any module
may have computed a variable from one that a cell had changed.
"""

import os
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any

from ...analysis.reading.bytecode import code_info
from .. import notices
from ..modules import places
from ..modules.index import source_file
from ..modules.places import ATTRIBUTE, ITEM, MISSING, VARIABLE, Change, Place
from . import shapes, statements
from .baselines import Baseline
from .history import MUTATORS, Entry
from .shapes import Comparer, Shape


class Calls:
    """The names that the functions which the cells have called may have written to."""

    def __init__(self, entries: list[Entry], modules: Collection[Baseline]) -> None:
        functions: dict[str, list[FunctionType]] = {}
        for known in modules:
            for (_, name), shape in _walk(known.shape, 2):
                function = getattr(shape.mark, "__func__", shape.mark)
                if type(function) is FunctionType:
                    functions.setdefault(name, []).append(function)
                elif isinstance(function, type) and type(function.__init__) is FunctionType:  # type: ignore[misc]
                    functions.setdefault(name, []).append(function.__init__)  # type: ignore[misc]
        self.stored = {t.path[-1][1] for _, b in entries for t in b.through_parameters if t.path}
        self.edited: set[str] = set()
        pending = [name for _, block in entries for name in block.called]
        for name in pending:
            for function in functions.pop(name, ()):
                info = code_info(getattr(function, "__wrapped__", function).__code__)
                pending += info.loaded
                self.stored |= info.stored
                if info.stores_items or info.names & {*MUTATORS, "setattr"}:
                    self.edited |= info.loaded


def _walk(shape: Shape, depth: int) -> Iterator[tuple[places.Step, Shape]]:
    for step, part in (shape.parts or {}).items():
        yield step, part
        if depth > 1:
            yield from _walk(part, depth - 1)


def of_unwatched(
    known: Baseline, calls: Calls, handled: Collection[int], is_stale: bool
) -> Iterator[Change | tuple[Place, str]]:
    """Changes for a module that was imported before us, and places that need a notice instead."""
    home, literals = Place(known.module.__name__), statements.literals(known.source)
    for place, shape in _variables(home, known.shape):
        obj, name = places.look(place), place.path[-1][1]
        if obj is MISSING or not shapes.is_marked(shape, obj):
            continue  # the baseline shows that change by itself
        was_written = (
            name in calls.stored
            or (shapes.is_open(obj) and name in calls.edited)
            or any(step[1] in calls.stored for step, _ in _walk(shape, 4) if step[0] == VARIABLE)
            or any(_id(part) in handled for part in [shape, *(part for _, part in _walk(shape, 4))])
        )
        if (names := tuple(key for _, key in place.path)) in literals:
            for change in _differences(literals[names], obj, shape, place):
                yield change if was_written or known.was_current else _drift(change.place, known)
        elif was_written and is_stale:
            yield _drift(place, known)
        elif was_written:
            yield Change(places.put, place, obj, certain=False)


def _id(shape: Shape) -> int | None:
    return shape.mark[1] if type(shape.mark) is tuple else None


def _variables(place: Place, shape: Shape) -> Iterator[tuple[Place, Shape]]:
    """A module's variables and class attributes, without its functions."""
    for step, part in (shape.parts or {}).items():
        if isinstance(part.mark, type) and len(place.path) < 2:
            yield from _variables(place.then(step), part)
        elif not shapes.is_definition(part.mark) or not part.parts:
            yield place.then(step), part


def _differences(literal: Any, obj: Any, shape: Shape, place: Place) -> Iterator[Change]:
    """How a value differed from its literal when the baseline was taken, and still does."""
    if type(literal) is type(obj) is dict and shape.parts is not None:
        for key in [*literal, *(key for key in obj if key not in literal)]:
            step, part = (ITEM, key), shape.parts.get((ITEM, key))
            if key not in obj:
                yield Change(places.remove, place.then(step))
            elif part and shapes.is_marked(part, obj[key]):
                yield from _differences(literal.get(key, MISSING), obj[key], part, place.then(step))
    elif type(literal) is not type(obj):
        yield Change(places.put, place, obj)
    elif not _is_equal(literal, obj):
        yield Comparer.whole(place, obj)


def _is_equal(literal: Any, obj: Any) -> bool:
    try:
        return bool(literal == obj)
    except Exception:  # it holds an array
        return False


def _drift(place: Place, known: Baseline) -> tuple[Place, str]:
    # Without the values, which may be secrets.
    return place, (
        f"{place} has one value in this session and another in {source_file(known.module)}, and jobs "
        f"get the file's. If the file is right, reload the module. If not: {notices.remedy()}"
    )


def of_environment(known: Baseline, given: Collection[str]) -> Iterator[str]:
    """Notices of variables that a module read on import, and that have changed since."""
    then, now = known.environment, os.environ
    changed = {name for name in {*then, *now} if then.get(name) != now.get(name)}.difference(given)
    for read, _ in statements.bindings(known.source) if changed else ():
        for name in sorted(read & changed) if read & {"environ", "getenv"} else ():
            yield (
                f"{known.module.__name__} read {name} from the environment when it was imported, and "
                "jobs see the value that it has now. Reload the module, or pass the old one with env=."
            )


def of_dependents(modules: Collection[Baseline], changed: set[str]) -> Iterator[Change]:
    """The variables that modules computed, on import, from any of the `changed` names."""
    for known in modules:
        home, parts = Place(known.module.__name__), known.shape.parts or {}
        for read, bound in statements.bindings(known.source) if changed else ():
            if read & changed:
                changed |= bound
                for step in sorted({(VARIABLE, name) for name in bound} & parts.keys()):
                    yield from _values_in(home.then(step), parts[step])
        for (_, name), shape in parts.items():
            if type(shape.mark) is FunctionType and code_info(shape.mark.__code__).loaded & changed:
                changed.add(name)


def _values_in(place: Place, shape: Shape) -> Iterator[Change]:
    if (obj := places.look(place)) is MISSING:
        return
    if not shapes.is_definition(obj):
        if obj is not None or place.path[-1][0] != ATTRIBUTE:
            yield Change(places.put, place, obj, certain=False)
    elif len(place.path) < 3:
        for step, part in (shape.parts or {}).items():
            yield from _values_in(place.then(step), part)
