"""The part for the devices: their memory and utilisation, and whose jobs are on them."""

import math
import os
import time
from collections import Counter, defaultdict
from pathlib import Path

from ..gpus import leases, vendors
from ..gpus.usage import Usage
from ..model import provenance
from ..store.layout import SweepPaths
from ..store.records import AnyDict, Device, Status, from_record
from ..wording import one_line
from .header import ORDER
from .snapshot import SweepSnapshot

_USAGE_AGE = 2.0  # seconds; NVML itself averages over about one
_CARDS = 64


class Cards:
    def __init__(self, snapshot: SweepSnapshot) -> None:
        self._snapshot = snapshot
        self._usage: dict[str, Usage] = {}
        self._others: dict[str, list[str]] = {}
        self._asked = -math.inf

    def part(self) -> AnyDict:
        snapshot, state = self._snapshot, self._snapshot.state
        running: dict[str, list[int]] = {key: [] for key in state.slots}
        for job in snapshot.running:
            for key in job.devices:
                running.setdefault(key, []).append(snapshot.position(job))
        if snapshot.done:  # a cluster's devices may have gone
            running |= {key: [] for key in snapshot.stats.ended_on}
        devices = [state.devices[key] for key in list(running)[:_CARDS]]
        if state.spec.cluster:
            self._usage = {k: from_record(Usage, each) for k, each in state.usage.items()}
        elif not snapshot.done and time.monotonic() - self._asked > _USAGE_AGE:
            self._usage, self._others = vendors.usages(devices, patience=0.2), self._other_sweeps()
            self._asked = time.monotonic()
        cards = [self._card(device, running[device.key]) for device in devices]
        return {"cards": cards, "others": len(running) - len(cards)}

    def _card(self, device: Device, jobs: list[int]) -> AnyDict:
        snapshot, state, key = self._snapshot, self._snapshot.state, device.key
        name = device.name.removeprefix("NVIDIA ") if device.detected else "not detected"
        ended = snapshot.stats.ended_on.get(key, Counter())
        places = snapshot.counts[Status.QUEUED] * state.spec.gpus_per_job
        usage, slots = self._usage.get(key, Usage()), state.slots.get(key, 0)
        is_live = not snapshot.done  # after the end, figures would go stale
        return {
            "key": key,
            "label": one_line(device.label),
            "name": "" if name == device.label else one_line(name),
            "slots": slots,
            "adjustable": is_live and key in state.slots,
            "auto": state.spec.jobs_per_gpu == "auto",
            "trouble": is_live
            and (state.aside.get(key) or (usage.problem and f"It {usage.problem}.")),
            "usage": is_live and device.is_gpu and [usage.used, usage.total, usage.utilisation],
            "ended": [[status, ended[status]] for status in ORDER if ended[status]],
            "toCome": round(places * slots / (sum(state.slots.values()) or 1), 1),
            "jobs": jobs,
            "others": self._others.get(key, []) if is_live else [],
        }

    def _other_sweeps(self) -> dict[str, list[str]]:
        """By card, a line for each job there that is not among these."""
        view, found = self._snapshot.view, defaultdict[str, list[str]](list)
        here = provenance.notebook_of(view.reader.paths)
        for lease in sorted(leases.peek(), key=lambda lease: lease.name):
            if os.path.realpath(lease.sweep) != os.path.realpath(view.reader.paths.folder):
                origin = provenance.notebook_of(SweepPaths(Path(lease.sweep)))
                words = lease.name if origin in ("", here) else f"{origin}: {lease.name}"
                for key in lease.shares:
                    found[key].append(one_line(words))
        with view.reader.lock:
            unseen = view.state.running.keys() - view.running()
        for key in (key for job in unseen for key in job.devices):
            found[key].append("another launch of this sweep")
        return found
