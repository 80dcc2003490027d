"""Predicting how long a job takes from its config, and how far such predictions can be trusted.

A Bayesian linear regression of the logarithm of the time. A number may scale the time by any power,
as epochs or a batch size do, and a text by any factor. What has not varied yet stays uncertain.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev

from ..store.records import JobState
from .configs import shown
from .settings import seed_keys

Features = dict[tuple[str, ...], float]
_MOST_FEATURES, _MOST_LEVELS = 40, 24
# Deviations before anything is seen: of a power or an unknown factor, of what a power misses for
# one value, and of one job from its like.
_OPEN, _SLIGHT, _NOISE = 0.8, 0.08, 0.1
_RATES = re.compile(r"(?i)(.*[._])?(lr|learning_rate|wd|decay|dropout|momentum)")  # cost no time


class Durations:
    def __init__(self, known: dict[JobState, float], others: Sequence[JobState]) -> None:
        """Fit the `known` seconds, to predict those of the `others`."""
        self._features, self._priors = _features(list(known), others)
        self._rows = [(self._features[job], math.log(max(t, 1e-3))) for job, t in known.items()]
        self._noise = _NOISE
        for _ in range(3):
            self._fit()
            self._learn_deviations()
        self._fit()
        # Each known job's time over its prediction.
        self.ratios = [math.exp(log - self._log(row)) for row, log in self._rows]
        self._mean_ratio = fmean(self.ratios)
        self.ratios = [each / self._mean_ratio for each in self.ratios]

    def of(self, job: JobState) -> float:
        return math.exp(min(20, self._log(self._features[job]))) * self._mean_ratio

    def doubt(self, seconds: dict[JobState, float]) -> float:
        """The deviation, in seconds, of a sum of predictions."""
        weights = defaultdict[tuple[str, ...], float](float)
        for job, each in seconds.items():
            for name, value in self._features[job].items():
                weights[name] += each * value
        vector = [weights[name] for name in self._priors]
        of_fit = sum(a * _dot(row, vector) for a, row in zip(vector, self._covariance, strict=True))
        return math.sqrt(max(0, of_fit) + sum((self._noise * t) ** 2 for t in seconds.values()))

    def _log(self, features: Features) -> float:
        return sum(self._weights[name] * value for name, value in features.items())

    def _fit(self) -> None:
        at = {name: number for number, name in enumerate(self._priors)}
        precision, target = [[0.0] * len(at) for _ in at], [0.0] * len(at)
        for name, deviation in self._priors.items():
            precision[at[name]][at[name]] = deviation**-2
        for row, log in self._rows:
            for name, value in row.items():
                target[at[name]] += value * log / self._noise**2
                for other, second in row.items():
                    precision[at[name]][at[other]] += value * second / self._noise**2
        self._covariance = _inverse(precision)
        self._weights = {name: _dot(self._covariance[at[name]], target) for name in at}

    def _learn_deviations(self) -> None:
        """The noise from the residuals, and how far texts differ from those that have run."""
        fitted = sum(1 - self._covariance[n][n] / d**2 for n, d in enumerate(self._priors.values()))
        squares = sum((log - self._log(row)) ** 2 for row, log in self._rows)
        self._noise = math.sqrt((squares + _NOISE**2) / (max(0, len(self._rows) - fitted) + 1))
        seen = {name for row, _ in self._rows for name in row}
        for name in (each for each in self._priors.keys() - seen if each[0] == "text"):
            if len(siblings := [self._weights[n] for n in seen if n[:2] == name[:2]]) > 2:
                self._priors[name] = max(_SLIGHT, 2 * pstdev(siblings))


def _features(
    known: Sequence[JobState], others: Sequence[JobState]
) -> tuple[dict[JobState, Features], dict[tuple[str, ...], float]]:
    """Each job's, and the deviation of each feature's weight."""
    jobs = [*known, *others]
    configs = {job: shown(job) for job in jobs}
    found: dict[JobState, Features] = {job: {("every job",): 1} for job in jobs}
    priors: dict[tuple[str, ...], float] = {("every job",): 30}
    keys = dict.fromkeys(key for config in configs.values() for key in config)
    varied = (k for k in keys if len({repr(each.get(k)) for each in configs.values()}) > 1)
    costly = (k for k in varied if not (_RATES.fullmatch(k) or seed_keys([k], ())))
    for key in itertools.islice(costly, _MOST_FEATURES):
        values = {job: config.get(key) for job, config in configs.items()}
        numbers = {v for v in values.values() if isinstance(v, int | float) and 0 <= v < 1e30}
        levels = set(map(repr, values.values()))
        is_number = len(numbers) == len(levels)
        if is_number:
            priors["power", key], least = _OPEN, min(each for each in numbers if each)
            for job, value in values.items():
                found[job]["power", key] = math.log(max(value or 0, least / 2) / least)
        # The values that have not run share a weight. Too many that have run count as noise.
        seen = {repr(values[job]) for job in known}
        has_room = len(seen) <= min(_MOST_LEVELS, _MOST_FEATURES - len(priors))
        for job, value in values.items():
            level = repr(value) if repr(value) in seen else "not seen"
            if has_room or (level not in seen and not is_number and len(seen) <= _MOST_LEVELS):
                name = "number" if is_number else "text", key, level
                found[job][name], priors[name] = 1, _SLIGHT if is_number else _OPEN
    return found, priors


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True))


def _inverse(matrix: list[list[float]]) -> list[list[float]]:
    """Of a positive definite matrix. NumPy is no dependency, and these are small."""
    size = len(matrix)
    rows = [[*row, *(float(n == at) for n in range(size))] for at, row in enumerate(matrix)]
    for at in range(size):
        pivot = rows[at] = [each / rows[at][at] for each in rows[at]]
        for n, row in enumerate(rows):
            if n != at and (factor := row[at]):
                rows[n] = [a - factor * b for a, b in zip(row, pivot, strict=True)]
    return [row[size:] for row in rows]
