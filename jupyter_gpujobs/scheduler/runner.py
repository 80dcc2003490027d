"""What the supervisor needs from whatever runs its jobs: this host, or a cluster."""

from collections.abc import Collection, Sequence
from typing import Protocol

from ..store.records import Attempt, Device, Outcome, Plan, Record
from . import placement
from .placement import Wait


class Listener(Protocol):
    @property
    def kernels(self) -> Collection[int]:
        """The pids of the notebooks that the sweep belongs to."""

    def started(self, attempt: Attempt, devices: Sequence[Device]) -> None: ...

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        """Once for every attempt that was taken, started or not."""

    def record(self, record: Record) -> None: ...


class Runner(Protocol):
    def offer(self, attempt: Attempt) -> Wait | None:
        """Take the attempt, and return None, if there is room for it now."""

    def withdraw(self) -> None:
        """Nothing is waiting any more."""

    def stop(self, number: int, status: str, reason: str) -> None: ...

    def prune(self, number: int) -> None: ...

    def tick(self) -> None:
        """Called about twice a second."""

    def close(self) -> None: ...


def starting_devices(plan: Plan, devices: Sequence[Device]) -> Record:
    auto = plan.jobs_per_gpu == "auto"
    return devices_record(devices, [1 if auto else placement.slots(plan, d) for d in devices])


def devices_record(devices: Sequence[Device], slots: Sequence[int]) -> Record:
    return {
        "event": "devices",
        "devices": [vars(device) for device in devices],
        "slots": {device.key: count for device, count in zip(devices, slots, strict=True)},
    }
