"""Grouping jobs into settings: those whose configs differ only in their seed."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ..store.records import JobState, Status
from ..wording import listed, suggestion
from .configs import identities
from .ranking import Order, Values, is_number

Setting = list[JobState]
_INFINITE = (math.inf, -math.inf)
_SEED = re.compile(r"(?i)(.*\.)?(((random|rng|run)_?)?seed|(cv_?)?fold(_?(id|idx|index))?)")


class Spread(NamedTuple):
    mean: float
    std: float  # of a sample, as pandas has it; NaN for one job
    n: int
    missing: int  # jobs that have not finished, or have no number

    def rank(self, order: Order) -> tuple[Any, ...]:
        return not self.n, bool(self.missing), order.key(self.mean)


def seed_keys(varying: Iterable[str], declared: Collection[str]) -> list[str]:
    """The keys that number replicates: by their names, or because the launch `declared` it."""
    return [key for key in varying if key in declared or _SEED.fullmatch(key)]


def task_keys(varying: Iterable[str], declared: Collection[str]) -> list[str]:
    """The keys along which values cannot be compared, as between data sets."""
    names = {"dataset", "task", "env", *declared}
    return [key for key in varying if key in names or key.rpartition(".")[2].lower() in names]


def resolve(
    jobs: Sequence[JobState], names: str | Iterable[str], argument: str, seeds: Collection[str] = ()
) -> list[str]:
    """The config keys that a user means. A nested one may be called by its last part.

    "seed" also means a fold, and those `seeds`.
    """
    known = list(dict.fromkeys(key for job in jobs for key in identities(job)))
    keys = []
    for name in [names] if isinstance(names, str) or not isinstance(names, Iterable) else names:
        found = [key for key in known if key == name or key.startswith(f"{name}.")]
        if not found and len(found := [key for key in known if key.endswith(f".{name}")]) > 1:
            raise ValueError(f"{argument}={name!r} could mean {listed(found)}. Give the whole key.")
        if name == "seed":
            folds = [key for key in seed_keys(known, ()) if "fold" in key.lower()]
            found += [key for key in known if key in (*seeds, *folds) and key not in found]
        # Where no key is a seed, each job has one of its own, so equal configs are replicates.
        if not (found or (name == "seed" and not any("seed" in key.lower() for key in known))):
            raise ValueError(
                f"{argument}={name!r} is not a config key.{suggestion(str(name), known)} The keys "
                f"are: {listed(known, 30) or 'none'}."
            )
        keys += found
    return keys


def group(jobs: Iterable[JobState], over: Sequence[str]) -> list[Setting]:
    """The jobs by setting, in config order."""
    settings: dict[object, Setting] = {}
    configs: dict[object, str] = {}
    for job in jobs:
        values = identities(job)
        seeds = tuple(values.pop(key, None) for key in over)
        setting: object = frozenset(values.items())
        # Another config that looks the same, as {1: 0} and {"1": 0} do.
        if configs.setdefault((setting, seeds), job.key) != job.key:
            raise ValueError(
                f"Job {job.index} differs from an earlier one in a way that the store does not "
                "record, so they cannot be grouped. Group to_dataframe() by a column of your own."
            )
        settings.setdefault(setting, []).append(job)
    return [_current(each) for each in settings.values()]


def _current(setting: Setting) -> Setting:
    """Its jobs, without those of a version of the code whose configs another has since run again."""
    if len({job.code_version for job in setting} - {None}) < 2:
        return setting
    started = sorted((job for job in setting if job.code_version), key=lambda job: job.started or 0)
    latest = {job.key: job.code_version for job in started}
    replaced = {job.code_version for job in started if job.code_version != latest[job.key]}
    replaced.discard(started[-1].code_version)
    return [
        j
        for j in setting
        if j.code_version not in replaced and j.code_version in (None, latest.get(j.key))
    ]


def spread(setting: Setting, values: Values, name: str) -> Spread:
    finished = (values(job).get(name) for job in setting if job.status is Status.DONE)
    numbers = [value for value in finished if is_number(value)]
    return Spread(*mean_and_std(numbers), len(numbers), len(setting) - len(numbers))


def finite(values: Values, name: str) -> Values:
    """The same without a seed that diverged to infinity there, which must not make a mean win."""
    return lambda job: {} if values(job).get(name) in _INFINITE else values(job)


def diverged(setting: Setting, values: Values, name: str) -> int:
    """How many of its jobs finished with NaN or infinity for that value."""
    finished = (values(job).get(name) for job in setting if job.status is Status.DONE)
    return sum(isinstance(value, float) and not math.isfinite(value) for value in finished)


def mean_and_std(numbers: Sequence[Any]) -> tuple[float, float]:
    count = len(numbers)
    mean = sum(map(float, numbers)) / count if count else math.nan
    squares = sum((each - mean) * (each - mean) for each in numbers)
    return mean, math.sqrt(squares / (count - 1)) if count > 1 else math.nan


def ranked(
    settings: Iterable[Setting], values: Values, order: Order
) -> list[tuple[Setting, Spread]]:
    """The best mean first, but those with every seed before the rest: one may have been lucky."""
    pairs = [(setting, spread(setting, values, order.name)) for setting in settings]
    return sorted(pairs, key=lambda pair: pair[1].rank(order))
