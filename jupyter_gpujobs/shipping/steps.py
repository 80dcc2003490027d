"""What a job does between loading one pickle and the next."""

from collections.abc import Callable
from typing import Any, NamedTuple


class SetupStep(NamedTuple):
    """A set-up cell, as a job gets it."""

    code: Callable[[], object]
    before: dict[str, Any]
    swept: list[str]  # the config keys to set before it runs
    made: list[str]
