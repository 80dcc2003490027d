"""Objects whose only content is their identity, such as `AUTO = object()`, on their way back."""

import functools
from typing import Any

from . import places
from .index import ModuleIndex


class Markers:
    @functools.cached_property
    def _index(self) -> ModuleIndex:
        return ModuleIndex(with_local=True)

    def reduce(self, obj: Any) -> tuple[Any, ...] | None:
        cls = type(obj)
        if not places.is_plain(cls) or cls.__module__ == "__main__":
            return None
        if places.variables(obj) or places.container_type(obj):
            return None
        return (places.claim, (place, cls)) if (place := self._index.home(obj)) else None
