"""Finding the config keys that turned out to make no difference."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction

from ..store.layout import JobPaths
from ..store.options import LaunchSpec
from ..store.records import FAILURES, JobState, Status
from ..store.reports import ReportFollower
from .configs import identities, varying_keys

_CURVE_BYTES = 1 << 18


class IdleAxes:
    """Compares the jobs of a sweep that has ended, which differ in one key alone."""

    def __init__(self, jobs: Sequence[JobState], paths: Callable[[int], JobPaths]) -> None:
        self._paths = paths
        self._done = [job for job in jobs if job.status is Status.DONE]
        self._failed = [job for job in jobs if job.status in (*FAILURES, Status.PRUNED)]

    @functools.cached_property
    def varying(self) -> list[str]:
        return varying_keys(self._done)

    @functools.cached_property
    def keys(self) -> list[str]:
        """Those that made no difference to any result or curve."""
        digests = {job: job.digest for job in self._done if job.digest}
        if max(Counter(digests.values()).values(), default=0) < 2:
            return []
        return self._idle(digests, digests)

    def keys_for(self, value: Callable[[JobState], object], job: JobState) -> list[str]:
        """Those too along which that job has a twin, and no twins differ in that one value.

        This finds a key whose effect is hidden among values that always differ, such as a time.
        """
        outcomes = {each: value(each) for each in self._done}
        tied = {each for each, found in outcomes.items() if found == outcomes.get(job)}
        idle = {*self.keys, *(self._idle(outcomes, {job}) if len(tied) > 1 else ())}
        return [key for key in self.varying if key in idle] if idle else []

    def notices(self, spec: LaunchSpec) -> list[str]:
        """Of the idle keys whose jobs cannot merely have tied, as final scores often do."""
        is_opaque = not any(job.summary for job in self._done)  # as tuples and arrays are
        sure = {*spec.label_keys, *(spec.seed_keys if is_opaque else ())}
        keys = (key for key in self.keys if key in sure or self._is_no_tie)
        return [_notice(key, key in spec.seed_keys) for key in keys]

    @functools.cached_property
    def _is_no_tie(self) -> bool:
        counts = Counter(job.digest for job in self._done)
        twin = next(job for job in self._done if job.digest and counts[job.digest] > 1)
        return any(map(_is_fine, (twin.summary or {}).values())) or _has_curve(
            twin, self._paths(twin.number)
        )

    @functools.cached_property
    def _rows(self) -> dict[JobState, list[str]]:
        found = ((job, identities(job)) for job in (*self._done, *self._failed))
        return {job: [values.get(key, "") for key in self.varying] for job, values in found}

    def _idle(self, outcomes: Mapping[JobState, object], among: Collection[JobState]) -> list[str]:
        rows = self._rows
        return [
            key
            for at, key in enumerate(self.varying)
            if self._is_idle(at, outcomes, among)
            # A value with which no job finished has made a difference.
            and {rows[job][at] for job in self._failed} <= {rows[job][at] for job in outcomes}
        ]

    def _is_idle(
        self, at: int, outcomes: Mapping[JobState, object], among: Collection[JobState]
    ) -> bool:
        """Whether all twins along that key gave the same, and one of `among` has a twin."""
        firsts: dict[tuple[object, ...], JobState] = {}
        compared = False
        for job, outcome in outcomes.items():
            values = self._rows[job]
            # Repeats of a config have different seeds, so each is compared with its like.
            first = firsts.setdefault((job.occurrence, *values[:at], *values[at + 1 :]), job)
            if first is not job and outcomes[first] != outcome:
                return False
            compared |= self._rows[first][at] != values[at] and (job in among or first in among)
        return compared


def _is_fine(value: object) -> bool:
    """Whether a number is too finely grained to tie, unlike a share of some test cases."""
    if not (isinstance(value, float) and math.isfinite(value)):
        return False
    return not math.isclose(Fraction(value).limit_denominator(1000), value, rel_tol=1e-7)


def _has_curve(job: JobState, paths: JobPaths) -> bool:
    """Whether one of its metrics moved while it ran."""
    firsts: dict[str, float] = {}
    file = paths.emitted if job.sources else paths.reports
    reports = ReportFollower(file).reports(_CURVE_BYTES, newest=True)
    metrics = (each.metrics for each in reports if each.attempt == job.attempts)
    return any(firsts.setdefault(k, v) != v for each in metrics for k, v in each.items())


def _notice(key: str, is_replicate: bool) -> str:
    advice = (
        f"Check that the code uses {key}, and not a value that was worked out before the sweep."
    )
    if is_replicate or key.lower().endswith("seed"):
        advice = "These are not replicates: the code seeds itself, or draws no random numbers."
    return f"{key} made no difference to any result or curve. {advice}"
