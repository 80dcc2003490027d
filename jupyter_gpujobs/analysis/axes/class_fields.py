"""Where the body of a class of settings gives a field its value."""

import ast
from collections.abc import Collection, Iterator

from ..planning.steps import PlanError, Step
from ..reading import syntax
from ..reading.code import Code
from ..reading.syntax import leaf, overlap
from .derived import is_update
from .places import Site


def places_to_edit(
    step: Step, cls: ast.ClassDef, path: str, keys: Collection[str]
) -> tuple[list[Site], bool]:
    """Those that must get a swept value, and whether the body then has the last word on it."""
    words, mentions = path.split(".")[1:], Code(cls).mentions
    tails = [".".join(words[at:]) for at in range(len(words))]
    is_read = any(overlap(each, tail) for each in mentions for tail in tails)
    found, is_decided = list[Site](), False
    for line, sites in _assigning(step, cls, words):
        tested = {syntax.dotted(each) for each in ast.walk(getattr(line, "test", ast.Pass()))}
        if found and len(sites) == 1 and tested & set(map(leaf, keys)):
            is_decided = True  # it runs as written, as `if model == "small": lr = 1` must
        else:
            found = [*found, *sites] if syntax.blocks(line) else sites
    if not (is_read or is_decided):
        return [], False
    for site in (each for each in found if not each.value):
        raise PlanError(
            f"{path} is swept, but it comes from {site.quote()}, and its class goes on to use it. "
            "Give it a line of its own there."
        )
    is_updated = any(is_update(line, words[-1]) for line in ast.walk(cls))
    return found, bool(found) and (is_decided or is_updated)


def _assigning(
    step: Step, cls: ast.ClassDef, words: list[str]
) -> Iterator[tuple[ast.stmt, list[Site]]]:
    """Each of a class's statements that gives a value to the path within it, with the places."""
    for line in cls.body:
        if isinstance(line, ast.ClassDef) and line.name == words[0] and words[1:]:
            yield from _assigning(step, line, words[1:])
            continue
        sites = [
            Site(step, inner, inside(value, words[target.count(".") + 1 :]))
            for inner in syntax.flattened([line])
            for target, value in syntax.assignments(inner)
            if syntax.is_within(".".join(words), target) and not is_update(inner, leaf(target))
        ]
        yield from [(line, sites)] if sites else ()


def inside(value: ast.expr | None, words: list[str]) -> ast.expr | None:
    """The part of nested dicts or calls that those keys lead to."""
    for word in words:
        parts = getattr(value, "keywords", None) or [value]
        value = dict(pair for part in parts if part for pair in syntax.named_values(part)).get(word)
    return value
