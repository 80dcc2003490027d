"""Gymnasium's entries for environments, which name their classes by text."""

import contextlib
import pkgutil
from typing import Any

from ..modules.freezing import is_local
from .library import Library, Reduced


def _spec(spec: Any) -> Reduced:
    """Pickle an entry point such as `"__main__:Coin"` as the class, so that it travels too."""
    state = dict(vars(spec))
    for name in ("entry_point", "vector_entry_point"):
        module = state[name].partition(":")[0] if isinstance(state.get(name), str) else ""
        if module == "__main__" or is_local(module):
            with contextlib.suppress(ImportError, AttributeError):  # the job's `make` will say so
                state[name] = pkgutil.resolve_name(state[name])
    return object.__new__, (type(spec),), state


LIBRARY = Library(outgoing={"gymnasium.envs.registration.EnvSpec": _spec})
