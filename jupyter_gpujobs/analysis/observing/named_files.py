"""The files that a statement may use, going by its text and by the values that it is about to read."""

import ast
import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from ...store.patterns import ANY, is_users
from ..reading import files, syntax
from ..reading.effects import Effects
from ..reading.path_values import PathValues, name_of
from .observer import settings_of
from .passes import Known

_DEEPEST, _MOST_ITEMS = 4, 16


@dataclass
class NamedFiles:
    paths: list[str] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)  # patterns, whose matches it asks for
    read: list[str] = field(default_factory=list)  # and whose matches a loop of it may read


def of(known: Known, effects: Effects) -> NamedFiles:
    scope, namespace = effects.scope, known.namespace
    found = NamedFiles(files.named(scope, effects.called))
    if any(map(files.is_read_by, effects.calls)):
        _add_given(found, known, effects)
    if any(each.snapshot.packages for each in scope.bindings.values()):
        paths = (syntax.base(c).partition(".") for c in effects.calls if effects.is_of_modules(c))
        calls = [(namespace[name], path) for name, _, path in paths if name in namespace]
        found.paths += files.named_by_modules(calls, known.is_local)
    return found


def matches(pattern: str) -> set[str]:
    return set(filter(is_users, glob.iglob(pattern, recursive=True)))


def _add_given(found: NamedFiles, known: Known, effects: Effects) -> None:
    """Add what its calls may be given through settings, parameters, loops and patterns."""
    values, long_lists = _values(known, effects)
    has_loop = any(code.has_loop for code in effects.called) and not effects.plots()
    for call in effects.calls:
        if syntax.callee(call) in files.LISTS:
            found.listed += map(_absolute, _listed_by(call, effects, values, has_loop))
        elif files.is_read_by(call):
            parts = list(filter(None, [*syntax.arguments(call), getattr(call.func, "value", None)]))
            has_many = has_loop or not long_lists.isdisjoint(map(name_of, parts))
            texts = sorted({each.text for part in parts for each in values.of(part)})
            found.paths += map(os.path.abspath, filter(files.FILE_NAME.fullmatch, texts))
            patterns = (text for text in texts if ANY in text and text.strip(f"{ANY}/\\"))
            found.read += map(_absolute, patterns) if has_many else ()
    found.read += found.listed * (has_loop and _reads_contents(effects))


def _reads_contents(effects: Effects) -> bool:
    return any(files.is_read_by(c) and syntax.callee(c) not in files.LISTS for c in effects.calls)


def _absolute(pattern: str) -> str:
    return os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))


def _listed_by(call: ast.Call, effects: Effects, values: PathValues, has_loop: bool) -> list[str]:
    name, is_function = syntax.callee(call), bool(effects.scope.module_of(call))
    parts = call.args if is_function else [getattr(call.func, "value", call.func), *call.args]
    texts = [[each.text for each in values.of(part)] for part in parts] + [[], []]
    first, second = texts[:2]
    if is_function and "glob" in name:
        return [text for text in first if text != ANY]
    folders = [text for text in first if not text.startswith(ANY)] if parts else ["."]
    is_deep = name == "rglob" or (name == "walk" and has_loop)  # unlike `next(os.walk(top))`
    names = second if "glob" in name else [ANY]
    return [os.path.join(top, *["**"] * is_deep, each) for top in folders for each in names]


def _values(known: Known, effects: Effects) -> tuple[PathValues, set[str]]:
    """What its expressions may come to, and the names of the lists that patterns stand for."""
    nodes = [node for code in effects.called for node in ast.walk(code.node)]
    loops = [node for node in nodes if isinstance(node, ast.For | ast.comprehension)]
    parts = [part for loop in loops for part in ast.walk(loop.iter)]
    parts += (
        part for call in filter(files.is_read_by, effects.calls) for part in syntax.arguments(call)
    )
    counts: dict[str, int | None] = dict.fromkeys(map(name_of, parts))  # of the items gone through
    for part in parts:
        match part:
            case ast.Subscript(whole, ast.Slice(upper=ast.Constant(int(count)))):
                counts[name_of(whole)] = count
    held = defaultdict[str, set[str]](set)
    for name in effects.scope.bindings.keys() & known.namespace.keys():
        for key, value in _leaves(known, name, known.namespace[name], _DEEPEST):
            held[key].update(_texts(value, counts.get(key, _MOST_ITEMS)))
    for loop in loops:
        texts = {text for each in ast.walk(loop.iter) for text in held.get(name_of(each), ())}
        for target in ast.walk(loop.target):
            held[name_of(target)] |= texts
    long_lists = {name for name, texts in held.items() if any(ANY in each for each in texts)}
    return PathValues(nodes, {k: v for k, v in held.items() if k and v}, set(), set()), long_lists


def _leaves(known: Known, name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """A value, and those in it if it is settings, each with its last name."""
    yield name, value
    if depth and id(value) not in known.objects:
        for key, each in settings_of(known, value).items():
            yield from _leaves(known, key, each, depth - 1)


def _texts(value: Any, count: int | None) -> Iterable[str]:
    """A text or a path, or so many of those in a list. Patterns stand for a great many."""
    items = value if id(type(value)) in (id(list), id(tuple)) else [value]
    if not (items and issubclass(type(items[0]), str | PurePath)):
        return ()
    texts = [str(each) for each in items[:count] if issubclass(type(each), str | PurePath)]
    return texts if len(texts) <= _MOST_ITEMS else _patterns(texts)


def _patterns(texts: list[str]) -> set[str]:
    """What matches all the texts, for each depth and ending among them."""
    start = os.path.commonprefix(texts)  # noqa: RUF071
    rests = (text[len(start) :].replace("\\", "/") for text in texts)
    shapes = {(rest.count("/"), os.path.splitext(rest)[1]) for rest in rests}
    return {start + "/".join(ANY * (depth + 1)) + end for depth, end in shapes}
