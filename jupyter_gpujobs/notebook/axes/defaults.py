"""Making the axes win over the defaults that a cell assigns at its top level.

The cell's own lines stay, and each is followed by a call that sets the swept value again. So one
rule serves `lr = 0.1`, `lr, n = 0.1, 10`, `class CFG: ...` and `args = parser.parse_args([])`.
"""

import ast
import copy
from collections.abc import Collection, Iterator

from ...worker.axes import SET_AGAIN, VALUE_OR
from . import reading
from .reading import Definitions, Source


class Rewrite:
    def __init__(self, source: Source, keys: Collection[str], definitions: Definitions) -> None:
        self.source, self._keys, self._definitions = source, keys, definitions
        self.replaced: list[str] = []  # a sentence for each default
        self.notices: list[str] = []
        self.assigned: set[str] = set()  # the keys that it assigns, or whose holder it makes
        self._read: set[str] = set()
        self.again: dict[ast.stmt, list[str]] = {}  # the keys to set after each statement
        self._last: dict[str, ast.stmt] = {}
        self._overwritten: dict[str, str] = {}
        for node, is_top in _statements(source.body):
            definitions.note(source, node)
            for key in keys:
                self._examine(node, key, is_top)
        self.notices += self._overwritten.values()

    def _examine(self, node: ast.stmt, key: str, is_top: bool) -> None:
        is_compound = bool(reading.blocks(node))
        for name, value in reading.assignments(node):
            if not reading.is_within(key, name):
                continue
            self.assigned.add(key)
            if self._follows(value or node, key, name, is_compound):
                continue  # such as `lr = lr * 2`
            is_default = name != key or self._is_plain(value)
            if is_top and is_default and not is_compound and key not in self._read:
                self.again.setdefault(node, []).append(key)
                self._last[key] = node
                if name == key or isinstance(value or node, ast.ClassDef | ast.Dict):
                    self.replaced.append(f"{key} is swept, in place of {self.source.quote(node)}.")
            else:
                self._overwritten.setdefault(
                    key,
                    f"{key} is swept, but {self.source.quote(node)} overwrites it, so from there on "
                    "the sweep's value is not used. Remove that line, or compute it from that value.",
                )
        parts = (
            [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
            if is_compound
            else [node]
        )
        if any(
            self._definitions.reads(part, lambda name: reading.is_within(name, key))
            for part in parts
        ):
            self._read.add(key)

    def _follows(self, node: ast.AST, key: str, name: str, is_compound: bool) -> bool:
        if isinstance(node, reading.DEFINITIONS):
            return False
        if is_compound:
            node = getattr(node, "iter", ast.Pass())
        derived = self._derived(key)

        def is_wanted(read: str) -> bool:
            is_holder = reading.is_within(key, read) and reading.root(read) == reading.root(name)
            return (
                reading.is_within(read, key)
                or is_holder
                or (name == key and reading.root(read) in derived)
            )

        return self._definitions.reads(node, is_wanted)

    def _derived(self, key: str) -> set[str]:
        """The cell's variables that it computes straight from the key."""
        return {
            name
            for node in (reading.flattened(self.source.body) if key in self._read else ())
            for name, value in reading.assignments(node)
            if value and key in reading.names_read(value)
        }

    def _is_plain(self, value: ast.expr | None) -> bool:
        """Whether it is a literal, or only names something, as `nn.ReLU` does."""
        name = reading.dotted(value) if value else ""
        return reading.is_literal(value) or (bool(name) and name not in self._keys)

    def statements(self, body: list[ast.stmt] | None = None) -> list[ast.stmt]:
        rewritten: list[ast.stmt] = []
        for node in self.source.body if body is None else body:
            keys, new = self.again.get(node, []), copy.copy(node)
            if isinstance(new, ast.If) and _is_main_guard(new):
                new.body = self.statements(new.body)
            elif isinstance(new, ast.ClassDef):
                new.body = [_with_swept_value(line, new.name, keys) for line in new.body]
            rewritten.append(new)
            for key in keys:
                call = ast.parse(f"{SET_AGAIN}({key!r}, {self._last[key] is node})").body[0]
                rewritten.append(_located(call, node))
        return rewritten


def _with_swept_value(line: ast.stmt, owner: str, keys: list[str]) -> ast.stmt:
    """In a class's body, so that the attributes below it follow, and a dataclass's default too."""
    names = [
        f"{owner}.{name}" for name, value in reading.assignments(line) if reading.is_literal(value)
    ]
    if not isinstance(line, ast.Assign | ast.AnnAssign) or len(names) != 1 or names[0] not in keys:
        return line
    if isinstance(getattr(line, "targets", [None])[0], ast.Tuple) or not line.value:
        return line
    line = copy.deepcopy(line)
    line.value = ast.Call(ast.Name(VALUE_OR, ast.Load()), [ast.Constant(names[0]), line.value], [])  # type: ignore[list-item]
    return ast.fix_missing_locations(line)


def _located(new: ast.stmt, at: ast.stmt) -> ast.stmt:
    for part in ast.walk(new):
        ast.copy_location(part, at)
    return new


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _statements(body: list[ast.stmt]) -> Iterator[tuple[ast.stmt, bool]]:
    for node in body:
        if isinstance(node, ast.If) and _is_main_guard(node):
            yield from _statements(node.body)
        else:
            yield node, True
            yield from ((each, False) for each in reading.flattened(reading.blocks(node)))
