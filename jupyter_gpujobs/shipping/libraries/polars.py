"""The codes of Polars's categories, which a process gives out in the order in which it meets them."""

from typing import Any

from .library import Library, Values

_held: list[object] = []  # since Polars forgets the codes when no column has them


def _read(polars: Any) -> Values:
    known = polars.Categories().to_series().to_list() if hasattr(polars, "Categories") else []
    return {"categories": known} if known else {}


def _apply(polars: Any, values: Values) -> None:
    _held[:] = [polars.Series(values["categories"], dtype=polars.Categorical)]


LIBRARY = Library(read_settings=_read, apply_settings=_apply, has_large_settings=True)
