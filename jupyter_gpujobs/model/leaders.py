"""What a sweep is judged by, and which job or setting is winning."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..store.records import JobState, Status
from ..wording import cut_middle, listed, one_line, plural
from . import ranking, settings
from .configs import config_text
from .labels import Labels
from .ranking import Order, Values
from .settings import Setting, Spread
from .stats import SweepStats
from .view import SweepView

_MOST_TASKS = 12
_LONGEST_CONFIG = 400  # characters


class Sentence(NamedTuple):
    """One that names a winner has its `figure` apart, for a view to stress."""

    before: str
    figure: str = ""
    after: str = ""
    job: int | None = None  # the position of the job that it speaks of, or of its setting's first

    def __str__(self) -> str:
        return self.before + self.figure + self.after


class _Entry(NamedTuple):
    """A job or a setting, by one value."""

    jobs: Setting
    value: float
    spread: Spread | None = None
    diverged: int = 0

    @property
    def figure(self) -> str:
        if not self.spread:
            return f"{self.value:.4g}" if isinstance(self.value, float) else str(self.value)
        return f"{self.value:.4g}{f' ± {self.spread.std:.2g}' * math.isfinite(self.spread.std)}"

    @property
    def over(self) -> str:
        if not self.spread:
            return ""
        unit, n = "job" if any(job.occurrence for job in self.jobs) else "seed", self.spread.n
        seeds = f"{n} of {len(self.jobs)} {unit}s" if self.spread.missing else plural(n, unit)
        return f" over {seeds}{f' ({self.diverged} diverged)' * bool(self.diverged)}"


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


class Leaderboard:
    """Says what is winning by any value, in the words of every view."""

    def __init__(
        self, view: SweepView, stats: SweepStats, labels: Labels, groups: list[Setting]
    ) -> None:
        """`groups` are the jobs' `replicates`."""
        spec, self._has_seeds = view.state.spec, bool(groups)
        self._view, self._stats, self._labels = view, stats, labels
        self._settings = groups or [[job] for job in view.jobs]
        self._seeds = settings.seed_keys(labels.varying, spec.seed_keys) if groups else []
        self._tasks = settings.task_keys(labels.varying, spec.task or ())
        self._by_task = defaultdict[str, list[Setting]](list)
        for setting in self._settings if self._tasks else ():
            self._by_task[config_text(setting[0], self._tasks)].append(setting)

    def standing(self, values: Values, order: Order, is_done: bool) -> list[Sentence]:
        """The leader, and what qualifies it. Nothing if no finished job has a number."""
        if not (entries := self._ranked(self._settings, values, order)):
            return []
        first = entries[0]
        title = (
            f"{order.superlative.capitalize()} {'mean ' * self._has_seeds}{one_line(order.name)}"
        )
        title += " so far" * (not is_done)
        value, words = self._view.state.spec.record or (None, "")
        is_own = order == objective(self._view, self._stats, ())
        if self._tasks:
            found = [Sentence(f"{title}."), *self._within_tasks(values, order)]
        elif is_own and order.key(value) < order.key(first.value):
            found = [Sentence(f"{title}: {value:.4g}, {words}. Here: {first.figure}{first.over}.")]
        else:
            idle, is_tie = self._idle_keys(first, values, order.name)
            if is_tie:
                tie = f"{listed(idle)} made no difference to {order.name}"
                return [Sentence(one_line(f"No winner: {tie} ({first.figure}{first.over})."))]
            found = [*self._sentences(title, entries, order, idle)]
        if order.name in self._stats.reported and order.name not in self._stats.returned:
            found.append(Sentence("This goes by each job's final value, not its best."))
        return found

    def _within_tasks(self, values: Values, order: Order) -> Iterator[Sentence]:
        """Or the easiest task would win."""
        for task, own in list(self._by_task.items())[:_MOST_TASKS]:
            if entries := self._ranked(own, values, order):
                yield from self._sentences(one_line(f"For {task}"), entries, order)
        if len(self._by_task) > _MOST_TASKS:
            yield Sentence(f"table() has all {len(self._by_task):,}.")

    def _ranked(self, among: list[Setting], values: Values, order: Order) -> list[_Entry]:
        """The settings that have a number, the best first. Of single jobs, only the best."""
        if not self._has_seeds:
            job = ranking.best((job for [job] in among), values, order)
            return [_Entry([job], values(job)[order.name])] if job else []
        return [
            _Entry(setting, spread.mean, spread, settings.diverged(setting, values, order.name))
            for setting, spread in settings.ranked(
                among, settings.finite(values, order.name), order
            )
            if spread.n
        ]

    def _sentences(
        self, title: str, entries: list[_Entry], order: Order, idle: Sequence[str] = ()
    ) -> Iterator[Sentence]:
        first, *rest = entries
        # A setting that was stopped has lost on its mean, whatever one lucky job of it gave.
        rest = [e for e in rest if all(job.status is not Status.PRUNED for job in e.jobs)]
        rest = [e for e in rest if not idle or self._config(e, idle) != self._config(first, idle)]
        highest = min([first, *rest], key=lambda each: order.key(each.value))
        title += " with every seed" * (highest is not first)
        at = None if idle else self._view.position(first.jobs[0])
        who = ["" if at is None or first.spread else f"job {at}", self._config(first, idle)]
        who.append(one_line(f"with any {listed(idle)}") * bool(idle))
        yield Sentence(f"{title}: ", first.figure, ", ".join([first.over, *filter(None, who)]), at)
        if highest is not first:
            why = "a seed diverged" if highest.diverged else "with a seed missing"
            yield self._remark(f"Better, but {why}", highest, idle)
        if rest and rest[0] is not highest and _is_within_noise(first, rest[0]):
            yield self._remark("The runner-up is within noise of it", rest[0], idle)
        if count := sum(bool(each.diverged) for each in rest if each is not highest):
            yield Sentence(f"A seed diverged in {plural(count, 'other setting')}.")

    def _remark(self, words: str, entry: _Entry, idle: Sequence[str]) -> Sentence:
        parts = filter(None, [entry.figure + entry.over, self._config(entry, idle)])
        return Sentence(f"{words}: {', '.join(parts)}.", job=self._view.position(entry.jobs[0]))

    def _config(self, entry: _Entry, idle: Sequence[str]) -> str:
        without = [*self._seeds, *self._tasks, *idle]
        return cut_middle(self._labels.text(entry.jobs[0], without), _LONGEST_CONFIG)

    def _idle_keys(self, first: _Entry, values: Values, name: str) -> tuple[list[str], bool]:
        """The keys along which the leader is one of several that tie, and whether all are such."""
        axes = self._view.idle_axes()
        idle = axes.keys_for(lambda job: values(job).get(name), first.jobs[0])
        # Seeds are no candidates, so whether they mattered counts only if nothing else varies.
        rivals = [k for k in axes.varying if k not in self._seeds] or axes.varying if idle else []
        idle = [key for key in idle if key in rivals]
        return idle, bool(idle) and idle == rivals


def _is_within_noise(*pair: _Entry) -> bool:
    """Whether two means are within twice the standard error of their difference."""
    spreads = [each.spread for each in pair if each.spread]
    known = max((each.std for each in spreads if each.n > 1), default=math.nan)  # for a lone seed
    errors = ((each.std if each.n > 1 else known) / math.sqrt(each.n) for each in spreads)
    return abs(pair[0].value - pair[1].value) <= 2 * math.hypot(*errors)
