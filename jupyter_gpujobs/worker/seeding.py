"""Seeding the generators of a job's processes."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ..analysis.generators import SEEDERS
from ..analysis.observing.imports import when_imported


def seed_libraries(seed: int, names: Iterable[str] = tuple(SEEDERS)) -> None:
    for name in names:
        when_imported(name, functools.partial(_seed, name, seed))


def _seed(name: str, seed: int, module: Any) -> None:
    seeder = getattr(module, SEEDERS[name])
    seeder = seeder.__wrapped__ if hasattr(seeder, "_gpujobs_watched") else seeder
    if name == "torch":
        with _without_stacks():  # it formats one for each kind of device: 7 ms of every job
            seeder(seed % 2**64)
    else:
        seeder(seed if name == "random" else seed % 2**32)


@contextlib.contextmanager
def _without_stacks() -> Iterator[None]:
    limit, sys.tracebacklimit = getattr(sys, "tracebacklimit", None), 0
    try:
        yield
    finally:
        del sys.tracebacklimit
        if limit is not None:
            sys.tracebacklimit = limit


def derived(seed: int, child: object) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {child}".encode()).digest()[:4], "big")
