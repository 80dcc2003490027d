"""What a job does between loading one pickle and the next. Stored payloads hold these."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ..analysis.instructions import Draws, Outline

START = "_gpujobs_start"  # the global that brings a cell its `Start`


class SetupStep(NamedTuple):
    """A set-up cell, or another statement that runs again, as a job gets it."""

    code: Callable[[], object]
    before: dict[str, Any]  # globals to set first
    swept: list[str]  # the config keys to set under their own names before it runs
    made: list[str]
    keys: Sequence[str] = ()  # those that its code sets itself
    draws: Sequence[Draws] = ()
    replicates: Sequence[str] = ()  # keys
    may_write: bool = True  # over the user's files
    is_constant: bool = True  # so that a process that is reused may keep what it makes
    is_for_children: bool = True
    follows_notebook: bool = False  # in its random numbers, and not the job's seed
    stale_files: dict[str, tuple[float, str]] | None = None


class Start(NamedTuple):
    """What a sweep's cell needs beyond its code. A resume does not compare it."""

    keys: Sequence[str]  # that its edits use
    draws: Sequence[Draws]
    replicates: Sequence[str]
    outline: Outline
    stale_files: dict[str, tuple[float, str]]  # each with its time, and the cause
    known: Collection[str] | None  # the keys that the plan is right for; None for any
