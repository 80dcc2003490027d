"""Letting the user's cached and jitted functions draw on what earlier jobs of this process made."""

import functools
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ...analysis.modules.origins import is_users_code
from ...shipping.definitions.loading import main_namespace
from ...shipping.modules.updates import last
from .kept import Kept

_MOST_KEPT = 16  # results of one function. Looking costs more than a memoised recursion's steps.


class Caches:
    def __init__(self, kept: Kept) -> None:
        self._kept, self._misses = kept, dict[object, int]()
        self._caches: weakref.WeakSet[Any] = weakref.WeakSet()
        self._jitted: dict[str, tuple[dict[str, str], Any]] = {}  # by name, with what it traced
        self._called: set[str] = set()
        self._make = functools.lru_cache

        @functools.wraps(self._make)
        def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
            if callable(maxsize):
                return self._cache(128, typed, maxsize)
            self._make(maxsize, typed)  # which checks them
            return functools.partial(self._cache, maxsize, typed)

        functools.lru_cache = lru_cache  # which `functools.cache` calls too

    def _cache(self, most: int | None, typed: bool, function: Any) -> Any:
        if (
            type(function) is not FunctionType
            or not is_users_code(function)
            or (most is not None and most < 1)
        ):
            return self._make(most, typed)(function)
        key = function.__code__

        def miss(*arguments: Any, **options: Any) -> Any:
            self._misses[key] = self._misses.get(key, 0) + 1
            if self._misses[key] > _MOST_KEPT:
                return function(*arguments, **options)
            title, room = f"what {function.__name__} returned", min(most or _MOST_KEPT, _MOST_KEPT)
            return self._kept.call(key, title, function, (arguments, options), room)

        self._caches.add(cache := self._make(most, typed)(miss))
        return functools.update_wrapper(cache, function)

    def loaded(self) -> None:
        main = main_namespace()
        for name in [
            name for name, value in main.items() if type(value).__name__ == "PjitFunction"
        ]:
            main[name] = _Jitted(main[name], functools.partial(self._choose, name, main[name]))

    def _choose(self, name: str, own: Any) -> Any:
        """An earlier job's function if it traced the same values, as it then has the same code."""
        inputs = self._kept.inputs(own)
        if name not in self._jitted or self._jitted[name][0] != inputs:
            self._jitted[name] = inputs, own
        self._called.add(name)
        return self._jitted[name][1]

    def end(self) -> None:
        for name in self._called:
            if self._kept.inputs(self._jitted[name][1]) != self._jitted[name][0]:
                del self._jitted[name]
        for cache in list(self._caches):
            cache.cache_clear()
        self._misses, self._called = {}, set()


class _Jitted:
    """Stands for a jitted function, which it chooses once the job has set its globals and calls it."""

    def __init__(self, own: Any, choose: Callable[[], Any]) -> None:
        self.__wrapped__, self._chosen = own, functools.cache(choose)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._chosen()(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return last, (self.__wrapped__,)
