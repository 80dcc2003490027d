"""Planning a launch and packing it, until the plan covers all that packing finds."""

import ast
import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..analysis import singletons
from ..analysis.modules import choosing
from ..analysis.observing import record
from ..analysis.observing.passes import Known
from ..analysis.observing.statements import Run
from ..analysis.observing.walking import Walk
from ..analysis.planner import CellPlan, Planner, Request, describe
from ..analysis.planning import notebook, refusals
from ..analysis.planning.plan import Part, Plan
from ..analysis.planning.steps import PlanError
from ..analysis.reading.code import Code
from ..analysis.snapshots import ATOMS, Bulk, Has, Snapshot, is_package, without_collecting
from ..shipping import packing, progress
from ..shipping.definitions.loading import main_namespace
from ..shipping.prelude import Compared, Prelude
from ..shipping.steps import SetupStep, Start
from ..shipping.values.diagnosis import ShippingError
from ..shipping.values.probe import culprit
from ..store.records import AnyDict
from .compiling import also_reads, compile_cell

Pack = Callable[[Callable[..., object], Prelude], packing.Shipment]


class Prepared(NamedTuple):
    shipment: packing.Shipment
    lines: list[str]  # that tell the user of the plan
    cell: CellPlan | None
    repack: Callable[[], packing.Shipment]  # with the same plan, and the values as they are by then


class SweptCell(NamedTuple):
    """What a launch from the magic has in place of a function."""

    request: Request
    compile: Callable[[CellPlan, Plan], Callable[..., object]]
    check: Callable[[CellPlan, packing.Shipment], None]  # raises for an axis that nothing reads
    variable: str  # that gets the sweep
    title: str
    source: dict[str, str]  # the cell as it was typed
    save: Sequence[str] = ()


def prepare(
    what: Callable[..., object] | SweptCell, configs: list[AnyDict], pack: Pack
) -> Prepared:
    with progress.shown_if_slow(), without_collecting():
        if current := record.current:
            current.settle()
            prepared = (preparation := _Preparation(current, what, configs)).run(pack)
            preparation.check_sets(prepared.shipment)
            return prepared
        assert not isinstance(what, SweptCell)
        repack = functools.partial(pack, what, Prelude())
        return Prepared(repack(), [], None, repack)


class _Preparation:
    def __init__(
        self,
        current: record.Record,
        what: Callable[..., object] | SweptCell,
        configs: list[AnyDict],
    ) -> None:
        self._record, self._what, self._configs = current, what, configs
        self._planner = Planner(current, what.request if isinstance(what, SweptCell) else None)
        self._failure: ShippingError | None = None

    def run(self, pack: Pack) -> Prepared:
        what, planner = self._what, self._planner
        body = what.request.nodes if isinstance(what, SweptCell) else []
        planner.for_modules |= singletons.actors(self._record, what, list(map(Code, body)))
        needs_plan = planner.for_modules or notebook.setup_cells(self._record)
        if not (needs_plan or isinstance(what, SweptCell)):
            # A function needs no plan, unless something cannot be sent.
            repack = functools.partial(pack, what, Prelude(self._notebook(None)))
            if shipment := self._attempt(repack, self._held):
                return Prepared(shipment, [], None, repack)
        held, shipment, outline = self._held(), None, None
        planner.more |= held
        while True:
            progress.doing("Planning what each job runs again")
            plan, cell = self._plan()
            if not shipment or outline != _outline(plan):
                function = (
                    what.compile(cell, plan) if isinstance(what, SweptCell) and cell else what
                )
                self._check_ties(plan)
                repack = functools.partial(pack, function, self._prelude(plan, cell))  # type: ignore[arg-type]
                shipment, outline = self._attempt(repack, (held | plan.needed).copy), _outline(plan)
            if shipment:
                found = shipment.names & self._record.latest.keys() - plan.seen - planner.more
                if not found:
                    break
                planner.more |= found
        if isinstance(what, SweptCell) and cell:
            what.check(cell, shipment)
        for part in plan.parts:
            runs = {step.statement.run for step in part.steps if step.statement}
            shipment.source |= {
                f"Cell In[{r.number}]": "%%gpu_setup\n" * r.is_setup + r.text for r in runs
            }
        shipment.source |= plan.listing() if any(not part.setup for part in plan.parts) else {}
        return Prepared(shipment, describe(plan, cell), cell, repack)

    def check_sets(self, shipment: packing.Shipment) -> None:
        """A cell's plan deals with the order of sets. A function has to be refused."""
        names = shipment.names & self._record.latest.keys()
        sets = {name for name in names if self._record.latest[name].has & Has.SET}
        if sets and not isinstance(self._what, SweptCell):
            refusals.check_sets(self._record, self._inside([self._what]), sets, names)

    def _attempt(
        self, pack: Callable[[], packing.Shipment], needed: Callable[[], set[str]]
    ) -> packing.Shipment | None:
        """Pack, or tell the planner of what cannot be sent."""
        try:
            shipment = pack()
        except ShippingError as error:
            self._learn(error, needed())
            return None
        self._planner.for_modules |= shipment.to_run_again
        if shipment.to_run_again and not isinstance(self._what, SweptCell):
            self._planner.more |= shipment.names & self._record.latest.keys()
        return None if shipment.to_run_again else shipment

    def _notebook(self, plan: Plan | None) -> choosing.Statements:
        """The statements, for choosing among the changes that they made to modules."""
        statements, found = self._record.statements, choosing.Statements()
        found.nodes = {s.actor: s.code.node for s in statements if s.actor and s.can_run}
        order = [step.statement for step in plan.positions] if plan else statements
        actors = enumerate(each and each.actor for each in order)
        found.positions = {actor: at for at, actor in actors if actor and actor in found.nodes}
        if plan:
            found.again = {
                s.statement.actor for s in plan.steps if s.statement and s.statement.actor
            }
            found.import_variables = plan.import_variables
            found.fresh_packages = {name[1:-1] for name in plan.remade if is_package(name)}
        if not isinstance(self._what, SweptCell):
            own = self._inside([self._what]).code
            found.trials = {
                each.actor
                for each in statements
                if each.actor and each.can_run and each.code.calls
                if any(own & b.snapshot.code for b in each.effects.scope.bindings.values())
            }
        return found

    def _plan(self) -> tuple[Plan, CellPlan | None]:
        try:
            return self._planner.plan()
        except PlanError as error:
            if not self._failure:
                raise
            raise ShippingError(f"{self._failure.problem} {error}") from None

    def _learn(self, error: ShippingError, names: set[str]) -> None:
        """Note which variables hold what could not be pickled. Raises if a job can make none."""
        main, planner = main_namespace(), self._planner
        suspects = (
            {*error.names, *names} & main.keys() & self._record.latest.keys()
        ) - planner.unpicklable
        kept = self._what.request.kept if isinstance(self._what, SweptCell) else ()
        unsendable = (name for name in suspects if type(culprit(main[name])) is error.kind)
        found = suspects.intersection(error.to_make or unsendable)
        if not found or found & (self._record.first.keys() | set(kept)):
            raise error
        self._failure = self._failure or error
        planner.unpicklable |= found
        planner.more |= set() if isinstance(self._what, SweptCell) else suspects

    def _values(self, keys: Iterable[str] | None = None) -> list[Any]:
        """The objects that a launch is given, other than through the notebook's names."""
        given = [] if isinstance(self._what, SweptCell) or keys is not None else [self._what]
        wanted = None if keys is None else set(keys)
        given += [
            v
            for c in self._configs
            for k, v in c.items()
            if type(v) not in ATOMS and (wanted is None or k in wanted)
        ]
        return list({id(each): each for each in given}.values())

    def _inside(self, values: list[Any], without: Iterable[object] = ()) -> Snapshot:
        """What those hold, short of the objects `without`."""
        stops = {id(each): Bulk(0) for each in without}
        walk = Walk(Known(main_namespace(), lambda package: False, False, stops))
        for value in values:
            with contextlib.suppress(Exception):
                walk.add(value)
        return walk.found

    def _held(self) -> set[str]:
        inside = self._inside(self._values())
        latest = self._record.latest.items()
        return {
            name
            for name, each in latest
            if not is_package(name)
            and (
                each.identity in inside.parts
                or each.defines in inside.definitions
                or not each.parts.isdisjoint(inside.parts)
            )
        }

    def _check_ties(self, plan: Plan) -> None:
        """Refuse a config that holds the kernel's copy of something that each job makes for itself."""
        main = main_namespace()
        remade = {n: main[n] for n in sorted(plan.remade & self._planner.more & main.keys())}
        copies = (
            self._inside([main[n] for n in plan.needed & main.keys() - plan.remade])
            if remade
            else Snapshot()
        )
        early = self._inside(self._values(key for part in plan.parts for key in part.keys))
        rest = self._inside(self._values(), without=remade.values()) if remade else Snapshot()
        for name, value in remade.items():
            own = self._inside([value]).parts - copies.parts
            if own & (early.parts | rest.parts - set(map(id, remade.values()))):
                raise PlanError(
                    f"A config holds the kernel's {name}, or a part of it, while each job makes its own "
                    f"{name}. Sweep a name for the choice, and make the object from that in the job's "
                    "code."
                )

    def _prelude(self, plan: Plan, cell: CellPlan | None) -> Prelude:
        main, request = main_namespace(), getattr(self._what, "request", None)
        prelude = Prelude(self._notebook(plan), given=plan.given, settings=plan.settings)
        swept = set(request.axes.always) - cell.landing.elsewhere if request and cell else set()
        prelude.left_out = plan.left_out | swept
        made = sorted(plan.made & plan.remade & main.keys())
        prelude.made = {name: main[name] for name in made if not plan.is_borrowed(name)}
        marked = notebook.setup_cells(self._record)
        for part in plan.parts:
            prelude.steps.append(step := _step(part, plan, cell))
            prelude.positions.append(plan.positions[part.steps[0]])
            prelude.compared |= _compared(part, step, cell, prelude.compared, marked)
        if cell:
            stale = _with_times(cell.stale_files)
            prelude.start = Start(
                sorted(cell.keys), cell.draws, cell.replicates, cell.outline, stale, cell.known
            )
            prelude.compared |= {
                f"how {k} is made": Compared(v, False) for k, v in cell.recipes.items()
            }
            if code := cell.draws[0].code:
                prelude.compared["the seeds in your modules"] = Compared(sorted(code), True)
            if marks := cell.draws[0].marks:
                prelude.compared["the notebook's random numbers"] = Compared(
                    sorted(marks.items()), True
                )
        return prelude


def _step(part: Part, plan: Plan, cell: CellPlan | None) -> SetupStep:
    nodes, result = part.nodes, None
    if isinstance(last := nodes[-1], ast.Expr) and last is part.steps[-1].node:
        nodes, result = nodes[:-1], last.value
    code = compile_cell(nodes, part.source.filename, result)
    if sets := [step for step in part.steps if step.sets]:
        also_reads(code, {name for step in sets for name in plan.copied(step)})
    return SetupStep(
        code,
        part.given,
        [],
        sorted(part.made),
        sorted(part.keys),
        part.draws,
        cell.replicates if cell and any(step.is_redrawn for step in part.steps) else (),
        may_write=any(step.statement and step.statement.run.is_setup for step in part.steps),
        is_constant=part.is_constant,
        is_for_children=part.is_for_children,
        follows_notebook=bool(cell),
        stale_files=_with_times(part.stale_files),
    )


def _with_times(files: dict[str, str]) -> dict[str, tuple[float, str]]:
    return {k: (os.path.getmtime(k), v) for k, v in files.items() if os.path.isfile(k)}


def _compared(
    part: Part,
    step: SetupStep,
    cell: CellPlan | None,
    known: Collection[str],
    marked: list[Run],
) -> dict[str, Compared]:
    if part.setup:
        number = 1 + marked.index(part.setup)
        return {f"set-up cell {number}": Compared((step.code, step.before), True)}
    label = f"the line `{ast.unparse(part.steps[0].node).splitlines()[0][:60]}`"
    label += f" ({sum(each.startswith(label) for each in known) + 1})" * (label in known)
    # Whether it runs again may depend on a trial, which is no change. `recipes` covers its text.
    if cell and part.steps[0] in cell.trains:
        return {label: Compared(step.code, False)}
    is_trained = any(each.is_redrawn for each in part.steps) or bool(
        cell and part.made & cell.recipes.keys()
    )
    marks = [
        (k, v)
        for each in part.draws
        for k, v in sorted((each.marks or {}).items())
        if v[0] or not is_trained
    ]
    return {label: Compared((step.code, step.before, marks), True)}


def _outline(plan: Plan) -> tuple[object, ...]:
    """What tells whether two plans need the same payload."""
    steps = [(step.statement, step.sets) for step in plan.steps]
    return (
        steps,
        plan.left_out,
        [sorted(each) for each in (plan.given, *(p.given for p in plan.parts))],
    )
