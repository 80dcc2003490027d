"""The body of a `%%gpu_sweep` cell, as something that a job can call."""

import dis
import inspect
import itertools
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

from . import axes, reporting, variables


class Cell:
    kept: frozenset[str] = frozenset()  # the keys that set-up cells have assigned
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
        codes = self.codes

        async def run_awaiting() -> Any:
            for code in codes:
                result = eval(code, scope)
                if code.co_flags & inspect.CO_COROUTINE:
                    result = await result
            return result

        try:
            if any(code.co_flags & inspect.CO_COROUTINE for code in codes):
                return import_module("asyncio").run(run_awaiting())
            exec(codes[0], scope)
            return eval(codes[1], scope)
        finally:
            variables.keep(_final(codes[0], scope))


def _final(code: CodeType, scope: dict[str, Any]) -> variables.Final:
    """A rough reading of the body, which stands in for that of the analysis."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    stores = [(a.opname, b.argval) for a, b in pairs if b.opname in ("STORE_NAME", "STORE_GLOBAL")]
    grown = [name for name in code.co_names if isinstance(scope.get(name), list | dict)]
    values = {
        name: scope[name] for name in [*(name for _, name in stores), *grown] if name in scope
    }
    counters = frozenset(name for before, name in stores if before == "FOR_ITER")
    return variables.Final(values, counters, frozenset(grown))
