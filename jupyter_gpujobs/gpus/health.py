"""Telling a bad card from a bad job, by whether the job then succeeds on another card."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

_FIRST_PAUSE, _LONGEST_PAUSE = 15.0, 1800.0  # seconds for which a card is set aside
# A card goes at 10 points. An error that names the card earns 5, and any other failure 2.
_LIMIT, _BLAMED, _FAILED = 10, 5, 2


class _Failure(NamedTuple):
    cards: tuple[str, ...]
    points: int
    reason: str
    neighbour: int  # bytes that others held, if that is what it ran out for


@dataclass
class Aside:
    reason: str
    until: float
    neighbour: int


class Health:
    def __init__(self) -> None:
        self.aside: dict[str, Aside] = {}
        self._open: dict[int, list[_Failure]] = defaultdict(list)  # of jobs that will run again
        self._points: Counter[str] = Counter()  # since the card's last success
        self._pauses: dict[str, float] = {}

    def may_move(self, job: int, cards: tuple[str, ...], every: Collection[str]) -> bool:
        """Whether a job that these cards may have failed has others left to try."""
        tried = [set(each.cards) for each in self._open.get(job, ()) if each.points == _BLAMED]
        left = set(every) - self.aside.keys()
        if len(cards) > 1:  # any one of them may be to blame
            return len(left) > len(cards) and len(tried) < len(left)
        return {*cards} not in tried and bool(left.difference(cards, *tried))

    def failed(
        self, job: int, cards: tuple[str, ...], reason: str, blamed: bool, neighbour: int
    ) -> None:
        self._open[job].append(_Failure(cards, _BLAMED if blamed else _FAILED, reason, neighbour))

    def forget(self, job: int) -> None:
        """The job has ended without success, which says nothing against any card."""
        self._open.pop(job, None)

    def keep_only(self, will_run: Callable[[int], bool]) -> None:
        for job in [job for job in self._open if not will_run(job)]:
            self.forget(job)

    def succeeded(self, job: int, cards: tuple[str, ...], now: float) -> list[str]:
        """Note it, and return the cards that are set aside because of that."""
        for key in cards:
            del self._points[key]
            self._pauses.pop(key, None)
        before = set(self.aside)
        for failure in self._open.pop(job, ()):
            for key in set(failure.cards).difference(cards, self.aside):
                self._points[key] += failure.points
                if self._points[key] >= _LIMIT:
                    pause = min(2 * self._pauses.get(key, _FIRST_PAUSE / 2), _LONGEST_PAUSE)
                    self._pauses[key] = pause
                    self.aside[key] = Aside(failure.reason, now + pause, failure.neighbour)
        return [key for key in self.aside if key not in before]

    def suspects(self, job: int, stuck: Collection[int]) -> list[str]:
        """The cards that this job should not try, since others will show whether those are bad.

        The `stuck` ones will not do so soon.
        """
        if job in self._open:
            return []
        pending: Counter[str] = Counter()
        for failure in (
            each for n, failures in self._open.items() if n not in stuck for each in failures
        ):
            pending.update(
                dict.fromkeys(failure.cards, _BLAMED if failure.points == _BLAMED else 0)
            )
        return [
            key
            for key, points in pending.items()
            if points and points + self._points[key] >= _LIMIT
        ]

    def restore(self, now: float, foreign: dict[str, int]) -> bool:
        """Take back the cards whose time is up or whose neighbour has gone. Returns whether any were."""
        back = [
            key
            for key, each in self.aside.items()
            if now >= each.until or foreign.get(key, each.neighbour) < each.neighbour / 2
        ]
        for key in back:
            del self.aside[key]
        return bool(back)
