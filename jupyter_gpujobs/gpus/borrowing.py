"""Leasing cards for something that is no sweep's job, in turn with the sweeps."""

import os
import time
from collections.abc import Callable, Sequence

from ..store.records import Device
from . import driver, placement, vendors
from .leases import LeaseFile, LeaseTable
from .occupancy import measure_card
from .placement import Claim, SlotRequest

Loan = tuple[list[Device], LeaseFile | None]  # the CPU takes no lease


def borrow(
    request: SlotRequest, name: str, devices: Sequence[Device], say: Callable[[str], object]
) -> Loan:
    """Wait for room among these devices, saying why. The caller releases the lease."""
    if not devices[0].is_gpu:
        return list(devices), None
    table, claim, said = LeaseTable(), None, ""
    kernels = {os.getpid(): driver.held_here()}
    try:
        while True:
            usages = vendors.usages(devices, 2)
            with table.locked() as (leases, claims):
                slots = (placement.slots(request.spec, each) for each in devices)
                cards = [
                    measure_card(each, usages[each.key], count, leases, kernels)
                    for each, count in zip(devices, slots, strict=True)
                ]
                if isinstance(chosen := placement.place(request, cards, leases, claims), list):
                    lease = placement.make_lease(request, name, chosen, os.getpid())
                    return [card.device for card in chosen], table.add(lease)
                if chosen.cards and not claim:
                    claim = table.add(Claim(request.sweep, name, chosen.cards, request.since))
            if chosen.reason != said:
                say(said := chosen.reason)
            time.sleep(0.1)
    finally:
        if claim:
            claim.release()
