"""A sweep: its jobs, their results, and the ways to change it."""

import dataclasses
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from ..model import provenance, ranking
from ..model.view import Run, SweepView
from ..store import control, events
from ..store.options import ConfigurableOptions, takes
from ..store.records import RETRYABLE, UNFINISHED
from ..wording import one_line
from . import configuring, differences, final_values, frames, notices, submitting, tables, waiting
from .job import Job, JobError

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclasses.dataclass
class _ConfigureArguments(ConfigurableOptions):
    self: "Sweep"
    now: bool = dataclasses.field(default=False, kw_only=True)


class Sweep(Sequence[Job]):
    """The jobs of one launch, in config order. Display it to see its dashboard."""

    def __init__(self, view: SweepView, cache: submitting.PayloadCache | None = None) -> None:
        self._view, self._cache = view, cache

    @property
    def name(self) -> str:
        """What `attach`, `name=` and the `gpujobs` command know it by."""
        return self._view.refresh().name

    @property
    def path(self) -> Path:
        self._view.refresh()
        return self._view.reader.paths.folder

    @property
    def done(self) -> bool:
        """Whether every job has ended, in whatever way."""
        return self._view.done

    @property
    def notices(self) -> list[str]:
        """Sentences on how the jobs may differ from the notebook, or the results from each other."""
        self._view.refresh()
        return self._view.notices()

    @property
    def source(self) -> str | None:
        """The cells and files that the jobs ran, after the values that they captured, or None."""
        return provenance.source(self._view)

    @property
    def widget(self) -> Any:
        """The dashboard, as an ipywidgets widget."""
        return _dashboard("display").widget_of(self)

    def __len__(self) -> int:
        self._view.refresh()
        return len(self._view.jobs)

    @overload
    def __getitem__(self, index: int) -> Job: ...

    @overload
    def __getitem__(self, index: slice) -> list[Job]: ...

    def __getitem__(self, index: int | slice) -> Job | list[Job]:
        self._view.refresh()
        if isinstance(index, slice):
            return [Job(self._view, state, self._cache) for state in self._view.jobs[index]]
        return Job(self._view, self._view.jobs[index], self._cache)

    def wait(self, timeout: float | None = None) -> "Sweep":
        """Block until every job has ended. An interrupt or `TimeoutError` stops only the waiting."""
        with waiting.interruptible():
            waiting.wait(self._view, timeout)
        notices.announce(self._view)
        return self

    def __await__(self) -> Generator[Any, None, "Sweep"]:
        import asyncio

        pauses = waiting.pauses(None, str)
        while not self.done:
            yield from asyncio.sleep(next(pauses)).__await__()
        self._view.raise_problem()
        notices.announce(self._view)
        return self

    def as_completed(self) -> Iterator[Job]:
        """Each job once it has ended, in whatever way, including jobs added meanwhile."""
        view, look, version = self._view, waiting.looks(self._view, None, str), -1
        pending, known = [], 0
        while True:
            if (done := view.done) or view.state.version != version:
                version = view.state.version
                pending += (new := view.jobs[known:])
                known += len(new)
                ended = {job for job in pending if job.status not in UNFINISHED}
                pending = [job for job in pending if job not in ended]
                for job in sorted(ended, key=lambda job: (job.end_time(), job.index)):
                    yield Job(view, job, self._cache)
                if done and not pending and known == len(view.jobs):
                    return view.raise_problem()
            with waiting.interruptible():
                next(look)

    def results(self, errors: Literal["raise", "return"] = "raise") -> list[Any]:
        """Wait, and load each job's result, in config order.

        A job without one raises its `JobError` or, with `errors="return"`, has that in its place.
        """
        if errors not in ("raise", "return"):
            raise ValueError(f'errors must be "raise" or "return", not {errors!r}.')
        results = []
        for job in self.wait():
            try:
                results.append(job.result())
            except JobError as error:
                if errors == "raise":
                    error.args = (
                        f"{error}\n\nThe sweep has {self._view.summary()}. "
                        'results(errors="return") gives the results that there are.',
                    )
                    raise
                results.append(error)
        return results

    def best(self, metric: str | None = None, *, mode: Literal["min", "max"] | None = None) -> Job:
        """Wait, and give the finished job with the lowest or highest final `metric`.

        That is its result's entry of that name ("result" for a plain number, "test.acc" for a
        nested one), else its last report. Both arguments default to the sweep's objective.
        """
        return self.top(1, metric, mode=mode)[0]

    def top(
        self, n: int, metric: str | None = None, *, mode: Literal["min", "max"] | None = None
    ) -> list[Job]:
        """Wait, and give the `n` best finished jobs, the best first, as `best` judges them.

        As an axis of another sweep, each brings its keys along as columns, and its `path`.
        """
        if type(n) is not int or n < 1:
            raise ValueError(f"n must be a whole number from 1, not {n!r:.60}.")
        order = final_values.order(self._view, metric, mode)
        view = self.wait()._view
        values = final_values.by_job(view, order.name)
        final_values.require_metric(view, values, order.name)
        jobs = (job for job in values if ranking.is_number(values[job].get(order.name)))
        best = ranking.ranked(jobs, values.__getitem__, order, n)
        return [Job(view, job, self._cache) for job in best]

    def summary(
        self, metric: str | Sequence[str] | None = None, over: str | Iterable[str] = "seed"
    ) -> "pandas.DataFrame":
        """A row per setting, with the `mean`, `std` and `n` of `metric` over its finished jobs.

        A setting is a config without the `over` keys; "seed" includes a fold, and an axis that only
        numbers replicates. `missing` counts its jobs that have not finished, or have no number.
        With a list of metrics, the columns are `acc_mean` and so on. It never waits.
        """
        names = final_values.named(self._view, None) if metric is None else metric
        table: pandas.DataFrame = frames.summary(self._view, names, over)
        return table

    def table(
        self,
        metric: str | None = None,
        *,
        rows: str | Iterable[str],
        columns: str | Iterable[str] = (),
        mode: Literal["min", "max"] | None = None,
        digits: int | None = None,
    ) -> tables.Table:
        """The mean ± deviation of `metric` over replicates, by config keys. It has a `to_latex()`.

        The best of each column is bold; `mode` says which that is, unless the metric's name does.
        It never waits.
        """
        name = final_values.named(self._view, metric)
        return tables.table(self._view, name, rows, columns, mode, digits)

    def diff(self, other: "Sweep") -> differences.Difference:
        """What differs from another sweep: code as a diff, and all else side by side."""
        if not isinstance(other, Sweep):
            raise TypeError(
                f"diff takes a Sweep, not {type(other).__name__}. Get one with attach()."
            )
        return differences.between(self._view, other._view)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row per job: config, status, GPU, duration, last metrics and the result's scalars."""
        table: pandas.DataFrame = frames.table(self._view)
        return table

    def history(self) -> "pandas.DataFrame":
        """A row per `report`: job, attempt, step, time, the config and the metrics."""
        reports: pandas.DataFrame = frames.history(self._view)
        return reports

    def plot(
        self,
        metric: str | None = None,
        *,
        log: bool = False,
        over: str | Iterable[str] | None = None,
        by: str | None = None,
        x: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw `metric` against step, or against the metric `x`, with a line per job.

        `over="seed"` draws each setting's mean and a band instead. `by` is the config key to colour
        by. If `x` is a config key, it draws the final values against that, as means over replicates.
        Without `ax` the figure is not pyplot's, and shows itself.
        """
        from . import plots

        return plots.plot(self._view, final_values.named(self._view, metric), log, over, by, x, ax)

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write the dashboard as one page that opens without Python, and return its path."""
        written: Path = _dashboard("report").write(self._view, Path(path).expanduser())
        return written

    def add(self, configs: Any) -> list[Job]:
        """Queue more jobs, which run the code as it was at launch. Returns them."""
        return [
            Job(self._view, job, self._cache)
            for job in submitting.add(self._view, self._cache, configs)
        ]

    def retry_failed(self) -> "Sweep":
        """Queue again the jobs that failed, timed out or were interrupted, with the same code."""
        self._view.refresh(0)
        numbers, state = (
            [j.number for j in self._view.jobs if j.status in RETRYABLE],
            self._view.state,
        )
        if numbers or (state.spec.search and state.was_interrupted):
            submitting.retry(self._view, self._cache, numbers)
        return self

    @takes(_ConfigureArguments)
    def configure(self, *, now: bool = False, **options: Any) -> None:
        """Change the options that are given. The others stay as they are.

        Running jobs finish where they are. `now` queues again those on a card that is given up.
        """
        configuring.configure(self._view, options, now, cache=self._cache)

    def pause(self) -> None:
        """Start no more jobs. Those that are running go on."""
        self._send_if_running(events.Pause(True))

    def unpause(self) -> None:
        self._send_if_running(events.Pause(False))

    def cancel(self) -> None:
        """Stop every job that has not ended. Running ones get a few seconds to save their work."""
        view = self._view
        whole = view.jobs is view.state.jobs
        self._send_if_running(events.Cancel(None if whole else [job.number for job in view.jobs]))

    def detach(self) -> None:
        """Let the sweep go on after this kernel ends. `attach(sweep.name)` finds it again."""
        submitting.check_detachable(self._view.state.spec.study, self._view.state.spec.cluster)
        control.send(self._view.reader, events.Detach())  # also for jobs added later

    def delete(self) -> None:
        """Cancel the sweep, and remove its results, logs and checkpoints from the store."""
        control.delete(self._view.reader)

    def _send_if_running(self, command: events.Event) -> None:
        if self._view.refresh(0).unfinished:
            control.send(self._view.reader, command)

    def __repr__(self) -> str:
        state = self._view.refresh()
        title = repr(state.name) if state.named else f"of {state.title}"
        return one_line(f"<Sweep {title}: {self._view.summary()}>")

    def __reduce__(self) -> tuple[Any, ...]:
        self._view.refresh(0)
        return reopen, self._view.identity(self._view.jobs)

    def _ipython_display_(self) -> None:
        _dashboard("display").show(self)


def _dashboard(module: str) -> Any:
    """A module of the dashboard. That lies above this layer, so it is looked up on use."""
    return import_module(f"jupyter_gpujobs.dashboard.{module}")


def reopen(folder: str, created: float, runs: list[Run]) -> Sweep:
    return Sweep(SweepView.reopen(folder, created, runs))


def view_of(sweep: Sweep) -> SweepView:
    """The sweep's read model, for the dashboard and the command."""
    return sweep._view
