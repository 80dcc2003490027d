"""Taking the lists of numbers that a cell grew for the curves of a job that has no other.

The job offers them, and its keeper decides, since only that knows what the job's output gave.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...store.reports import ReportFollower
from ..reporting import Channel
from ..variables import Final, number

Curve = tuple[str, str, list[int], list[float]]  # source, name, steps and values
_MOST_CURVES, _MOST_POINTS = 100, 50_000  # for one job


def offered(final: Final, channel: Channel) -> list[Curve]:
    if not channel.wants_emitted():
        return []
    grown = (each for k, v in final.values.items() if k in final.grown for each in _lists(k, v))
    lists = list(itertools.islice(grown, _MOST_CURVES))
    curves = []
    for name, items in lists:
        stride = -(-len(items) * len(lists) // _MOST_POINTS)
        steps = sorted({*range(0, len(items), stride), len(items) - 1})
        values = [value for step in steps if (value := _point(items[step])) is not None]
        if len(values) == len(steps):
            curves.append(("list" if stride == 1 else "sampled", name, steps, values))
    return curves


def _point(item: object) -> float | None:
    return None if isinstance(value := number(item), bool) else value


def _lists(name: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, list) and value and _point(value[0]) is not None:
        yield name, value
    elif isinstance(value, dict) and name.count(".") < 3:
        for key, inner in value.items():
            yield from _lists(f"{name}.{key}", inner)


def emit(curves: list[Curve], channel: Channel) -> None:
    """Record them as metrics, unless the attempt has a metric with several points."""
    with contextlib.suppress(OSError):
        if not curves or _has_curve(channel):
            return
    rows: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for source, name, steps, values in curves:
        for step, value in zip(steps, values, strict=True):
            rows[step, source][name] = value
    for step, source in sorted(rows):
        channel.emit(source, step, rows[step, source])


def _has_curve(channel: Channel) -> bool:
    seen: set[tuple[str, str]] = set()
    for report in ReportFollower(channel.paths.emitted).reports() if channel.paths else ():
        if report.attempt == channel.job.attempt:
            if not seen.isdisjoint(new := {(report.source, name) for name in report.metrics}):
                return True
            seen |= new
    return False
