"""Telling what a sweep's cell trains from the data that it trains on."""

import ast
import re

from ..planning.steps import Step
from ..planning.values import Version
from ..reading import local_functions, syntax
from ..reading.code import Code, of_function
from ..reading.syntax import root
from ..reading.updates import updates
from ..snapshots import DATA_SET, Has, Snapshot, is_package
from .survey import Survey, resolve

_MODEL = Has.LEARNER | Has.OBJECT
_START = re.compile(r"(?i)init|start|^(?![xy]).*\D0$")


def _is_data(found: Snapshot) -> bool:
    return not found.has & Has.LEARNER and (found.kind == DATA_SET or not found.has & Has.OBJECT)


def _is_value(name: str, found: Snapshot) -> bool:
    """Whether it is something that can be trained or be data, which a generator is not."""
    return bool(found.identity) and not is_package(name) and not found.is_generator


def _data_makers(survey: Survey, others: set[str]) -> set[Step]:
    """The steps behind the data that the sweep's cell reads, leaving out those names."""
    logs = {root(syntax.lengthened(n)) for step in survey.job.body for n in ast.walk(step.node)}
    lines = (pair for step in survey.sources for pair in syntax.assignments(step.node))
    copies = {name for name, value in lines if not others.isdisjoint(_parts(value))}
    versions = survey.versions(survey.body.needs - others - logs - copies)
    data = (v for v in versions if _is_value(v.value.name, v.snapshot) and _is_data(v.snapshot))
    return survey.flow.ancestors(data, by_generators=False)


def trained(survey: Survey) -> set[str]:
    """The names whose values the sweep's cell trains, going by its text."""
    body, names = survey.body.effects.values(), survey.flow.names
    values = {name: each.snapshot for name, each in names.items() if _is_value(name, each.snapshot)}
    needs = survey.body.needs & values.keys()
    changed = {root(path) for each in body for path in each.changes(by_libraries=True)}
    found = {
        n
        for n in survey.flow.ties.around(changed & needs) & values.keys()
        if not _is_data(values[n])
    }
    # A network that is only called, as a teacher is, stays as it is.
    codes = [c for each in body for c in (each.scope.code, *map(of_function, each.scope.functions))]
    learners = (name for name in needs if values[name].has & Has.LEARNER)
    found |= {name for name in learners if any(_is_more_than_called(code, name) for code in codes)}
    paths = {path for each in body for path in updates(each)}
    paths.update(*(local_functions.given(e, survey.namespace, updates) for e in body))
    # An optimiser's list holds the very weights that have variables of their own.
    held = [resolve(survey.namespace, path) for path in paths if "." in path]
    held += [each for items in held if type(items) in (list, tuple) for each in items]
    updated = {*map(root, paths), *(n for n in values if values[n].identity in map(id, held))}
    for step in reversed(survey.job.body):
        for value in (v for name, v in syntax.assignments(step.node) if v and name in updated):
            is_held = isinstance(value, ast.List | ast.Tuple | ast.Dict)
            # A copy may be of data, as in `rest = y.copy()`.
            parts = [*_parts(value), *_indexes(value)]
            updated |= {name for name in parts if is_held or _START.search(name)}
    data_makers = _data_makers(survey, updated | found)
    binders = {name: names[name].value.binder for name in updated & needs}
    found |= {name for name, step in binders.items() if not (step in data_makers or _loads(step))}
    return found | (updated - survey.body.needs)


def _loads(step: Step | None) -> bool:
    calls = step.code.calls if step else []
    return any(re.fullmatch(r"load|\w*data(set)?", syntax.callee(each)) for each in calls[:1])


def _indexes(value: ast.expr) -> list[str]:
    """The variables by which a value picks rows, as k-means does for its centres."""
    picks = (node.slice for node in ast.walk(value) if isinstance(node, ast.Subscript))
    return [each.id for each in picks if isinstance(each, ast.Name)]


def _parts(value: ast.expr | None) -> list[str]:
    """The variables that a value only holds or copies, as `[w1, w2]` and `start.copy()` do."""
    match value:
        case ast.Name(name):
            return [name]
        case ast.List(items) | ast.Tuple(items) | ast.Dict(_, items):
            return [name for each in items for name in _parts(each)]
        case ast.Call(func, args) if syntax.callee(value) in ("copy", "deepcopy", "clone"):
            return _parts(args[0] if args else getattr(func, "value", None))
    return []


def _is_more_than_called(code: Code, name: str) -> bool:
    called = sum(syntax.dotted(call.func) == name for call in code.calls)
    return sum(count for path, count in code.mentions.items() if root(path) == name) > called


def makers(survey: Survey, names: set[str]) -> list[Step]:
    """The steps of the notebook that made those values, other than by making their data."""
    data_makers, found = _data_makers(survey, names), set[Step]()

    def is_part(version: Version, of_model: bool) -> bool:
        binder, snapshot = version.value.binder, version.snapshot
        if snapshot.has & Has.LEARNER:
            return True
        is_initial = binder and any("init" in syntax.callee(call) for call in binder.code.calls)
        return binder not in data_makers and bool(
            is_initial or not (of_model and _is_data(snapshot))
        )

    pending = survey.versions(sorted(names))
    for version in pending:
        is_model = version.snapshot.has & _MODEL == _MODEL  # whose plain inputs are its data
        writes = (each.step for each in version.value.writes[: version.done] if each.is_seen)
        for step in {*filter(None, [version.value.binder, *writes])} - found:
            found.add(step)
            inputs = survey.flow.visits[step].inputs.items()
            pending += [v for k, v in inputs if _is_value(k, v.snapshot) and is_part(v, is_model)]
    return [step for step in survey.job.steps if step in found]
