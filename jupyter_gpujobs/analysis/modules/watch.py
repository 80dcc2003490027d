"""Keeping the history of modules, by copying what each holds on import and looking again later.

Rejected: sending whatever differs from an import in another process. After real use, PyTorch and JAX
differ in hundreds of flags, tables and handles that would break a job, and only the statement that
made a difference tells it from a setting.
"""

import contextlib
import contextvars
import functools
import gc
import itertools
import operator
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from ..observing import digests, environment
from ..snapshots import MISSING, variables, without_collecting
from . import holders
from .contents import CACHE, LONG, Holder, ModuleContents
from .editions import Editions
from .history import (
    APPEND,
    CODE,
    PUT,
    REFILL,
    REMOVE,
    REWRITE,
    SOMETHING,
    TOGGLE,
    Actor,
    Change,
    Import,
)
from .holders import LIST, READERS, SET, Contents
from .loggers import Listeners
from .origins import holds_users_code, is_kernel_machinery, source_file
from .places import ITEM, VARIABLE, Place

_MOST_SUSPECTS = 30
_QUICK = 1.0  # seconds of a statement's own work
# What a shell puts among the built-ins.
_SHELLS = {"_", "get_ipython", "exit", "quit", "input", "display"}
_ADDRESSES = 1 << 44  # a key as large as this is an address or a thread's id


class ModuleWatch:
    def __init__(self, is_own: Callable[[Place], bool]) -> None:
        """`is_own` tells the places that are known to belong to a process."""
        environment.watch()  # first, or that would pass for a change to `os`
        self.is_own = is_own
        self.contents, self.history = ModuleContents(), list[Change | Import]()
        self.editions = Editions()
        self.failure = ""  # the traceback, if watching has failed
        self.unobserved = Actor()  # a script, or the cells that ran before this began
        self._lock = threading.RLock()
        self._modules: dict[str, object] = {}
        self._changes: dict[Holder, dict[object, list[Change]]] = {}  # those that stand, by key
        self._actors: list[Actor] = []
        self.running: Actor | None = None
        self.started = 0.0  # when that began, by this thread's clock and without its imports
        self._looked: dict[str, int] = {}  # by package, how many actors had ended by then
        self._pending: set[str] = set()  # the packages that those since could reach
        self._finders: set[int] = set()  # the ids of those that the running statement began with
        self.unfinished: list[str] = []  # the packages that are being imported
        self._context = dict(contextvars.copy_context())
        self._listeners = Listeners(self.history)
        with self.quietly():
            self.add_new()
            self._listeners.look(self.unobserved, is_early=True)

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """Keep a failure of ours from the user's code. A launch then refuses."""
        try:
            with self._lock, without_collecting(are_kept=True):
                yield
        except Exception:
            self.failure = self.failure or traceback.format_exc()

    def modules(self) -> list[str]:
        """Those that are watched, in the order of their imports."""
        known = self.contents.holders
        return [
            n for n, m in self._modules.items() if (at := known.get(id(m))) and at[0].module == n
        ]

    def package_of(self, value: Any) -> str:
        """The package that a value is, or belongs to, if any."""
        cls = type(value)
        if (found := self.contents.holders.get(id(value))) and not found[0].origin:
            name = found[0].module
        elif issubclass(cls, ModuleType):
            name = str(variables(value).get("__name__"))
        elif issubclass(cls, type) or cls is FunctionType:
            name = str(value.__module__)
        else:
            name = found[0].module if found else ""
        return name.partition(".")[0]

    def around(self, names: Iterable[str]) -> set[str]:
        """Those packages, and the ones that they refer to, also by way of the user's."""
        packages, pending = self.contents.packages, list(names)
        found = set(pending)
        for name in pending:
            if name in packages and not packages[name].is_standard:
                pending += (packages[name].refers_to - found) & self.contents.local
                found |= packages[name].refers_to
        return found & packages.keys()

    def begin(self, actor: Actor) -> None:
        """Note that a statement is about to run."""
        self._look_close_to(actor)
        self._actors.append(actor)
        self._pending |= actor.reach
        self._finders = set(map(id, sys.meta_path))
        self.running, self.started = actor, time.thread_time()

    def end(self, is_pure: bool) -> None:
        if actor := self.running:
            actor.is_pure = is_pure and time.thread_time() - self.started < _QUICK
            if actor.aims and actor.is_pure:
                new = (type(each) for each in sys.meta_path if id(each) not in self._finders)
                actor.must_run |= not actor.aims.isdisjoint(map(self.package_of, new))
            self._pending |= actor.reach
            for name in self._look_close_to(actor):
                self._looked[name] = len(self._actors)
                self._pending.discard(name)
            self.running = None

    def _look_close_to(self, actor: Actor) -> set[str]:
        """Look at the packages that a statement is for, and at those that are cheap. Returns them."""
        packages = self.contents.packages
        names = {name for name in actor.named if name in packages and packages[name].is_small}
        if names or actor.aims:
            with self.quietly():
                self.look(names := names | self.around(actor.aims))
        return names

    def settle(self) -> None:
        """Look at everything, for a launch."""
        with self.quietly():
            self.add_new()
            self.look(self.contents.packages)
            for package in self.contents.packages.values():
                for holder in list(package.opaque.values()):
                    if (digest := digests.digest(holder.obj)) != holder.digest:
                        holder.digest = digest
                        self._note(holder, self._reaching(holder), REWRITE, holder.obj)

    def add_earlier(self, changes: list[Change]) -> None:
        """Put the changes that came before the watch after the imports that did."""
        by_place = {str(each.place): each for each in changes if each.action == PUT}
        for later in (each for each in self.history if isinstance(each, Change) and by_place):
            around = (str(each) for each in later.place.holders())
            later.outer = later.outer or next(filter(None, map(by_place.get, around)), None)
        at = sum(isinstance(each, Import) and not each.is_observed for each in self.history)
        self.history[at:at] = changes

    def _reaching(self, holder: Holder) -> list[Actor]:
        package = holder.module.partition(".")[0]
        return _few([each for each in self._actors if package in each.reach]) or [self.unobserved]

    def look(self, names: Collection[str], imported: Import | None = None) -> None:
        """Note what has changed in those packages, which that import did, or else the statements."""
        if not names:
            return
        if "logging" in names or not self.contents.local.isdisjoint(names):
            self._listeners.look(imported or self._suspects("logging")[-1])
        context, was = dict(contextvars.copy_context()), self._context
        self._context = context
        set_since = (
            id(var) for var, value in context.items() if was.get(var, MISSING) is not value
        )
        changed = [each for key in set_since for each in self.contents.holders.get(key, ())]
        for name in self.contents.packages.keys() & names:
            for group in self.contents.packages[name].groups:
                changed += group.holders if group.may_have_changed() else ()
        suspects = functools.cache(self._suspects)
        for holder in sorted(changed, key=lambda each: (each.module, each.origin is not None)):
            with contextlib.suppress(RuntimeError):  # a thread is changing it
                now = READERS[holder.way][0](holder.obj)
                if holder.group and not _are_the_same(now, holder.seen):
                    by = imported or suspects(holder.module.partition(".")[0])
                    self._compare(holder, now, by)
        self._looked |= dict.fromkeys(names, len(self._actors) - bool(self.running))

    def _suspects(self, package: str) -> list[Actor]:
        since = self._actors[self._looked.get(package, 0) :]
        return _few([each for each in since if package in each.reach] or since) or [self.unobserved]

    def _compare(self, holder: Holder, now: Contents, by: Import | list[Actor]) -> None:
        package = self.contents.packages[(place := holder.place()).package]
        if holder.way in (ITEM, LIST, SET) and len(now) > LONG and package.is_thorough:
            self._release(self.contents.take_as_a_whole(holder))
            [whole] = self.contents.holders[id(holder.obj)]
            self._note(whole, by, REWRITE, holder.obj)
            return
        was, holder.seen = holder.seen, now
        gone = {key: old for key, old in was.items() if now.get(key, MISSING) is not old}
        new = {key: value for key, value in now.items() if was.get(key, MISSING) is not value}
        if holder.way == SET:
            self._note(holder, by, TOGGLE, ([*new.values()], [*gone.values()]))
            return
        held = set(map(id, now.values()))
        for old in (old for old in gone.values() if id(old) not in held):
            if self._release(self.contents.forget(old, holder)):
                for other, key in self.contents.keys_of(old, place.package):
                    self.contents.add_value(other, key, other.origin)
                    break
        made = dict[Any, Change]()
        if holder.way == LIST:
            action, items = (REFILL, [*now.values()]) if gone else (APPEND, [*new.values()])
            made = dict.fromkeys(new, self._note(holder, by, action, items))
        else:
            moved = _moved(was, now) if holder.way == ITEM and package.is_thorough else {}
            removed = [(key, REMOVE) for key in was if key not in now or key in moved]
            for key, action in [*removed, *((k, PUT) for k in now if k in new or k in moved)]:
                value = now[key] if action == PUT else None
                if not is_bookkeeping(holder.way, place, key, value, package.is_local):
                    original = _kept_of(was.get(key, MISSING))
                    made[key] = self._note(holder, by, action, value, key, original)
        for key in made.keys() & new.keys():
            self.contents.add_value(
                holder, key, holder.origin if isinstance(by, Import) else made[key]
            )

    def _note(
        self,
        holder: Holder,
        by: Import | list[Actor],
        action: str,
        value: object,
        key: Any = MISSING,
        original: object = MISSING,
    ) -> Change:
        place = holder.place() if key is MISSING else holder.place_of(key)
        package = self.contents.packages[place.package]
        is_on_definition = issubclass(type(holder.obj), type | ModuleType)
        change = Change(place, action, value, original, [], None, holder.origin, is_on_definition)
        if isinstance(by, Import):
            change.imported = by
            if not self.is_own(place) and (not package.is_standard or _is_meant(change)):
                by.changed.add(place.module)
        else:
            by = change.suspects = self._patchers(change) or by
            for each in by:
                each.changed.add(place.package)
            is_plain = package.is_thorough and not package.is_local and _is_light(value)
            if is_plain and len(by) == 1 and place.package in by[0].named:
                by[0].sets.add(place.package)
        earlier = self._changes.setdefault(holder, {}).setdefault(key, [])
        change.original = earlier[0].original if earlier else original
        if action not in (APPEND, TOGGLE):
            _let_go(earlier)
            earlier.clear()
        earlier.append(change)
        if not change.imported or package.is_local:
            self.history.append(change)
        return change

    def _patchers(self, change: Change) -> list[Actor]:
        """The last statement to command the library whose code has replaced a definition in another.

        Such a library finds its targets as it runs, so no text or reference leads to them.
        """
        value, target = change.value, change.place.package
        if not (change.is_on_definition and change.original is CODE):
            return []
        scope = value.__globals__ if type(value) is FunctionType else {}  # which `wraps` leaves
        home = str(scope.get("__name__") or variables(value).get("__module__")).partition(".")[0]
        since = self._actors[self._looked.get(target, 0) :] if home != target else []
        return [each for each in since if home in each.aims and each.commands][-1:]

    def _release(self, gone: list[Holder]) -> bool:
        """Let go of what was put into objects that have left their modules. Returns whether any has."""
        for holder in gone:
            for changes in self._changes.pop(holder, {}).values():
                _let_go(changes)
        return bool(gone)

    def catch_up(self) -> None:
        """Look at what the statements so far may have changed, so that no import gets the blame."""
        self.look(self._pending if self._actors else self.contents.packages)
        self._pending = set(self.running.reach if self.running else ())

    def forget(self, name: str) -> list[Change]:
        """Drop what is known of a module that is to be reloaded. Returns the names it gained."""
        if (module := self._modules.pop(name, None)) is None:
            return []
        own = [c for c in self.history if isinstance(c, Change) and c.place.module == name]
        gained = [
            replace(c)
            for c in own
            if c.original is MISSING and c.action == PUT and not c.place.path[1:]
        ]
        self._release(self.contents.forget(module, None))
        self.history[:] = [
            each
            for each in self.history
            if name != (each.name if isinstance(each, Import) else each.place.module)
        ]
        return gained

    def add_new(self, last: str = "") -> set[str]:
        """Copy the modules that have been imported since. Returns the packages that they involve."""
        if not (names := sys.modules.keys() - self._modules.keys()):
            return set()
        new, is_observed = {}, bool(self._modules)
        # Python moves a module after those that it has imported, but only once we have returned.
        for name, module in sorted(list(sys.modules.items()), key=lambda each: each[0] == last):
            if name in names and name.partition(".")[0] not in self.unfinished:
                self._modules[name] = module
                is_watched = issubclass(type(module), ModuleType) and name != "sys"
                if is_watched and not is_kernel_machinery(name) and _goes_by(module, name):
                    new[name] = module
                    if path := source_file(module):
                        self.editions.add(name, path, is_observed)
        loaded = {name.partition(".")[0] for name in new}
        self._looked |= dict.fromkeys(
            loaded - self._looked.keys(), len(self._actors) - bool(self.running)
        )
        return self.contents.add_modules(new) | loaded


def _few(actors: list[Actor]) -> list[Actor]:
    """Those that tell most of a change, so that judging it does not take longer as cells add up."""
    is_few = len(actors) <= _MOST_SUSPECTS
    telling = [each for each in actors[1:-1] if is_few or each.stored or each.commands]
    return [*actors[:1], *telling[-_MOST_SUSPECTS:], *actors[1:][-1:]]


def _goes_by(module: ModuleType, name: str) -> bool:
    return bool(variables(module).get("__name__", name) == name)


def _are_the_same(now: Contents, was: Contents) -> bool:
    return (
        len(now) == len(was)
        and all(map(operator.is_, now.values(), was.values()))
        and (all(map(operator.is_, now, was)) or list(now) == list(was))
    )


def _moved(was: Contents, now: Contents) -> Contents:
    """The entries of a dict that have to be put in again for it to have its new order."""
    earlier, keys = iter(was), list(now)
    kept = sum(1 for _ in itertools.takewhile(lambda key: key in earlier, keys))
    return {key: now[key] for key in keys[kept:] if key in was}


def _let_go(changes: list[Change]) -> None:
    for change in (each for each in changes if not _is_light(each.value)):
        change.value, change.is_lost = None, True


def is_bookkeeping(way: str, holder: Place, key: Any, value: Any, is_local: bool) -> bool:
    """Whether an entry is Python's own, an import's, a cache, or means something only here."""
    if type(key) is int and abs(key) > _ADDRESSES and not is_local:
        return True
    if way != VARIABLE or type(key) is not str:
        return False
    if holder.module == "builtins" and key in _SHELLS:
        return True
    if key.startswith("__") and key.endswith("__"):
        is_text = is_local and type(value) is str
        return not (is_text or callable(value) or hasattr(type(value), "__get__"))
    if not holder.path and sys.modules.get(f"{holder.module}.{key}", MISSING) is value:
        return True
    return not (is_local or holders.is_atom(value) or callable(value)) and bool(CACHE.search(key))


def _is_meant(change: Change) -> bool:
    """Whether a change to Python's own modules is more than their being used."""
    is_plain = holders.is_atom(change.value) and not str(change.place.path[-1][1]).startswith("_")
    is_meant = is_plain or change.original is CODE or holds_users_code(change.value)
    return change.is_on_definition and (is_meant or change.place.module == "builtins")


def _kept_of(old: Any) -> object:
    if old is MISSING or holders.is_atom(old):
        return old
    if issubclass(type(old), dict | list | set | tuple) and not gc.get_referents(old):
        return None
    return CODE if callable(old) or hasattr(type(old), "__get__") else SOMETHING


def _is_light(value: Any, depth: int = 2) -> bool:
    """Whether holding on to it keeps nothing large alive."""
    if issubclass(type(value), type | FunctionType | ModuleType) or holders.is_atom(value):
        return True
    is_short = id(type(value)) in (id(list), id(tuple)) and len(value) < 100
    return is_short and all(depth and _is_light(each, depth - 1) for each in value)
