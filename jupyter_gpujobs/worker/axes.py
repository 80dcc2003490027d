"""Setting a magic's swept values where the notebook has them, and again after each default."""

import builtins
import contextlib
from collections.abc import Iterable
from typing import Any

from ..shipping import dotted
from ..shipping.definitions import main_namespace

# The names that a rewritten cell calls. They are built-ins, so that no pickle has to hold them.
SET_AGAIN, VALUE_OR = "_gpujobs_set", "_gpujobs_value"
values: dict[str, Any] = {}  # the config, as far as it has been loaded


def install() -> None:
    vars(builtins).update({SET_AGAIN: set_one, VALUE_OR: values.get})


def set_one(key: str, must_exist: bool) -> None:
    if key not in values:  # it is a key of other configs
        return
    if "." not in key:
        main_namespace()[key] = values[key]
        return
    with contextlib.suppress(*(() if must_exist else (dotted.PathError,))):
        dotted.assign(main_namespace(), key, values[key])


def set_where_possible(keys: Iterable[str]) -> None:
    """Set these, passing over a path that a later line makes."""
    for key in keys:
        set_one(key, must_exist=False)


def current() -> dict[str, Any]:
    """What the swept paths hold by now."""
    found = {}
    for key in (key for key in values if "." in key):
        with contextlib.suppress(dotted.PathError):
            found[key] = dotted.get(main_namespace(), key)
    return found
