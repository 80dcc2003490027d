"""The calls that use a global random generator whose state lies on a device or in compiled code."""

import ast
import re
from collections.abc import Callable, Iterator

from ..instructions import SEED
from ..reading import syntax
from ..reading.effects import Effects
from ..snapshots import Has

_KERAS_DRAW = re.compile(r"keras\.(\w+\.)*random\.[a-z]")


def _unseeded(calls: list[ast.Call]) -> Iterator[ast.Call]:
    return (call for call in calls if not any(SEED.fullmatch(k.arg or "") for k in call.keywords))


def _keras(effects: Effects) -> Iterator[ast.Call]:
    return (c for c in _unseeded(effects.calls) if _KERAS_DRAW.search(effects.scope.module_of(c)))


def _polars(effects: Effects) -> Iterator[ast.Call]:
    for call in effects.calls:
        origin, name = effects.scope.module_of(call), syntax.callee(call)
        is_seeding = origin.startswith("polars") and name == "set_random_seed"
        if is_seeding or (not origin and name in ("sample", "shuffle") and any(_unseeded([call]))):
            yield call


def _cupy(effects: Effects) -> Iterator[ast.Call]:
    calls = (c for c in effects.calls if effects.scope.module_of(c).startswith("cupy.random."))
    return (call for call in calls if not re.match("[A-Z]|default_rng", syntax.callee(call)))


def _cudnn(effects: Effects) -> Iterator[ast.Call]:
    """The calls that may run a recurrent layer with dropout on a GPU."""
    scope = effects.scope
    layers = {
        name for name, each in scope.bindings.items() if each.snapshot.has & Has.CUDNN_DROPOUT
    }
    for call in scope.code.calls if layers else ():
        is_users = scope.callees(call) or effects.is_of_modules(call)
        if is_users or syntax.dotted(call.func) in layers or syntax.callee(call) == "fit":
            yield call


def _numba(effects: Effects) -> Iterator[ast.Call]:
    """In a compiled function, `random` and `numpy.random` stand for Numba's own."""
    for code in effects.called[1:]:
        if syntax.is_jitted(code.node):
            origins = ((call, effects.scope.module_of(call)) for call in code.calls)
            yield from (
                c for c, origin in origins if origin.startswith(("random.", "numpy.random."))
            )


USES: dict[str, Callable[[Effects], Iterator[ast.Call]]] = {
    "keras": _keras,
    "polars": _polars,
    "numba": _numba,
    "cupy": _cupy,
    "torch": _cudnn,
}
SEEDED_FROM = {"keras": "random", "torch": "torch"}  # a generator that the record has
