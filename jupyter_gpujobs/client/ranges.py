"""Ranges to search, and finding them in configs."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from ..configs import dotted
from ..errors import UsageValueError
from ..extras import require
from ..search.space import Ranges
from ..store.records import WHOLE, AnyDict
from . import configs as configs_


def uniform(low: float, high: float) -> Any:
    """An axis that a search draws from, evenly between these two."""
    return _make("uniform", "Float", low, high)


def loguniform(low: float, high: float) -> Any:
    """An axis that a search draws from, with each factor of ten as likely: for rates and penalties."""
    return _make("loguniform", "Float", low, high, log=True)


def randint(low: int, high: int) -> Any:
    """An axis of whole numbers that a search draws from. Both ends are included."""
    return _make("randint", "Int", low, high)


def _make(name: str, kind: str, low: Any, high: Any, log: bool = False) -> Any:
    distributions, call = require("optuna.distributions", "A search"), f"{name}({low!r}, {high!r})"
    try:
        is_valid = -float("inf") < low < high < float("inf")
    except TypeError:
        is_valid = False
    if not is_valid:
        raise UsageValueError(f"{call} needs two finite numbers, the lower one first.")
    if log and low <= 0:
        raise UsageValueError(f"{call} takes the values themselves, above 0: {name}(1e-5, 1e-1).")
    if kind == "Int" and (low % 1 or high % 1):
        raise UsageValueError(f"{call} takes whole numbers. For others, use uniform.")
    return getattr(distributions, f"{kind}Distribution")(low, high, log=log)


def split(configs: list[AnyDict]) -> tuple[list[AnyDict], list[Ranges]]:
    """The configs, with a value of each range in its place, and the ranges of each."""
    if not (distributions := sys.modules.get("optuna.distributions")):
        return configs, [{} for _ in configs]
    plain, ranges = [], []
    for config in configs:
        own = dict(_found(configs_.without_whole(config), distributions.BaseDistribution))
        ranges.append(
            {k: json.loads(distributions.distribution_to_json(v)) for k, v in own.items()}
        )
        lowest, highest = (_filled(config, own, end) for end in (0, -1))
        if own and WHOLE in config:
            _refuse_derived(lowest, highest, own)
        plain.append(lowest)
    return plain, ranges


def refuse_inside_lists(configs: list[AnyDict]) -> None:
    """Only a whole value, or a part of one that has a name, can be drawn."""
    kind = require("optuna.distributions", "A search").BaseDistribution
    for config in configs:
        for key, items in _found(configs_.without_whole(config), list | tuple):
            if any(isinstance(item, kind) for item in items):
                raise UsageValueError(
                    f"{key} has a range inside a list or tuple. Give that range an axis of its own, "
                    f"and make {key} from it in the job's code."
                )


def _found(config: AnyDict, kind: Any) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        try:
            parts = list(dotted.leaves({key: value}))
        except Exception:  # such as an interpolation that only the job can resolve
            continue
        yield from (part for part in parts if isinstance(part[1], kind))


def _filled(config: AnyDict, ranges: AnyDict, end: int) -> AnyDict:
    filled = config.get(WHOLE, config)
    for key, each in ranges.items():
        values = each.choices if hasattr(each, "choices") else (each.low, each.high)
        filled = dotted.replaced(filled, key, values[end])
    return configs_.normalise([filled])[0] if ranges else config


def _refuse_derived(lowest: AnyDict, highest: AnyDict, ranges: AnyDict) -> None:
    one, other = (dict(dotted.leaves(configs_.without_whole(each))) for each in (lowest, highest))
    for key in (key for key in one if key not in ranges and type(one[key]) in (int, float, str)):
        if repr(one[key]) != repr(other[key]):
            raise UsageValueError(
                f"The config works out {key} from a value that is searched, which is drawn only later. "
                "Work it out in the job's code."
            )
