"""Objects whose only content is their identity, such as `AUTO = object()`, on their way back."""

from typing import Any

from ...analysis.snapshots import variables
from . import updates
from .index import ModuleIndex


def reduce(obj: Any, index: ModuleIndex) -> tuple[Any, ...] | None:
    cls = type(obj)
    if not updates.is_plain(cls) or cls.__module__ == "__main__":
        return None
    if variables(obj) or updates.container_type(obj):
        return None
    return (updates.claim, (place, cls)) if (place := index.home(obj)) else None
