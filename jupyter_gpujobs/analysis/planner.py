"""Making the plan for a sweep's cell, or for a launched function."""

import ast
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ..wording import listed, plural
from .axes import replicates
from .axes.landing import Axes, Landing
from .axes.outline import outline
from .axes.survey import Survey
from .instructions import Draws, Outline
from .observing.record import Record, Run
from .observing.timeline import Timeline
from .planning import notebook as notebook_
from .planning.needs import Job, Needs
from .planning.notebook import Notebook
from .planning.plan import Plan
from .planning.refusals import Refusals
from .planning.steps import Level, PlanError, Step
from .reading import syntax
from .reading.code import Code
from .reading.syntax import Source, root
from .reading.uses import Use
from .snapshots import Bulk, is_package

_MOST_QUOTED = 4


@dataclass
class Request:
    """A sweep's cell."""

    run: Run
    source: Source
    nodes: list[ast.stmt]
    axes: Axes
    kept: Collection[str] = ()


@dataclass
class CellPlan:
    """What a sweep's cell becomes."""

    nodes: list[ast.stmt]
    keys: set[str]  # the axes that its edits use
    landing: Landing
    outline: Outline
    draws: list[Draws]  # the first is for its start
    replicates: list[str] = field(default_factory=list)  # keys
    labels: list[str] = field(default_factory=list)  # the keys whose jobs share a seed
    recipes: dict[str, list[str]] = field(
        default_factory=dict
    )  # the text that makes what it trains
    trains: set[Step] = field(default_factory=set)  # the steps of that text
    stale_files: dict[str, str] = field(default_factory=dict)  # each with the line that saved it


class Planner:
    """Plans a launch, again for each thing that packing finds out."""

    def __init__(self, record: Record, request: Request | None) -> None:
        self.more: set[str] = set()  # names that the job needs, though no cell's text shows it
        self.unpicklable: set[str] = set()
        self._record, self._request = record, request
        self._checked: set[Bulk] = set()

    def plan(self) -> tuple[Plan, CellPlan | None]:
        if self._record.failure:
            raise PlanError(
                "The record of what the cells did has a gap, through a fault of jupyter_gpujobs, so no "
                f"plan can be made. Please report this:\n{self._record.failure}"
            )
        while True:
            timeline = Timeline(self._record)
            found = (
                self._for_cell(timeline, self._request)
                if self._request
                else self._for_function(timeline)
            )
            if found:
                return found

    def _job(self, steps: list[Step]) -> Job:
        cells = set(notebook_.setup_cells(self._record))
        marked = [step for step in steps if step.statement and step.statement.run in cells]
        return Job(
            steps, marked=dict.fromkeys(marked), more=self.more, unpicklable=self.unpicklable
        )

    def _needs(self, timeline: Timeline, job: Job) -> Needs | None:
        """Choose the steps. None if a closer look at the values that they use has changed the record."""
        needs = Needs(self._record, timeline, job)
        used = set(needs.body.needs)
        for step, visit in needs.flow.visits.items():
            if step.statement and (visit.level or step in needs.again):
                used |= {*map(root, visit.inputs), *step.statement.unseen}
        return None if self._record.refresh(used, self._checked) else needs

    def _for_function(self, timeline: Timeline) -> tuple[Plan, None] | None:
        job = replace(self._job([*map(Step.of, self._record.statements)]), is_run_all=False)
        if not (needs := self._needs(timeline, job)):
            return None
        Refusals(needs, job, timeline).check_steps()
        return Plan(self._record, timeline, job, needs), None

    def _for_cell(self, timeline: Timeline, request: Request) -> tuple[Plan, CellPlan] | None:
        record, axes = self._record, request.axes
        notebook = Notebook(record, timeline, request.run, request.nodes)
        body = [Step(request.source, Code(node)) for node in request.nodes]
        for step in body:
            record.definitions.add(step.code, request.source, request.source.filename)
        job = replace(self._job([*map(Step.of, notebook.statements)]), body=body, kept=request.kept)
        survey = Survey(record, timeline, job)
        landing, trained = Landing(survey, axes), replicates.trained(survey)
        uses = landing.uses
        keys = [k for k in axes.keys if k == "seed" or (k in axes.ranges and uses[k] <= Use.SHOWN)]
        is_read = uses.get("seed") is Use.REAL or (
            any("current_job" in survey.effects(s).scope.paths for s in survey.influences)
            and "seed" in uses
            and _reads_seed(survey)
        )
        is_variable = keys == ["seed"] and "seed" in landing.variables and uses["seed"] is Use.REAL
        drawn = keys and replicates.Replicates(
            survey, landing.signatures, keys, trained, is_read=is_read, is_variable=is_variable
        )
        roots = {root(key) for key in axes.paths if key not in landing.in_body}
        job = replace(job, steps=landing.steps(), more=job.more | roots)
        if not (needs := self._needs(timeline, job)):
            return None
        refusals = Refusals(needs, job, timeline)
        refusals.check_notebook(notebook, trained)
        refusals.check_steps()
        refusals.check_files()
        self._check_kept(needs, request.kept)
        plan = Plan(record, timeline, job, needs, drawn.draws if drawn else None)
        seeded = needs.flow.streams.seeded
        marks = {k: (v.seedings, v.state) for k, v in seeded.items() if v.state and not v.pending}
        first, *rest = (drawn and drawn.body) or [Draws()]
        names = sorted(name for name in trained if name in survey.flow.names)
        makers = {name: survey.ancestors(survey.versions([name])) for name in names}
        return plan, CellPlan(
            [node for step in body for node in step.edited()],
            {*keys, *(key for step in body for key in step.keys)},
            landing,
            outline(survey, trained),
            [first._replace(marks=marks or None, watched=tuple(sorted(seeded))), *rest],
            keys,
            [key for key in axes.keys if uses[key] < Use.REAL and key not in keys],
            {
                n: [ast.dump(s.node) for s in survey.job.steps if s in steps]
                for n, steps in makers.items()
            },
            {
                s
                for s in set().union(*makers.values())
                if needs.flow.visits[s].level < Level.DIFFERS
            },
            {path: step.quote() for path, step in needs.flow.stale_files.items()},
        )

    @staticmethod
    def _check_kept(needs: Needs, kept: Collection[str]) -> None:
        flow = needs.flow
        for name in kept:
            tied = [n for n in flow.ties[name] if n in flow.names and not is_package(n)]
            binder = flow.names[name].value.binder if name in flow.names else None
            inputs = flow.visits[binder].inputs if binder else {}
            parts = [n for n in tied if n in inputs and needs.is_remade(flow.names[n].value)]
            if parts and name in needs.body.needs:
                raise PlanError(
                    f"--keep {name} takes the kernel's copy, which holds the kernel's {parts[0]}, while "
                    f"each job makes its own {parts[0]}. Keep that too, or neither."
                )


def _reads_seed(survey: Survey) -> bool:
    nodes = (node for step in survey.influences for node in ast.walk(step.node))
    return any(
        isinstance(n, ast.Attribute)
        and n.attr in ("seed", "config")
        and syntax.base(n) == "current_job"
        for n in nodes
    )


def describe(plan: Plan, cell: CellPlan | None) -> list[str]:
    """A line on where the axes land, and one on what each job runs again."""
    lines = [f"{'; '.join(cell.landing.said)}."] if cell and cell.landing.said else []
    ran = [step for step in plan.steps if step.statement]
    statements = [step.statement for step in ran if step.statement]
    if statements and (cell or any(not part.setup for part in plan.parts)):
        slowest = sorted(
            ran, key=lambda step: -round(step.statement.seconds if step.statement else 0)
        )
        quoted = [
            step.source.excerpt(step.node, 40) for step in ran if step in slowest[:_MOST_QUOTED]
        ]
        cells = listed([f"In[{each.run.number}]" for each in statements], 6)
        seconds = sum(each.seconds for each in statements)
        time = f"{seconds:,.0f} s" if seconds >= 1 else "under a second"
        lines.append(
            f"Each job first runs {plural(len(ran), 'statement')} of {cells} again, which took {time} "
            f"here: {', '.join(quoted)}{' and more' * (len(ran) > _MOST_QUOTED)}."
        )
    return lines
