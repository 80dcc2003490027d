"""What a launch sends ahead of its function: the steps of its plan, and what follows from them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..analysis.modules.choosing import Statements
from ..analysis.observing.surroundings import SettingValues
from .steps import SetupStep, Start


class Compared(NamedTuple):
    """Something that a resume compares."""

    value: object
    is_strict: bool  # its absence is a change too


@dataclass
class Prelude:
    notebook: Statements = field(default_factory=Statements)
    steps: list[SetupStep] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # of those, in the notebook
    left_out: Collection[str] = ()  # the globals that a job gets from those, or from its config
    made: dict[str, Any] = field(default_factory=dict)  # the kernel's values of what they make
    given: dict[str, Any] = field(default_factory=dict)  # globals to set once they have run
    settings: SettingValues = field(default_factory=dict)  # to start with in place of the kernel's
    start: Start | None = None
    compared: dict[str, Compared] = field(default_factory=dict)
