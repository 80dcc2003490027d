"""The warning filters. Their categories go by name, so that no job imports a library for one."""

import sys
from typing import Any

from .library import Library, Values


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


def _errors(values: Values) -> list[str]:
    """The filters that can change a result, less those that SciPy sets as it is imported."""
    return [
        f"error for {name.partition(':')[2]} {getattr(text, 'pattern', '')}".strip()
        for how, text, name, *_ in values.get("filters", ())
        if how == "error" and not name.startswith("scipy")
    ]


LIBRARY = Library(read_settings=_read, apply_settings=_apply, compared=_errors, applies_late=True)
