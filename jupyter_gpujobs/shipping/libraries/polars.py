"""How Polars prints numbers, and the codes that it has given to categories as it met them."""

import json
from typing import Any

from .library import Library, Values

_held: list[object] = []  # since Polars forgets the codes when no column has them


def _read(polars: Any) -> Values:
    known = polars.Categories().to_series().to_list() if hasattr(polars, "Categories") else []
    return {"categories": known, "printing": json.loads(polars.Config.save())["direct"]}


def _apply(polars: Any, values: Values) -> None:
    for setter, value in values["printing"].items():
        getattr(polars.Config, setter)(value)
    if values["categories"]:
        _held[:] = [polars.Series(values["categories"], dtype=polars.Categorical)]


LIBRARY = Library(read_settings=_read, apply_settings=_apply, has_large_settings=True)
