"""Making configs, as every combination of some axes."""

import itertools
import math
from collections.abc import Iterator, Mapping, MappingView, Set
from typing import Any

from ..configs import dotted
from ..errors import UsageTypeError, UsageValueError
from ..store.records import MAX_JOBS, WHOLE, AnyDict
from ..wording import suggestion
from . import configs as configs_
from .notices import warn


def grid(*lists_of_configs: Any, **axes: Any) -> list[Any]:
    """Every combination of the lists' configs and the axes, the last one changing fastest.

    Lists, tuples, ranges and 1-d arrays are axes. A set or an iterator is refused, and anything
    else is one fixed value: `grid(lr=[0.1, 0.01], seed=range(3), data="mnist")` gives six configs.

    With a range among the axes, such as `loguniform(1e-5, 1e-1)`, a launch searches the configs.

    A list's keys vary together. Its configs keep their type, and a dotted key sets a value inside
    them: `grid([base], **{"optim.lr": [0.1, 0.01]})`.
    """
    if not lists_of_configs:
        return cross([{}], axes)
    first, *others = lists_of_configs
    if type(first) is dict and not (others or axes) and any(_lengths(first).values()):
        raise UsageTypeError(
            "grid(dict) would be one config. For every combination of its lists, write grid(**dict); "
            "for that one config, grid([dict])."
        )
    lists = [configs_.normalise([x] if dotted.is_record(x) else x) for x in lists_of_configs]
    _check_size(
        1, {f"of list {at}": len(each) for at, each in enumerate(lists, 1)} | _lengths(axes)
    )
    lists.append(cross([{}], axes))
    merged = [_merged(*each) for each in itertools.product(*lists)]
    _check_overlap(lists)
    return merged


def _merged(first: AnyDict, *others: AnyDict) -> Any:
    config = first.get(WHOLE, first)
    config = dict(config) if config is first else config
    for other in others:
        for key, value in configs_.without_whole(other).items():
            config = dotted.replaced(config, key, value)
    return config


def _check_overlap(lists: list[list[AnyDict]]) -> None:
    """Refuse to overwrite what an earlier list varies, and point out a new key that looks misspelt."""
    for earlier, later in itertools.combinations(lists, 2):
        keys = dict.fromkeys(key for config in later for key in config if key != WHOLE)
        flat = [dict(dotted.leaves(configs_.without_whole(config))) for config in earlier]
        for key in keys if flat else ():
            if len({repr(each[key]) for each in flat if key in each}) > 1:
                raise UsageValueError(
                    f"{key} varies in a list of configs, and is then set again, which would make "
                    "equal configs. Remove it from one of the two."
                )
            holder, _, name = key.rpartition(".")
            siblings = [k.rpartition(".")[2] for k in flat[0] if k.rpartition(".")[0] == holder]
            is_checked = holder or WHOLE in earlier[0]  # a plain dict often gains keys like its own
            if is_checked and name not in siblings and (hint := suggestion(name, siblings)):
                warn(f"The configs have no {key}, so it is added as a new key.{hint}")


def cross(configs: list[AnyDict], axes: Mapping[str, Any]) -> list[AnyDict]:
    if not _check_size(len(configs), lengths := _lengths(axes)):
        return []
    values = [_one(name, v) if lengths[name] is None else _axis(v) for name, v in axes.items()]
    return [
        {**config, **dict(zip(axes, combination, strict=True))}
        for config in configs
        for combination in itertools.product(*values)
    ]


def _check_size(count: int, lengths: Mapping[str, int | None]) -> int:
    count *= math.prod(1 if size is None else size for size in lengths.values())
    if count > MAX_JOBS:
        shape = " x ".join(f"{size:,} {name}" for name, size in lengths.items() if size)
        raise UsageValueError(
            f"This grid ({shape}) makes {count:,} jobs, and a sweep holds at most {MAX_JOBS:,}. "
            "Shorten an axis, or give it a range, such as loguniform(1e-5, 1e-1), to search."
        )
    return count


def _lengths(axes: Mapping[str, Any]) -> dict[str, int | None]:
    return {name: _length(value) for name, value in axes.items()}


def _length(value: Any) -> int | None:
    if isinstance(value, range):  # len() overflows
        return max(0, -((value.start - value.stop) // value.step))
    is_axis = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return len(value) if is_axis else None


def _axis(values: Any) -> list[Any]:
    has_times = getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M")
    return list(values.tolist() if hasattr(values, "tolist") and not has_times else values)


def _one(name: str, value: Any) -> list[Any]:
    kind = type(value).__name__
    if isinstance(value, Set | MappingView | Iterator) or kind == "ListConfig":
        listing = "sorted" if isinstance(value, set | frozenset) else "list"
        raise UsageTypeError(
            f"{name} is a {kind}, which could be an axis or one value. To sweep its items, write "
            f"{name}={listing}(...); to give every job the whole of it, put it in [brackets]."
        )
    return [value]
