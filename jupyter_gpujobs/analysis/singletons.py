"""The statements that got at what a `functools.cache` keeps, as `cfg = get_config()` does.

A job's caches begin empty, so only running those again makes its `cfg` the one that its code gets.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any

from .axes.survey import resolve
from .modules.history import Actor
from .modules.origins import is_users_code
from .observing import attributes, observer
from .observing.passes import Known
from .observing.record import Record
from .observing.statements import Statement
from .observing.timeline import Timeline
from .reading import callees, syntax
from .reading.code import Code
from .snapshots import Has, Snapshot, variables

_CACHED = type(functools.cache(abs))
_QUICK = 1.0  # seconds, beyond which a statement does more than get settings


def actors(record: Record, function: object, body: list[Code]) -> set[Actor]:
    """Those for the caches that a job may call, from that function or a sweep's cell."""
    known, namespace = record.known, record.known.namespace
    caches = list(_caches(known))
    # Any statement above a cell may run again, and call a cached function.
    codes = [*body, *(each.code for each in record.statements)] if caches and body else []
    named = (path.partition(".") for code in codes for path in code.reads)
    starts = [(function, ""), *((namespace.get(name), rest) for name, _, rest in named)]
    called = (
        {f for f, _ in callees.reached(starts, lambda f, _: is_users_code(f))} if caches else ()
    )
    looker = Known(namespace, known.is_local, hashes_bulks=False)
    kept = [
        (package, cache, type(each) is dict, observer.take(looker, each))
        for package, cache, results in caches
        if cache.__wrapped__ in called
        for each in results
    ]
    if not kept:
        return set()
    parts = {part for *_, inside in kept for part in inside.parts}
    record.refresh([name for name, each in record.latest.items() if each.identity in parts], set())
    timeline = Timeline(record)
    return {actor for each in kept for actor in _getting_at(record, timeline, body, *each)}


def _getting_at(
    record: Record,
    timeline: Timeline,
    body: list[Code],
    package: str,
    cache: object,
    is_dict: bool,
    inside: Snapshot,
) -> set[Actor]:
    """Those that got or changed a result. None for data that a job's own call would give alike."""
    is_heavy = inside.bulks or inside.spans or inside.has & (Has.LEARNER | Has.HIDDEN | Has.DEVICE)
    is_settings = not is_heavy and (is_dict or inside.has & Has.OBJECT)
    parts = inside.parts | {inside.identity} - {0}
    getters, changers, got = list[Statement](), list[Statement](), set[str]()
    for statement in (each for each in record.statements if each.can_run):
        code, actor, after = statement.code, statement.actor, timeline.after[statement]
        names = {name for name, each in after.items() if each and each.snapshot.identity in parts}
        paths = [*code.edits, *(syntax.base(c) for c in code.discarded if len(code.calls) > 1)]
        is_direct = any(resolve(record.known.namespace, path) is cache for path in paths)
        is_command = actor and actor.is_pure and not actor.changed and package in actor.aims
        if (
            is_direct
            or (is_command and is_settings)
            or names - statement.bound
            or got & _edited(code)
        ):
            changers.append(statement)
        elif names and code.calls:
            getters.append(statement)
        got = got - statement.bound | names
    is_quick = is_settings and all(each.seconds < _QUICK for each in getters)
    is_changed = changers or any(got & _edited(code) for code in body)
    matters = is_changed or is_quick or any(each.draws for each in getters)
    return {each.actor for each in (*getters, *changers) if each.actor and matters}


def _edited(code: Code) -> set[str]:
    return {*code.holders, *map(syntax.root, code.edits)}


def _caches(known: Known) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each cached function that keeps a few objects, between its local package, if any, and those."""
    modules = ((syntax.root(name), module) for name, module in list(sys.modules.items()))
    homes = [(package, variables(module)) for package, module in modules if known.is_local(package)]
    for package, scope in [("", known.namespace), *homes]:
        for function in [each for each in scope.values() if type(each) is _CACHED]:
            if found := attributes.of_cache(function):
                yield package, function, found
