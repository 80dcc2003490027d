"""Saying that nothing reads an axis, and what may have been meant."""

import ast
import builtins
import difflib

from ...wording import listed
from ..reading import syntax
from ..reading.syntax import leaf, root
from . import places
from .signatures import Signatures
from .survey import Survey


def message(survey: Survey, signatures: Signatures, key: str) -> str:
    paths = {p for step in survey.sources for p in survey.effects(step).scope.paths}
    fields = {
        f"{n}.{f}"
        for n in {*map(root, paths)} & survey.flow.names.keys()
        for f in survey.flow.names[n].snapshot.fields
    }
    known = {root(p) for p in paths if root(p) not in vars(builtins)} | places.words(survey.sources)
    names = sorted((known | (fields if "." in key else {*map(leaf, fields)})) - {key, ""})
    near = difflib.get_close_matches(key, names, 3, 0.6)
    near += [
        name for name in names if key in ("".join(w[:1] for w in name.split("_")), name.lower())
    ]
    advice = f" Did you mean {listed(near)}?" if near else ""
    for step in survey.sources:
        for call in (node for node in ast.walk(step.node) if isinstance(node, ast.Call)):
            if (signature := signatures.of(call)) and signature.lacks(call, key):
                advice = f" To give it to {step.source.quote(call)}, add {key}={key} there."
            elif syntax.dotted(call).endswith(f".{key}"):  # as `options.get("lr", 0.1)` does
                advice = f" Write {key} in place of {step.source.quote(call)}."
    return (
        f"Nothing that the job depends on reads {key}, so its values would make no "
        f"difference.{advice}"
    )
