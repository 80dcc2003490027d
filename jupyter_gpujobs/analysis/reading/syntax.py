"""Small questions about syntax trees. A path is a dotted name, such as `config.optim.lr`."""

import ast
import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
CONSTRUCTORS = ("__init__", "__post_init__")
HARMLESS_MAGICS = {"matplotlib", "config", "load_ext", "autoreload"}  # which a job passes over
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Source(NamedTuple):
    """The text that some statements were parsed from."""

    label: str  # such as "this cell" or "cell In[3]"
    text: str
    filename: str

    def excerpt(self, node: ast.AST, most: int = 70) -> str:
        code = ast.get_source_segment(self.text, node) or "get_ipython()"
        if "get_ipython()" in code:  # it is under a magic, and has no text of its own
            code = ast.unparse(node)
        line = code.splitlines()[0]
        return f"`{line if len(line) <= most else line[: most - 3] + '...'}`"

    def quote(self, node: ast.AST) -> str:
        """Such as "`lr = 0.1` on line 2 of this cell"."""
        return f"{self.excerpt(node)} on line {getattr(node, 'lineno', 1)} of {self.label}"


def parsed(text: str | bytes) -> ast.Module:
    """Empty if the text is no code."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)
    return ast.Module([], [])


def dotted(node: ast.AST | None) -> str:
    """The path that an expression spells out, or nothing."""
    kind = type(node)  # this is asked of every node of every cell, and `match` is slow
    parts: Any = node
    if kind is ast.Name:
        return parts.id  # type: ignore[no-any-return]
    if kind is ast.Attribute:
        owner, key = parts.value, parts.attr
    elif kind is ast.Subscript and type(parts.slice) is ast.Constant:
        owner, key = parts.value, parts.slice.value
    elif kind is ast.Call and _gets_item(parts):
        owner, key = parts.func.value, parts.args[0].value
    else:
        return ""
    return f"{start}.{key!s}" if (start := dotted(owner)) else ""


def _gets_item(call: ast.Call) -> bool:
    is_get = getattr(call.func, "attr", "") == "get" and 1 <= len(call.args) <= 2
    return is_get and not call.keywords and all(type(each) is ast.Constant for each in call.args)


def base(node: ast.AST) -> str:
    """The path that an expression starts from: `a.b` for `a.b[i].c()`."""
    while not (path := dotted(node)) and isinstance(
        node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred | ast.Await
    ):
        node = node.func if isinstance(node, ast.Call) else node.value
    return path


def callee(call: ast.Call) -> str:
    """The last word of what is called."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def root(path: str) -> str:
    return path.partition(".")[0]


def leaf(path: str) -> str:
    return path.rpartition(".")[2]


def is_within(path: str, holder: str) -> bool:
    return f"{path}.".startswith(f"{holder}.")


def overlap(one: str, other: str) -> bool:
    return is_within(one, other) or is_within(other, one)


def is_literal(node: ast.AST | None) -> bool:
    kinds = (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.UnaryOp, ast.BinOp)
    parts = ast.walk(node) if node else [ast.Name("")]
    return all(isinstance(each, kinds) for each in parts if isinstance(each, ast.expr))


def is_size(node: ast.AST | None) -> bool:
    """Whether an expression measures something, as `len(x)`, `x.size(0)` and `x.shape[0]` do."""
    if isinstance(node, ast.Call):
        return callee(node) in ("len", "size")
    return getattr(node.value if isinstance(node, ast.Subscript) else node, "attr", "") == "shape"


def lengthened(node: ast.AST) -> str:
    """The path of the list that a call or a `+=` adds to, if it does."""
    match node:
        case ast.Call(func) if callee(node) in ("append", "extend"):
            return base(func)
        case ast.AugAssign(target, _, ast.List() | ast.ListComp()):
            return base(target)
        case ast.AugAssign(target, _, ast.Call() as call) if callee(call) in ("list", "tolist"):
            return base(target)
    return ""


def is_constructor(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name in CONSTRUCTORS


def is_jitted(node: ast.AST) -> bool:
    return any(leaf(base(each)) in ("jit", "njit") for each in getattr(node, "decorator_list", ()))


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


@functools.lru_cache(maxsize=8192)
def parameters(function: Function) -> list[str]:
    return [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]


def defaults(function: Function) -> dict[str, ast.expr]:
    spec = function.args
    positional = zip([*spec.posonlyargs, *spec.args][::-1], spec.defaults[::-1], strict=False)
    keywords = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
    return {name.arg: value for name, value in (*positional, *keywords) if value}


def assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """The paths that one statement assigns, each with its value if that stands alone."""
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from unpacked(target, value)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from unpacked(target, value)
        case ast.AugAssign(target=target) | ast.For(target=target):
            yield from unpacked(target, None)
        case ast.With(items=items):
            for item in items:
                yield from unpacked(item.optional_vars, None)
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, None
        case ast.Import() | ast.ImportFrom():
            yield from ((name, None) for name, _ in imports(node))
        case ast.Expr(ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), value])):
            yield from unpacked(ast.Attribute(owner, name, ast.Store()), value)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr="update")) as call):
            pairs = [(each.arg, each.value) for each in call.keywords]
            for each in (each for each in call.args if isinstance(each, ast.Dict)):
                keys = (getattr(key, "value", None) for key in each.keys)
                pairs += zip(keys, each.values, strict=True)
            if holder := dotted(owner):
                yield from ((f"{holder}.{k}", v) for k, v in pairs if type(k) is str)


def imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """The names that an import binds, each with the dotted name of what it stands for."""
    module = getattr(node, "module", None)
    for each in node.names:
        whole = each.name if each.asname else root(each.name)
        yield each.asname or root(each.name), f"{module}.{each.name}" if module else whole


def unpacked(
    target: ast.expr | None, value: ast.expr | None
) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Tuple | ast.List):
        values = getattr(value, "elts", [])
        is_paired = len(values) == len(target.elts) and not any(
            isinstance(each, ast.Starred) for each in (*values, *target.elts)
        )
        for at, part in enumerate(target.elts):
            inner = part.value if isinstance(part, ast.Starred) else part
            yield from unpacked(inner, values[at] if is_paired else None)
    elif path := dotted(target):
        yield path, value


def named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """The values that one node gives a name: as a keyword, a dict's entry, or an assignment."""
    if isinstance(node, ast.keyword):
        yield node.arg or "", node.value
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from ((str(getattr(key, "value", "")), value) for key, value in pairs)
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        yield from ((leaf(path), value) for path, value in assignments(node))


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside an `if`, a loop, a `with` or a `try`."""
    if isinstance(node, (*DEFINITIONS, ast.expr)):
        return []
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    found = [getattr(node, "body", []), *(each.body for each in clauses)]
    return list(filter(None, [*found, getattr(node, "orelse", []), getattr(node, "finalbody", [])]))


def flattened(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for node in statements:
        yield node
        for block in blocks(node):
            yield from flattened(block)


@functools.lru_cache(maxsize=256)
def classes(text: str) -> list[tuple[str, set[str]]]:
    """Each class that a text defines, with the names that its body binds or annotates."""
    return [
        (cls.name, {name for node in flattened(cls.body) for name in _declared(node)})
        for cls in ast.walk(parsed(text))
        if isinstance(cls, ast.ClassDef)
    ]


def _declared(node: ast.stmt) -> list[str]:
    is_annotated = isinstance(node, ast.AnnAssign)
    return (
        [dotted(getattr(node, "target", None))]
        if is_annotated
        else [n for n, _ in assignments(node)]
    )


def located(new: ast.AST, at: ast.AST) -> None:
    """Give new code the position of other code, for tracebacks."""
    for part in ast.walk(new):
        ast.copy_location(part, at)


def statement(text: str, at: ast.AST) -> ast.stmt:
    located(new := ast.parse(text).body[0], at)
    return new


def magic_name(node: ast.AST | None) -> str:
    """The name of the magic that an expression or a statement calls, or nothing."""
    return found[0] if (found := magic(node)) else ""


def magic(node: ast.AST | None) -> tuple[str, str, str] | None:
    """The name, line and cell of the magic that an expression or a statement calls, if any."""
    call: Any = node.value if isinstance(node, ast.Expr) else node
    if type(call) is not ast.Call or callee(call) not in ("run_line_magic", "run_cell_magic"):
        return None
    texts = [getattr(each, "value", None) for each in call.args]
    if len(texts) < 2 or not all(isinstance(each, str) for each in texts):
        return None
    return str(texts[0]), str(texts[1]), "".join(map(str, texts[2:]))
