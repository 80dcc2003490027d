"""The mean of several jobs' lines, with their spread."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from .settings import mean_and_std

Line = Sequence[tuple[float, float]]


def band(lines: Sequence[Line]) -> list[tuple[float, float, float]]:
    """x, mean and standard deviation, as far as every line goes.

    Beyond that the mean would jump as lines drop out. Where their x differ, they are interpolated.
    """
    if len({tuple(x for x, _ in line) for line in lines}) == 1:
        columns = zip(*lines, strict=True)
        return [(column[0][0], *mean_and_std([y for _, y in column])) for column in columns]
    ordered = [sorted({x: y for x, y in line if math.isfinite(x)}.items()) for line in lines]
    if not (ordered and all(ordered)):
        return []
    low, high = max(line[0][0] for line in ordered), min(line[-1][0] for line in ordered)
    shared = [x for x, _ in max(ordered, key=len) if low <= x <= high]
    return [(x, *mean_and_std([_at(line, x) for line in ordered])) for x in shared]


def _at(line: Line, x: float) -> float:
    after = bisect_left(line, x, key=lambda point: point[0])
    (x0, y0), (x1, y1) = line[after - 1], line[after]
    return y1 if x1 == x else y0 + (y1 - y0) * (x - x0) / (x1 - x0)
