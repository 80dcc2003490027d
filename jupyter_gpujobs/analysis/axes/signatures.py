"""The parameters of what a call calls, whether the notebook or a module defines that."""

import ast
import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..reading import syntax
from ..reading.syntax import Function
from ..snapshots import MISSING
from .survey import Survey, resolve


class Signature(NamedTuple):
    positional: list[str]
    defaults: dict[str, Any]  # by each name that a keyword can give; MISSING where there is none
    is_installed: bool = False
    function: Function | None = None  # if the notebook has its text

    def given(self, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
        for name, value in zip(self.positional, call.args, strict=False):
            if isinstance(value, ast.Starred):
                break
            yield name, value
        yield from ((each.arg, each.value) for each in call.keywords if each.arg)

    def lacks(self, call: ast.Call, name: str) -> bool:
        """Whether the call is sure to leave that parameter to its default."""
        return self.can_be_given(call, name) and all(each.arg for each in call.keywords)

    def can_be_given(self, call: ast.Call, name: str) -> bool:
        """Whether the call has no value for that parameter, unless that comes by `**`."""
        is_spread = any(isinstance(each, ast.Starred) for each in call.args)
        return name in self.defaults and not is_spread and name not in dict(self.given(call))


class Signatures:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._own: dict[str, Signature] = {}
        self._imported: dict[str, str] = {}
        for node in (node for step in survey.sources for node in ast.walk(step.node)):
            if isinstance(node, syntax.IMPORTS):
                self._imported |= dict(syntax.imports(node))
            elif isinstance(node, ast.ClassDef):
                self._add_class(node)
            elif isinstance(node, syntax.FUNCTIONS):
                self._own.setdefault(node.name, _of_text(node, 0))

    def _add_class(self, node: ast.ClassDef) -> None:
        methods = {each.name: each for each in node.body if isinstance(each, syntax.FUNCTIONS)}
        self._own |= {f".{name}": _of_text(each, 1) for name, each in methods.items()}
        self._own.pop(".__init__", None)  # `super().__init__()` is another class's
        if "__init__" in methods:
            self._own[node.name] = _of_text(methods["__init__"], 1)
        elif node.decorator_list and not node.bases:  # a dataclass
            names = [syntax.dotted(n.target) for n in node.body if isinstance(n, ast.AnnAssign)]
            self._own[node.name] = Signature(names, dict.fromkeys(names, MISSING))

    def callee(self, call: ast.Call) -> Any:
        """What is called, if the kernel has it."""
        first, dot, rest = syntax.dotted(call.func).partition(".")
        with contextlib.suppress(Exception):  # a lazy module may raise anything
            if first in self._imported:
                package, more, inside = self._imported[first].partition(".")
                return resolve(sys.modules, package + more + inside + dot + rest)
            return resolve(self._survey.namespace, first + dot + rest)
        return MISSING

    def of(self, call: ast.Call) -> Signature | None:
        target, name = self.callee(call), syntax.callee(call)
        home = getattr(target, "__module__", None) or "__main__"
        own = self._own.get(name if isinstance(call.func, ast.Name) else f".{name}")
        if own and home == "__main__":
            return own
        try:
            parameters = list(inspect.signature(target).parameters.values())
        except Exception:
            return None
        parameters = parameters[bool(parameters) and parameters[0].name == "self" :]
        package = syntax.root(home)
        return Signature(
            [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD],
            {
                each.name: MISSING if each.default is each.empty else each.default
                for each in parameters
                if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            },
            is_installed=not (package == "__main__" or self._survey.record.known.is_local(package)),
        )


def _of_text(function: Function, skipped: int) -> Signature:
    spec, given = function.args, syntax.defaults(function)
    positional = [each.arg for each in (*spec.posonlyargs, *spec.args)][skipped:]
    names = [*positional, *(each.arg for each in spec.kwonlyargs)]
    constants = {k: v.value for k, v in given.items() if isinstance(v, ast.Constant)}
    return Signature(positional, dict.fromkeys(names, MISSING) | constants, function=function)
