"""Where a setting's value is first written, when later statements only hand it on.

That is so for a subclass, for `cfg = Config(**base)`, and for a function that makes the settings.
"""

import ast
import re
from typing import NamedTuple

from ..planning.steps import Step
from ..reading import syntax
from ..reading.code import of_function
from ..reading.syntax import leaf, overlap, root
from ..snapshots import token
from . import places
from .derived import computes_with, is_update
from .places import Site
from .signatures import Signatures
from .survey import Survey


class Origin(NamedTuple):
    place: Site
    is_used: bool  # before the last statement to hand it on has run
    is_recomputed: bool  # on its way, as by `self.lr *= 2`


def find(survey: Survey, signatures: Signatures, setter: Step, path: str) -> Origin | None:
    """The one place that the path's value comes from, unless other settings come from there too."""
    name, above = leaf(path), survey.ancestors((), [setter])
    chain = [step for step in survey.job.steps if step in above]
    is_interpolated = _is_interpolated(chain, name)
    if any(places.written(setter, name, signatures)) and not is_interpolated:
        return None
    found = places.find(chain, name, signatures)
    if len(found) != 1 or not (place := found[0]).value or _is_shared(survey, chain, path):
        return None
    run = [node for step in chain for node in _run_by(survey, step)]
    is_recomputed = any(is_update(line, name) for node in run for line in ast.walk(node))
    fields = survey.flow.names[root(path)].snapshot.fields
    if isinstance(place.value, ast.Constant) and not is_recomputed:
        written = token(place.value.value)
        if fields.get(path.partition(".")[2], written) != written:
            return None  # something else has chosen the value
    earlier = (s for s in survey.sources if survey.position[s] < survey.position[setter])
    readers = [s for s in earlier if any(overlap(path, p) for p in survey.effects(s).scope.paths)]
    is_used = is_recomputed or is_interpolated or bool(readers) or computes_with(run, name)
    return Origin(place, is_used, is_recomputed)


def _run_by(survey: Survey, step: Step) -> list[ast.AST]:
    """The code that a step runs, which leaves out the functions that it only defines."""
    if isinstance(step.node, syntax.DEFINITIONS):
        lines = step.node.body if isinstance(step.node, ast.ClassDef) else []
        return [line for line in lines if not isinstance(line, syntax.FUNCTIONS)]
    effects = survey.effects(step)
    makers = filter(syntax.is_constructor, effects.scope.functions)
    return [code.node for code in dict.fromkeys([*effects.called, *map(of_function, makers)])]


def _is_shared(survey: Survey, chain: list[Step], path: str) -> bool:
    """Whether the chain makes another setting of that name, which is to keep its value."""
    made = {
        f"{name}.{field}": step
        for step in chain
        for name, each in (step.statement.made.items() if step.statement else ())
        for field in (each.fields if each else ())
        if leaf(field) == leaf(path)
    }
    made.pop(path, None)
    read = {
        p for step in survey.sources if step not in chain for p in survey.effects(step).scope.paths
    }
    makers = (step.node.name for step in chain if isinstance(step.node, syntax.DEFINITIONS))
    return (
        chain[-1] in made.values()
        or any(overlap(other, each) for other in made for each in read)
        or any(survey.count_calls(name) > 1 for name in makers)
    )


def _is_interpolated(steps: list[Step], name: str) -> bool:
    """Whether a text refers to it as OmegaConf's do."""
    pattern = re.compile(rf"\$\{{[^{{}}]*\b{re.escape(name)}\b")
    return any(pattern.search(text) for step in steps for text in step.code.strings)
