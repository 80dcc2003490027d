"""Parsing and compiling the body of a magic's cell."""

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from IPython.core.error import UsageError

from ..analysis.reading import syntax
from ..analysis.reading.syntax import Source
from ..client.compiling import compile_cell
from ..worker.cell import Cell
from .recording import untimed

_TIMED = re.compile(r"\s*%%time[ \t]*\n")


@dataclass
class ParsedCell:
    source: Source
    statements: list[ast.stmt]

    def compile(self, statements: list[ast.stmt] | None = None) -> Cell:
        """Compile it, or those statements in place of its own."""
        body, result = list(self.statements if statements is None else statements), None
        last = self.statements[-1] if self.statements else None
        is_last = isinstance(last, ast.Expr) and _place(body[-1]) == _place(last)
        end = body[-1] if is_last else None
        if isinstance(end, ast.Expr) and not _is_silenced(self.source.text, end):
            body, result = body[:-1], end.value
        with _explaining_syntax():
            return compile_cell(body, self.source.filename, result)


def _place(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def parse_cell(body: str, shell: Any, magic: str, label: str) -> ParsedCell:
    if not body.strip():
        raise UsageError(f"The cell is empty. Write the job's code below the %%{magic} line.")
    if flags := re.match(r"\s*(--[a-z][\w-]*)(?: +[\w$\"']|=|\s*\n\s*\w)", body):
        raise UsageError(f"{flags[1]} belongs on the %%{magic} line. Keep all of that on one line.")
    raw, timed = f"%%{magic}\n{body}", _TIMED.match(body)
    body = "\n" * timed[0].count("\n") + body[timed.end() :] if timed else body
    with _explaining_syntax():
        # Blank lines stand for the magic's own and for those that IPython dropped, so that line
        # numbers are the ones that the user sees.
        text = "\n" * (1 + re.match(r"\s*", body)[0].count("\n")) + shell.transform_cell(body)  # type: ignore[index]
        filename = shell.compile.cache(text, cell_number(shell), raw_code=raw)
        statements = [untimed(node, shell) for node in ast.parse(text, filename).body]
    for node in (node for each in statements for node in ast.walk(each)):
        _refuse_magic(node)
    parsed = ParsedCell(Source(label, text, filename), statements or [ast.parse("pass").body[0]])
    parsed.compile()
    return parsed


@contextlib.contextmanager
def _explaining_syntax() -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        text = f": {error.text.strip()}" if error.text else ""
        raise UsageError(
            f"{type(error).__name__} on line {error.lineno} of the cell: {error.msg}{text}"
        ) from None


def _is_silenced(source: str, last: ast.stmt) -> bool:
    """Whether a semicolon follows the last statement, outside any comment."""
    line = source.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def cell_number(shell: Any) -> int:
    """The running cell's number, from the history, since IPython's releases count differently."""
    return max(1, len(shell.history_manager.input_hist_raw) - 1)


def _refuse_magic(node: ast.AST) -> None:
    if isinstance(node, ast.Call) and (found := syntax.magic(node)):
        name, line, cell = found
        if name not in syntax.HARMLESS_MAGICS and (problem := _problem_with(name, line)):
            raise UsageError(f"{'%%' if cell else '%'}{name} on line {node.lineno} {problem}")


def _problem_with(magic: str, line: str) -> str:
    if magic == "run":
        is_plain = re.match(r"(-i\s+)?(-m\s+)?[^-\s]", line) and not re.match(r"\S+\.ipy", line)
        return "" if is_plain else "can run a .py file, with -i or -m and no other flag, in a job."
    if magic in ("time", "timeit"):
        return "is not needed: each job is timed, as job.duration. Remove it, and keep the code."
    if magic == "capture":
        return "is not needed: each job's output is captured, as job.log. Remove it."
    return (
        "needs the notebook's kernel, and a job has none. Move it to another cell; !command and "
        "%run lines do work in a job."
    )
