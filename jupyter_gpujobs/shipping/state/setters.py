"""Noticing calls that set something up inside an installed library, where we cannot see it."""

import dis
import re
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple

from .. import libraries, notices
from ..modules.index import is_standard
from ..modules.places import ATTRIBUTE, Place, Step
from . import history
from .assignments import Resolver

_SETS = re.compile(r"(set|enable|disable|register|configure)([_A-Z].*)?|setlocale|field_size_limit")
# What these set changes no result, or is the job's own to choose.
_HARMLESS = re.compile(
    r"seed|verbos|progress|thread|log(g|_|$)|level|caching|warn|print|trace", re.I
)


class Setter(NamedTuple):
    place: Place
    notice: str
    registers: bool  # so what it was given may have been found in the library, and sent


def find(entries: list[history.Entry], resolver: Resolver, again: str) -> Iterator[Setter]:
    """Those in the cells, other than in the text that each job runs `again`."""
    # A cell that was run again has the same block, and the notebook shows only its latest number.
    for cell, block in {id(entry.block): entry for entry in entries}.values():
        for name in (path[1][1] for _, path in block.assigned if _is_a_module_entry(path)):
            notice = f"The notebook set sys.modules[{name!r}], and jobs do not get that."
            if name in sys.modules:
                yield Setter(Place(name), f"{notice} {notices.remedy(history.label(cell))}", False)
        for target in block.commands:
            name = str(target.path[-1][1]) if target.path else target.name
            found = None if _HARMLESS.search(name) else resolver.follow(target)
            if not found or _is_covered(found.place, name):
                continue
            is_config = name == "update" and any(key == "config" for _, key in target.path)
            writes = set() if found.place.package in libraries.ALL else _writes(found.obj)
            call = ".".join([target.name, *(str(key) for _, key in target.path)])
            if (_SETS.fullmatch(name) or is_config or writes) and f"{call}(" not in again:
                notice = (
                    f"The notebook called {call}(), and jobs import {found.place.package} afresh, "
                    f"without what that set. {notices.remedy(history.label(cell))}"
                )
                yield Setter(found.place, notice, "regist" in name or writes == {"an entry"})


def _is_a_module_entry(path: tuple[Step, ...]) -> bool:
    return len(path) == 2 and path[0] == (ATTRIBUTE, "modules") and isinstance(path[1][1], str)


def _writes(function: object) -> set[str]:
    """What a function's own code stores in its module: a variable, an entry of a table, or neither."""
    if type(function) is not FunctionType:
        return set()
    steps, found = list(dis.get_instructions(function)), set()
    for at, step in enumerate(steps):
        is_global = step.opname == "LOAD_GLOBAL"
        if step.opname == "STORE_GLOBAL":
            found.add("a variable")
        elif is_global and type(function.__globals__.get(step.argval)) in (dict, list, set):
            is_stored_in = "STORE_SUBSCR" in [each.opname for each in steps[at + 2 : at + 3]]
            if is_stored_in or str(steps[at + 1].argval) in history.MUTATORS:
                found.add("an entry")
    return found


def _is_covered(place: Place, name: str) -> bool:
    if library := libraries.ALL.get(place.package):
        return bool(re.fullmatch(library.setters, name))
    return is_standard(place.package) and place.package not in ("locale", "csv", "multiprocessing")
