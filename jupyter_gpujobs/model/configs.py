"""Describing stored configs without unpickling them."""

from collections.abc import Iterable

from ..store.records import JobState, Record


def config_text(job: JobState, keys: Iterable[str] | None = None) -> str:
    """The job's config, or those keys of it, such as `lr=0.1, data='mnist'`."""
    config = job.config if keys is None else {k: job.config[k] for k in keys if k in job.config}
    return ", ".join(
        f"{name}={value['text'] if isinstance(value, dict) else repr(value)}"
        for name, value in config.items()
    )


def varying_keys(jobs: Iterable[JobState]) -> list[str]:
    """The config keys that tell these jobs apart."""
    first: Record | None = None
    names: dict[str, None] = {}
    for job in jobs:
        first = job.config if first is None else first
        if len(job.config) != len(first) or not job.config.keys() <= names.keys():
            names |= {k: None for k in first | job.config if job.config.get(k) != first.get(k)}
    return [name for name in dict.fromkeys([*(first or ()), *names]) if name in names]
