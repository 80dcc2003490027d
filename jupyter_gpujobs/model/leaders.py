"""What a sweep is judged by, and which job or setting is winning."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from ..store.records import JobState, Status
from ..wording import listed, plural
from . import ranking, settings
from .idle_axes import IdleAxes
from .ranking import Order, Values
from .settings import Setting, Spread
from .stats import SweepStats
from .view import SweepView


class Leader(NamedTuple):
    job: JobState  # the first of its setting, if it is one
    value: float
    spread: Spread | None
    unit: str = "seed"  # "job" where some have the same seed
    passed_over: "Leader | None" = None  # a setting with a better mean, but a seed missing
    idle: Sequence[str] = ()  # keys that made no difference, and so are no part of what won
    is_tie: bool = False  # no other key varies, so nothing won
    beaten_by: str = ""  # words for a study's earlier trial that is better than all of this sweep

    def instead(self, order: Order) -> str:
        """The sentence that takes its place, if no job of this sweep has won."""
        name = order.name
        if self.beaten_by:
            return (
                f"{order.superlative.capitalize()} {name}: {self.beaten_by}. Here: {self.figure()}."
            )
        if not self.is_tie:
            return ""
        return f"No winner: {listed(self.idle)} made no difference to {name} ({self.figure()})."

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


def leader(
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


def with_ties(
    found: Leader, axes: IdleAxes, seeds: Sequence[str], values: Values, name: str
) -> Leader:
    """Note the keys along which the leader is only one of several that tie."""
    idle = axes.keys_for(lambda job: values(job).get(name), found.job)
    # Seeds are no candidates, so whether they mattered counts only if nothing else varies.
    rivals = [key for key in axes.varying if key not in seeds] or axes.varying if idle else []
    idle = [key for key in idle if key in rivals]
    return found._replace(idle=idle, is_tie=bool(idle) and idle == rivals)


def with_record(found: Leader, view: SweepView, stats: SweepStats, order: Order) -> Leader:
    """Note a study's best from before this launch, if that is still its best."""
    value, words = view.state.spec.record or (None, "")
    is_better = order == objective(view, stats, ()) and order.key(value) < order.key(found.value)
    return found._replace(beaten_by=f"{value:.4g}, {words}") if is_better else found


def _of(setting: Setting, spread: Spread) -> Leader:
    unit = "job" if any(job.occurrence for job in setting) else "seed"
    return Leader(setting[0], spread.mean, spread, unit)
