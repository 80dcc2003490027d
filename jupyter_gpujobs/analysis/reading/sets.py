"""Whether code depends on the order of a set, which for texts differs from process to process."""

import ast
from collections.abc import Iterable, Iterator

from ..snapshots import Has
from . import syntax
from .code import Code
from .effects import Effects
from .scope import Scope

_ORDER_BLIND = {
    *("sorted", "len", "set", "frozenset", "min", "max", "sum", "any", "all", "print", "isin"),
    *("union", "intersection", "difference", "issubset", "issuperset", "isdisjoint", "update"),
}


def goes_through_a_set(effects: Effects) -> bool:
    return any(True for _ in gone_through(effects.scope, effects.called))


def gone_through(scope: Scope, codes: Iterable[Code]) -> Iterator[str]:
    """The name of each set that the code goes through, which is empty if it has none."""
    held = {name for name, each in scope.bindings.items() if each.snapshot.has & Has.SET}
    for code in (code for code in codes if code.calls or code.has_loop):
        nodes, names = list(_unsorted(code.node)), set(held)
        for node in (node for node in nodes if isinstance(node, ast.Assign)):
            names |= {name for name, value in syntax.assignments(node) if _is_set(value, names)}
        parts = (each for node in nodes for each in _iterables(node))
        yield from (syntax.dotted(each) for each in parts if _is_set(each, names))


def _unsorted(top: ast.AST) -> Iterator[ast.AST]:
    """The nodes, but for those within a call that does not care for order."""
    for node in (pending := [top]):
        yield node
        if not (isinstance(node, ast.Call) and syntax.callee(node) in ("sorted", "len", "print")):
            pending += ast.iter_child_nodes(node)


def _iterables(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return [] if syntax.callee(node) in _ORDER_BLIND else list(syntax.arguments(node))
    if isinstance(node, ast.For | ast.comprehension):
        return [node.iter]
    return [node.value] if isinstance(node, ast.Starred) else []


def _is_set(node: ast.AST | None, names: set[str]) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_set(node.left, names) or _is_set(node.right, names)
    if isinstance(node, ast.Call):
        return syntax.callee(node) in ("set", "frozenset", "union", "intersection")
    return isinstance(node, ast.Set | ast.SetComp) or bool(node and syntax.dotted(node) in names)
