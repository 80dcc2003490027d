"""Describing stored configs without unpickling them."""

from collections.abc import Iterable, Sequence

from ..store.records import JobState, Record


def config_text(job: JobState, keys: Iterable[str] | None = None) -> str:
    """The job's config, or those keys of it, such as `lr=0.1, data='mnist'`."""
    shown = job.shown_config()
    return ", ".join(
        f"{key}={shown[key] if isinstance(job.config.get(key), dict) else repr(shown[key])}"
        for key in (job.config if keys is None else keys)
        if key in shown
    )


def varying_keys(jobs: Sequence[JobState]) -> list[str]:
    """The config keys that tell these jobs apart: dotted, where only parts of a value vary."""
    return [name for key in _varying(j.config for j in jobs) for name in parts(jobs, key) or [key]]


def parts(jobs: Sequence[JobState], key: str) -> list[str]:
    """The dotted keys of the nested values that vary under a config key."""
    entries = [job.config[key] for job in jobs if key in job.config]
    if not all(isinstance(entry, dict) and entry.get("fields") for entry in entries):
        return []
    return [f"{key}.{name}" for name in _varying(entry["fields"] for entry in entries)]


def _varying(records: Iterable[Record]) -> list[str]:
    first: Record | None = None
    names: dict[str, None] = {}
    for record in records:
        first = record if first is None else first
        if len(record) != len(first) or not record.keys() <= names.keys():
            names |= {k: None for k in first | record if record.get(k) != first.get(k)}
    return [name for name in dict.fromkeys([*(first or ()), *names]) if name in names]
