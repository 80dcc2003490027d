"""The statements that got at settings which a `functools.cache` keeps, as `cfg = get_config()` does.

A job's caches begin empty, so only running those again makes its `cfg` the one that its code gets.
"""

import functools
import gc
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .axes.survey import resolve
from .modules.history import Actor
from .modules.origins import is_users_code
from .observing import observer
from .observing.record import Record
from .observing.statements import Statement
from .observing.walking import Known
from .reading import callees, syntax
from .snapshots import DEFINITION, Has, variables

_CACHED = type(functools.cache(abs))
_MOST_ENTRIES = 16  # of a cache that keeps singletons, and not the answers to many questions
_QUICK = 1.0  # seconds, beyond which a statement does more than get settings


def actors(record: Record, function: object, reads: Iterable[str]) -> set[Actor]:
    """Those for the caches that a job may call, from that function or the paths that it `reads`."""
    known, namespace = record.known, record.known.namespace
    caches = list(_caches(known))
    named = (path.partition(".") for path in (reads if caches else ()))
    starts = [(function, ""), *((namespace.get(name), rest) for name, _, rest in named)]
    called = (
        {f for f, _ in callees.reached(starts, lambda f, _: is_users_code(f))} if caches else ()
    )
    kept = {
        id(each): package
        for package, cache, settings in caches
        if cache.__wrapped__ in called
        for each in (cache, *settings)
    }

    def gets_at_them(statement: Statement, actor: Actor) -> bool:
        code, made = statement.code, filter(None, statement.made.values())
        changed = [*code.edits, *(syntax.base(c) for c in code.discarded if len(code.calls) > 1)]
        return bool(
            (code.calls and statement.bound and any(each.identity in kept for each in made))
            or any(_is_cached(each := resolve(namespace, p)) and id(each) in kept for p in changed)
            or (actor.is_pure and not actor.changed and actor.aims.intersection(kept.values()))
        )

    quick = (each for each in record.statements if kept and each.can_run and each.seconds < _QUICK)
    return {each.actor for each in quick if each.actor and gets_at_them(each, each.actor)}


def _caches(known: Known) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each cached function that keeps settings, between its local package, if any, and those."""
    modules = ((syntax.root(name), module) for name, module in list(sys.modules.items()))
    homes = [(package, variables(module)) for package, module in modules if known.is_local(package)]
    for package, scope in [("", known.namespace), *homes]:
        for function in list(filter(_is_cached, scope.values())):
            if found := [each for each in _results(function) if _is_settings(known, each)]:
                yield package, function, found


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
    is_light = not (
        found.bulks or found.spans or found.has & (Has.LEARNER | Has.HIDDEN | Has.DEVICE)
    )
    is_record = type(value) is dict or (found.has & Has.OBJECT and found.kind != DEFINITION)
    return bool(is_light and is_record)
