"""What a launch sends of the kernel's modules: the imports to make, and the updates, in order."""

import ast
import base64
import collections
import contextlib
import functools
import itertools
import pickle
from collections.abc import Collection
from typing import Any

from ...analysis.modules import aims, history
from ...analysis.modules.choosing import Choice, Chosen
from ...analysis.modules.contents import CACHE
from ...analysis.modules.history import Actor, Change
from ...analysis.modules.judging import Judge, Kind
from ...analysis.modules.origins import is_standard, is_users_code
from ...analysis.modules.places import DISPATCH, ITEM, LOGGER, VARIABLE, Place, look
from ...analysis.observing import walking
from ...analysis.reading import callees
from ...analysis.reading.bytecode import code_info
from ...analysis.reading.code import Code
from ...analysis.snapshots import ATOMS, variables
from .. import libraries
from ..definitions.loading import main_namespace
from ..fingerprint import Fingerprinter
from ..prelude import Prelude
from ..values.buffers import LimitedBuffer
from ..values.diagnosis import ShippingError, locate
from ..values.pickler import Dependencies
from ..values.probe import culprit, probe
from . import updates, watching
from .freezing import Frozen
from .index import ModuleIndex
from .ordering import Imports
from .owners import OwnedPickler, Owners, can_be_refilled, is_mutable
from .updates import Update

_LATER_LIMIT = 1 << 20  # bytes of one change to a module that jobs may never import
_ACTIONS = {
    history.PUT: updates.put,
    history.REMOVE: updates.remove,
    history.REFILL: updates.set_items,
    history.TOGGLE: updates.toggle,
}


class ModuleState:
    def __init__(self, prelude: Prelude) -> None:
        self._watching, self._prelude = watching.start(), prelude
        self._watching.settle()
        self._watch = watch = self._watching.watch
        judge = Judge(watch, prelude.notebook.trials, libraries.is_compiled)
        self._choice = Choice(watch, prelude.notebook, judge, _obstacle)
        chosen = self._choice.chosen
        self._changes = {each.event: each for each in chosen if isinstance(each.event, Change)}
        self.needed: dict[Change, Chosen] = {}  # those that every job gets at once
        self.imports = Imports(watch, chosen, prelude.notebook)
        self._used: set[str] = set()  # the packages that the code names
        self.beneath: set[str] = set()  # those, and the ones that they refer to
        self.owners = self._owners()

    def _owners(self) -> Owners:
        changes = [each for each in self._watch.history if isinstance(each, Change)]
        replaced = [c.place for c in changes if c.action == history.PUT and not c.imported]
        owners = Owners(ModuleIndex(self._watch.contents, set(map(str, replaced))), replaced)
        owners.rewritten = {id(c.value) for c in self._changes if c.action == history.REWRITE}
        owners.changed_by_classes = self._prelude.notebook.changed_by_classes()
        local = (each for each in changes if self._is_local(each.place))
        holding = {str(each) for c in local for each in (*c.place.holders(), c.place)}

        @functools.cache
        def edited() -> set[str]:
            """The local modules from the first whose file has changed, as the rest may use that."""
            differs = self._watch.editions.edited()
            return set(itertools.dropwhile(lambda name: not differs[name], differs))

        owners.is_settled = lambda place: (
            str(place) in holding
            or place.package in self._prelude.notebook.fresh_packages
            or place.module in edited()
        )
        return owners

    def take_on(self, found: Dependencies, frozen: Frozen, needed: list[str]) -> list[Update]:
        """Choose what this code turns out to need. Returns the updates that are new."""
        self._used |= {name.partition(".")[0] for name in found.modules if name}
        self._used |= frozen.packages()
        self.imports.choose(self._used, needed, frozen)
        self.beneath = self._watch.around(self._used)
        new = {
            change: each
            for change, each in self._changes.items()
            if change not in self.needed and self._is_needed(change, frozen, found)
        }
        self.needed |= new
        return [update for _, update in self._updates(new)]

    def _is_needed(self, change: Change, frozen: Frozen, found: Dependencies) -> bool:
        if self._is_local(change.place):
            return change.place.module in frozen.reached
        if cls := _key_class(change):
            return any(cls is each for each in (*found.classes, *self._prelude.made.values()))
        return change.place.package in self.beneath or is_standard(change.place.module)

    def _is_local(self, place: Place) -> bool:
        return self._watch.contents.packages[place.package].is_local

    def updates(self) -> list[tuple[int, Update]]:
        """Those that every job gets, each with the number of its event."""
        return self._updates(self.needed)

    def _updates(self, changes: Collection[Change]) -> list[tuple[int, Update]]:
        return [
            (number, _update(each.event, each.is_needed, number))
            for number, each in enumerate(self._choice.chosen if changes else ())
            if isinstance(each.event, Change)
            if each.event in changes and not self._choice.is_carried(each.event)
        ]

    def position(self, number: int) -> int:
        return self._choice.chosen[number].position

    def to_run_again(self, frozen: Frozen, found: Dependencies) -> set[Actor]:
        """The statements whose work on the job's modules cannot be sent. Raises if they cannot run."""
        notebook, choice, again = self._prelude.notebook, self._choice, set[Actor]()
        for place in (each for each in self._watching.unclear if each.module in frozen.reached):
            raise ShippingError(
                f"{place} is not what its file gives, and both a cell and an edit of the file may be "
                f"why. Reload {place.module}, and make again any change that you meant."
            )
        for change, reason in choice.stuck.items():
            if self._is_needed(change, frozen, found) and not _only_writes(change, found):
                if notebook.positions.keys() >= (authors := set(choice.authors(change))):
                    again |= authors
                elif change.place.module not in frozen.guessed:
                    raise ShippingError(_left_behind(change.place, reason))
        packages = self._watch.contents.packages
        for actor in notebook.idle():
            own = {name for name in actor.aims if name in packages and packages[name].is_local}
            unseen = {name for name in actor.aims - own if not libraries.has_settings(name)}
            is_used = any(name in self._used or is_standard(name) for name in actor.aims - own)
            is_repeated = actor.is_pure and actor.aims & choice.undone
            node: Any = notebook.nodes[actor]
            if is_used and (is_repeated or aims.sets_unseen(Code(node), actor, unseen)):
                again.add(actor)
        hooked = (c for c in found.classes if c.__qualname__ in self.owners.changed_by_classes)
        # A job creates a copy of these without their hooks.
        names = {cls.__qualname__ for cls in hooked if aims.registers_unseen(cls)}
        for actor in notebook.positions if names else ():
            if isinstance(node := notebook.nodes[actor], ast.ClassDef) and node.name in names:
                again.add(actor)
        counted = notebook.positions.keys() - notebook.trials
        again.update(each for each in counted if each.must_run)
        if aims.compiled_setters(counted) & self._used:  # at once, which reads each function once
            again.update(each for each in counted if aims.compiled_setters([each]) & self._used)
        return again.difference(notebook.again)

    def later_updates(self, is_portable: bool) -> dict[str, str]:
        """For each module that a job may never import, its updates in base64."""
        found = collections.defaultdict[str, bytes](bytes)
        unneeded = {c for c in self._changes if c not in self.needed and not _key_class(c)}
        for _, update in self._updates(unneeded):
            # A local module that the code does not reach stays on this machine, and may hold secrets.
            if not (is_portable and self._is_local(update.place)):
                found[update.place.module] += self._pickled_alone(update)
        for change, reason in self._choice.stuck.items():
            if any(change.place.path[-1][1] in each.stored for each in change.suspects):
                found[change.place.module] += _refusal(change.place, reason)
        return {name: base64.b64encode(each).decode() for name, each in found.items() if each}

    def _pickled_alone(self, update: Update) -> bytes:
        stream, left_out = LimitedBuffer(_LATER_LIMIT), self._prelude.left_out.__contains__
        with contextlib.suppress(Exception):
            OwnedPickler(self.owners, stream, None, left_out, refer_only=True).dump(update)
            return stream.getvalue()
        reason = (
            "it is large, or cannot be pickled, and the job's own code does not name its module"
        )
        return _refusal(update.place, reason) if update.is_needed else b""

    def fingerprint(self, parts: Fingerprinter, for_configs_only: Collection[str]) -> None:
        """Add what a resume must compare. Some packages come and go with the configs."""
        final: dict[str, tuple[Change, Any]] = {}
        for change, each in self._changes.items():
            # Of a library that the jobs may not use, only plain values: an object may be parked there.
            is_plain = type(change.value) in ATOMS and not self._is_local(change.place)
            if each.is_compared and (change in self.needed or (is_plain and each.is_needed)):
                label, value = str(change.place), change.value
                if change.action in (history.APPEND, history.TOGGLE):
                    added = value if change.action == history.APPEND else [set(value[0])]
                    value = [*final.get(label, (None, ()))[1], *added]
                final[label] = change, value
        for label, (change, value) in final.items():
            is_restored = type(value) in ATOMS and repr(value) == repr(change.original)
            if not (
                is_restored
                or self._choice.is_carried(change)
                or libraries.is_cosmetic(change.place)
            ):
                is_strict = change.place.package not in for_configs_only
                is_strict &= not (_key_class(change) or _is_cache(change.place))
                is_strict &= self._changes[change].is_needed
                add = parts.add_strict if is_strict else parts.add
                add(label, (change.action == history.REMOVE, value))
        for name in self.imports.for_effect(self._used.difference(for_configs_only)):
            parts.add_strict(f"import {name}", None)


def _update(change: Change, is_needed: bool, number: int) -> Update:
    place, value = change.place, change.value
    if change.action == history.APPEND:
        return Update(updates.append, place, (number, value), is_needed)
    if change.action != history.REWRITE:
        return Update(_ACTIONS[change.action], place, value, is_needed)
    if can_be_refilled(value):
        return Update(updates.refill, place, updates.contents(value), is_needed)
    return Update(updates.put, place, value, is_needed)


def _obstacle(change: Change, kind: Kind) -> str:
    """What keeps a change from being sent, if anything."""
    if libraries.is_compiled(change.place):
        return "compiled code keeps the rest of it"
    if change.place.path[-1][0] == LOGGER:
        return "it writes to something" * (culprit(change.value, with_globals=True) is not None)
    keys = [key for _, key in change.place.path]
    if all(type(each) in ATOMS for each in (change.value, *keys)):
        return ""
    found = probe((keys, change.value), keep_inside=kind is Kind.SIDE_EFFECT)
    if found.error:
        path = locate(label := str(change.place), change.value, found.culprit, Exception())
        return f"{path.removeprefix(f'{label}: ')} cannot be pickled"
    names = {type(each).__name__.lower() for each in found.inside.values()}
    return "it belongs to a device" if names & {"device", "arrayimpl"} else ""


def _only_writes(change: Change, found: Dependencies) -> bool:
    """Whether it is a handler that changes no variable of the job's, so that its log can stand in."""
    if change.place.path[-1][0] != LOGGER:
        return False
    handler, main = change.value, main_namespace()
    starts = [(handler, name) for name in ("emit", "handle", "filter")]
    reached = list(callees.reached(starts, lambda function, _: is_users_code(function)))
    held = [handler, *variables(handler).values(), *(v for _, named in reached for v in named)]
    shared = {id(each) for each in held if is_mutable(type(each))}
    stored = {name for function, _ in reached for name in code_info(function.__code__).stored}
    stored -= variables(handler).keys()  # which are attributes, and no globals
    values = ((name, main[name]) for name in found.names & main.keys())
    return not any(
        name in stored or (id(value) in shared and not walking.is_left_alone(type(value)))
        for name, value in values
    )


def _left_behind(place: Place, reason: str) -> str:
    return (
        f"{place} was changed, and a job cannot be given that ({reason}). Make that change inside the "
        "job, or in a cell that runs after jupyter_gpujobs is loaded. To undo it, reload the module."
    )


def _refusal(place: Place, reason: str) -> bytes:
    advice = "Import that module in the job's code, or put %%gpu_setup at the top of that cell."
    return pickle.dumps(Update(updates.refuse, place, f"{reason}. {advice}"))


def _is_cache(place: Place) -> bool:
    """Whether a trial run may have filled it in, with what a job would work out for itself."""
    owner, (_, key) = look(place.parent), place.path[-1]
    is_property = isinstance(getattr(type(owner), str(key), None), functools.cached_property)
    return is_property or any(kind == VARIABLE and CACHE.search(str(k)) for kind, k in place.path)


def _key_class(change: Change) -> type | None:
    """The notebook class that a registry's entry is for. Only jobs that have it need the entry."""
    kind, key = change.place.path[-1]
    is_for_class = kind in (ITEM, DISPATCH) and isinstance(key, type)
    return key if is_for_class and key.__module__ == "__main__" else None
