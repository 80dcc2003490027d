"""What a statement's loops update from their own values, as training does to weights."""

import ast
import re
from collections.abc import Iterable, Iterator

from . import syntax
from .code import Code
from .effects import Effects
from .syntax import root
from .tracing import Tracer

_REARRANGES = re.compile(r"to|cuda|cpu|float|astype|reshape|view|shuffle|permutation|split|fold_in")
_TRAINS = re.compile(r"(?i)train|fit|optim|run|main|learn|epoch|loop|sgd|descen")


def updates(effects: Effects) -> set[str]:
    """The paths that the statement's loops work out from their own earlier values."""
    scope, tracer = effects.scope, Tracer(effects.scope)
    in_loops = {node for code in effects.called for loop in code.loops for node in ast.walk(loop)}
    looped = {f for call in effects.calls if call in in_loops for f in scope.callees(call)}

    def updated(code: Code) -> Iterator[str]:
        is_training = code is scope.code or _TRAINS.search(getattr(code.node, "name", ""))
        lines = []
        for node in ast.walk(code.node):
            if isinstance(node, ast.AugAssign) and (node in in_loops or code.node in looped):
                yield from tracer.sources(code, syntax.base(node.target))
            elif isinstance(node, ast.Assign) and (
                (node in in_loops and is_training)
                or (code.node in looped and isinstance(node.targets[0], ast.Subscript))
            ):
                lines.append(node)
        yield from _carried(lines)

    return tracer.through(updated)


def _carried(lines: Iterable[ast.Assign]) -> set[str]:
    """The names that those assignments work out from themselves, directly or by way of others."""
    sources: dict[str, set[str]] = {}
    for line in lines:
        value = line.value
        is_moved = isinstance(value, ast.Call) and _REARRANGES.fullmatch(syntax.callee(value))
        if not (is_moved or isinstance(value, ast.Subscript | ast.Tuple)):
            read = {each.id for each in ast.walk(value) if isinstance(each, ast.Name)}
            for target in (part for each in line.targets for part in getattr(each, "elts", [each])):
                sources.setdefault(root(syntax.base(target)), set()).update(read)
    for way, further in sources.items():
        for read in (each for each in sources.values() if way in each):
            read |= further
    return {name for name, read in sources.items() if name in read}
