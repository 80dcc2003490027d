"""A card per device: its memory and utilisation, its share of the sweep, and its running jobs."""

import math
import time
from collections import Counter

from ...gpus import nvml
from ...model import time_left
from ...store.records import Device, JobState, Status, from_record
from ...wording import span
from . import markup
from .snapshot import Snapshot
from .widgets import Widgets

_USAGE_AGE = 2.0  # seconds; NVML itself averages over about one
_CARDS = 64
_BARS = 32  # per card
_EMPTY_SLOTS = 4  # drawn per card, so that the page does not jump between one job and the next


class Cards:
    def __init__(self, ui: Widgets, snapshot: Snapshot) -> None:
        self._ui, self._snapshot = ui, snapshot
        self._usage: dict[str, nvml.Usage] = {}
        self._asked = -math.inf
        self.widget = ui.html()

    def draw(self) -> None:
        snapshot, state = self._snapshot, self._snapshot.state
        running: dict[str, list[JobState]] = {key: [] for key in state.slots}
        for job in snapshot.running:
            for key in job.devices:
                running.setdefault(key, []).append(job)
        if snapshot.done:  # a cluster's devices may have gone
            running |= {key: [] for key in snapshot.stats.ended_on}
        if snapshot.urgent or time.monotonic() - self._asked > _USAGE_AGE:
            local = [] if state.plan.cluster or snapshot.done else list(running)[:_CARDS]
            self._usage = nvml.usages([state.devices[key] for key in local], patience=0.2)
            self._asked = time.monotonic()
        cards = [self._card(state.devices[key], running[key]) for key in list(running)[:_CARDS]]
        columns = math.ceil(len(cards) / math.ceil(len(cards) / 4)) if cards else 1
        grid = f'<div class="gj-cards" style="--gj-columns:{columns}">{"".join(cards)}</div>'
        if len(running) > _CARDS:
            grid += f'<p class="gj-faint">and {len(running) - _CARDS} more devices</p>'
        self._ui.fill(self.widget, grid if cards else "")

    def _card(self, device: Device, jobs: list[JobState]) -> str:
        snapshot = self._snapshot
        name = markup.text(
            device.name.removeprefix("NVIDIA ") if device.detected else "not detected"
        )
        parts = [
            f'<div class="gj-device"><b>{markup.text(device.label)}</b>'
            f"<span>{name if name != device.label else ''}</span></div>"
        ]
        if device.key in snapshot.state.aside and not snapshot.done:
            parts.append('<div class="gj-faint">Set aside for now</div>')
        if device.is_gpu and not snapshot.done:  # after the end, figures would go stale
            parts.append(self._meters(device))
        parts.append(self._share(device, jobs))
        parts += map(self._job, jobs[:_BARS])
        if len(jobs) > _BARS:
            parts.append(f'<div class="gj-faint">and {len(jobs) - _BARS} more running</div>')
        if not snapshot.done:
            free = min(snapshot.state.slots.get(device.key, 0), _EMPTY_SLOTS) - len(jobs)
            parts += ['<div class="gj-slot gj-free">no job</div>'] * free
        return f'<div class="gj-card">{"".join(parts)}</div>'

    def _meters(self, device: Device) -> str:
        state = self._snapshot.state
        if state.plan.cluster:
            usage = from_record(nvml.Usage, state.usage.get(device.key, {}))
        else:
            usage = self._usage.get(device.key, nvml.Usage())
        memory, full = "unknown", 0.0
        if usage.used is not None and usage.total:
            memory = f"{usage.used / 2**30:.1f} / {usage.total / 2**30:.0f} GB"
            full = usage.used / usage.total
        busy = "unknown" if usage.utilisation is None else f"{usage.utilisation}%"
        return _meter("Memory", memory, [("full" if full > 0.92 else "level", full)]) + _meter(
            "Utilisation", busy, [("level", (usage.utilisation or 0) / 100)]
        )

    def _share(self, device: Device, jobs: list[JobState]) -> str:
        """A bar of this card's jobs, assuming that it will take its slots' share of those queued."""
        snapshot, slots = self._snapshot, self._snapshot.state.slots
        ended = snapshot.stats.ended_on.get(device.key, Counter())
        places = snapshot.counts[Status.QUEUED] * snapshot.state.plan.gpus_per_job
        to_come = places * slots.get(device.key, 0) / (sum(slots.values()) or 1)
        whole = (ended.total() + len(jobs) + to_come) or 1
        parts = [(str(status), ended[status] / whole) for status in markup.ORDER]
        parts.append(("running", sum(snapshot.fraction(job) or 0 for job in jobs) / whole))
        words = f"{ended[Status.DONE]:,} done"
        if failed := ended[Status.FAILED] + ended[Status.TIMED_OUT]:
            words += f", {failed:,} failed"
        return _meter("Jobs", words, parts)

    def _job(self, job: JobState) -> str:
        snapshot = self._snapshot
        metrics, (done, fraction) = snapshot.running[job]
        if (left := time_left.of_job(snapshot.view, snapshot.stats, job)) is not None:
            when = f"{span(max(1, left))} left"
        else:
            count = "" if done is None or fraction is not None else f"{done:,.0f} in "
            when = count + span(snapshot.view.duration(job) or 0)
        bar = markup.bar([("unknown", 1) if fraction is None else ("running", fraction)])
        return (
            f'<div class="gj-slot" data-job="{job.index}">'
            f"<div><b>#{job.index}</b> {markup.config(job, snapshot.keys[:6])}</div>"
            f'<div class="gj-running-bar">{bar}<span>{when}</span></div>'
            f"<div>{markup.metrics(metrics, 4)}</div></div>"
        )


def _meter(label: str, value: str, parts: list[tuple[str, float]]) -> str:
    return (
        f'<div class="gj-meter"><div class="gj-split"><i>{label}</i> <span>{value}</span></div>'
        f"{markup.bar(parts)}</div>"
    )
