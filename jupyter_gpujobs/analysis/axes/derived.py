"""Refusing an axis that code has already computed with, where a job cannot run that code again."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ..planning.steps import PlanError, Step
from ..reading import syntax
from ..reading.code import Code, of_function
from ..reading.syntax import Source, leaf, overlap, root
from ..snapshots import variables
from .survey import Survey, resolve

_SCRIPTS = (".py", ".ipynb")


class Derived:
    def __init__(self, survey: Survey, keys: Collection[str]) -> None:
        self._survey, self._keys = survey, keys

    def refuse(self, key: str, path: str, step: Step, maker: Any) -> None:
        """Raise if a path is set too late, after that step, which called `maker` for its holder."""
        self._refuse_scripted(key, path, step)
        if path.count(".") == 1 and isinstance(self._survey.owner(path), tuple):
            self.refuse_imported(path, step)  # as the name gets a new tuple
        lines = self._on_import(path), self._instances(path), self._by_maker(path, step, maker)
        for source, node in itertools.chain(*lines):
            self.refuse_line(key, source, node)

    def refuse_line(self, key: str, source: Source, node: ast.stmt) -> None:
        if not self._is_swept_too(node, key):
            raise PlanError(
                f"{key} is swept, but {source.quote(node)} has already used it, and a job cannot "
                "run that line again with the swept value. Compute that value where it is used, "
                "or sweep it too."
            )

    def _is_swept_too(self, node: ast.stmt, key: str) -> bool:
        targets = {leaf(each) for each, _ in syntax.assignments(node)}
        return bool(targets) and targets <= {leaf(each) for each in self._keys if each != key}

    def _refuse_scripted(self, key: str, path: str, step: Step) -> None:
        """Raise if a `%run` has made it, and the script has computed with its own."""
        named = step.statement.named if step.statement and step.code.runs_script else []
        is_shared = "." in path or any(text.startswith("-i") for text in step.code.strings)
        for file in (Path(each + end) for each in named for end in ("", ".py")):
            text = (
                file.read_text("utf-8", "replace")
                if file.suffix in _SCRIPTS and file.is_file()
                else ""
            )
            codes = [Code(node) for node in syntax.parsed(text).body]
            codes += [] if is_shared else [of_function(f) for each in codes for f in each.functions]
            is_read = any(leaf(path) == leaf(read) for each in codes for read in each.mentions)
            if is_read or (file.suffix == ".ipynb" and text.count(leaf(path)) > 1):
                raise PlanError(
                    f"{key} is swept, but {file.name} uses its own, which would keep its value. Move "
                    f"the code that uses {path} to a cell, or give the script its value as an argument."
                )

    def refuse_shared(self, key: str, path: str, step: Step) -> None:
        """Raise if a YAML file gives a field's value to another, and loading it has made a copy."""
        above, name = self._survey.ancestors((), [step]), re.escape(leaf(path))
        read = {file for each in above if each.statement for file in each.statement.stamps}
        for file in map(Path, sorted(each for each in read if each.endswith((".yaml", ".yml")))):
            text = file.read_text("utf-8", "replace") if file.is_file() else ""
            anchors = re.findall(rf"(?m)^[ -]*{name}: *&([\w-]+)", text)
            uses = [rf"\*{each}(?![\w-])" for each in anchors]
            uses += [rf"\$\{{[\w.]*\b{name}\}}"] * (type(self._survey.owner(path)) is dict)
            pattern = rf"(?m)^[ -]*([\w-]+):[^#\n]*(?:{'|'.join(uses)}).*"
            for line in re.finditer(pattern, text) if uses else ():
                if line[1] not in (leaf(each) for each in self._keys if each != key):
                    raise PlanError(
                        f"{key} is swept, but `{line[0].strip()}` in {file.name} has taken its value, "
                        f"and would keep that. Give {line[1]} a value of its own there, or sweep it too."
                    )

    def refuse_imported(self, key: str, step: Step) -> None:
        """Raise if a variable was imported from a module of the user's, whose code has its own."""
        self._refuse_scripted(key, key, step)
        if not (isinstance(node := step.node, ast.ImportFrom) and (home := node.module)):
            return
        first, dot, field = key.partition(".")
        name = next((each.name for each in node.names if each.asname == first), first)
        if not self._survey.record.known.is_local(root(home)):
            return
        for module, source, body in self._sources(name):
            imports = (each for top in body for each in ast.walk(top))
            is_own = module == home or any(
                leaf(each.module or "") == leaf(home) and alias.name in (name, "*")
                for each in imports
                if isinstance(each, ast.ImportFrom)
                for alias in each.names
            )
            for line in body if module != "__main__" else ():
                code = Code(line)
                reads = {*code.reads, *(p for f in code.functions for p in of_function(f).reads)}
                is_read = is_own and any(overlap(each, name + dot + field) for each in reads)
                is_read = is_read or f"{leaf(home)}.{name}{dot}{field}" in reads
                if is_read and not self._is_swept_too(line, key) and not _is_main(line):
                    raise PlanError(
                        f"{key} is swept, but {source.quote(line)} uses the {name} of {home}, which "
                        f"would keep its value. Pass {key} to that code, or work that value out in "
                        f"a cell. To sweep only the notebook's {key}, assign it in a cell."
                    )

    def _on_import(self, path: str) -> Iterator[tuple[Source, ast.stmt]]:
        """What the holder's own class or module, or another of the user's, has worked out from it."""
        owner, name = self._survey.owner(path), leaf(path)
        cls = owner if isinstance(owner, type) else type(owner)
        for module, source, body in self._sources(name):
            classes = {each.__name__ for each in cls.__mro__ if each.__module__ == module}
            for node in syntax.flattened(body):
                for scope, line in _lines(node, classes, owner is cls):
                    reads = Code(line).mentions if not syntax.blocks(line) else {}
                    own = (
                        {name, f"self.{name}"}
                        if scope
                        else {name}
                        if sys.modules[module] is owner
                        else set()
                    )
                    is_copy = any(leaf(t) == name for t, _ in syntax.assignments(line)) and scope
                    is_copy = is_copy and not is_update(line, name)
                    if not is_copy and any(
                        p in own or self._leads_to(module, p, owner, name) for p in reads
                    ):
                        yield source, line
                if isinstance(node, ast.ImportFrom) and sys.modules.get(node.module or "") is owner:
                    yield from ((source, node) for each in node.names if each.name in (name, "*"))

    def _instances(self, path: str) -> Iterator[tuple[Source, ast.stmt]]:
        """The lines of modules that made an object in use, which took a swept class's default."""
        cls, name = self._survey.owner(path), leaf(path)
        if not isinstance(cls, type):
            return
        reads = getattr(getattr(cls.__init__, "__code__", None), "co_names", ())  # type: ignore[misc]
        copies = dataclasses.is_dataclass(cls) or name in reads
        for module, source, body in self._sources(cls.__name__) if copies else ():
            for line in body if module != "__main__" else ():
                for target, _ in syntax.assignments(line):
                    held = _within(variables(sys.modules[module]).get(target), 3)
                    made = (each for each in held if issubclass(type(each), cls))
                    if any(resolve(each, name) is resolve(cls, name) for each in made):
                        others = (*body, *(step.node for step in self._survey.sources))
                        text = "\n".join(ast.unparse(each) for each in others if each is not line)
                        yield from [(source, line)] * (target in re.findall(r"\w+", text))

    def _by_maker(self, path: str, step: Step, target: Any) -> Iterator[tuple[Source, ast.stmt]]:
        """The lines of the holder's maker that work out, from this field, another that a job reads."""
        owner, name, record = self._survey.owner(path), leaf(path), self._survey.record
        fields = {*(owner if isinstance(owner, dict) else variables(owner))} - {name}
        later = (self._survey.effects(each) for each in self._survey.sources if each is not step)
        read, holder = {p for each in later for p in each.scope.paths}, path.rpartition(".")[0]
        fields = {each for each in fields if any(overlap(f"{holder}.{each}", p) for p in read)}
        called = self._survey.effects(step).called[1:]
        makers = [(record.definitions.sources.get(c.node), c.node) for c in called]  # type: ignore[arg-type]
        for module, source, body in self._sources(name):
            if module == getattr(target, "__module__", "") != "__main__":
                makers += [
                    (source, each) for each in _reached(body, getattr(target, "__name__", ""))
                ]
        for text, maker in makers:
            for line in ast.walk(maker):
                if not (text and isinstance(line, ast.Assign | ast.AugAssign)):
                    continue
                sets = {leaf(each) for each, _ in syntax.assignments(line) if "." in each}
                is_derived = sets & fields and name in map(leaf, Code(line).mentions)
                if is_derived or (sets and is_update(line, name)):
                    yield text, line

    def _leads_to(self, module: str, path: str, owner: Any, name: str) -> bool:
        holder = path.rpartition(".")[0]
        is_named = module != "__main__" and holder and leaf(path) == name
        return bool(is_named and resolve(variables(sys.modules[module]), holder) is owner)

    def _sources(self, name: str) -> Iterator[tuple[str, Source, list[ast.stmt]]]:
        for step in self._survey.sources:
            if isinstance(step.node, ast.ClassDef):
                yield "__main__", step.source, [step.node]
        for module, loaded in list(sys.modules.items()):
            if isinstance(loaded, ModuleType) and self._survey.record.known.is_local(root(module)):
                with contextlib.suppress(OSError, TypeError, SyntaxError, ValueError):
                    if name in (text := Path(inspect.getfile(loaded)).read_text("utf-8")):
                        yield module, Source(f"the module {module}", text, ""), ast.parse(text).body


def _within(value: Any, depth: int) -> Iterator[Any]:
    """A value, and what it holds as entries, attributes or defaults."""
    yield value
    if depth and not issubclass(type(value), type | ModuleType):
        entries = value if type(value) is dict else variables(value)
        defaults = value.__defaults__ if type(value) is FunctionType else None
        for each in (*entries.values(), *(defaults or ())):
            yield from _within(each, depth - 1)


def is_update(node: ast.AST, name: str) -> bool:
    """Whether it works out a field or a variable of that name from its own value."""
    if not isinstance(node, ast.Assign | ast.AugAssign | ast.Expr):
        return False
    return any(leaf(t) == name and t in Code(node).reads for t, _ in syntax.assignments(node))


def computes_with(code: Iterable[ast.AST], name: str) -> bool:
    """Whether the code does more with a value of that name than keep it."""
    nodes = [node for each in code for node in ast.walk(each)]
    lines = (node for node in nodes if isinstance(node, ast.Assign))
    kept = {value for line in lines for word, value in syntax.named_values(line) if word == name}
    reads = (n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Load) and n not in kept)
    is_read = any(leaf(syntax.dotted(node)) == name for node in reads)
    return is_read or any(is_update(node, name) for node in nodes)


def _lines(node: ast.stmt, owners: set[str], is_class: bool) -> Iterator[tuple[bool, ast.stmt]]:
    """The lines that run at once, each with whether it belongs to one of the classes `owners`."""
    if not isinstance(node, ast.ClassDef):
        yield False, node
        return
    for line in node.body:
        is_constructor = syntax.is_constructor(line) and node.name in owners
        inner = (
            syntax.flattened(getattr(line, "body", []))
            if is_constructor and not is_class
            else [line]
        )
        yield from ((node.name in owners, each) for each in inner)


def _reached(body: list[ast.stmt], name: str) -> list[ast.FunctionDef]:
    """A module's function, and the others of that module that it calls."""
    functions = {each.name: each for each in body if isinstance(each, ast.FunctionDef)}
    found = [functions.pop(name)] if name in functions else []
    for each in found:
        found += [functions.pop(n) for n in of_function(each).reads if n in functions]
    return found


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
