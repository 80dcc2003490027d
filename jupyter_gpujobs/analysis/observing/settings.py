"""Seeing what a statement does to its surroundings: the environment, `sys.path`, libraries' settings."""

from collections.abc import Callable, Collection
from typing import Any

from . import environment, surroundings
from .statements import Statement
from .surroundings import SettingValues

ReadSettings = Callable[[Collection[str]], dict[str, dict[str, Any]]]  # of those libraries


class SettingWatch:
    def __init__(self, read: ReadSettings) -> None:
        self._read = read
        self._around = surroundings.now(None)
        self._settings: SettingValues = {}  # before the running statement

    def look(self) -> None:
        self._around = surroundings.now(self._around)

    def begin(self, statement: Statement) -> None:
        statement.surroundings, self._settings = self._around, self._aimed_at(statement)
        environment.clear()

    def end(self, statement: Statement) -> None:
        before, was = self._around, self._settings
        self.look()
        after, now = self._around, self._aimed_at(statement)
        statement.surroundings = before if before is after else None
        statement.settings = {k: (was[k], now[k]) for k in was.keys() & now if was[k] != now[k]}
        read = set(environment.read)
        if environment.listed and not (statement.code.imports or statement.effects.writer()):
            read |= environment.listed  # for its own use, and not for a library's or a command's
        statement.variables_read = {name: before.variable(name) for name in read}
        written = before.unlike(after) | environment.written
        statement.variables = {k: (before.variable(k), after.variable(k)) for k in written}
        if before.path != after.path:
            added = (e for e in after.path if after.path.count(e) > before.path.count(e))
            statement.import_path = frozenset(each for each in added if type(each) is str)

    def _aimed_at(self, statement: Statement) -> SettingValues:
        aims = surroundings.NUMERICAL & statement.actor.aims if statement.actor else ()
        found = self._read(aims) if aims else {}
        return {(library, k): v for library, own in found.items() for k, v in own.items()}
