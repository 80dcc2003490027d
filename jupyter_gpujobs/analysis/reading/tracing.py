"""Following a path in the functions that a statement calls, back to the notebook's names."""

import ast
import builtins
from collections.abc import Callable, Iterable, Iterator

from ..snapshots import DEFINITION, is_package
from . import syntax
from .code import Code, of_function
from .scope import Scope
from .syntax import Function, is_constructor, root

_MOST_PASSES, _MOST_PATHS = 8, 32
_PASSES_ON = {"zip", "enumerate", "list", "tuple", "iter", "next", "reversed", "getattr", "vars"}


def _shortened(paths: set[str]) -> set[str]:
    """Methods of one name that call each other would give a path for each chain of calls."""
    length = 4 if len(paths) <= _MOST_PATHS else 2
    return {".".join(path.split(".")[:length]) for path in paths}


class Tracer:
    def __init__(self, scope: Scope) -> None:
        self.scope, self._assigned = scope, dict[Code, dict[str, list[str]]]()

    def through(self, own: Callable[[Code], Iterable[str]], is_deep: bool = False) -> set[str]:
        """What `own` finds in the statement and the functions it calls, as the notebook names it.

        With `is_deep`, that is also followed into new objects, and past `*` and `**`.
        """
        shared: set[str] = set()
        # Where functions call in circles, each pass adds to this until one finds nothing new.
        known: dict[Function, set[str]] = {}
        begun, ended, circular = set[Function](), set[Function](), set[Function]()

        def of(function: Function) -> set[str]:
            if function not in begun:
                begun.add(function)
                known[function] = within(of_function(function))
                ended.add(function)
            circular.update({function} - ended)
            return known.get(function, set())

        def within(code: Code) -> set[str]:
            found, outer = set(own(code)), set[str]()
            for call in code.calls:
                callees = self.scope.callees(call) or self._choices(call)
                for function in filter(of, callees or self._callbacks(call)):
                    inner = of_function(function)
                    given = dict(self.scope.bound(call, function)) if callees else {}
                    for path in _shortened(of(function)) if function in circular else of(function):
                        if is_deep and callees:
                            outer.update(self._indirectly(code, call, function, given, path))
                        if root(path) in given:
                            start = syntax.dotted(given[root(path)])
                            rest = path[len(root(path)) :]
                            outer.update(
                                [start + rest] if start else self.origins(given[root(path)])
                            )
                        elif is_deep and not callees and root(path) in syntax.parameters(function):
                            # A library calls it back with parts of whatever it was given.
                            outer.update(self._gone_through(call))
                        elif root(path) in inner.binds or self._is_global(inner, root(path)):
                            (found if function in code.functions else shared).add(path)
            return found.union(*(self.sources(code, each) for each in outer))

        for _ in range(_MOST_PASSES):
            before, found = {k: len(v) for k, v in known.items()}, within(self.scope.code)
            if not circular or before == {k: len(v) for k, v in known.items()}:
                break
            begun.clear()
            ended.clear()
        return found | shared

    def origins(self, node: ast.AST) -> list[str]:
        """The paths whose values an expression may be a part of."""
        if isinstance(node, ast.Tuple | ast.List):
            return [path for each in node.elts for path in self.origins(each)]
        if isinstance(node, ast.IfExp):
            return self.origins(node.body) + self.origins(node.orelse)
        if path := syntax.dotted(node):
            return [path]
        if isinstance(node, ast.Call):
            if syntax.callee(node) in _PASSES_ON or syntax.callee(node) == "tqdm":
                return [path for each in node.args for path in self.origins(each)]
            is_method = isinstance(node.func, ast.Attribute) and not self.scope.module_of(node)
            return self.origins(getattr(node.func, "value", node)) if is_method else []
        inner = isinstance(node, ast.Attribute | ast.Subscript | ast.Starred)
        return self.origins(getattr(node, "value", node)) if inner else []

    def sources(self, code: Code, path: str) -> Iterator[str]:
        """The path, and those that its first name was taken from within the code."""
        yield path
        if code not in self._assigned:
            self._assigned[code] = self._assignments(code)
        pending, seen = [root(path)], {root(path)}
        for name in pending:
            yield from (origins := self._assigned[code].get(name, ()))
            pending += (new := [each for each in map(root, origins) if each not in seen])
            seen.update(new)

    def _assignments(self, code: Code) -> dict[str, list[str]]:
        """For each name that the code assigns, the paths that its values may be parts of."""
        found: dict[str, list[str]] = {}
        for node in ast.walk(code.node):
            value = getattr(node, "iter", None) or getattr(node, "value", None)
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
            names = {n for each in targets for n, _ in syntax.unpacked(each, None)}
            for name in names if value and not isinstance(node, ast.AugAssign) else ():
                find = self._gone_through if hasattr(node, "iter") else self.origins
                found.setdefault(name, []).extend(find(value))  # type: ignore[arg-type]
        return found

    def _gone_through(self, node: ast.AST) -> list[str]:
        """The paths whose parts a loop over an expression may meet: all that it names, in any way."""
        if path := syntax.dotted(node):
            return [path]
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            if syntax.callee(node) in ("range", "len"):
                return []
            is_method = isinstance(node.func, ast.Attribute) and not self.scope.module_of(node)
            parts = [*node.args, *([getattr(node.func, "value", node)] if is_method else [])]
        elif isinstance(node, ast.Subscript):
            parts = [node.value]
        elif hasattr(node, "generators"):
            parts = [each.iter for each in node.generators] + parts[:1]
        return [path for each in parts for path in self._gone_through(each)]

    def _indirectly(
        self, code: Code, call: ast.Call, function: Function, given: dict[str, ast.expr], path: str
    ) -> list[str]:
        """What a function's own path may lead into, other than the argument of that name."""
        name, parameters = root(path), syntax.parameters(function)
        attribute = root(path.partition(".")[2])
        if name not in parameters:
            return []
        if is_constructor(function) and name == parameters[0]:
            return self._kept_as(call, attribute)
        if name in given:
            holder = syntax.dotted(given[name])
            lines = (line for line in ast.walk(code.node) if holder)
            values = (v for line in lines for t, v in syntax.assignments(line) if t == holder)
            makers = (each for each in (given[name], *values) if isinstance(each, ast.Call))
            return [each for maker in makers for each in self._kept_as(maker, attribute)]
        is_spread = any(type(each) is ast.Starred for each in call.args)
        is_spread |= any(not each.arg for each in call.keywords)
        is_named = is_constructor(function) or syntax.callee(call) == getattr(function, "name", "")
        default = syntax.defaults(function).get(name)
        if default and is_named and not is_spread:
            return [] if isinstance(default, ast.Constant) else [syntax.base(call)]
        return [each.id for each in ast.walk(call) if isinstance(each, ast.Name)]

    def _kept_as(self, call: ast.Call, attribute: str) -> list[str]:
        """What a new object of the notebook's has as that attribute: an argument, or its class's."""
        makers = list(filter(is_constructor, self.scope.callees(call))) if attribute else []
        found = []
        for maker in makers:
            given = dict(self.scope.bound(call, maker))
            for target, value in (p for n in ast.walk(maker) for p in syntax.assignments(n)):
                if value and target.partition(".")[2] == attribute:
                    arguments = (given[root(p)] for p in self.origins(value) if root(p) in given)
                    found += [path for each in arguments for path in self.origins(each)]
        is_the_classes = makers and attribute in self.scope.snapshot(syntax.base(call)).fields
        return [*found, syntax.base(call)] if is_the_classes else found

    def _choices(self, call: ast.Call) -> list[Function]:
        """The notebook's functions that are kept in its tables, if the call may be of one of those."""
        scope = self.scope
        tables = scope.bindings if scope.functions and self._is_chosen(call) else ()
        held = (f for n in tables if scope.snapshot(n).kind != DEFINITION for f in scope.held(n))
        return [each for each in dict.fromkeys(held) if each not in scope.definitions.classes]

    def _is_chosen(self, call: ast.Call) -> bool:
        """Whether it calls a function's or a loop's own variable, as `f(x) for f in steps` does."""
        name = getattr(call.func, "id", "")
        return bool(name and not (self.scope.snapshot(name).kind or hasattr(builtins, name)))

    def _callbacks(self, call: ast.Call) -> list[Function]:
        """The notebook's functions that a library is given to call."""
        found: list[Function] = []
        for each in syntax.arguments(call):
            if isinstance(each, ast.Lambda):
                found.append(each)
            elif isinstance(each, ast.Name) and self.scope.snapshot(each.id).kind == DEFINITION:
                found += [f for f in self.scope.held(each.id) if getattr(f, "name", "") == each.id]
        return found

    def _is_global(self, function: Code, name: str) -> bool:
        return is_package(name) or any(root(path) == name for path in function.reads)
