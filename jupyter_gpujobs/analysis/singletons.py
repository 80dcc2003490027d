"""The statements that got at settings which a `functools.cache` keeps, as `cfg = get_config()` does.

A job's caches begin empty, so only running those again makes its `cfg` the one that its code gets.
"""

import functools
import gc
import sys
from collections.abc import Iterator
from typing import Any

from .axes.survey import resolve
from .modules.history import Actor
from .observing import observer
from .observing.record import Record
from .observing.statements import Statement
from .observing.walking import Known
from .reading import syntax
from .snapshots import DEFINITION, Has, variables

_CACHED = type(functools.cache(abs))
_MOST_ENTRIES = 16  # of a cache that keeps singletons, and not the answers to many questions
_QUICK = 1.0  # seconds, beyond which a statement does more than get settings


def actors(record: Record) -> set[Actor]:
    kept = dict(_kept(record.known))

    def gets_at_them(statement: Statement, actor: Actor) -> bool:
        code, made = statement.code, filter(None, statement.made.values())
        changed = [*code.edits, *(syntax.base(c) for c in code.discarded if len(code.calls) > 1)]
        return bool(
            (code.calls and statement.bound and any(each.identity in kept for each in made))
            or any(_is_cached(each := resolve(namespace, p)) and id(each) in kept for p in changed)
            or (actor.is_pure and not actor.changed and actor.aims.intersection(kept.values()))
        )

    namespace = record.known.namespace
    quick = (each for each in record.statements if kept and each.can_run and each.seconds < _QUICK)
    return {each.actor for each in quick if each.actor and gets_at_them(each, each.actor)}


def _kept(known: Known) -> Iterator[tuple[int, str]]:
    """The ids of those settings and of their functions, each with its local package, if any."""
    modules = ((syntax.root(name), module) for name, module in list(sys.modules.items()))
    homes = [(package, variables(module)) for package, module in modules if known.is_local(package)]
    for package, scope in [("", known.namespace), *homes]:
        for function in list(filter(_is_cached, scope.values())):
            found = [each for each in _results(function) if _is_settings(known, each)]
            yield from ((id(each), package) for each in [function, *found] if found)


def _is_cached(value: object) -> bool:
    return type(value) is _CACHED


def _results(function: Any) -> list[Any]:
    """What a cache holds, which only the collector shows."""
    info = function.cache_info()
    held = gc.get_referents(function) if 0 < info.currsize <= _MOST_ENTRIES else []
    tables = [each for each in held if type(each) is dict and each is not vars(function)]
    if info.maxsize is None:
        return [value for table in tables for value in table.values()]
    return [each for each in held if all(each is not own for own in (vars(function), *tables[-1:]))]


def _is_settings(known: Known, value: Any) -> bool:
    found = observer.take(Known(known.namespace, known.is_local, hashes_bulks=False), value)
    is_light = not (found.bulks or found.has & (Has.LEARNER | Has.HIDDEN | Has.DEVICE))
    is_record = type(value) is dict or (found.has & Has.OBJECT and found.kind != DEFINITION)
    return bool(is_light and is_record)
