"""Launching under the name of a stored sweep."""

import os
import time
from collections import Counter

from ..shipping.config_values import refers_to_function
from ..shipping.packing import Shipment
from ..store import events
from ..store.control import Ownership
from ..store.layout import SweepPaths, explained_writes
from ..store.records import UNFINISHED, Status
from ..store.state import SweepState

_MAX_NAMED = 8


def changes(state: SweepState, shipment: Shipment, base_seed: int | None) -> list[str]:
    """The names of what differs from the stored sweep. Names that only one side has do not count."""
    now = shipment.whole_fingerprint
    changed = [name for name in now if state.fingerprint.get(name, now[name]) != now[name]]
    if "the function" in changed and state.title in changed:
        changed.remove("the function")
    if base_seed is not None and state.title and base_seed != state.plan.base_seed:
        changed.append("base_seed")
    return changed


def changed_error(name: str, changed: list[str], running: bool) -> ValueError:
    listed = ", ".join(changed[:_MAX_NAMED]) + (" and more" if len(changed) > _MAX_NAMED else "")
    advice = (
        'Pass if_changed="keep" to keep its finished results and run the rest with the new code, '
        'if_changed="rerun" to set them aside and run everything, or another name.'
    )
    if running:
        advice = f"It is still running: wait for it, or attach({name!r}).cancel(). Then: {advice}"
    return ValueError(
        f"Since the sweep {name!r} was launched, this has changed: {listed}. {advice}"
    )


def set_aside(ownership: Ownership) -> None:
    """Rename the stored sweep, which stays whole. Handles on it follow."""
    reader = ownership.reader
    name = f"{reader.state.name} (until {time.strftime('%Y-%m-%d %H:%M:%S')})"
    while SweepPaths.named(name).folder.exists():
        name += "'"
    ownership.append([events.Rename(name)])
    with explained_writes(reader.paths.folder):
        os.rename(reader.paths.folder, SweepPaths.named(name).folder)


def identities(shipment: Shipment) -> list[tuple[str, int]]:
    """Each config's key, and how many equal configs come before it."""
    seen: Counter[str] = Counter()
    found = []
    for key, _ in shipment.jobs:
        found.append((key, seen[key]))
        seen[key] += 1
    return found


def joining_records(state: SweepState, shipment: Shipment) -> list[events.Event]:
    """What a running sweep needs so that it covers this launch's configs too."""
    current = {(job.key, job.occurrence): job for job in state.jobs}
    wanted = identities(shipment)
    missing = [job for job, each in zip(shipment.jobs, wanted, strict=True) if each not in current]
    if any(refers_to_function(config) for _, config in missing):
        raise ValueError(
            f"The sweep {state.name!r} is still running, and the new configs hold objects that the "
            "function uses too, so they cannot join it. Wait for it, or cancel it, and launch again."
        )
    ended = [current[each] for each in wanted if each in current]
    again = [job.number for job in ended if job.status not in (*UNFINISHED, Status.DONE)]
    return [events.Add(missing, shipment.config_fingerprint), events.Retry(again)]
