"""Hashing one value outside the record, to tell later whether it is the same."""

import contextlib
from typing import Any

from .passes import Known
from .walking import Walk


def digest(value: object) -> int:
    """A hash of all that a value holds, in this process. It is 0 for one that does not let us look."""
    try:
        return Walk(Known({}, lambda package: False)).contents(value)
    except Exception:
        return 0


def quick_digest(value: object, namespace: dict[str, Any]) -> tuple[int, bool]:
    """A hash that changes as the value does, and whether it left out a part as too large."""
    with contextlib.suppress(Exception):
        found = Walk(Known(namespace, lambda package: False, hashes_bulks=False)).run(value)
        return found.digest, bool(found.bulks)
    return 0, True
