"""The record: what each top-level statement bound, changed, drew and wrote when it ran."""

import ast
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

from ..modules import aims
from ..modules.history import Actor
from ..modules.origins import is_users
from ..modules.watch import ModuleWatch
from ..reading import syntax
from ..reading.code import Code, Definitions, of_function
from ..reading.effects import Effects
from ..reading.scope import Binding, Scope
from ..reading.syntax import Source
from ..snapshots import (
    MISSING,
    MODULE,
    Bulk,
    Has,
    Package,
    Snapshot,
    is_package,
    name_of,
    variables,
)
from . import observer
from .draws import DrawWatch
from .file_use import FileWatch
from .passes import Known
from .settings import ReadSettings, SettingWatch
from .statements import Run, Statement, is_inert, is_pure
from .ties import Ties

_WORK_OF_A_CELL = 1000  # after which values are looked at only when the cell ends
_SMALL = 20  # work, of a value that is looked at after each statement all the same
_IPYTHONS = re.compile(r"In|Out|exit|quit|get_ipython|open|_[iod]h|__\w+__")
_HISTORY = re.compile(r"_+|_i*\d*")
_CONTAINERS = set(map(id, (list, tuple, dict, set, deque)))  # by id, as a metaclass may define `==`
_AUTORELOAD = "IPython.extensions.autoreload"
OUTPUTS = re.compile(r"_{1,3}|_\d+|Out|_oh")
_UNSEEN = Has.HIDDEN | Has.DEVICE


class Record:
    def __init__(self, namespace: dict[str, Any], watch: ModuleWatch, read: ReadSettings) -> None:
        self.known, self.watch = Known(namespace, is_users), watch
        self.draws, self.files = DrawWatch(), FileWatch(self.known)
        self._settings = SettingWatch(read)
        self.definitions = Definitions(watch.editions.imported_by)
        self.runs: list[Run] = []
        self.statements: list[Statement] = []
        self.deleted: set[str] = set()  # the ids of cells
        self.first: dict[str, Snapshot] = {}  # of the values that no statement made
        self.latest: dict[str, Snapshot] = {}
        self.failure = ""  # the traceback, if keeping the record has failed
        self.begin_now: Callable[[], None] = lambda: None  # if that has not happened yet
        self._ties = Ties()
        self._addresses: dict[str, int] = {}
        self._made_at: dict[str, int] = {}  # by name, the last statement to bind or change it
        self._bound_by_text: dict[str, set[str]] = {}  # by the lines that do not name them
        self._packages: dict[str, Package] = {}
        self._unlooked: dict[str, list[Statement]] = {}  # that could reach it since its last look
        self._overheard: set[str] = set()  # what any call may change, by way of a logger's handler
        self._running: Statement | None = None
        self._started, self._size = 0.0, 0  # the time and the count of names when that began
        self._work = 0

    def value(self, name: str) -> Any:
        """The value of a variable, or the state of a package."""
        if not is_package(name):
            return MISSING if _IPYTHONS.fullmatch(name) else self.known.namespace.get(name, MISSING)
        package = name[1:-1]
        if package in sys.stdlib_module_names or package not in sys.modules:
            return MISSING
        if package not in self._packages:
            self._packages[package] = Package(package, self.known.is_local(package))
        return self._packages[package]

    def variables(self) -> list[str]:
        names = (name for name in list(self.known.namespace) if type(name) is str)
        return [n for n in names if not (_IPYTHONS.fullmatch(n) or _HISTORY.fullmatch(n))]

    def add(self, run: Run, source: Source, scope: Scope) -> Statement:
        scope.freeze()
        self.statements.append(
            new := Statement(run, source, Effects(scope), len(self.statements) + 1)
        )
        run.statements.append(new)
        return new

    def begin_cell(self, run: Run) -> None:
        self.runs.append(run)
        self._work = 0
        self._settings.look()
        self.draws.look()

    def begin(self, run: Run, source: Source, code: Code) -> Statement:
        """Note that a statement is about to run, and so that the one before has ended."""
        self.end()
        if not run.statements and _AUTORELOAD in sys.modules:
            self._take_in_reloads()
        for name in sorted(code.binds & self._unlooked.keys()):
            self._look(name)
        scope = Scope(code, self.binding, self.definitions)
        for name in map(name_of, scope.packages):
            self.binding(name)
        statement = self.add(run, source, scope)
        self.files.begin(statement)
        if not is_inert(scope):
            statement.actor = self._actor(statement)
            self.watch.begin(statement.actor)
        self._settings.begin(statement)
        self._running, self._started, self._size = statement, time.time(), len(self.known.namespace)
        return statement

    def _take_in_reloads(self) -> None:
        """Keep what `%autoreload` has just patched from counting as a statement's change.

        The plan sees the edit itself, and makes again what came from the older text.
        """
        touched = self.watch.editions.touched()
        for name, old in list(self.latest.items()) if touched else ():
            is_reached = touched & old.packages or name in map(name_of, touched)
            if is_reached and id(value := self.value(name)) == self._addresses[name]:
                new = self.take(name, value)
                for each in fields(new):  # in place, since the earlier statements hold it
                    setattr(old, each.name, getattr(new, each.name))
                self.latest[name] = old

    def _actor(self, statement: Statement) -> Actor:
        effects = statement.effects

        def is_for_nothing(call: ast.Call) -> bool:
            return bool(effects.shows(call, True) or effects.seeded_by(call))

        names = effects.scope.bindings
        return aims.actor_of(
            self.watch, effects.called, names, self.known.namespace, is_for_nothing
        )

    def end(self) -> None:
        """Note what the running statement has done."""
        if not self._running:
            return
        statement, self._running = self._running, None
        statement.seconds, effects = time.time() - self._started, statement.effects
        reached = self.latest.keys() & effects.scope.names
        if "backward" in map(syntax.callee, effects.calls):
            # A loss leads to its weights through a graph that no look follows.
            learners = {name for name, each in self.latest.items() if each.has & Has.LEARNER}
            reached |= learners if reached.isdisjoint(learners) else set()
        near, acts = self._ties.around(reached), bool(statement.actor)
        if acts and statement.can_run:
            self.note_unseen(
                statement, reached, lambda found: bool(found.bulks or found.has & _UNSEEN)
            )
        # A look at one of these would not show what it has done to the values that share with it.
        opaque = (
            n for n in reached if self.latest[n].has & Has.UNLISTED or n in statement.code.binds
        )
        watched = reached | self._ties.around(opaque) if acts else set()
        watched |= self.latest.keys() if effects.scope.looks_up else set()
        watched |= self._overheard if statement.effects.calls else set()
        watched |= self._importers(effects.scope.packages) if acts else set()
        self._note_bindings(statement, len(self.known.namespace) - self._size)
        watched |= statement.code.binds  # a new object may have the old one's address
        held = ((self.latest[n], n) for n in watched - statement.bound if n in self.latest)
        looks = sorted((s.work, name) for s, name in held if not (s.atom or s.kind == MODULE))
        for _, name in looks:
            self._unlooked.setdefault(name, []).append(statement)
        for work, name in looks:
            if self._work < _WORK_OF_A_CELL or work < _SMALL:
                self._look(name)
        self.tie(statement, near)
        if not acts:
            return
        self.draws.end(statement)
        self.watch.end(is_pure(statement))
        if statement.actor and statement.actor.listens:
            self._overheard |= reached | statement.bound
        self._settings.end(statement)
        self.files.end(statement, self._started)

    def _importers(self, packages: set[str]) -> set[str]:
        """The local packages that may hold objects of those, as after `from config import CFG`."""
        own, imported_by = self.watch.contents.local, self.definitions.imported_by
        used = own & packages
        return {name_of(name) for name in own if used & imported_by({name})} if used else set()

    def end_cell(self) -> None:
        self.end()
        while self._unlooked:
            self._look(min(self._unlooked))

    def note_result(self, run: Run, result: object) -> None:
        if result is not None and run.statements:
            read = run.statements[-1].effects.scope.bindings
            run.shows_a_value = id(result) not in map(self._addresses.get, read)

    def settle(self) -> None:
        """Bring the record up to date for a launch, which comes in the middle of a statement."""
        self.begin_now()
        if running := self._running:
            running.can_run = False
            self.end_cell()
            self.begin(running.run, running.source, running.code).can_run = False

    def refresh(self, names: Iterable[str], checked: set[Bulk]) -> bool:
        """Look at these values as they are now, bulks too. Returns whether there was any news."""
        count, changed = len(self.statements), {bulk for bulk in checked if bulk.has_changed}
        for name in (name for name in sorted(names) if self.binding(name)):
            observer.check(self.known, value := self.value(name), checked)
            now = observer.take(self.known, value)
            if now.digest != self.latest[name].digest and not now.has & Has.THREAD:
                self._note_outside(name)
        return len(self.statements) > count or any(b.has_changed for b in checked - changed)

    def binding(self, name: str) -> Binding | None:
        """What is known of a name, once anything that has bound it outside any cell is noted."""
        if (value := self.value(name)) is MISSING:
            return None
        if name not in self.latest and is_package(name):
            self.first[name] = self.take(name, value)
        elif self._addresses.get(name) != id(value):
            self._ties.cut(name)
            self._note_outside(name).bound.add(name)
        return Binding(self.latest[name])

    def take(self, name: str, value: object) -> Snapshot:
        old = self.latest.get(name)
        is_same = self._addresses.get(name) == id(value)
        snapshot = self.latest[name] = observer.take(self.known, value, old if is_same else None)
        if old and old is not snapshot:
            old.forget_parts()
            self._forget_bulks(old.bulks - snapshot.bulks)
        self._addresses[name] = id(value)
        self._work += snapshot.work
        return snapshot

    def _note_outside(self, name: str) -> Statement:
        number = self.runs[-1].number if self.runs else 0
        run = Run(number, "", f"outside {len(self.statements)}", is_outside=True)
        self.runs.insert(len(self.runs) - 1, run)
        scope = Scope(Code(ast.Pass()), self.binding, self.definitions)
        statement = self.add(run, Source("no cell", "", ""), scope)
        statement.can_run, statement.made[name] = False, self.take(name, self.value(name))
        return statement

    def note_unseen(
        self, statement: Statement, reached: set[str], is_unseen: Callable[[Snapshot], bool]
    ) -> None:
        for way in reached:
            for name in self._ties.around([way]):
                if is_unseen(self.latest[name]):
                    statement.unseen.setdefault(name, set()).add(way)

    def _note_bindings(self, statement: Statement, growth: int) -> None:
        code, scope, namespace = statement.code, statement.effects.scope, self.known.namespace
        names = code.binds.union(*(of_function(each).binds for each in scope.functions))
        expected = sum((name in namespace) - (name in self.latest) for name in names)
        sure = {*code.sure}
        if code.binds_unnamed or scope.looks_up:
            # A line that is run again may bind the very objects that it did before.
            sure |= self._bound_by_text.get(ast.dump(code.node), set()) | self._starred(code)
        if code.binds_unnamed or scope.looks_up or growth != expected:
            names |= {*self.variables(), *(n for n in self.latest if n not in namespace)}
        new = []
        for name in sorted(name for name in names if not is_package(name)):
            value = self.value(name)
            is_sure = name in sure and statement.can_run and value is not MISSING
            if self._addresses.get(name, id(MISSING)) == id(value) and not is_sure:
                continue
            new += [value] * (self._addresses.get(name, id(MISSING)) != id(value))
            for earlier in self._unlooked.pop(name, ()):  # its old value can no longer be looked at
                earlier.unsure.add(name)
            self._ties.cut(name)
            statement.bound.add(name)
            self._made_at[name] = statement.serial
            statement.made[name] = None if value is MISSING else self.take(name, value)
            if value is MISSING:
                del self._addresses[name]
                self._forget_bulks(self.latest.pop(name).bulks)
        has_empty = any(id(type(each)) in _CONTAINERS and not each for each in new)
        statement.had_no_items = has_empty or (code.has_loop and not new)
        if statement.bound and (code.binds_unnamed or scope.looks_up):
            made = ((name, statement.made[name]) for name in statement.bound)
            constant = {name for name, each in made if each and (each.atom or each.home)}
            self._bound_by_text[ast.dump(code.node)] = constant

    def _starred(self, code: Code) -> set[str]:
        """The names that a `from ... import *` has bound."""
        is_star = isinstance(code.node, ast.ImportFrom) and code.binds_unnamed
        module = (
            variables(sys.modules.get(getattr(code.node, "module", None) or "")) if is_star else {}
        )
        names = module.get("__all__") or (name for name in module if not name.startswith("_"))
        return set(names)

    def _forget_bulks(self, dropped: set[Bulk]) -> None:
        if dropped:
            self.known.forget(dropped.difference(*(each.bulks for each in self.latest.values())))

    def _look(self, name: str) -> None:
        """Look at a value again, and blame any change on the statements that could reach it."""
        suspects, old, value = self._unlooked.pop(name, []), self.latest[name], self.value(name)
        if not suspects or old.kind == MODULE or old.atom or id(value) != self._addresses[name]:
            return
        if (new := self.take(name, value)).digest == old.digest:
            return
        acting = [s for s in suspects if type(s.code.node) is not ast.Expr or s.effects.acts()]
        suspects = acting or suspects  # and not a print or a plot, which would then run again
        suspects[-1].made[name], self._made_at[name] = new, suspects[-1].serial
        for each in suspects if len(suspects) > 1 else ():
            each.unsure.add(name)
        sharers = sorted(self._ties[name])
        self.tie(suspects[-1], {n for each in suspects for n in each.effects.scope.names}, [name])
        for other in sharers:
            since = self._made_at.get(other, 0)
            earlier = {*self._unlooked.get(other, ()), *(s for s in suspects if s.serial > since)}
            self._unlooked[other] = sorted(earlier, key=lambda each: each.serial)
            self._look(other)

    def tie(self, statement: Statement, near: set[str], made: Iterable[str] | None = None) -> None:
        """Note which of the values `near` share objects with those that a statement has made."""
        names = (n for n in statement.made if n in self.latest and (made is None or n in made))
        found = {n: self.latest[n] for n in names if not self.latest[n].atom}
        if not (found or statement.code.imports):
            return
        packages = statement.code.imports.union(*(each.packages for each in found.values()))
        near = near | {name for name in map(name_of, packages) if self.binding(name)}
        sharing = {name for name, each in found.items() if each.parts or each.definitions}
        for other in self._ties.around(near | sharing) & self.latest.keys() if sharing else ():
            for name in sharing - {other}:
                pairs = ((name, other), (other, name))
                statement.links |= {
                    (a, b) for a, b in pairs if self.latest[a].shares_with(self.latest[b])
                }
        self._ties.link((a, b) for a, b in statement.links if a in sharing or b in sharing)


current: Record | None = None  # of this kernel's notebook
