"""The body of a `%%gpu_sweep` cell, or a step of its plan, as something that a job can call."""

import contextlib
import inspect
from collections.abc import Iterator
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

from ..analysis.instructions import Outline
from ..analysis.observing.digests import quick_digest
from ..shipping.steps import START, Start
from ..shipping.values import job_globals
from . import axes, draws, guarding, reporting, restoring, variables


class Cell:
    kept: frozenset[str] = frozenset()  # the keys that the plan's steps have set
    optional: frozenset[str] = frozenset()  # dotted keys that need not lead anywhere yet

    def __init__(self, body: FunctionType, last: FunctionType) -> None:
        """Take the cell's statements and last expression, as functions so that their globals ship."""
        self.__name__ = "cell"
        self._gpujobs_body, self._gpujobs_last = body, last

    @property
    def codes(self) -> tuple[CodeType, CodeType]:
        return self._gpujobs_body.__code__, self._gpujobs_last.__code__

    def __call__(self, /, **config: Any) -> Any:
        scope = self._gpujobs_body.__globals__
        for name in ("report", "progress", "current_job"):
            scope.setdefault(name, getattr(reporting, name))
        axes.values.update(config)
        for key in (key for key in config if key not in self.kept):
            axes.set_one(key, key.partition(".")[0] in scope and key not in self.optional)
        start = scope.pop(START, None)
        with _as_sweeps_cell(start, scope) if start else contextlib.nullcontext():
            return self._run(scope)

    def _run(self, scope: dict[str, Any]) -> Any:
        codes = self.codes

        async def run_awaiting() -> Any:
            for code in codes:
                result = eval(code, scope)
                if code.co_flags & inspect.CO_COROUTINE:
                    result = await result
            return result

        if any(code.co_flags & inspect.CO_COROUTINE for code in codes):
            return import_module("asyncio").run(run_awaiting())
        exec(codes[0], scope)
        return eval(codes[1], scope)


@contextlib.contextmanager
def _as_sweeps_cell(start: Start, scope: dict[str, Any]) -> Iterator[None]:
    for key in () if start.known is None else sorted(axes.values.keys() - set(start.known)):
        raise ValueError(
            f"{key} was not swept at launch, so the job's plan would leave it out. Run the cell again "
            f"with {key} among its axes."
        )
    restoring.prepare_axes(start.keys, start.replicates)
    guarding.refuse_reading(start.stale_files)
    draws.start_cell(start.draws, follows_steps=bool(restoring.setup_done))
    outline = start.outline
    before = {name: quick_digest(scope[name], scope) for name in outline.reached if name in scope}
    try:
        yield
    finally:
        changed = [name for name, was in before.items() if _has_changed(scope, name, was, outline)]
        job_globals.note_changed([*changed, *axes.values])
        values = {name: scope[name] for name in (*outline.assigned, *changed) if name in scope}
        variables.keep(
            variables.Final(values, frozenset(outline.counters), frozenset(outline.grown))
        )


def _has_changed(scope: dict[str, Any], name: str, was: tuple[int, bool], outline: Outline) -> bool:
    digest, is_partial = quick_digest(scope.get(name), scope)
    return digest != was[0] or (is_partial and name in outline.likely)
