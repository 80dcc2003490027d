"""Running a sweep's jobs on a Dask cluster: which worker and cards, and what a loss means."""

import contextlib
import dataclasses
import os
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import system
from ..gpus import placement
from ..gpus.devices import devices_event
from ..gpus.placement import Card, Lease, SlotRequest, Wait
from ..local.loop import Loop
from ..local.protocols import AttemptListener
from ..store import events
from ..store.layout import SweepPaths
from ..store.options import LaunchSpec
from ..store.records import AnyDict, Attempt, Device, Outcome, Status
from .connection import AgentLink, ClusterConnection
from .relay import SILENCE_LIMIT

_MAX_LOSSES = 5  # a job that brings down every worker that it meets must end at some point
_STOP_SILENCE_LIMIT = 10.0  # seconds of a worker's silence for which a cancellation waits
_CPU_DELAY = 10.0  # seconds for which workers without a GPU wait to hear if others have one
_USAGE_EVERY = 3.0


@dataclass
class _Worker:
    link: AgentLink
    devices: dict[str, Device]  # the cluster's device, by the key that the worker has for it
    ready: bool = False
    refused: dict[tuple[str, ...], str] = field(default_factory=dict)  # cards: why not now
    has_claim: bool = False  # holds a place among its host's sweeps

    @property
    def has_gpu(self) -> bool:
        return any(device.is_gpu for device in self.devices.values())


@dataclass
class _Assignment:
    attempt: Attempt
    link: AgentLink
    devices: list[Device]
    lease: Lease  # as this sweep reckons; the host's own table of leases has the last word
    started: bool = False
    stopping: Outcome | None = None


class ClusterRunner:
    def __init__(
        self, loop: Loop, listener: AttemptListener, paths: SweepPaths, name: str, spec: LaunchSpec
    ) -> None:
        self._listener, self._spec, self._began = listener, spec, time.monotonic()
        self._addresses: list[str] | None = None  # until the scheduler has answered
        self._workers: dict[str, _Worker] = {}
        self._problems: dict[str, str] = {}  # by address: why that worker is not used
        self._devices: dict[str, Device] = {}  # every one so far, by key
        self._assigned: dict[int, _Assignment] = {}
        self._losses: Counter[int] = Counter()
        self._offered: list[Device] = []
        self._busy: dict[str, bool] = {}
        self._foreign: dict[str, int] = {}
        self._usage: AnyDict = {}
        self._recorded_usage: AnyDict = {}
        self._next_usage = 0.0
        self._inbox: deque[tuple[AgentLink | None, AnyDict]] = deque()
        self._woken, self._waker = system.connected_pair()
        loop.watch(self._woken, self._read_inbox)
        self._connection = ClusterConnection(paths, name, spec, self._post)

    def offer(self, attempt: Attempt) -> Wait | None:
        request = SlotRequest("", self._spec, 0.0, attempt.alone, attempt.avoid, attempt.barred)
        leases = [
            each.lease
            if each.attempt.alone
            else placement.relaxed(each.lease, self._spec, self._devices)
            for each in self._assigned.values()
        ]
        choices, reasons, shunned = [], [], {*attempt.avoid, *attempt.barred}
        hosts = [(worker, self._cards(worker)) for worker in self._usable()]
        untried = [
            (worker, cards)
            for worker, cards in hosts
            if sum(card.device.key not in shunned for card in cards) >= self._spec.gpus_per_job
        ]
        for worker, cards in (untried if attempt.avoid else None) or hosts:
            chosen = placement.place(request, cards, leases, []) if cards else Wait(())
            if isinstance(chosen, Wait):
                reasons.append(chosen.reason)
            else:  # a card that several workers see goes to the one that lists it first
                ranks = sorted(placement.rank(card, cards.index(card), leases) for card in chosen)
                choices.append((ranks, chosen, worker))
        if not choices:
            return Wait((), self._why_waiting(reasons))
        _, chosen, worker = min(choices, key=lambda choice: choice[0])
        devices, lease = [card.device for card in chosen], placement.make_lease(request, "", chosen)
        self._assigned[attempt.number] = _Assignment(attempt, worker.link, devices, lease)
        keys = [key for key, device in worker.devices.items() if device in devices]
        self._connection.call(worker.link.start, attempt, keys)
        return None

    def withdraw(self) -> None:
        if all(
            assigned.started for assigned in self._assigned.values()
        ):  # or it may yet be refused
            for worker in self._workers.values():
                if worker.has_claim:
                    worker.has_claim = False
                    self._connection.call(worker.link.order, "withdraw", {})

    def stop(self, number: int, status: str, reason: str) -> None:
        assigned = self._assigned[number]
        assigned.stopping = assigned.stopping or Outcome(status, reason)
        fields = {"job": number, "status": status, "reason": reason}
        self._connection.call(assigned.link.order, "stop", fields)

    def prune(self, number: int) -> None:
        self._connection.call(self._assigned[number].link.order, "prune", {"job": number})

    def configure(self, spec: LaunchSpec, devices: Sequence[Device]) -> None:
        self._spec = spec
        self._connection.agent_options["spec"] = vars(spec)
        for worker in self._workers.values():
            self._connection.call(worker.link.order, "configure", {"spec": vars(spec)})
        self._listener.record(devices_event(spec, self._offered))

    def foreign_memory(self) -> dict[str, int]:
        return self._foreign

    def tick(self) -> None:
        now = time.monotonic()
        awaited = {assigned.link for assigned in self._assigned.values() if assigned.stopping}
        for link in [worker.link for worker in self._workers.values()]:
            if now - link.heard > (_STOP_SILENCE_LIMIT if link in awaited else SILENCE_LIMIT):
                self._connection.call(link.give_up)
        usage = {d.key: self._usage[d.key] for d in self._offered if d.key in self._usage}
        if usage != self._recorded_usage and now >= self._next_usage:
            self._recorded_usage, self._next_usage = usage, now + _USAGE_EVERY
            self._listener.record(events.ClusterUsage(usage))

    def finish(self) -> None:
        """Do nothing: a job's copies come back in its folder alone."""

    def close(self) -> None:
        self._connection.close()

    def _usable(self) -> list[_Worker]:
        """The workers that may get jobs. Those without a GPU count only if no worker has one."""
        ready = [worker for worker in self._workers.values() if worker.ready]
        if any(device.is_gpu for device in self._devices.values()):
            return [worker for worker in ready if worker.has_gpu]
        unknown = set(self._addresses or []) - self._workers.keys() - self._problems.keys()
        return [] if unknown and time.monotonic() - self._began < _CPU_DELAY else ready

    def _cards(self, worker: _Worker) -> list[Card]:
        """The worker's cards, except those that it has refused and not yet declared free."""
        refused = {key for cards in worker.refused for key in cards}
        return [
            Card(device, placement.slots(self._spec, device), self._busy.get(device.key, False))
            for key, device in worker.devices.items()
            if key not in refused
        ]

    def _why_waiting(self, reasons: list[str]) -> str:
        refusals = [text for worker in self._workers.values() for text in worker.refused.values()]
        reasons = list(filter(None, refusals + reasons))[:1]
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

    def _post(self, link: AgentLink | None, message: AnyDict) -> None:
        """Queue a message for the supervisor's thread. Called on the connection's."""
        self._inbox.append((link, message))
        with contextlib.suppress(BlockingIOError):
            system.send(self._waker, b".", timeout=0)

    def _read_inbox(self) -> None:
        os.read(self._woken, 1 << 16)
        while self._inbox:
            link, message = self._inbox.popleft()
            getattr(self, f"_on_{message['kind']}")(link, message)
            self._record_devices()

    def _record_devices(self) -> None:
        keys = {device.key for worker in self._usable() for device in worker.devices.values()}
        offered = sorted((self._devices[key] for key in keys), key=lambda d: (d.host, d.id or 0))
        if offered != self._offered:
            self._offered = offered
            self._listener.record(devices_event(self._spec, offered))

    def _on_workers(self, _: None, message: AnyDict) -> None:
        self._addresses = addresses = message["addresses"]
        self._problems = {at: text for at, text in self._problems.items() if at in addresses}

    def _on_unreachable(self, _: None, message: AnyDict) -> None:
        reason = (
            f"Cannot reach the Dask scheduler at {message['problem']}. Launch again with a new "
            "Client and this sweep's name to run the rest."
        )
        for number in list(self._assigned):
            self._end(number, Outcome(Status.INTERRUPTED, reason))
        self._workers.clear()
        self._listener.record(events.Interrupt(reason))

    def _on_hello(self, link: AgentLink, message: AnyDict) -> None:
        self._problems.pop(link.address, None)
        devices = {each["key"]: self._adopt(Device(**each), link) for each in message["devices"]}
        self._workers[link.address] = _Worker(link, devices)

    def _adopt(self, device: Device, link: AgentLink) -> Device:
        """Give a worker's device a key and a label that are unique in the cluster."""
        scope = link.host if device.is_gpu else link.address
        key = device.key if device.key.startswith(("GPU-", "MIG-")) else f"{scope} {device.key}"
        if key not in self._devices:
            device, count = dataclasses.replace(device, key=key, host=link.host), 1
            while device.label in [other.label for other in self._devices.values()]:
                count += 1  # containers and batch jobs hide a host's other cards
                device = dataclasses.replace(device, host=f"{link.host}#{count}")
            self._devices[key] = device
        return self._devices[key]

    def _on_ready(self, link: AgentLink, _: AnyDict) -> None:
        self._workers[link.address].ready = True

    def _on_usage(self, link: AgentLink, message: AnyDict) -> None:
        for key, device in self._workers[link.address].devices.items():
            self._usage[device.key] = message["usage"][key]
            self._busy[device.key] = key in message["busy"]
            self._foreign[device.key] = message["foreign"][key]

    def _on_started(self, _: AgentLink, message: AnyDict) -> None:
        assigned = self._assigned[message["job"]]
        if not assigned.stopping:  # or readers, who have seen it cancelled, would see it come back
            assigned.started = True
            self._listener.started(assigned.attempt, assigned.devices)

    def _on_refused(self, link: AgentLink, message: AnyDict) -> None:
        """Queue the job again, since another sweep or process has the cards."""
        worker = self._workers[link.address]
        worker.refused[tuple(message["cards"])], worker.has_claim = message["reason"], True
        self._end(message["job"], self._assigned[message["job"]].stopping or Outcome(Status.QUEUED))

    def _on_free(self, link: AgentLink, message: AnyDict) -> None:
        self._workers[link.address].refused.pop(tuple(message["cards"]), None)

    def _on_ended(self, _: AgentLink, message: AnyDict) -> None:
        outcome = Outcome(**message["outcome"])
        # An interruption that we did not ask for means that its worker is being shut down.
        if outcome.status == Status.INTERRUPTED or not self._assigned[message["job"]].started:
            self._lose(message["job"])
        else:
            self._end(message["job"], outcome)

    def _on_lost(self, link: AgentLink, message: AnyDict) -> None:
        self._workers.pop(link.address, None)
        if message["problem"]:
            self._problems[link.address] = f"The worker {_name(link)} {message['problem']}"
        for number in [n for n, assigned in self._assigned.items() if assigned.link is link]:
            self._lose(number)

    def _lose(self, number: int) -> None:
        assigned = self._assigned[number]
        self._losses[number] += assigned.started
        outcome = Outcome(Status.QUEUED, f"Its worker, {_name(assigned.link)}, was lost.")
        if self._losses[number] >= _MAX_LOSSES:
            del self._losses[number]
            reason = (
                f"{_MAX_LOSSES} workers were lost while they ran this job. Check that it fits "
                "their memory and time limits."
            )
            outcome = Outcome(Status.FAILED, reason)
        self._end(number, assigned.stopping or outcome)

    def _end(self, number: int, outcome: Outcome) -> None:
        self._listener.ended(self._assigned.pop(number).attempt, outcome)


def _name(link: AgentLink) -> str:
    return f"{link.address} on {link.host}" if link.host else link.address
