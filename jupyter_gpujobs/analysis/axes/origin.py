"""Where a setting's value is first written, when later statements only hand it on.

That is so for a subclass, for `cfg = Config(**base)`, and for a function that makes the settings.
"""

import ast
import re
from typing import NamedTuple

from ..planning.steps import Step
from ..reading import syntax
from ..reading.code import of_function
from ..reading.effects import Effects
from ..reading.syntax import leaf, overlap, root
from ..reading.uses import Use, Uses
from ..snapshots import MISSING, Has, token
from . import places
from .derived import computes_with, is_update
from .places import Site
from .signatures import Signatures
from .survey import Survey, resolve


class Origin(NamedTuple):
    place: Site
    is_used: bool  # before the last statement to hand it on has run
    is_recomputed: bool  # on its way, as by `self.lr *= 2`
    readers: list[tuple[Step, str]]  # that compute with it under an earlier path
    has_unlisted: bool  # it went through an object whose fields the record lacks, as pydantic's


def find(survey: Survey, signatures: Signatures, setter: Step, path: str) -> Origin | None:
    """The one place that the path's value comes from, unless other settings come from there too."""
    name, above = leaf(path), survey.ancestors((), [setter])
    chain = [step for step in survey.job.steps if step in above]
    is_interpolated = _is_interpolated(chain, name)
    if any(places.written(setter, name, signatures)) and not is_interpolated:
        return None
    found = places.find(chain, name, signatures)
    if len(found) != 1 or not (place := found[0]).value:
        return None
    others = {k: step for k, step in _settings(chain, name).items() if k != path}
    makers = (step.node.name for step in chain if isinstance(step.node, syntax.DEFINITIONS))
    if chain[-1] in others.values() or any(survey.count_calls(each) > 1 for each in makers):
        return None
    readers = [
        (step, other)
        for step in survey.sources
        for other in (others if step not in chain else ())
        if _computes_with(survey.effects(step), other)
    ]
    if any(_may_copy(survey.effects(step), step, other) for step, other in readers):
        return None
    run = [node for step in chain for node in _run_by(survey, step)]
    is_recomputed = any(is_update(line, name) for node in run for line in ast.walk(node))
    fields = survey.flow.names[root(path)].snapshot.fields
    if isinstance(place.value, ast.Constant) and not is_recomputed:
        written = token(place.value.value)
        if fields.get(path.partition(".")[2], written) != written:
            return None  # something else has chosen the value
    earlier = (s for s in survey.sources if survey.position[s] < survey.position[setter])
    is_read = any(overlap(path, p) for s in earlier for p in survey.effects(s).scope.paths)
    is_used = is_recomputed or is_interpolated or is_read or computes_with(run, name)
    return Origin(place, is_used, is_recomputed, readers, _has_unlisted(survey, chain, path))


def _run_by(survey: Survey, step: Step) -> list[ast.AST]:
    """The code that a step runs, which leaves out the functions that it only defines."""
    if isinstance(step.node, syntax.DEFINITIONS):
        lines = step.node.body if isinstance(step.node, ast.ClassDef) else []
        return [line for line in lines if not isinstance(line, syntax.FUNCTIONS)]
    effects = survey.effects(step)
    makers = filter(syntax.is_constructor, effects.scope.functions)
    return [code.node for code in dict.fromkeys([*effects.called, *map(of_function, makers)])]


def _computes_with(effects: Effects, path: str) -> bool:
    is_shown = isinstance(effects.scope.code.node, ast.Expr)
    is_read = any(overlap(path, each) for each in effects.scope.paths)
    return is_read and not (is_shown and Uses([effects]).of(path) <= Use.SHOWN)


def _may_copy(effects: Effects, step: Step, path: str) -> bool:
    """Whether a reader makes other settings from that one, as any use of a whole class may."""
    is_class = effects.scope.snapshot(root(path)).has & Has.CLASS
    return bool(_settings([step], leaf(path)) or (is_class and path not in effects.scope.paths))


def _settings(steps: list[Step], name: str) -> dict[str, Step]:
    """The paths of that last name in what the steps make."""
    return {
        f"{holder}.{field}": step
        for step in steps
        for holder, each in (step.statement.made.items() if step.statement else ())
        for field in (each.fields if each else ())
        if leaf(field) == name
    }


def _has_unlisted(survey: Survey, steps: list[Step], path: str) -> bool:
    made = (pair for step in steps if step.statement for pair in step.statement.made.items())
    return any(
        resolve(survey.namespace, f"{holder}.{leaf(path)}") is not MISSING
        for holder, each in made
        if each and each.identity and not (each.fields or each.has & Has.CLASS)
    )


def _is_interpolated(steps: list[Step], name: str) -> bool:
    """Whether a text refers to it as OmegaConf's do."""
    pattern = re.compile(rf"\$\{{[^{{}}]*\b{re.escape(name)}\b")
    return any(pattern.search(text) for step in steps for text in step.code.strings)
