"""A title for a magic's sweep, which has no function to be named after."""

import ast
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..wording import cut_middle, listed


def title(
    cell: str, statements: list[ast.stmt], keys: Sequence[str], names: Mapping[str, Any]
) -> str:
    """Such as `train over lr, seed`: the cell's opening comment or what it runs, and what varies."""
    lines = [line.strip() for line in cell.splitlines() if line.strip()]
    comment = lines[0].strip("#-= ") if lines[0].startswith("#") else ""
    script = re.search(r"(?m)^\s*[!%].*?([\w.-]+\.(py|sh|ipynb))\b", cell)
    subject = comment or (script[1] if script else _called(statements, keys, names))
    axes = listed(keys, 4)
    return cut_middle(" over ".join(filter(None, [subject, axes])) or lines[0], 80)


def _called(statements: list[ast.stmt], keys: Sequence[str], names: Mapping[str, Any]) -> str:
    """The notebook's function, or else class, that the cell calls to train, or with a swept name."""
    calls = (node for each in statements for node in ast.walk(each) if isinstance(node, ast.Call))
    ranked = sorted(
        calls, key=lambda call: any(getattr(n, "id", "") in keys for n in ast.walk(call))
    )
    called = [call.func.id for call in ranked if isinstance(call.func, ast.Name)]
    own = [
        name
        for name in called
        if name not in keys and getattr(names.get(name), "__module__", None) == "__main__"
    ]
    functions = [name for name in own if inspect.isfunction(names[name])]
    functions.sort(key=lambda name: bool(re.search("train|fit", name)))
    return (functions or [name for name in own if inspect.isclass(names[name])] or [""])[-1]
