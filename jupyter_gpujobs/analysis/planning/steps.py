"""A statement that a job may run, with the edits that a sweep makes to it."""

import ast
import copy
import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..instructions import SET
from ..observing.statements import Statement
from ..reading import syntax
from ..reading.code import Code
from ..reading.syntax import Function, Source


class PlanError(Exception):
    """A job cannot be made to give what the notebook would."""


class Level(enum.IntEnum):
    """How far a job's value is from the one that was recorded."""

    SAME = 0
    EQUAL = 1  # but another object, so that whatever holds it must be made again too
    REMADE = 2  # by code that may not give the same twice, so whatever came from it must be too
    DIFFERS = 3


@dataclass(eq=False)
class Step:
    source: Source
    code: Code
    statement: Statement | None = None  # None in the sweep's cell, and for one that sets an axis
    level: Level = Level.SAME  # that its edits give what it makes
    sets: tuple[str, str] | None = None  # the axis that it only sets, and where
    is_optional: bool = False  # some configs lack that axis
    functions: tuple[Function, ...] = ()  # the notebook's, among that axis's values
    is_redrawn: bool = False  # for each replicate
    keys: set[str] = field(default_factory=set)  # the axes that its edits use
    edits: dict[ast.AST, Callable[[Any], Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, statement: Statement) -> "Step":
        return cls(statement.source, statement.code, statement)

    @property
    def node(self) -> ast.stmt:
        assert isinstance(self.code.node, ast.stmt)
        return self.code.node

    def quote(self) -> str:
        return self.source.quote(self.node)

    def edit(self, node: ast.AST, change: Callable[[Any], Any]) -> None:
        """Have `change` turn a copy of that node into a node, or a statement into several."""
        earlier = self.edits.get(node, lambda same: same)
        self.edits[node] = lambda new: change(earlier(new))

    def add_after(self, node: ast.stmt, text: str) -> None:
        added = syntax.statement(text, node)
        self.edit(node, lambda new: [*(new if isinstance(new, list) else [new]), added])

    def add_before(self, node: ast.stmt, text: str) -> None:
        added = syntax.statement(text, node)
        self.edit(node, lambda new: [added, *(new if isinstance(new, list) else [new])])

    def edited(self) -> list[ast.stmt]:
        if not self.edits:
            return [self.node]
        new = self.copy(self.node)
        return [ast.fix_missing_locations(each) for each in (new if type(new) is list else [new])]

    def copy(self, node: Any) -> Any:
        """A copy of any tree, with the edits made."""
        if isinstance(node, list):
            copies = [self.copy(each) for each in node]
            return [one for each in copies for one in (each if type(each) is list else [each])]
        if not isinstance(node, ast.AST):
            return node
        new = copy.copy(node)
        for name, value in ast.iter_fields(node):
            setattr(new, name, self.copy(value))
        return self.edits[node](new) if node in self.edits else new


def set_call(key: str, path: str, must_exist: bool = True) -> str:
    return f"{SET}({key!r}, {must_exist}{f', {path!r}' * (path != key)})"
