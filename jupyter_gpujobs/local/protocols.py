"""The interface between the supervisor and what runs its jobs: this host, or a cluster."""

from collections.abc import Sequence
from typing import Protocol

from ..gpus.occupancy import Kernels
from ..gpus.placement import Wait
from ..store.events import Event
from ..store.options import Plan
from ..store.records import Attempt, Device, Outcome


class Listener(Protocol):
    @property
    def kernels(self) -> Kernels:
        """The notebooks that the sweep belongs to."""

    def started(self, attempt: Attempt, devices: Sequence[Device]) -> None: ...

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        """Take the outcome. Called once for every attempt that was accepted, started or not."""

    def record(self, event: Event) -> None: ...


class Runner(Protocol):
    def offer(self, attempt: Attempt) -> Wait | None:
        """Take the attempt, and return None, if there is room for it now."""

    def withdraw(self) -> None:
        """Give up our claim on the cards, since no job is waiting any more."""

    def stop(self, number: int, status: str, reason: str) -> None: ...

    def prune(self, number: int) -> None: ...

    def configure(self, plan: Plan, devices: Sequence[Device]) -> None:
        """Follow a changed plan from now on. A cluster has its own devices."""

    def foreign_memory(self) -> dict[str, int]:
        """By device, the bytes that others than our jobs held when it was last read."""

    def tick(self) -> None:
        """Do the periodic work. Called about twice a second."""

    def close(self) -> None: ...
