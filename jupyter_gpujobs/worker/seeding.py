"""Seeding the generators of a job's processes."""

import hashlib

from ..shipping.imports import when_imported


def seed_libraries(seed: int) -> None:
    when_imported("random", lambda random: random.seed(seed))
    when_imported("numpy.random", lambda random: random.seed(seed % 2**32))
    when_imported("torch", lambda torch: torch.manual_seed(seed % 2**64))


def derived(seed: int, child: object) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {child}".encode()).digest()[:4], "big")
