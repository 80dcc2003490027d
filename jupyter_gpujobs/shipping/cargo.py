"""Choosing what of the kernel's state goes with a launch, and pickling it ahead of the function.

What is needed shows only once the function is pickled, so packing goes round until nothing is added.
Rejected: a pickle of its own for this, which would untie a patch's variables from the function's.
"""

import base64
import contextlib
import functools
import pickle
import re
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ..store.records import Record
from .definitions.loading import main_namespace
from .fingerprint import Fingerprinter
from .libraries import numpy
from .modules import places
from .modules.freezing import Snapshot
from .modules.index import is_standard
from .modules.owners import OwnedPickler, Owners, is_mutable
from .modules.places import ATOMS, DISPATCH, ITEM, Change
from .prelude import Prelude, has_identity
from .state import effects
from .state.survey import Survey
from .values.buffers import LimitedBuffer
from .values.diagnosis import locate
from .values.pickler import Call, Dependencies

Dump = Callable[[str, object], None]
_LATER_LIMIT = 1 << 20  # bytes of changes to one module that jobs may never import


class PackAgain(Exception):
    pass


class Cargo:
    def __init__(self, configs: Sequence[Record], prelude: Prelude) -> None:
        self._survey = survey = Survey(prelude.effects, prelude.fresh_packages, prelude.text)
        self.owners = Owners(survey.index, survey)
        self.configs, self.prelude, self._main = configs, prelude, main_namespace()
        self.owners.note_changes(survey.changes(()).values())
        self.owners.fixed = {label for each in prelude.effects for label in each.made}
        self.owners.fixed |= set(prelude.fresh_packages)
        self.imports: list[str] = []
        self.early_keys: set[str] = set()  # of the configs, which the plan's steps read
        self._changes: dict[str, Change] = {}  # those that every job gets at once
        self._unneeded: dict[str, Change] = {}
        self._refused: dict[str, str] = {}  # by place, the notice
        self._captured: dict[int, object] = {}  # the modules' objects that shipped code holds
        self._packages: set[str] = set()
        self._subclasses: dict[str, type] = {}

    def leaves_out(self, name: str) -> bool:
        """Whether a job gets this global from its config or its plan."""
        return name in self.prelude.left_out

    def more_globals(self) -> dict[str, Any]:
        """The globals to send though no function's pickle holds them."""
        return self._subclasses | self.prelude.given

    def write(self, pickler: OwnedPickler, dump: Dump) -> int:
        """Pickle the changes and the plan's steps, and return how many pickles that made."""
        prelude, self.owners.made, self.early_keys = self.prelude, {}, set()
        late = {k: c for k, c in self._changes.items() if prelude.precedes(k, c)}
        count = self._write_changes(
            pickler, {k: c for k, c in self._changes.items() if k not in late}
        )
        # Refilling one of these later would undo what a step had done to it.
        dump("a module's object", Call(places.last, *self._captured.values(), None))
        for step in prelude.steps:
            keys = sorted(set(step.keys) - self.early_keys)
            self.early_keys.update(keys)
            given = (config[key] for config in self.configs for key in keys if key in config)
            values = {id(value): value for value in given if type(value) not in ATOMS}
            dump("a statement that runs again", Call(places.last, *values.values(), step))
        pickled = pickler.memo.copy() if prelude.made else {}
        for name, value in prelude.made.items():
            if id(value) not in pickled and has_identity(value):
                self.owners.made[id(value)] = value, name
        return count + 1 + len(prelude.steps) + self._write_changes(pickler, late)

    def _write_changes(self, pickler: OwnedPickler, changes: dict[str, Change]) -> int:
        for label, change in changes.items():
            try:
                pickler.dump(Call(places.apply, change))
            except Exception as error:
                path = locate(label, change.value, pickler.last_seen, error)
                reason = f"{path.removeprefix(f'{label}: ')} cannot be pickled"
                self._refused[label] = self._survey.left_behind(change, reason)
                del self._changes[label]
                raise PackAgain from None
        return len(changes)

    def extend(self, pickler: OwnedPickler, snapshot: Snapshot, more: dict[int, object]) -> bool:
        """Take on what the code turned out to need, and return whether there was anything.

        `more` are the modules' objects that the configs hold.
        """
        survey, found, before = self._survey, pickler.found, self._choices()
        self._packages |= {name.partition(".")[0] for name in found.modules if name}
        self._packages |= snapshot.packages()
        self._unneeded = {}
        for label, change in survey.changes(snapshot.reached).items():
            if label in self._refused:
                continue
            if self._is_needed(change, found, snapshot):
                self._changes[label] = change
            elif not _key_class(change):
                self._unneeded[label] = change
        self._changes = dict(
            sorted(self._changes.items(), key=lambda each: len(each[1].place.path))
        )
        wanted = {m for m, targets in survey.effect_imports.items() if targets & self._packages}
        named = effects.named_submodules(self._packages, snapshot.names())
        wanted |= {name for name in named if name not in found.modules}
        # In the kernel these had all been imported by the time of the changes.
        if self.prelude.steps or any(
            c.place.module in survey.local for c in self._changes.values()
        ):
            wanted |= survey.local.keys() & snapshot.reached.keys()
        self.imports = [
            name for name in list(sys.modules) if name in wanted or name in self.imports
        ]
        if self.prelude.steps:
            self._captured |= pickler.module_objects() | more
        if any("__subclasses__" in each.names for each in snapshot.named):
            self._subclasses = {
                name: value
                for name, value in self._main.items()
                if isinstance(value, type)
                and value.__module__ == "__main__"
                and not self.leaves_out(name)
                and any(base.__module__ in ("__main__", *survey.local) for base in value.__bases__)
            }
            if not self.prelude.steps:  # ahead of the function, so that they keep their order
                self._captured |= {id(cls): cls for cls in self._subclasses.values()}
        values = [self._main.get(name) for name in found.names if not self.leaves_out(name)]
        self.owners.views |= numpy.ties(values)
        self.owners.tie_namespaces(values)
        return self._choices() != before

    def _choices(self) -> tuple[object, ...]:
        local = [name for name in self.imports if name in self._survey.local]  # they must be frozen
        return (
            set(self._changes),
            local,
            len(self._captured),
            len(self._subclasses),
            len(self.owners.views),
        )

    def _is_needed(self, change: Change, found: Dependencies, snapshot: Snapshot) -> bool:
        place = change.place
        if cls := _key_class(change):
            made = self.prelude.made.values()
            if place.module not in self._survey.local:
                return any(cls is each for each in (*found.classes, *made))
        if place.module in self._survey.local:
            return place.module in snapshot.reached
        return place.package in self._packages or is_standard(place.module)

    def fingerprint(self, parts: Fingerprinter, for_configs_only: Collection[str]) -> None:
        """Add what a resume must compare. Some packages come and go with the configs."""
        assigned = {k: c for k, c in self._unneeded.items() if k in self._survey.cells}
        # Not a live object that was merely parked on a library which the jobs do not use.
        assigned = {k: c for k, c in assigned.items() if not is_mutable(type(c.value))}
        assigned = {k: c for k, c in assigned.items() if c.place.module not in self._survey.local}
        for label, change in (self._changes | assigned).items():
            is_strict = change.certain and change.place.package not in for_configs_only
            add = (
                parts.add
                if not is_strict or _key_class(change) or _is_cache(change)
                else parts.add_strict
            )
            value = places.look(change.place) if change.action is places.refill else change.value
            add(label, (change.action is places.remove, value))
        for module, targets in self._survey.effect_imports.items():
            if targets & self._packages.difference(for_configs_only):
                parts.add_strict(f"import {module}", None)
        for label, (value, is_strict) in self.prelude.compared.items():
            (parts.add_strict if is_strict else parts.add)(label, value)

    def later_imports(self) -> dict[str, list[str]]:
        later: dict[str, list[str]] = {}
        for module, targets in self._survey.effect_imports.items():
            if module not in self.imports and module not in self._survey.local:
                for package in sorted(targets):
                    later.setdefault(package, []).append(module)
        return later

    def later_changes(self, portable: bool) -> dict[str, str]:
        by_module: dict[str, list[bytes]] = {}
        for change in self._unneeded.values():
            if portable and change.place.module in self._survey.local:
                continue  # that module stays here, and may hold secrets
            by_module.setdefault(change.place.module, []).append(self._pickle_alone(change))
        return {name: base64.b64encode(b"".join(each)).decode() for name, each in by_module.items()}

    def _pickle_alone(self, change: Change) -> bytes:
        stream = LimitedBuffer(_LATER_LIMIT)
        with contextlib.suppress(Exception):
            OwnedPickler(self.owners, stream, None, self.leaves_out, refer_only=True).dump(change)
            return stream.getvalue()
        notice = self._survey.left_behind(change, "it is large, or cannot be pickled")
        return pickle.dumps(Change(places.report, places.Place(change.place.module), notice))

    def notices(self, snapshot: Snapshot, env: Collection[str]) -> list[str]:
        found = self._survey.notices(self._packages, snapshot, self._changes, env)
        return [*self._refused.values(), *found]


def _is_cache(change: Change) -> bool:
    """Whether a trial run may have filled it in, with what a job would work out for itself."""
    owner, (_, key) = places.look(change.place.parent), change.place.path[-1]
    is_property = isinstance(getattr(type(owner), str(key), None), functools.cached_property)
    names = " ".join(key for kind, key in change.place.path if kind == places.VARIABLE)
    return is_property or bool(re.search("cache|memo(?!ry)", names, re.I))


def _key_class(change: Change) -> type | None:
    """The notebook class that a registry's entry is for. Only jobs that have it need the entry."""
    kind, key = change.place.path[-1]
    is_for_class = kind in (ITEM, DISPATCH) and isinstance(key, type)
    return key if is_for_class and key.__module__ == "__main__" else None
