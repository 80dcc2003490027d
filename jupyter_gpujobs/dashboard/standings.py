"""The parts that say what is winning: the leaders, and the table of settings."""

from ..model import leaders, settings
from ..model.leaders import Sentence
from ..model.ranking import Order, is_number
from ..store.records import AnyDict, JobState, Status
from . import rows
from .parts import Parts
from .snapshot import SweepSnapshot, Throttle

_SETTINGS = 1000
_AFFORDABLE = 50_000  # values, up to which every possible leader is sent


class Standings:
    def __init__(self, snapshot: SweepSnapshot, parts: Parts) -> None:
        self._snapshot, self._parts = snapshot, parts
        self._basis: object = None
        self._throttle = Throttle(0.03)
        self.leaders: dict[Order, list[Sentence]] = {}

    def update(self) -> None:
        snapshot = self._snapshot
        basis = snapshot.stats.version, snapshot.done, snapshot.order, len(snapshot.names)
        if basis != self._basis and (snapshot.urgent or self._throttle.due):
            self._basis = basis
            with self._throttle:
                done = (job for job in snapshot.view.jobs if job.status is Status.DONE)
                values = {job: snapshot.values(job) for job in done}
                self.part = self._leaders(values)
                self._parts.put("leaders", self.part)
                self._parts.put("settings", self._settings(values) if snapshot.settings else None)

    def _leaders(self, values: dict[JobState, AnyDict]) -> AnyDict:
        """For each value that the user may pick, so that picking works while the kernel is busy."""
        snapshot, order = self._snapshot, self._snapshot.order
        orders = [Order(name, mode) for name in snapshot.names for mode in ("min", "max")]
        if len(snapshot.view.jobs) * len(snapshot.names) > _AFFORDABLE:
            orders = [order] if order else []
        board = leaders.Leaderboard(
            snapshot.view, snapshot.stats, snapshot.labels, snapshot.settings
        )

        def known(job: JobState) -> AnyDict:
            return values.get(job, {})

        self.leaders = {each: board.standing(known, each, snapshot.done) for each in orders}
        sample = list(values.values())[:100]
        texts = {name for each in sample for name, value in each.items() if isinstance(value, str)}
        return {
            "order": order,
            "names": [name for name in snapshot.names if name not in texts],
            "best": {f"{each.mode}:{each.name}": found for each, found in self.leaders.items()},
        }

    def _settings(self, values: dict[JobState, AnyDict]) -> AnyDict:
        snapshot, names = self._snapshot, rows.columns(self._snapshot)
        keys = [key for key in snapshot.labels.keys if key not in snapshot.seeds]
        chosen, order = snapshot.settings, snapshot.order

        def known(job: JobState) -> AnyDict:
            return values.get(job, {})

        if len(chosen) > _SETTINGS and order:
            chosen = [each for each, _ in settings.ranked(chosen, known, order)]
        listed = []
        for setting in chosen[:_SETTINGS]:
            spreads = (settings.spread(setting, known, name) for name in names)
            listed.append(
                {
                    "setting": snapshot.setting_of[setting[0]],
                    "cells": rows.cells(snapshot, setting[0], keys),
                    "values": [
                        [s.mean, s.std if is_number(s.std) else None, s.n] if s.n else None
                        for s in spreads
                    ],
                    "diverged": [settings.diverged(setting, known, name) for name in names],
                    "size": len(setting),
                    "jobs": [snapshot.position(job) for job in setting[:20]],
                }
            )
        return {"keys": keys, "names": names, "rows": listed, "total": len(chosen)}
