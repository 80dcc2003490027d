"""The files that the notebook saves and reads, and whether they are as Run All would have them."""

import ast
import fnmatch
import itertools
import os

from ...store.patterns import is_inside
from ..observing.record import Record
from ..observing.statements import Statement
from ..reading import files, syntax
from ..reading.code import Code
from ..reading.effects import Effects


class Saved:
    def __init__(self, record: Record) -> None:
        self.differing: dict[str, str] = {}  # with a cause, unless each job saves it again
        self.overwritten: dict[str, str] = {}  # by a later statement, with a cause
        self._last = {path: each for each in record.statements for path in each.written}
        self.above: set[Statement] = set()  # those that have been passed

    @property
    def stale(self) -> dict[str, str]:
        """The files that no job may read, each with the cause."""
        return {path: cause for path, cause in (self.overwritten | self.differing).items() if cause}

    def note(self, statement: Statement, effects: Effects, differs: bool) -> None:
        self.above.add(statement)
        may_save = differs and statement.named and not (statement.written or statement.run.is_setup)
        for path in _destinations(effects) if may_save else ():
            self.differing[path] = (
                f"{statement.quote()} may save for a swept value, and a save does not run again"
            )
        for path in statement.written:
            self.forget(path)
            if statement.run.is_setup:
                self.differing |= {path: ""} if differs else {}
            elif differs:
                self.differing[path] = (
                    f"{statement.quote()} saved from a value that differs in a job, and a save does "
                    "not run again"
                )
            elif (last := self._last[path]) is not statement:
                self.overwritten[path] = (
                    f"{last.quote()} has overwritten since a cell above saved it"
                )

    def forget(self, path: str) -> None:
        self.differing.pop(path, None)
        self.overwritten.pop(path, None)

    def edited(self, statement: Statement, effects: Effects, changed: list[str]) -> str:
        """One of those files that the statement has read, unless a cell below it has changed that."""
        for path in changed:
            last = self._last.get(path, statement)
            if last.serial <= statement.serial or last in self.above:
                loads = (c for c in effects.calls if not effects.writes(c))
                if any(files.is_read_by(call) or effects.is_of_modules(call) for call in loads):
                    return path
        return ""

    def may_reach(self, statement: Statement, effects: Effects) -> bool:
        """Whether a statement may read a file that differs. If so it runs again, and the job sees."""
        if not self.differing:
            return False
        pairs = itertools.product(self.differing, read_by(statement))
        return any(is_among(*pair) for pair in pairs) or any(
            _reads_unnamed(call, effects) for call in effects.calls
        )


def is_among(path: str, name: str) -> bool:
    """Whether a file or a folder is among those that a name, or a pattern, leads to."""
    is_matched = fnmatch.fnmatch(path, name) or path == os.path.dirname(name)
    return is_inside(path, name) or ("*" in name and is_matched)


def _destinations(effects: Effects) -> list[str]:
    """The files and folders that a statement's saves name."""
    saves = [call for call in effects.calls if effects.saves(call)]
    named = files.named(effects.scope, [Code(ast.Expr(call)) for call in saves])
    return [each for each in named if os.path.splitext(each)[1] or os.path.exists(each)]


def read_by(statement: Statement) -> set[str]:
    """The files and folders that it names, and did not write."""
    modules = (os.path.abspath(f"{name}.py") for name in statement.code.imports)
    return {*statement.named, *modules} - statement.written


def _reads_unnamed(call: ast.Call, effects: Effects) -> bool:
    if effects.writes(call) or effects.scope.callees(call):
        return False
    first = call.args[0] if call.args else None
    is_named = isinstance(first, ast.Constant) or effects.scope.snapshot(syntax.dotted(first)).atom
    is_pattern = "glob" in syntax.callee(call)
    return effects.is_local(call) or (files.is_read_by(call) and (is_pattern or not is_named))
