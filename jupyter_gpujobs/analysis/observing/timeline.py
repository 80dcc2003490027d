"""What each name stood for in the kernel, before and after each statement of the record."""

import ast
import bisect
import functools
import os
from typing import NamedTuple

from ...store.patterns import is_inside
from ..reading import files, local_functions
from ..reading.effects import Effects
from ..reading.syntax import root
from ..reading.uses import Use, Uses
from ..snapshots import Has, Snapshot
from . import named_files
from .record import Record
from .statements import Statement


class State(NamedTuple):
    snapshot: Snapshot
    origin: int = 0  # the serial of the statement that gave the name this object
    stamp: int = 0  # that of the last one that may have changed it unseen


def are_alike(one: State | None, other: State | None, field: str = "") -> bool:
    """Whether two states are of the same value, or have the same in that field."""
    if not (one and other):
        return one is other
    if one.stamp != other.stamp:
        return False
    if field in one.snapshot.fields and field in other.snapshot.fields:
        return one.snapshot.fields[field] == other.snapshot.fields[field]
    is_same_object = one.origin == other.origin or not one.snapshot.identity
    return is_same_object and one.snapshot.digest == other.snapshot.digest


class Timeline:
    def __init__(self, record: Record) -> None:
        self._record, self._changed_files = record, dict[Statement, list[str]]()
        self._serials: dict[str, list[int]] = {name: [0] for name in record.first}
        self._states: dict[str, list[State | None]] = {
            name: [State(snapshot)] for name, snapshot in record.first.items()
        }
        self.after: dict[Statement, dict[str, State | None]] = {}  # of what it bound or changed
        for statement in record.statements:
            self.after[statement] = found = self._changes(statement)
            for name, state in found.items():
                self._serials.setdefault(name, []).append(statement.serial)
                self._states.setdefault(name, []).append(state)

    def now(self, name: str) -> State | None:
        return self._states[name][-1] if name in self._states else None

    def before(self, name: str, serial: int) -> State | None:
        at = bisect.bisect_left(self._serials.get(name, []), serial)
        return self._states[name][at - 1] if at else None

    def last_change(self, name: str, serial: int) -> int:
        """The serial of the last statement before that one to bind or change the name."""
        at = bisect.bisect_left(self._serials.get(name, []), serial)
        return self._serials[name][at - 1] if at else 0

    def changer(self, name: str, serial: int) -> Statement | None:
        last = self.last_change(name, serial)
        return self._record.statements[last - 1] if last else None

    def changed_by(self, node: ast.AST, names: set[str]) -> set[str]:
        """Those of the names that any run of that line has changed in place."""
        if not (names := names & self._changers.keys()):
            return set()
        text = ast.dump(node)
        return {name for name in names if text in self._changers[name]}

    @functools.cached_property
    def _changers(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for each, after in self.after.items():
            text = ast.dump(each.code.node) if (changed := after.keys() - each.bound) else ""
            for name in changed:
                found.setdefault(name, set()).add(text)
        return found

    @functools.cached_property
    def _outdated(self) -> dict[str, str]:
        return self._record.watch.editions.outdated()  # which reads every local module's file

    def edited_module(self, statement: Statement) -> str:
        """A local module's file that holds other code than the statement may have run."""
        # `import` binds a module, which a job finds by its name.
        only_binds = isinstance(statement.code.node, ast.Import) and not statement.draws
        if only_binds or not self._outdated:
            return ""
        made = (each.packages for each in statement.made.values() if each)
        used = statement.effects.scope.packages.union(*made) & self._outdated.keys()
        return self._outdated[min(used)] if used else ""

    @functools.cached_property
    def _movers(self) -> list[Statement]:
        """Those that make folders, or move or remove files, which leaves nothing in `written`."""
        acting = (each for each in self._record.statements if each.actor)
        return [each for each in acting if any(map(files.is_moved_by, each.effects.calls))]

    def changed_files(self, statement: Statement) -> list[str]:
        """Those that it has read or listed, and that have since been written, added or removed."""
        if statement not in self._changed_files and (statement.stamps or statement.listings):
            now = files.stamps(statement.stamps.keys() - statement.written)
            found = {path for path, each in now.items() if each and each != statement.stamps[path]}
            for pattern, then in statement.listings.items():
                later = (each for each in self._movers if each.serial > statement.serial)
                if not any(_may_move(each, statement, pattern) for each in later):
                    found |= then ^ named_files.matches(pattern)
            self._changed_files[statement] = sorted(found)
        return self._changed_files.get(statement, [])

    def binder(self, state: State) -> Statement | None:
        return self._record.statements[state.origin - 1] if state.origin else None

    def _changes(self, statement: Statement) -> dict[str, State | None]:
        found: dict[str, State | None] = {}
        for name, snapshot in statement.made.items():
            old = self.now(name)
            if not snapshot:
                found[name] = None
            elif old and (name not in statement.bound or 0 != snapshot.identity == old[0].identity):
                found[name] = old._replace(snapshot=snapshot)
            else:
                found[name] = State(snapshot, statement.serial)
        for name in statement.unsure | self._unseen(statement):
            state = found.get(name, self.now(name))
            if state and state.origin != statement.serial:
                found[name] = state._replace(stamp=statement.serial)
        return found

    def _unseen(self, statement: Statement) -> set[str]:
        """What it may have changed where no look would show it."""
        if not statement.unseen:
            return set()
        found, effects = set(), statement.effects
        uses = functools.cache(lambda: Uses([effects]))
        changes = functools.cache(lambda: {*map(root, effects.changes(by_libraries=True))})
        on_device = functools.cache(lambda: self._changes_on_a_device(effects))
        for name, ways in statement.unseen.items():
            if not (state := self.now(name)) or self._lives_in_a_file(name, state):
                continue
            snapshot = state.snapshot
            is_open = snapshot.has & Has.ITERATOR or any(b.has_changed for b in snapshot.bulks)
            if is_open or not statement.is_observed:
                is_suspect = any(_may_advance(uses(), statement, way) for way in ways)
            elif snapshot.has & Has.HIDDEN and not self._record.files.handles.get(name):
                is_suspect = not ways.isdisjoint({*changes(), *map(root, effects.receivers())})
            elif snapshot.has & Has.DEVICE:
                is_suspect = not ways.isdisjoint(changes() | on_device())
            elif snapshot.has & Has.HIDDEN:
                is_suspect = not ways.isdisjoint(changes())
            else:  # the change may since have been undone
                is_suspect = name in map(root, effects.plain_changes)
            found |= {name} if is_suspect else set()
        return found

    def _changes_on_a_device(self, effects: Effects) -> set[str]:
        """The names that its kernels and the user's modules may write to, going by their text."""
        in_modules = local_functions.given(
            effects, self._record.known.namespace, lambda each: each.changes(by_libraries=True)
        )
        return set(map(root, (*in_modules, *effects.given_to_kernels())))

    def _lives_in_a_file(self, name: str, state: State) -> bool:
        """Whether a set-up cell opened it on a file, where a job finds what later cells did to it."""
        binder = self.binder(state)
        is_handle = self._record.files.handles.get(name) and not state.snapshot.has & Has.ITERATOR
        return bool(binder and binder.run.is_setup and is_handle)


def _may_move(statement: Statement, lister: Statement, pattern: str) -> bool:
    """Whether it may be behind a change among what an earlier statement has listed."""
    folder = os.path.dirname(pattern.partition("*")[0])
    is_near = (is_inside(each, folder) or is_inside(folder, each) for each in statement.named)
    is_given = not lister.bound.isdisjoint(statement.effects.scope.bindings)
    return is_given or not statement.named or any(is_near)


def _may_advance(uses: Uses, statement: Statement, name: str) -> bool:
    """Whether a statement does more with a value than show or save it."""
    scope = statement.effects.scope
    return uses.of(name) >= Use.NAMED or name in scope.code.holders or name not in scope.bindings
