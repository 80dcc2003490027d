"""Which variables a sweep's cell ends with, as far as its text tells."""

import ast

from ..instructions import Outline
from ..reading import syntax
from ..reading.syntax import root
from ..snapshots import DEFINITION, Has, is_package
from .survey import Survey


def outline(survey: Survey, trained: set[str]) -> Outline:
    flow, body = survey.flow, survey.body
    nodes = [node for step in survey.job.body for node in syntax.flattened([step.node])]
    imported = {
        n for each in nodes if isinstance(each, syntax.IMPORTS) for n, _ in syntax.assignments(each)
    }
    reached = [
        name
        for name in sorted(flow.ties.around(body.needs) & flow.names.keys())
        if flow.names[name].snapshot.identity and flow.names[name].snapshot.kind != DEFINITION
        if not (is_package(name) or flow.names[name].snapshot.has & Has.HIDDEN)
    ]
    changed = {root(path) for each in body.effects.values() for path in each.changes(False)}
    counters, grown = set[str](), set[str]()
    for loop in (node for node in nodes if isinstance(node, syntax.LOOPS)):
        own = [name for name, _ in syntax.assignments(loop)]
        # As in `for epoch, loss in train()`, where only the first counts.
        is_fed = type(source := getattr(loop, "iter", None)) is ast.Call and any(
            each.scope.callees(source) for each in body.effects.values()
        )
        after = (s for s in survey.job.body if s.node.lineno > (loop.end_lineno or 0))
        later = (step.code.binds for step in after if isinstance(step.node, ast.Assign))
        counters |= set(own[:1] if is_fed else own).difference(*later)
        tested = {
            n.id for n in ast.walk(getattr(loop, "test", ast.Pass())) if isinstance(n, ast.Name)
        }
        for node in syntax.flattened(loop.body):
            if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.Constant):
                counters |= (
                    {syntax.dotted(node.target)} & tested if node.value.value == 1 else set()
                )
    for step, effects in body.effects.items():
        looped = [
            n
            for each in syntax.flattened([step.node])
            if isinstance(each, syntax.LOOPS)
            for n in ast.walk(each)
        ]
        called = [node for code in effects.called[1:] for node in ast.walk(code.node)]
        grown |= {root(path) for node in looped if (path := syntax.lengthened(node))}
        if any(map(syntax.lengthened, called)):  # under the function's own name for it
            grown |= {*map(root, effects.changes(False)), *step.code.binds}
    in_order = dict.fromkeys(name for node in nodes for name, _ in syntax.assignments(node))
    assigned = [
        n for n in (*in_order, *sorted(body.binds - in_order.keys())) if n in body.binds - imported
    ]
    groups = (reached, changed | trained, counters, grown)
    return Outline(tuple(assigned), *(tuple(sorted(each)) for each in groups))
