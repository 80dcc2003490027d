"""What the notebook's cells, or the script, have done: read from their text."""

import ast
import contextlib
import functools
import sys
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...system import split_words
from ..definitions.loading import main_namespace
from ..modules.places import ATTRIBUTE, ITEM, Step

MUTATORS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse"}
    | {"update", "setdefault", "add", "discard"}
)
_RUNNING_MAGICS = ("time", "timeit", "capture", "prun")  # these run their text in the notebook


class Target(NamedTuple):
    """An expression such as `kit.options["rate"]`."""

    name: str
    path: tuple[Step, ...]


@dataclass
class Block:
    """What one cell, or one function in it, does."""

    assigned: list[Target] = field(default_factory=list)  # or deleted
    edited: list[Target] = field(default_factory=list)  # in a way that the text does not spell out
    mutated: list[Target] = field(default_factory=list)  # if it is a container: by `append`, say
    passed: list[Target] = field(default_factory=list)  # to a call, or as its receiver
    aliased: list[Target] = field(default_factory=list)  # given a name
    commands: list[Target] = field(default_factory=list)  # called, with the result ignored
    through_parameters: list[Target] = field(default_factory=list)  # assigned, on a local name
    called: set[str] = field(default_factory=set)
    bound: set[str] = field(default_factory=set)
    imports: list[tuple[str, str]] = field(default_factory=list)  # what, and the name it gets
    scripts: list[str] = field(default_factory=list)  # given to %run
    mentions: Counter[str] = field(default_factory=Counter)
    functions: list[tuple[str, "Block"]] = field(default_factory=list)


class Entry(NamedTuple):
    cell: int  # 0 in a script
    block: Block


def shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def _cells() -> list[str]:
    return list(shell().history_manager.input_hist_parsed) if shell() else []


def current_cell() -> int:
    return len(shell().history_manager.input_hist_parsed) - 1 if shell() else 0


def label(cell: int) -> str:
    return f"cell In[{cell}]" if cell > 0 else ""


def cells() -> list[Entry]:
    """What the top level of each cell that has run does."""
    return [Entry(cell, parse(text)) for cell, text in enumerate(_cells())]


def read() -> list[Entry]:
    """The cells that have run, and the functions in them that they called."""
    entries = cells() or [Entry(0, parse(_file_text(main_namespace().get("__file__") or "")))]
    entries += [Entry(n, parse(_file_text(path))) for n, block in entries for path in block.scripts]
    functions: dict[str, list[Block]] = {}
    for _, block in entries:
        for name, body in block.functions:
            functions.setdefault(name, []).append(body)
    for cell, block in reversed(entries[:]):  # a function counts for the last cell that called it
        pending = [block]
        for each in pending:
            pending += [body for name in each.called for body in functions.pop(name, ())]
        entries += [Entry(cell, body) for body in pending[1:]]
    return sorted(entries, key=lambda entry: entry.cell)


def helpers_called(entries: list[Entry], sources: dict[str, bytes]) -> dict[str, list[Entry]]:
    """For each of those modules, its functions that the cells may have called, going by name."""
    functions: dict[str, list[tuple[str, Block]]] = {}
    for module, source in sources.items():
        for name, body in parse(source).functions:
            functions.setdefault(name, []).append((module, body))
    found: dict[str, list[Entry]] = {}
    for cell, block in (pending := entries[::-1]):
        for module, body in (each for name in block.called for each in functions.pop(name, ())):
            found.setdefault(module, []).append(Entry(cell, body))
            pending.append(Entry(cell, body))
    return found


def cell_that_binds(name: str) -> str:
    """What the notebook calls the last cell that gave the name a value."""
    return label(max((cell for cell, block in read() if name in block.bound), default=0))


def _file_text(path: str) -> str:
    with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
        return file.read()
    return ""


def tree_of(source: str | bytes) -> ast.Module:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return ast.Module([], [])


@functools.cache
def parse(text: str | bytes) -> Block:
    block = Block()
    _read_into(block, tree_of(text).body)
    return block


def _read_into(block: Block, statements: list[ast.stmt]) -> None:
    pending: list[ast.AST] = list(statements)
    for node in pending:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            block.bound.add(node.name)
            body = _function(node)
            block.functions += [(node.name, body), *body.functions]
            block.mentions += body.mentions
            pending += [ast.Call(each, [], []) for each in node.decorator_list]
        else:
            _note(block, node)
            pending += ast.iter_child_nodes(node)


def _function(node: ast.FunctionDef | ast.AsyncFunctionDef) -> Block:
    body = Block()
    _read_into(body, node.body)
    own = body.bound | {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    body.through_parameters = [target for target in body.assigned if target.name in own]
    for targets in (
        body.assigned,
        body.edited,
        body.mutated,
        body.passed,
        body.aliased,
        body.commands,
    ):
        targets[:] = [target for target in targets if target.name not in own]
    body.bound = {n for each in ast.walk(node) if isinstance(each, ast.Global) for n in each.names}
    return body


def _note(block: Block, node: ast.AST) -> None:
    match node:
        case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
            block.mentions[name] += 1
        case ast.Name(id=name) | ast.ClassDef(name=name):
            block.bound.add(name)
        case ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            _assignment(block, node)
        case ast.Assign(value=ast.Tuple(elts=values)):
            block.aliased += [target for value in values for target in _targets(value)]
        case ast.Assign(value=value):
            block.aliased += _targets(value)
        case ast.Import(names=names):
            block.imports += [(each.name, each.asname or "") for each in names]
        case ast.ImportFrom(module=str(module), names=names, level=0):
            block.imports += [(f"{module}.{a.name}", a.asname or a.name) for a in names]
        case ast.Expr(value=ast.Call(func=function)):
            block.commands += _targets(function)
        case ast.Call():
            _call(block, node)


def _assignment(block: Block, node: ast.Attribute | ast.Subscript) -> None:
    if exact := list(_targets(node)):
        block.assigned += exact
        return
    inner: ast.expr = node  # such as `table[key].rate`, of which only `table` can be followed
    while isinstance(inner, ast.Attribute | ast.Subscript) and not list(_targets(inner)):
        inner = inner.value
    block.edited += _targets(inner)


def _call(block: Block, call: ast.Call) -> None:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    block.passed += [target for each in arguments for target in _targets(each)]
    match call:
        case ast.Call(func=ast.Name(id="setattr" | "delattr"), args=[owner, name, *_]):
            if isinstance(name, ast.Constant):
                block.assigned += _targets(ast.Attribute(owner, str(name.value)))
            else:
                block.edited += _targets(owner)
        case ast.Call(
            func=ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
            args=[ast.Constant(value=str(magic)), *_, ast.Constant(value=str(text))],
        ):
            if magic in _RUNNING_MAGICS:
                _read_into(block, tree_of(shell().transform_cell(text) if shell() else text).body)
            elif magic == "run":
                with contextlib.suppress(ValueError):
                    block.scripts += [word for word in split_words(text) if word.endswith(".py")]
        case ast.Call(func=ast.Attribute(value=owner, attr=method)):
            block.called.add(method)
            if method not in MUTATORS:
                block.passed += _targets(owner)
            elif method == "update" and (keys := _updated_keys(call)):
                block.assigned += [t for key in keys for t in _targets(ast.Subscript(owner, key))]
            else:
                block.mutated += _targets(owner)
        case ast.Call(func=ast.Name(id=function)):
            block.called.add(function)


def _updated_keys(call: ast.Call) -> list[ast.expr]:
    """The keys that a call of `update` sets, if its text gives them all."""
    keys: list[Any] = [keyword.arg and ast.Constant(keyword.arg) for keyword in call.keywords]
    for argument in call.args:
        keys += argument.keys if isinstance(argument, ast.Dict) else [None]
    return keys if all(isinstance(key, ast.Constant) for key in keys) else []


def _targets(node: ast.AST) -> Iterator[Target]:
    """The target that an expression spells out, if it does."""
    match node:
        case ast.Name(id=name):
            yield Target(name, ())
        case (
            ast.Attribute(value=owner, attr="__dict__")
            | ast.Call(func=ast.Name(id="vars"), args=[owner])
        ):
            yield from _targets(owner)
        case ast.Attribute(value=owner, attr=name):
            yield from (Target(n, (*path, (ATTRIBUTE, name))) for n, path in _targets(owner))
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            yield from (Target(n, (*path, (ITEM, key))) for n, path in _targets(owner))
