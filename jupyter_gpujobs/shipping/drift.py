"""Noticing that a local module's constant has another value in the notebook than in its file.

Jobs import the file afresh, so `config.LR = 0.1` in a cell would otherwise be lost without a word.
Rejected: sending the notebook's value, which is the stale one if the file was edited since.
"""

import ast
import contextlib
import functools
import sys
import warnings
from collections import Counter

from .modules import Snapshot

_PLAIN = (bool, int, float, str, bytes, type(None))


def drift_warnings(snapshot: Snapshot) -> list[str]:
    # An attribute that the jobs' own code assigns may have been changed by a direct call of it.
    read = {name for found in snapshot.code_info for name in found.loaded}
    read = read.difference(*(found.assigned for found in snapshot.code_info))
    messages = []
    for module, code in snapshot.reached.items():
        path, source = snapshot.sources[module]
        loaded = getattr(sys.modules.get(module), "__dict__", {})
        if not (code and loaded):
            continue
        for name, written in _constants(source).items():
            held = loaded.get(name, written)
            if name in read and not (isinstance(held, _PLAIN) and held == written):
                messages.append(  # without the values, which may be secrets
                    f"{module}.{name} has one value in this session and another in {path}, and jobs "
                    "get the file's. Set it inside the job or in the file; if the file is right, "
                    "reload the module."
                )
    return messages


@functools.lru_cache(maxsize=4096)
def _constants(source: bytes) -> dict[str, object]:
    """The names that a source binds once, at its top level, to a plain literal."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(source)
    bindings = Counter(map(_bound_name, ast.walk(tree)))
    constants: dict[str, object] = {}
    for line in [] if bindings["*"] else tree.body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            name = _bound_name(line.targets[0] if isinstance(line, ast.Assign) else line.target)
            with contextlib.suppress(ValueError, TypeError):
                value = ast.literal_eval(line.value)
                if name and bindings[name] == 1 and isinstance(value, _PLAIN):
                    constants[name] = value
    return constants


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return getattr(node, "asname", None) or getattr(node, "name", None)  # imports and definitions
