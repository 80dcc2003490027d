"""How much some code does with each value: whether it computes with it, or only shows it."""

import ast
import enum
from collections.abc import Iterable

from . import syntax
from .code import of_function
from .effects import Effects
from .syntax import Function, root

_CONTAINERS = (ast.Tuple, ast.List, ast.Dict, ast.Set, ast.Starred, ast.keyword, ast.FormattedValue)
_KEEP_AS_IS = {"dict", "float", "int", "round", "item", "state_dict", "detach", "cpu", "numpy"}
_MAKE_TEXT = {"str", "repr", "format", "join"}


class Use(enum.IntEnum):
    NONE = 0
    SHOWN = 1  # printed, logged, plotted, saved or returned
    NAMED = 2  # put into a text that is passed on, which may be a run's name or a file to read
    REAL = 3


# Where a value goes: to a use or to another name, and whether it has become text on the way.
_Target = tuple[Use | str, bool]
_REAL: _Target = Use.REAL, False
_SHOWN: _Target = Use.SHOWN, False


class Uses:
    """Follows values through assignments, containers, and the notebook's own functions."""

    def __init__(self, statements: Iterable[Effects], result: ast.stmt | None = None) -> None:
        """The value of the `result` statement is returned."""
        self._targets: dict[str, dict[str, set[_Target]]] = {}  # by first name, then by path
        self._entered: set[Function] = set()
        self._of_nodes: dict[ast.AST, _Target] = {}
        self._function: Function | None = None
        for self._effects in statements:
            scope, self._function = self._effects.scope, None
            self._statement(scope.code.node, scope.code.node is result)
            for code in (scope.code, *map(of_function, scope.functions)):
                for path in (
                    code.reads.keys() - code.mentions.keys() - code.stores
                ) | scope.queried:
                    self._note(path, _REAL)  # a command or `eval` reads it
            for function in [each for each in scope.functions if each not in self._entered]:
                self._enter(function)

    def of_node(self, node: ast.AST) -> Use:
        """What becomes of an expression's value."""
        target = self._of_nodes.get(node, _REAL)[0]
        return target if isinstance(target, Use) else self.of(target)

    def of(self, path: str) -> Use:
        pending, seen, most = [(path, False)], {(path, False)}, Use.NONE
        for each, is_text in pending:
            for other, targets in self._targets.get(root(each), {}).items():
                for target, as_text in targets if syntax.overlap(each, other) else ():
                    if isinstance(target, Use):
                        most = max(most, min(target, Use.NAMED) if is_text or as_text else target)
                    elif (step := (target, is_text or as_text)) not in seen:
                        seen.add(step)
                        pending.append(step)
        return most

    def _enter(self, function: Function) -> None:
        self._entered.add(function)
        self._function = function
        name = getattr(function, "name", "")
        if function in self._effects.scope.definitions.classes or not name:
            self._note(_returned(function), _REAL)  # a library may be what calls it
        else:
            self._note(_returned(function), (name, False))  # in case it is passed on
        if isinstance(function, ast.Lambda):
            return self._expression(function.body, _REAL)
        for node in function.body:
            self._statement(node)

    def _own(self, path: str) -> str:
        """The path, told apart from the notebook's if it starts from a function's own variable."""
        function = self._function
        if not function or "/" in path:
            return path
        code = of_function(function)
        is_global = root(path) in code.binds or any(root(p) == root(path) for p in code.reads)
        return path if is_global else f"{id(function)}/{path}"

    def _note(self, path: str, target: _Target) -> None:
        path = self._own(path)
        self._targets.setdefault(root(path), {}).setdefault(path, set()).add(target)

    def _statement(self, node: ast.AST, is_result: bool = False) -> None:
        match node:
            case ast.Expr(value=value):
                self._expression(value, _SHOWN, is_discarded=not is_result or _is_print(value))
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._expression(value, (self._own(name), False))
                self._note(name, _SHOWN)  # it comes back among the job's variables
            case ast.Return(value=ast.expr() as value) if self._function:
                self._expression(value, (_returned(self._function), False))
            case ast.FunctionDef() | ast.AsyncFunctionDef() if self._function:
                outer = self._function
                self._enter(node)
                self._function = outer
                for path in of_function(node).reads:  # which may be the outer function's own
                    self._note(path, _REAL)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                for part in (node.args, *node.decorator_list):
                    self._expression(part, _REAL)
            case _:
                if isinstance(node, ast.AugAssign):
                    self._note(syntax.base(node.target), _REAL)
                for part in ast.iter_child_nodes(node):
                    is_block = isinstance(part, ast.stmt | ast.ExceptHandler | ast.match_case)
                    self._statement(part) if is_block else self._expression(part, _REAL)

    def _expression(self, node: ast.AST, target: _Target, is_discarded: bool = False) -> None:
        self._of_nodes[node] = target
        if path := syntax.dotted(node):
            is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
            return None if is_stored else self._note(path, target)
        if isinstance(node, ast.Call):
            return self._call(node, target, is_discarded)
        is_text = isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.BinOp)
            and any(isinstance(getattr(n, "value", 0), str) for n in (node.left, node.right))
            and not isinstance(node.op, ast.Mult)
        )
        inner = (target[0], True) if is_text else target if isinstance(node, _CONTAINERS) else _REAL
        for part in ast.iter_child_nodes(node):
            self._expression(part, inner)

    def _call(self, call: ast.Call, target: _Target, is_discarded: bool) -> None:
        scope, name = self._effects.scope, syntax.callee(call)
        given: list[ast.AST] = [*syntax.arguments(call)]
        functions = scope.callees(call)
        if len(functions) == 1 and functions[0] not in scope.definitions.classes:
            function = functions[0]
            self._note(_returned(function), target)
            for parameter, value in scope.bound(call, function):
                self._expression(value, (f"{id(function)}/{parameter}", False))
                given.remove(value)
            is_direct = getattr(function, "name", "") == name
            given, target = given if is_direct else [*given, call.func], _REAL
        elif self._effects.shows(call, is_discarded):
            self._expression(call.func, _REAL if name in ("write", "flush") else _SHOWN)
            target = _SHOWN
        else:
            target = (target[0], True) if name in _MAKE_TEXT else target
            target = target if name in _MAKE_TEXT | _KEEP_AS_IS else _REAL
            given.append(call.func.value if isinstance(call.func, ast.Attribute) else call.func)
        for each in given:
            self._expression(each, target)


def _returned(function: Function) -> str:
    return f"{id(function)}/return"


def _is_print(node: ast.expr) -> bool:
    """Whether a cell's last expression is sure to have no result, unlike `np.log(x)`."""
    return isinstance(node, ast.Call) and syntax.callee(node) in ("print", "report", "display")
