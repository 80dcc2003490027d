"""The fields of settings that stay as they were, though an axis reaches the line that makes them."""

import ast

from ..observing.timeline import State
from ..reading import syntax
from ..reading.syntax import leaf, named_values, overlap
from ..snapshots import DEFINITION, Has, token
from .steps import Step
from .values import Visit


def fields(step: Step, visit: Visit, name: str, state: State) -> frozenset[str]:
    """Those that the code gives one literal value, whatever it reads."""
    if not state.snapshot.fields or any(c.has_branch or c.has_loop for c in visit.effects.called):
        return frozenset()
    inputs = visit.inputs.items()
    if any(
        v.level_at(p) and v.snapshot.fields and v.snapshot.kind != DEFINITION for p, v in inputs
    ):
        return frozenset()  # other settings may override them
    makers = [each.value.binder for _, each in inputs if each.snapshot.kind == DEFINITION]
    classes = {path for path, each in inputs if each.snapshot.has & Has.CLASS}
    given: dict[str, set[object]] = {}
    for each in filter(None, [step, *makers]):
        for node in ast.walk(each.node):
            if _sets_unnamed(node, classes):
                return frozenset()
            for word, value in named_values(node):
                is_fixed = isinstance(value, ast.Constant) and value not in each.edits
                found = token(getattr(value, "value", 0)) if is_fixed else None
                given.setdefault(word, set()).add(found)
    return frozenset(
        f"{name}.{path}"
        for path, recorded in state.snapshot.fields.items()
        if given.get(leaf(path)) == {recorded}
        if not any(overlap(f"{name}.{path}", key) or leaf(key) == leaf(path) for key in step.keys)
    )


def _sets_unnamed(node: ast.AST, classes: set[str]) -> bool:
    """Whether it may give a field a value without spelling that field's name."""
    match node:
        case ast.Call(func, args):
            merges = syntax.callee(node) in ("update", "setattr", "setdefault", "replace")
            return merges or bool(args and syntax.dotted(func) in {*classes, "dict"})
        case ast.Subscript(ctx=ast.Store()):
            return not syntax.dotted(node)
        case ast.Dict(keys):
            return not all(isinstance(key, ast.Constant) for key in keys)
        case ast.keyword(arg=None) | ast.BitOr():
            return True
    return False
