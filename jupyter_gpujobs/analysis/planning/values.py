"""The notebook's values as Run All would have them, and what each step needs of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..observing.surroundings import Variables
from ..observing.timeline import State
from ..reading import syntax
from ..reading.effects import Effects
from ..reading.syntax import Function, overlap
from ..snapshots import Snapshot
from .steps import Level, Step
from .streams import FirstDraws

HOLDER = "."  # ends a path that stands for an object itself, and for none of its fields


class Write(NamedTuple):
    step: Step
    paths: tuple[str, ...]
    level: Level
    is_seen: bool  # or else it only could have changed the value


@dataclass(eq=False)
class Value:
    """What one name stands for, from the step that binds it to the next that does."""

    name: str
    binder: Step | None
    level: Level = Level.SAME
    fixed: frozenset[str] = frozenset()  # the fields that the binder gives whatever it reads
    writes: list[Write] = field(default_factory=list)


class Version(NamedTuple):
    """A value after some of its writes."""

    value: Value
    state: State | None  # as recorded
    done: int = 0  # how many of them
    levels: tuple[tuple[str, Level], ...] = ()  # by path
    fixed: frozenset[str] = frozenset()  # the paths that none of those applies to
    functions: tuple[Function, ...] = ()  # that it may hold in a job, beyond the recorded ones

    def level_at(self, path: str) -> Level:
        if self.fixed and any(syntax.is_within(path, each) for each in self.fixed):
            return Level.SAME
        return max(
            (level for each, level in self.levels if overlap(path, each)), default=Level.SAME
        )

    @property
    def snapshot(self) -> Snapshot:
        return self.state.snapshot if self.state else Snapshot()


@dataclass(eq=False)
class Visit:
    """What one step needs, and how far what it makes is from the record."""

    effects: Effects
    level: Level
    inputs: dict[str, Version] = field(default_factory=dict)  # by path
    spare: dict[str, Version] = field(default_factory=dict)  # needed only if a loop never runs
    missing: list[str] = field(default_factory=list)  # that it read, and no cell above it binds
    unlike: list[str] = field(default_factory=list)  # that had another value when it ran
    outputs: set[str] = field(default_factory=set)
    edited: str = ""  # a module or another file that it used, and that has changed since
    output: str = ""  # such as `_`, if it read an earlier cell's result, and that may differ
    variables: Variables = field(default_factory=dict)  # as the cells above leave them
    assigned: Variables = field(default_factory=dict)
    start: FirstDraws = field(default_factory=FirstDraws)
    stale_files: dict[str, str] = field(default_factory=dict)  # by then, each with the cause

    def differs(self, path: str) -> bool:
        """Whether it reads another value there in a job."""
        inputs = (each for read, each in self.inputs.items() if overlap(read, path))
        return any(each.level_at(path) is Level.DIFFERS for each in inputs)
