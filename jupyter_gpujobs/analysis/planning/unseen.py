"""The parts of a statement that may run only in a job, so that the record says nothing of them."""

import ast
from collections.abc import Callable, Iterator, Sequence

from ..reading import syntax
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.scope import Scope
from ..snapshots import Has

Differs = Callable[[str], bool]  # whether a path has another value in a job


def within_reach(effects: Effects, differs: Differs, was_idle: bool) -> set[str]:
    """The names of the objects that those parts could change.

    `was_idle` says that the statement had nothing to go through, and so all of it is unseen.
    """
    scope, acts = effects.scope, effects.acts() or effects.scope.functions
    if not (acts or scope.code.binds) or effects.plots():
        return set()
    # These change by being used, and by as much as the swept value says.
    moving = Has.STREAM | Has.ITERATOR
    found = {name for name, each in scope.bindings.items() if each.snapshot.has & moving}
    options = (
        k for call in scope.code.calls for k in call.keywords if k.arg in ("inplace", "copy")
    )
    if (was_idle and acts) or any(map(differs, _part(scope, [k.value for k in options]).paths)):
        return found | _objects(scope)
    unseen = _decided(scope, differs)
    # Not a class that a branch chooses, which would make suspects of all its instances.
    return (
        found | _objects(unseen, Has.CLASS) if Effects(unseen).acts() or unseen.functions else found
    )


def choosable(effects: Effects, differs: Differs, was_idle: bool) -> set[str]:
    """The names of the objects that those parts could put into what the statement makes."""
    return _objects(effects.scope if was_idle else _decided(effects.scope, differs), Has.CLASS)


def _objects(scope: Scope, without: int = 0) -> set[str]:
    held = ((name, each.snapshot) for name, each in scope.bindings.items())
    return {name for name, each in held if each.identity and not (each.has & without or each.home)}


def _decided(scope: Scope, differs: Differs) -> Scope:
    """The parts that an axis decides on."""
    choices = _choices(scope.code.node)
    chosen = (parts for test, parts in choices if any(map(differs, _part(scope, [test]).paths)))
    return _part(scope, [part for parts in chosen for part in parts])


def _part(scope: Scope, nodes: Sequence[ast.AST]) -> Scope:
    lines = [n if isinstance(n, ast.stmt) else ast.Expr(n) for n in nodes]  # type: ignore[arg-type]
    return Scope(Code(ast.If(ast.Constant(True), lines, [])), scope.binding, scope.definitions)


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
        case ast.Subscript(ast.List() | ast.Tuple() | ast.Dict() as options, index):
            yield index, [options]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from ((test, [node]) for each in node.generators for test in each.ifs)
    if not isinstance(node, (*syntax.FUNCTIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _choices(child)


def _is_looked_up(callee: ast.expr) -> bool:
    """Unlike the layer in `Dense(width)(x)`, which is of one class whatever it is given."""
    return not isinstance(callee, ast.Call) or syntax.callee(callee) in ("getattr", "get", "eval")
