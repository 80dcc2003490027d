"""Making the plan for a sweep's cell, or for a launched function."""

import ast
import os
from collections.abc import Collection
from dataclasses import dataclass, replace

from ..wording import listed, plural
from .axes import training
from .axes.editing import Axes
from .axes.landing import Landing
from .axes.outline import outline
from .axes.replicates import Replicates
from .axes.survey import Survey
from .instructions import Draws, Outline
from .modules.history import Actor
from .observing.record import Record
from .observing.statements import Run
from .observing.timeline import Timeline
from .planning import notebook as notebook_
from .planning.flow import Flow
from .planning.needs import JobCode, Needs
from .planning.notebook import Notebook, SavedOrder
from .planning.plan import Plan
from .planning.refusals import Refusals
from .planning.steps import Level, PlanError, Step
from .reading.code import Code
from .reading.syntax import Source, root
from .reading.uses import Use
from .snapshots import Bulk

_MOST_QUOTED = 4


@dataclass
class Request:
    """A sweep's cell."""

    run: Run
    source: Source
    nodes: list[ast.stmt]
    axes: Axes
    kept: Collection[str]
    saved: SavedOrder


@dataclass
class CellPlan:
    """What a sweep's cell becomes."""

    nodes: list[ast.stmt]
    keys: set[str]  # the axes that its edits use
    landing: Landing
    outline: Outline
    draws: list[Draws]  # the first is for its start
    replicates: list[str]  # keys
    labels: list[str]  # the keys whose jobs share a seed
    recipes: dict[str, list[str]]  # the text that makes what it trains
    trains: set[Step]  # the steps of that text
    stale_files: dict[str, str]  # each with the cause
    known: list[str] | None  # the keys that a config which is added later may have


class Planner:
    """Plans a launch, again for each thing that packing finds out."""

    def __init__(self, record: Record, request: Request | None) -> None:
        self.more: set[str] = set()  # names that the job needs, though no cell's text shows it
        self.unpicklable: set[str] = set()
        self.for_modules: set[Actor] = set()  # whose changes cannot be sent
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

    def _job(self, steps: list[Step]) -> JobCode:
        cells = set(notebook_.setup_cells(self._record))
        marked = [step for step in steps if step.statement and step.statement.run in cells]
        wanted = [s for s in steps if s.statement and s.statement.actor in self.for_modules]
        return JobCode(steps, [], dict.fromkeys(marked), wanted, self.more, (), self.unpicklable)

    def _needs(self, timeline: Timeline, job: JobCode) -> Needs | None:
        """Choose the steps. None if a closer look at the values that they use has changed the record."""
        needs = Needs(self._record, timeline, job)
        used = set(needs.body.needs)
        for step, visit in needs.flow.visits.items():
            if step.statement and (visit.level or step in needs.again):
                used |= {*map(root, visit.inputs), *step.statement.unseen}
        # A run that is no part of the notebook may have changed what a later cell then read.
        above = {s.statement for s in job.steps if s.statement and not s.statement.run.is_sweep}
        touched: set[str] = set()
        for statement in self._record.statements:
            if statement in above:
                used |= touched & statement.effects.scope.bindings.keys()
            else:
                touched |= statement.unseen.keys()
        return None if self._record.refresh(used, self._checked) else needs

    def _for_function(self, timeline: Timeline) -> tuple[Plan, None] | None:
        job = replace(self._job([*map(Step.of, self._record.statements)]), is_run_all=False)
        if not (needs := self._needs(timeline, job)):
            return None
        Refusals(self._record, needs, job, timeline).check_steps()
        return Plan(self._record, timeline, job, needs), None

    def _for_cell(self, timeline: Timeline, request: Request) -> tuple[Plan, CellPlan] | None:
        record, axes = self._record, request.axes
        notebook = Notebook(record, timeline, request.run, request.nodes, request.saved)
        body = [Step(request.source, Code(node)) for node in request.nodes]
        for step in body:
            record.definitions.add(step.code, request.source, request.source.filename)
        job = replace(self._job([*map(Step.of, notebook.statements)]), body=body, kept=request.kept)
        survey = Survey(record, timeline, job)
        landing, trained = Landing(survey, axes), training.trained(survey)
        replicates = Replicates(survey, landing, axes, trained)
        roots = {root(key) for key in axes.paths if key not in landing.in_body}
        job = replace(job, steps=landing.edits.steps(), more=job.more | roots)
        if not (needs := self._needs(timeline, job)):
            return None
        refusals = Refusals(record, needs, job, timeline)
        refusals.check_notebook(notebook, trained)
        refusals.check_steps()
        refusals.check_files()
        refusals.check_kept()
        plan = Plan(record, timeline, job, needs, replicates.draws)
        below = (s for run in notebook.saved_below for s in run.statements)
        if numbers := sorted({s.run.number for s in below if s.made.keys() & needs.body.needs}):
            cells = listed([f"In[{number}]" for number in numbers], 4)
            landing.said.append(f"Left out, as the saved notebook has it below this cell: {cells}")
        read = {path for s in plan.steps if s.statement for path in needs.flow.visits[s].inputs}
        for key in read & landing.variables:  # as by a branch that is only suspected of a change
            landing.uses[key] = max(landing.uses[key], Use.SHOWN)
        return plan, _cell_plan(survey, landing, replicates, trained, needs.flow)


def _cell_plan(
    survey: Survey, landing: Landing, replicates: Replicates, trained: set[str], flow: Flow
) -> CellPlan:
    body, seeded, keys = survey.job.body, flow.streams.seeded, replicates.keys
    marks = {k: (v.seedings, v.state) for k, v in seeded.items() if v.state and not v.pending}
    first, *rest = replicates.body or [Draws()]
    makers = {
        name: survey.ancestors(survey.versions([name]))
        for name in sorted(trained & survey.flow.names.keys())
    }
    known = landing.known_keys()
    if known is not None and not (seeded or makers):
        known.add("seed")  # the job's own then decides all that it draws
    return CellPlan(
        nodes=[node for step in body for node in step.edited()],
        keys={*keys, *(key for step in body for key in step.keys)},
        landing=landing,
        outline=outline(survey, trained),
        draws=[first._replace(marks=marks or None, watched=tuple(sorted(seeded))), *rest],
        replicates=keys,
        labels=[key for key, use in landing.uses.items() if use < Use.REAL and key not in keys],
        recipes={
            name: [ast.dump(step.node) for step in survey.job.steps if step in steps]
            for name, steps in makers.items()
        },
        trains={
            s for steps in makers.values() for s in steps if flow.visits[s].level < Level.DIFFERS
        },
        stale_files=flow.saved.stale,
        known=None if known is None else sorted(known),
    )


def describe(plan: Plan, cell: CellPlan | None) -> list[str]:
    """A line on where the axes land, and what each job runs again."""
    lines = [f"{'; '.join(cell.landing.said)}."] if cell and cell.landing.said else []
    ran = {step: step.statement for step in plan.steps if step.statement}
    if ran and (cell or any(not part.setup for part in plan.parts)):
        slowest = sorted(ran, key=lambda step: -round(ran[step].seconds))[:_MOST_QUOTED]
        quoted = [step.source.excerpt(step.node, 40) for step in ran if step in slowest]
        cells = listed([f"In[{each.run.number}]" for each in ran.values()], 6)
        seconds = sum(each.seconds for each in ran.values())
        time = f"{seconds:,.0f} s" if seconds >= 1 else "under a second"
        lines.append(
            f"Each job first runs {plural(len(ran), 'statement')} of {cells} again, which took {time} "
            f"here: {', '.join(quoted)}{' and more' * (len(ran) > _MOST_QUOTED)}."
        )
        if plan.edited_files:
            files = listed(map(os.path.basename, plan.edited_files))
            lines[-1] += f" The kernel has read an older {files}."
    return lines
