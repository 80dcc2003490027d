"""The reasons why a job cannot be made to give what the notebook would."""

import ast
import os
from collections.abc import Collection, Iterator

from ..instructions import USE_THE_VALUE
from ..observing.record import Record
from ..observing.statements import Statement
from ..observing.timeline import Timeline
from ..reading import files, syntax
from ..reading.code import Code, of_function
from ..reading.scope import Binding, Scope
from ..reading.sets import gone_through
from ..snapshots import Snapshot, is_package
from . import settings
from .needs import JobCode, Needs
from .notebook import Notebook
from .saved import is_among, read_by
from .steps import PlanError, Step
from .values import Version

_IN_PYTHON = {"env": "os.environ", "set_env": "os.environ", "cd": "os.chdir"}
_RUN_ALL_ABOVE = (
    "To show the cells' order, run them all from the top, as Run All Above does, and then this one. "
    "In JupyterLab it is enough to save the notebook."
)
_LOAD_FIRST = (
    "Put %load_ext jupyter_gpujobs in a cell of its own at the top, restart the kernel, and run the "
    "cells again."
)


class Refusals:
    def __init__(self, record: Record, needs: Needs, job: JobCode, timeline: Timeline) -> None:
        self._record, self._needs, self._job, self._timeline = record, needs, job, timeline

    def check_steps(self) -> None:
        """Raise unless each step that a job needs can run again, and harm nothing."""
        for step in (step for step in self._job.steps if step in self._needs.again):
            if not (statement := step.statement):
                continue
            visit, needed = self._needs.flow.visits[step], self._needed(step)
            if statement.run.is_outside:
                raise PlanError(
                    f"{needed} what happened to {', '.join(statement.made)} outside any cell, which it "
                    f"cannot do again. Do that in a cell.{self._or_keep(step)}"
                )
            if not statement.is_observed and not step.code.is_plain:
                raise PlanError(
                    f"{needed} {step.quote()} to run again, but that ran before this extension was "
                    f"loaded, so what it did is not known. {_LOAD_FIRST}{self._or_keep(step)}"
                )
            if statement.run.is_sweep and not statement.can_run:
                raise PlanError(
                    f"{needed} the sweep of {statement.run.label}, whose name a later one has taken. "
                    f"Give this sweep another name with -o, and run both again.{self._or_keep(step)}"
                )
            if not statement.can_run:
                raise PlanError(
                    f"{needed} {step.quote()} to run again, but that launches a sweep, which a job "
                    f"cannot do. Move the rest out of that statement.{self._or_keep(step)}"
                )
            if visit.output:
                raise PlanError(
                    f"{needed} {step.quote()} to run again, but that reads a cell's result from "
                    f"{visit.output}. Assign that result to a variable.{self._or_keep(step)}"
                )
            if (magic := syntax.magic_name(step.node)) in _IN_PYTHON:
                raise PlanError(
                    f"{needed} the %{magic} on line {step.node.lineno} of {statement.run.label} to run "
                    f"again, which a job cannot do. Write that with {_IN_PYTHON[magic]}."
                )
            _refuse_stale(step, read_by(statement), visit.stale_files)
            if not statement.run.is_setup and (harm := self._harm(step)):
                raise PlanError(
                    f"{needed} {step.quote()} to run again, but that {harm}. Move that to a statement "
                    f"of its own, or put %%gpu_setup at the top of {statement.run.label} to let each "
                    f"job do it.{self._or_keep(step)}"
                )
            if changed := self._changed_around(step):
                raise PlanError(
                    f"{needed} {step.quote()} to run again, but {changed} has changed since that ran. "
                    f"Make that change above it, or only in the sweep's cell.{self._or_keep(step)}"
                )
            for name in sorted(set(visit.missing) - step.code.binds - statement.bound):
                self._refuse_missing(name, step.quote())

    def _changed_around(self, step: Step) -> str:
        statement, visit = step.statement, self._needs.flow.visits[step]
        if not (statement and statement.surroundings) or statement.run.is_setup:
            return ""
        around = statement.surroundings, visit.variables, self._needs.undone
        return next(settings.changes(self._record, visit.effects, *around), "")

    def _needed(self, step: Step) -> str:
        name, path = self._needs.again[step], self._needs.flow.visits[step].edited
        cause = f"{_nearby(path)} has changed since the kernel read it. " if path else ""
        if name and not is_package(name):
            return f"{cause}To make {name}, each job needs"
        return f"{cause}Each job needs"

    def _or_keep(self, step: Step) -> str:
        name, statement = self._needs.again[step], step.statement
        made = sorted(each for each in statement.made if not is_package(each)) if statement else []
        name = name if name and not is_package(name) else "".join(made[:1])
        can_keep = name and self._job.is_run_all and name not in self._job.unpicklable
        return f" Or add --keep {name}, to take the kernel's copy." if can_keep else ""

    def _harm(self, step: Step) -> str:
        assert step.statement
        effects = self._needs.flow.visits[step].effects
        if step.statement.written:
            return f"wrote {_nearby(min(step.statement.written))}"
        if call := effects.writer():
            return f"writes files, uploads or runs a command, by `{_brief(call)}`"
        return ""

    def check_files(self) -> None:
        """Raise if the sweep's cell names a file that is not as Run All would have it."""
        saved = self._needs.flow.saved
        for step, effects in self._needs.body.effects.items() if saved.stale else ():
            saving = (c for c in effects.calls if effects.writes(c))
            written = {
                id(n) for c in saving if syntax.base(c) != "get_ipython" for n in ast.walk(c)
            }
            named = files.named(effects.scope, effects.called, written)
            _refuse_stale(step, named, saved.stale)
            for path in set(files.named(effects.scope, effects.called)) - set(named):
                saved.forget(path)  # from here on the file is the job's own

    def check_kept(self) -> None:
        """Raise if a kept value holds one that each job makes for itself."""
        needs, flow = self._needs, self._needs.flow
        for name in (n for n in self._job.kept if n in needs.body.needs and n in flow.names):
            binder = flow.names[name].value.binder
            inputs = flow.visits[binder].inputs if binder else {}
            for part in sorted(flow.ties[name] & flow.names.keys() & inputs.keys()):
                if not is_package(part) and needs.is_remade(flow.names[part].value):
                    raise PlanError(
                        f"--keep {name} takes the kernel's copy, which holds the kernel's {part}, "
                        f"while each job makes its own {part}. Keep that too, or neither."
                    )

    def check_notebook(self, notebook: Notebook, trained: Collection[str]) -> None:
        """Raise unless it is clear which cells the job's values come from."""
        needs, flow = self._needs, self._needs.flow
        for name in sorted(needs.body.needs - flow.names.keys() - needs.body.binds):
            self._refuse_missing(name, "this cell")
        versions = [
            flow.names[n] for n in needs.body.needs - set(self._job.kept) if n in flow.names
        ]
        sources = flow.ancestors(versions, needs.again)
        self._check_imports(sources)
        for step, statement in ((s, s.statement) for s in self._job.steps if s in sources):
            if statement and statement.run in notebook.broken:
                raise PlanError(
                    f"The job depends on {step.quote()}, but that cell has since been edited, and "
                    "raised. Fix it, and run it again."
                )
            for name in flow.visits[step].unlike if statement else ():
                assert statement
                changer = self._timeline.changer(name, statement.serial)
                if changer and notebook.may_lie_above(changer.run, statement):
                    raise PlanError(
                        f"{step.quote()} last ran after {changer.quote()}, which changed "
                        f"{name.strip('<>')}, but it first ran before that. {_RUN_ALL_ABOVE}"
                    )
        for step, name in self._order_matters(notebook, versions, trained) if notebook.late else ():
            if step.statement and step.statement.run in notebook.late:
                raise PlanError(
                    f"{step.quote()} changed {name}, but first ran after this cell did, so it may lie "
                    f"below it. {_RUN_ALL_ABOVE} Or, if it lies above, put %%gpu_setup at its top."
                )

    def _check_imports(self, sources: Collection[Step]) -> None:
        needs = self._needs
        for package, path in needs.flow.environment.shadowed.items():
            used = [*needs.body.effects.values(), *(needs.flow.visits[s].effects for s in sources)]
            if any(package in each.scope.packages for each in used):
                raise PlanError(
                    f"The cells now set sys.path so that {package} is {_nearby(path)}, but the kernel "
                    "has another. Restart the kernel, and run the cells again."
                )

    def _order_matters(
        self, notebook: Notebook, versions: list[Version], trained: Collection[str]
    ) -> Iterator[tuple[Step, str]]:
        """The steps whose place matters, since they change what this cell had when it ran before."""
        needs, timeline = self._needs, self._timeline
        tried = [each for run in notebook.trials if not run.is_sweep for each in run.statements]
        changed = {*trained, *(name for each in tried for name in timeline.after[each])}
        # Only an id shows that the sweep stands where its trial did.
        placed = [each.serial for run in notebook.trials if run.has_id for each in run.statements]
        for value in (each.value for each in versions if not is_package(each.value.name)):
            if value.name in changed or (placed and timeline.before(value.name, placed[0])):
                binders = (
                    s for s in self._job.steps if s.statement and value.name in s.statement.bound
                )
                writes = (w.step for w in value.writes if w.is_seen or w.step in needs.again)
                yield from ((step, value.name) for step in (*binders, *writes))
        for name, stream in needs.flow.streams.seeded.items():
            if any(name in each.draws for each in tried):
                yield from ((step, "the random numbers") for step in stream.pending)

    def _refuse_missing(self, name: str, reader: str) -> None:
        """Raise if the kernel has a value for a name that no cell above the sweep's binds."""
        state = self._timeline.now(name)
        if not state or name in self._job.kept or is_package(name):
            return
        makers = (s for s in self._job.steps[::-1] if s.statement and name in s.statement.made)
        if (last := next(makers, None)) and last.statement and not last.statement.made[name]:
            raise PlanError(
                f"{reader[0].upper()}{reader[1:]} needs {name}, which {last.quote()} deletes, unless "
                f"that lies below it. {_RUN_ALL_ABOVE}"
            )
        binder = self._timeline.binder(state)
        where = binder.quote() if binder else "a cell"
        raise PlanError(
            f"{reader[0].upper()}{reader[1:]} needs {name}, which comes from {where}. Run All would "
            "not have it by then: that run raised, was replaced or deleted, or is this cell's own or "
            f"below it. Assign it in a cell above, or add --keep {name}, to take the kernel's copy."
        )


def check_sets(record: Record, function: Snapshot, sets: set[str], names: set[str]) -> None:
    """Raise if a launched function goes through a set, and gets a value that came from its order."""
    callee = ast.Name("the function", ast.Load())  # which no variable can be called
    job = Scope(
        Code(ast.Expr(ast.Call(callee, [], []))),
        lambda name: Binding(function) if name == callee.id else record.binding(name),
        record.definitions,
    )
    sets = sets & set(gone_through(job, map(of_function, job.functions)))
    sources: dict[str, tuple[str, Statement]] = {}  # by name: the set, and what went through it
    for statement in record.statements if sets else ():
        scope = statement.effects.scope
        used = sets & scope.bindings.keys()
        used &= set(gone_through(scope, statement.effects.called)) if used else set()
        found = [(name, statement) for name in sorted(used)]
        found += [sources[name] for name in scope.bindings if name in sources]
        for name in statement.bound:
            sources.pop(name, None)
        sources |= dict.fromkeys(statement.made, found[0]) if found else {}
    for name in sorted(names & sources.keys() - sets):
        ordered, statement = sources[name]
        raise PlanError(
            f"{name} follows the kernel's order of the set {ordered}, through {statement.quote()}, and "
            f"a job would go through that set in another order. Write sorted({ordered}) in both places."
        )


def _refuse_stale(reader: Step, named: Collection[str], stale: dict[str, str]) -> None:
    for path in (each for each in stale if any(is_among(each, n) for n in named)):
        raise PlanError(
            f"{reader.quote()} reads {_nearby(path)}, which {stale[path]}. {USE_THE_VALUE}"
        )


def _nearby(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _brief(call: ast.Call) -> str:
    if found := syntax.magic(call):
        return f"%{found[0]}"
    return (
        f"!{getattr(call.args[0], 'value', '')}"[:60]
        if syntax.callee(call) in ("system", "getoutput") and syntax.base(call) == "get_ipython"
        else f"{ast.unparse(call.func)}()"
    )
