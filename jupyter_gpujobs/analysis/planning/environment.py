"""The environment's variables and `sys.path`, from one step to the next, as Run All would have them."""

import ast
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from importlib.machinery import PathFinder

from ...store.options import VISIBLE_DEVICES
from ..modules.history import Import
from ..modules.origins import is_standard
from ..observing import environment, surroundings
from ..observing.record import Record
from ..observing.statements import Statement
from ..observing.surroundings import Variables
from ..reading import syntax
from ..reading.effects import Effects
from ..snapshots import is_package, variables
from .steps import Level
from .values import Visit


class Environment:
    def __init__(self, record: Record) -> None:
        self.outdated: dict[str, Variables] = {}  # by package, what its import should have read
        self.shadowed: dict[str, str] = {}  # by package, the other file that Run All would import
        self._record = record
        self._changers = changers = [s for s in record.statements if s.variables or s.import_path]
        self._first = {k: was for s in changers[::-1] for k, (was, _) in s.variables.items()}
        self._wanted, self._path = self._first, set[str]()
        self._named = {k for s in changers for k in named_by(record, s.effects, s.variables)}
        self._named |= environment.users_read | environment.users_written

        # A line that is run again may find its work done, so its first run has to tell.
        readers = (s for s in record.statements if s.variables_read.keys() & self._first.keys())
        runs = sorted({*changers, *readers}, key=lambda each: -each.serial)
        self._shapes = {each.code.shape for each in runs}
        self._first_runs = {_occasion(each): each for each in runs}
        self._importers = _importers(record) if changers else {}
        self._waiting = set(self._importers)

    def follow(self, visit: Visit, statement: Statement) -> None:
        if not self._changers:
            return
        visit.variables, packages = self._wanted, visit.effects.scope.packages
        runs = [self._telling_run(statement)]
        if not (is_stale := self.stale(runs[0])):  # what only libraries know stays as it found that
            visit.assigned |= {k: runs[0].variables_read[k] for k in self._differing(runs[0])}
        for package in sorted(packages & self._waiting):
            importer = self._import(package)
            runs += [importer] * isinstance(importer.code.node, syntax.IMPORTS)
        only_binds = isinstance(statement.code.node, ast.Import)
        if not only_binds and (is_stale or not packages.isdisjoint(self.outdated)):
            visit.level = Level.DIFFERS
        if runs[0] is not statement:  # as after a second `PATH += ...`, which harms no library
            self._named = self._named - statement.variables.keys()
        if statement.code.has_branch and "sys.path" in statement.code.reads:
            # It has not added what was there already.
            self._path |= set() if statement.import_path else self._added_before(statement)
        for each in runs:
            visit.assigned |= {name: value for name, (_, value) in each.variables.items()}
            self._path |= each.import_path
        self._wanted = self._wanted | visit.assigned if visit.assigned else self._wanted

    def undone(self, visits: Iterable[tuple[Visit, Collection[str]]]) -> Variables:
        """What a job has in place of the kernel's. With each visit come those that it sets anew."""
        found = dict(self._first)
        for visit, anew in visits:
            found |= {name: value for name, value in visit.assigned.items() if name not in anew}
        return {name: value for name, value in found.items() if value != os.environ.get(name)}

    def end(self, packages: Collection[str]) -> None:
        """Follow the imports of the sweep's cell."""
        for package in sorted(packages) if self._changers else ():
            if package in self._waiting:
                self._import(package)
            elif package not in sys.modules:
                self._look_for(package, "", _origin(package, sys.path))

    def _telling_run(self, statement: Statement) -> Statement:
        is_repeated = statement.code.shape in self._shapes
        first = self._first_runs.get(_occasion(statement)) if is_repeated else None
        if not first or (statement.variables and not self.stale(statement)):
            return statement
        common = (name for name in first.made.keys() & statement.made if not is_package(name))
        made = ((first.made[name], statement.made[name]) for name in common)
        if not all((a and a.digest) == (b and b.digest) for a, b in made):
            return statement
        # If it did not read again what it first did, a cache has answered for that.
        is_cached = self.stale(first) - statement.variables_read.keys() - statement.variables.keys()
        return first if is_cached or not self.stale(first) else statement

    def _differing(self, statement: Statement) -> set[str]:
        read = statement.variables_read.items()
        return {name for name, value in read if self._wanted.get(name, value) != value}

    def stale(self, statement: Statement) -> set[str]:
        """The variables that it read another value from, but for those that only libraries know."""
        found = self._differing(statement).difference(VISIBLE_DEVICES)  # each job has its own
        return found & self._named | named_by(self._record, statement.effects, found)

    def _import(self, package: str) -> Statement:
        """Note that Run All would import it now. Returns the statement that did."""
        self._waiting.remove(package)
        statement, folder = self._importers[package]
        if stale := self.stale(statement):
            self.outdated[package] = {name: self._wanted[name] for name in stale}
        if self._added_before(statement) != self._path:
            self._look_for(package, folder, variables(sys.modules.get(package)).get("__file__"))
        return statement

    def _added_before(self, statement: Statement) -> set[str]:
        earlier = (each.import_path for each in self._changers if each.serial < statement.serial)
        return set().union(*earlier)

    def _look_for(self, package: str, folder: str, kernels: str | None) -> None:
        """Note if Run All would find another file than the kernel does."""
        others = set().union(*(each.import_path for each in self._changers)) - self._path
        path = [os.path.join(folder, e) for e in sys.path if type(e) is str and e not in others]
        found = _origin(package, path)
        if found and kernels and os.path.realpath(found) != os.path.realpath(kernels):
            self.shadowed[package] = found


def _origin(package: str, path: list[str]) -> str | None:
    return getattr(PathFinder.find_spec(package, path), "origin", None)


def named_by(record: Record, effects: Effects, names: Collection[str]) -> set[str]:
    """Those of the variables that a statement, or a local module that it uses, spells out."""
    if not names:
        return set()
    code = record.watch.editions.code(effects.scope.packages)
    readers = (each for each in code if each.names & {"environ", "getenv"})
    in_modules = (set(each.strings) - each.keys_written for each in readers)
    return surroundings.words(effects).union(*in_modules).intersection(names)


def _occasion(statement: Statement) -> object:
    """The same for two runs of one line that took the same values."""
    taken = statement.effects.scope.bindings.items()
    digests = [(name, e.snapshot.digest) for name, e in taken if name not in statement.code.binds]
    return ast.dump(statement.code.node), *digests


def _importers(record: Record) -> Mapping[str, tuple[Statement, str]]:
    """For each package, the statement that ran its code, and a local one's working directory."""
    statements = {each.actor: each for each in record.statements if each.actor}
    return {
        syntax.root(each.name): (statements[each.actor], each.folder)
        for each in record.watch.history[::-1]
        if isinstance(each, Import) and each.actor in statements
        if not (each.is_lazy or is_standard(each.name))
    }
