"""Seeding the generators of a job's processes."""

import hashlib
import sys
from typing import Any

from ..shipping.imports import when_imported


def seed_libraries(seed: int) -> None:
    when_imported("random", lambda random: random.seed(seed))
    when_imported("numpy.random", lambda random: random.seed(seed % 2**32))
    when_imported("torch", lambda torch: torch.manual_seed(seed % 2**64))


def state(name: str) -> Any:
    """The state of one of those libraries' generators."""
    module = sys.modules[name]
    if name == "torch":
        return module.initial_seed(), module.get_rng_state()
    return module.getstate() if name == "random" else module.get_state()


def set_state(name: str, saved: Any) -> None:
    module = sys.modules[name]
    if name == "torch":
        module.manual_seed(saved[0])  # which seeds the GPUs' generators too
        module.set_rng_state(saved[1])
    else:
        (module.setstate if name == "random" else module.set_state)(saved)


def derived(seed: int, child: object) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {child}".encode()).digest()[:4], "big")
