"""`jobs_per_gpu="auto"`: measuring what a job takes, and working out how many fit."""

import contextlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import system
from ..store.layout import JobPaths
from .placement import Card
from .usage import Usage

# Seconds for which a job's memory must hold steady before it is believed: once it is seen to be
# training, and otherwise, since a job that is loading its data looks like a small one.
SETTLE, SETTLE_UNSURE = 2.0, 30.0
_LARGE = 2 << 30  # bytes; more than a context and a small model that wait for their data
_FULL = 0.98
_HEADROOM = 1.05
_GROWTH = 1.02


@dataclass(frozen=True)
class Sample:
    gpu_memory: int  # on each of its cards
    host_memory: int
    cpu_seconds: float
    is_computing: bool = True  # unless the driver says that its cards are idle
    has_metrics: bool = False


@dataclass
class _JobUsage:
    peak: int = 0
    host_peak: int = 0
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
        if sample.gpu_memory > job.peak * _GROWTH or sample.host_memory > job.host_peak * _GROWTH:
            job.peak, job.steady_since = max(job.peak, sample.gpu_memory), now
            job.host_peak = max(job.host_peak, sample.host_memory)
            job.cpu.clear()  # imports and data loading say little about training
        job.cpu.append((now, sample.cpu_seconds))
        while len(job.cpu) > 2 and job.cpu[1][0] <= now - SETTLE:
            job.cpu.popleft()
        needed = SETTLE if sample.has_metrics or job.peak >= _LARGE else SETTLE_UNSURE
        if job.peak and sample.is_computing and now - job.steady_since >= needed:
            self._settle(job)

    def ended(self, number: int, succeeded: bool) -> None:
        job = self._jobs.pop(number, None)
        if job and job.peak and succeeded and not self.settled:
            self._settle(job)

    def back_off(self, key: str, jobs_on_card: int) -> None:
        self._ceilings[key] = max(1, min(jobs_on_card - 1, self._ceilings.get(key, jobs_on_card)))

    def watch_card(self, key: str, usage: Usage, jobs_on_card: int) -> None:
        """Back off from a full card. Windows and WSL2 raise no error, but crawl on in host memory."""
        if jobs_on_card > 1 and usage.total and (usage.used or 0) >= usage.total * _FULL:
            self.back_off(key, jobs_on_card)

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


def measure(
    keeper: int, gpu_memory: int, utilisations: Sequence[int | None], paths: JobPaths
) -> Sample:
    import psutil

    host_memory, cpu_seconds = 0, 0.0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(keeper).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory, times = process.memory_info(), process.cpu_times()
                host_memory += memory.rss - getattr(memory, "shared", 0)
                cpu_seconds += sum(times[:4])
    has_metrics = paths.reports.exists() or paths.emitted.exists()
    return Sample(gpu_memory, host_memory, cpu_seconds, set(utilisations) != {0}, has_metrics)


def host_memory_for_jobs(samples: Sequence[Sample]) -> float:
    import psutil

    left = min(psutil.virtual_memory().available, system.host_memory_left())
    return 0.9 * (left + sum(sample.host_memory for sample in samples))
