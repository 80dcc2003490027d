"""Running a sweep's jobs on this host's cards, in turn with the user's other sweeps."""

import contextlib
import functools
import os
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from .. import system
from ..gpus import autosize, occupancy, placement, vendors
from ..gpus.leases import LeaseFile, LeaseTable
from ..gpus.placement import Card, Claim, Lease, SlotRequest, Wait
from ..gpus.usage import Usage
from ..store import events
from ..store.layout import SweepPaths
from ..store.options import LaunchSpec
from ..store.records import FAILURES, Attempt, Device, Outcome, Status
from ..worker.cards import LOADED, USED
from .keeper_factories import BaseTemplate
from .loop import Loop
from .pool import IdleKeeper, Pool, RunningAttempt
from .protocols import AttemptListener
from .shared_files import SharedFiles

_LINGER, _STUDY_LINGER = 2.0, 30.0  # seconds for which a reused process waits for a job
_SEEN_BY = 5.0  # seconds of a job, after which its use of a card is sure to be in some reading
_LONG = 60.0  # seconds
_UNUSED = (
    "Jobs that were given a GPU ended without using it, so they ran on the CPU. Check that the code "
    "puts its model on the GPU, and that its framework is a GPU build."
)
_USAGE_AGE = 0.5  # seconds for which the driver's figures serve to choose between cards


@dataclass
class _LeasedJob:
    attempt: Attempt
    lease: Lease
    entry: LeaseFile | None
    peak: int = 0
    may_have_used: bool = False  # its cards
    is_rationed: bool = False  # to its slot's part of their memory
    is_outdated: bool = False  # the spec has changed since its lease was taken
    is_later: bool = False  # other jobs have run in its process


@dataclass(eq=False)
class _IdleProcess:
    """A process between jobs, which still holds its lease."""

    kept: IdleKeeper
    lease: Lease
    entry: LeaseFile | None
    since: float
    is_retiring: bool = False


class HostRunner:
    def __init__(
        self,
        loop: Loop,
        listener: AttemptListener,
        paths: SweepPaths,
        name: str,
        spec: LaunchSpec,
        devices: Sequence[Device],
        held: Sequence[int] = (),
        base: BaseTemplate | None = None,
    ) -> None:
        self._listener, self._paths, self._name = listener, paths, name
        self._sweep, self._on_cpu = str(paths.folder), not devices[0].is_gpu
        self._table = LeaseTable()
        self._jobs: dict[int, _LeasedJob] = {}
        self._idle: list[_IdleProcess] = []
        self._loop, self._cores = loop, system.usable_cores()
        self._claim: LeaseFile | None = None
        self._since: float | None = None
        self._sizer: autosize.Sizer | None = None
        self._known: dict[str, Device] = {}  # also those given up, where jobs may still run
        self._usages: dict[str, Usage] = {}
        self._pool = Pool(loop, paths, spec, held, self._sample, base)
        self._files = SharedFiles(paths, spec, self._pool.stop)
        self.configure(spec, devices)

    def configure(self, spec: LaunchSpec, devices: Sequence[Device]) -> None:
        self._spec, self._devices = spec, list(devices)
        self._known |= {device.key: device for device in devices}
        self._sizer = (self._sizer or autosize.Sizer()) if spec.jobs_per_gpu == "auto" else None
        most = [placement.slots(spec, device) for device in devices]
        self._slots = [min(1, count) for count in most] if self._sizer else most
        self._cards: dict[str, Card] = {}
        self._measured = 0.0
        self._pool.host_slots = self._jobs_in(most)
        self._pool.shared = bool(self._sizer) or any(
            placement.share(spec, d, False) < 1 for d in devices
        )
        self._pool.extend_timeouts(spec.timeout)
        for job in self._jobs.values():
            job.is_outdated = True
        self._retire(self._idle)

    def offer(self, attempt: Attempt, only: Collection[str] | None = None) -> Wait | None:
        """Start the attempt if there is room. `only` names the cards that a cluster chose for it."""
        if self._files.must_wait():
            return Wait(())
        self._since = self._since or time.time()
        request = SlotRequest(self._sweep, self._spec, self._since, attempt.alone)
        if only is None:
            request = replace(request, avoid=attempt.avoid, barred=attempt.barred)
        entry, jobs, idle = None, attempt.at_once, None
        if self._on_cpu:
            cards = [Card(self._devices[0], self._slots[0])]
            idle, decision = self._place(request, cards, self._own(), [])
        else:
            is_decisive = self._spec.gpu_memory or self._spec.skip_busy
            is_decisive = is_decisive or any(device.exclusive for device in self._devices)
            is_read = self._read(0 if is_decisive else _USAGE_AGE)
            try:
                with self._table.locked() as (leases, claims):
                    if barred := self._table.barred(self._devices):
                        request = replace(request, barred={**request.barred, **barred})
                    leases = self._with_own(leases)
                    self._measure(leases, is_read)
                    cards = [c for c in self._offered() if only is None or c.device.key in only]
                    others = [lease.shares for lease in leases if lease.sweep != self._sweep]
                    jobs += sum(any(card.device.key in held for card in cards) for held in others)
                    idle, decision = self._place(request, cards, leases, claims)
                    if isinstance(decision, Wait):
                        self._set_claim(decision.cards, self._since)
                    else:
                        entry = (
                            idle.entry if idle else self._table.add(self._lease(request, decision))
                        )
            except OSError as error:  # the table's folder is on a full disk, say
                return Wait(
                    (),
                    str(error)
                    if isinstance(error, TimeoutError)
                    else f"Waiting to lease a card: {error}.",
                )
        if isinstance(decision, Wait):
            return decision
        self.withdraw()
        devices = [card.device for card in decision]
        job = self._jobs[attempt.number] = _LeasedJob(
            attempt, self._lease(request, decision), entry
        )
        job.is_later = idle is not None
        self._idle = [each for each in self._idle if each is not idle]
        self._listener.started(attempt, devices)
        paths = self._paths.job(attempt.number)
        threads = max(1, self._cores // min(jobs, self._jobs_in(self._slots)))
        slots = round(1 / min(job.lease.shares.values()))
        job.is_rationed = slots > 1 and vendors.VENDORS[devices[0].vendor].RATIONS_MEMORY

        def on_end(outcome: Outcome) -> None:
            self._ended(job, outcome, running.kept)

        running = RunningAttempt(
            self._files.begin(attempt),
            paths,
            devices,
            threads,
            slots,
            entry,
            on_end,
            idle.kept if idle else None,
        )
        self._pool.start(running)
        return None

    def _place(
        self, request: SlotRequest, cards: list[Card], leases: list[Lease], claims: list[Claim]
    ) -> tuple[_IdleProcess | None, list[Card] | Wait]:
        """Choose a waiting process if its slot is the job's to take. Otherwise they all give way."""
        for idle in (each for each in self._idle if not (each.is_retiring or request.alone)):
            # The job takes the process's memory over, with its lease.
            own = [replace(card, ours=0) for card in cards if card.device.key in idle.lease.shares]
            others = [lease for lease in leases if lease is not idle.lease]
            is_avoided = any(card.device.key in request.avoid for card in own)
            if (
                own
                and not is_avoided
                and isinstance(chosen := placement.place(request, own, others, claims), list)
            ):
                return idle, chosen
        self._retire(self._idle)
        return None, placement.place(request, cards, leases, claims)

    def _retire(self, processes: Iterable[_IdleProcess]) -> None:
        for idle in [each for each in processes if not each.is_retiring]:
            idle.is_retiring = True
            self._pool.retire(idle.kept, functools.partial(self._retired, idle))

    def _retired(self, idle: _IdleProcess) -> None:
        self._idle.remove(idle)
        if idle.entry:
            idle.entry.release()

    def withdraw(self) -> None:
        self._since = None
        self._set_claim((), 0.0)

    def stop(self, number: int, status: str, reason: str) -> None:
        self._pool.stop(number, status, reason)

    def prune(self, number: int) -> None:
        self._pool.prune(number)

    def foreign_memory(self) -> dict[str, int]:
        return {key: card.foreign for key, card in self._cards.items() if not card.silent}

    def tick(self) -> None:
        self._pool.tick()
        self._files.look()
        linger = _STUDY_LINGER if self._spec.study else _LINGER
        self._retire(each for each in self._idle if time.monotonic() - each.since > linger)
        sizes = self._sample()
        if self._sizer and self._cards:
            self._resize(self._sizer, sizes)

    def finish(self) -> None:
        self._files.publish()

    def close(self) -> None:
        self.withdraw()
        self._retire(self._idle)
        while self._idle:
            self._loop.run_once(None)
        self._pool.close()

    def _jobs_in(self, slots: list[int]) -> int:
        return max(1, sum(slots) // (1 if self._on_cpu else self._spec.gpus_per_job))

    def _lease(self, request: SlotRequest, cards: list[Card]) -> Lease:
        return placement.make_lease(request, self._name, cards, holder=os.getpid())

    def _own(self) -> list[Lease]:
        return [each.lease for each in self._idle] + [
            job.lease
            if job.attempt.alone
            else placement.relaxed(job.lease, self._spec, self._known)
            for job in self._jobs.values()
        ]

    def _with_own(self, leases: list[Lease]) -> list[Lease]:
        return [*(lease for lease in leases if lease.sweep != self._sweep), *self._own()]

    def _set_claim(self, cards: tuple[str, ...], since: float) -> None:
        claim = Claim(self._sweep, self._name, cards, since)
        if self._claim and self._claim.value != claim:
            self._claim.release()
            self._claim = None
        if cards and not self._claim:
            self._claim = self._table.add(claim)

    def _read(self, max_age: float) -> bool:
        """Ask the driver, never under the table's lock. Returns whether it was time to."""
        if is_due := time.monotonic() - self._measured >= max_age or not self._cards:
            patience = 0.25 if self._usages else 2.0  # the first time, it has to start
            self._usages = vendors.usages(list(self._known.values()), patience)
            self._measured = time.monotonic()
        return is_due

    def _measure(self, leases: list[Lease], is_read: bool = True) -> None:
        for key, device in self._known.items() if is_read else ():
            slots, kernels = placement.slots(self._spec, device), self._listener.kernels
            self._cards[key] = occupancy.measure_card(
                device, self._usages[key], slots, leases, kernels
            )

    def _offered(self) -> list[Card]:
        pairs = zip(self._devices, self._slots, strict=True)
        return [replace(self._cards[device.key], slots=slots) for device, slots in pairs]

    def _sample(self) -> dict[int, int]:
        """Read the cards, and return what each running job holds on one, or its share of our total."""
        if self._on_cpu:
            return {}
        self._read(0)
        sizes: dict[int, int] = {}
        with contextlib.suppress(OSError), self._table.locked() as (leases, claims):
            holders: list[_LeasedJob | _IdleProcess] = [*self._jobs.values(), *self._idle]
            for entry in filter(None, [self._claim, *(each.entry for each in holders)]):
                entry.keep()
            wanted = {key for claim in claims if claim.sweep != self._sweep for key in claim.cards}
            self._retire(each for each in self._idle if wanted & each.lease.shares.keys())
            self._measure(leases := self._with_own(leases))
            for number, running in self._pool.running.items():
                job = self._jobs[number]
                for key in job.lease.shares if running.keeper else ():
                    own = occupancy.held_by(running.keeper or 0, self._usages[key])
                    sharers = sum(key in lease.shares for lease in leases)
                    is_listed = own or occupancy.held_by(os.getpid(), self._usages[key])
                    size = own if is_listed else self._cards[key].ours // sharers
                    sizes[number] = max(size, sizes.get(number, 0))
                    job.may_have_used |= size > 0 or self._usages[key].used is None
                    job.peak = max(job.peak, size if is_listed or sharers == 1 else 0)
        return sizes

    def _resize(self, sizer: autosize.Sizer, sizes: dict[int, int]) -> None:
        samples = []
        for number, size in sizes.items():
            running = self._pool.running[number]
            busy = [self._usages[device.key].utilisation for device in running.devices]
            samples.append(autosize.measure(running.keeper or 0, size, busy, running.paths))
            sizer.observe(number, samples[-1], time.monotonic())
        for key, usage in self._usages.items():
            sizer.watch_card(
                key, usage, sum(key in job.lease.shares for job in self._jobs.values())
            )
        room, cards = (
            autosize.host_memory_for_jobs(samples),
            [self._cards[d.key] for d in self._devices],
        )
        slots = sizer.slots(cards, self._spec.gpus_per_job, room, system.usable_cores())
        if slots != self._slots:
            self._slots = slots
            by_key = {device.key: n for device, n in zip(self._devices, slots, strict=True)}
            self._listener.record(events.Devices(self._devices, by_key))

    def _ended(self, job: _LeasedJob, outcome: Outcome, kept: IdleKeeper | None) -> None:
        number, keys = job.attempt.number, job.lease.shares.keys()
        outcome = self._files.end(number, outcome)
        on_cards = {
            key: sum(key in each.lease.shares for each in self._jobs.values()) for key in keys
        }
        del self._jobs[number]
        if kept:
            self._idle.append(_IdleProcess(kept, job.lease, job.entry, time.monotonic()))
            self._retire(self._idle[-1:] if job.is_outdated or job.attempt.alone else ())
        if job.entry:
            peak = max(job.peak, outcome.peak_gpu_memory or 0) or None
            # What earlier jobs left in its process may have crowded it as a neighbour would.
            shared = job.entry.was_shared() or job.is_later or job.is_rationed
            outcome = replace(outcome, shared=shared, peak_gpu_memory=peak)
            if not kept:
                job.entry.release()
            if outcome.status in FAILURES:
                outcome = self._with_card_state(outcome, keys)
            elif outcome.status == Status.DONE and self._left_unused(job, outcome):
                is_mistake = outcome.cuda == LOADED or (outcome.duration or 0) >= _LONG
                notices = [*(outcome.notices or ()), *[_UNUSED] * is_mistake]
                outcome = replace(outcome, unused_card=True, notices=notices)
        if self._sizer:
            self._sizer.ended(number, outcome.status == Status.DONE)
            if outcome.out_of_memory and outcome.shared:
                for key, count in on_cards.items():
                    self._sizer.back_off(key, count)
                self._slots = [min(1, n) for n in self._slots]  # until the next measurement
        self._listener.ended(job.attempt, outcome)

    def _left_unused(self, job: _LeasedJob, outcome: Outcome) -> bool:
        if job.may_have_used or outcome.peak_gpu_memory or outcome.cuda == USED:
            return False
        has_figures = all(self._usages[key].used is not None for key in job.lease.shares)
        return bool(outcome.cuda) or (has_figures and (outcome.duration or 0) > _SEEN_BY)

    def _with_card_state(self, outcome: Outcome, keys: Collection[str]) -> Outcome:
        """Add who else was on a failed job's cards, before or after it, and whether one is down."""
        before = [self._cards[key] for key in keys if key in self._cards]
        self._sample()
        cards = [*(self._cards[key] for key in keys if key in self._cards), *before]
        if not cards:
            return outcome
        fullest = max(cards, key=lambda card: card.foreign)
        down = any(card.problem for card in cards)
        return replace(
            outcome, neighbour=fullest.foreign, kernel_holds=fullest.kernel, card_is_down=down
        )
