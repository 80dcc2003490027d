"""Following values through the notebook as Run All would run it, to see which differ from the record."""

import ast
from collections.abc import Collection, Iterable

from ..observing.record import OUTPUTS, Record
from ..observing.statements import Statement
from ..observing.ties import Ties
from ..observing.timeline import State, Timeline, are_alike
from ..reading import syntax
from ..reading.code import of_function
from ..reading.effects import ENVIRONMENT, Effects, is_hash_seed
from ..reading.scope import Binding, Scope
from ..reading.syntax import Function, overlap, root
from ..snapshots import DEFINITION, MODULE, is_package, name_of
from . import caches, literals, packages, suspects, unseen
from .environment import Environment
from .saved import Saved
from .steps import Level, Step
from .streams import Streams
from .values import HOLDER, Value, Version, Visit, Write


class Flow:
    """One pass over the steps. `again` are those that a job is known to run."""

    def __init__(
        self,
        record: Record,
        timeline: Timeline,
        again: Collection[Step] = (),
        kept: Collection[str] = (),
        *,
        is_run_all: bool = True,
        is_survey: bool = False,
    ) -> None:
        """Unless `is_run_all`, the kernel's values are right. A survey notes all that could change."""
        self._record, self._timeline, self._again, self._kept = record, timeline, again, kept
        self._is_run_all, self._is_survey = is_run_all, is_survey
        self.names = {n: Version(Value(n, None), State(each)) for n, each in record.first.items()}
        self.visits: dict[Step, Visit] = {}
        self.ties, self.streams = Ties(), Streams(record)
        self.saved = Saved(record)
        self.kept: set[str] = set()  # those of `kept` whose last binder has been passed
        self.environment = Environment(record)
        self._shows_otherwise = False  # a cell so far has another result under Run All

    def run(self, steps: list[Step]) -> "Flow":
        last = {n: s for s in steps if s.statement for n in s.statement.bound if n in self._kept}
        self.kept = set(self._kept) - last.keys()
        for step in steps:
            self.kept |= {name for name, binder in last.items() if binder is step}
            self.visits[step] = (
                self._visit(step, step.statement) if step.statement else self._set(step)
            )
        self.streams.end_unobserved()
        return self

    def binding(self, name: str) -> Binding | None:
        if name in self.kept and (now := self._timeline.now(name)):
            return Binding(now.snapshot)
        found = self.names.get(name)
        return Binding(found.snapshot, found.functions) if found else None

    def ancestors(
        self,
        versions: Iterable[Version],
        steps: Iterable[Step] = (),
        *,
        by_generators: bool = True,
        by_suspects: bool = True,
    ) -> set[Step]:
        """Those steps, the ones that made these values, and so on up."""
        pending, found, counts = [*steps], set[Step](), dict[Value, int]()

        def add(each: Version) -> None:
            value, done = each.value, counts.get(each.value, 0)
            pending.extend(filter(None, [value.binder]))
            writes = value.writes[done : each.done]
            pending.extend(write.step for write in writes if by_suspects or write.is_seen)
            counts[value] = max(done, each.done)

        for version in versions:
            add(version)
        for step in pending:
            if step not in found:
                found.add(step)
                for version in self.visits[step].inputs.values():
                    if by_generators or not version.snapshot.is_generator:
                        add(version)
        return found

    def _version(self, name: str) -> Version | None:
        if name not in self.names and is_package(name):
            self.names[name] = Version(Value(name, None), None)
        return self.names.get(name)

    def _set(self, step: Step) -> Visit:
        assert step.sets
        path, name = step.sets[1], root(step.sets[1])
        scope = Scope(step.code, self.binding, self._record.definitions)
        visit, old = Visit(Effects(scope), Level.DIFFERS, outputs={name}), self.names.get(name)
        if path == name:
            visit.inputs = {name: old} if old and step.is_optional else {}
            self._bind(step, name, old and old.state, Level.DIFFERS, step.functions)
        elif old:
            visit.inputs = {path if step.is_optional else path.rpartition(".")[0] + HOLDER: old}
            self._write(name, Write(step, (path,), Level.DIFFERS, True), old.state, step.functions)
            homes = {*old.snapshot.packages, root(old.snapshot.home)} - {""}
            owners = map(name_of, homes) if old.snapshot.kind in (MODULE, DEFINITION) else ()
            for other in {*self.ties[name], *owners}:
                self._could_write(other, Write(step, (other,), Level.DIFFERS, False))
        return visit

    def _visit(self, step: Step, statement: Statement) -> Visit:
        scope, effects = statement.effects.scope, statement.effects
        may_reach_more = scope.functions or scope.code.imports or step.code is not scope.code
        if may_reach_more or not scope.stands_for(self.binding):
            effects = Effects(scope := Scope(step.code, self.binding, self._record.definitions))
            scope.freeze()
        visit, after = Visit(effects, step.level), self._timeline.after[statement]
        stored = {name: self._stored(step, scope, name, after) for name in step.code.holders}
        self._read(visit, statement, stored)
        if self._is_run_all:
            self.environment.follow(visit, statement)
            changed = self._timeline.changed_files(statement)
            visit.edited = self._timeline.edited_module(statement)
            visit.edited = visit.edited or self.saved.edited(statement, effects, changed)
            if (
                visit.edited
                or self.saved.may_reach(statement, effects)
                or self._is_cached(statement)
            ):
                visit.level = Level.DIFFERS
            if step in self._again or visit.level is Level.DIFFERS:
                visit.stale_files = self.saved.stale
        is_kept = not self.kept.isdisjoint(after)
        if self._is_run_all:
            visit.start = self.streams.start(step, statement, effects, visit.level, visit.differs)
            visit.level = max(visit.level, Level.DIFFERS if visit.start.differs else Level.SAME)
        if step in self._again:
            is_repeatable = step.code.is_plain or not self._is_run_all
            visit.level = max(visit.level, Level.EQUAL if is_repeatable else Level.REMADE)
        self._change(step, visit, after, stored)
        self._bind_all(step, visit, after)
        if self._is_run_all:
            differs = visit.level is Level.DIFFERS and not (is_kept or step.is_redrawn)
            self.streams.end(step, statement, visit.start, differs, step in self._again)
        self.saved.note(statement, effects, visit.level is Level.DIFFERS and not is_kept)
        is_shown = isinstance(step.node, ast.Expr) and statement is statement.run.statements[-1]
        self._shows_otherwise |= is_shown and visit.level is Level.DIFFERS
        return visit

    def _is_cached(self, statement: Statement) -> bool:
        """Whether a cache may have given it what another run worked out from other values."""
        return any(
            caches.had_other_globals(statement.effects.scope, each.effects.scope)
            or self.environment.stale(each)
            for each in caches.earlier_callers(self._record, statement, self.saved.above)
        )

    def _stored(
        self, step: Step, scope: Scope, name: str, after: dict[str, State | None]
    ) -> tuple[str, ...]:
        """The fields that a step assigns, if that is all that it can do to that name's value."""
        paths = tuple(sorted(path for path in step.code.stores if root(path) == name))
        old = self.names.get(name)
        state = after.get(name, old and old.state)
        if not state or name in scope.paths or step.code.has_loop or any(map(is_hash_seed, paths)):
            return ()
        is_exact = all(path.partition(".")[2] in state.snapshot.fields for path in paths)
        return paths if is_exact or state.snapshot.kind == MODULE else ()

    def _read(self, visit: Visit, statement: Statement, stored: dict[str, tuple[str, ...]]) -> None:
        """Note a step's inputs, and whether they were otherwise when it ran."""
        scope = visit.effects.scope
        paths = [*scope.paths, *map(name_of, scope.packages)]
        paths += [ENVIRONMENT] * (
            ENVIRONMENT in self.names and packages.runs_code(self._record, scope.code)
        )
        for name, fields in stored.items():
            paths += [path.rpartition(".")[0] + HOLDER for path in fields] or [name]
            paths += fields if scope.code.has_branch else ()  # which may keep their old values
        if scope.looks_up:
            paths += [name for name, each in self.names.items() if each.snapshot.atom]
        for path in paths:
            name, _, rest = path.partition(".")
            version, seen = self.names.get(name), self._timeline.before(name, statement.serial)
            if version:
                visit.inputs[path] = version
            if name in self.kept:
                continue
            if self._shows_otherwise and _is_an_output(name, version):
                visit.level, visit.output = Level.DIFFERS, name
            if version and not is_package(name):
                visit.level = max(visit.level, version.level_at(path))
            elif version and version.level_at(path) is Level.DIFFERS:
                is_apart = name[1:-1] in scope.indirect and packages.ignores(
                    self._record, visit.effects, version, self.names
                )
                visit.level = visit.level if is_apart else Level.DIFFERS
            if not version and seen:
                visit.missing.append(name)
            if not (path.endswith(HOLDER) or are_alike(version and version.state, seen, rest)):
                visit.level = Level.DIFFERS
                visit.unlike.append(name)

    def _level_of(self, step: Step, visit: Visit, name: str) -> Level:
        """The level of one thing that a step makes."""
        if is_package(name) and visit.level is Level.REMADE:
            return Level.EQUAL
        if visit.level is not Level.EQUAL or step in self._again or step.level:
            return visit.level
        assert step.statement
        held = {root(path) for path, each in visit.inputs.items() if each.level_at(path)}
        holds = name in held or any((each, name) in step.statement.links for each in held)
        return Level.EQUAL if holds else Level.SAME

    def _change(
        self,
        step: Step,
        visit: Visit,
        after: dict[str, State | None],
        stored: dict[str, tuple[str, ...]],
    ) -> None:
        statement = step.statement
        assert statement
        changed = after.keys() - statement.bound
        is_stored = any(stored.values()) and not step.code.calls
        for name in sorted(changed | {name for name in stored if stored[name]}):
            if not (old := self._version(name)):
                continue
            paths, level = stored.get(name) or (name,), self._level_of(step, visit, name)
            if not (stored.get(name) or is_stored):
                visit.inputs[name] = old
                level = max(level, old.level_at(name))
            seen = self._timeline.before(name, statement.serial)
            if name not in self.kept and not are_alike(old.state, seen):
                visit.inputs[name] = old  # or a copy would do, whose other fields are as wrong
                self._note_divergence(step, name, seen)
            self._write(
                name, Write(step, paths, level, True), after.get(name, seen), self._held(visit)
            )
            visit.outputs.add(name)
        could = set[str]()
        if visit.level is Level.DIFFERS or self._is_survey or step in self._again:
            seen_so_far = self.names, self._record, self._timeline
            could = suspects.of(
                step, visit, *seen_so_far, has_changed=bool(changed), is_survey=self._is_survey
            )
        level = visit.level if visit.level is Level.DIFFERS else Level(min(1, step in self._again))
        differing = {n for n in visit.outputs if visit.level is Level.DIFFERS}
        tied = {n for name in could | differing for n in self.ties[root(name)]}
        # In Run All a value may share with one that the kernel had no tie to.
        edited = changed | (statement.bound & step.code.edits)  # as by `+=`
        apart = {n for name in edited for n in self.ties[name] if self._is_apart(n)}
        for path in sorted(could | tied | apart):
            if root(path) not in visit.outputs and (path not in step.code.sure or path in tied):
                reached = Level.DIFFERS if path in apart else level
                write = Write(
                    step,
                    (path if "." in path and self._is_module(path) else root(path),),
                    reached,
                    False,
                )
                if self._could_write(root(path), write):
                    visit.outputs.add(root(path))

    def _is_module(self, path: str) -> bool:
        return root(path) in self.names and self.names[root(path)].snapshot.kind == MODULE

    def _is_apart(self, name: str) -> bool:
        return name in self.names and self.names[name].value.level is Level.DIFFERS

    def _note_divergence(self, step: Step, name: str, seen: State | None) -> None:
        """Note that a step changed a value that was not as Run All would have had it."""
        old = self.names[name]
        alike = {f"{name}.{k}" for k in old.snapshot.fields if are_alike(old.state, seen, k)}
        fixed = frozenset(path for path in alike if not old.level_at(path))
        self.names[name] = old._replace(levels=((name, Level.DIFFERS),), fixed=fixed)
        old.value.writes.append(Write(step, (name,), Level.DIFFERS, False))

    def _could_write(self, name: str, write: Write) -> bool:
        old = self._version(name)
        if not old or not (
            old.snapshot.identity or old.snapshot.kind or old.levels or is_package(name)
        ):
            return False  # a plain value cannot change
        self._write(name, write, old.state, ())
        return True

    def _write(
        self, name: str, write: Write, state: State | None, functions: tuple[Function, ...]
    ) -> None:
        old = self.names[name]
        old.value.writes.append(write)
        levels, fixed = dict(old.levels), old.fixed
        if write.level and name not in self.kept:
            levels |= {path: max(write.level, levels.get(path, Level.SAME)) for path in write.paths}
            fixed = frozenset(p for p in fixed if not any(overlap(p, each) for each in write.paths))
        elif write.is_seen and write.paths != (name,):
            fixed |= frozenset(write.paths)
        held = tuple(dict.fromkeys((*old.functions, *functions)))
        count = len(old.value.writes)
        self.names[name] = Version(old.value, state, count, tuple(levels.items()), fixed, held)

    def _held(self, visit: Visit) -> tuple[Function, ...]:
        """The functions that what a step makes may hold, if that is not what was recorded."""
        scope = visit.effects.scope
        is_unknown = visit.level is Level.DIFFERS and not isinstance(
            scope.code.node, syntax.DEFINITIONS
        )
        return (*scope.functions, *scope.code.functions) if is_unknown else ()

    def _bind_all(self, step: Step, visit: Visit, after: dict[str, State | None]) -> None:
        statement = step.statement
        assert statement
        code, differs = step.code, visit.level is Level.DIFFERS
        possible = code.binds.union(
            *(
                of_function(f).binds
                for f in visit.effects.scope.functions
                if of_function(f) in visit.effects.called
            )
        )
        shared = {root(path) for path, each in visit.inputs.items() if each.snapshot.identity}
        near = self.ties.around(shared)
        for name in sorted(statement.bound | possible):
            old, level = self.names.get(name), self._level_of(step, visit, name)
            state = after.get(name, self._timeline.before(name, statement.serial))
            if name not in statement.bound:  # a branch may not have run, or have changed nothing
                if old and (old.level_at(name) or not are_alike(old.state, state)):
                    level = Level.DIFFERS
                elif not (differs or self._is_survey or (state and not old)):
                    continue
                elif not (old or differs):
                    level = Level.DIFFERS
            if (
                old
                and name not in code.sure
                and (level is Level.DIFFERS or name not in statement.bound)
            ):
                is_in_branch = code.has_branch or name not in statement.bound
                # If the step has also changed it, `old` is already what it made of its input.
                (visit.inputs if is_in_branch else visit.spare).setdefault(name, old)
            if name in statement.bound and name not in code.edits:
                self.ties.cut(name)
            visit.outputs.add(name)
            if state or level is Level.DIFFERS:
                functions = self._held(visit) or (
                    () if statement.is_observed else tuple(code.functions)
                )
                fixed = frozenset[str]()
                if level and state:
                    fixed = literals.fields(self._record, step, visit, name, state)
                self._bind(step, name, state, level, functions, fixed)
            else:
                self.names.pop(name, None)
        self.ties.link(statement.links)
        if differs:
            choices = unseen.choices(statement, visit, self.ties, shared, near, self._is_survey)
            for name, others in choices:
                self._tie(name, others)

    def _tie(self, name: str, others: set[str]) -> None:
        if name in self.names and self.names[name].snapshot.identity:
            for other in others & self.names.keys() - {name}:
                if self.names[other].snapshot.kind != DEFINITION:
                    self.ties.link([(name, other), (other, name)])

    def _bind(
        self,
        step: Step,
        name: str,
        state: State | None,
        level: Level,
        functions: tuple[Function, ...],
        fixed: frozenset[str] = frozenset(),
    ) -> None:
        level = Level.SAME if name in self.kept else level
        levels = ((name, level),) if level else ()
        self.names[name] = Version(
            Value(name, step, level, fixed), state, 0, levels, fixed, functions
        )


def _is_an_output(name: str, version: Version | None) -> bool:
    """Whether IPython keeps cells' results under that name, and no cell has assigned it."""
    binder = version and version.value.binder and version.value.binder.statement
    return bool(OUTPUTS.fullmatch(name)) and (not binder or binder.run.is_outside)
