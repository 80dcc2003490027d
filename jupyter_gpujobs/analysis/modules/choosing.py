"""Choosing, of the changes to modules, those that a job is sent and those that it must make again.

Every change to a module of the user's counts. An installed library also changes by being used: it
starts a backend, or sets a flag to say that it has. So there a change is one of three things:

- a *setting*, which a job must get;
- a *side effect*, which it gets if the rest that its module did at that time can be sent too;
- the process's own, which stays. In a large library, that is all that lies far from the calls that
  were made for no result: sending PyTorch what its compiler left in it crashes a job.
"""

import ast
import enum
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..observing import walking
from ..reading.syntax import root
from . import aims, holders
from .history import CODE, PUT, REMOVE, Actor, Change, Import
from .origins import holds_users_code, is_standard
from .places import DISPATCH, MISSING, VARIABLE
from .watch import ModuleWatch


class Kind(enum.IntEnum):
    OWN, SIDE_EFFECT, SETTING = range(3)


@dataclass
class Statements:
    """The statements, as one launch sees them."""

    nodes: dict[Actor, ast.AST] = field(default_factory=dict)  # of all that could run again
    positions: dict[Actor, int] = field(default_factory=dict)  # of those that count
    again: Collection[Actor] = ()  # that each job runs
    trials: Collection[Actor] = ()  # that called the launched function
    fresh_packages: Collection[str] = ()  # the user's, to which the plan makes every change again


class Chosen(NamedTuple):
    event: Change | Import
    position: int  # in the notebook
    is_needed: bool = True  # or else a job can do without it
    is_compared: bool = False  # by a resume


class Choice:
    def __init__(
        self,
        watch: ModuleWatch,
        notebook: Statements,
        is_own: Callable[[Change], bool],
        obstacle: Callable[[Change, Kind], str],
    ) -> None:
        """`is_own` and `obstacle` know the libraries, and what keeps a value from being sent."""
        self._watch, self._notebook, self._obstacle = watch, notebook, obstacle
        self.stuck: dict[Change, str] = {}  # the settings that cannot be sent, each with the reason
        self.undone: set[str] = set()  # the packages in which a trial, say, changed a setting
        self._names_near = functools.cache(aims.names_near)
        imports = (each for each in watch.history if isinstance(each, Import))
        self._imported = {root(each.name) for each in imports if not each.is_lazy}
        self._twins: dict[str, Actor] | None = None
        changes = [
            each
            for each in watch.history
            if isinstance(each, Change)
            and not (each.imported or each.place.package in notebook.fresh_packages)
            and each.place.module in sys.modules
        ]
        self._kinds = {c: Kind.OWN if is_own(c) else self._kind(c) for c in changes}
        self._actors = {change: self._actor(change) for change in changes}
        self._sent = {c for c in changes if self._kinds[c] and self._counts(c)}
        self._follow_places(changes)
        self._drop_the_unsendable()
        self.chosen = sorted(self._in_order(), key=lambda each: each.position)

    def _is_local(self, change: Change) -> bool:
        return self._watch.contents.packages[change.place.package].is_local

    def _kind(self, change: Change) -> Kind:
        place, suspects, value, was = change.place, change.suspects, change.value, change.original
        package, (step, key) = self._watch.contents.packages[place.package], place.path[-1]
        aimed = [each for each in suspects if place.package in each.aims]
        if change.action in (PUT, REMOVE) and _storing(change, suspects):
            return Kind.SETTING
        is_trials = all(each in self._notebook.trials for each in suspects)
        is_command = len(suspects) == 1 and aimed and aimed[0].is_pure and not is_trials
        was_set = was is not MISSING and bool(was)
        if package.is_local:  # which may open a connection on first use
            is_lazy = not (was_set or is_command) and (is_trials or _is_private(key))
            return Kind.SIDE_EFFECT if is_lazy else Kind.SETTING
        if walking.is_left_alone(type(value)):
            return Kind.OWN
        is_plain = change.action == PUT and holders.are_atoms([was, value])
        replaces = was_set and is_plain and not _is_private(key)
        if is_standard(place.module):  # whose tables are of threads, files and the like
            is_open = change.is_on_definition or step == DISPATCH or place.module == "copyreg"
            is_meant = is_open and (is_command or replaces or holds_users_code(key, value))
            return Kind.SETTING if is_meant else Kind.OWN
        if is_command or replaces or (_patcher(change) and not is_trials):
            return Kind.SETTING
        is_shallow = len(place.path) <= 3
        is_known = place.package in self._imported and (package.is_tiny or is_shallow)
        is_option = is_plain and not (change.is_on_definition or _is_private(key))
        is_near = (is_known and (package.is_small or is_option)) or self._is_near_a_command(change)
        if (is_near or is_shallow) and holds_users_code(key, value):
            return Kind.SETTING
        # A library that wraps a function of its own does so again in a job.
        is_wrapped = was is CODE and hasattr(value, "__wrapped__")
        return Kind.SIDE_EFFECT if is_near and not is_wrapped else Kind.OWN

    def _is_near_a_command(self, change: Change) -> bool:
        """Whether a function that was called for no result names the variable that holds it."""
        names = [key for kind, key in change.place.path[:3] if kind == VARIABLE]
        actors = (each for each in change.suspects if each.commands)
        return any(names[-1] in self._names_near(each) for each in actors)

    def _actor(self, change: Change) -> Actor | None:
        """The statement of this notebook that it counts for."""
        notebook, suspects = self._notebook, change.suspects
        counted = [each for each in suspects if each in notebook.positions]
        if counted or not (suspects and suspects[-1] in notebook.nodes):
            return next(reversed(counted), None)
        twin = self._twin(suspects[-1])  # a line that is run again finds its work done
        return twin if twin and change.place.package not in twin.changed else None

    def _twin(self, actor: Actor) -> Actor | None:
        if self._twins is None:
            nodes = self._notebook.nodes
            self._twins = {ast.dump(nodes[each]): each for each in self._notebook.positions}
        return self._twins.get(ast.dump(self._notebook.nodes[actor]))

    def _is_undone(self, actor: Actor) -> bool:
        return actor in self._notebook.nodes and actor not in self._notebook.positions

    def _counts(self, change: Change) -> bool:
        """Whether it is part of the notebook, and a job does not make it anyway."""
        notebook, suspects, actor = self._notebook, change.suspects, self._actors[change]
        if suspects and all(each in notebook.again for each in suspects):
            return False
        if self._is_local(change):  # the plan follows these as it does a variable
            return True
        if self._kinds[change] is Kind.SIDE_EFFECT and any(
            each in notebook.again or each in notebook.trials for each in suspects
        ):
            return False
        undone = [each for each in suspects if self._is_undone(each)]
        if self._kinds[change] is Kind.SIDE_EFFECT and undone and len(suspects) > 1:
            return False
        if undone and len(undone) == len(suspects) and (not actor or actor in notebook.again):
            self.undone |= {change.place.package} if self._kinds[change] is Kind.SETTING else set()
            return False
        return True

    def _follow_places(self, changes: list[Change]) -> None:
        """Settle the changes that concern one place, or lie inside each other's values."""
        sent, later = self._sent, dict[str, Change]()
        modules = {each.place.module for each in sent}
        for change in (each for each in reversed(changes) if each.place.module in modules):
            after, later[str(change.place)] = later.get(str(change.place)), change
            if change.is_lost and change in sent:
                sent.remove(change)
                if not (after in sent or (after and after.is_lost and after not in self.stuck)):
                    self._give_up(change, "its value has since been replaced")
            elif after in sent and after and change not in sent and self._builds_on(after, change):
                self._give_up(after, "it builds on a run that does not count")
            if (outer := change.outer) in sent and outer and self._kinds[change] is Kind.SETTING:
                if change in sent:
                    self._kinds[outer] = Kind.SETTING
                else:
                    self._give_up(outer, "its value has since been changed")

    def _builds_on(self, change: Change, earlier: Change) -> bool:
        """Whether a number may have been worked out from the one before it, as by `n += 1`."""
        nodes = [self._notebook.nodes.get(c.suspects[-1]) for c in (change, earlier) if c.suspects]
        is_number = all(type(each.value) in (int, float) for each in (change, earlier))
        if not (is_number and len(nodes) == 2 and nodes[0] and nodes[1]):
            return False
        is_repeated = ast.dump(nodes[0]) == ast.dump(nodes[1]) and change.value != earlier.value
        return is_repeated or isinstance(nodes[0], ast.AugAssign)

    def _give_up(self, change: Change, reason: str) -> None:
        self._sent.discard(change)
        if self.authors(change):
            self.stuck[change] = reason

    def authors(self, change: Change) -> list[Actor]:
        """The statements that made a change on purpose, as far as that can be told."""
        place, notebook = change.place, self._notebook
        package = self._watch.contents.packages[place.package]
        suspects = [self._actors[change] or each for each in change.suspects[-1:]]
        suspects += [each for each in change.suspects[:-1] if not self._is_undone(each)]
        is_setting = self._kinds[change] is Kind.SETTING
        if is_setting and (_storing(change, suspects) or _patcher(change)):
            return _storing(change, suspects) or suspects
        if package.is_local:
            return suspects * is_setting
        return [
            each
            for each in suspects
            if place.package in each.aims and each not in notebook.trials
            if (is_setting and each.is_pure)
            or (package.is_small and (is_setting or each in notebook.nodes))
        ]

    def idle(self) -> Iterator[Actor]:
        """The statements that changed nothing in what they aim at, and that had not run before."""
        nodes = self._notebook.nodes
        idle = [
            each for each in self._notebook.positions if each.aims and not each.changed & each.aims
        ]
        done = {ast.dump(node) for each, node in nodes.items() if idle and each.changed & each.aims}
        return (each for each in idle if not done or ast.dump(nodes[each]) not in done)

    def _drop_the_unsendable(self) -> None:
        spoilt = set()
        for change in self._kinds:
            kind = self._kinds[change]
            if not kind:
                if walking.is_left_alone(type(change.value)):
                    spoilt.add(_occasion(change))
            elif change not in self._sent:
                continue
            elif reason := self._obstacle(change, kind) or self._as_patch(change):
                self._give_up(change, reason)
                spoilt.add(_occasion(change))
            elif (
                kind is Kind.SIDE_EFFECT
                and not self._is_local(change)
                and self._may_speak_for_compiled_code(change)
            ):
                spoilt.add(_occasion(change))
        self._sent -= {
            change
            for change in self._sent
            if self._kinds[change] is Kind.SIDE_EFFECT and _occasion(change) in spoilt
        }
        for change in [each for each in self._kinds if each in self._sent and each.outer]:
            outer = change.outer
            assert outer
            is_made_again = any(each in self._notebook.again for each in outer.suspects)
            if outer.is_lost or outer in self.stuck:
                self._sent.remove(change)
            elif outer not in self._sent and not is_made_again:
                self._give_up(change, "what holds it cannot be sent")

    def _as_patch(self, change: Change) -> str:
        is_patch = _patcher(change) and not holds_users_code(change.value)
        return "another library has patched it" if is_patch and not self._is_local(change) else ""

    def _may_speak_for_compiled_code(self, change: Change) -> bool:
        """Whether it may be a flag such as `_initialized`, for state that we cannot see."""
        is_flag = type(change.value) in (bool, int) and _is_private(change.place.path[-1][1])
        return is_flag and self._watch.contents.packages[change.place.package].has_compiled_code

    def _in_order(self) -> Iterator[Chosen]:
        position, notebook = -1, self._notebook
        for event in self._watch.history:
            actor = event.actor if isinstance(event, Import) else self._actors.get(event)
            if actor and self._is_undone(actor):
                actor = self._twin(actor)
            position = notebook.positions.get(actor, position) if actor else position
            if isinstance(event, Import):
                yield Chosen(event, position)
            elif event in self._sent:
                is_setting = self._kinds[event] is Kind.SETTING
                is_meant = is_setting or all(
                    s.is_pure and holders.is_atom(event.value) for s in event.suspects
                )
                is_trials = any(each in notebook.trials for each in event.suspects)
                is_compared = self._is_local(event) or (is_meant and not is_trials)
                yield Chosen(event, position, is_setting, is_compared)

    def is_carried(self, change: Change) -> bool:
        """Whether it travels inside the value of an earlier change."""
        return change.outer in self._sent


def _storing(change: Change, actors: list[Actor]) -> list[Actor]:
    """Those whose text assigns the place, or the entry of settings that it is a part of."""
    place = change.place
    names = {key for _, key in place.path[1:] or place.path if type(key) is str}
    last = {place.path[-1][1]} & names if change.is_on_definition else set()
    return [a for a in actors if a.stored & (names if place.package in a.aims else last)]


def _patcher(change: Change) -> Actor | None:
    """The statement whose call into one library has replaced a definition in another."""
    [actor, *others] = change.suspects
    is_call = actor.is_pure and actor.aims and change.place.package not in actor.aims
    is_patch = change.is_on_definition and change.original is CODE and actor.commands
    return actor if is_call and is_patch and not others else None


def _occasion(change: Change) -> tuple[str, int]:
    return change.place.module, id(change.suspects)


def _is_private(name: object) -> bool:
    return type(name) is str and name.startswith("_")
