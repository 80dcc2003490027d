"""What an expression may come to if it is a path, and which of a sweep's inputs it depends on.

Values are followed by their last name alone, wherever it occurs: `args.out` is `out`.
"""

import ast
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...store.patterns import ANY
from . import syntax

JOINS = {"Path", "PurePath", "join", "joinpath"}
KEEPS = {"str", "fspath", "fsencode", "encode", "abspath", "realpath", "normpath", "resolve"}
KEEPS |= {"absolute", "expanduser", "as_posix"}
OWN_TO_A_JOB = {"current_job", "getpid", "uuid1", "uuid4", "time", "time_ns", "now", "strftime"}
OWN_TO_A_JOB |= {"mkdtemp", "mktemp", "TemporaryDirectory", "urandom", "token_hex"}
_TRAINS = {"fit", "backward", "current_job"}  # what a fill must not do, if it is to serve every job
_PURE = (
    JOINS
    | KEEPS
    | {"range", "len", "int", "enumerate", "zip", "items", "format", "basename", "split"}
)
_PURE |= {"exists", "isdir", "isfile", "is_dir", "is_file", "dirname", "home", "getcwd"}
_MOST, _DEEPEST = 16, 3  # patterns of one expression; assignments that are followed
_FIELD = re.compile(r"\{([^{}]*)\}|\$(\w+)")
_WORD = re.compile(r""">+|(?:\{[^{}]*\}|[^\s='"|;&<>])+""")


class Pattern(NamedTuple):
    text: str
    varies: frozenset[str] = frozenset()  # with these inputs


def name_of(node: ast.AST | None) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Subscript) and isinstance(key := getattr(node.slice, "value", 0), str):
        return key
    return syntax.leaf(syntax.dotted(node))


class PathValues:
    def __init__(
        self,
        nodes: Collection[ast.AST],
        texts: Mapping[str, set[str]],
        varied: set[str],
        inputs: set[str],
    ) -> None:
        """`texts` are the known values by name. Of the `inputs`, the `varied` ones differ among jobs."""
        self._texts, self._varied, self._inputs = texts, varied, inputs | varied
        self._assigned: dict[str, list[ast.AST]] = defaultdict(list)
        self._depends: dict[str, list[ast.AST]] = defaultdict(list)  # in other ways
        self._definitions: dict[str, list[ast.AST]] = {}
        self.functions: dict[str, list[Any]] = {}
        self._held = functools.cache(self._held_by)
        for node in (each for each in nodes if isinstance(each, syntax.DEFINITIONS)):
            own = [each for each in node.body if getattr(each, "name", "") == "__init__"]
            self.functions.setdefault(node.name, []).extend(
                own if type(node) is ast.ClassDef else [node]
            )
            self._definitions.setdefault(node.name, []).append(node)
        for each in nodes:
            self._learn(each)

    def _learn(self, node: Any) -> None:
        for name, value in syntax.named_values(node):
            if value or getattr(node, "value", None):
                (self._assigned if value else self._depends)[name].append(value or node.value)
        if control := getattr(node, "test", None) or (type(node) is ast.For and node.iter):
            inner = (each for block in syntax.blocks(node) for each in syntax.flattened(block))
            for name in {name for each in inner for name, _ in syntax.named_values(each)}:
                self._depends[name].append(control)
        match node:
            case ast.NamedExpr():
                self._assigned[node.target.id].append(node.value)
            case ast.For() | ast.comprehension():
                for name in (each.id for each in ast.walk(node.target) if type(each) is ast.Name):
                    self._assigned[name] += getattr(node.iter, "elts", [])
                    self._depends[name].append(node.iter)
            case ast.With():
                for item in (each for each in node.items if each.optional_vars):
                    self._assigned[name_of(item.optional_vars)].append(item.context_expr)
            case ast.FunctionDef(args=given):
                last = zip(given.args[::-1], given.defaults[::-1], strict=False)
                for each, default in (
                    *last,
                    *zip(given.kwonlyargs, given.kw_defaults, strict=True),
                ):
                    self._assigned[each.arg] += [default] if default else []
            case ast.Call(args=[*flags]) if syntax.callee(node) == "add_argument":
                for flag in flags:
                    name = str(getattr(flag, "value", "")).lstrip("-").replace("-", "_")
                    self._assigned[name] += [k.value for k in node.keywords if k.arg == "default"]
            case ast.Call():
                for function in self.functions.get(syntax.callee(node), ()):
                    names = [
                        each.arg for each in function.args.args if each.arg not in ("self", "cls")
                    ]
                    for name, argument in zip(names, node.args, strict=False):
                        self._assigned[name].append(argument)

    def _names(self, nodes: Iterable[ast.AST]) -> set[str]:
        """Those in the nodes, without the holder of a text that is known."""
        found, pending = set(), list(nodes)
        for node in pending:
            found.add(name := name_of(node))
            pending += () if name in self._texts else ast.iter_child_nodes(node)
        return found - {""}

    @functools.cached_property
    def _origins(self) -> dict[str, set[str]]:
        """For each name, the inputs that reach it by assignments."""
        users = defaultdict[str, set[str]](set)
        for name, values in self._assigned.items():
            for used in self._names(values) if name not in self._inputs else ():
                users[used].add(name)
        found = defaultdict[str, set[str]](set)
        for origin in self._inputs:
            for name in (pending := [origin]):
                if origin not in found[name]:
                    found[name].add(origin)
                    pending += users[name]
        return found

    def inputs_of(self, nodes: Iterable[ast.AST]) -> set[str]:
        return {origin for name in self._names(nodes) for origin in self._origins.get(name, ())}

    def is_alike(
        self, code: Sequence[ast.AST], allowed: Collection[str], stateful: set[str]
    ) -> bool:
        """Whether the code does the same in all jobs that agree in the `allowed` inputs.

        All that it takes from outside must be constants. A model, say, has been trained by then.
        """
        pending, seen = [(code, False)], set[object](allowed)
        for nodes, is_a_value in pending:
            parts = list(nodes)
            for node in parts:
                is_known = not isinstance(node, ast.Name) and (
                    name_of(node) in self._texts or self._is_a_field(node)
                )
                parts += () if is_known else ast.iter_child_nodes(node)
            if is_a_value and not all(map(_is_constant, parts)):
                return False
            bound = {e.id for e in parts if type(e) is ast.Name and type(e.ctx) is ast.Store}
            bound |= {each.arg for each in parts if type(each) is ast.arg}
            bound -= {name_of(each.target) for each in parts if type(each) is ast.AugAssign}
            for node in parts:
                name, is_a_name = name_of(node), type(node) is ast.Name
                if name in seen or (is_a_name and name in bound):
                    continue
                if (
                    name in _TRAINS
                    or name in self._inputs - OWN_TO_A_JOB
                    or (is_a_name and name in stateful)
                ):
                    return False
                is_a_name |= self._is_a_field(node)
                if is_a_name or name in self._definitions:
                    seen.add(name)
                    pending.append((self._definitions.get(name, []), False))
                    values = [*self._assigned.get(name, ()), *self._depends.get(name, ())]
                    pending.append((values * is_a_name, True))
        return True

    def _is_a_field(self, node: ast.AST) -> bool:
        """Whether it is such as `self.root` or `args.root`, and the code says what that is."""
        owner = name_of(node.value) if isinstance(node, ast.Attribute) else ""
        return owner in ("self", "args") and name_of(node) in self._assigned

    def of(self, node: Any, depth: int = 0) -> set[Pattern]:
        of = functools.partial(self.of, depth=depth)
        match node:
            case ast.Constant(value=str() | bytes() as text):
                return {Pattern(text if isinstance(text, str) else text.decode(errors="replace"))}
            case ast.JoinedStr():
                return _joined(map(of, node.values), "")
            case ast.FormattedValue():
                return of(node.value)
            case ast.IfExp():
                return of(node.body) | of(node.orelse)
            case ast.BinOp(op=ast.Add() | ast.Div() as op):
                return _joined([of(node.left), of(node.right)], "/" * isinstance(op, ast.Div))
            case ast.BinOp(left=ast.Constant(value=str(text)), op=ast.Mod(), right=given):
                return self._filled(re.sub(r"%[\d.]*[a-z]", ANY, text), [given])
            case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(text)), attr="format")):
                return self._filled(re.sub(r"\{[^{}]*\}", ANY, text), syntax.arguments(node))
            case ast.Call() if (callee := syntax.callee(node)) in JOINS or callee in KEEPS:
                is_method = callee in ("joinpath", "encode") or not node.args
                parts = [getattr(node.func, "value", node.func)] * is_method + node.args
                return _joined(map(of, parts if callee in JOINS else parts[:1]), "/")
            case ast.Call() if syntax.callee(node) in self.functions:
                return self._held(f"{syntax.callee(node)}()", depth) or self._filled(ANY, [node])
        return self._held(name_of(node), depth) or self._filled(ANY, [node])

    def _held_by(self, name: str, depth: int) -> set[Pattern]:
        if name in self._varied:
            return {Pattern(ANY, frozenset([name]))}
        values = [] if name in self._inputs or not name else self._assigned.get(name, [])
        for function in self.functions[name[:-2]] if name.endswith("()") else ():
            values = values + [
                e.value for e in ast.walk(function) if type(e) is ast.Return and e.value
            ]
        found = [Pattern(text) for text in self._texts.get(name, ())]
        found += (
            p for each in values[:_MOST] if depth < _DEEPEST for p in self.of(each, depth + 1)
        )
        return _few(each for each in found if each != Pattern(ANY))

    def _filled(self, text: str, fields: Iterable[ast.AST]) -> set[Pattern]:
        return {Pattern(text, frozenset(self.inputs_of(fields) & self._varied))}

    def words(self, command: ast.AST) -> Iterator[tuple[str, Pattern]]:
        """A command's arguments, each with the word before it."""
        before = ""
        for part in getattr(command, "elts", [command]):
            if (
                (name := name_of(part))
                and part is command
                and len(self._assigned.get(name, ())) == 1
            ):
                part = self._assigned[name][0]
            pieces = (
                part.values if isinstance(part, ast.JoinedStr) else getattr(part, "elts", [part])
            )
            for word in _WORD.findall((" " * hasattr(part, "elts")).join(map(_as_field, pieces))):
                parts = enumerate(_FIELD.split(word))
                found = (
                    self._field(text) if at % 3 else {Pattern(text)} for at, text in parts if text
                )
                yield from ((before, each) for each in _joined(found, ""))
                before = word

    def _field(self, expression: str) -> set[Pattern]:
        body = syntax.parsed(expression.strip()).body
        return self.of(body[0].value) if body and isinstance(body[0], ast.Expr) else {Pattern(ANY)}


def _is_constant(node: ast.AST) -> bool:
    """Whether this part of an expression adds nothing that could differ, or be changed later."""
    is_empty = isinstance(node, ast.List | ast.Dict) and not (
        getattr(node, "elts", 0) or getattr(node, "keys", 0)
    )
    return syntax.callee(node) in _PURE if isinstance(node, ast.Call) else not is_empty


def _as_field(node: ast.expr) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return f"{{{ast.unparse(node.value if isinstance(node, ast.FormattedValue) else node)}}}"


def _few(patterns: Iterable[Pattern]) -> set[Pattern]:
    """The most telling, with the fewest unknown parts."""
    ranked = sorted(set(patterns), key=lambda p: (p.text.count(ANY), p.text, sorted(p.varies)))
    return set(ranked[:_MOST])


def _joined(parts: Iterable[set[Pattern]], between: str) -> set[Pattern]:
    found: set[Pattern] = set()
    for part in parts:
        pairs = itertools.product(found, part)
        both = (Pattern(f"{a.text}{between}{b.text}", a.varies | b.varies) for a, b in pairs)
        found = _few(both) if found else part
    return found
