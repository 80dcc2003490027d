"""Telling our jobs' use of a card from the kernel's, and from everybody else's.

A driver's list of processes may be right, have another namespace's pids, leave out processes, or show
one for all of them. So what counts in the end is memory that nothing of ours explains.
"""

from collections.abc import Mapping, Sequence

from .. import system
from ..store.records import Device
from .placement import Card, Lease
from .usage import SILENT, Usage

Kernels = Mapping[int, Mapping[str, int | None]]  # by pid: its cards, and its bytes there if known
_NOISE = 512 << 20  # bytes that an idle card may show
_SERVER = 100 << 20  # bytes; MPS's server holds less than any real context


def processes_of(usage: Usage) -> dict[int, int | None]:
    """The listed processes, unless one stands for them all, as under gVisor and MPS."""
    listed = usage.processes or {}
    return {pid: size for pid, size in listed.items() if pid != 1 and (size or _SERVER) >= _SERVER}


def held_by(ancestor: int, usage: Usage) -> int:
    sizes = processes_of(usage).items()
    return sum(size or 0 for pid, size in sizes if ancestor in system.lineage(pid))


def measure_card(
    device: Device, usage: Usage, slots: int, leases: Sequence[Lease], kernels: Kernels
) -> Card:
    key, used, processes = device.key, usage.used or 0, processes_of(usage)
    lineages = {pid: system.lineage(pid) for pid in processes}
    # A job that has ended since the reading holds nothing, and no longer has a lease to explain it.
    for pid in usage.alive:
        if (size := processes.get(pid)) and not lineages[pid]:
            used = max(0, used - size)
            del processes[pid], lineages[pid]
    here = [lease for lease in leases if key in lease.shares]
    holders = {lease.holder for lease in here}
    mine = [pid for pid in processes if holders.intersection(lineages[pid])]
    others = [pid for pid in processes if pid not in mine and pid not in kernels]
    unlisted = used - usage.graphics - sum(size or 0 for size in processes.values())
    is_complete = all(lineages.values()) and unlisted < _NOISE and bool(processes or not used)
    if not here or ((mine or is_complete) and all(processes[pid] for pid in mine)):
        foreign = max(0, used - sum(processes[pid] or 0 for pid in mine))
        unknown_jobs = 0
    else:  # go by what the card held before our jobs
        foreign = min(used, max(lease.foreign.get(key, 0) for lease in here))
        unknown_jobs = len(here) - len(mine)
    hidden = [
        held[key]
        for pid, held in kernels.items()
        if key in held and not (processes.get(pid) or is_complete)
    ]
    kernel = sum(processes.get(pid) or 0 for pid in kernels)
    kernel = min(foreign, kernel + sum(foreign if size is None else size for size in hidden))
    busy = len(others) > unknown_jobs + len(hidden) or foreign - kernel - usage.graphics >= _NOISE
    has_kernel = bool(kernel or kernels.keys() & processes.keys())
    problem = usage.problem if usage.problem != SILENT else ""
    how = (max(kernel, has_kernel), problem, usage.problem == SILENT)
    return Card(device, slots, busy, foreign, used - foreign, *how)
