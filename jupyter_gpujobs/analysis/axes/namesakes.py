"""What has an axis's name, though a user would make the edit elsewhere.

That is so for `epochs = config["epochs"]`, and for `dropout = nn.Dropout(0.5)` if numbers are swept.
"""

import ast
from collections.abc import Collection

from ..planning.steps import Step
from ..reading import syntax
from ..reading.syntax import overlap
from ..snapshots import MODULE
from .places import Site
from .signatures import Signatures
from .survey import Survey


class Namesakes:
    def __init__(self, survey: Survey, signatures: Signatures) -> None:
        self._survey, self._signatures = survey, signatures

    def assignments(self, key: str) -> list[Site]:
        """Those of the last statement above the cell to assign a variable, or the first in it."""
        survey = self._survey
        if key in survey.body.needs & survey.body.binds & survey.flow.names.keys():
            return []  # the cell reads the notebook's value too, so no one assignment stands for it
        above = (step for step in reversed(survey.sources) if step.statement)
        step = next((s for s in (*survey.job.body, *above) if key in s.code.binds), None)
        return [
            Site(step, node, value)
            for node in syntax.flattened([step.node] if step else [])
            for target, value in syntax.assignments(node)
            if step and target == key
        ]

    def spread_from(self, key: str) -> str:
        """The field that a variable came from, as by `globals().update(cfg)`, if the job reads it."""
        survey, version = self._survey, self._survey.flow.names.get(key)
        step = version.value.binder if version and survey.reads(key) else None
        held = survey.effects(step).scope.bindings if step and step.code.looks_up else {}
        found = [f"{name}.{key}" for name, each in held.items() if key in each.snapshot.fields]
        return found[0] if len(found) == 1 else ""

    def is_made_from(self, key: str, path: str, is_plain: bool) -> bool:
        """Whether the variable only passes that field on, or is an object that the field chooses."""
        if not (sites := self.assignments(key)):
            return False
        if not is_plain:
            return all(syntax.dotted(each.value) == path for each in sites)
        if (version := self._survey.flow.names.get(key)) and version.snapshot.kind == MODULE:
            return True
        values = [each.value for each in sites if each.value]
        computes = (isinstance(value, ast.BinOp) or _computes(value, path) for value in values)
        return bool(values) and self.reads(sites[0].step, path) and not any(computes)

    def makes_object(self, value: ast.expr | None) -> bool:
        """Whether it calls a class, or puts a number into an array. It then computes nothing."""
        if not isinstance(value, ast.Call):
            return False
        target = self._signatures.callee(value)
        is_class = isinstance(target, type) and target.__module__ != "builtins"
        return is_class or syntax.callee(value) in ("tensor", "array", "asarray")

    def number_in(self, site: Site, kinds: Collection[type]) -> Site | None:
        """The one number that an object is made from, if the swept values are of its kind."""
        value: ast.expr | None = site.value if isinstance(site.value, ast.Call) else None
        while isinstance(value, ast.Call) and self.makes_object(value):
            given = [a for a in syntax.arguments(value) if type(getattr(a, "value", 0)) is not bool]
            value = given[0] if len(given) == 1 else None
        kind = type(value.value) if isinstance(value, ast.Constant) else None
        is_alike = kind in (int, float) and kinds and set(kinds) <= {int, kind}
        return site._replace(value=value) if is_alike else None

    @staticmethod
    def reads(step: Step, path: str) -> bool:
        return any("." in each and overlap(each, path) for each in step.code.mentions)


def _computes(value: ast.expr, path: str) -> bool:
    parts = (each for node in ast.walk(value) if type(node) is ast.BinOp for each in ast.walk(node))
    return path in map(syntax.dotted, parts)
