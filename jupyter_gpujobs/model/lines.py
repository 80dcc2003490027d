"""What is drawn of traces: a job's lines, the mean of several, and how high the frame goes."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .curves import Trace
from .settings import mean_and_std

Line = Sequence[tuple[float, float]]
Span = tuple[float, float]  # of a line's values
_LARGEST = 1e100  # beyond it, an axis would overflow


class JobLines(NamedTuple):
    line: Line
    replaced: list[Line]  # what earlier attempts drew at places that a later one went over again
    means: Line  # the same line, for averaging over jobs
    restarted: bool  # a retry counted its steps from the start, and nothing tells where it took up

    @classmethod
    def of(cls, trace: Trace, has_x: bool) -> "JobLines":
        line, means, *replaced = (
            [(x, value) for _, _, value, x in each if math.isfinite(x)]
            for each in (trace.points, trace.means or trace.points, *trace.replaced)
        )
        restarted = bool(replaced) and trace.replaced[-1][0][1] == trace.points[0][1]
        if restarted and has_x and line and all(map(_rises, (line, *replaced))):
            # The steps began again, but x, an epoch say, shows where a checkpoint was taken up.
            for old in reversed(replaced):
                before = [point for point in old if point[0] < line[0][0]]
                line, means, old[:] = before + line, before + means, old[len(before) :]
        return cls(line, [each for each in replaced if each], means, restarted and not has_x)


def _rises(line: Line) -> bool:
    return all(one[0] <= other[0] for one, other in itertools.pairwise(line))


def in_step(seeds: Sequence[JobLines]) -> list[Line]:
    """The lines to average. One that counted from the start and ended early took up a checkpoint."""
    drawn = [each for each in seeds if each.line]
    end = max((each.line[-1][0] for each in drawn), default=0)
    return [each.means for each in drawn if not (each.restarted and each.line[-1][0] < end)]


def span_of(line: Line) -> Span | None:
    values = [y for _, y in line if -_LARGEST < y < _LARGEST]
    return (min(values), max(values)) if values else None


def usual_span(spans: Iterable[Span | None]) -> Span | None:
    """That of all but a few diverged lines, which would flatten the rest. None if there are none."""
    if len(known := [each for each in spans if each]) < 4:
        return None
    low, tops = min(low for low, _ in known), sorted(high for _, high in known)
    usual = tops[(len(tops) - 1) * 3 // 4] - low
    high = max(top for top in tops if top - low <= 10 * usual)
    return (low, high) if usual and high < tops[-1] else None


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
