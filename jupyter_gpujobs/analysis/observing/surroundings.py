"""What a statement depends on without naming it, and a job gets as it is at launch."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..reading import files
from ..reading.effects import Effects
from ..reading.syntax import leaf
from ..snapshots import Has, variables


class Surroundings(NamedTuple):
    folder: str
    environment: dict[Any, Any]
    torch: dict[str, object]


def now(last: Surroundings | None) -> Surroundings:
    """Gives `last` if nothing has changed."""
    folder, torch = "", variables(sys.modules.get("torch"))
    with contextlib.suppress(OSError):  # it was removed
        folder = os.getcwd()
    settings = {
        label: torch[getter]()
        for label, getter in (
            ("default dtype", "get_default_dtype"),
            ("grad mode", "is_grad_enabled"),
        )
        if getter in torch
    }
    # Comparing `os.environ` itself would decode every entry.
    found = Surroundings(folder, variables(os.environ).get("_data", {}), settings)
    return last if last and found == last else found._replace(environment=dict(found.environment))


def changes(then: Surroundings, later: Surroundings, effects: Effects) -> Iterator[str]:
    """Each difference that matters to a statement, for people to read."""
    if then.folder != later.folder and any(map(files.is_read_by, effects.calls)):
        yield "the working directory"
    keys = {os.fsdecode(key) for key, _ in then.environment.items() ^ later.environment.items()}
    named = {text for code in effects.called for text in (*code.strings, *map(leaf, code.reads))}
    yield from (f"the environment variable {key}" for key in sorted(keys & named))
    learns = any(each.snapshot.has & Has.LEARNER for each in effects.scope.bindings.values())
    if learns or (effects.acts() and "torch" in effects.scope.packages):
        yield from (f"PyTorch's {k}" for k, v in then.torch.items() if later.torch.get(k) != v)
