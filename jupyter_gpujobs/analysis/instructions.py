"""What a plan tells a job, beyond its code. Stored payloads name these: keep them."""

import re
from types import CodeType
from typing import NamedTuple

# The names that edited code calls. A job defines them, so that no payload has to hold them.
SET, DRAW, MIX, AS_DATA = "_gpujobs_set", "_gpujobs_draw", "_gpujobs_mix", "_gpujobs_as_data"
TRAINS, MAKES_DATA, SEEDS, BORROWS = "trains", "makes data", "seeds", "borrows"
SEED = re.compile(r"(random_|rng_)?seed|random_state")  # as a parameter or a key
USE_THE_VALUE = (
    "Use the value instead of the file, or save it under current_job().path in the sweep's cell."
)


class Draws(NamedTuple):
    """What a job does to its random generators before a statement."""

    marks: dict[str, tuple[int, bytes]] | None = None  # to set: a count of seedings, and a state
    watched: tuple[str, ...] = ()  # the generators that the plan counts on it to leave alone
    role: str = ""  # one that borrows them puts them back
    fixed: tuple[str, ...] = ()  # those that would give every replicate the same numbers
    names: tuple[str, ...] = ()  # the variables that may hold generators of their own
    mixes: bool = False  # whatever seed a library gives them is to follow the replicate
    # The edited code of the user's modules' functions, by module and qualified name.
    code: dict[tuple[str, str], CodeType] | None = None


class Outline(NamedTuple):
    """Which variables a sweep's cell ends with, as far as its text tells."""

    assigned: tuple[str, ...] = ()
    reached: tuple[str, ...] = ()  # the notebook's values that it may change in place
    likely: tuple[str, ...] = ()  # those to count as changed, where a look would cost too much
    counters: tuple[str, ...] = ()
    grown: tuple[str, ...] = ()  # the lists, or dicts of lists, that it adds to in a loop


def alias(key: str) -> str:
    """The global that holds an axis's value for the places that it lands on."""
    return "_gpujobs_axis_" + "".join(c if c.isalnum() else f"_{ord(c):x}" for c in key)
