"""What a sweep's own cell, or a launched function, needs of the notebook."""

import ast
from collections.abc import Iterable

from ..reading import syntax
from ..reading.code import Code, Definitions
from ..reading.effects import Effects
from ..reading.scope import Binding, Scope
from ..reading.syntax import Function, root
from ..snapshots import DEFINITION, MODULE, Snapshot, name_of
from .flow import Flow
from .steps import Step


class Body:
    """Follows the cell's statements from where the notebook leaves its names."""

    def __init__(
        self, flow: Flow, steps: list[Step], definitions: Definitions, more: Iterable[str] = ()
    ) -> None:
        """`more` are names that it needs, though its statements do not show it."""
        self.effects: dict[Step, Effects] = {}
        self.needs: set[str] = set()  # the notebook's names and packages
        self.binds: set[str] = set()  # surely or not
        self.functions: dict[Function, None] = {}
        self._flow, self._definitions = flow, definitions
        self._own: dict[str, Binding] = {}
        self._sure: set[str] = set()
        names = [ast.Name(name, ast.Load()) for name in sorted(more)]
        self._follow(Code(ast.Expr(ast.Tuple([*names], ast.Load()))))
        for step in steps:
            self.effects[step] = Effects(scope := self._follow(step.code))
            self._bind(step, scope)
        # A function that it only defines may be returned, or called by its name in a text.
        for function in [
            f for step in steps for f in step.code.functions if f not in self.functions
        ]:
            self._follow(Code(function, as_function=True))

    @property
    def replaces(self) -> set[str]:
        """The names that it assigns before anything reads them."""
        return self._sure - self.needs

    def _look(self, name: str) -> Binding | None:
        return self._own.get(name) or self._flow.binding(name)

    def _follow(self, code: Code) -> Scope:
        scope = Scope(code, self._look, self._definitions)
        self.needs |= {*map(root, scope.paths), *code.holders} - self._sure
        self.needs |= set(map(name_of, scope.packages))
        self.functions |= scope.functions
        scope.freeze(self._imports(code))
        return scope

    def _imports(self, code: Code) -> dict[str, Binding]:
        """What the names that a statement imports stand for, going by its text."""
        nodes = syntax.flattened([code.node]) if isinstance(code.node, ast.stmt) else ()
        pairs = (
            p for node in nodes if isinstance(node, syntax.IMPORTS) for p in syntax.imports(node)
        )
        return {name: Binding(Snapshot(kind=MODULE, home=home)) for name, home in pairs}

    def _bind(self, step: Step, scope: Scope) -> None:
        code, imported = step.code, self._imports(step.code)
        is_definition = isinstance(code.node, syntax.DEFINITIONS)
        held = tuple(
            code.functions
            if code.only_defines and is_definition
            else (*scope.functions, *code.functions)
        )
        if isinstance(code.node, ast.ClassDef):
            held += tuple(scope.functions)
        for name in code.binds:
            old = None if name in code.sure else self._look(name)
            snapshot = (
                Snapshot(kind=DEFINITION) if is_definition else old.snapshot if old else Snapshot()
            )
            self._own[name] = imported.get(name) or Binding(
                snapshot, (*(old.functions if old else ()), *held)
            )
        self.binds |= set().union(*(each.binds for each in self.effects[step].called))
        self._sure |= code.sure
