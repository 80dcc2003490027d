"""Seeing which of the global random generators a statement seeds or draws from."""

import contextlib

from .. import generators
from .statements import Statement


class DrawWatch:
    def __init__(self) -> None:
        self.first: generators.States = {}  # when the record began
        self.states: generators.States = {}
        self._glance: list[object] = []

    def look(self) -> None:
        with contextlib.suppress(RuntimeError):  # a card's cannot be read while a graph is captured
            if (glance := generators.glance()) != self._glance:
                self.states, self._glance = generators.states(), glance

    def end(self, statement: Statement) -> None:
        before, said = self.states, statement.effects.seeds
        self.look()
        for name, after in self.states.items() if said or self.states is not before else ():
            has_changed = before.get(name, after) != after
            if (name in said and (has_changed or generators.is_fresh(name, after))) or (
                has_changed and generators.was_seeded(name, before[name], after)
            ):
                statement.seeds.add(name)
            if has_changed or name in statement.seeds:
                statement.draws[name] = before.get(name), after
