"""What a statement reaches, given what the notebook's names stand for at that point."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...store.patterns import ANY
from ..snapshots import DEFINITION, MODULE, Snapshot, name_of
from . import syntax
from .code import Code, Definitions, of_function
from .syntax import Function, root

_NOTHING = Snapshot()


class Binding(NamedTuple):
    """What is known of a name's value."""

    snapshot: Snapshot = _NOTHING
    functions: tuple[Function, ...] = ()  # that it may hold, beyond those in the snapshot


_UNKNOWN = Binding()


class Scope:
    """One statement, with the functions that it may call and the paths that all of them read."""

    def __init__(
        self, code: Code, look: Callable[[str], Binding | None], definitions: Definitions
    ) -> None:
        self.code, self.definitions = code, definitions
        self.bindings: dict[str, Binding] = {}  # of the names that it reads
        self.paths: dict[str, None] = {}  # whole names, or the fields of settings
        self.functions: dict[Function, None] = {}
        self.packages: set[str] = set()
        self.queried: set[str] = set()  # the names that it reads through a variable's text
        self.looks_up = code.looks_up
        self._look = look
        self._opened: set[str] = set()
        self._follow(code, frozenset())
        for function in () if code.only_defines else code.functions:
            self._enter(function, code.sure if syntax.blocks(code.node) else frozenset())
        for name in code.holders:
            self._bind(name)
        if code.binds_unnamed and code.runs_script:
            self.packages |= definitions.imported_by({ANY})
        self.indirect = definitions.imported_by(self.packages) - self.packages
        self.packages |= self.indirect

    def freeze(self, more: dict[str, Binding] | None = None) -> None:
        """Go by the values that it has met so far, and `more`, whatever becomes of their names."""
        self._look = (more or {}).get

    def stands_for(self, look: Callable[[str], Binding | None]) -> bool:
        """Whether it would come out the same with those values."""
        names = (*self.bindings, *map(root, self.paths), *self.code.holders)
        return all(look(name) == self.bindings.get(name) for name in names)

    def _bind(self, name: str) -> Binding | None:
        if found := self.binding(name):
            self.bindings[name] = found
            self.packages |= {root(found.snapshot.home)} - {""}
        return found

    def _enter(self, function: Function, known: frozenset[str]) -> None:
        if function not in self.functions:
            self.functions[function] = None
            self.looks_up |= of_function(function).looks_up
            self._follow(of_function(function), known)

    def _follow(self, code: Code, known: frozenset[str]) -> None:
        self.packages |= code.imports
        self.queried |= (queried := self._queried(code)).keys()
        for path, assigned in (code.reads | queried).items():
            if root(path) in known:
                continue
            if not (found := self._bind(root(path))):
                self.paths[root(path)] = None
                continue
            for each in self._passed_on(code, path, 4) if found.snapshot.fields else [path]:
                self.paths[narrow := self._narrow(each, found.snapshot)] = None
                if "." not in narrow and narrow not in self._opened:
                    self._opened.add(narrow)
                    self.packages |= found.snapshot.packages
                    for function in self.held(narrow):
                        self._enter(function, known | assigned)

    def _queried(self, code: Code) -> dict[str, frozenset[str]]:
        """The names after `@` in a variable that a DataFrame's query is given."""
        calls = (call for call in code.calls if syntax.callee(call) in ("query", "eval"))
        texts = (v for c in calls for a in c.args for v in self.snapshot(syntax.dotted(a)).atom)
        return {name: frozenset() for text in texts for name in re.findall(r"@(\w+)", str(text))}

    @staticmethod
    def _narrow(path: str, snapshot: Snapshot) -> str:
        while "." in path and path.partition(".")[2] not in snapshot.fields:
            path = path.rpartition(".")[0]
        return path

    def _passed_on(self, code: Code, path: str, depth: int) -> list[str]:
        """The parts of a path that are read, if it is only handed to the notebook's functions."""
        takers = [
            (functions[0], parameter)
            for call in code.calls
            if isinstance(call.func, ast.Name) and len(functions := self.held(call.func.id)) == 1
            if functions[0] not in self.definitions.classes
            for parameter, value in self.bound(call, functions[0])
            if syntax.dotted(value) == path
        ]
        if not depth or len(takers) != code.mentions.get(path, -1):
            return [path]
        return [
            path + each[len(parameter) :]
            for function, parameter in takers
            for inner in [of_function(function)]
            for mention in [*inner.mentions, *inner.stores]
            if root(mention) == parameter
            for each in self._passed_on(inner, mention, depth - 1)
        ]

    @property
    def names(self) -> set[str]:
        """All that it can reach, with packages under their names in the record."""
        return {*self.bindings, *map(name_of, self.packages)}

    def binding(self, name: str) -> Binding | None:
        return self.bindings.get(name) or self._look(name)

    def snapshot(self, name: str) -> Snapshot:
        return (self.binding(name) or _UNKNOWN).snapshot

    def held(self, name: str) -> list[Function]:
        """The notebook's functions in the value of that name."""
        found = self.binding(name) or _UNKNOWN
        codes = sorted(found.snapshot.code, key=lambda code: (code.co_name, code.co_firstlineno))
        return [*(f for code in codes for f in self.definitions.of(code)), *found.functions]

    def module_of(self, call: ast.Call) -> str:
        """The dotted name of what is called, from its module, if it was imported."""
        path = syntax.dotted(call.func)
        found = self.snapshot(name := root(path))
        if found.kind == MODULE:
            return found.home + path[len(name) :]
        return f"{found.home}.{path}" if found.home else ""

    def callees(self, call: ast.Call) -> list[Function]:
        """The notebook's functions that a call may run. None for a library's."""
        name, classes = syntax.callee(call), self.definitions.classes
        if not self.functions or self.module_of(call):
            return []
        if isinstance(call.func, ast.Subscript):  # one of a table of functions
            return [f for f in self.held(root(syntax.base(call))) if f not in classes]
        if not isinstance(call.func, ast.Name):
            return [f for f in self.functions if f in classes and getattr(f, "name", "") == name]
        held = self.held(name)
        named = [f for f in held or self.functions if getattr(f, "name", "") == name]
        if named or not any(f in classes for f in held):
            return named or held
        is_class = self.snapshot(name).kind == DEFINITION
        wanted = syntax.CONSTRUCTORS if is_class else ("__call__", "forward")
        found = [f for f in held if getattr(f, "name", "") in wanted]
        return [f for f in found if classes.get(f) == name] or found

    def bound(
        self, call: ast.Call, function: Function, is_method: bool = False
    ) -> Iterator[tuple[str, ast.expr]]:
        """Each of the function's parameters that the call gives a value, with that value."""
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        decorators = map(syntax.dotted, getattr(function, "decorator_list", ()))
        is_method = is_method or function in self.definitions.classes
        if is_method and "staticmethod" not in decorators and names:
            is_made = getattr(function, "name", "") in syntax.CONSTRUCTORS
            if not is_made:
                yield names[0], getattr(call.func, "value", call.func)
            names = names[1:]
        for name, value in zip(names, call.args, strict=False):
            if isinstance(value, ast.Starred):
                break
            yield name, value
        own = syntax.parameters(function)
        yield from (
            (each.arg, each.value) for each in call.keywords if each.arg in own and each.arg
        )

    def called(self, more: Iterable[Function] = ()) -> list[Code]:
        """The statement, those functions, and the notebook's that they call by name, directly or not."""
        found = [self.code, *map(of_function, more)]
        for code in found if self.functions else ():
            inner = [f for call in code.calls for f in self.callees(call)]
            inner += [] if code is self.code and code.only_defines else code.functions
            found += [each for each in map(of_function, dict.fromkeys(inner)) if each not in found]
        return found
