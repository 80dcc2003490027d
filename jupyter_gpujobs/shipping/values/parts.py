"""Keeping the parts of an object that pickles as a sealed archive, as a Keras model does, tied to it."""

import re
from collections.abc import Iterable
from typing import Any

from .. import libraries

# The names by which a job's code could change a model.
MAY_TRAIN = re.compile(
    r"(^|_)(fit|train\w*|weights|assign\w*|apply\w*|minimize|update\w*|step|backward|setattr)$"
)
parts_of = libraries.table([each.parts for each in libraries.ALL.values()])


def part(whole: object, index: int) -> Any:
    """Stored pickles name this."""
    return (parts_of(whole) or ())[index]


def ties(sent: Iterable[tuple[Any, ...]]) -> tuple[dict[int, Any], set[int]]:
    """By id, how to send each object as a part of another. `sent` has the parts of each archive.

    Also the ids of the archives that have only some parts in common, which no copies would.
    """
    found: dict[int, Any] = {}
    overlapping: set[int] = set()
    for whole, *parts in sorted(sent, key=len, reverse=True):
        if id(whole) not in found:
            others = {id(found[id(each)][1][0]) for each in parts if id(each) in found}
            overlapping |= others and others | {id(whole)}
            found |= {id(each): (part, (whole, at)) for at, each in enumerate(parts, 1)}
    return found, overlapping
