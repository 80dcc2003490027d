"""The code that a sweep's jobs depend on, before any axis is set."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Collection, Iterable, Mapping
from types import ModuleType
from typing import Any

from ..observing.record import Record
from ..observing.timeline import Timeline
from ..planning.body import Body
from ..planning.flow import Flow
from ..planning.needs import JobCode
from ..planning.steps import Step
from ..planning.values import Version
from ..reading import syntax
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.syntax import dotted, leaf, overlap, root
from ..reading.uses import Uses
from ..snapshots import MISSING, is_package


def resolve(owner: Any, path: str) -> Any:
    """The object at a path, found without running any instance's code. MISSING if there is none."""
    for word in path.split("."):
        if isinstance(owner, Mapping) and word in owner:
            owner = owner[word]
        elif isinstance(owner, ModuleType | type):
            owner = getattr(owner, word, MISSING)
        else:
            owner = inspect.getattr_static(owner, word, MISSING)
        if owner is MISSING:
            break
    return owner


class Survey:
    def __init__(self, record: Record, timeline: Timeline, job: JobCode) -> None:
        self.record, self.timeline, self.job = record, timeline, job
        self.namespace: dict[str, Any] = record.known.namespace
        self.flow = flow = Flow(record, timeline, kept=job.kept, is_survey=True).run(job.steps)
        self.body = Body(flow, job.body, record.definitions, job.more)
        self.position = {step: at for at, step in enumerate([*job.steps, *job.body])}
        values = self.ancestors(self.versions(self.body.needs))
        self.sources = [*(step for step in job.steps if step in values), *job.body]
        # These make no value that the job reads, but may change what it computes.
        others = [step for stream in flow.streams.seeded.values() for step in stream.drawers]
        settings = self.versions(name for name in flow.names if is_package(name))
        every = self.ancestors(settings, [*values, *others, *job.marked, *job.for_modules])
        self.influences = [*(step for step in job.steps if step in every), *job.body]
        self.uses = functools.cache(self._uses)

    def versions(self, names: Iterable[str]) -> list[Version]:
        """Those of the names that the notebook has when the sweep's cell begins."""
        known = (name for name in names if name in self.flow.names and name not in self.job.kept)
        return [self.flow.names[name] for name in known]

    def ancestors(self, versions: Iterable[Version], steps: Iterable[Step] = ()) -> set[Step]:
        return self.flow.ancestors(versions, steps)

    @functools.cached_property
    def sure_sources(self) -> set[Step]:
        """Without those that only might have changed a value, as fitting an earlier model might."""
        versions = self.versions(self.body.needs)
        return self.flow.ancestors(versions, by_suspects=False) | {*self.job.body}

    def effects(self, step: Step) -> Effects:
        return self.body.effects.get(step) or self.flow.visits[step].effects

    def owner(self, path: str) -> Any:
        """The kernel's object that holds the path's last part."""
        with contextlib.suppress(Exception):
            return resolve(self.namespace, path.rpartition(".")[0])
        return MISSING

    def count_calls(self, name: str) -> int:
        """How many calls of that name there are in the code that makes the job's values."""
        nodes = (node for step in self.sources for node in ast.walk(step.node))
        return sum(isinstance(node, ast.Call) and dotted(node.func) == name for node in nodes)

    def follows(self, step: Step, keys: Collection[str], path: str) -> bool:
        """Whether another axis than the one at that path decides which of its branches run."""
        tests = (n.test for n in syntax.flattened([step.node]) if isinstance(n, ast.If))
        paths = {each for test in tests for each in Code(ast.Expr(test)).reads}
        for each in reversed(list(self.position)[: self.position[step]]):
            if not paths.isdisjoint({*each.code.binds, *each.code.stores}):
                paths.update(self.effects(each).scope.paths)
        others = (key for key in keys if key not in (path, leaf(path)))
        return any(overlap(each, key) or leaf(each) == key for key in others for each in paths)

    def reads(self, name: str) -> bool:
        return name in self.body.needs or any(
            name == root(path)
            for step in self.influences
            for path in self.effects(step).scope.paths
        )

    def _uses(self, after: int = -1, before: int | None = None) -> Uses:
        """What the code between two positions does with each value."""
        within = range(after + 1, len(self.position) if before is None else before)
        steps = [step for step in self.influences if self.position[step] in within]
        return Uses(map(self.effects, steps), self.job.body[-1].node if self.job.body else None)
