"""Describing and comparing stored configs without unpickling them."""

from collections.abc import Iterable, Sequence

from ..store.records import AnyDict, JobState


def config_text(job: JobState, keys: Iterable[str] | None = None) -> str:
    """The job's config, or those keys of it, such as `lr=0.1, data='mnist'`."""
    shown = job.shown_config()
    return ", ".join(
        f"{key}={shown[key] if isinstance(job.config.get(key), dict) else repr(shown[key])}"
        for key in (job.config if keys is None else keys)
        if key in shown
    )


def identities(job: JobState) -> dict[str, str]:
    """For each key, dotted where values are nested, a text that is equal only for equal values."""
    found = _class_of(job)
    for key, entry in job.config.items():
        if not isinstance(entry, dict):
            found[key] = repr(entry)
            continue
        fields, exact = entry.get("fields") or {}, entry.get("exact") or {}
        found |= {f"{key}.{name}": repr(value) for name, value in fields.items()}
        found |= {_dotted(key, name): digest for name, (digest, _) in exact.items()}
        if not (fields or exact or "fields" in entry):
            found[key] = _identity_without_digest(entry)
    return found


def _identity_without_digest(entry: AnyDict) -> str:
    """A short list is its text. Release 0.1.0 stored no digest of any other value."""
    text = str(entry["text"])
    if text.startswith(("[", "(")) and "..." not in text and "<" not in text:
        return text
    return str(entry.get("pickle") or (entry.get("data"), entry.get("extents")))


def shown(job: JobState) -> AnyDict:
    """Under the same keys, each number or short text as it is, and anything else in full words."""
    found: AnyDict = _class_of(job)
    for key, entry in job.config.items():
        if not isinstance(entry, dict):
            found[key] = entry
            continue
        fields, exact = entry.get("fields") or {}, entry.get("exact") or {}
        found |= {key: entry["text"]} if not fields or "" in exact else {}
        found |= {f"{key}.{name}": value for name, value in fields.items()}
        found |= {_dotted(key, name): text for name, (_, text) in exact.items()}
    return found


def _class_of(job: JobState) -> dict[str, str]:
    name = job.whole["text"].partition("(")[0] if job.whole else ""
    return {"(class)": name} if name.isidentifier() else {}


def _dotted(key: str, name: str) -> str:
    return f"{key}.{name}" if name else key


def varying_keys(jobs: Sequence[JobState]) -> list[str]:
    """The config keys that tell these jobs apart: dotted, where only parts of a value vary."""
    first = identities(jobs[0]) if jobs else {}
    names: dict[str, None] = {}
    for job in jobs:
        for name, _ in (mine := identities(job)).items() ^ first.items():
            if name not in names:
                names |= {k: None for k in first | mine if first.get(k) != mine.get(k)}
    return [name for name in dict.fromkeys([*first, *names]) if name in names]
