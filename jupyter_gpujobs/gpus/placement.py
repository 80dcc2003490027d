"""Deciding where the next job goes, from what holds and wants each card. It has no side effects."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from ..store.options import LaunchSpec
from ..store.records import Device
from ..wording import gigabytes

AUTO_LIMIT = 8
FREE_THE_KERNEL = (
    "To free it, restart the kernel, or delete its models and tensors and call "
    "torch.cuda.empty_cache()."
)


@dataclass(frozen=True)
class Lease:
    """A running job's hold on its cards."""

    sweep: str  # its folder
    name: str
    shares: dict[str, Fraction]
    memory: int = 0  # reserved on each card
    pooled: bool = False  # "auto": the sweep holds the whole card, and its own jobs share that
    holder: int = 0  # the pid from which the job's processes descend
    foreign: dict[str, int] = field(default_factory=dict)  # others' memory, when this was taken


@dataclass(frozen=True)
class Claim:
    """A waiting job's place in the line for these cards."""

    sweep: str
    name: str
    cards: tuple[str, ...]
    since: float


@dataclass(frozen=True)
class Card:
    device: Device
    slots: int  # how many of this sweep's jobs it may hold now
    busy: bool = False  # somebody else's process is on it
    foreign: int = 0  # bytes held by processes that are not our jobs
    ours: int = 0  # bytes held by the jobs of all our sweeps
    kernel: int = 0  # of the foreign bytes, those that the sweep's own notebook holds
    problem: str = ""  # such as "has been lost"
    silent: bool = False  # its driver does not answer, so those figures are not known


@dataclass(frozen=True)
class SlotRequest:
    sweep: str
    spec: LaunchSpec
    since: float  # when this job came to the head of its sweep's queue
    alone: bool = False
    avoid: Collection[str] = ()  # cards that it has failed on, and takes only if no others will do
    barred: Mapping[str, str] = field(default_factory=dict)  # cards that it may not take, and why


@dataclass(frozen=True)
class Wait:
    cards: tuple[str, ...]  # those to claim
    reason: str = ""  # empty if only this sweep's own jobs are in the way
    behind: Lease | Claim | None = None


def slots(spec: LaunchSpec, device: Device) -> int:
    """The most jobs of this sweep that the device may ever hold."""
    asked = spec.card_slots.get(device.key, spec.jobs_per_gpu)
    if asked == 0:
        return 0
    if device.exclusive or (asked == "auto" and device.memory is None):
        return 1
    fit = device.memory // spec.gpu_memory if spec.gpu_memory and device.memory else None
    limit = asked if isinstance(asked, int) else AUTO_LIMIT if asked else None
    return min((each for each in (limit, fit) if each is not None), default=1)


def is_pooled(spec: LaunchSpec, alone: bool) -> bool:
    return spec.jobs_per_gpu == "auto" and not alone


def share(spec: LaunchSpec, device: Device, alone: bool) -> Fraction:
    if alone or device.exclusive or spec.jobs_per_gpu == "auto":
        return Fraction(1)
    asked = spec.card_slots.get(device.key) or spec.jobs_per_gpu
    shares = [Fraction(1, asked)] if isinstance(asked, int) else []
    if spec.gpu_memory and device.memory:
        shares.append(Fraction(spec.gpu_memory, device.memory))
    return max(shares, default=Fraction(1))


def make_lease(request: SlotRequest, name: str, cards: Sequence[Card], holder: int = 0) -> Lease:
    """The lease that a job needs in order to start on these cards."""
    spec, foreign = request.spec, {card.device.key: card.foreign for card in cards}
    shares = {card.device.key: share(spec, card.device, request.alone) for card in cards}
    pooled = is_pooled(spec, request.alone)
    return Lease(request.sweep, name, shares, spec.gpu_memory or 0, pooled, holder, foreign)


def relaxed(lease: Lease, spec: LaunchSpec, devices: Mapping[str, Device]) -> Lease:
    """A running job's lease as its own sweep counts it, once its spec lets more jobs share."""
    shares = {
        key: min(held, share(spec, devices[key], False)) for key, held in lease.shares.items()
    }
    memory = min(lease.memory, spec.gpu_memory or 0)
    return replace(lease, shares=shares, memory=memory, pooled=is_pooled(spec, False))


def rank(card: Card, position: int, leases: Sequence[Lease]) -> tuple[int, bool, int]:
    """A key that sorts the best cards first: those with few jobs, then idle ones, then by position."""
    return (
        sum(card.device.key in each.shares for each in leases),
        card.busy or card.silent,
        position,
    )


def place(
    request: SlotRequest, cards: Sequence[Card], leases: Sequence[Lease], claims: Sequence[Claim]
) -> list[Card] | Wait:
    """Choose all of a job's cards or none, so that jobs cannot deadlock.

    A job that waits claims every card that it could use, and nobody who came later may start on
    those. That can leave a card idle for a while, but a job that needs more room never starves.
    """
    spec = request.spec
    older = [c for c in claims if (c.since, c.sweep) < (request.since, request.sweep)]
    older = sorted((c for c in older if c.sweep != request.sweep), key=lambda c: c.since)
    free: list[tuple[tuple[bool, int, bool, int], Card]] = []
    wanted: list[str] = []
    behind: Lease | Claim | None = None
    reason = ""
    usable = {
        c.device.key for c in cards if not (_unusable(spec, c) or c.device.key in request.barred)
    }
    avoid = request.avoid if len(usable.difference(request.avoid)) >= spec.gpus_per_job else ()
    for position, card in enumerate(cards):
        key = card.device.key
        here = [lease for lease in leases if key in lease.shares]
        others = [lease for lease in here if lease.sweep != request.sweep]
        if key not in usable or key in avoid:
            reason = reason or _unusable(spec, card) or request.barred.get(key, "")
            continue
        wanted.append(key)
        ahead = next((claim for claim in older if key in claim.cards), None)
        if not _has_room(request, card, here):
            behind = behind or next(iter(others), None)
        elif len(here) - len(others) >= card.slots:
            continue
        elif ahead:
            behind = behind or ahead
        else:
            free.append(((key in request.avoid, *rank(card, position, here)), card))
    if len(free) >= (spec.gpus_per_job if cards[0].device.is_gpu else 1):
        best = sorted(free, key=lambda pair: pair[0])[: spec.gpus_per_job]
        return [card for _, card in sorted(best, key=lambda pair: pair[0][-1])]
    if len(wanted) < spec.gpus_per_job and reason:
        return Wait((), reason)  # no turn in the line would help, so let others by
    if behind:
        return Wait(tuple(wanted), f"Waiting for GPUs used by the sweep {behind.name!r}.", behind)
    return Wait(tuple(wanted))


def _unusable(spec: LaunchSpec, card: Card) -> str:
    """Why the job could not start here even if none of our jobs were."""
    label, total = card.device.label, card.device.memory
    if spec.card_slots.get(card.device.key) == 0:
        return f"Waiting for a GPU: {label} is switched off."
    if card.problem:
        tool = "amd-smi" if card.device.vendor == "amd" else "nvidia-smi"
        return f"Waiting for a GPU that works: {label} {card.problem}. See what {tool} says."
    if card.silent and (spec.skip_busy or spec.gpu_memory):
        return f"Waiting for the driver to say how much of {label} is free."
    if card.device.exclusive and card.kernel:
        return f"Waiting for {label}, which takes one process and has this kernel. Restart that."
    if card.device.exclusive and card.busy:
        return f"Waiting for {label}, which takes one process and has somebody else's."
    if card.busy and spec.skip_busy:
        return f"Waiting for an idle GPU: somebody else's process is using {label}."
    if spec.gpu_memory and total and spec.gpu_memory > total - card.foreign:
        waiting = f"Waiting for {gigabytes(spec.gpu_memory)} of GPU memory"
        if spec.gpu_memory <= total - card.foreign + card.kernel:
            return f"{waiting}: this kernel holds {gigabytes(card.kernel)} of {label}. {FREE_THE_KERNEL}"
        return f"{waiting}: other processes leave {gigabytes(total - card.foreign)} on {label}."
    return ""


def _has_room(request: SlotRequest, card: Card, here: list[Lease]) -> bool:
    spec, device = request.spec, card.device
    if is_pooled(spec, request.alone):
        if not all(lease.pooled and lease.sweep == request.sweep for lease in here):
            return False
    elif sum(lease.shares[device.key] for lease in here) + share(spec, device, request.alone) > 1:
        return False
    if not (spec.gpu_memory and device.memory and here):
        return True
    held = max(card.ours, sum(lease.memory for lease in here))  # jobs may allocate late
    return card.foreign + held + spec.gpu_memory <= device.memory
