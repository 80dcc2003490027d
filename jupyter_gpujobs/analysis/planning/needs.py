"""Choosing the steps that a job runs, so that each value it needs is as Run All would have it."""

import ast
import functools
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..observing import environment
from ..observing.record import Record
from ..observing.surroundings import SettingValues
from ..observing.timeline import Timeline, are_alike
from ..reading import syntax
from ..reading.effects import ENVIRONMENT
from ..reading.sets import goes_through_a_set
from ..reading.syntax import is_within, overlap, root
from ..snapshots import Has, is_package
from . import hidden_generators, settings
from .body import Body
from .environment import named_by
from .flow import Flow
from .steps import Level, Step
from .values import HOLDER, Value, Version


@dataclass
class JobCode:
    """What a job is to do."""

    steps: list[Step]  # of the notebook
    body: list[Step] = field(default_factory=list)
    marked: Collection[Step] = ()  # that run whatever is needed
    for_modules: Collection[Step] = ()  # that run for what they do to modules
    more: set[str] = field(default_factory=set)  # names that the body needs beyond its text
    kept: Collection[str] = ()
    unpicklable: set[str] = field(default_factory=set)
    is_run_all: bool = True


class Needs:
    """Goes round until running a step again calls for no other."""

    def __init__(self, record: Record, timeline: Timeline, job: JobCode) -> None:
        self._record, self._timeline, self._job = record, timeline, job
        # Each with a name that needs it.
        self.again: dict[Step, str] = dict.fromkeys([*job.marked, *job.for_modules], "")
        self.remade: set[tuple[str, Step | None]] = set()  # values, by name and binder
        self._follow()
        while True:
            known = len(self.again), len(self.remade)
            self.copies: dict[Step | None, dict[str, Version]] = {}  # None stands for the body
            self._meet_all()
            new = [self.flow.visits[step] for step in list(self.again)[known[0] :]]
            if known == (len(self.again), len(self.remade)):
                if not (self._mark_set_order() or self._add_hidden_draws()):
                    break
            # That a step runs again is no news to the flow if it differs anyway, and draws nothing.
            elif all(each.level is Level.DIFFERS and not each.start.draws for each in new):
                continue
            self._follow()
        self._add_releases()

    def _add_releases(self) -> None:
        """Have a job let go of what it makes again where the notebook does, as by `del teacher`."""
        # A reused process keeps what these steps make, so that is never freed.
        held, kept = set[str](), {*self._job.marked, *self._job.for_modules}
        for step in self._job.steps:
            made = step.statement.made if step.statement else {}
            if step in self.again:
                held -= step.code.binds
                objects = {name for name, each in made.items() if each and not each.atom}
                held |= set() if step in kept else objects & step.code.sure
            elif (freed := held & step.code.binds) and _only_releases(step.node):
                self.again[step] = min(freed)
                held -= freed
                if isinstance(step.node, ast.Delete):  # a job may lack its other names
                    only = syntax.statement(f"del {', '.join(sorted(freed))}", step.node)
                    step.edits = {step.node: functools.partial(lambda new, _: new, only)}
            elif step.statement:  # which may keep one alive in the notebook, and not in a job
                held -= {name for link in step.statement.links for name in link}

    def _follow(self) -> None:
        record, job = self._record, self._job
        self.flow = Flow(
            record, self._timeline, set(self.again), job.kept, is_run_all=job.is_run_all
        )
        self.body = Body(self.flow.run(job.steps), job.body, record.definitions, job.more)
        if job.is_run_all:
            self.flow.environment.end([name[1:-1] for name in self.body.needs if is_package(name)])

    def _mark_set_order(self) -> bool:
        """If a job goes through a set, mark the steps that did so in the kernel. True if any is new."""
        visits = self.flow.visits
        in_job = (*self.body.effects.values(), *(visits[step].effects for step in self.again))
        if not (self._job.is_run_all and any(map(goes_through_a_set, in_job))):
            return False
        copied = [version for each in self.copies.values() for version in each.values()]
        found = {s for s in self.flow.ancestors(copied) if goes_through_a_set(visits[s].effects)}
        found -= self.again.keys()
        # A copy of a set need not have the order of an equal one that the job makes.
        sets = [v for s in found for v in visits[s].inputs.values() if v.snapshot.has & Has.SET]
        sets += (each for each in copied if each.snapshot.has & Has.ORDERED_SET)
        found |= {each.value.binder for each in sets if each.value.binder}
        found = {step for step in found if step.level < Level.REMADE}
        for step in found:
            step.level = Level.REMADE
        return bool(found)

    def _add_hidden_draws(self) -> bool:
        """If a job draws from a seeded generator that the record lacks, repeat the notebook's use.

        Returns whether any step is new.
        """
        visits, known = self.flow.visits, len(self.again)
        in_job = (*self.body.effects.values(), *(visits[step].effects for step in self.again))
        for library, uses in hidden_generators.USES.items():
            if library in sys.modules and any(any(uses(each)) for each in in_job):
                calls = {step: list(uses(visit.effects)) for step, visit in visits.items()}
                names = {syntax.callee(call) for each in calls.values() for call in each}
                is_seeded = hidden_generators.SEEDED_FROM.get(library) in self.flow.streams.seeded
                if is_seeded or any("seed" in name for name in names):
                    free = (s for s in calls if visits[s].outputs.isdisjoint(self._job.kept))
                    self._add((step for step in free if calls[step]), "")
        return len(self.again) > known

    @functools.cached_property
    def undone(self) -> SettingValues:
        """The settings that a job starts with in place of the kernel's."""
        if not self._job.is_run_all:
            return {}
        visits, record = self.flow.visits, self._record
        open_ = {
            step.statement
            for step in self.again
            if step.statement and visits[step].level is Level.DIFFERS
            if any(code.has_branch for code in visits[step].effects.called)
        }

        def set_anew(step: Step) -> Collection[str]:
            if step.statement in open_:
                return visits[step].assigned
            return step.statement.variables_read if step.statement and step in self.again else ()

        found = self.flow.environment.undone((v, set_anew(step)) for step, v in visits.items())
        # A variable that only libraries read stays, as it may be what keeps one offline.
        in_job = [*self.body.effects.values(), *(visits[step].effects for step in self.again)]
        names = {name for effects in in_job for name in named_by(record, effects, found)}
        names |= found.keys() & environment.users_read
        kept = {step.statement for step in visits if step.statement}
        return settings.undone(record, kept, open_) | {(ENVIRONMENT, k): found[k] for k in names}

    def is_remade(self, value: Value) -> bool:
        return value.binder in self.again or (value.name, value.binder) in self.remade

    def _meet_all(self) -> None:
        flow = self.flow
        # What a cell sets in a library or the environment can matter to code that never names it.
        packages = [name for name, each in flow.names.items() if is_package(name) and each.levels]
        for name in sorted({*self.body.needs, *packages} & flow.names.keys()):
            self._meet(None, name, flow.names[name], name)
        for stream in flow.streams.seeded.values():
            self._add(stream.pending, "")
        for step in reversed(self._job.steps):
            if step not in self.again:
                continue
            visit, why = flow.visits[step], self.again[step]
            self._add(visit.start.after, why)
            for path, version in visit.inputs.items():
                self._meet(step, path, version, why)
            for name, version in visit.spare.items():
                if not version.levels and self._is_at_hand(name, version):
                    self._meet(step, name, version, why)

    def _add(self, steps: Iterable[Step], why: str) -> None:
        for step in steps:
            self.again.setdefault(step, why)

    def _meet(self, step: Step | None, path: str, version: Version, why: str) -> None:
        value, name = version.value, root(path)
        writes = value.writes[: version.done]
        why = name if is_package(why) or not why else why
        if name in self._job.kept and value is self.flow.names.get(name, version).value:
            self.copies.setdefault(step, {})[name] = version._replace(
                state=self._timeline.now(name)
            )
            return
        is_bound_alike = not value.level or any(is_within(path, each) for each in value.fixed)
        if self.is_remade(value) or not (is_bound_alike and self._is_at_hand(path, version)):
            self.remade.add((name, value.binder))
            self._add([value.binder] if value.binder else [], why)
            self._add((each.step for each in writes if each.is_seen or each.level), why)
            return
        self.copies.setdefault(step, {})[name] = version
        replayed: list[str] = []  # what is put into the copy, and so also whatever overwrote that
        for write in writes:
            is_wanted = write.level and any(overlap(path, each) for each in write.paths)
            is_later = write.is_seen and any(overlap(a, b) for a in replayed for b in write.paths)
            if is_wanted or is_later or write.step in self.again:
                self._add([write.step], why)
                replayed += write.paths

    def _is_at_hand(self, path: str, version: Version) -> bool:
        """Whether the kernel or the record has that value."""
        name, _, field = path.partition(".")
        state, now = version.state, self._timeline.now(name)
        if is_package(name) and not (state and self._record.known.is_local(name[1:-1])):
            return not version.snapshot.has & Has.HIDDEN
        if state and state.snapshot.atom:
            return True
        if not (state and now) or name in self._job.unpicklable:
            return False
        if path.endswith(HOLDER):
            return state.origin == now.origin or not state.snapshot.identity
        return are_alike(state, now, field) and (state.origin == now.origin or not field)


def _only_releases(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign):
        is_none = isinstance(node.value, ast.Constant) and node.value.value is None
        return is_none and all(isinstance(each, ast.Name) for each in node.targets)
    return isinstance(node, ast.Delete)
