"""Finding an axis that the code does not use, and what it uses in its place."""

import ast
import enum
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...shipping.bytecode import IDENTIFIER, SHELL_FIELD
from . import reading
from .reading import Source, is_within, leaf, root

Code = list[tuple[Source, ast.AST]]
_SAME = {"lr": "learning_rate", "learning_rate": "lr"}
_SEEDS = re.compile(r"(manual_|set_|set_random_|fix_|setup_)?seed(_everything|_all|_torch|s)?")
_SHOWS = re.compile(r"print|display|str|format|report|init|log|info|write|title|add_text|set_\w+")


class Use(enum.IntEnum):
    NONE = 0
    WEAK = 1  # in a label or a log, or as a part of something that is passed on whole
    REAL = 2


class Uses(NamedTuple):
    """Finds how much some code does with a key. `variables` are the notebook's."""

    key: str
    variables: Collection[str]

    def most(self, code: Code) -> Use:
        return max((self._of(node, Use.REAL, set(), set()) for _, node in code), default=Use.NONE)

    def _of(self, node: ast.AST, level: Use, parameters: set[str], own: set[str]) -> Use:
        key = self.key
        if name := reading.dotted(node):
            is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            return min(level, self._of_name(name, parameters, own)) if is_read else Use.NONE
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                defaults = [self._of(each, level, parameters, own) for each in node.args.defaults]
                parameters = parameters | {
                    a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)
                }
                made = (pair for each in ast.walk(node) for pair in reading.assignments(each))
                # One that only names another object is as good as a parameter.
                own = own | {name for name, value in made if not (value and reading.dotted(value))}
                own -= reading.globals_assigned(node)
                return max(
                    [*defaults, *(self._of(each, level, parameters, own) for each in node.body)]
                )
            case ast.Constant(value=str(text)):
                fields = [IDENTIFIER.findall(each) for each in SHELL_FIELD.findall(text)]
                is_named = any(words[:1] == [root(key)] and leaf(key) in words for words in fields)
                return level if is_named else Use.NONE
            case ast.keyword(arg=None, value=value) if is_within(key, reading.dotted(value)):
                return level
            case ast.JoinedStr() | ast.Expr(value=ast.Dict() | ast.Tuple()):
                level = Use.WEAK
            case ast.Call(func=function):
                level = Use.WEAK if _SHOWS.fullmatch(leaf(reading.dotted(function))) else Use.REAL
        parts = ast.iter_child_nodes(node)
        return max((self._of(each, level, parameters, own) for each in parts), default=Use.NONE)

    def _of_name(self, name: str, parameters: set[str], own: set[str]) -> Use:
        key, start = self.key, root(name)
        if start in own and start == root(key):
            return Use.NONE
        if (
            start in parameters
            or start in own
            or (start != root(key) and start not in self.variables)
        ):
            return Use.REAL if "." in key and "." in name and leaf(name) == leaf(key) else Use.NONE
        return Use.REAL if is_within(name, key) else Use.WEAK if is_within(key, name) else Use.NONE


def literals(key: str, code: Code, replaced: Collection[ast.AST]) -> Iterator[str]:
    """Each place where the code has a value of its own under the key's name."""
    words = _words(key)
    for source, top in code:
        for node in (each for each in ast.walk(top) if each not in replaced):
            for name, value, shown in _named_values(node, is_top=node is top):
                is_given = reading.is_literal(value) and getattr(value, "value", 0) is not None
                if name.lower() in words and is_given:
                    yield source.quote(shown)


def literal_flags(key: str, code: Code) -> Iterator[str]:
    """Each place where a command has a value of its own, as in `--lr 0.1`."""
    names = "|".join(re.escape(word).replace("_", "[-_]") for word in _words(key))
    flag = re.compile(rf"(?<!\S)--?({names})[= ]+[^\s{{}}$]+(?!\S)", re.IGNORECASE)
    for source, top in code:
        for node in ast.walk(top):
            if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("get_ipython()."):
                for found in flag.finditer(
                    str(getattr(node.args[-1], "value", "")) if node.args else ""
                ):
                    yield f"`{found[0]}` on line {node.lineno} of {source.label}"


def _words(key: str) -> set[str]:
    word = leaf(key).lower()
    return {word, _SAME.get(word, word)}


def _named_values(node: ast.AST, is_top: bool) -> Iterator[tuple[str, ast.AST | None, ast.AST]]:
    if isinstance(node, ast.keyword):
        yield node.arg or "", node.value, node
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from ((str(getattr(name, "value", "")), value, node) for name, value in pairs)
    elif isinstance(node, reading.FUNCTIONS):
        defaults = zip(node.args.args[::-1], node.args.defaults[::-1], strict=False)
        yield from ((parameter.arg, value, node) for parameter, value in defaults)
    elif not is_top:
        yield from ((leaf(name), value, node) for name, value in reading.assignments(node))


def overwrites(key: str, code: Code) -> Iterator[str]:
    """Each place where a function gives the key a literal of its own."""
    for source, top in code:
        for function in (each for each in ast.walk(top) if isinstance(each, reading.FUNCTIONS)):
            parameters = {each.arg for each in function.args.args} - {"self"}
            for node in function.body:
                for name, value in reading.assignments(node):
                    is_key = name == key and (
                        "." in key or key in reading.globals_assigned(function)
                    )
                    is_passed = (
                        "." in key and root(name) in parameters and name.endswith(f".{leaf(key)}")
                    )
                    if (is_key or is_passed) and reading.is_literal(value):
                        yield source.quote(node)


def rebindings(key: str, code: Code) -> Iterator[str]:
    """Each place where a function makes its own variable of the name that the key starts with."""
    for source, top in code:
        for function in (each for each in ast.walk(top) if isinstance(each, reading.FUNCTIONS)):
            nodes = reading.flattened(function.body)
            yield from (source.quote(n) for n in nodes if root(key) in dict(reading.assignments(n)))


def seeding(code: Code) -> Iterator[str]:
    """Each place where the code seeds a generator itself."""
    for source, top in code:
        for node in ast.walk(top):
            if isinstance(node, ast.Call) and _SEEDS.fullmatch(leaf(reading.dotted(node.func))):
                given = [*node.args, *(each.value for each in node.keywords)]
                names = {name for each in given for name in reading.names_read(each)}
                is_fixed = all(name.isupper() or name.lower().endswith(".seed") for name in names)
                if is_fixed and "current_job" not in ast.unparse(node):
                    yield source.quote(node)
