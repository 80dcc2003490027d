"""The edits that give a job's code its swept values."""

import ast
from collections.abc import Collection
from dataclasses import dataclass, field

from ..instructions import alias
from ..planning.steps import Level, PlanError, Step, set_call
from ..reading import syntax
from ..reading.code import Code, reader_of
from ..reading.syntax import Function
from ..snapshots import is_package
from .places import Site
from .survey import Survey


@dataclass
class Axes:
    """The keys of a sweep's configs."""

    keys: list[str]
    always: Collection[str]  # that every config has
    ranges: Collection[str] = ()  # that were given as a `range`
    paths: Collection[str] = ()  # the dotted ones that lead somewhere
    texts: Collection[str] = ()  # the words in their values, and in the cell
    words: dict[str, set[str]] = field(default_factory=dict)  # in each one's texts
    functions: dict[str, tuple[Function, ...]] = field(default_factory=dict)  # among their values
    plain_types: dict[str, set[type]] = field(default_factory=dict)  # if all are like numbers


class AxisEdits:
    def __init__(self, survey: Survey, axes: Axes) -> None:
        self.anchors: dict[str, Step | None] = {}  # by key, the step after which it is last set
        self._survey, self._axes = survey, axes
        self._after: dict[Step | None, list[Step]] = {}

    def steps(self) -> list[Step]:
        """The notebook's steps, with those that set the axes."""
        steps = self._survey.job.steps
        return [
            *self._after.get(None, ()),
            *(s for each in steps for s in (each, *self._after.get(each, ()))),
        ]

    def set_after(self, step: Step | None, key: str, path: str) -> None:
        """Add a step that gives the path its swept value, after that step or before the first."""
        anchor = (
            step.node if step else ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        )
        source = (step or self._survey.job.body[0]).source
        new = Step(source, Code(syntax.statement(set_call(key, path), anchor)), sets=(key, path))
        new.is_optional = key not in self._axes.always
        new.functions = (*self._axes.functions.get(key, ()), *self._looked_up(key))
        new.keys.add(key)
        self._after.setdefault(step, []).append(new)
        self.anchors[key] = step

    def _looked_up(self, key: str) -> list[Function]:
        """What stands for the variables that a `globals()[key]` above the cell may find."""
        scopes = (self._survey.effects(step).scope for step in self._survey.job.steps)
        if not any(each.looks_up and key in each.paths for each in scopes):
            return []
        words = self._axes.words.get(key, ())
        names = (name for name in self._survey.flow.names if not is_package(name))
        return [reader_of(n for n in names if any(f"_{word}_" in f"_{n}_" for word in words))]

    def fill(self, place: Site, key: str) -> None:
        """Put the swept value in the place of the written one."""
        name = alias(key)

        def value(old: ast.expr) -> ast.expr:
            if key in self._axes.always:
                return ast.Name(name, ast.Load())
            lookup = ast.parse(f"globals().get({name!r})", mode="eval").body
            assert isinstance(lookup, ast.Call)
            syntax.located(lookup, place.shown)
            lookup.args.append(old)
            return lookup

        if key not in self._axes.always and not place.value:
            raise PlanError(
                f"Only some configs have {key}, and {place.quote()} has no value for the rest. "
                "Give it one."
            )
        place.fill(value)
        place.step.keys.add(key)
        place.step.level = Level.DIFFERS

    def in_expressions(self, steps: list[Step], key: str) -> None:
        """Replace the literal in `(key := 1)`, since the same line goes on to use it."""
        for step in (step for step in steps if key in step.code.binds):
            for node in (each for each in ast.walk(step.node) if isinstance(each, ast.NamedExpr)):
                if node.target.id == key and syntax.is_literal(node.value):
                    self.fill(Site(step, node, node.value), key)
