"""Ordering jobs by one of their values."""

import functools
import heapq
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..store.records import AnyDict, JobState, Status

_MODES = {
    "max": "acc accuracy auc auroc auprc score reward return precision recall bleu rouge psnr ssim "
    "dice iou miou f1 r2 map top1 top5 spearman pearson accs accuracies scores rewards returns",
    "min": "loss err error perplexity ppl mse rmse mae nll fid wer cer brier losses errors",
    # As in loss_scale, reward_std or neg_log_loss, where the other word misleads.
    "": "std var scale weight weights coef steps count time norm grad threshold neg negative",
}
_STAGES = ({"val", "valid", "validation", "eval", "dev"}, {"test"})


class Order(NamedTuple):
    name: str  # of a metric, or of an entry of the result
    mode: str  # "min" or "max"

    @property
    def superlative(self) -> str:
        return "highest" if self.mode == "max" else "lowest"

    def key(self, value: Any) -> tuple[bool, float]:
        """A sort key that puts the best value first, and what is not a number last."""
        if not is_number(value):
            return True, 0
        return False, -value if self.mode == "max" else value


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not math.isnan(value)


def _words(name: str) -> set[str]:
    """Its words, taking valLoss as two, mAP as one, and acc1 also as acc."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W_]+", re.sub(r"top_(?=\d)", "top", spaced))
    return {*words, *(word.rstrip("0123456789") for word in words)}


@functools.lru_cache(maxsize=1024)
def guess_mode(name: str) -> str | None:
    """Whether "min" or "max" wins, where a whole, well-known word of the name tells."""
    words = _words(name)
    found = [mode for mode, known in _MODES.items() if words.intersection(known.split())]
    return found[-1] or None if found else None  # dice_loss is a loss


def telling_first(names: Iterable[str]) -> list[str]:
    """Those with a known direction first: validation before training, scores before losses."""

    def rank(name: str) -> tuple[bool, list[bool], bool]:
        mode, words = guess_mode(name), _words(name)
        return not mode, [not (mode and words & stage) for stage in _STAGES], mode != "max"

    return sorted(names, key=rank)


def guess_order(names: Iterable[str]) -> Order | None:
    return next(
        (Order(name, mode) for name in telling_first(names) if (mode := guess_mode(name))), None
    )


Values = Callable[[JobState], AnyDict]


def ranked(jobs: Iterable[JobState], values: Values, order: Order, count: int) -> list[JobState]:
    """The first `count` of the jobs in that order."""
    return heapq.nsmallest(count, jobs, key=lambda job: order.key(values(job).get(order.name)))


def best(jobs: Iterable[JobState], values: Values, order: Order) -> JobState | None:
    """The best finished job that has a number for that value."""
    for job in ranked((job for job in jobs if job.status is Status.DONE), values, order, 1):
        is_missing, _ = order.key(values(job).get(order.name))
        return None if is_missing else job
    return None
