"""The interfaces: from a supervisor to what runs its jobs, and from a keeper to what starts them."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..gpus.occupancy import Kernels
from ..gpus.placement import Wait
from ..store.events import Event
from ..store.options import LaunchSpec
from ..store.records import AnyDict, Attempt, Device, Outcome
from ..system import Family
from .loop import Loop


class AttemptListener(Protocol):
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

    def configure(self, spec: LaunchSpec, devices: Sequence[Device]) -> None:
        """Follow a changed spec from now on. A cluster has its own devices."""

    def foreign_memory(self) -> dict[str, int]:
        """By device, the bytes that others than our jobs held when it was last read."""

    def tick(self) -> None:
        """Do the periodic work. Called about twice a second."""

    def finish(self) -> None:
        """Do what must come before anybody hears that the last job has ended."""

    def close(self) -> None: ...


class JobProcess(NamedTuple):
    family: Family
    output: int  # what it prints
    notes: int  # a connection, which works when the disk is full

    def discard(self) -> None:
        """End one that has not been given a job."""
        self.family.kill()
        os.close(self.output)
        os.close(self.notes)


class Starter(Protocol):
    """Gives a keeper its jobs' processes, by forking or by starting interpreters."""

    def prepare(self) -> None:
        """Return once a job can start at once, or the supervisor has gone."""

    def start(self, order: AnyDict) -> JobProcess: ...

    def wait(self, loop: Loop, timeout: float, on_terminate: Callable[[], None]) -> None:
        """Run the loop once, for no longer than until a process of the job's has ended."""

    def close(self) -> None: ...
