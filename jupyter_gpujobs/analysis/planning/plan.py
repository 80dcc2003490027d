"""The plan: what each job runs again, and what it is given, so that it has what Run All would."""

import ast
from dataclasses import dataclass, field
from math import inf
from typing import Any

from ..instructions import BORROWS, DRAW, Draws
from ..observing.record import Record
from ..observing.statements import Run
from ..observing.timeline import Timeline, are_alike
from ..reading import syntax
from ..reading.syntax import Source, root
from ..snapshots import Has, is_package
from .needs import JobCode, Needs
from .steps import Level, Step
from .values import Version


@dataclass
class Part:
    """Statements that a job runs in one go: a set-up cell, or else one step."""

    source: Source
    setup: Run | None
    steps: list[Step] = field(default_factory=list)
    nodes: list[ast.stmt] = field(default_factory=list)
    given: dict[str, Any] = field(default_factory=dict)  # values to set first
    keys: set[str] = field(default_factory=set)  # the axes that it uses
    made: set[str] = field(default_factory=set)
    draws: list[Draws] = field(default_factory=list)  # the first is for its start
    stale_files: dict[str, str] = field(default_factory=dict)
    is_constant: bool = False  # every job makes the same, and no later part changes it
    is_for_children: bool = False  # a job's spawned children cannot be sent what it makes


class Plan:
    def __init__(
        self,
        record: Record,
        timeline: Timeline,
        job: JobCode,
        needs: Needs,
        draws: dict[Step, Draws] | None = None,
    ) -> None:
        self._record, self._timeline, self._job, self._needs = record, timeline, job, needs
        self._flow, self._draws = needs.flow, draws or {}
        self.steps = [step for step in job.steps if step in needs.again]
        self.settings, self.import_variables = needs.undone, needs.flow.environment.outdated
        self.positions = {step: at for at, step in enumerate(job.steps)}
        self._drop_needless_sets()
        self.edited_files = sorted({self._flow.visits[step].edited for step in self.steps} - {""})
        self.needed = {name for step in (None, *self.steps) for name in self.copied(step)}
        # The names whose place in the plan is settled, whatever turns out to read them.
        self.seen = {*needs.body.needs, *needs.body.replaces}
        self.seen |= {root(path) for step in self.steps for path in self._flow.visits[step].inputs}
        self.made = {name for step in self.steps for name in self._bound(step)}
        self.remade = {
            name for name, version in self._flow.names.items() if needs.is_remade(version.value)
        }
        self.left_out = self._left_out()
        self.parts: list[Part] = []
        for step in self.steps:
            self._add(step)
        self.given = self._given(None)
        self._classify()

    def _drop_needless_sets(self) -> None:
        """Leave it to the sweep's cell, which begins by setting each axis, where no step needs it."""
        used, is_last, needless = set[Step | None](), True, set[Step]()
        for step in self.steps[::-1]:
            key, path = step.sets or ("", "-")
            if key == path and step not in used and (is_last or "." not in key):
                needless.add(step)
                continue
            is_last = False
            used |= {each.value.binder for each in self._flow.visits[step].inputs.values()}
        # The cell does not set an axis that a step has set, so then the later steps must too.
        first = {s.sets: self.positions[s] for s in self.steps[::-1] if s not in needless}
        self.steps = [
            s for s in self.steps if s not in needless or first.get(s.sets, inf) < self.positions[s]
        ]

    def listing(self) -> dict[str, str]:
        """The steps as a job runs them, for people to read."""
        lines = []
        for step in (step for step in self.steps if step.statement):
            text = ast.get_source_segment(step.source.text, step.node) or "get_ipython()"
            text = ast.unparse(step.node) if "get_ipython()" in text else text
            lines.append(f"# {step.source.label}, line {step.node.lineno}\n{text}")
        return {"Each job first runs": "\n".join(lines)} if lines else {}

    def is_borrowed(self, name: str) -> bool:
        """Whether a trial has given the name an object that belongs to a value which is copied."""
        now, wanted = self._timeline.now(name), self._flow.names[name].state
        if not (now and wanted) or now.origin == wanted.origin:
            return False
        copied = filter(None, map(self._record.latest.get, self.needed - self.remade))
        return any(now.snapshot.identity in each.parts for each in copied)

    def _bound(self, step: Step) -> set[str]:
        if step.statement:
            return step.statement.bound | step.code.binds
        return {step.sets[1]} if step.sets and "." not in step.sets[1] else set()

    def _left_out(self) -> set[str]:
        """The kernel's variables that a job is not to get with the functions that name them."""
        record, names, kept = self._record, self._flow.names, set(self._job.kept)
        found = self.made | self._job.unpicklable | self.remade
        for copies in self._needs.copies.values():
            found |= {name for name, each in copies.items() if self._recorded(name, each)}
        if self._job.is_run_all:
            found |= (record.latest.keys() - names.keys() - kept) | self._needs.body.replaces
        return {name for name in found if not is_package(name)}

    def _recorded(self, name: str, version: Version) -> tuple[Any, ...]:
        """The plain value that the record has, if the kernel's is another by now."""
        is_current = are_alike(version.state, self._timeline.now(name))
        return () if is_current else version.snapshot.atom

    def _given(self, step: Step | None) -> dict[str, Any]:
        """The copies that would not travel with the code, which sends only what it names."""
        looks_up = step and self._flow.visits[step].effects.scope.looks_up
        return {
            name: (self._recorded(name, version) or (self._record.value(name),))[0]
            for name, version in sorted(self._needs.copies.get(step, {}).items())
            if version.state and (name in self.left_out or (looks_up and version.snapshot.code))
        }

    def copied(self, step: Step | None) -> set[str]:
        return {name for name in self._needs.copies.get(step, ()) if not is_package(name)}

    def _add(self, step: Step) -> None:
        run = step.statement.run if step.statement else None
        last = self.parts[-1] if self.parts else None
        setup = run if run and step in self._job.marked else None
        is_within = (
            last
            and last.setup
            and (setup is last.setup or (not run and step.source == last.source))
        )
        if not (last and is_within):
            self.parts.append(last := Part(step.source, setup))
        draws = self._draws_of(step)
        if not last.steps:
            last.draws.append(draws)
        elif draws != Draws() or last.draws[-1] != Draws():
            last.nodes.append(syntax.statement(f"{DRAW}({len(last.draws)})", step.node))
            last.draws.append(draws)
        last.given |= {
            k: v for k, v in self._given(step).items() if k not in last.made | last.given.keys()
        }
        last.steps.append(step)
        last.nodes += step.edited()
        last.keys |= step.keys
        last.stale_files |= self._flow.visits[step].stale_files
        last.made |= self._bound(step)

    def _draws_of(self, step: Step) -> Draws:
        if not (statement := step.statement):
            return Draws()
        if not self._job.is_run_all:  # a set-up cell draws from the job's own seed
            marks = {name: (0, before) for name, (before, _) in statement.draws.items() if before}
            return Draws(marks, role=BORROWS) if marks and step not in self._job.marked else Draws()
        visit = self._flow.visits[step]
        marks = visit.start.marks if step.code.calls or statement.draws else {}
        watched = tuple(sorted(marks.keys() - visit.start.draws))
        return self._draws.get(step, Draws())._replace(marks=marks or None, watched=watched)

    def _classify(self) -> None:
        flow = self._flow
        hidden = [
            version
            for name, version in flow.names.items()
            if name in self.remade
            and (
                name in self._job.unpicklable
                or (version.snapshot.has & Has.HIDDEN and not is_package(name))
            )
        ]
        for_children = flow.ancestors(hidden, [*self._job.marked, *self._job.for_modules])
        changed_later: set[str] = set()
        for part in reversed(self.parts):
            visits = [flow.visits[step] for step in part.steps]
            part.is_for_children = not for_children.isdisjoint(part.steps)
            is_same = all(visit.level < Level.DIFFERS for visit in visits)
            is_set_up = is_same and bool(part.setup or part.steps[0] in self._job.for_modules)
            part.is_constant = is_set_up and not part.made & changed_later
            if not is_set_up:
                changed_later |= {name for visit in visits for name in visit.outputs} - part.made
