"""Telling a setting from the traces of a library's being used.

An installed library changes whenever it is used: it starts a backend, or sets a flag to say that it
has. A job must get the settings, and sending it the rest can crash it. So a change is judged by what
it replaced, by what it holds, and by the statement that made it.
"""

import enum
import functools
from collections.abc import Callable, Collection

from ..observing import walking
from ..reading.syntax import root
from ..snapshots import MISSING
from . import aims, holders
from .contents import WatchedPackage
from .history import CODE, PUT, REFILL, REMOVE, Actor, Change, Import
from .origins import holds_users_code, is_standard
from .places import DISPATCH, LOGGER, VARIABLE, Place
from .watch import ModuleWatch


class Kind(enum.IntEnum):
    OWN = 0  # it belongs to the process, and stays
    SIDE_EFFECT = 1  # a job gets it if the rest that its module did at that time can be sent too
    SETTING = 2  # a job must get it


class Judge:
    def __init__(
        self, watch: ModuleWatch, trials: Collection[Actor], is_compiled: Callable[[Place], bool]
    ) -> None:
        """`trials` called the launched function. `is_compiled` tells what mirrors compiled code."""
        self._watch, self._trials, self._is_compiled = watch, trials, is_compiled
        self._names_near = functools.cache(aims.names_near)
        imports = (each for each in watch.history if isinstance(each, Import))
        self._imported = {root(each.name) for each in imports if not each.is_lazy}

    def kind(self, change: Change) -> Kind:
        place, package = change.place, self._watch.contents.packages[change.place.package]
        if self._watch.is_own(place):
            return Kind.OWN
        if place.path[-1][0] == LOGGER:
            return Kind.SETTING
        if change.action in (PUT, REMOVE, REFILL) and storing(change, change.suspects):
            return Kind.SETTING
        if package.is_local:  # which may open a connection on first use
            is_unasked = self._is_trials(change) or _is_private(change)
            is_lazy = is_unasked and not (_was_set(change) or self._is_command(change))
            return Kind.SIDE_EFFECT if is_lazy else Kind.SETTING
        if walking.is_left_alone(type(change.value)):
            return Kind.OWN
        if is_standard(place.module):  # whose tables are of threads, files and the like
            is_table = place.path[-1][0] == DISPATCH or place.module == "copyreg"
            is_meant = self._is_command(change) or _overrides(change) or _is_users(change)
            is_option = self._is_command(change) and _swaps_atoms(change)
            is_setting = is_meant and (change.is_on_definition or is_table or is_option)
            return Kind.SETTING if is_setting else Kind.OWN
        return self._in_library(change, package)

    def _in_library(self, change: Change, package: WatchedPackage) -> Kind:
        is_command = self._is_command(change)
        if is_command and change.suspects[0].decorates and not package.is_small:
            is_command = self._is_compiled(change.place)  # `torch.compile` only wraps
        if is_command or _overrides(change) or (is_patch(change) and not self._is_trials(change)):
            return Kind.SETTING
        is_switched_off = change.original is True and change.value is False  # even a private flag
        if is_switched_off and self._is_near_a_call(change) and not self._is_trials(change):
            return Kind.SETTING
        is_shallow = len(change.place.path) <= 3
        is_known = change.place.package in self._imported and (package.is_tiny or is_shallow)
        is_option = _swaps_atoms(change) and not (change.is_on_definition or _is_private(change))
        is_near = (is_known and (package.is_small or is_option)) or self._is_near_a_call(change)
        if (is_near or is_shallow) and _is_users(change):
            return Kind.SETTING
        # A library that wraps a function of its own does so again in a job.
        is_wrapped = change.original is CODE and hasattr(change.value, "__wrapped__")
        return Kind.SIDE_EFFECT if is_near and not is_wrapped else Kind.OWN

    def _is_trials(self, change: Change) -> bool:
        return all(each in self._trials for each in change.suspects)

    def _is_command(self, change: Change) -> bool:
        """Whether it came from a statement that aims at its package, and did nothing else."""
        actor, *others = change.suspects
        is_aimed = change.place.package in actor.aims and actor not in self._trials
        return is_aimed and actor.is_pure and not others

    def _is_near_a_call(self, change: Change) -> bool:
        """Whether a function that was called for no result names the variable that holds it."""
        names = [key for kind, key in change.place.path[:3] if kind == VARIABLE]
        actors = (each for each in change.suspects if each.commands)
        return any(names[-1] in self._names_near(each) for each in actors)

    def may_stand_for_compiled_code(self, change: Change) -> bool:
        """Whether it may be a flag such as `_initialized`, for state that we cannot see."""
        package = self._watch.contents.packages[change.place.package]
        is_flag = type(change.value) in (bool, int) and _is_private(change)
        return is_flag and package.has_compiled_code and not package.is_local


def storing(change: Change, actors: list[Actor]) -> list[Actor]:
    """Those whose text assigns the place, or the entry of settings that it is a part of."""
    place = change.place
    names = {key for _, key in place.path[1:] or place.path if type(key) is str}
    last = {place.path[-1][1]} & names if change.is_on_definition else set()
    owner = {key for _, key in place.path[-2:-1] if type(key) is str}  # which may have a property
    aimed = [
        a for a in actors if place.package in a.aims and (a.stored & names or a.owners & owner)
    ]
    return aimed or [each for each in actors if each.stored & last]


def is_patch(change: Change) -> bool:
    """Whether a call into one library has replaced a definition in another."""
    actor, *others = change.suspects
    is_call = actor.is_pure and actor.aims and actor.commands and not (actor.decorates or others)
    is_replaced = change.is_on_definition and change.original is CODE
    return bool(is_call) and is_replaced and change.place.package not in actor.aims


def _was_set(change: Change) -> bool:
    return change.original is not MISSING and bool(change.original)


def _swaps_atoms(change: Change) -> bool:
    return change.action == PUT and holders.are_atoms([change.original, change.value])


def _is_private(change: Change) -> bool:
    return type(key := change.place.path[-1][1]) is str and key.startswith("_")


def _overrides(change: Change) -> bool:
    """Whether it gives a public default another plain value."""
    return _was_set(change) and _swaps_atoms(change) and not _is_private(change)


def _is_users(change: Change) -> bool:
    return holds_users_code(change.place.path[-1][1], change.value)
