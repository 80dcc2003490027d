"""The final values of a sweep's finished jobs, for `best` and `summary`."""

import contextlib

from ..model.ranking import Order, is_number
from ..model.view import SweepView
from ..shipping.values import results
from ..store import jobfiles
from ..store.records import AnyDict, JobState, Status
from ..wording import listed, suggestion
from .job import Job, JobError


def named(view: SweepView, metric: str | None) -> str:
    """The metric that was asked for, or else the sweep's objective."""
    if metric is None and not view.refresh().spec.objective:
        raise TypeError(
            "Name the metric, since this sweep was launched without minimize or maximize."
        )
    return view.state.spec.objective if metric is None else metric


def order(view: SweepView, metric: str | None, mode: str | None) -> Order:
    name, spec = named(view, metric), view.refresh().spec
    if (mode := mode or (spec.direction if name == spec.objective else None)) not in ("min", "max"):
        raise ValueError(f'mode must be "min" or "max", not {mode!r}.')
    return Order(name, str(mode))


def by_job(view: SweepView, metric: str) -> dict[JobState, AnyDict]:
    if not isinstance(metric, str):
        raise TypeError(f"metric must be one name, such as 'loss', not {metric!r:.60}.")
    values = {job: view.values(job) for job in view.jobs if job.status is Status.DONE}
    for job in values:
        summary = job.summary or {}
        if metric not in summary and _may_hold_more(view, job, summary):
            with contextlib.suppress(JobError):
                values[job] |= results.summarise(Job(view, job).result(), most=None)
    return values


def _may_hold_more(view: SweepView, job: JobState, summary: AnyDict) -> bool:
    """Whether the summary was cut short, or is by release 0.1.0, which left nested values out."""
    if len(summary) >= results.SUMMARY_ENTRIES:
        return True
    return "result" not in summary and "nested" not in (
        jobfiles.read_header(view.paths(job).result) or {}
    )


def require_metric(view: SweepView, values: dict[JobState, AnyDict], metric: str) -> None:
    if not any(is_number(each.get(metric)) for each in values.values()):
        known = sorted({name for each in values.values() for name in each})
        inner = [name for name in known if name.endswith(f".{metric}")]
        hint = f" Did you mean {listed(inner)}?" if inner else suggestion(metric, known)
        raise ValueError(
            f"No finished job has a number for {metric!r}.{hint} The sweep has {view.summary()}, "
            f"with values for: {listed(known, 200) or 'nothing'}."
        )
