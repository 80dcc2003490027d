"""Setting a magic's swept values where the notebook has them, and again after each default."""

import builtins
import contextlib
from collections.abc import Iterable
from typing import Any

from ..analysis.instructions import AS_DATA, DRAW, MIX, SET
from ..configs import dotted
from ..shipping.definitions.loading import main_namespace
from . import draws

values: dict[str, Any] = {}  # the config, as far as it has been loaded
paths: dict[str, str] = {}  # that have been set, each with its key
_replaced: dict[str, Any] = {}  # what those held before


def install() -> None:
    # Stored payloads call `_gpujobs_value` too.
    vars(builtins).update(
        {
            SET: set_one,
            DRAW: draws.draw,
            MIX: draws.mix,
            AS_DATA: draws.as_data,
            "_gpujobs_value": values.get,
        }
    )


def set_one(key: str, must_exist: bool, path: str = "") -> None:
    """Put an axis's value at that path, or else under its own name."""
    if key not in values:  # it is a key of other configs
        return
    if "." not in (path := path or key):
        main_namespace()[path] = values[key]
        return
    with contextlib.suppress(*(() if must_exist else (dotted.PathError,))):
        _replaced.setdefault(path, dotted.get(main_namespace(), path))
        dotted.assign(main_namespace(), path, values[key])
        paths[path] = key


def set_where_possible(keys: Iterable[str]) -> None:
    """Set these, passing over a path that a later line makes."""
    for key in keys:
        set_one(key, must_exist=False)


def undo() -> None:
    """Give the swept paths their old values, since one may lead into a module that the next job has."""
    while _replaced:
        with contextlib.suppress(Exception):
            dotted.assign(main_namespace(), *_replaced.popitem())


def current() -> dict[str, Any]:
    """What the swept paths hold by now."""
    found = {}
    for key in paths:
        with contextlib.suppress(dotted.PathError):
            found[key] = dotted.get(main_namespace(), key)
    return found
