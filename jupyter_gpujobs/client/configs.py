"""Reading configs, and checking them before any job starts."""

import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ..configs import dotted
from ..configs.parameters import Parameters
from ..errors import UsageTypeError, UsageValueError
from ..store.records import MAX_JOBS, WHOLE, AnyDict
from ..wording import suggestion


def normalise(configs: Any, room: int = MAX_JOBS) -> list[AnyDict]:
    """The configs as dicts. One that was something else also holds that object, under `WHOLE`."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(configs, pandas.DataFrame):
        configs = _rows(configs.head(room + 1), pandas)
    elif dotted.is_record(configs):
        raise UsageTypeError(
            f"configs is a single {type(configs).__name__}, but must be a list of them. Pass "
            "[config] for one job, or grid(**config) for every combination of its lists."
        )
    if isinstance(configs, str | bytes) or not isinstance(configs, Iterable):
        raise UsageTypeError(
            f"configs must be a list of dicts, such as grid(lr=[0.1, 0.01]), not "
            f"{type(configs).__name__}."
        )
    if not isinstance(configs, Sequence):  # a generator may yield one object, changed each time
        configs = (dotted.shallow_copy(c) if dotted.is_record(c) else c for c in configs)
    found = [_config(at, each) for at, each in enumerate(itertools.islice(configs, room + 1))]
    if len(found) > room:
        raise UsageValueError(
            f"configs goes on past the limit of {MAX_JOBS:,} jobs a sweep. If it is endless, take "
            "the first few with itertools.islice; otherwise split it into several sweeps."
        )
    return found


def without_whole(config: AnyDict) -> AnyDict:
    return {k: v for k, v in config.items() if k != WHOLE} if WHOLE in config else config


def for_parameter(configs: list[AnyDict], parameter: str) -> list[AnyDict]:
    """Keep the objects that the configs were only where that parameter will take them."""
    return [c if parameter and parameter not in c else without_whole(c) for c in configs]


def _config(index: int, config: Any) -> AnyDict:
    if type(config) is not dict:
        if not dotted.is_record(config):
            raise UsageTypeError(
                f"configs[{index}] is {config!r:.60} ({type(config).__name__}), but must be a dict "
                "of keyword arguments, a dataclass instance or a Namespace."
            )
        config = dotted.fields(config) | {WHOLE: config}
    for key in config:
        if not isinstance(key, str):
            raise UsageTypeError(
                f"configs[{index}] has the key {key!r}, but keys must be argument names."
            )
    return {str.__str__(key): _plain(value) for key, value in config.items()}


def _plain(value: Any) -> Any:
    """Turn an exact NumPy scalar into Python's, so that a seed counts as an integer."""
    if type(value).__module__ != "numpy":
        return value
    is_exact = re.fullmatch(r"u?int[0-9]+|float64|bool_?|str_", type(value).__name__)
    return value.item() if is_exact else value


def _rows(frame: Any, pandas: Any) -> list[AnyDict]:
    """The frame's rows as dicts, read by column, since a row would turn integers into floats."""
    if not frame.columns.is_unique:
        name = frame.columns[frame.columns.duplicated()][0]
        raise UsageValueError(f"configs has two columns named {name!r}. Drop or rename one.")
    rows: list[AnyDict] = [{} for _ in range(len(frame))]
    for name, column in frame.items():
        for row, value, empty in zip(rows, column.tolist(), pandas.isna(column), strict=True):
            if not empty:
                row[name] = value
    return rows


def check_signature(parameters: Parameters, title: str, configs: Sequence[AnyDict]) -> None:
    checked = set()
    for index, config in enumerate(configs):
        if (keys := tuple(config)) in checked:
            continue
        checked.add(keys)
        signature, names = parameters.names_for(config)
        try:
            if signature:
                signature.bind_partial(**dict.fromkeys(names))
            if signature and not parameters.is_wrapped:
                signature.bind(**dict.fromkeys(names))
        except TypeError as error:
            unknown = [name for name in names if repr(name) in str(error)]
            hint = suggestion(unknown[0], signature.parameters) if unknown and signature else ""
            target, how = f"{title}{signature}", f"Each job is called as {title}(**config)."
            if parameters.takes_whole(config):
                target, how = f"the dataclass of {title}{parameters.signature}", ""
            raise UsageTypeError(
                f"configs[{index}] does not fit {target}: {error}.{hint} {how}".strip()
            ) from None
