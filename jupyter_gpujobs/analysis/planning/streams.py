"""The global random generators as Run All would leave them, from one step to the next."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field

from ..generators import SEEDERS
from ..observing.record import Record
from ..observing.statements import Statement
from ..reading import syntax
from ..reading.effects import Effects
from .steps import Level, Step

Mark = tuple[int, bytes]  # how many seedings came before, and a state


@dataclass
class Stream:
    state: bytes | None = None  # None while only text has been followed
    seedings: int = 0
    pending: list[Step] = field(default_factory=list)  # that a job must run to get to its state
    drawers: list[Step] = field(default_factory=list)  # since it was seeded


@dataclass
class FirstDraws:
    """Where the generators stand when a step begins."""

    marks: dict[str, Mark] = field(default_factory=dict)  # the states that a job sets first
    after: list[Step] = field(default_factory=list)  # the steps that it goes on from instead
    draws: set[str] = field(default_factory=set)  # the generators that it does or could advance
    seeds: set[str] = field(default_factory=set)
    only_seeds: bool = False
    differs: bool = False  # from where they stood when it ran


class Streams:
    def __init__(self, record: Record) -> None:
        self.by_name: dict[str, Stream] = {}
        self._record, self._is_observed = record, False
        self._unobserved: set[Statement] = set()
        # Seeding again from the same seed leaves no trace, so the first run has to tell.
        self._seeders: dict[str, set[str]] = {}
        # Nor does importing a module again. By package, the statement that did run its code.
        self._importers: dict[str, Statement] = {}
        self._stand_ins: dict[Statement, Statement] = {}
        for each in (each for each in record.statements if each.draws or each.seeds):
            if seeds := self._seeds(each):
                self._seeders.setdefault(ast.dump(each.code.node), set()).update(seeds)
            if isinstance(each.code.node, syntax.IMPORTS):
                self._importers |= dict.fromkeys(each.code.imports - self._importers.keys(), each)

    def _seeds(self, statement: Statement) -> set[str]:
        """With those that a local module may have seeded, which its own draws would then hide."""
        code = self._record.watch.editions.code(statement.effects.scope.packages)
        may_seed = any(not each.names.isdisjoint(SEEDERS.values()) for each in code)
        return statement.seeds.union(statement.draws if may_seed else ())

    @property
    def seeded(self) -> dict[str, Stream]:
        return {name: stream for name, stream in self.by_name.items() if stream.seedings}

    def start(
        self,
        step: Step,
        statement: Statement,
        effects: Effects,
        level: Level,
        reads_anew: Callable[[str], bool],
    ) -> FirstDraws:
        if statement.is_observed:
            self.end_unobserved()
        else:
            self._unobserved.add(statement)
        imports = step.code.imports if isinstance(step.node, syntax.IMPORTS) else set()
        for name in sorted(imports & self._importers.keys()):
            statement = self._stand_ins.setdefault(statement, self._importers.pop(name))
        seeds = self._seeds(statement) if statement.draws else set(statement.seeds)
        start = FirstDraws(draws=set(statement.draws), seeds=seeds)
        if step.code.calls and self._seeders and not statement.draws:
            start.seeds |= self._seeders.get(ast.dump(step.node), set())
        if level is Level.DIFFERS:
            start.seeds |= effects.seeds & self._record.draws.states.keys()
        start.only_seeds = bool(start.seeds) and effects.only_seeds()
        start.draws |= start.seeds
        for name, (before, _) in () if start.only_seeds else statement.draws.items():
            stream = self.by_name.get(name, Stream())
            is_stale = stream.seedings and stream.state not in (None, before)
            start.differs |= bool(stream.pending or is_stale)
        differs = start.differs or level is Level.DIFFERS
        if not statement.is_observed:
            start.draws |= set() if step.code.is_plain or not effects.acts() else self.seeded.keys()
            start.differs = any(
                self.by_name.get(n, Stream()).pending for n in start.draws - start.seeds
            )
        elif (
            differs
            and self.seeded
            and not start.only_seeds
            and effects.could_draw(self._record.known.namespace, reads_anew)
        ):
            start.draws |= self.seeded.keys()
        for name in start.draws | (self.seeded.keys() if differs else set()):
            stream = self.by_name.get(name, Stream())
            state = stream.state if stream.seedings else statement.draws.get(name, [None])[0]
            if stream.pending:
                start.after += stream.pending * (name in start.draws and not start.only_seeds)
            elif state and not start.only_seeds:
                start.marks[name] = stream.seedings, state
        return start

    def end(
        self, step: Step, statement: Statement, start: FirstDraws, differs: bool, runs_again: bool
    ) -> None:
        statement = self._stand_ins.get(statement, statement)
        for name in start.draws:
            stream = self.by_name.setdefault(name, Stream())
            stream.seedings += name in start.seeds
            if start.only_seeds:
                stream.pending, stream.drawers = [], []
            stream.drawers.append(step)
            # Any state will do for a generator that nobody seeded, unless a job is to go on from it.
            if differs and (stream.seedings or runs_again):
                stream.pending = [*stream.pending, step]
            elif name in statement.draws:
                stream.state = statement.draws[name][1]
            elif name in start.seeds:
                stream.state = self._state_at(name, statement)

    def _state_at(self, name: str, statement: Statement) -> bytes | None:
        earlier = reversed(self._record.statements[: statement.serial])
        return next((each.draws[name][1] for each in earlier if name in each.draws), None)

    def end_unobserved(self) -> None:
        """Take up the states that the record began with, unless a trial had drawn by then."""
        if self._is_observed:
            return
        self._is_observed = True
        others = (each for each in self._record.statements if each not in self._unobserved)
        had_trial = any(not each.is_observed for each in others)
        for name, stream in self.seeded.items():
            stream.state = self._record.draws.first.get(name)
            stream.pending = stream.pending or stream.drawers * had_trial
            stream.seedings *= bool(stream.state)
