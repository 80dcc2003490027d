"""At launch: all that the notebook has done to modules, from each way of finding it."""

import contextlib
import functools
import gc
import warnings
from collections.abc import Collection, Iterable, Iterator

from ..definitions.loading import main_namespace
from ..modules import places
from ..modules.freezing import Snapshot, imported_by
from ..modules.index import ModuleIndex
from ..modules.places import Change, Place
from ..values.probe import probe
from . import baselines, doubts, effects, history, patches, setters
from .assignments import Resolver
from .shapes import Comparer


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Our short-lived objects would set off a full collection, which takes longer than we do."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Survey:
    @_without_collecting()
    def __init__(self, again: list[baselines.Effects], fresh: Collection[str], text: str) -> None:
        """Jobs have the effects `again`, change the packages `fresh` themselves, and run that text."""
        self._again, self._fresh = again, fresh
        baselines.watch()
        self.local, self.index, comparer = baselines.loaded(), ModuleIndex(), Comparer()
        self.cells: dict[str, int] = {}  # by place, the cell whose text assigns it
        self._entries = history.read()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # looking at a deprecated name is not the user's doing
            found = baselines.changes(comparer)
            self.index.local, self.opened = comparer.kept, comparer.opened
            resolver = Resolver(self._entries, self.index, main_namespace())
            for alias in resolver.aliased():
                self.index.add_nested(alias.obj, alias.place)
            self.handled = resolver.handled()
            found += patches.find(self.index)
            found += self._assigned(resolver, {str(change.place) for change in found})
            found += self._assigned_by_helpers({str(change.place) for change in found})
            self._setters = list(setters.find(self._entries, resolver, text))
        self.index.changed = {str(c.place) for c in found if c.action is places.put}
        self._changes = self._without_effects(found)
        self.effect_imports = effects.find(self._entries, self.local)
        self._drift: dict[str, list[tuple[Place, str]]] = {}
        self.is_stale = functools.cache(self._is_stale)
        self._is_edited = functools.cache(lambda name: baselines.is_edited(self.local[name]))

    def _assigned(self, resolver: Resolver, seen: set[str]) -> Iterator[Change]:
        for cell, change in resolver.changes():
            label, known = str(change.place), self.local.get(change.place.module)
            self.cells[label] = cell
            if known and known.cell is not None and (cell <= known.cell or not change.certain):
                continue  # its baseline knows better
            if known and any(other.startswith((f"{label}[", f"{label}.")) for other in seen):
                continue  # and so it does where it has found which part changed
            if label not in seen:
                yield change

    def _assigned_by_helpers(self, seen: set[str]) -> Iterator[Change]:
        """What the local modules' functions may have assigned on installed libraries."""
        few = self.local if len(self.local) <= baselines.MOST_MODULES else {}
        sources = {name: known.source for name, known in few.items()}
        for module, entries in history.helpers_called(self._entries, sources).items():
            for _, change in Resolver(entries, self.index, vars(few[module].module)).changes():
                if change.place.module not in self.local and str(change.place) not in seen:
                    yield change._replace(certain=False)

    def _without_effects(self, found: Iterable[Change]) -> dict[str, Change]:
        """The changes by place, less those that an import or the plan makes again in a job."""
        again = [known.effects for known in self.local.values()]
        again += self._again[::-1]
        changes = {}
        for first in (each for each in found if each.place.package not in self._fresh):
            change: Change | None = first
            for each in again:
                change = each.undo(change) if change and each.made else change
            if change:
                changes[str(change.place)] = change
        return changes

    def changes(self, reached: Iterable[str]) -> dict[str, Change]:
        """The changes by place. The local modules in `reached` get a closer look."""
        local = [known for name, known in self.local.items() if name in reached]
        changes, doubted = dict(self._changes), []
        for known in local:
            if known.cell is None:
                name = known.module.__name__
                found = list(
                    doubts.of_unwatched(known, self._calls, self.handled, self.is_stale(name))
                )
                doubted += [each for each in found if isinstance(each, Change)]
                self._drift[name] = [each for each in found if not isinstance(each, Change)]
        changes = self._without_effects(doubted) | changes
        fresh = [known for known in local if not self.is_stale(known.module.__name__)]
        names = {str(key) for c in changes.values() if c.certain for _, key in c.place.path[:1]}
        dependents = self._without_effects(doubts.of_dependents(fresh, names))
        # Containers first, so that nothing is put into one that is then replaced.
        ordered = sorted((dependents | changes).items(), key=lambda each: len(each[1].place.path))
        return {k: c for k, c in ordered if c.certain or not probe(c.value).error}

    @functools.cached_property
    def _calls(self) -> doubts.Calls:
        return doubts.Calls(self._entries, self.local.values())

    def notices(
        self, packages: set[str], snapshot: Snapshot, sent: dict[str, Change], env: Collection[str]
    ) -> list[str]:
        """What stays behind, for jobs that use those packages and are given those variables."""
        names = snapshot.names()
        found = [
            text
            for each in self._drift.values()
            for place, text in each
            if place.path[0][1] in names and not place.is_within(sent)
        ]
        for name in self.local.keys() & snapshot.reached.keys():
            found += doubts.of_environment(self.local[name], env)
        registered = {change.place.package for change in sent.values()}
        for setter in self._setters:
            package = setter.place.package
            is_sent = setter.registers and package in registered
            if package in packages and setter.place.module not in self.local and not is_sent:
                found.append(setter.notice)
        return found

    def left_behind(self, change: Change, reason: str) -> str:
        cell = self.cells.get(str(change.place)) or self.handled.get(id(change.value), [0])[0]
        return places.left_behind(change.place, reason, history.label(cell))

    def _is_stale(self, module: str) -> bool:
        """Whether the file of this module, or of a local one that it imports, has been edited."""
        pending = [module] if module in self.local else []
        for name in pending:
            if self._is_edited(name):
                return True
            imported = imported_by(self.local[name].source, self.local[name].spec)
            pending += [each for each in imported if each in self.local and each not in pending]
        return False
