"""The fields of settings that stay as they were, though an axis reaches the line that makes them."""

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from ..observing.record import Record
from ..observing.timeline import State
from ..reading import syntax
from ..reading.effects import Effects
from ..reading.syntax import is_within, leaf, named_values, overlap, root
from ..snapshots import DEFINITION, Has, token
from .steps import Step
from .values import Visit


def fields(record: Record, step: Step, visit: Visit, name: str, state: State) -> frozenset[str]:
    """Those that the code gives one literal value, whatever it reads."""
    effects = visit.effects
    if not state.snapshot.fields or any(c.has_branch or c.has_loop for c in effects.called):
        return frozenset()
    others = [(p, v) for p, v in visit.inputs.items() if v.snapshot.kind != DEFINITION]
    if any(v.level_at(p) and v.snapshot.fields for p, v in others):
        return frozenset()  # other settings may override them
    makers = {root(p): v for p, v in visit.inputs.items() if v.snapshot.kind == DEFINITION}
    binders = {k: v.value.binder for k, v in makers.items() if v.value.binder}
    # A class's text does not show what has since been set on it, as an axis is.
    writes = (each for v in makers.values() for each in v.value.writes[: v.done] if each.level)
    changed = {*step.keys, *(path for each in writes for path in each.paths)}
    if not changed.isdisjoint([name, *makers]):
        return frozenset()
    steps = [step, *binders.values()]
    classes = {k for k, v in makers.items() if v.snapshot.has & Has.CLASS}
    given: dict[str, set[object]] = {}
    for tree in (*(each.node for each in steps), *effects.scope.functions):
        for node in ast.walk(tree):
            if _sets_unnamed(node, classes):
                return frozenset()
            for word, value in named_values(node):
                is_fixed = type(value) is ast.Constant and not any(value in s.edits for s in steps)
                found = token(getattr(value, "value", 0)) if is_fixed else None
                given.setdefault(word, set()).add(found)
    if state.snapshot.packages or any(map(effects.is_local, effects.calls)):
        given |= {word: set() for word in _computed_by_modules(record, effects, name)}
    made = dict(syntax.assignments(step.node)).get(name) or step.node
    spelled = _spelled(made, {k: each.node for k, each in binders.items()})
    return frozenset(
        f"{name}.{path}"
        for path, recorded in state.snapshot.fields.items()
        if path in spelled and given.get(leaf(path)) == {recorded}
        if not any(
            overlap(path, k.partition(".")[2] or k) or leaf(k) == leaf(path) for k in changed
        )
    )


def _computed_by_modules(record: Record, effects: Effects, name: str) -> Iterator[str]:
    """The names that the modules' classes and functions behind a value give a value of their own."""
    makers: list[Any] = [type(record.value(name))]
    for call in filter(effects.is_local, effects.calls):
        first, *rest = syntax.dotted(call.func).split(".")
        with contextlib.suppress(Exception):
            makers.append(functools.reduce(getattr, rest, record.value(first)))
    for each in (base for maker in makers for base in getattr(maker, "__mro__", [maker])):
        if record.known.is_local(root(str(getattr(each, "__module__", "")))):
            with contextlib.suppress(OSError, TypeError):  # it has no text
                nodes = list(ast.walk(syntax.parsed(textwrap.dedent(inspect.getsource(each)))))
                defaults = {line for n in nodes if type(n) is ast.ClassDef for line in n.body}
                pairs = (
                    pair for node in nodes if node not in defaults for pair in named_values(node)
                )
                yield from (word for word, value in pairs if syntax.dotted(value) != word)


def _spelled(node: ast.AST | None, known: dict[str, ast.AST]) -> set[str]:
    """The paths that it gives to the object which it makes, and not to one of several to choose from.

    `known` has the definition or the value of each name.
    """
    pairs: list[tuple[str, ast.AST | None]] = []
    sources: list[ast.expr] = []
    match node:
        case ast.Name(name):
            return _spelled(known.get(name), {k: v for k, v in known.items() if k != name})
        case ast.Dict():
            pairs += named_values(node)
        case ast.Call(func, args, keywords):
            pairs += (pair for each in keywords for pair in named_values(each))
            is_copy = syntax.callee(node) in ("asdict", "vars")
            sources += [
                func,
                *(a for a in args if len(args) == 1 and (is_copy or type(a) is ast.Dict)),
            ]
        case ast.ClassDef(bases=bases, body=body):
            methods = (
                line for each in body if syntax.is_constructor(each) for line in ast.walk(each)
            )
            pairs += (pair for line in (*body, *methods) for pair in named_values(line))
            pairs += ((each.name, each) for each in body if type(each) is ast.ClassDef)
            sources += bases
        case ast.FunctionDef(body=[*lines, ast.Return(ast.expr() as value)]):
            own = {k: v for line in lines for k, v in syntax.assignments(line) if v}
            holder, known = syntax.dotted(value), known | own
            pairs += ((k[len(holder) + 1 :], v) for k, v in own.items() if is_within(k, holder))
            sources.append(value)
    inner = (f"{word}.{path}" for word, value in pairs for path in _spelled(value, known))
    return {*(word for word, _ in pairs), *inner}.union(*(_spelled(s, known) for s in sources))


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
