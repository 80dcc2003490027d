"""Noticing calls that set something up inside an installed library, where we cannot see it."""

import re
from collections.abc import Iterator

from .. import libraries, notices
from . import history
from .assignments import Resolver
from .index import is_standard
from .places import Place

_SETS = re.compile(r"(set|enable|disable|register|configure)([_A-Z].*)?|setlocale|field_size_limit")
# What these set changes no result, or is the job's own to choose.
_HARMLESS = re.compile(
    r"seed|verbos|progress|thread|log(g|_|$)|level|caching|warn|print|trace", re.I
)


def find(entries: list[history.Entry], resolver: Resolver) -> Iterator[tuple[Place, str]]:
    """Each such function, with a notice."""
    for cell, block in entries:
        for target in block.commands:
            name = str(target.path[-1][1]) if target.path else target.name
            is_config = name == "update" and any(key == "config" for _, key in target.path)
            if not (_SETS.fullmatch(name) or is_config) or _HARMLESS.search(name):
                continue
            if (found := resolver.follow(target)) and not _is_covered(found.place, name):
                call = ".".join([target.name, *(str(key) for _, key in target.path)])
                yield (
                    found.place,
                    (
                        f"The notebook called {call}(), and jobs import {found.place.package} afresh, "
                        f"without what that set. {notices.remedy(history.label(cell))}"
                    ),
                )


def _is_covered(place: Place, name: str) -> bool:
    if library := libraries.ALL.get(place.package):
        return bool(re.fullmatch(library.setters, name))
    return is_standard(place.package) and place.package not in ("locale", "csv", "multiprocessing")
