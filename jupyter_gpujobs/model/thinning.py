"""Keeping a bounded number of a line's points, among which are all its spikes and gaps."""

import math
from operator import itemgetter
from typing import NamedTuple

Point = tuple[int, float, float, float]  # its place in the line, step, value, and x
_value = itemgetter(2)


class _Stretch(NamedTuple):
    kept: list[Point]
    size: int
    sums: tuple[float, ...]  # of the steps, the values and x


class ThinLine:
    """Splits the points into stretches of equal length, and keeps the extremes of each.

    Rejected: stretches of equal width in steps, since steps may restart, or be NaN.
    """

    def __init__(self) -> None:
        self.count = 0
        self._length = 1
        self._stretches: list[_Stretch] = []
        self._rest: list[Point] = []
        self._ends: list[Point] = []

    @property
    def is_thinned(self) -> bool:
        return self._length > 1

    def add(self, step: float, value: float, x: float) -> None:
        self._rest.append((self.count, step, value, x))
        self.count += 1

    def thin(self, most: int) -> None:
        """Keep about `most` points. A line that has no more stays whole."""
        if self.count <= most and not self.is_thinned:
            return
        if rest := self._rest:
            self._ends = [(self._ends or rest)[0], rest[-1]]
        while self.count > self._length * (most // 2):
            self._length *= 2
            old = self._stretches
            self._stretches = [_joined(old[at : at + 2]) for at in range(0, len(old), 2)]
        whole = len(rest) - len(rest) % self._length
        self._stretches += [
            _of(rest[at : at + self._length]) for at in range(0, whole, self._length)
        ]
        self._rest = rest[whole:]

    def points(self) -> list[Point]:
        if not self.is_thinned:
            return self._rest
        kept = (point for each in self._all() for point in each.kept)
        return sorted({point[0]: point for point in (*kept, *self._ends)}.values())

    def means(self) -> list[Point]:
        """The mean of each stretch, for averaging over jobs: extremes would average to noise."""
        if not self.is_thinned:
            return self._rest
        sized = ((each.size, *each.sums) for each in self._all())
        return [(0, steps / n, values / n, xs / n) for n, steps, values, xs in sized]

    def _all(self) -> list[_Stretch]:
        return [*self._stretches, _of(self._rest)] if self._rest else self._stretches


def _of(points: list[Point]) -> _Stretch:
    _, *columns = zip(*points, strict=True)
    return _Stretch(_extremes(points), len(points), tuple(sum(each, 0.0) for each in columns))


def _joined(stretches: list[_Stretch]) -> _Stretch:
    kept = _extremes([point for each in stretches for point in each.kept])
    sums = tuple(map(sum, zip(*(each.sums for each in stretches), strict=True)))
    return _Stretch(kept, sum(each.size for each in stretches), sums)


def _extremes(points: list[Point]) -> list[Point]:
    finite = [point for point in points if math.isfinite(point[2])]
    kept = [min(finite, key=_value), max(finite, key=_value)] if finite else []
    if len(finite) < len(points):
        kept.append(next(point for point in points if not math.isfinite(point[2])))
    return kept
