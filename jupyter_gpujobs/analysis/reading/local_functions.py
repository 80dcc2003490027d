"""Reading the functions of the user's modules, whose text a statement's scope does not follow."""

import ast
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from ..modules.origins import is_users_code
from . import callees, syntax
from .effects import Effects
from .syntax import root

_parsed = functools.lru_cache(maxsize=64)(syntax.parsed)


class LocalFunction(NamedTuple):
    function: FunctionType
    module: ast.Module
    node: ast.FunctionDef


def reached(
    calls: Iterable[ast.Call], namespace: dict[str, Any], is_deep: bool
) -> Iterator[LocalFunction]:
    """The functions that those calls name, and if `is_deep`, those that these may call in turn."""
    paths = (syntax.base(call).partition(".") for call in calls)
    starts = [(namespace.get(name), path) for name, _, path in paths]
    found = callees.reached(starts, lambda f, depth: (is_deep or not depth) and is_users_code(f))
    for function in (each for each, _ in found if each.__globals__ is not namespace):
        with contextlib.suppress(OSError):  # it has no file
            nodes: list[Any] = [module := _parsed(Path(function.__code__.co_filename).read_bytes())]
            for name in function.__qualname__.split("."):
                inside = (each for node in nodes for each in syntax.flattened(node.body))
                nodes = [each for each in inside if getattr(each, "name", "") == name]
            if len(nodes) == 1 and type(nodes[0]) is ast.FunctionDef:
                yield LocalFunction(function, module, nodes[0])


def given(
    effects: Effects, namespace: dict[str, Any], find: Callable[[Effects], Iterable[str]]
) -> Iterator[str]:
    """The paths that `find` picks in the functions that a statement calls, as that names them."""
    scope = effects.scope
    for call in filter(effects.is_of_modules, scope.code.calls):
        is_looped = any(call in ast.walk(each) for each in scope.code.loops)
        for *_, node in reached([call], namespace, is_deep=False):
            values = dict(scope.bound(call, node, syntax.parameters(node)[:1] == ["self"]))
            for path in find(Effects.alone(node.body, is_looped)):
                if (name := root(path)) in values:
                    yield syntax.base(values[name]) + path[len(name) :]
