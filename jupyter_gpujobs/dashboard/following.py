"""Choosing the jobs whose curves and logs are sent, and reading their folders in turn."""

import heapq
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..model import ranking
from ..model.curves import FINEST
from ..store.records import UNFINISHED, JobState, Status
from .means import Drawn, Means
from .parts import Parts
from .readers import CurveReader, FactReader, JobFileReader, LogReader, OutputReader
from .snapshot import SweepSnapshot, Throttle

JOBS = 300
_CURVES = ("curves/", "focus/", "zoomed/")  # the kinds of part that have them
_RATE = 100_000  # bytes a second, for each kind of part, over all running jobs


class Allowance(NamedTuple):
    """What is sent of jobs that nobody has asked for, over all of them."""

    points: int
    log_lines: int
    output_bytes: int


LIVE, EXPORTED = Allowance(200_000, 20_000, 4 << 20), Allowance(600_000, 100_000, 20 << 20)


@dataclass
class _Task:
    """Keeps one part of one job current."""

    job: JobState
    make: Callable[[], JobFileReader]
    size: object  # what it was made with; another size needs another task
    pause: float  # seconds between looks while the job runs
    reader: JobFileReader | None = None  # dropped once the job has ended and all is read
    run: object = None  # the job's attempt and status at the last look
    has_news: bool = False
    next_look: float = 0
    next_send: float = 0
    coarse: set[str] = field(default_factory=set)  # as a `CurveReader` has these
    thinned: set[str] = field(default_factory=set)
    drawn: Drawn | None = None


class Following:
    def __init__(self, snapshot: SweepSnapshot, parts: Parts, allowance: Allowance) -> None:
        self._snapshot, self._parts, self._allowance = snapshot, parts, allowance
        self.slots: dict[
            JobState, int
        ] = {}  # parts are named by slot, so that their number is bounded
        self._chosen: list[JobState] = []
        self._tasks: dict[str, _Task] = {}
        self._choice: object = None
        self._basis: object = None
        self._throttle, self._means = Throttle(0.01), Means(snapshot, parts)
        self.behind = False

    def update(self, metric: str, seconds: float, room: int) -> None:
        """Read for about that many `seconds`, or until there are `room` bytes to send."""
        self._choose()
        self._make_tasks(metric)
        deadline, now = time.thread_time() + seconds, time.monotonic()
        due = {name: task for name, task in self._tasks.items() if _is_due(task, now)}
        opened, self.behind = self._opened(), False
        turns = sorted(due, key=lambda name: (due[name].job is not opened, due[name].next_look))
        for name in turns:  # one that is behind gets another turn, after the others
            if time.thread_time() > deadline or room <= 0:
                self.behind = True
                break
            room -= self._serve(name, task := due[name])
            turns += [name] if task.reader and task.reader.behind else []
        self.behind |= self._make_tasks(metric)
        curves = {k: (t.job, t.drawn) for k, t in self._tasks.items() if k.startswith(_CURVES)}
        self.behind |= not self._means.update(curves, deadline + seconds / 2)

    def _opened(self) -> JobState | None:
        index, jobs = self._snapshot.page_state.job, self._snapshot.view.jobs
        return jobs[index] if index is not None and 0 <= index < len(jobs) else None

    def _choose(self) -> None:
        snapshot = self._snapshot
        choice = snapshot.version, snapshot.order, self._opened()
        if choice == self._choice or not (snapshot.urgent or self._throttle.due):
            return
        with self._throttle:
            started = [job for job in snapshot.view.jobs if job.attempts]
            self._choice, self._chosen = choice, started
            if len(started) > JOBS:
                self._chosen = list(dict.fromkeys(self._most_telling(started)))[:JOBS]
        if len(started) > JOBS:  # or short jobs would come and go faster than they can be sent
            self._throttle.next += 5
        wanted = dict.fromkeys(filter(None, [*self._chosen, self._opened()]))
        self.slots = {job: slot for job, slot in self.slots.items() if job in wanted}
        free = iter(sorted(set(range(JOBS + 1)).difference(self.slots.values())))
        self.slots |= {job: next(free) for job in wanted if job not in self.slots}
        slots = {snapshot.position(job): slot for job, slot in self.slots.items()}
        self._parts.put("followed", {"slots": slots, "started": len(started)})

    def _most_telling(self, jobs: list[JobState]) -> Iterator[JobState]:
        """The running, a failure of each kind, the best and the latest, each with its other seeds."""
        snapshot, order = self._snapshot, self._snapshot.order
        yield from list(snapshot.running)[: JOBS // 2]
        yield from (group[0] for group in snapshot.stats.failures[:20])
        best = ranking.ranked(jobs, snapshot.values, order, JOBS // 3) if order else []
        for job in [*best, *heapq.nlargest(JOBS, jobs, key=lambda job: job.started or 0)]:
            setting = (
                snapshot.settings[snapshot.setting_of[job]] if job in snapshot.setting_of else [job]
            )
            yield from (each for each in setting[:JOBS] if each.attempts)

    def _make_tasks(self, metric: str) -> bool:
        """Make the tasks for the followed jobs and the open page. Returns whether any are new."""
        snapshot, page_state, opened = self._snapshot, self._snapshot.page_state, self._opened()
        coarse = any(metric in task.coarse for task in self._tasks.values())
        zoom = page_state.zoom if any(metric in t.thinned for t in self._tasks.values()) else None
        attempts, paths = [job.attempts for job in self.slots], snapshot.view.reader.paths
        has_seeds = bool(snapshot.settings)
        basis = dict(self.slots), attempts, metric, page_state, coarse, zoom, paths, has_seeds
        if basis == self._basis:
            return False
        share = 30 if (total := snapshot.counts.total()) <= 30 else 100 if total <= 100 else JOBS
        points, lines, room = (each // share for each in self._allowance)
        tasks = {}
        for job, slot in self.slots.items():
            folder, is_open = snapshot.view.paths(job), job is opened
            wanted: dict[str, tuple[partial[Any], float]] = {
                "facts": (partial(FactReader, snapshot, job), 0 if is_open else 5),
                "curves": (partial(CurveReader, folder, points, "", "", None), 0.9),
                "log": (partial(LogReader, folder, max(lines, 300 * is_open)), 0 if is_open else 2),
                "outputs": (
                    partial(OutputReader, folder, max(room, is_open << 22)),
                    0 if is_open else 5,
                ),
            }
            x = page_state.x
            if x and self._allowance is EXPORTED:  # whose reader may choose any metric
                wanted["focus"] = partial(CurveReader, folder, points // 3, "", x, None), 0.9
            elif metric and (x or coarse):
                wanted["focus"] = partial(CurveReader, folder, FINEST, metric, x, None), 0.9
            if zoom and (is_open or page_state.tab == "curves"):
                wanted["zoomed"] = partial(CurveReader, folder, FINEST, metric, x, zoom), 0.9
            if is_open and page_state.before is not None:
                wanted["earlier"] = partial(LogReader, folder, 1000, page_state.before), 60
            for kind, (make, pause) in wanted.items():
                size = job, make.args, job.attempts if kind == "outputs" else has_seeds
                task = self._tasks.get(name := f"{kind}/{slot}")
                tasks[name] = task if task and task.size == size else _Task(job, make, size, pause)
                tasks[name].pause = pause
        for name in self._tasks.keys() - tasks.keys():  # or the page would take it for current
            self._parts.put(name, None)
        self._basis, self._tasks = basis, tasks
        return any(task.run is None for task in tasks.values())

    def _serve(self, name: str, task: _Task) -> int:
        job, now, sent = task.job, time.monotonic(), 0
        run, has_ended = (job.attempts, job.status), job.status not in UNFINISHED
        task.has_news |= task.reader is None
        reader = task.reader = task.reader or task.make()
        task.has_news |= reader.look(has_ended)
        is_final = has_ended and not reader.behind
        if task.has_news and (is_final or now >= task.next_send):
            sent = self._parts.put(name, reader.part() | {"job": self._snapshot.position(job)})
            crowd = 1 if job is self._opened() else len(self._snapshot.running)
            task.next_send = now + max(3 * reader.behind, min(30, sent * crowd / _RATE))
            task.has_news = False
            if isinstance(reader, CurveReader):
                is_averaged = is_final and job.status is Status.DONE and self._snapshot.settings
                task.drawn = Drawn.of(reader, bool(is_averaged))
                task.coarse, task.thinned = reader.coarse, reader.thinned
        task.run, task.next_look = run, now + (0 if reader.behind else task.pause)
        task.reader = None if is_final else reader
        return sent


def _is_due(task: _Task, now: float) -> bool:
    has_moved_on = task.run != (task.job.attempts, task.job.status)
    return has_moved_on or (task.reader is not None and now >= task.next_look)
