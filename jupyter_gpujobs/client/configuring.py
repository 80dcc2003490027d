"""Changing how a sweep's jobs run, after its launch."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ..cluster.address import check_options
from ..errors import UsageTypeError, UsageValueError
from ..gpus.devices import choose, devices_event
from ..model.view import SweepView
from ..shipping.manifest import Manifest
from ..store import control, events, options
from ..store.options import Spelling, keyword
from ..store.records import AnyDict, Status
from ..wording import suggestion
from . import submitting


def configure(
    view: SweepView,
    given: Mapping[str, Any],
    now: bool,
    spell: Spelling = keyword,
    cache: submitting.PayloadCache | None = None,
) -> None:
    for name in (name for name in given if name not in options.CONFIGURABLE):
        raise UsageTypeError(
            f"configure() changes {', '.join(options.CONFIGURABLE)}, but not {name}."
            f"{suggestion(name, options.CONFIGURABLE)}"
        )
    checked, state = options.check(given, spell), view.refresh(0)
    changes = {name: getattr(checked, name) for name in given}
    if changes.keys() & {"gpu_ids", "jobs_per_gpu"} and state.spec.card_slots:
        changes["card_slots"] = {}
    spec = dataclasses.replace(state.spec, **changes)
    records: list[events.Event] = [events.Configure(changes, now)]
    if spec.cluster:
        check_options(spec, spell)
    elif changes.keys() & {"gpu_ids", "jobs_per_gpu", "gpu_memory"}:
        devices = choose(spec, _launch_environment(view), spell)
        if state.unfinished and any(
            state.devices[k].is_gpu != devices[0].is_gpu for k in state.slots
        ):
            raise UsageValueError(
                "A running sweep cannot move between the CPU and GPUs. Launch it again."
            )
        records.insert(0, devices_event(spec, devices))
    if "trials" in changes and not spec.search:
        raise UsageValueError(f"{spell('trials')} is for a search, and this sweep is none.")
    if spec.search and not (spec.trials or spec.budget):
        raise UsageValueError(f"A search needs {spell('trials')} or {spell('budget')}, to end.")
    if spec.search and changes.keys() & {"trials", "budget"}:  # its supervisor counts what is left
        submitting.check_inputs(view)
        cut_off = events.Retry([j.number for j in state.jobs if j.status is Status.CANCELLED])
        submitting.submit(view.reader, cache, [*records, cut_off, events.Expect(1)], {})
    else:
        control.send(view.reader, *records)


def set_slots(view: SweepView, key: str, count: int) -> None:
    """Give one device its own number of slots. With 0, it takes no more jobs."""
    state = view.refresh(0)
    changes: AnyDict = {"card_slots": state.spec.card_slots | {key: count}}
    devices = [state.devices[each] for each in state.slots]
    change = devices_event(dataclasses.replace(state.spec, **changes), devices)
    needed = state.spec.gpus_per_job if devices[0].is_gpu else 1
    if sum(map(bool, change.slots.values())) < needed:
        raise UsageValueError(
            "The sweep needs that device to go on. To start no more jobs, pause it."
        )
    if change.slots[key] < count and state.spec.jobs_per_gpu != "auto":
        why = "takes one process" if state.devices[key].exclusive else "has no room for gpu_memory"
        raise UsageValueError(f"{state.devices[key].label} {why}, so it cannot have another slot.")
    control.send(view.reader, change, events.Configure(changes))


def _launch_environment(view: SweepView) -> Mapping[str, str]:
    """So that an id means the card that the dashboard shows, in a terminal too."""
    with contextlib.suppress(FileNotFoundError):
        if view.state.unfinished:
            payload = view.reader.paths.payload(view.state.spec.payload)
            return Manifest.read(payload).inherited_env or os.environ
    return os.environ
