"""The parts of a statement that may run only in a job, so that the record says nothing of them."""

import ast
from collections.abc import Callable, Iterator, Sequence

from ..reading import syntax
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.scope import Scope
from ..snapshots import Has


def within_reach(effects: Effects, differs: Callable[[str], bool], was_idle: bool) -> set[str]:
    """The names of the objects that those parts could change.

    `differs` tells the paths that have other values in a job. `was_idle` says that the statement
    had nothing to go through when it ran, and so all of it is unseen.
    """
    scope = effects.scope

    def scope_of(nodes: list[ast.AST]) -> Scope:
        lines = [n if isinstance(n, ast.stmt) else ast.Expr(n) for n in nodes]  # type: ignore[arg-type]
        block = ast.If(ast.Constant(True), lines, [])
        return Scope(Code(block), scope.binding, scope.definitions)

    acts = effects.acts() or scope.functions
    if not (acts or scope.code.binds) or effects.plots():
        return set()
    # These change by being used, and by as much as the swept value says.
    found = {
        n for n, each in scope.bindings.items() if each.snapshot.has & (Has.STREAM | Has.ITERATOR)
    }
    parts = [
        part
        for choice, chosen in _choices(scope.code.node)
        if any(map(differs, scope_of([choice]).paths))
        for part in chosen
    ]
    options = (
        k for call in scope.code.calls for k in call.keywords if k.arg in ("inplace", "copy")
    )
    is_whole = bool(was_idle and acts) or any(
        map(differs, scope_of([each.value for each in options]).paths)
    )
    unseen = scope if is_whole else scope_of(parts)
    if is_whole or Effects(unseen).acts() or unseen.functions:
        # Not a class that a branch chooses, which would make suspects of all its instances.
        passed_over = Has.CLASS * (not is_whole)
        held = ((name, each.snapshot) for name, each in unseen.bindings.items())
        found |= {
            n for n, each in held if each.identity and not (each.has & passed_over or each.home)
        }
    return found


def _choices(node: ast.AST) -> Iterator[tuple[ast.AST, Sequence[ast.AST]]]:
    """Each expression that decides what runs, with the code that it decides on."""
    match node:
        case ast.If(test, body, orelse) | ast.While(test, body, orelse):
            yield test, [*body, *orelse]
        case ast.IfExp(test, body, orelse):
            yield test, [body, orelse]
        case ast.BoolOp(values=values):
            yield from ((each, [*values[at:]]) for at, each in enumerate(values[:-1], 1))
        case ast.Match(subject, cases):
            yield subject, [line for case in cases for line in case.body]
        case ast.Call(func=ast.Call() | ast.Subscript() as callee):
            yield from [(callee, [node])] if _is_looked_up(callee) else ()
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from ((test, [node]) for each in node.generators for test in each.ifs)
    if not isinstance(node, (*syntax.FUNCTIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _choices(child)


def _is_looked_up(callee: ast.expr) -> bool:
    """Unlike the layer in `Dense(width)(x)`, which is of one class whatever it is given."""
    return not isinstance(callee, ast.Call) or syntax.callee(callee) in ("getattr", "get", "eval")
