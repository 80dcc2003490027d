"""Ordering jobs by one of their values."""

import heapq
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..store.records import JobState, Record, Status

_HIGHER_IS_BETTER = re.compile(
    r"acc|auc|score|reward|return|precision|recall|bleu|rouge|psnr|ssim|dice|iou"
    r"|(?<![a-z])(f1|r2|map|top_?\d)(?![a-z])"
)
_LOWER_IS_BETTER = re.compile(r"loss|err|perplexity|(?<![a-z])(r?mse|mae|nll|ppl|fid|wer)(?![a-z])")


class Order(NamedTuple):
    name: str  # of a metric, or of an entry of the result
    mode: str  # "min" or "max"

    @property
    def superlative(self) -> str:
        return "highest" if self.mode == "max" else "lowest"

    def key(self, value: Any) -> tuple[bool, float]:
        """A sort key that puts the best value first, and what is not a number last."""
        if not isinstance(value, int | float) or math.isnan(value):
            return True, 0
        return False, -value if self.mode == "max" else value


def guess_mode(name: str) -> str | None:
    """Whether "min" or "max" wins, where the name tells. It only decides what is shown first."""
    if _LOWER_IS_BETTER.search(name.lower()):
        return "min"
    return "max" if _HIGHER_IS_BETTER.search(name.lower()) else None


def guess_order(names: Iterable[str]) -> Order | None:
    """The most telling of these: validation figures before training ones, scores before losses."""
    orders = [Order(name, mode) for name in names if (mode := guess_mode(name))]
    return min(orders, key=lambda o: ("val" not in o.name, o.mode != "max"), default=None)


Values = Callable[[JobState], Record]


def ranked(jobs: Iterable[JobState], values: Values, order: Order, count: int) -> list[JobState]:
    """The first `count` of the jobs in that order."""
    return heapq.nsmallest(count, jobs, key=lambda job: order.key(values(job).get(order.name)))


def best(jobs: Iterable[JobState], values: Values, order: Order) -> JobState | None:
    """The best finished job that has a number for that value."""
    for job in ranked((job for job in jobs if job.status is Status.DONE), values, order, 1):
        is_missing, _ = order.key(values(job).get(order.name))
        return None if is_missing else job
    return None
