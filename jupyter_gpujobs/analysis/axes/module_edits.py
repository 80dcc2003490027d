"""Editing the functions of the user's modules, as a step's edits do for the notebook's."""

import ast
import contextlib
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ..planning.steps import Step
from ..reading import local_functions, syntax
from ..reading.bytecode import nested
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.local_functions import LocalFunction
from ..reading.syntax import Source
from .survey import resolve


class ModuleEdits:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._steps: dict[LocalFunction, Step] = {}

    def reached_by(self, effects: Effects) -> Iterator[Step]:
        """A step for the definition of each function that a statement may call."""
        calls = filter(effects.is_of_modules, effects.calls)
        for each in local_functions.reached(calls, self._namespace, is_deep=True):
            if each not in self._steps:
                filename = each.function.__code__.co_filename
                self._steps[each] = Step(Source(filename, "", filename), Code(each.node))
            yield self._steps[each]

    def classes(self) -> list[ast.ClassDef]:
        """Those of the modules that have been reached."""
        modules = {each.module for each in self._steps}
        return [node for module in modules for node in module.body if type(node) is ast.ClassDef]

    def starts_a_model(self, step: Step, call: ast.Call) -> bool:
        """Whether a call makes an estimator, or a key for `init`. Other seeds may be the data's."""
        if syntax.callee(call) in ("PRNGKey", "key"):
            return any(getattr(each, "attr", "") == "init" for each in ast.walk(step.node))
        function: Any = next(each.function for each, own in self._steps.items() if own is step)
        with contextlib.suppress(Exception):  # a lazy module may raise anything
            made = resolve(function.__globals__, syntax.dotted(call.func))
            return (
                isinstance(made, type) and hasattr(made, "fit") and not hasattr(made, "transform")
            )
        return False

    def __contains__(self, step: Step) -> bool:
        return step in self._steps.values()

    def compiled(self) -> dict[tuple[str, str], CodeType]:
        """The code of those that were edited, by module and qualified name."""
        return {
            (each.function.__module__, each.function.__qualname__): _compiled(each.module, step)
            for each, step in self._steps.items()
            if step.edits
        }


def _compiled(module: ast.Module, step: Step) -> CodeType:
    """Compile it within its module, so that a method has its class's cell and private names."""
    node: Any = step.node
    place = node.name, [*node.decorator_list, node][0].lineno
    whole = ast.fix_missing_locations(step.copy(module))
    codes = nested(compile(whole, step.source.filename, "exec", dont_inherit=True))
    return next(code for code in codes if (code.co_name, code.co_firstlineno) == place)
