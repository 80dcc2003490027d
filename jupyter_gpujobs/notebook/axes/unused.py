"""Finding an axis that the code does not use, and the literal that it uses in its place."""

import ast
import re
from collections.abc import Iterator

from . import reading
from .reading import Source, is_within, leaf

Code = list[tuple[Source, ast.AST]]
_SAME = {"lr": "learning_rate", "learning_rate": "lr"}
_SEEDS = re.compile(r"(manual_|set_|set_random_|fix_|setup_)?seed(_everything|_all|_torch|s)?")


def is_used(key: str, code: Code) -> bool:
    """Whether the code does more with it than to print it, or to repeat it in a dict."""
    for _, node in code:
        hides = isinstance(node, reading.FUNCTIONS) and "." not in key
        if hides and not any(
            key in reading.names_read(f, w) for f in [node] for w in (True, False)
        ):
            continue  # any name like it there is the function's own
        pending = [node]
        for each in pending:
            name = reading.dotted(each)
            if name and isinstance(getattr(each, "ctx", ast.Load()), ast.Load):
                is_holder = "." in key and (is_within(key, name) or leaf(name) == leaf(key))
                if is_within(name, key) or is_holder:
                    return True
            elif not name and not _only_shows(each, key):
                pending += ast.iter_child_nodes(each)
    return False


def _only_shows(node: ast.AST, key: str) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="print")):
            return not any(isinstance(each, ast.Call) for each in list(ast.walk(node))[1:])
        case ast.Expr(value=ast.Dict(values=values) | ast.Tuple(elts=values)):
            others = [each for each in values if reading.dotted(each) != key]
            return not any(key in reading.names_read(each) for each in others) and "." not in key
    return False


def literals(key: str, code: Code) -> Iterator[str]:
    """Each place where the code has a value of its own under the key's name."""
    words = {leaf(key).lower(), _SAME.get(leaf(key).lower())}
    for source, top in code:
        for node in ast.walk(top):
            for name, value, shown in _named_values(node, is_top=node is top):
                if (
                    name.lower() in words
                    and reading.is_literal(value)
                    and getattr(value, "value", 0) is not None
                ):
                    yield source.quote(shown)


def _named_values(node: ast.AST, is_top: bool) -> Iterator[tuple[str, ast.AST | None, ast.AST]]:
    if isinstance(node, ast.keyword):
        yield node.arg or "", node.value, node
    elif isinstance(node, ast.Dict):
        yield from (
            (str(getattr(k, "value", "")), v, node)
            for k, v in zip(node.keys, node.values, strict=True)
        )
    elif isinstance(node, reading.FUNCTIONS):
        pairs = zip(node.args.args[::-1], node.args.defaults[::-1], strict=False)
        yield from ((parameter.arg, value, node) for parameter, value in pairs)
    elif not is_top:
        yield from ((leaf(name), value, node) for name, value in reading.assignments(node))


def seeding(code: Code) -> Iterator[str]:
    """Each place where the code seeds a generator itself."""
    for source, top in code:
        for node in ast.walk(top):
            if isinstance(node, ast.Call) and _SEEDS.fullmatch(leaf(reading.dotted(node.func))):
                given = [*node.args, *(each.value for each in node.keywords)]
                names = {name for each in given for name in reading.names_read(each)}
                if all(
                    name.isupper() or name.endswith((".seed", ".SEED")) for name in names
                ) and "current_job" not in ast.unparse(node):
                    yield source.quote(node)
