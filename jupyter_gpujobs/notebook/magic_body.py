"""Compiling the body of a magic's cell, and finding what it needs from the notebook."""

import ast
import contextlib
import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from IPython.core.error import UsageError

from ..shipping import bytecode, scripts
from ..shipping.shell import HARMLESS_MAGICS
from ..worker.cell import Cell


@dataclass
class ParsedCell:
    shell: Any
    filename: str
    source: str
    statements: list[ast.stmt]

    def compile(self, statements: list[ast.stmt] | None = None) -> Cell:
        """Compile it, or those statements in place of its own."""
        body = list(self.statements if statements is None else statements)
        last = self.statements[-1] if self.statements else None
        result = ast.parse("None", mode="eval").body
        is_last = isinstance(last, ast.Expr) and getattr(body[-1], "value", None) is last.value
        if isinstance(last, ast.Expr) and is_last and not _is_silenced(self.source, last):
            result, body = last.value, body[:-1]
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | self.shell.compile.flags
        with _explaining_syntax():
            codes = (
                compile(ast.Module(body, []), self.filename, "exec", flags, dont_inherit=True),
                compile(ast.Expression(result), self.filename, "eval", flags, dont_inherit=True),
            )
        needed: set[str] = set()
        _scan(self.statements, set(), needed)
        functions = [FunctionType(code, self.shell.user_ns) for code in codes]
        for function, code in zip(functions, codes, strict=True):
            reads = (bytecode.code_info(code).globals & needed) | bytecode.names_in_text(code)
            vars(function)[bytecode.READS] = sorted(reads | _read_by_scripts(code))
        return Cell(*functions)


def parse_cell(body: str, shell: Any, magic: str = "gpu_sweep", number: int = 0) -> ParsedCell:
    if not body.strip():
        raise UsageError(f"The cell is empty. Write the job's code below the %%{magic} line.")
    with _explaining_syntax():
        source = shell.transform_cell(body)
        # Blank lines stand for the magic's own and for those that IPython dropped, so that line
        # numbers are the ones that the user sees.
        source = "\n" * (1 + re.match(r"\s*", body)[0].count("\n")) + source  # type: ignore[index]
        raw = f"%%{magic}\n{body}"
        filename = shell.compile.cache(source, number or cell_number(shell), raw_code=raw)
        tree = ast.parse(source, filename)
    _refuse_magics(tree)
    return ParsedCell(shell, filename, source, tree.body)


@contextlib.contextmanager
def _explaining_syntax() -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        text = f": {error.text.strip()}" if error.text else ""
        raise UsageError(
            f"{type(error).__name__} on line {error.lineno} of the cell: {error.msg}{text}"
        ) from None


def _read_by_scripts(code: CodeType) -> set[str]:
    """The notebook's variables that a script under `%run -i` may read."""
    found = bytecode.code_info(code)
    if "run_line_magic" not in found.names or not any(s.startswith("-i ") for s in found.strings):
        return set()
    return {name for each in scripts.find([found], ()).code_info() for name in each.globals}


def _is_silenced(source: str, last: ast.stmt) -> bool:
    """Whether a semicolon follows the last statement, outside any comment."""
    line = source.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def cell_number(shell: Any) -> int:
    """The running cell's number, from the history, since IPython's releases count differently."""
    return max(1, len(shell.history_manager.input_hist_raw) - 1)


def _refuse_magics(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        match node:
            case ast.Call(
                func=ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                args=[ast.Constant(value=str(name)), ast.Constant(value=str(line)), *rest],
            ) if name not in HARMLESS_MAGICS:
                magic = f"{'%%' if rest else '%'}{name} on line {node.lineno}"
                if problem := _problem_with(name, line):
                    raise UsageError(f"{magic} {problem}")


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


def read_at_once(statements: list[ast.stmt]) -> set[str]:
    """The notebook's names that running these statements reads, leaving out the functions' bodies."""
    copies, needed = copy.deepcopy(statements), set[str]()
    for node in (node for each in copies for node in ast.walk(each)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = []
        elif isinstance(node, ast.Lambda):
            node.body = ast.Constant(None)
    _scan(copies, set(), needed)
    return needed


def variables_of(statements: Iterable[ast.AST]) -> set[str]:
    """What the statements assign or define, other than by import or as a loop's variable."""
    found: set[str] = set()
    for node in statements:
        if isinstance(node, ast.AugAssign):
            found |= _assigned_by(node.target)
        elif not isinstance(node, ast.Import | ast.ImportFrom):
            found |= _assigned_by(node)
        if isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try | ast.ExceptHandler):
            inner = ast.iter_child_nodes(node)
            found |= variables_of(n for n in inner if isinstance(n, ast.stmt | ast.ExceptHandler))
    return found


def _scan(statements: Iterable[ast.AST], assigned: set[str], needed: set[str]) -> set[str]:
    """Add to `needed` what may be read before it is assigned. Returns what is then sure to be.

    Without this, `model = Net()` would ship the notebook's own `model` for nothing.
    """
    assigned = set(assigned)
    for node in statements:
        if isinstance(node, ast.For | ast.AsyncFor):
            # The notebook's old value of a loop's own variable is never what is meant.
            after = _scan([node.iter, node.target, *node.body], assigned, needed)
            loops = [each for each in ast.walk(node) if isinstance(each, ast.For | ast.AsyncFor)]
            assigned |= after & {name for loop in loops for name in _assigned_by(loop.target)}
            _scan(node.orelse, assigned, needed)
        elif isinstance(node, ast.If | ast.While):
            _scan([node.test], assigned, needed)
            assigned = _scan(node.body, assigned, needed) & _scan(node.orelse, assigned, needed)
        elif isinstance(node, ast.With | ast.AsyncWith):
            parts = [p for item in node.items for p in (item.context_expr, item.optional_vars) if p]
            assigned = _scan(parts, assigned, needed)
            _scan(node.body, assigned, needed)  # a context manager may swallow an exception
        elif isinstance(node, ast.Try):
            for block in ([*node.body, *node.orelse], node.handlers, node.finalbody):
                _scan(block, assigned, needed)
        else:
            names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
            updated = [each.target for each in ast.walk(node) if isinstance(each, ast.AugAssign)]
            reads = [n for n in names if not isinstance(n.ctx, ast.Store) or n in updated]
            needed |= {name.id for name in reads} - assigned
            assigned |= _assigned_by(node)
    return assigned


def _assigned_by(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(ctx=ast.Store()):
            return {node.id}
        case ast.Assign(targets=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            return {name for part in parts for name in _assigned_by(part)}
        case ast.AnnAssign(value=ast.expr()):
            return _assigned_by(node.target)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    return set()
