"""A sweep as DataFrames. They come from the journal and the reports, never from result pickles."""

from typing import Any

from ..shipping.keepsakes import NotStored
from ..store import jobfiles
from ..store.records import JobState, Record
from .extras import require
from .job import Job
from .view import View


def table(view: View) -> Any:
    pandas = require("pandas", "to_dataframe()")
    view.refresh(0)
    jobs = list(view.jobs)
    run = [
        {"status": job.status.value, "gpu": _gpu(view, job), "duration": view.duration(job)}
        for job in jobs
    ]
    groups = {
        "config": [_config(view, job) for job in jobs],
        "job": run,
        "metric": [view.metrics(job) for job in jobs],
        "result": [job.summary or {} for job in jobs],
    }
    columns = _columns(groups, precedence=("config", "job", "result", "metric"))
    empty = dict.fromkeys(("status", "gpu", "duration"), ())
    return pandas.DataFrame(_exact(columns, pandas) or empty, index=pandas.RangeIndex(len(jobs)))


def history(view: View) -> Any:
    pandas = require("pandas", "history()")
    view.refresh(0)
    groups: dict[str, list[Record]] = {"report": [], "config": [], "metric": []}
    for position, job in enumerate(list(view.jobs)):
        config = _config(view, job)
        for attempt, step, time, metrics in jobfiles.ReportReader(view.paths(job)).read():
            groups["report"].append(
                {"job": position, "attempt": attempt, "step": step, "time": time}
            )
            groups["config"].append(config)
            groups["metric"].append(metrics)
    columns = _columns(groups, precedence=("config", "report", "metric"))
    empty: Record = dict.fromkeys(("job", "attempt", "step", "time"), ())
    return pandas.DataFrame(_exact(columns, pandas) or empty)


def _exact(columns: dict[str, list[Any]], pandas: Any) -> Record:
    """In a column with a gap, pandas would round a long seed to a float."""
    return {
        name: pandas.Series(values, dtype=object)
        if any(v is None for v in values) and any(type(v) is int and abs(v) > 2**53 for v in values)
        else values
        for name, values in columns.items()
    }


def _gpu(view: View, job: JobState) -> str | None:
    return ",".join(device.label.removeprefix("GPU ") for device in view.devices(job)) or None


def _config(view: View, job: JobState) -> Record:
    """Values that can be grouped by stay as they are; arrays, classes and the like become text."""
    config = Job(view, job).config
    for name, entry in job.config.items():
        value = config[name]
        as_text = callable(value) or getattr(value, "shape", None) or isinstance(value, NotStored)
        if isinstance(entry, dict) and as_text:
            config[name] = entry["text"]
    return config


def _columns(groups: dict[str, list[Record]], precedence: tuple[str, ...]) -> dict[str, list[Any]]:
    """Where names clash, the first in `precedence` keeps its own and the others get a prefix."""
    names = {group: dict.fromkeys(k for row in rows for k in row) for group, rows in groups.items()}
    taken: dict[str, tuple[str, str]] = {}
    for group in precedence:
        for name in names[group]:
            label = name
            while label in taken:
                label = f"{group}_{label}"
            taken[label] = group, name
    labels = {source: label for label, source in taken.items()}
    return {
        labels[group, name]: [row.get(name) for row in rows]
        for group, rows in groups.items()
        for name in names[group]
    }
