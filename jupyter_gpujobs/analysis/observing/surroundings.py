"""What a statement depends on without naming it: the folder, the variables, and libraries' settings."""

import contextlib
import os
import sys
from typing import Any, NamedTuple

from ..reading.bytecode import IDENTIFIER
from ..reading.effects import Effects
from ..snapshots import variables

Setting = tuple[str, str]  # a library, or `ENVIRONMENT`, and a name there
SettingValues = dict[Setting, Any]
Variables = dict[str, str | None]  # of the environment
NUMERICAL = {"torch", "jax", "numpy"}  # whose settings in compiled code shift results
_TORCH = {"default_dtype": "get_default_dtype", "grad_enabled": "is_grad_enabled"}


class Surroundings(NamedTuple):
    folder: str
    environment: dict[Any, Any]
    path: list[Any]
    torch: dict[str, object]  # the settings that are quick to read

    def unlike(self, other: "Surroundings") -> set[str]:
        """The names of the variables that differ."""
        pairs = self.environment.items() ^ other.environment.items() if self is not other else ()
        return {os.fsdecode(name) for name, _ in pairs}

    def variable(self, name: str) -> str | None:
        found = self.environment.get(os.environ.encodekey(name))
        return None if found is None else os.fsdecode(found)


def now(last: Surroundings | None) -> Surroundings:
    """Gives `last` if nothing has changed."""
    folder, torch = "", variables(sys.modules.get("torch"))
    with contextlib.suppress(OSError):  # it was removed
        folder = os.getcwd()
    settings = {name: torch[getter]() for name, getter in _TORCH.items() if getter in torch}
    # Comparing `os.environ` itself would decode every entry.
    found = Surroundings(folder, variables(os.environ).get("_data", {}), sys.path, settings)
    if last and found == last:
        return last
    return found._replace(environment=dict(found.environment), path=list(sys.path))


def words(effects: Effects) -> set[str]:
    """Those in a statement's texts and paths, any of which may name a variable."""
    texts = (t for code in effects.called for t in (*code.strings, *code.reads, *code.stores))
    return set(IDENTIFIER.findall(" ".join(texts)))
