"""The files that a statement may use, going by its text and by the values that it is about to read."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from ..reading import files, syntax
from ..reading.effects import Effects
from .observer import settings_of
from .walking import Known

_DEEPEST, _MOST_ITEMS = 4, 16


def of(known: Known, effects: Effects) -> list[str]:
    scope, namespace = effects.scope, known.namespace
    found = files.named(scope, effects.called)
    if reading := [call for call in effects.calls if files.is_read_by(call)]:
        names = scope.bindings.keys() & namespace.keys()
        texts = (each for name in names for each in _texts(known, name, namespace[name], _DEEPEST))
        found += files.given_to(reading, effects.called, texts)
    if any(each.snapshot.packages for each in scope.bindings.values()):
        paths = (syntax.base(c).partition(".") for c in effects.calls if effects.is_of_modules(c))
        calls = [(namespace[name], path) for name, _, path in paths if name in namespace]
        found += files.named_by_modules(calls, known.is_local)
    return list(dict.fromkeys(found))


def _texts(known: Known, name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """The texts and paths in settings, and at the start of a list, each with its last name."""
    if issubclass(type(value), str | PurePath):
        yield name, str(value)
    elif depth and id(type(value)) in (id(list), id(tuple)):
        yield from (found for each in value[:_MOST_ITEMS] for found in _texts(known, name, each, 0))
    elif depth and id(value) not in known.objects:
        for key, each in settings_of(known, value).items():
            yield from _texts(known, key, each, depth - 1)
