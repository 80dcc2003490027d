"""Finding the loggers' handlers and filters that do more than print, and so can change a result."""

import io
import sys
from collections.abc import Iterator
from typing import Any

from ..snapshots import variables
from .origins import is_users_code


def listeners() -> Iterator[tuple[str, object]]:
    """Each of them, with its logger's name."""
    if root := getattr(sys.modules.get("logging"), "root", None):
        for logger in (root, *root.manager.loggerDict.values()):
            if type(logger).__name__ != "PlaceHolder" and (logger.handlers or logger.filters):
                attached = (*logger.handlers, *logger.filters)
                yield from ((logger.name, each) for each in attached if is_listener(each))


def is_listener(obj: Any) -> bool:
    """Whether a handler or a filter runs the user's code, or gathers lines in memory."""
    own = variables(obj)
    gathers = type(own.get("stream")) is io.StringIO or type(own.get("buffer")) is list
    is_standard = type(obj).__module__.partition(".")[0] == "logging"
    return is_users_code(obj) or is_users_code(type(obj)) or (gathers and is_standard)
