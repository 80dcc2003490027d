"""The dashboard's banners: sentences that tell what holds a sweep up, or is unusual about it."""

from pathlib import Path

from ..store.layout import SweepPaths
from ..store.records import Status
from ..store.reports import SOURCES
from ..wording import gigabytes, listed, plural
from . import provenance
from .stats import SweepStats
from .view import SweepView

_MOST_SUGGESTED = 8


def current(view: SweepView, stats: SweepStats, most: int | None = 8) -> list[tuple[str, str]]:
    """Pairs of a level ("error", "warning" or "info") and a sentence, with `most` sweep notices."""
    state, found = view.state, []
    if view.reader.deleted:
        found.append(("warning", "This sweep was deleted, with its results and logs."))
    elif stats.interruption:
        found.append(("warning", stats.interruption))
    if state.unfinished and state.paused:
        found.append(("warning", "Paused: running jobs go on, and no more start."))
    elif view.counts()[Status.QUEUED] and state.waiting:
        other = state.behind["name"] if state.behind else ""
        behind = "" if other in state.waiting else f" It is queued behind {other}."
        origin = (
            provenance.notebook_of(SweepPaths(Path(state.behind["folder"]))) if state.behind else ""
        )
        is_foreign = origin not in ("", provenance.notebook_of(view.reader.paths))
        found.append(("warning", state.waiting + behind + f" That is from {origin}." * is_foreign))
    told = view.notices()
    found += [("warning", text) for text in told[:most]]
    if most and len(told) > most:
        found.append(
            ("warning", f"{state.spec.variable or 'sweep'}.notices has {len(told) - most:,} more.")
        )
    if stats.sources:
        found.append(("info", f"Metrics were taken from {_origins(stats.sources)}."))
    devices = [state.devices[key] for key in state.slots]
    if devices and not any(device.is_gpu for device in devices):
        found.append(("info", "No GPU is available, so jobs run on the CPU."))
    if stats.unused_cards:
        found.append(("info", f"{plural(stats.unused_cards, 'job')} did not use the GPU given."))
    if not state.unfinished and (room := _unused_room(view, stats)):
        found.append(("info", room))
    if state.kept:
        found.append(("info", f"Resumed: {state.kept:,} kept from an earlier run."))
    if not state.spec.study and (left_out := state.left_out()):
        text = f"Not shown: {plural(left_out, 'result')} of configs that only earlier launches had."
        found.append(("info", text))
    if view.mixes_code:
        found.append(("info", f"Not every job ran the latest code, version {state.code_version}."))
    if state.detached and state.unfinished:
        found.append(("info", "Detached: it goes on after this kernel ends."))
    return found


def _origins(sources: dict[str, dict[str, None]]) -> str:
    return " and ".join(f"{SOURCES.get(k, k)} ({listed(names)})" for k, names in sources.items())


def _unused_room(view: SweepView, stats: SweepStats) -> str:
    """Says so if jobs queued for cards that several would have fitted on."""
    state, peak = view.state, stats.peak_gpu_memory
    sizes = [
        state.devices[key].memory or 0 for key in state.slots if not state.devices[key].exclusive
    ]
    if (
        not (peak and sizes)
        or state.spec.jobs_per_gpu == "auto"
        or len(view.jobs) <= state.total_slots
    ):
        return ""
    fit = min(_MOST_SUGGESTED, int(min(sizes) * 0.9 / peak))
    if fit < 2 * max(state.slots.values()):
        return ""
    option = f"--jobs-per-gpu {fit}" if state.spec.variable else f"jobs_per_gpu={fit}"
    return (
        f"A job took at most {gigabytes(peak)}, so {fit} would have fitted on a card: try {option}."
    )
