"""The warning filters. Their categories go by name, so that no job imports a library for one."""

import sys
from collections.abc import Iterator
from typing import Any

from .library import ONCE_LOADED, Library, Values


class _Named(type):
    """The type of a category that stands for the class of its `name`, wherever that turns up."""

    name: str

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_name(base) == cls.name for base in other.__mro__)


def _name(cls: Any) -> str:
    return cls.name if isinstance(cls, _Named) else f"{cls.__module__}:{cls.__qualname__}"


def _category(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
    return found or _Named(qualified, (Warning,), {"name": name})


def _read(warnings: Any) -> Values:
    filters = [(how, text, _name(cls), *rest) for how, text, cls, *rest in warnings.filters]
    return {"filters": filters}


def _apply(warnings: Any, values: Values) -> None:
    warnings.resetwarnings()
    warnings.filters += [
        (how, text, _category(name), *rest) for how, text, name, *rest in values["filters"]
    ]


def _errors(values: Values) -> Iterator[str]:
    """The filters that can change a result, less those that a library sets as it is imported."""
    for how, text, name, where, _ in values.get("filters", ()):
        module, _, category = name.partition(":")
        is_users = (module == "builtins" and not where) or category in vars(sys.modules["__main__"])
        if how == "error" and is_users:
            yield f"error for {category} {getattr(text, 'pattern', '')}".strip()


LIBRARY = Library(
    read_settings=_read, apply_settings=_apply, compared=_errors, applies=(ONCE_LOADED,)
)
