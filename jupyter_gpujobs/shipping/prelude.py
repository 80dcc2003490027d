"""What a launch sends ahead of its function: the steps of its plan, and what follows from them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from .definitions.loading import is_named_by_its_module
from .modules.owners import is_mutable
from .modules.places import Change
from .state.baselines import Effects
from .steps import SetupStep, Start
from .values.probe import probe


class Compared(NamedTuple):
    """Something that a resume compares."""

    value: object
    is_strict: bool  # its absence is a change too


@dataclass
class Prelude:
    steps: list[SetupStep] = field(default_factory=list)
    left_out: Collection[str] = ()  # the globals that a job gets from those, or from its config
    made: dict[str, Any] = field(default_factory=dict)  # the kernel's values of what they make
    given: dict[str, Any] = field(default_factory=dict)  # globals to set once they have run
    start: Start | None = None
    compared: dict[str, Compared] = field(default_factory=dict)
    effects: list[Effects] = field(default_factory=list)  # of the set-up cells, on modules
    fresh_packages: Collection[str] = ()  # the user's, which the steps change as the notebook did
    text: str = ""  # of the steps
    is_cell: bool = False

    def precedes(self, label: str, change: Change) -> bool:
        """Whether a change overrides what a set-up cell did, or holds something that a step makes."""
        if any(label in each.made and each.made[label][2] is not change for each in self.effects):
            return True
        made = {id(value) for value in self.made.values() if has_identity(value)}
        held = (change.place, change.value)
        return bool(made) and not made.isdisjoint(probe(held, keep_inside=True).inside)


def has_identity(obj: Any) -> bool:
    if isinstance(obj, type | FunctionType):
        return not is_named_by_its_module(obj)
    return is_mutable(type(obj)) or bool(probe(obj).error)
