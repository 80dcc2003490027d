"""What the top level of a module's source does."""

import ast
import contextlib
import functools
import importlib.util
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .history import tree_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_REGISTERS = re.compile("regist|patch|accessor|dispatch|implements|^add_", re.I)
_tree = functools.lru_cache(maxsize=256)(tree_of)


def _run_on_import(*nodes: ast.AST) -> Iterator[ast.AST]:
    """The nodes that an import evaluates, which leaves out function bodies."""
    pending = list(nodes)
    for node in pending:
        yield node
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                pending += node.orelse
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                pending += [*node.decorator_list, *node.args.defaults]
                pending += filter(None, node.args.kw_defaults)
            case _ if not isinstance(node, _FUNCTIONS):
                pending += ast.iter_child_nodes(node)


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return getattr(node, "asname", None) or getattr(node, "name", None)  # imports and definitions


def literals(source: bytes) -> dict[tuple[str, ...], Any]:
    """The variables and class attributes that a source binds once, to a literal."""
    return dict(_literals(_tree(source).body, ()))


def _literals(body: list[ast.stmt], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    nodes = list(_run_on_import(*(line for line in body if not isinstance(line, ast.ClassDef))))
    bindings = Counter(map(_bound_name, nodes))
    edited = {_root(each) for each in _actions(nodes, any_decorator=True)}
    for line in [] if bindings["*"] else body:
        if isinstance(line, ast.ClassDef) and not line.bases:  # a base may turn it into a field
            yield from _literals(line.body, (*path, line.name))
        elif isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            name = _bound_name(line.targets[0] if isinstance(line, ast.Assign) else line.target)
            with contextlib.suppress(ValueError, TypeError):
                if name and bindings[name] == 1 and name not in edited:
                    yield (*path, name), ast.literal_eval(line.value)


@functools.lru_cache(maxsize=4096)
def bindings(source: bytes) -> list[tuple[frozenset[str], frozenset[str]]]:
    """For each statement: the names, attributes and keys that it reads, and the names it binds."""
    found = []
    for line in _tree(source).body:
        nodes = list(_run_on_import(line))
        read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        read |= {n.attr for n in nodes if isinstance(n, ast.Attribute)}
        read |= {n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str}
        bound = {_bound_name(n) for n in ([line] if isinstance(line, ast.ClassDef) else nodes)}
        if isinstance(line, ast.ImportFrom):
            found += [(frozenset([a.name]), frozenset([a.asname or a.name])) for a in line.names]
        else:
            found.append((frozenset(read), frozenset(filter(None, bound))))
    return found


@functools.lru_cache(maxsize=4096)
def acts_on(source: bytes, package: str, any_decorator: bool) -> frozenset[str]:
    """The modules that importing this source calls into, or assigns to, for the effect."""
    tree = _tree(source)
    functions = {f.name: f.body for f in tree.body if isinstance(f, ast.FunctionDef)}
    nodes, actions = list(_run_on_import(*tree.body)), list[ast.expr]()
    pending = [nodes]
    for each in pending:
        actions += (found := list(_actions(each, any_decorator)))
        called = [
            functions.pop(a.id) for a in found if isinstance(a, ast.Name) and a.id in functions
        ]
        pending += [list(_run_on_import(*body)) for body in called]
    imported = dict(pair for each in pending for node in each for pair in _imports(node, package))
    return frozenset(imported[root] for root in map(_root, actions) if root in imported)


def _actions(nodes: list[ast.AST], any_decorator: bool) -> Iterator[ast.expr]:
    for node in nodes:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Name(id="setattr"), args=[owner, *_])):
                yield owner
            case ast.Expr(value=ast.Call(func=function)):
                yield function
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                yield node
            case ast.FunctionDef(decorator_list=found) | ast.ClassDef(decorator_list=found):
                yield from (d for d in found if any_decorator or _REGISTERS.search(ast.unparse(d)))


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _imports(node: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Each name that a statement imports, with its dotted origin."""
    if isinstance(node, ast.Import):
        yield from ((a.asname or a.name.partition(".")[0], a.name) for a in node.names)
    elif isinstance(node, ast.ImportFrom):
        with contextlib.suppress(ImportError):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((a.asname or a.name, f"{base}.{a.name}") for a in node.names)
