"""The statements that a `functools.cache` may have given a value from a run that no longer counts."""

from collections.abc import Collection

from ..observing.record import Record
from ..observing.statements import Statement
from ..reading import syntax
from ..reading.code import of_function
from ..reading.scope import Scope
from ..reading.syntax import Function


def earlier_callers(
    record: Record, statement: Statement, above: Collection[Statement]
) -> list[Statement]:
    """The earlier runs that may have filled a cache which it calls, other than those `above` it."""
    scope = statement.effects.scope
    cached = set(filter(_is_cached, scope.functions)) if scope.code.calls else set()
    return [
        each
        for each in (record.statements[: statement.serial - 1] if cached else ())
        if each not in above and each.code.calls and cached & each.effects.scope.functions.keys()
    ]


def had_other_globals(scope: Scope, earlier: Scope) -> bool:
    """Whether the cached functions that two statements call found other values."""
    cached = filter(_is_cached, scope.functions)
    reached = (Scope(of_function(each), scope.binding, scope.definitions) for each in cached)
    names = {name for each in reached for name in each.bindings} & earlier.bindings.keys()
    return any(scope.snapshot(name).digest != earlier.snapshot(name).digest for name in names)


def _is_cached(function: Function) -> bool:
    decorators = getattr(function, "decorator_list", ())
    return any(syntax.base(each).endswith("cache") for each in decorators)
