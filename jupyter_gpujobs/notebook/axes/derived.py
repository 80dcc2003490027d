"""Finding the values that were computed from an axis before the sweep, and so do not follow it."""

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ...shipping import dotted
from ...shipping.state import baselines, history
from ...shipping.state.index import source_file
from . import reading
from .reading import Definitions, Source, is_within, leaf, root

_BUILDERS = history.MUTATORS | {
    "add_module",
    "compile",
    "build",
    "fit",
    "set_params",
    "manual_seed",
}
Origins = dict[str, tuple[Source, ast.AST]]  # by dotted name, the line that made it


class Derived:
    """Follows one key through the cells that have run."""

    def __init__(self, key: str, cells: list[Source], namespace: dict[str, Any]) -> None:
        self.origins: Origins = {}
        self._key, self.namespace, self._definitions = key, namespace, Definitions()
        self.names = {key}  # and its other names, through another name for its holder
        for source in cells:
            self._follow(source, source.body, False)

    def _follow(self, source: Source, statements: list[ast.stmt], is_steered: bool) -> None:
        """`is_steered` is for statements whose loop or condition depends on the key."""
        for node in statements:
            self._definitions.note(source, node)
            bound = list(reading.assignments(node))
            if inner := reading.blocks(node):
                if all(name != self._key for name, _ in bound):  # or that is another variable
                    header = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
                    self._follow_block(
                        source, node, inner, is_steered, any(map(self._reads, header))
                    )
                continue
            for function in self._definitions.called_by(node):
                if (made := reading.globals_assigned(function) - {root(self._key)}) and self._reads(
                    node
                ):
                    self.origins |= dict.fromkeys(made, (source, node))
            for name, value in bound:
                self._bind(name, value, source, node)
            match node:
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method)) as call):
                    name, arguments = reading.dotted(owner), [*call.args, *call.keywords]
                    is_module = isinstance(self.namespace.get(root(name)), ModuleType)
                    builds = name and method in _BUILDERS and not (is_module or bound)
                    if builds and (is_steered or any(map(self._reads, arguments))):
                        self.origins[name] = source, node

    def _follow_block(
        self, source: Source, node: ast.stmt, inner: list[ast.stmt], is_steered: bool, steers: bool
    ) -> None:
        self._follow(source, inner, is_steered or steers)
        if steers and isinstance(node, ast.If | ast.Match):  # it chose between values
            bound = (
                name for each in reading.flattened(inner) for name, _ in reading.assignments(each)
            )
            self.origins |= {
                name: (source, node) for name in bound if not is_within(self._key, name)
            }
        if isinstance(node, ast.For) and (items := reading.dotted(node.iter)):
            # As in `for group in opt.param_groups: group["lr"] = lr`.
            for name in [
                n for n in self.origins if n.startswith(f"{reading.dotted(node.target)}.")
            ]:
                self.origins[root(items)] = self.origins.pop(name)

    def _bind(self, name: str, value: ast.expr | None, source: Source, node: ast.stmt) -> None:
        if is_within(self._key, name):
            return
        match value:
            case ast.Call(func=ast.Name(id="vars"), args=[holder]):
                other = reading.dotted(holder)
            case ast.Call(func=ast.Name(id=other), args=[], keywords=[]) if self._is_bare(other):
                pass  # an instance reads its class's attributes
            case _:
                other = reading.dotted(value) if value else ""
        aliases = {name + key[len(other) :] for key in self.names if key.startswith(f"{other}.")}
        self.names |= aliases
        is_derived = not aliases and self._reads(value or node)
        if not isinstance(node, ast.AugAssign):
            self.origins = {k: v for k, v in self.origins.items() if not is_within(k, name)}
        if is_derived:
            self.origins[name] = source, node

    def _is_bare(self, name: str) -> bool:
        cls = self._definitions[name][1] if name in self._definitions else None
        if not isinstance(cls, ast.ClassDef) or cls.bases or cls.decorator_list:
            return False
        return not any(getattr(each, "name", "") in reading.CONSTRUCTORS for each in cls.body)

    def _reads(self, node: ast.AST) -> bool:
        def is_part(name: str) -> bool:
            return any(is_within(name, each) for each in (*self.names, *self.origins))

        if self._definitions.reads(node, is_part):
            return True
        # Of a holder that is passed whole, the notebook's own code may use just other parts.
        called = self._definitions.called_by(node)
        held = [
            k
            for k in (*self.names, *self.origins)
            if not called or reading.mentions(called, leaf(k))
        ]
        return self._definitions.reads(node, lambda name: any(is_within(k, name) for k in held))


def by_holder(
    key: str, namespace: dict[str, Any], definitions: Definitions, rerun: set[str]
) -> Origins:
    """What the key's own class or module works out from it. Jobs run the `rerun` classes again."""
    path, name = key.rpartition(".")[0], leaf(key)
    try:
        holder = dotted.get(namespace, path)
    except dotted.PathError:
        holder = None
    cls = holder if isinstance(holder, type | ModuleType) else type(holder)
    class_name = path if path in rerun else getattr(cls, "__name__", "")
    found: Origins = {}
    if isinstance(holder, ModuleType):
        for other, known in baselines.loaded().items():
            source = Source(
                f"the module {other}",
                text := known.source.decode(errors="replace"),
                history.tree_of(text).body,
            )
            wanted = name if known.module is holder else f"{holder.__name__}.{name}"
            found |= _assigned_from(
                source, source.body, {wanted}, other, name if known.module is holder else ""
            )
    elif definition := definitions.get(class_name) or _local_class(cls):
        source, node = definition
        body: list[ast.stmt] = getattr(node, "body", [])
        if class_name not in rerun:
            found |= _assigned_from(source, body, {name}, path, name)
        for method in body if path not in rerun and holder is not cls else ():
            if isinstance(method, ast.FunctionDef) and method.name in reading.CONSTRUCTORS:
                found |= _assigned_from(source, method.body, {name, f"self.{name}"}, path, name)
    return found


def _assigned_from(
    source: Source, body: list[ast.stmt], wanted: set[str], path: str, own: str
) -> Iterator[tuple[str, tuple[Source, ast.AST]]]:
    for node in reading.flattened(body):
        for name, value in () if reading.blocks(node) else reading.assignments(node):
            is_import = isinstance(node, ast.ImportFrom) and name not in map(leaf, wanted)
            if leaf(name) != own and not is_import and wanted & reading.names_read(value or node):
                yield f"{path}.{name.removeprefix('self.')}", (source, node)


def _local_class(cls: Any) -> tuple[Source, ast.stmt] | None:
    with contextlib.suppress(OSError, TypeError, IndexError):
        if (module := inspect.getmodule(cls)) and source_file(module):
            lines, first = inspect.getsourcelines(cls)
            text = "\n" * (first - 1) + textwrap.dedent("".join(lines))
            body = history.tree_of(text).body
            return Source(f"the module {module.__name__}", text, body), body[0]
    return None
