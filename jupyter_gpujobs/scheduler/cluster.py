"""Running a sweep's jobs on a Dask cluster: which worker and cards, and what a loss means."""

import contextlib
import dataclasses
import os
import time
from collections import Counter, deque
from dataclasses import dataclass, field

from ..backends.loop import Loop
from ..backends.relay import PATIENCE
from ..store.layout import SweepPaths
from ..store.records import Attempt, Device, Outcome, Plan, Record, Status
from . import placement
from .connection import Connection, Line
from .placement import Wait
from .runner import Listener, devices_record

_MOST_LOSSES = 5  # a job that brings down every worker that it meets must end at some point
_STOP_PATIENCE = 10.0  # seconds of a worker's silence for which a cancellation waits
_CPU_DELAY = 10.0  # seconds for which workers without a GPU wait to hear if others have one
_USAGE_EVERY = 3.0


@dataclass
class _Worker:
    line: Line
    devices: dict[str, Device]  # the cluster's device, by the key that the worker has for it
    ready: bool = False
    refused: dict[tuple[str, ...], str] = field(default_factory=dict)  # cards: why not now
    in_line: bool = False  # holds a place among its host's sweeps

    @property
    def has_gpu(self) -> bool:
        return any(device.id is not None for device in self.devices.values())


@dataclass
class _Taken:
    attempt: Attempt
    line: Line
    devices: list[Device]
    started: bool = False
    stopping: Outcome | None = None


class ClusterRunner:
    def __init__(
        self, loop: Loop, listener: Listener, paths: SweepPaths, name: str, plan: Plan
    ) -> None:
        self._listener, self._plan, self._began = listener, plan, time.monotonic()
        self._addresses: list[str] | None = None  # until the scheduler has answered
        self._workers: dict[str, _Worker] = {}
        self._problems: dict[str, str] = {}  # by address: why that worker is not used
        self._devices: dict[str, Device] = {}  # every one so far, by key
        self._taken: dict[int, _Taken] = {}
        self._losses: Counter[int] = Counter()
        self._offered: list[Device] = []
        self._busy: dict[str, bool] = {}
        self._usage: Record = {}
        self._recorded_usage: Record = {}
        self._next_usage = 0.0
        self._inbox: deque[tuple[Line | None, Record]] = deque()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        loop.watch(self._woken, self._read_inbox)
        self._connection = Connection(paths, name, plan, self._post)

    def offer(self, attempt: Attempt) -> Wait | None:
        load: Counter[str] = Counter()
        for taken in self._taken.values():
            for device in taken.devices:
                load[device.key] += self._slots(device) if taken.attempt.alone else 1
        choices = [
            (choice, worker)
            for worker in self._usable()
            if (choice := self._choose(worker, load, attempt.alone))
        ]
        if not choices:
            return Wait((), self._why_waiting())
        choice, worker = min(choices, key=lambda pair: pair[0])
        cards = [key for *_, key in sorted(choice, key=lambda card: card[2])]
        devices = [worker.devices[key] for key in cards]
        self._taken[attempt.number] = _Taken(attempt, worker.line, devices)
        self._connection.call(worker.line.start, attempt, cards)
        return None

    def withdraw(self) -> None:
        if all(taken.started for taken in self._taken.values()):  # or it may yet be refused
            for worker in self._workers.values():
                if worker.in_line:
                    worker.in_line = False
                    self._connection.call(worker.line.order, "withdraw", {})

    def stop(self, number: int, status: str, reason: str) -> None:
        taken = self._taken[number]
        taken.stopping = taken.stopping or Outcome(status, reason)
        fields = {"job": number, "status": status, "reason": reason}
        self._connection.call(taken.line.order, "stop", fields)

    def prune(self, number: int) -> None:
        self._connection.call(self._taken[number].line.order, "prune", {"job": number})

    def tick(self) -> None:
        now = time.monotonic()
        awaited = {taken.line for taken in self._taken.values() if taken.stopping}
        for line in [worker.line for worker in self._workers.values()]:
            if now - line.heard > (_STOP_PATIENCE if line in awaited else PATIENCE):
                self._connection.call(line.give_up)
        usage = {d.key: self._usage[d.key] for d in self._offered if d.key in self._usage}
        if usage != self._recorded_usage and now >= self._next_usage:
            self._recorded_usage, self._next_usage = usage, now + _USAGE_EVERY
            self._listener.record({"event": "usage", "usage": usage})

    def close(self) -> None:
        self._connection.close()

    def _slots(self, device: Device) -> int:
        return placement.slots(self._plan, device)

    def _usable(self) -> list[_Worker]:
        """As on one machine, jobs run on the CPU only where there is no GPU at all."""
        ready = [worker for worker in self._workers.values() if worker.ready]
        if any(device.id is not None for device in self._devices.values()):
            return [worker for worker in ready if worker.has_gpu]
        unknown = set(self._addresses or []) - self._workers.keys() - self._problems.keys()
        return [] if unknown and time.monotonic() - self._began < _CPU_DELAY else ready

    def _choose(
        self, worker: _Worker, load: Counter[str], alone: bool
    ) -> list[tuple[int, bool, int, str]]:
        """Its best cards, if it has enough. A card that several see goes to one that lists it early."""
        refused = {key for cards in worker.refused for key in cards}
        free = sorted(
            (load[device.key], self._busy.get(device.key, False), position, key)
            for position, (key, device) in enumerate(worker.devices.items())
            if key not in refused and load[device.key] < (1 if alone else self._slots(device))
        )
        wanted = self._plan.gpus_per_job if worker.has_gpu else 1
        return free[:wanted] if len(free) >= wanted else []

    def _why_waiting(self) -> str:
        reasons = [
            reason for worker in self._workers.values() for reason in worker.refused.values()
        ]
        reasons = list(filter(None, reasons))[:1]
        if self._addresses is None:
            reasons = ["Connecting to the Dask scheduler."]
        elif not self._addresses:
            reasons = ["Waiting for a Dask worker to join the cluster."]
        elif not self._usable():
            starting = any(not worker.ready for worker in self._workers.values())
            if starting or set(self._addresses) - self._workers.keys() - self._problems.keys():
                reasons = ["Waiting for the Dask workers to get ready."]
            else:
                kind = "with a GPU" if self._workers else "that can run this sweep"
                reasons = [f"Waiting for a Dask worker {kind}."]
        problems = sorted(self._problems.values())
        more = [f"{len(problems) - 3} more workers are not used."] if len(problems) > 3 else []
        return " ".join([*reasons, *problems[:3], *more])

    def _post(self, line: Line | None, message: Record) -> None:
        """On the connection's thread."""
        self._inbox.append((line, message))
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b".")

    def _read_inbox(self) -> None:
        os.read(self._woken, 1 << 16)
        while self._inbox:
            line, message = self._inbox.popleft()
            getattr(self, f"_on_{message['kind']}")(line, message)
            self._record_devices()

    def _record_devices(self) -> None:
        keys = {device.key for worker in self._usable() for device in worker.devices.values()}
        offered = sorted((self._devices[key] for key in keys), key=lambda d: (d.host, d.id or 0))
        if offered != self._offered:
            self._offered = offered
            self._listener.record(devices_record(offered, [self._slots(d) for d in offered]))

    def _on_workers(self, _: None, message: Record) -> None:
        self._addresses = addresses = message["addresses"]
        self._problems = {at: text for at, text in self._problems.items() if at in addresses}

    def _on_unreachable(self, _: None, message: Record) -> None:
        reason = (
            f"Cannot reach the Dask scheduler at {message['problem']}. Launch again with a new "
            "Client and this sweep's name to run the rest."
        )
        for number in list(self._taken):
            self._end(number, Outcome(Status.INTERRUPTED, reason))
        self._workers.clear()
        self._listener.record({"event": "interrupt", "reason": reason})

    def _on_hello(self, line: Line, message: Record) -> None:
        self._problems.pop(line.address, None)
        devices = {each["key"]: self._adopt(Device(**each), line) for each in message["devices"]}
        self._workers[line.address] = _Worker(line, devices)

    def _adopt(self, device: Device, line: Line) -> Device:
        """A UUID is one card whoever sees it; a number is one on its host; a CPU is its worker's."""
        scope = line.address if device.id is None else line.host
        key = device.key if device.key.startswith(("GPU-", "MIG-")) else f"{scope} {device.key}"
        if key not in self._devices:
            device, count = dataclasses.replace(device, key=key, host=line.host), 1
            while device.label in [other.label for other in self._devices.values()]:
                count += 1  # containers and batch jobs hide a host's other cards
                device = dataclasses.replace(device, host=f"{line.host}#{count}")
            self._devices[key] = device
        return self._devices[key]

    def _on_ready(self, line: Line, _: Record) -> None:
        self._workers[line.address].ready = True

    def _on_usage(self, line: Line, message: Record) -> None:
        for key, device in self._workers[line.address].devices.items():
            self._usage[device.key] = message["usage"][key]
            self._busy[device.key] = key in message["busy"]

    def _on_started(self, _: Line, message: Record) -> None:
        taken = self._taken[message["job"]]
        if not taken.stopping:  # or readers, who have seen it cancelled, would see it come back
            taken.started = True
            self._listener.started(taken.attempt, taken.devices)

    def _on_refused(self, line: Line, message: Record) -> None:
        """Another sweep or process has the cards. The job is free to go elsewhere meanwhile."""
        worker = self._workers[line.address]
        worker.refused[tuple(message["cards"])], worker.in_line = message["reason"], True
        self._end(message["job"], self._taken[message["job"]].stopping or Outcome(Status.QUEUED))

    def _on_free(self, line: Line, message: Record) -> None:
        self._workers[line.address].refused.pop(tuple(message["cards"]), None)

    def _on_ended(self, _: Line, message: Record) -> None:
        outcome = Outcome(**message["outcome"])
        # An interruption that we did not ask for means that its worker is being shut down.
        if outcome.status == Status.INTERRUPTED or not self._taken[message["job"]].started:
            self._lose(message["job"])
        else:
            self._end(message["job"], outcome)

    def _on_lost(self, line: Line, message: Record) -> None:
        self._workers.pop(line.address, None)
        if message["problem"]:
            self._problems[line.address] = f"The worker {_name(line)} {message['problem']}"
        for number in [n for n, taken in self._taken.items() if taken.line is line]:
            self._lose(number)

    def _lose(self, number: int) -> None:
        taken = self._taken[number]
        self._losses[number] += taken.started
        outcome = Outcome(Status.QUEUED, f"Its worker, {_name(taken.line)}, was lost.")
        if self._losses[number] >= _MOST_LOSSES:
            del self._losses[number]
            reason = (
                f"{_MOST_LOSSES} workers were lost while they ran this job. Check that it fits "
                "their memory and time limits."
            )
            outcome = Outcome(Status.FAILED, reason)
        self._end(number, taken.stopping or outcome)

    def _end(self, number: int, outcome: Outcome) -> None:
        self._listener.ended(self._taken.pop(number).attempt, outcome)


def _name(line: Line) -> str:
    return f"{line.address} on {line.host}" if line.host else line.address
