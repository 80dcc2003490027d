"""What a piece of a cell reads and assigns, as dotted names such as `config.optim.lr`."""

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...shipping.state import history
from ...wording import cut_middle

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
CONSTRUCTORS = ("__init__", "__post_init__")
_WHOLE_METHODS = {"items", "values", "copy", "to_dict", "dict", "_asdict", "model_dump", "__dict__"}


class Source(NamedTuple):
    label: str  # such as "this cell" or "cell In[3]"
    text: str
    body: list[ast.stmt]

    def quote(self, node: ast.AST) -> str:
        """Such as "`lr = 0.1` on line 2 of this cell"."""
        code = (ast.get_source_segment(self.text, node) or "").partition("\n")[0]
        return f"`{cut_middle(code, 70)}` on line {getattr(node, 'lineno', 1)} of {self.label}"


def dotted(node: ast.AST) -> str:
    """The name that an expression spells out, or nothing."""
    match node:
        case ast.Name(id=name):
            return name
        case (
            ast.Attribute(value=owner, attr=key)
            | ast.Subscript(value=owner, slice=ast.Constant(value=key))
            | ast.Call(
                func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=key), *_]
            )
        ):
            return f"{start}.{key!s}" if (start := dotted(owner)) else ""
    return ""


def root(name: str) -> str:
    return name.partition(".")[0]


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


def is_within(name: str, holder: str) -> bool:
    return f"{name}.".startswith(f"{holder}.")


def is_literal(node: ast.AST | None) -> bool:
    kinds = (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Set, ast.UnaryOp, ast.BinOp)
    parts = ast.walk(node) if node else [ast.Name("")]
    return all(isinstance(each, kinds) for each in parts if isinstance(each, ast.expr))


def assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """What a simple statement or a definition binds, each with its value if that stands alone."""
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _unpacked(target, value)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _unpacked(target, value)
        case ast.AugAssign(target=target) | ast.For(target=target):
            yield from _unpacked(target, None)
        case ast.With(items=items):
            for item in items:
                yield from _unpacked(item.optional_vars, None)
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, None
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            yield from ((each.asname or root(each.name), None) for each in names)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr="update")) as call):
            pairs = [(each.arg, each.value) for each in call.keywords]
            for each in (each for each in call.args if isinstance(each, ast.Dict)):
                pairs += zip(
                    (getattr(key, "value", None) for key in each.keys), each.values, strict=True
                )
            yield from (
                (f"{dotted(owner)}.{k}", v) for k, v in pairs if dotted(owner) and type(k) is str
            )


def _unpacked(
    target: ast.expr | None, value: ast.expr | None
) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Tuple | ast.List):
        values = getattr(value, "elts", [])
        is_paired = len(values) == len(target.elts) and not any(
            isinstance(each, ast.Starred) for each in (*values, *target.elts)
        )
        for at, part in enumerate(target.elts):
            yield from _unpacked(
                getattr(part, "value", part) if isinstance(part, ast.Starred) else part,
                values[at] if is_paired else None,
            )
    elif target and (name := dotted(target)):
        yield name, value


def blocks(node: ast.AST) -> list[ast.stmt]:
    """The statements directly inside an `if`, a loop, a `with` or a `try`."""
    parts = [] if isinstance(node, DEFINITIONS) else list(ast.iter_child_nodes(node))
    inner = [
        each
        for part in parts
        if isinstance(part, ast.ExceptHandler | ast.match_case)
        for each in part.body
    ]
    return [*(part for part in parts if isinstance(part, ast.stmt)), *inner]


def flattened(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for node in statements:
        yield node
        yield from flattened(blocks(node))


@functools.lru_cache(maxsize=1 << 16)
def names_read(node: ast.AST, when_called: bool = False) -> frozenset[str]:
    """The notebook's names that running it reads. One that is called ends in `()`."""
    pending = list[ast.AST](getattr(node, "body", ()) if when_called else [node])
    own, found, attributes = set[str](), set[str](), set[str]()
    if when_called:
        every = list(ast.walk(node))
        own |= {each.arg for each in every if isinstance(each, ast.arg)}
        own |= {n.id for n in every if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own -= {name for each in every if isinstance(each, ast.Global) for name in each.names}
    for each in pending:
        if isinstance(each, ast.comprehension):
            own |= {name for name, _ in _unpacked(each.target, None)}
        if isinstance(each, ast.ClassDef):
            for line in each.body:  # which may read what an earlier line has bound
                found |= {name for name in names_read(line) if root(name) not in attributes}
                attributes |= {name for name, _ in assignments(line)}
            pending += [*each.bases, *each.keywords, *each.decorator_list]
            continue
        if isinstance(each, ast.AugAssign):
            found.add(dotted(each.target))
        if isinstance(each, ast.ImportFrom):
            found |= {f"{each.module}.{alias.name}" for alias in each.names}
        if name := dotted(each):
            if isinstance(getattr(each, "ctx", ast.Load()), ast.Load):
                found.add(name.rpartition(".")[0] if leaf(name) in _WHOLE_METHODS else name)
        elif isinstance(each, (*FUNCTIONS, ast.Lambda)):
            pending += [*each.args.defaults, *filter(None, each.args.kw_defaults)]
            pending += getattr(each, "decorator_list", ())
        else:
            if isinstance(each, ast.Call) and (name := dotted(each.func)):
                found.add(f"{name}()")
            pending += ast.iter_child_nodes(each)
    return frozenset(name for name in found if name and root(name.removesuffix("()")) not in own)


class Definitions(dict[str, tuple[Source, ast.stmt]]):
    """The latest function or class of each name, and the cell that it is in."""

    def note(self, source: Source, node: ast.stmt) -> None:
        if isinstance(node, DEFINITIONS):
            self[node.name] = source, node

    def called_by(self, node: ast.AST) -> list[ast.stmt]:
        """The functions and constructors that running it may call, directly or not."""
        names, found = list(dict.fromkeys(names_read(node))), list[ast.stmt]()
        for name in names:
            if not name.endswith("()") or name[:-2] not in self:
                continue
            definition = self[name[:-2]][1]
            functions, more = [definition], list[str]()
            if isinstance(definition, ast.ClassDef):
                functions = [f for f in definition.body if getattr(f, "name", "") in CONSTRUCTORS]
                more = [f"{dotted(base)}()" for base in definition.bases]
            found += functions
            more += [each for function in functions for each in names_read(function, True)]
            names += [each for each in dict.fromkeys(more) if each not in names]
        return found

    def reads(self, node: ast.AST, is_wanted: Callable[[str], bool]) -> bool:
        names = names_read(node).union(*(names_read(f, True) for f in self.called_by(node)))
        return any(is_wanted(name) for name in names if not name.endswith("()"))


def globals_assigned(function: ast.AST) -> set[str]:
    every = list(ast.walk(function))
    declared = {name for each in every if isinstance(each, ast.Global) for name in each.names}
    return declared & {name for each in every for name, _ in assignments(each)}


def mentions(nodes: Iterable[ast.AST], word: str) -> bool:
    """Whether any of them has that word as an attribute, a text or a parameter."""
    every = (each for node in nodes for each in ast.walk(node))
    return any(
        word in (getattr(n, field, None) for field in ("attr", "value", "arg")) for n in every
    )


def earlier_cells() -> list[Source]:
    shell = history.shell()
    texts = zip(
        shell.history_manager.input_hist_raw, shell.history_manager.input_hist_parsed, strict=False
    )
    return [_source(number, raw, parsed) for number, (raw, parsed) in enumerate(texts)]


@functools.cache
def _source(number: int, raw: str, text: str) -> Source:
    above = ""
    if raw.lstrip().startswith(("%%time", "%%capture", "%%gpu_setup")):  # these run their text here
        above, raw = "\n", raw.lstrip().partition("\n")[2]
        text = history.shell().transform_cell(raw)
    text = above + "\n" * raw[: len(raw) - len(raw.lstrip())].count("\n") + text.lstrip("\n")
    return Source(history.label(number), text, history.tree_of(text).body)
