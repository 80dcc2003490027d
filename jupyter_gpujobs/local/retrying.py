"""Deciding what follows an attempt: the end, a retry, or a rerun that costs the job nothing."""

import time

from ..gpus.fitting import Fitting
from ..gpus.health import Health
from ..gpus.placement import FREE_THE_KERNEL
from ..store import events
from ..store.records import FAILURES, Device, JobState, Outcome, Status
from ..store.state import SweepState
from ..wording import gigabytes

_ALONE = "Ran out of GPU memory while sharing a card, and will run again alone."
_MAYBE_ALONE = "May have run out of GPU memory while sharing a card, and will run again alone."
_TOO_BIG = (
    "(None of your other jobs was on the card. Use a smaller batch or model; if somebody else's "
    "process holds memory there, pass {} or {}.)"
)
# The share of a card above which others may be why a job ran out: on its own, and beside our jobs.
_CROWDED = {False: 0.05, True: 0.25}


class RetryPolicy:
    def __init__(self, state: SweepState) -> None:
        self.health, self.fitting, self._state = Health(), Fitting(state), state

    def decide(self, job: JobState, outcome: Outcome, end: events.AttemptEnd) -> None:
        """Turn the record of an attempt's end into that of a next one, where one is due."""
        if outcome.status in FAILURES:
            self._failed(job, outcome, end)
        elif outcome.status in (Status.DONE, Status.PRUNED):
            aside = self.health.succeeded(job.number, job.devices, time.monotonic())
            end.notices = [*(end.notices or ()), *map(self.why_aside, aside)]
            if outcome.status == Status.DONE:
                self.fitting.succeeded(job, outcome.peak_gpu_memory)

    def why_aside(self, key: str) -> str:
        return (
            f"{self._state.devices[key].label} was set aside, since jobs that failed there then "
            f"succeeded elsewhere. {self.health.aside[key].reason} "
            "While a sweep runs, it tries such a card again from time to time."
        )

    def _failed(self, job: JobState, outcome: Outcome, end: events.AttemptEnd) -> None:
        state, is_memory = self._state, outcome.out_of_memory or outcome.maybe_memory
        cards = [state.devices[key] for key in job.devices if state.devices[key].is_gpu]
        size = min((card.memory for card in cards if card.memory), default=0)
        is_crowded = is_memory and outcome.neighbour > size * _CROWDED[outcome.shared] > 0
        is_kernel = is_crowded and outcome.kernel_holds > outcome.neighbour / 2
        why = f"The error there: {outcome.reason.rstrip('.')}."
        if is_kernel:
            why = f"This kernel holds {gigabytes(outcome.kernel_holds)} of it. {FREE_THE_KERNEL}"
        elif is_crowded:
            why = f"Other processes hold {gigabytes(outcome.neighbour)} of it."
        is_blamed = bool(cards) and (is_crowded or outcome.device_error)
        in_use = [key for key, count in state.slots.items() if count]
        if outcome.card_is_down or (
            is_blamed and self.health.may_move(job.number, job.devices, in_use)
        ):
            end.status, end.moved = Status.QUEUED, True
            where = ", ".join(card.label for card in cards)
            end.reason = f"Will run on another card, since it failed on {where}. {why}"
        elif is_memory and outcome.shared and not job.alone:
            end.status, end.alone = Status.QUEUED, True
            end.reason = _ALONE if outcome.out_of_memory else _MAYBE_ALONE
        elif cards and (is_memory or outcome.wrong_model) and self._move(job, cards, outcome, end):
            return
        elif outcome.out_of_memory:  # it would only happen again
            too_big = _TOO_BIG.format(*map(state.spec.spell, ("gpu_memory", "skip_busy")))
            advice = f"(The card was not empty. {why})" if is_kernel else too_big
            end.reason = f"{end.reason} {advice}"
        elif job.retries_used < state.spec.retries:
            end.status, end.retry = Status.QUEUED, 1
            end.reason = f"Will be tried again after: {end.reason}"
        if cards and (end.moved or end.retry) and not outcome.card_is_down:
            neighbour = outcome.neighbour if is_crowded else 0
            self.health.failed(job.number, job.devices, why, is_blamed, neighbour)

    def _move(
        self, job: JobState, cards: list[Device], outcome: Outcome, end: events.AttemptEnd
    ) -> bool:
        """Send the job to a larger card, or one of another model, if the sweep has any."""
        if not (card := self.fitting.move(job, cards, by_size=not outcome.wrong_model)):
            return False
        lacks = "too old" if outcome.wrong_model else "too small"
        end.status, end.moved = Status.QUEUED, True
        end.reason = f"Will run on another card, since {card.label} is {lacks}: {outcome.reason}"
        notice = (
            f"{card.label} ({card.name}) is {lacks} for some jobs, which run on other cards. To keep "
            f"all jobs off it, pass {self._state.spec.spell('gpu_ids')}."
        )
        end.notices = [*(end.notices or ()), notice]
        return True
