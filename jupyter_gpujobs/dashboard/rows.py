"""The parts for the table of jobs. Of a large sweep, it sends the stretch that the page asks for."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ..model.configs import shown
from ..model.ranking import is_number, telling_first
from ..store.records import FAILURES, AnyDict, JobState, Status
from ..wording import cut_middle, one_line
from .header import ORDER
from .parts import Parts
from .snapshot import SweepSnapshot, Throttle

MOST = 2000
_CHUNKS, _CHUNK = 40, 50  # so that one job's end does not send every row again
_VALUE_COLUMNS = 30


def columns(snapshot: SweepSnapshot) -> list[str]:
    """The values that the tables show: those that say most, and any that the page goes by."""
    names, order = telling_first(snapshot.names)[:_VALUE_COLUMNS], snapshot.order
    is_left_out = order and order.name in snapshot.names and order.name not in names
    return [*names, order.name] if order and is_left_out else names


def safe(value: Any) -> Any:
    """The value as JavaScript can hold it exactly."""
    return str(value) if type(value) is int and abs(value) > 2**53 else value


def cells(snapshot: SweepSnapshot, job: JobState, keys: list[str]) -> list[list[Any] | None]:
    """For each key, a label, and the number or the full text if that says more."""
    labels, found = snapshot.labels.of(job), list[list[Any] | None]()
    for label, value in (labels.get(key, (None, None)) for key in keys):
        is_plain = type(value) is int or (type(value) is float and math.isfinite(value))
        full = safe(value) if is_plain else str(value)
        found.append(None if label is None else [label] if full == label else [label, full])
    return found


class Rows:
    def __init__(self, snapshot: SweepSnapshot, parts: Parts) -> None:
        self._snapshot, self._parts = snapshot, parts
        self._chosen: list[JobState] = []
        self._choice: object = None
        self._basis: object = None
        self._drawn: dict[int, object] = {}
        self._throttle = Throttle(0.03, least=1.0)

    def update(self, also: Iterable[JobState]) -> None:
        """Send the table's rows, and `also` those of the jobs that other parts speak of."""
        snapshot, names = self._snapshot, columns(self._snapshot)
        self._parts.put("running", self._chunk(snapshot.running, names, live=True))
        self._choose()
        also = list(also)
        basis = snapshot.version, self._choice, also, names, snapshot.labels
        if basis == self._basis:
            return
        self._basis, chunks = basis, defaultdict[int, list[JobState]](list)
        for job in sorted({*self._chosen, *also}, key=snapshot.position):
            chunks[snapshot.position(job) // _CHUNK % _CHUNKS].append(job)
        for number in chunks.keys() | self._drawn.keys():
            states = [(job, job.status, job.attempts) for job in chunks[number]]
            if self._drawn.get(number) != (drawn := (states, names, snapshot.labels)):
                self._drawn[number] = drawn
                self._parts.put(f"rows/{number}", self._chunk(chunks[number], names, live=False))

    def _choose(self) -> None:
        snapshot, page_state = self._snapshot, self._snapshot.page_state
        jobs = list(snapshot.view.jobs[: MOST + 1])
        if len(jobs) <= MOST:
            self._chosen, self._choice = jobs, len(jobs)
            self._parts.put(
                "table", {"jobs": None, "matching": len(jobs), "offset": 0, "most": MOST}
            )
            return
        choice = (
            snapshot.version,
            page_state.sort,
            page_state.descending,
            page_state.status,
            page_state.offset,
        )
        if choice != self._choice and (snapshot.urgent or self._throttle.due):
            with self._throttle:
                jobs = [job for job in snapshot.view.jobs if page_state.status in ("", job.status)]
                offset = max(0, min(page_state.offset, (len(jobs) - 1) // MOST * MOST))
                self._choice, self._chosen = choice, self._sorted(jobs, offset + MOST)[offset:]
            chosen = [snapshot.position(job) for job in self._chosen]
            table = {"jobs": chosen, "matching": len(jobs), "offset": offset, "most": MOST}
            self._parts.put("table", table)

    def _sorted(self, jobs: list[JobState], count: int) -> list[JobState]:
        snapshot, page_state = self._snapshot, self._snapshot.page_state
        kind, _, name = page_state.sort.partition(":")
        readers: dict[str, Callable[[JobState], Any]] = {
            "status": lambda job: ORDER.index(job.status),
            "time": snapshot.view.duration,
            "device": lambda job: snapshot.view.where(job) or None,
            "code": lambda job: job.code_version,
            "key": lambda job: shown(job).get(name),
            "value": lambda job: snapshot.values(job).get(name),
        }
        if kind not in readers:
            return (jobs[::-1] if page_state.descending else jobs)[:count]
        sign = -1 if page_state.descending else 1

        def key(job: JobState) -> tuple[int, Any]:  # numbers, then texts, then gaps, either way
            value = readers[kind](job)
            return (
                (0, value)
                if is_number(value)
                else (sign, value)
                if isinstance(value, str)
                else (2 * sign, 0)
            )

        return (heapq.nlargest if page_state.descending else heapq.nsmallest)(count, jobs, key)

    def _chunk(self, jobs: Iterable[JobState], names: list[str], live: bool) -> AnyDict:
        keys = self._snapshot.labels.keys
        return {
            "keys": keys,
            "names": names,
            "rows": [self._row(job, keys, names, live) for job in jobs],
        }

    def _row(self, job: JobState, keys: list[str], names: list[str], live: bool) -> AnyDict:
        snapshot = self._snapshot
        is_moving = job.status is Status.RUNNING and not live  # the "running" part has those
        values = {} if is_moving else snapshot.values(job)
        seconds = None if is_moving else snapshot.view.duration(job)
        row: AnyDict = {
            "job": snapshot.position(job),
            "status": job.status,
            "cells": cells(snapshot, job, keys),
            "values": [safe(values.get(name)) for name in names] if values else [],
            "time": seconds and round(seconds, 0 if live else 2),
            "device": one_line(snapshot.view.where(job)) or None,
            "code": job.code_version,
            "setting": snapshot.setting_of.get(job),
            "reason": one_line(cut_middle(job.reason, 200)) if job.status in FAILURES else None,
        }
        if live:
            done, fraction, _ = snapshot.running[job]
            left = snapshot.left.get(job)
            row |= {"count": done, "fraction": fraction, "left": left and round(left)}
            row |= {"status": "stopping"} if job.cancelling else {}
        return {name: value for name, value in row.items() if value is not None}
