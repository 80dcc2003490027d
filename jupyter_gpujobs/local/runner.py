"""Running a sweep's jobs on this host's cards, in turn with the user's other sweeps."""

import dataclasses
import functools
import os
import time
from collections.abc import Collection, Sequence

from .. import system
from ..gpus import autosize, placement
from ..gpus.leases import Entry, LeaseTable
from ..gpus.occupancy import measure_card
from ..gpus.placement import Card, Claim, Lease, Request, Wait
from ..store import events
from ..store.layout import SweepPaths
from ..store.options import Plan
from ..store.records import Attempt, Device, Outcome, Status
from .loop import Loop
from .pool import Running, TemplatePool
from .protocols import Listener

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
        self._configured = [Card(device, placement.slots(plan, device)) for device in devices]
        self._on_cpu = not devices[0].is_gpu
        self._sizer = autosize.Sizer() if plan.jobs_per_gpu == "auto" else None
        self._slots = [1 if self._sizer else card.slots for card in self._configured]
        self._cards, self._measured = self._configured, 0.0
        self._table = LeaseTable()
        self._leases: dict[int, Lease] = {}
        self._claim: Entry | None = None
        self._since: float | None = None
        host_slots = self._jobs_in([card.slots for card in self._configured])
        shared = any(placement.share(plan, d, False) < 1 for d in devices) or bool(self._sizer)
        self._pool = TemplatePool(loop, paths, plan, host_slots, shared, held)

    def offer(self, attempt: Attempt, only: Collection[str] | None = None) -> Wait | None:
        """Start the attempt if there is room. `only` names the cards that a cluster chose for it."""
        self._since = self._since or time.time()
        request = Request(self._sweep, self._plan, self._since, attempt.alone)
        entry, jobs = None, attempt.at_once
        if self._on_cpu:
            decision = placement.place(request, self._configured, list(self._leases.values()), [])
        else:
            with self._table.locked() as (leases, claims):
                cards = [
                    c for c in self._measure_cards(leases) if only is None or c.device.key in only
                ]
                others = [lease.shares for lease in leases if lease.sweep != self._sweep]
                jobs += sum(any(card.device.key in held for card in cards) for held in others)
                decision = placement.place(request, cards, leases, claims)
                if isinstance(decision, Wait):
                    self._set_claim(decision.cards, self._since)
                else:
                    entry = self._table.add(self._lease(request, decision))
        if isinstance(decision, Wait):
            return decision
        self.withdraw()
        devices = [card.device for card in decision]
        self._leases[attempt.number] = self._lease(request, decision)
        self._listener.started(attempt, devices)
        paths, lease = self._paths.job(attempt.number), entry.descriptor if entry else None
        on_end = functools.partial(self._ended, attempt, entry)
        threads = max(1, system.usable_cores() // min(jobs, self._jobs_in(self._slots)))
        self._pool.start(Running(attempt, paths, devices, threads, lease, on_end))
        return None

    def withdraw(self) -> None:
        self._since = None
        self._set_claim((), 0.0)

    def stop(self, number: int, status: str, reason: str) -> None:
        self._pool.stop(number, status, reason)

    def prune(self, number: int) -> None:
        self._pool.prune(number)

    def tick(self) -> None:
        self._pool.tick()
        if self._sizer and not self._on_cpu:
            self._resize(self._sizer)

    def close(self) -> None:
        self.withdraw()
        self._pool.close()

    def _jobs_in(self, slots: list[int]) -> int:
        return max(1, sum(slots) // (1 if self._on_cpu else self._plan.gpus_per_job))

    def _lease(self, request: Request, cards: list[Card]) -> Lease:
        return placement.make_lease(request, self._name, cards, holder=os.getpid())

    def _set_claim(self, cards: tuple[str, ...], since: float) -> None:
        claim = Claim(self._sweep, self._name, cards, since)
        if self._claim and self._claim.value != claim:
            self._claim.release()
            self._claim = None
        if cards and not self._claim:
            self._claim = self._table.add(claim)

    def _measure_cards(self, leases: list[Lease]) -> list[Card]:
        plan = self._plan
        decisive = (
            plan.gpu_memory or plan.skip_busy or any(c.device.exclusive for c in self._configured)
        )
        if decisive or time.monotonic() - self._measured > _USAGE_AGE:
            kernels = self._listener.kernels
            self._cards = [
                measure_card(c.device, c.slots, leases, kernels) for c in self._configured
            ]
            self._measured = time.monotonic()
        if not self._sizer:
            return self._cards
        return [
            dataclasses.replace(c, slots=n) for c, n in zip(self._cards, self._slots, strict=True)
        ]

    def _jobs_on(self, key: str) -> int:
        return sum(key in lease.shares for lease in self._leases.values())

    def _resize(self, sizer: autosize.Sizer) -> None:
        from ..gpus import nvml

        with self._table.locked() as (leases, _):
            self._measured = 0.0
            cards = {card.device.key: card for card in self._measure_cards(leases)}
        processes = {key: nvml.usage(card.device).processes or {} for key, card in cards.items()}
        samples = []
        for number, running in self._pool.running.items():
            if running.keeper:
                key = running.devices[0].key
                part = cards[key].ours // self._jobs_on(key)
                samples.append(autosize.measure(running.keeper, processes[key], part))
                sizer.observe(number, samples[-1], time.monotonic())
        room = autosize.host_memory_for_jobs(samples)
        slots = sizer.slots(self._cards, self._plan.gpus_per_job, room, system.usable_cores())
        if slots != self._slots:
            self._slots = slots
            devices = [card.device for card in self._configured]
            by_key = {device.key: count for device, count in zip(devices, slots, strict=True)}
            self._listener.record(events.Devices(devices, by_key))

    def _ended(self, attempt: Attempt, entry: Entry | None, outcome: Outcome) -> None:
        if entry:
            outcome = dataclasses.replace(outcome, shared=entry.was_shared())
            entry.release()
        if self._sizer:
            self._sizer.ended(attempt.number, outcome.status == Status.DONE)
            if outcome.out_of_memory and outcome.shared:
                for key in self._leases[attempt.number].shares:
                    self._sizer.back_off(key, self._jobs_on(key))
                self._slots = [1] * len(self._slots)  # until the next measurement
        del self._leases[attempt.number]
        self._listener.ended(attempt, outcome)
