"""Learning which jobs a card is too small or too old for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..store.records import Device, JobState, Status, leaves
from ..store.state import SweepState

_LARGER = 1.02  # cards of one size differ a little in what their drivers keep
_HEADROOM = 1.1  # over a job's peak elsewhere, for it to count as fitting
_Values = set[tuple[str, str]]


@dataclass
class _Limit:
    """A card that jobs did not fit, which stands for all that are no larger, or are of its model."""

    card: Device
    by_size: bool
    misfits: set[int] = field(default_factory=set)
    # Of configs: the values that only misfits have had, and those of jobs that fit.
    suspect: _Values = field(default_factory=set)
    fitting: _Values = field(default_factory=set)
    has_fit: bool = False

    def holds_for(self, card: Device) -> bool:
        if self.by_size:
            return card.memory is not None and card.memory <= (self.card.memory or 0) * _LARGER
        return card.name == self.card.name


class Fitting:
    def __init__(self, state: SweepState) -> None:
        self._state = state
        self._limits: dict[int | str | None, _Limit] = {}

    def move(self, job: JobState, cards: Sequence[Device], by_size: bool) -> Device | None:
        """Note that the job did not fit. Returns the card to blame, if enough others differ from it."""
        card = min(cards, key=lambda each: each.memory or 0)
        limit = self._limits.get(
            key := card.memory if by_size else card.name, _Limit(card, by_size)
        )
        failed = [each for each in self._limits.values() if job.number in each.misfits]
        if (by_size and not card.memory) or not self._others_left([limit, *failed]):
            return None
        if key not in self._limits:
            self._limits[key] = limit
            for other in (each for each in self._state.jobs if each.status is Status.DONE):
                self._note_success(limit, other, other.peak_gpu_memory)
        limit.misfits.add(job.number)
        limit.suspect |= _values(job) - limit.fitting
        return card

    def succeeded(self, job: JobState, peak: int | None) -> None:
        for limit in self._limits.values():
            self._note_success(limit, job, peak)

    def unfit(self, job: JobState) -> tuple[str, ...]:
        """The cards that it is not to try, since it or jobs like it did not fit. Never all of them."""
        if not self._limits:
            return ()
        own = [each for each in self._limits.values() if job.number in each.misfits]
        values = _values(job)
        likely = [
            each for each in self._limits.values() if each.suspect & values or not each.has_fit
        ]
        limits = next((each for each in (own + likely, own) if self._others_left(each)), [])
        devices = self._state.devices
        return tuple(k for k in self._state.slots if any(x.holds_for(devices[k]) for x in limits))

    def _others_left(self, limits: Sequence[_Limit]) -> bool:
        state = self._state
        cards = (state.devices[key] for key, slots in state.slots.items() if slots)
        left = sum(not any(each.holds_for(card) for each in limits) for card in cards)
        return left >= state.spec.gpus_per_job

    def _note_success(self, limit: _Limit, job: JobState, peak: int | None) -> None:
        ran_there = any(limit.holds_for(self._state.devices[key]) for key in job.devices)
        is_small = limit.by_size and peak and peak * _HEADROOM < (limit.card.memory or 0)
        if (ran_there or is_small) and job.number not in limit.misfits:
            limit.has_fit = True
            limit.fitting |= (values := _values(job))
            limit.suspect -= values


def _values(job: JobState) -> _Values:
    return {(key, repr(value)) for key, value in leaves(job.config).items()}
