"""Reading a job's metrics: those that it reported or, failing that, those that it emitted anyway."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .following import Follower, size_of
from .layout import JobPaths
from .records import AnyDict

# Where an emitted metric may come from, the most exact first. Each name is taken from one alone,
# since two would count steps differently.
SOURCES = {
    "keras": "Keras's logs",
    "lightning": "Lightning's logs",
    "wandb": "wandb.log",
    "mlflow": "MLflow's log_metric",
    "tensorboard": "TensorBoard's add_scalar",
    "tqdm": "tqdm's postfix",
    "printed": "printed lines",
    "list": "lists that the cell filled",
    "sampled": "evenly spaced items of long lists",
}
REPORTED = "report"
RANKS = {source: rank for rank, source in enumerate([REPORTED, *SOURCES])}


class Report(NamedTuple):
    attempt: int
    step: int | float
    time: float
    metrics: dict[str, float]
    source: str = REPORTED
    stopped: Sequence[str] = ()  # metrics whose last value is not the job's final one
    objective: str = ""  # one of those metrics, which counts even beside reported ones

    def only_objective(self) -> "Report":
        return self._replace(metrics={k: v for k, v in self.metrics.items() if k == self.objective})


class ReportFollower(Follower):
    def reports(self, limit: int | None = None, newest: bool = False) -> Iterator[Report]:
        return (Report(*row[:7]) for row in self.json_lines(limit, newest))


class MetricOwners(dict[str, str]):
    """The best source so far of each metric."""

    def accepts(self, name: str, source: str) -> bool:
        if RANKS.get(source, len(RANKS)) < RANKS.get(self.setdefault(name, source), len(RANKS)):
            self[name] = source
        return self[name] == source


def everything(paths: JobPaths) -> list[Report]:
    """The reports of every attempt, with what was emitted by those that made none."""
    reported = list(ReportFollower(paths.reports).reports())
    attempts, owners = {each.attempt for each in reported}, MetricOwners()
    names = {name for each in reported for name in each.metrics}
    emitted = [
        each if each.attempt not in attempts else each.only_objective()
        for each in ReportFollower(paths.emitted).reports()
        if each.attempt not in attempts or (each.objective and each.objective not in names)
    ]
    for each in emitted:
        for name in each.metrics:
            owners.accepts(name, each.source)
    for each in emitted:
        if metrics := {k: v for k, v in each.metrics.items() if owners[k] == each.source}:
            reported.append(each._replace(metrics=metrics))
    return sorted(reported, key=lambda each: each.attempt)


class _Last:
    def __init__(self, path: Path, attempt: int) -> None:
        self._follower, self._attempt = ReportFollower(path), attempt
        self._in_order: AnyDict = {}
        self.owners, self.objective = MetricOwners(), ""

    def update(self, limit: int | None) -> AnyDict:
        follower = self._follower
        self._follow(self._in_order, follower.reports(limit))
        if limit is None or size_of(follower.path) <= follower.offset:
            return dict(self._in_order)
        ahead = ReportFollower(follower.path, follower.offset)
        return self._follow(dict(self._in_order), ahead.reports(limit, newest=True))

    def _follow(self, values: AnyDict, reports: Iterator[Report]) -> AnyDict:
        for each in (each for each in reports if each.attempt == self._attempt):
            self.objective = each.objective or self.objective
            for name, value in each.metrics.items():
                if each.source == REPORTED or self.owners.accepts(name, each.source):
                    values[name] = value
            for name in (name for name in each.stopped if self.owners.get(name) == each.source):
                values.pop(name, None)
        return values


class LastMetrics:
    """Keeps the last value of each metric of one attempt."""

    def __init__(self, paths: JobPaths, attempt: int) -> None:
        self.attempt = attempt
        self._reported, self._emitted = _Last(paths.reports, attempt), _Last(paths.emitted, attempt)
        self.values: AnyDict = {}
        self.sources: dict[str, str] = {}  # of those that it did not report

    def update(self, limit: int | None = None) -> AnyDict:
        """Read the new reports, and return `values`.

        Of a backlog over `limit` bytes, this reads the start and the end. So frequent metrics are
        always current, and rare ones catch up over the next calls.
        """
        reported, emitted = self._reported.update(limit), self._emitted.update(limit)
        if reported:
            emitted = {
                k: emitted[k] for k in emitted.keys() & {self._emitted.objective} - {*reported}
            }
        self.values = reported | emitted
        self.sources = {name: self._emitted.owners[name] for name in emitted}
        return self.values


def curves_digest(path: Path, attempt: int, names: set[str]) -> bytes:
    """Tells whether two attempts gave the same values, in the same order, for those metrics."""
    digests = {name: hashlib.sha1() for name in sorted(names)}
    for each in ReportFollower(path).reports() if names else ():
        for name in names.intersection(each.metrics) if each.attempt == attempt else ():
            digests[name].update(f"{each.metrics[name]} ".encode())
    return b"".join(digest.digest() for digest in digests.values())
