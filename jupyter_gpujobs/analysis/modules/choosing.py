"""Choosing, of the changes to modules, those that a job is sent and those that it must make again."""

import ast
import bisect
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..observing import walking
from ..observing.surroundings import Variables
from . import holders, judging
from .history import APPEND, TOGGLE, Actor, Change, Import
from .judging import Judge, Kind
from .origins import holds_users_code
from .watch import ModuleWatch


@dataclass
class Statements:
    """The notebook's statements, as one launch sees them."""

    nodes: dict[Actor, ast.AST] = field(default_factory=dict)  # of all that could run again
    positions: dict[Actor, int] = field(default_factory=dict)  # of those that count
    again: Collection[Actor] = ()  # that each job runs
    trials: Collection[Actor] = ()  # that called the launched function
    fresh_packages: Collection[str] = ()  # the user's, to which the plan makes every change again
    # By package, the environment's variables that Run All would give its import otherwise.
    import_variables: dict[str, Variables] = field(default_factory=dict)

    def is_undone(self, actor: Actor) -> bool:
        """Whether Run All would not run it: a trial's, say, or that of a cell which was replaced."""
        return actor in self.nodes and actor not in self.positions

    @functools.cached_property
    def _by_text(self) -> dict[str, Actor]:
        return {ast.dump(self.nodes[each]): each for each in self.positions}

    def twin(self, actor: Actor) -> Actor | None:
        """The statement that counts, and has the same text."""
        return self._by_text.get(ast.dump(self.nodes[actor]))

    def changed_by_classes(self) -> dict[str, set[str]]:
        """By the name of each class statement, the packages that it was seen to change."""
        return {
            node.name: actor.changed
            for actor, node in self.nodes.items()
            if isinstance(node, ast.ClassDef) and actor.changed
        }

    def idle(self) -> Iterator[Actor]:
        """Those that changed nothing in what they aim at, unless an earlier run had done their work."""
        idle = [each for each in self.positions if each.aims and not each.changed & each.aims]
        done = {ast.dump(n) for each, n in self.nodes.items() if idle and each.changed & each.aims}
        return (each for each in idle if not done or ast.dump(self.nodes[each]) not in done)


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
        judge: Judge,
        obstacle: Callable[[Change, Kind], str],
    ) -> None:
        """`obstacle` says what keeps a change from being sent, if anything."""
        self._watch, self._notebook = watch, notebook
        self.stuck: dict[Change, str] = {}  # the settings that cannot be sent, each with the reason
        self.undone: set[str] = set()  # the packages in which a trial, say, changed a setting
        changes = [
            each
            for each in watch.history
            if isinstance(each, Change) and each.place.module in sys.modules
            if not each.place.is_gone
            if not (each.imported or each.place.package in notebook.fresh_packages)
        ]
        self._kinds = {change: judge.kind(change) for change in changes}
        self._actors = {change: self._actor(change) for change in changes}
        self._sent = {c for c in changes if self._kinds[c] and self._counts(c)}
        self._follow_places(changes)
        self._drop_the_unsendable(judge, obstacle)
        self.chosen = sorted(self._in_order(), key=lambda each: each.position)

    def _is_local(self, change: Change) -> bool:
        return self._watch.contents.packages[change.place.package].is_local

    def _actor(self, change: Change) -> Actor | None:
        """The statement of this notebook that it counts for."""
        notebook, suspects = self._notebook, change.suspects
        counted = [each for each in suspects if each in notebook.positions]
        if counted or suspects[-1] not in notebook.nodes:
            return next(reversed(counted), None)
        twin = notebook.twin(suspects[-1])  # a line that is run again finds its work done
        return twin if twin and change.place.package not in twin.changed else None

    def _counts(self, change: Change) -> bool:
        """Whether it is part of the notebook, and a job does not make it anyway."""
        notebook, suspects, actor = self._notebook, change.suspects, self._actors[change]
        if all(each in notebook.again for each in suspects):
            return False
        if self._is_local(change):  # the plan follows these as it does a variable
            return True
        undone = list(filter(notebook.is_undone, suspects))
        if self._kinds[change] is Kind.SIDE_EFFECT:
            is_redone = any(each in notebook.again or each in notebook.trials for each in suspects)
            if is_redone or (undone and len(suspects) > 1):
                return False
        if len(undone) < len(suspects) or (actor and actor not in notebook.again):
            return True
        self.undone |= {change.place.package} if self._kinds[change] is Kind.SETTING else set()
        return False

    def _follow_places(self, changes: list[Change]) -> None:
        """Settle the changes that concern one place, or lie inside each other's values."""
        sent, modules = self._sent, {each.place.module for each in self._sent}
        next_sent: dict[str, Change] = {}  # by place
        for change in (each for each in reversed(changes) if each.place.module in modules):
            after = next_sent.get(label := str(change.place))
            around = (next_sent.get(str(each)) for each in change.place.holders())
            if change in sent and change.action not in (APPEND, TOGGLE):
                next_sent[label] = change
            if change.is_lost and change in sent:
                sent.remove(change)
                after = after or next(filter(None, around), None)
                if not (after or change.outer) or (after and self._has_step_between(change, after)):
                    self._give_up(change, "its value has since been replaced")
            elif after and after in sent and change not in sent and self._builds_on(after, change):
                self._give_up(after, "it builds on a run that does not count")
            if (outer := change.outer) and outer in sent and self._kinds[change] is Kind.SETTING:
                if change in sent:
                    self._kinds[outer] = Kind.SETTING
                else:
                    self._give_up(outer, "its value has since been changed")

    def _has_step_between(self, one: Change, other: Change) -> bool:
        """Whether a statement that runs again may read what the first put there."""
        notebook, package = self._notebook, one.place.package
        ends = [notebook.positions.get(a, -1) for c in (one, other) if (a := self._actors[c])]
        steps = sorted(notebook.positions.get(a, -1) for a in notebook.again if package in a.reach)
        return len(ends) == 2 and bisect.bisect(steps, ends[0]) < bisect.bisect(steps, ends[1])

    def _builds_on(self, change: Change, earlier: Change) -> bool:
        """Whether a number may have been worked out from the one before it, as by `n += 1`."""
        node, before = (self._notebook.nodes.get(each.suspects[-1]) for each in (change, earlier))
        if not (node and before and {type(change.value), type(earlier.value)} <= {int, float}):
            return False
        is_repeated = ast.dump(node) == ast.dump(before) and change.value != earlier.value
        return is_repeated or isinstance(node, ast.AugAssign)

    def _drop_the_unsendable(self, judge: Judge, obstacle: Callable[[Change, Kind], str]) -> None:
        spoilt = set()  # the occasions whose side effects would not make sense by themselves
        for change, kind in self._kinds.items():
            if change not in self._sent:
                is_spoilt = not kind and walking.is_left_alone(type(change.value))
            elif reason := obstacle(change, kind) or self._as_patch(change):
                self._give_up(change, reason)
                is_spoilt = True
            else:
                is_spoilt = kind is Kind.SIDE_EFFECT and judge.may_stand_for_compiled_code(change)
            spoilt |= {_occasion(change)} if is_spoilt else set()
        side_effects = (each for each in self._sent if self._kinds[each] is Kind.SIDE_EFFECT)
        self._sent -= {each for each in side_effects if _occasion(each) in spoilt}
        for change in self._kinds:
            if change in self._sent and (outer := change.outer) and outer not in self._sent:
                if outer.is_lost or outer in self.stuck:
                    self._sent.remove(change)
                elif not any(each in self._notebook.again for each in outer.suspects):
                    self._give_up(change, "what holds it cannot be sent")

    def _as_patch(self, change: Change) -> str:
        is_foreign = judging.is_patch(change) and not holds_users_code(change.value)
        return "another library has patched it" if is_foreign and not self._is_local(change) else ""

    def _give_up(self, change: Change, reason: str) -> None:
        self._sent.discard(change)
        if self.authors(change):
            self.stuck[change] = reason

    def authors(self, change: Change) -> list[Actor]:
        """The statements that made a change on purpose, as far as that can be told."""
        notebook, package = self._notebook, self._watch.contents.packages[change.place.package]
        suspects = [each for each in change.suspects[:-1] if not notebook.is_undone(each)]
        suspects.append(self._actors[change] or change.suspects[-1])
        is_setting, storing = self._kinds[change] is Kind.SETTING, judging.storing(change, suspects)
        if package.is_local or storing or judging.is_patch(change):
            return (storing or suspects) * is_setting
        aimed = (a for a in suspects if change.place.package in a.aims and a not in notebook.trials)
        if package.is_small:
            return [each for each in aimed if is_setting or each in notebook.nodes]
        return [each for each in aimed if is_setting and each.is_pure]

    def _in_order(self) -> Iterator[Chosen]:
        position, notebook = -1, self._notebook
        for event in self._watch.history:
            actor = event.actor if isinstance(event, Import) else self._actors.get(event)
            actor = notebook.twin(actor) if actor and notebook.is_undone(actor) else actor
            position = notebook.positions.get(actor, position) if actor else position
            if isinstance(event, Import):
                yield Chosen(event, position)
            elif event in self._sent:
                is_setting = self._kinds[event] is Kind.SETTING
                is_plain = holders.is_atom(event.value) and all(s.is_pure for s in event.suspects)
                is_trials = any(each in notebook.trials for each in event.suspects)
                is_compared = self._is_local(event) or ((is_setting or is_plain) and not is_trials)
                yield Chosen(event, position, is_setting, is_compared)

    def is_carried(self, change: Change) -> bool:
        """Whether it travels inside the value of an earlier change."""
        return change.outer in self._sent


def _occasion(change: Change) -> tuple[str, int]:
    """The same for all that one look found in one module."""
    return change.place.module, id(change.suspects)
