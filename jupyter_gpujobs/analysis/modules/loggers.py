"""Finding the loggers' handlers and filters that do more than print, and so can change a result."""

import io
import sys
from collections.abc import Iterator
from typing import Any

from ..snapshots import variables
from .history import PUT, Actor, Change, Import
from .origins import is_users_code
from .places import LOGGER, Place


class Listeners:
    """Keeps those in the history of modules. Loggers lie too deep in theirs for a look to reach."""

    def __init__(self, history: list[Change | Import]) -> None:
        self._history = history
        self._known: dict[tuple[str, int], Change] = {}  # by the logger's name and the id

    def look(self, by: Actor | Import, is_early: bool = False) -> None:
        """Note those that have come or gone. `is_early` says that they came before the watch."""
        now = {(name, id(each)): each for name, each in _attached()}
        for key in self._known.keys() - now.keys():
            if (gone := self._known.pop(key)) in self._history:
                self._history.remove(gone)
        for key in (key for key in now if key not in self._known):
            place = Place("logging", ((LOGGER, (*key, is_early)),))
            change = self._known[key] = Change(place, PUT, now[key])
            if isinstance(by, Actor):  # since a job makes an import anyway
                change.suspects, by.listens = [by], True
                by.aims.add("logging")
                by.changed.add("logging")
                self._history.append(change)


def _attached() -> Iterator[tuple[str, object]]:
    """Each of them, with its logger's name."""
    for logger in (each for each in all_loggers() if each.handlers or each.filters):
        attached = (*logger.handlers, *logger.filters)
        yield from ((logger.name, each) for each in attached if is_listener(each))


def all_loggers() -> list[Any]:
    """Every logger, the root first. Empty if `logging` is not imported."""
    root = getattr(sys.modules.get("logging"), "root", None)
    found = [root, *root.manager.loggerDict.values()] if root else []
    return [each for each in found if type(each).__name__ != "PlaceHolder"]


def is_listener(obj: Any) -> bool:
    """Whether a handler or a filter runs the user's code, or gathers lines in memory."""
    own = variables(obj)
    gathers = type(own.get("stream")) is io.StringIO or type(own.get("buffer")) is list
    is_standard = type(obj).__module__.partition(".")[0] == "logging"
    return is_users_code(obj) or is_users_code(type(obj)) or (gathers and is_standard)
