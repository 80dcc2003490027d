"""Seeding the generators of a job's processes."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

from ..analysis.generators import SEEDERS
from ..analysis.observing.imports import when_imported


def seed_libraries(seed: int, names: Iterable[str] = tuple(SEEDERS)) -> None:
    for name in names:
        when_imported(name, functools.partial(_seed, name, seed))


def _seed(name: str, seed: int, module: Any) -> None:
    seeder = getattr(module, SEEDERS[name])
    seeder = seeder.__wrapped__ if hasattr(seeder, "_gpujobs_watched") else seeder
    seeder(seed if name == "random" else seed % 2 ** (64 if name == "torch" else 32))


def derived(seed: int, child: object) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {child}".encode()).digest()[:4], "big")
