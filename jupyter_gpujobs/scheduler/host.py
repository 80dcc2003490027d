"""Running a sweep's jobs on this host's cards, in turn with the user's other sweeps."""

import dataclasses
import os
import time
from collections.abc import Collection, Sequence

from .. import system
from ..backends.local import LocalBackend, Running
from ..backends.loop import Loop
from ..store.layout import SweepPaths
from ..store.records import Attempt, Device, Outcome, Plan, Status
from . import autosize, placement
from .leases import Entry, LeaseTable
from .occupancy import survey
from .placement import Card, Claim, Lease, Request, Wait
from .runner import Listener, devices_record

_USAGE_AGE = 0.5  # seconds for which NVML's figures serve to choose between cards


class HostRunner:
    def __init__(
        self,
        loop: Loop,
        listener: Listener,
        paths: SweepPaths,
        name: str,
        plan: Plan,
        devices: Sequence[Device],
        held: Sequence[int] = (),
    ) -> None:
        self._listener, self._paths, self._name, self._plan = listener, paths, name, plan
        self._sweep = str(paths.folder)
        self._limits = [Card(device, placement.slots(plan, device)) for device in devices]
        self._on_cpu = devices[0].id is None
        self._sizer = autosize.Sizer() if plan.jobs_per_gpu == "auto" else None
        self._slots = [1 if self._sizer else card.slots for card in self._limits]
        self._cards, self._measured = self._limits, 0.0
        self._table = LeaseTable()
        self._leases: dict[int, Lease] = {}
        self._claim: Entry | None = None
        self._since: float | None = None
        total = sum(card.slots for card in self._limits)
        self._backend = LocalBackend(
            loop,
            paths.payload(plan.payload),
            paths.learned_imports,
            plan.preload,
            host_slots=total if self._on_cpu else max(1, total // plan.gpus_per_job),
            shared=any(placement.share(plan, d, False) < 1 for d in devices) or bool(self._sizer),
            held=held,
        )

    def offer(self, attempt: Attempt, only: Collection[str] | None = None) -> Wait | None:
        """`only` are the keys of the cards that a cluster has chosen for it."""
        self._since = self._since or time.time()
        request = Request(self._sweep, self._plan, self._since, attempt.alone)
        entry = None
        if self._on_cpu:
            decision = placement.place(request, self._limits, list(self._leases.values()), [])
        else:
            with self._table.locked() as (leases, claims):
                cards = [c for c in self._look(leases) if only is None or c.device.key in only]
                decision = placement.place(request, cards, leases, claims)
                if isinstance(decision, Wait):
                    self._stand_in_line(decision.cards, self._since)
                else:
                    entry = self._table.add(self._lease(decision, attempt))
        if isinstance(decision, Wait):
            return decision
        self.withdraw()
        devices = [card.device for card in decision]
        self._leases[attempt.number] = self._lease(decision, attempt)
        attempt.gpu_ids = [device.id for device in devices if device.id is not None]
        self._listener.started(attempt, devices)
        self._backend.start(
            Running(
                attempt,
                self._paths.job(attempt.number),
                devices,
                entry.descriptor if entry else None,
                lambda outcome: self._ended(attempt, entry, outcome),
            )
        )
        return None

    def withdraw(self) -> None:
        self._since = None
        self._stand_in_line((), 0.0)

    def stop(self, number: int, status: str, reason: str) -> None:
        self._backend.stop(number, status, reason)

    def prune(self, number: int) -> None:
        self._backend.prune(number)

    def tick(self) -> None:
        self._backend.tick()
        if self._sizer and not self._on_cpu:
            self._resize(self._sizer)

    def close(self) -> None:
        self.withdraw()
        self._backend.close()

    def _lease(self, cards: list[Card], attempt: Attempt) -> Lease:
        plan = self._plan
        return Lease(
            self._sweep,
            self._name,
            {card.device.key: placement.share(plan, card.device, attempt.alone) for card in cards},
            plan.gpu_memory or 0,
            placement.is_pooled(plan, attempt.alone),
            os.getpid(),
            {card.device.key: card.foreign for card in cards},
        )

    def _stand_in_line(self, cards: tuple[str, ...], since: float) -> None:
        claim = Claim(self._sweep, self._name, cards, since)
        if self._claim and self._claim.value != claim:
            self._claim.release()
            self._claim = None
        if cards and not self._claim:
            self._claim = self._table.add(claim)

    def _look(self, leases: list[Lease]) -> list[Card]:
        plan = self._plan
        decisive = (
            plan.gpu_memory or plan.skip_busy or any(c.device.exclusive for c in self._limits)
        )
        if decisive or time.monotonic() - self._measured > _USAGE_AGE:
            kernels = self._listener.kernels
            self._cards = [survey(c.device, c.slots, leases, kernels) for c in self._limits]
            self._measured = time.monotonic()
        if not self._sizer:
            return self._cards
        return [
            dataclasses.replace(c, slots=n) for c, n in zip(self._cards, self._slots, strict=True)
        ]

    def _jobs_on(self, key: str) -> int:
        return sum(key in lease.shares for lease in self._leases.values())

    def _resize(self, sizer: autosize.Sizer) -> None:
        from . import nvml

        with self._table.locked() as (leases, _):
            self._measured = 0.0
            cards = {card.device.key: card for card in self._look(leases)}
        processes = {key: nvml.usage(card.device).processes or {} for key, card in cards.items()}
        samples = []
        for number, running in self._backend.running.items():
            if running.keeper:
                key = running.devices[0].key
                part = cards[key].ours // self._jobs_on(key)
                samples.append(autosize.measure(running.keeper, processes[key], part))
                sizer.observe(number, samples[-1], time.monotonic())
        room = autosize.host_memory_for_jobs(samples)
        slots = sizer.slots(self._cards, self._plan.gpus_per_job, room, system.usable_cores())
        if slots != self._slots:
            self._slots = slots
            self._listener.record(devices_record([card.device for card in self._limits], slots))

    def _ended(self, attempt: Attempt, entry: Entry | None, outcome: Outcome) -> None:
        if entry:
            outcome.shared = entry.was_shared()
            entry.release()
        if self._sizer:
            self._sizer.ended(attempt.number, outcome.status == Status.DONE)
            if outcome.out_of_memory and outcome.shared:
                for key in self._leases[attempt.number].shares:
                    self._sizer.back_off(key, self._jobs_on(key))
                self._slots = [1] * len(self._slots)  # until the next measurement
        del self._leases[attempt.number]
        self._listener.ended(attempt, outcome)
