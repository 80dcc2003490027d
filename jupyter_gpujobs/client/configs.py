"""Making configs, and checking them before any job starts."""

import dataclasses
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..shipping import annotations
from ..store.records import MAX_JOBS, Record
from ..wording import suggestion
from .notices import warn


def grid(**axes: Any) -> list[dict[str, Any]]:
    """Every combination of the axes, the last one changing fastest.

    Lists, tuples, ranges and 1-d arrays are axes. Anything else is one fixed value:
    `grid(lr=[0.1, 0.01], seed=range(3), data="mnist")` gives six configs.
    """
    return cross([{}], axes)


def cross(configs: list[Record], axes: Mapping[str, Any]) -> list[Record]:
    lengths = {name: _length(value) for name, value in axes.items()}
    count = len(configs) * math.prod(1 if size is None else size for size in lengths.values())
    if count > MAX_JOBS:
        shape = " x ".join(f"{size:,} {name}" for name, size in lengths.items() if size)
        raise ValueError(
            f"This grid ({shape}) makes {count:,} jobs, and a sweep holds at most {MAX_JOBS:,}. "
            "Shorten an axis, or search the space with launch_study."
        )
    if not count:
        return []
    values = [[v] if lengths[name] is None else _axis(v) for name, v in axes.items()]
    return [
        {**config, **dict(zip(axes, combination, strict=True))}
        for config in configs
        for combination in itertools.product(*values)
    ]


def _length(value: Any) -> int | None:
    if isinstance(value, range):  # len() overflows
        return max(0, -((value.start - value.stop) // value.step))
    is_axis = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return len(value) if is_axis else None


def _axis(values: Any) -> list[Any]:
    has_times = getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M")
    return list(values.tolist() if hasattr(values, "tolist") and not has_times else values)


def normalise(configs: Any, room: int = MAX_JOBS) -> list[Record]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(configs, pandas.DataFrame):
        configs = _rows(configs.head(room + 1), pandas)
    elif isinstance(configs, Mapping) or _is_dataclass_instance(configs):
        raise TypeError(
            f"configs is a single {type(configs).__name__}, but must be a list of them. Pass "
            "[config] for one job, or grid(**config) for every combination of its lists."
        )
    if isinstance(configs, str | bytes) or not isinstance(configs, Iterable):
        raise TypeError(
            f"configs must be a list of dicts, such as grid(lr=[0.1, 0.01]), not "
            f"{type(configs).__name__}."
        )
    found = [_config(at, each) for at, each in enumerate(itertools.islice(configs, room + 1))]
    if len(found) > room:
        raise ValueError(
            f"configs goes on past the limit of {MAX_JOBS:,} jobs a sweep. If it is endless, take "
            "the first few with itertools.islice; otherwise split it into several sweeps."
        )
    return found


def _is_dataclass_instance(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _config(index: int, config: Any) -> Record:
    if not isinstance(config, Mapping):
        if not _is_dataclass_instance(config):
            raise TypeError(
                f"configs[{index}] is {config!r:.60} ({type(config).__name__}), but must be a dict "
                "of keyword arguments or a dataclass instance."
            )
        config = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    for key in config:
        if not isinstance(key, str):
            raise TypeError(
                f"configs[{index}] has the key {key!r}, but keys must be argument names."
            )
    return {str.__str__(key): _plain(value) for key, value in config.items()}


def _plain(value: Any) -> Any:
    """Turn an exact NumPy scalar into Python's, so that a seed counts as an integer."""
    if type(value).__module__ != "numpy":
        return value
    is_exact = re.fullmatch(r"u?int[0-9]+|float64|bool_?|str_", type(value).__name__)
    return value.item() if is_exact else value


def _rows(frame: Any, pandas: Any) -> list[Record]:
    """The frame's rows as dicts, read by column, since a row would turn integers into floats."""
    if not frame.columns.is_unique:
        name = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"configs has two columns named {name!r}. Drop or rename one.")
    rows: list[Record] = [{} for _ in range(len(frame))]
    for name, column in frame.items():
        filled = column.dropna()
        if column.dtype.kind == "f" and 0 < len(filled) < len(column) and (filled % 1 == 0).all():
            warn(
                f"The column {name!r} has empty cells, so pandas holds its whole numbers as floats, "
                'and jobs get floats. For integers, convert it with .astype("Int64").'
            )
        for row, value, empty in zip(rows, column.tolist(), pandas.isna(column), strict=True):
            if not empty:
                row[name] = value
    return rows


def check_signature(function: Callable[..., object], title: str, configs: Sequence[Record]) -> None:
    try:
        signature = annotations.signature(function, follow_wrapped=False)
        # A decorator that takes anything may supply arguments itself, so none count as missing.
        wraps = hasattr(function, "__wrapped__") and all(
            each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            for each in signature.parameters.values()
        )
        signature = annotations.signature(function, follow_wrapped=True) if wraps else signature
    except (TypeError, ValueError):  # a built-in; the jobs will tell
        return
    checked = set()
    for index, config in enumerate(configs):
        if (names := tuple(config)) not in checked:
            checked.add(names)
            try:
                signature.bind_partial(**config)
                if not wraps:
                    signature.bind(**config)
            except TypeError as error:
                unknown = [name for name in config if repr(name) in str(error)]
                hint = suggestion(unknown[0], signature.parameters) if unknown else ""
                raise TypeError(
                    f"configs[{index}] does not fit {title}{signature}: {error}.{hint} "
                    f"Each job is called as {title}(**config)."
                ) from None
