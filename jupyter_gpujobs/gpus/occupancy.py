"""Telling our jobs' use of a card from everybody else's."""

from collections.abc import Collection, Sequence

from .. import system
from ..store.records import Device
from .placement import Card, Lease


def measure_card(
    device: Device, slots: int, leases: Sequence[Lease], kernels: Collection[int]
) -> Card:
    """Split a card's use between our jobs and others. `kernels` make only an exclusive card busy."""
    from . import nvml  # a sweep on the CPU need not wait for this import

    key, usage = device.key, nvml.usage(device)
    kernels = () if device.exclusive else kernels
    here = [lease for lease in leases if key in lease.shares]
    holders = {lease.holder for lease in here}
    processes, used = usage.processes or {}, usage.used or 0
    lineages = {pid: system.lineage(pid) for pid in processes}
    mine = [pid for pid in processes if holders.intersection(lineages[pid])]
    others = [pid for pid in processes if pid not in mine and pid not in kernels]
    identified = usage.processes is not None and (mine or all(lineages.values()))
    if not here or (identified and all(processes[pid] for pid in mine)):
        ours = sum(processes[pid] or 0 for pid in mine)
        return Card(device, slots, bool(others), max(0, used - ours), ours)
    # In a container NVML's pids may be the host's. Then go by what the card held before our jobs.
    foreign = min(used, max(lease.foreign.get(key, 0) for lease in here))
    return Card(device, slots, len(others) > len(here), foreign, used - foreign)
