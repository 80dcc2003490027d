"""Changing how a sweep's jobs run, after its launch."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ..cluster.address import check_options
from ..gpus.devices import choose, devices_event
from ..model.view import SweepView
from ..shipping.manifest import Manifest
from ..store import control, events, options
from ..wording import suggestion


def configure(view: SweepView, given: Mapping[str, Any], now: bool) -> None:
    for name in (name for name in given if name not in options.CONFIGURABLE):
        raise TypeError(
            f"configure() changes {', '.join(options.CONFIGURABLE)}, but not {name}."
            f"{suggestion(name, options.CONFIGURABLE)}"
        )
    checked, state = options.check(given), view.refresh(0)
    changes = {name: getattr(checked, name) for name in given}
    plan = dataclasses.replace(state.plan, **changes)
    records: list[events.Event] = [events.Configure(changes, now)]
    if plan.cluster:
        check_options(plan)
    elif changes.keys() & {"gpu_ids", "jobs_per_gpu", "gpu_memory"}:
        devices = choose(plan, _launch_environment(view))
        if state.unfinished and any(
            state.devices[k].is_gpu != devices[0].is_gpu for k in state.slots
        ):
            raise ValueError(
                "A running sweep cannot move between the CPU and GPUs. Launch it again."
            )
        records.insert(0, devices_event(plan, devices))
    control.send(view.reader, *records)


def _launch_environment(view: SweepView) -> Mapping[str, str]:
    """So that an id means the card that the dashboard shows, in a terminal too."""
    with contextlib.suppress(FileNotFoundError):
        if view.state.unfinished:
            payload = view.reader.paths.payload(view.state.plan.payload)
            return Manifest.read(payload).inherited_env or os.environ
    return os.environ
