"""Finding the config keys that turned out to make no difference."""

from collections import Counter
from collections.abc import Sequence

from ..store.records import FAILURES, JobState, Status
from .configs import identities, varying_keys


def notices(jobs: Sequence[JobState]) -> list[str]:
    done = [job for job in jobs if job.status is Status.DONE and job.digest]
    if max(Counter(job.digest for job in done).values(), default=0) < 2:
        return []
    keys = varying_keys(done)
    rows = [(_values(job, keys), job.digest) for job in done]
    failed = [_values(job, keys) for job in jobs if job.status in (*FAILURES, Status.PRUNED)]
    return [
        _notice(key)
        for at, key in enumerate(keys)
        # A value with which no job finished has made a difference.
        if _is_idle(rows, at) and {each[at] for each in failed} <= {each[at] for each, _ in rows}
    ]


def _values(job: JobState, keys: list[str]) -> list[str]:
    values = identities(job)
    return [values.get(key, "") for key in keys]


def _is_idle(rows: list[tuple[list[str], str]], at: int) -> bool:
    """Whether some jobs differ in that value alone, and all such jobs gave the same."""
    groups: dict[tuple[str, ...], tuple[str, str]] = {}
    compared = False
    for values, digest in rows:
        others = (*values[:at], *values[at + 1 :])
        first_value, first_digest = groups.setdefault(others, (values[at], digest))
        if first_digest != digest:
            return False
        compared |= first_value != values[at]
    return compared


def _notice(key: str) -> str:
    advice = (
        f"Check that the code uses {key}, and not a value that was worked out before the sweep."
    )
    if key.lower().endswith("seed"):
        advice = "These are not replicates: the code seeds itself, or draws no random numbers."
    return f"{key} made no difference to any result or metric. {advice}"
