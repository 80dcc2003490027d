"""The notebook that Run All would run: each cell in its latest version, and their order."""

import ast
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from ..observing.record import Record
from ..observing.statements import Run, Statement
from ..observing.timeline import Timeline
from ..reading import syntax
from ..reading.code import Code, of_function
from ..snapshots import is_package


class SavedOrder(NamedTuple):
    """The ids of the cells in the notebook's file, and when that was saved."""

    keys: tuple[str, ...] = ()
    time: float = 0.0


def cells_of(record: Record, without: Run | None = None) -> dict[str, list[Run]]:
    """The runs of each cell that has not been deleted, in order."""
    cells: dict[str, list[Run]] = {}
    for run in record.runs:
        if run.key not in record.deleted and run is not without:
            cells.setdefault(run.key, []).append(run)
    return cells


def latest(runs: list[Run]) -> Run | None:
    """The last run of a cell that did not raise."""
    return next((run for run in reversed(runs) if not run.raised), None)


def setup_cells(record: Record) -> list[Run]:
    """Those in force."""
    runs = filter(None, map(latest, cells_of(record).values()))
    return [run for run in runs if run.is_setup and not run.is_dropped]


class Notebook:
    """The cells above a sweep's. An earlier run of its own cell is a trial, and no part of them."""

    def __init__(
        self, record: Record, timeline: Timeline, own: Run, body: list[ast.stmt], saved: SavedOrder
    ) -> None:
        self._record, self._timeline = record, timeline
        self._index = {run: at for at, run in enumerate(record.runs)}
        self._own, self._nodes, self._body = own, body, [ast.dump(node) for node in body]
        self._saved, self._placed = saved, set[str]()  # the keys of the cells that the file places
        self._kinds = list(map(type, body))
        self.trials = [run for run in record.runs if run is not own and self._is_trial(run)]
        cells = self._cells = cells_of(record)
        self._passed: dict[str, int] = {}  # by key, when the last pass from the top ran a cell
        for key in {own.key, *(run.key for run in self.trials)}:
            cells.pop(key, None)
        self.broken: set[Run] = set()  # the versions before an edit that raised
        self.saved_below: set[Run] = set()  # which only the file shows to be below the sweep's
        self.late: set[Run] = set()  # first run after the sweep's cell was
        runs = self._in_order(cells)
        self.statements = [
            each for run in (*runs, own) for each in run.statements if each.made or each.can_run
        ]
        self.statements = [each for each in self.statements if not self._only_looks(each)]
        self._drop_outside_changes()

    def _only_looks(self, statement: Statement) -> bool:
        """Whether it ends a cell that may lie below, only to show what `model.score(x)` gives."""
        run, effects = statement.run, statement.effects
        if not (run in self.late and run.shows_a_value and statement is run.statements[-1]):
            return False
        seen = self._timeline.after[statement], statement.draws, statement.written
        settings = statement.settings, statement.variables
        said = effects.plain_changes, effects.given_to_modules(), effects.returned()
        # With another value of one of these, it might change something.
        options = (each.snapshot.atom for each in effects.scope.bindings.values())
        return not any([*seen, *settings, *said, *options])

    def _is_trial(self, run: Run) -> bool:
        if run.has_id and self._own.has_id:
            return run.key == self._own.key
        nodes = [each.code.node for each in run.statements]
        is_alike = (
            list(map(type, nodes)) == self._kinds and list(map(ast.dump, nodes)) == self._body
        )
        return is_alike and not run.is_setup

    def _in_order(self, cells: dict[str, list[Run]]) -> list[Run]:
        began = min((self._index[run] for run in self.trials if _tells_place(run)), default=None)
        runs, texts = list[Run](), set[str]()
        for each in cells.values():
            if not (run := latest(each)):
                continue
            runs.append(run)
            if each[-1].text.strip() != run.text.strip() and run.has_id:
                self.broken.add(run)
            is_late = began is not None and self._index[each[0]] > began
            # Without ids, a cell that is run again looks like a new one with the same text.
            if is_late and not (
                run.is_setup or run.is_outside or (not run.has_id and run.text in texts)
            ):
                self.late.add(run)
            texts.add(run.text)
        runs = self._as_saved(self._after_run_all(runs))
        below = self._below(runs)
        return self._binders_first([run for run in runs if run not in below])

    def _after_run_all(self, runs: list[Run]) -> list[Run]:
        """Go by the latest pass from the top that ran each cell known to be above the sweep's.

        That shows the cells' order. If it went from the very top to the sweep's cell, the older ones
        which it left out are below.
        """
        cells = list(itertools.dropwhile(_only_imports, (run for run in runs if run.has_id)))
        history = [*(run for run in self._record.runs if run.has_id), self._own]
        starts = [at for at, run in enumerate(history) if cells and run.key == cells[0].key]
        top = set(runs[: runs.index(cells[0])] if cells else ())
        for at in reversed(starts[1:]):
            passed, older = dict[str, int](), {run.key for run in history[:at]}
            while (run := history[at + len(passed)]).key not in passed and run.key != self._own.key:
                passed[run.key] = self._index[run]
            first = next(each for each in runs if each.has_id)
            is_from_top = first.key in (
                each.key for each in history[max(0, at - len(top)) : at + 1]
            )
            is_whole = is_from_top and run.key == self._own.key
            above = {each.key for each in cells if not (is_whole and each in self.late)}
            if above & older <= passed.keys():
                self._passed = passed
                runs = [r for r in runs if r.key in passed or r.key not in older or r in top]
                self.late = {each for each in self.late if each.key not in passed}
                return sorted(runs, key=lambda r: -1 if r in top else self._position(r))
        return runs

    def _as_saved(self, runs: list[Run]) -> list[Run]:
        """Order the runs as the saved file does, where that is newer, and drop those below the sweep."""
        order = {key: at for at, key in enumerate(self._saved.keys)}
        known = (run for run in runs if run.key in order)
        fresh = [
            r for r in known if self._record.runs[self._position(r)].started < self._saved.time
        ]
        self._placed = {run.key for run in fresh}
        in_order = iter(sorted(fresh, key=lambda run: order[run.key]))
        runs = [next(in_order) if run.key in self._placed else run for run in runs]
        if (own := order.get(self._own.key)) is None:
            return runs
        late, self.late = self.late, self.late.difference(fresh)
        below = {run for run in fresh if order[run.key] > own and not run.is_setup}
        while below:
            above = (each.code for run in runs if run not in below for each in run.statements)
            missing = _unbound([*above, *map(Code, self._nodes)])
            # Run All would fail without these, so they have been run for what is above them.
            if not (needed := {r for r in below if any(s.bound & missing for s in r.statements)}):
                break
            below -= needed
        self.saved_below = below - late
        return [run for run in runs if run not in below]

    def _position(self, run: Run) -> int:
        return self._passed.get(run.key, self._index[self._cells[run.key][0]])

    def may_lie_above(self, run: Run, statement: Statement) -> bool:
        """Whether a later cell may have been inserted above a statement, which was run again for it."""
        reader = statement.run
        own, others = self._cells.get(reader.key, []), self._cells.get(run.key, [])
        if not (run.has_id and others and own[1:]) or self._position(run) <= self._position(reader):
            return False
        if {run.key, reader.key} <= self._placed:
            return False
        if self._index[others[0]] < self._passed.get(reader.key, -1) or statement.code.imports:
            return False
        at = reader.statements.index(statement)
        if any(
            _digests(each) == _digests(statement) != {} for each in own[0].statements[at : at + 1]
        ):
            return False
        since = self._record.runs[self._index[run] + 1 : self._index[reader] + 1]
        return run is others[-1] and not any(map(self._is_an_edit, since))

    def _is_an_edit(self, run: Run) -> bool:
        runs = self._cells.get(run.key, [])
        return any(b is run and a.text != b.text for a, b in itertools.pairwise(runs))

    def _below(self, runs: list[Run]) -> set[Run]:
        """The cells that read what only the sweep's cell makes, or only another such cell."""
        bound = {n for run in runs if run not in self.late for s in run.statements for n in s.bound}
        below = set(self.trials)
        for run in (run for run in runs if run in self.late):
            sources = (binder for name, binder in self._binders_read(run) if name not in bound)
            below |= {run} if any(each.run in below for each in sources) else set()
        return below

    def _binders_read(self, run: Run) -> Iterable[tuple[str, Statement]]:
        for statement in run.statements:
            for name in statement.effects.scope.bindings:
                state = self._timeline.before(name, statement.serial)
                if state and (binder := self._timeline.binder(state)) and binder.run is not run:
                    yield name, binder

    def _binders_first(self, runs: list[Run]) -> list[Run]:
        """Move a cell above one that reads a name which no cell before that binds."""
        by_key, ordered, bound = {run.key: run for run in runs}, dict[Run, None](), set[str]()
        for first in runs:
            pending = [first]
            while pending:
                run = pending[-1]
                needed = (
                    by_key.get(b.run.key) for n, b in self._binders_read(run) if n not in bound
                )
                if above := next(
                    (r for r in needed if r and r not in ordered and r not in pending), None
                ):
                    self.late -= set() if run in self.late else {above}
                    pending.append(above)
                    continue
                ordered[pending.pop()] = None
                bound.update(name for statement in run.statements for name in statement.bound)
        return list(ordered)

    def _drop_outside_changes(self) -> None:
        """Take a change that no statement was seen to make as a trial's, if one has run since."""
        kept = set(self.statements)
        others = [s.serial for s in self._record.statements if s not in kept and s.can_run]
        self.statements = [
            each
            for each in self.statements
            if not each.run.is_outside
            or each.bound
            or not any(
                self._timeline.last_change(name, each.serial) <= serial < each.serial
                for name in each.made
                for serial in others
                if not is_package(name)
            )
        ]


def _unbound(statements: list[Code]) -> set[str]:
    """The names that they or their functions read, and that none of them binds."""
    codes = [*statements, *(of_function(f) for code in statements for f in code.functions)]
    read = {syntax.root(path) for code in codes for path in (*code.reads, *code.stores)}
    return read.difference(*(code.binds for code in codes))


def _digests(statement: Statement) -> dict[str, int | None]:
    return {name: each.digest if each else None for name, each in statement.made.items()}


def _only_imports(run: Run) -> bool:
    """Such a cell at the top is often left out when the others are run again."""
    nodes = (each.code.node for each in run.statements)
    return all(isinstance(node, syntax.IMPORTS) or syntax.magic(node) for node in nodes)


def _tells_place(trial: Run) -> bool:
    """Whether the cells that first ran after it may lie below it. Not so for a launch that raised."""
    return not (trial.is_sweep and trial.raised)
