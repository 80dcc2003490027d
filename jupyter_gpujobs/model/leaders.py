"""What a sweep is judged by, and which job or setting is winning."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..store.records import JobState, Status
from ..wording import listed, plural
from . import ranking, settings
from .configs import config_text
from .idle_axes import IdleAxes
from .labels import Labels
from .ranking import Order, Values
from .settings import Setting, Spread
from .stats import SweepStats
from .view import SweepView

_MOST_TASKS = 12


class Leader(NamedTuple):
    job: JobState  # the first of its setting, if it is one
    value: float
    spread: Spread | None
    unit: str = "seed"  # "job" where some have the same seed
    passed_over: "Leader | None" = None  # a setting with a better mean, but a seed missing
    idle: Sequence[str] = ()  # keys that made no difference, and so are no part of what won
    is_tie: bool = False  # no other key varies, so nothing won
    replaced_by: str = ""  # a sentence that names an earlier trial, or a winner for each task

    def instead(self, order: Order) -> str:
        """The sentence that takes its place, if no one job or setting of this sweep has won."""
        if self.replaced_by or not self.is_tie:
            return self.replaced_by
        return (
            f"No winner: {listed(self.idle)} made no difference to {order.name} ({self.figure()})."
        )

    def figure(self) -> str:
        if not self.spread:
            return f"{self.value:.4g}" if isinstance(self.value, float) else str(self.value)
        _, std, n, missing = self.spread
        seeds = f"{n} of {n + missing} {self.unit}s" if missing else plural(n, self.unit)
        return f"{self.value:.4g}{f' ± {std:.2g}' * (n > 1)} over {seeds}"


def objective(view: SweepView, stats: SweepStats, names: Sequence[str]) -> Order | None:
    """The sweep's or its study's own objective, or else a value whose name tells which way is better."""
    spec = view.state.spec
    if spec.objective:
        return Order(spec.objective, spec.direction)
    if not spec.study:
        return ranking.guess_order(names)
    name = spec.metric if spec.metric in stats.returned else "result"
    return Order(name, spec.direction) if spec.direction else None


def replicates(jobs: Sequence[JobState], seeds: Sequence[str]) -> list[Setting]:
    """The settings, if some of them have several seeds."""
    with contextlib.suppress(ValueError):
        if seeds and len(groups := settings.group(jobs, seeds)) < len(jobs):
            return groups
    return []


class Judge:
    """Finds the leader by any value. `groups` are the jobs' `replicates`."""

    def __init__(
        self, view: SweepView, stats: SweepStats, varying: Sequence[str], groups: list[Setting]
    ) -> None:
        spec, self._jobs = view.state.spec, list(view.jobs)
        self._view, self._stats, self._groups = view, stats, groups
        self.seeds = settings.seed_keys(varying, spec.seed_keys) if groups else []
        self._tasks = settings.task_keys(varying, spec.task or ())

    def leader(self, values: Values, order: Order) -> Leader | None:
        if not (found := _leader(self._jobs, self._groups, values, order)):
            return None
        title = f"{order.superlative.capitalize()} {'mean ' * bool(self._groups)}{order.name}"
        if self._tasks:
            return found._replace(replaced_by=f"{title}. {' '.join(self._by_task(values, order))}")
        value, words = self._view.state.spec.record or (None, "")
        is_own = order == objective(self._view, self._stats, ())
        if is_own and order.key(value) < order.key(found.value):
            return found._replace(
                replaced_by=f"{title}: {value:.4g}, {words}. Here: {found.figure()}."
            )
        return _with_ties(found, self._view.idle_axes(), self.seeds, values, order.name)

    def _by_task(self, values: Values, order: Order) -> Iterator[str]:
        """Or the easiest task would win."""
        labels, tasks = self._labels, defaultdict[str, list[Setting]](list)
        for setting in self._groups or [[job] for job in self._jobs]:
            tasks[config_text(setting[0], self._tasks)].append(setting)
        for task, own in list(tasks.items())[:_MOST_TASKS]:
            jobs = [job for setting in own for job in setting]
            if found := _leader(jobs, own if self._groups else [], values, order):
                yield f"For {task}: {', '.join(filter(None, [found.figure(), labels.text(found.job)]))}."
        if len(tasks) > _MOST_TASKS:
            yield f"table() has all {len(tasks):,}."

    @functools.cached_property
    def _labels(self) -> Labels:
        return Labels(self._jobs, [*self.seeds, *self._tasks])


def _leader(
    jobs: Sequence[JobState], groups: list[Setting], values: Values, order: Order
) -> Leader | None:
    if groups:
        standings = [each for each in settings.ranked(groups, values, order) if each[1].n]
        if not standings:
            return None
        # A setting that was stopped has lost on its mean, whatever one lucky job of it gave.
        first, *rest = standings
        rest = [each for each in rest if all(job.status is not Status.PRUNED for job in each[0])]
        highest = min([first, *rest], key=lambda each: order.key(each[1].mean))
        return _of(*first)._replace(passed_over=None if highest is first else _of(*highest))
    job = ranking.best(jobs, values, order)
    return Leader(job, values(job)[order.name], None) if job else None


def _with_ties(
    found: Leader, axes: IdleAxes, seeds: Sequence[str], values: Values, name: str
) -> Leader:
    """Note the keys along which the leader is only one of several that tie."""
    idle = axes.keys_for(lambda job: values(job).get(name), found.job)
    # Seeds are no candidates, so whether they mattered counts only if nothing else varies.
    rivals = [key for key in axes.varying if key not in seeds] or axes.varying if idle else []
    idle = [key for key in idle if key in rivals]
    return found._replace(idle=idle, is_tie=bool(idle) and idle == rivals)


def _of(setting: Setting, spread: Spread) -> Leader:
    unit = "job" if any(job.occurrence for job in setting) else "seed"
    return Leader(setting[0], spread.mean, spread, unit)
