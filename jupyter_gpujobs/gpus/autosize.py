"""`jobs_per_gpu="auto"`: measuring what a job takes, and working out how many fit."""

import contextlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import system
from .placement import Card

SETTLE = 2.0  # seconds for which a job's GPU memory must hold steady before it is believed
_HEADROOM = 1.05
_GROWTH = 1.02


@dataclass(frozen=True)
class Sample:
    gpu_memory: int  # on each of its cards
    host_memory: int
    cpu_seconds: float


@dataclass
class _JobUsage:
    peak: int = 0
    steady_since: float = 0.0
    cpu: deque[tuple[float, float]] = field(default_factory=deque)


class Sizer:
    """Works out the number of slots from samples of the jobs. It measures nothing itself."""

    def __init__(self) -> None:
        self.settled = False
        self._gpu_memory = self._host_memory = 0
        self._cores = 0.0
        self._jobs: dict[int, _JobUsage] = {}
        self._ceilings: dict[str, int] = {}

    def observe(self, number: int, sample: Sample, now: float) -> None:
        job = self._jobs.setdefault(number, _JobUsage())
        self._gpu_memory = max(self._gpu_memory, sample.gpu_memory)
        self._host_memory = max(self._host_memory, sample.host_memory)
        if sample.gpu_memory > job.peak * _GROWTH:
            job.peak, job.steady_since = sample.gpu_memory, now
            job.cpu.clear()  # imports and data loading say little about training
        job.cpu.append((now, sample.cpu_seconds))
        while len(job.cpu) > 2 and job.cpu[1][0] <= now - SETTLE:
            job.cpu.popleft()
        if job.peak and now - job.steady_since >= SETTLE:
            self._settle(job)

    def ended(self, number: int, succeeded: bool) -> None:
        job = self._jobs.pop(number, None)
        if job and job.peak and succeeded and not self.settled:
            self._settle(job)

    def back_off(self, key: str, jobs_on_card: int) -> None:
        self._ceilings[key] = max(1, min(jobs_on_card - 1, self._ceilings.get(key, jobs_on_card)))

    def slots(
        self, cards: Sequence[Card], gpus_per_job: int, host_memory: float, cores: int
    ) -> list[int]:
        """How many jobs each card can take, up to `card.slots`, if all may use `host_memory`."""
        if not self.settled:
            return [min(1, card.slots) for card in cards]
        by_host = min(
            host_memory / max(1, self._host_memory * _HEADROOM), cores / max(self._cores, 1e-3)
        )
        per_card = int(by_host * _HEADROOM * gpus_per_job / len(cards))
        slots = []
        for card in cards:
            by_gpu = ((card.device.memory or 0) - card.foreign) / (self._gpu_memory * _HEADROOM)
            ceiling = self._ceilings.get(card.device.key, card.slots)
            slots.append(min(card.slots, max(1, min(per_card, int(by_gpu), ceiling))))
        return slots

    def _settle(self, job: _JobUsage) -> None:
        (start, before), (end, after) = job.cpu[0], job.cpu[-1]
        self._cores = max(self._cores, (after - before) / (end - start) if end > start else 1.0)
        self.settled = True


def measure(keeper: int, gpu_memory: int) -> Sample:
    import psutil

    host_memory, cpu_seconds = 0, 0.0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(keeper).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory, times = process.memory_info(), process.cpu_times()
                host_memory += memory.rss - getattr(memory, "shared", 0)
                cpu_seconds += sum(times[:4])
    return Sample(gpu_memory, host_memory, cpu_seconds)


def host_memory_for_jobs(samples: Sequence[Sample]) -> float:
    import psutil

    room = psutil.virtual_memory().available + sum(sample.host_memory for sample in samples)
    return 0.9 * min(room, system.host_memory_limit())
