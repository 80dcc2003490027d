"""Replacing the assignments of an axis that come before anything reads it.

Each such line stays, and is followed by a call that sets the swept value again. So one rule serves
`lr = 0.1`, `lr, n = 0.1, 10`, `class CFG: ...` and `args = parser.parse_args([])`.
"""

import ast
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ..planning.steps import PlanError, Step
from ..reading import syntax
from ..reading.code import Code, of_function
from ..reading.effects import Effects
from ..reading.scope import Scope
from ..reading.syntax import is_within, overlap
from .survey import Survey

_DROP_THE_BLOCK = "Remove that line, and keep the block under it."
_NAME_THE_START = "That follows its loop, so give a number in it a name of its own, and sweep that."


class Default(NamedTuple):
    step: Step
    node: ast.stmt
    target: str  # the path that it assigns: the axis's, or a holder's

    def quote(self) -> str:
        return self.step.source.quote(self.node)


class Defaults:
    """Goes through some steps in order, for one path."""

    def __init__(self, survey: Survey, steps: list[Step], path: str) -> None:
        self.found: list[Default] = []
        self.later: list[Default] = []  # that give it a literal whatever happens, once it is read
        # What comes before any read and cannot be replaced, each with advice.
        self.overwrites: list[tuple[str, str]] = []
        self.is_read = False
        self._survey, self._path, self._definitions = survey, path, survey.record.definitions
        for step in steps:
            self._scope = survey.effects(step).scope
            if self._may_matter(step.code):
                self._block(step, [step.node], is_schedule=False, in_loop=False)

    @property
    def are_sure(self) -> bool:
        """Whether one of those found is sure to run, unlike `if debug: lr = 1`."""
        steps = [each.step for each in self.found]
        return any(not step.code.has_branch or steps.count(step) > 1 for step in steps) or any(
            each.node is each.step.node or each.target in each.step.code.sure for each in self.found
        )

    def drop_decided(self, keys: Collection[str]) -> None:
        """Leave as written what only overrides an earlier value, in a branch that an axis decides."""
        steps = [each.step for each in self.found]
        has_value = syntax.root(self._path) in self._survey.flow.names
        self.found = [
            each
            for at, each in enumerate(self.found)
            if not ((at or has_value) and isinstance(each.step.node, ast.If))
            or steps.count(each.step) > 1
            or not self._survey.follows(each.step, keys, self._path)
        ]

    def _may_matter(self, code: Code) -> bool:
        name = syntax.root(self._path)
        codes = [code, *map(of_function, self._scope.functions)]
        return any(name == syntax.root(p) for c in codes for p in (*c.binds, *c.reads, *c.stores))

    def _block(self, step: Step, nodes: list[ast.stmt], is_schedule: bool, in_loop: bool) -> None:
        for node in nodes:
            inner = syntax.blocks(node)
            heads = [
                n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr | ast.withitem)
            ]
            parts: list[Any] = [
                getattr(each, "context_expr", each)
                for each in heads
                if each is not getattr(node, "target", 0)
            ]
            effects = self._effects(ast.Expr(ast.Tuple(parts, ast.Load())) if inner else node)
            if not self.is_read:
                self.overwrites += ((each, "") for each in self._assigned_by_functions(effects))
            self.is_read |= self._reads(effects, node)
            for target, value in syntax.assignments(node):
                if not is_within(self._path, target):
                    continue
                if self.is_read:
                    is_fixed = (
                        node is step.node and target == self._path and syntax.is_literal(value)
                    )
                    self.later += [Default(step, node, target)] * is_fixed
                elif inner:
                    self.overwrites.append((step.source.quote(node), _DROP_THE_BLOCK))
                elif is_schedule:
                    continue
                elif not (in_loop and target == self._path and _varies(value or node, step)):
                    self.found.append(Default(step, node, target))
                elif syntax.is_size(value or getattr(node, "value", None)):
                    self.is_read = True  # as by `n, _ = x.shape`, the name now means something else
                else:
                    self.overwrites.append((step.source.quote(node), _NAME_THE_START))
            is_branch, is_loop = isinstance(node, ast.If), isinstance(node, syntax.LOOPS)
            for (
                block
            ) in inner:  # a branch in a loop is a schedule, as `if epoch == 9: lr = 0.01` is
                self._block(step, block, is_schedule or (in_loop and is_branch), in_loop or is_loop)

    def _effects(self, node: ast.stmt) -> Effects:
        return Effects(Scope(Code(node), self._scope.binding, self._definitions))

    def _reads(self, effects: Effects, node: ast.stmt) -> bool:
        scope = effects.scope
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            is_plain = len(scope.code.calls) == 1 and effects.shows(node.value, is_discarded=True)
            if is_plain:
                return False
        codes = [scope.code, *map(of_function, scope.functions)]
        return any(overlap(path, self._path) for code in codes for path in code.reads)

    def _assigned_by_functions(self, effects: Effects) -> Iterator[str]:
        for code in effects.called[1:]:
            is_global = self._path in (code.binds | code.stores & code.reads.keys())
            for node in getattr(code.node, "body", ()) if is_global else ():
                value = dict(syntax.assignments(node)).get(self._path)
                if value and not any(syntax.dotted(n) == self._path for n in ast.walk(value)):
                    source = self._definitions.sources.get(code.node)  # type: ignore[arg-type]
                    yield source.quote(node) if source else f"`{ast.unparse(node)}`"


def _varies(node: ast.AST, step: Step) -> bool:
    """Whether it reads something that the step's loop assigns."""
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return any(isinstance(each.ctx, ast.Load) and each.id in step.code.binds for each in names)


def overwritten(key: str, place: str, advice: str = "") -> PlanError:
    advice = advice or f"Remove that line, or compute it from {key}."
    return PlanError(f"{key} is swept, but {place} overwrites it. {advice}")
