"""Compiling statements into something that a job can call, and that ships the globals it needs."""

import ast
from types import CodeType, FunctionType

from ..analysis.modules.origins import shell
from ..analysis.reading import bytecode
from ..analysis.reading.code import Code, of_function
from ..analysis.reading.syntax import root
from ..shipping.definitions.loading import main_namespace
from ..shipping.modules import scripts
from ..worker.cell import Cell


def compile_cell(statements: list[ast.stmt], filename: str, result: ast.expr | None = None) -> Cell:
    """`result` is an expression to end with."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | shell().compile.flags
    last = ast.Expression(result or ast.parse("None", mode="eval").body)
    codes = (
        compile(ast.Module(statements, []), filename, "exec", flags, dont_inherit=True),
        compile(last, filename, "eval", flags, dont_inherit=True),
    )
    needed = _needed([*statements, ast.Expr(last.body)])
    functions = [FunctionType(code, main_namespace()) for code in codes]
    for function, code in zip(functions, codes, strict=True):
        reads = (bytecode.code_info(code).globals & needed) | bytecode.names_in_text(code)
        vars(function)[bytecode.READS] = sorted(reads | read_by_scripts(code))
    return Cell(*functions)


def also_reads(cell: Cell, names: set[str]) -> None:
    reads = vars(cell._gpujobs_body)
    reads[bytecode.READS] = sorted(names.union(reads[bytecode.READS]))


def _needed(statements: list[ast.stmt]) -> set[str]:
    """What may be read before it is assigned, so that `model = Net()` ships no `model`."""
    needed, assigned = set[str](), set[str]()
    for code in map(Code, statements):
        paths = [
            *code.reads,
            *code.holders,
            *(p for f in code.functions for p in of_function(f).reads),
        ]
        needed |= set(map(root, paths)) - assigned
        assigned |= code.sure
    return needed


def read_by_scripts(code: CodeType) -> set[str]:
    """The notebook's variables that a script under `%run -i` may read."""
    found = bytecode.code_info(code)
    if "run_line_magic" not in found.names or not any(s.startswith("-i ") for s in found.strings):
        return set()
    return {name for each in scripts.find([found], ()).code_info() for name in each.globals}
