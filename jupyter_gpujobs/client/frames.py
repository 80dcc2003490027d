"""A sweep as DataFrames."""

import contextlib
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from ..configs import dotted
from ..extras import require
from ..model import settings
from ..model.configs import identities, shown, varying_keys
from ..model.labels import Labels
from ..model.view import SweepView
from ..shipping.values.config_copies import NotStored
from ..store import reports
from ..store.records import AnyDict, JobState, leaves
from . import final_values
from .job import Job


def table(view: SweepView) -> Any:
    pandas = require("pandas", "to_dataframe()")
    view.refresh(0)
    jobs = list(view.jobs)
    keys = varying_keys(jobs)
    run = [
        {"status": job.status.value, "gpu": _gpu(view, job), "duration": view.duration(job)}
        for job in jobs
    ]
    if any(job.peak_gpu_memory for job in jobs):
        run = [
            r | {"peak_gpu_memory": job.peak_gpu_memory} for r, job in zip(run, jobs, strict=True)
        ]
    if view.mixes_code:
        run = [row | {"code_version": job.code_version} for row, job in zip(run, jobs, strict=True)]
    groups = {
        "config": [_config(view, job, keys) for job in jobs],
        "job": run,
        "metric": [view.metrics(job) for job in jobs],
        "result": [job.summary or {} for job in jobs],
    }
    columns = _columns(groups, precedence=("config", "job", "result", "metric"))
    empty = dict.fromkeys(("status", "gpu", "duration"), ())
    return pandas.DataFrame(_exact(columns, pandas) or empty, index=pandas.RangeIndex(len(jobs)))


def history(view: SweepView) -> Any:
    pandas = require("pandas", "history()")
    view.refresh(0)
    groups: dict[str, list[AnyDict]] = {"report": [], "config": [], "metric": []}
    jobs = list(view.jobs)
    keys = varying_keys(jobs)
    for position, job in enumerate(jobs):
        config = _config(view, job, keys)
        for attempt, step, time, metrics, source, *_ in reports.everything(view.paths(job)):
            row = {"job": position, "attempt": attempt, "step": step, "time": time}
            groups["report"].append(row if source == reports.REPORTED else row | {"source": source})
            groups["config"].append(config)
            groups["metric"].append(metrics)
    columns = _columns(groups, precedence=("config", "report", "metric"))
    empty: AnyDict = dict.fromkeys(("job", "attempt", "step", "time"), ())
    return pandas.DataFrame(_exact(columns, pandas) or empty)


def summary(view: SweepView, metric: str | Iterable[str], over: str | Iterable[str]) -> Any:
    pandas = require("pandas", "summary()")
    view.refresh(0)
    jobs, is_list = list(view.jobs), isinstance(metric, list | tuple)
    prefixes: AnyDict = {name: f"{name}_" for name in metric} if is_list else {metric: ""}  # type: ignore[dict-item]
    seeds = settings.resolve(jobs, over, "over", view.state.spec.seed_keys) if jobs else []
    groups = settings.group(jobs, seeds)
    labels = Labels([each[0] for each in groups], without=seeds)
    keys = labels.varying
    configs = [_setting(view, each[0], keys, labels) for each in groups]
    figures: list[AnyDict] = [{} for _ in groups]
    for name, prefix in prefixes.items():
        for row, spread in zip(figures, _spreads(view, groups, name), strict=True):
            row |= {prefix + k: v for k, v in spread._asdict().items()}
    rows = {"config": configs, "": figures}
    columns = _columns(rows, precedence=("", "config"), absent=pandas.NA)
    exact = {
        # Or pandas would turn None into NaN, and with it whole numbers into floats.
        name: pandas.Series(column, dtype=object)
        if any(each is None or each is pandas.NA for each in column)
        else column
        for name, column in columns.items()
    }
    return pandas.DataFrame(exact or dict.fromkeys(settings.Spread._fields, ()))


def _spreads(view: SweepView, groups: list[settings.Setting], metric: str) -> list[settings.Spread]:
    values = final_values.by_job(view, metric)
    if values and not any(isinstance(each.get(metric), int | float) for each in values.values()):
        final_values.require_metric(view, values, metric)
    return [settings.spread(each, lambda job: values.get(job, {}), metric) for each in groups]


def _setting(view: SweepView, job: JobState, keys: list[str], labels: Labels) -> AnyDict:
    """The job's values for those keys, with a label for an object whose text tells nothing."""
    config, texts, short = _config(view, job, keys), shown(job), labels.of(job)
    found = {key: config.get(key, texts[key]) for key in keys if key in identities(job)}
    numbered = {key: label for key, (label, _) in short.items() if labels.is_numbered(key)}
    is_class = {key for key in found if dotted.is_record(found[key])}
    return found | numbered | {key: texts[key] for key in is_class}


def _exact(columns: dict[str, list[Any]], pandas: Any) -> AnyDict:
    """Keep long integers in a column with gaps as objects, which pandas would round to floats."""
    return {
        name: pandas.Series(values, dtype=object)
        if any(v is None for v in values) and any(type(v) is int and abs(v) > 2**53 for v in values)
        else values
        for name, values in columns.items()
    }


def _gpu(view: SweepView, job: JobState) -> str | None:
    return ",".join(device.label.removeprefix("GPU ") for device in view.devices(job)) or None


def _config(view: SweepView, job: JobState, varying: list[str]) -> AnyDict:
    """The job's config for a frame, with text for arrays, classes and whatever cannot be grouped."""
    config = Job(view, job).config
    for name, entry in job.config.items():
        value = config[name]
        as_text = callable(value) or getattr(value, "shape", None) or isinstance(value, NotStored)
        if isinstance(entry, dict) and (as_text or "<hidden: " in entry["text"]):
            config[name] = entry["text"]
    nested = leaves(job.config)
    for key in (key for key in varying if key in nested and key not in config):
        with contextlib.suppress(dotted.PathError):  # the journal has only the text of a list
            value = dotted.get(config, key) if isinstance(nested[key], str) else None
            nested[key] = value if isinstance(value, list | tuple | str | PurePath) else nested[key]
        config[key] = nested[key]
    return config


def _columns(
    groups: dict[str, list[AnyDict]], precedence: tuple[str, ...], absent: object = None
) -> dict[str, list[Any]]:
    """Join the groups' columns. Where names clash, all but the first in `precedence` get a prefix."""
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
        labels[group, name]: [row.get(name, absent) for row in rows]
        for group, rows in groups.items()
        for name in names[group]
    }
