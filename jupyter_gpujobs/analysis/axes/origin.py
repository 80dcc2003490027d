"""Where a setting's value is first written, when later statements only hand it on.

That is so for `cfg = {**cfg, "n": 3}`, for a subclass, and for a function that makes the settings.
"""

import ast
import re
from typing import NamedTuple

from ..planning.steps import Step
from ..reading import syntax
from ..reading.code import of_function
from ..reading.syntax import leaf, root
from ..snapshots import token
from . import places
from .derived import computes_with, is_update
from .places import Site
from .signatures import Signatures
from .survey import Survey


class Origin(NamedTuple):
    place: Site
    is_used: bool  # before the last statement to hand it on has run
    is_recomputed: bool  # on its way, as by `replace(cfg, lr=cfg.lr * 2)`


def find(survey: Survey, signatures: Signatures, setter: Step, path: str) -> Origin | None:
    """The one place that the path's value comes from, unless other settings come from there too."""
    name, above = leaf(path), survey.ancestors((), [setter])
    chain = [step for step in survey.job.steps if step in above]
    own = [each.value for each in places.written(setter, name, signatures)]
    updates = [value for value in own if value and path in map(syntax.dotted, ast.walk(value))]
    is_interpolated = _is_interpolated(chain, name)
    found = places.find(chain, name, signatures) if own == updates or is_interpolated else []
    if len(found) != 1 or not isinstance((place := found[0]).value, ast.Constant):
        return None
    others = {
        s: survey.ancestors((), [s]) for s in survey.sources if s.statement and s not in above
    }
    beside = [step for step, each in others.items() if place.step in each and setter not in each]
    if _is_shared(survey, chain, beside, name):
        return None
    run = [node for step in chain for node in _run_by(survey, step)]
    is_recomputed = any(syntax.dotted(value) != path for value in updates)
    is_recomputed |= any(is_update(line, name) for node in run for line in ast.walk(node))
    fields, written = survey.flow.names[root(path)].snapshot.fields, token(place.value.value)
    if not is_recomputed and fields.get(path.partition(".")[2], written) != written:
        return None  # something else has chosen the value
    run += [node for step in beside for node in _run_by(survey, step)]
    return Origin(
        place, is_recomputed or is_interpolated or computes_with(run, name), is_recomputed
    )


def _run_by(survey: Survey, step: Step) -> list[ast.AST]:
    """The code that a step runs, which leaves out the functions that it only defines."""
    if isinstance(step.node, syntax.DEFINITIONS):
        lines = step.node.body if isinstance(step.node, ast.ClassDef) else []
        return [line for line in lines if not isinstance(line, syntax.FUNCTIONS)]
    effects = survey.effects(step)
    makers = (f for f in effects.scope.functions if getattr(f, "name", "") in syntax.CONSTRUCTORS)
    return [code.node for code in dict.fromkeys([*effects.called, *map(of_function, makers)])]


def _is_shared(survey: Survey, chain: list[Step], beside: list[Step], name: str) -> bool:
    """Whether the classes, functions or values of the chain make more than the one setting."""
    makers = {step.node.name for step in chain if isinstance(step.node, syntax.DEFINITIONS)}
    nodes = (node for step in survey.sources for node in ast.walk(step.node))
    calls = [syntax.callee(n) for n in nodes if type(n) is ast.Call and syntax.callee(n) in makers]

    def holders(step: Step) -> int:
        made = step.statement.made.values() if step.statement else ()
        return sum(leaf(field) == name for each in made if each for field in each.fields)

    is_repeated = len(calls) > len(set(calls)) or any(step.code.has_loop for step in chain)
    return is_repeated or holders(chain[-1]) > 1 or any(map(holders, beside))


def _is_interpolated(steps: list[Step], name: str) -> bool:
    """Whether a text refers to it as OmegaConf's do."""
    pattern = re.compile(rf"\$\{{[^{{}}]*\b{re.escape(name)}\b")
    return any(pattern.search(text) for step in steps for text in step.code.strings)
