"""Choosing the devices that a sweep runs on."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from ..errors import UsageValueError
from ..store import events
from ..store.options import VISIBLE_DEVICES, LaunchSpec, Spelling, keyword
from ..store.records import Device
from ..wording import gigabytes
from . import nvidia, placement
from .vendors import VENDORS

CPU = Device(None, "cpu", "", "CPU")


def choose(
    spec: LaunchSpec, environ: Mapping[str, str] = os.environ, spell: Spelling | None = None
) -> list[Device]:
    """The devices that a sweep runs on, as that environment has them. Raises if too few will do."""
    spell = spell or spec.spell
    devices = discover(spec.gpu_ids, environ, spell)
    if not devices[0].is_gpu:
        return devices
    if spec.gpus_per_job > len(devices):
        advice = "Lower it." if spec.cluster else f"Lower it, or add to {spell('gpu_ids')}."
        raise UsageValueError(
            f"{spell('gpus_per_job')} is {spec.gpus_per_job}, but the sweep has only {len(devices)} "
            f"GPU(s). {advice}"
        )
    if spec.gpus_per_job > 1 and any(device.key.startswith("MIG-") for device in devices):
        raise UsageValueError(
            f"{spell('gpus_per_job')} is {spec.gpus_per_job}, but a process can use only one MIG "
            f"instance. Leave it out, or choose whole cards with {spell('gpu_ids')}."
        )
    uniform = dataclasses.replace(spec, card_slots={})
    large_enough = [device for device in devices if placement.slots(uniform, device)]
    if len(large_enough) < spec.gpus_per_job:
        sizes = ", ".join(f"{d.label} has {gigabytes(d.memory)}" for d in devices if d.memory)
        raise UsageValueError(
            f"{spell('gpu_memory')} asks for {gigabytes(spec.gpu_memory or 0)} on "
            f"{spec.gpus_per_job} card(s), but {sizes}. Ask for less."
        )
    return large_enough


def devices_event(spec: LaunchSpec, devices: Sequence[Device]) -> events.Devices:
    """The record that a sweep starts on these devices. "auto" begins with one job on each."""
    slots = {device.key: placement.slots(spec, device) for device in devices}
    if spec.jobs_per_gpu == "auto":
        slots = {key: min(1, count) for key, count in slots.items()}
    return events.Devices(list(devices), slots)


def discover(
    gpu_ids: Sequence[int] | None = None,
    environ: Mapping[str, str] = os.environ,
    spell: Spelling = keyword,
) -> list[Device]:
    """The cards that were asked for, or all that are visible, or else the CPU."""
    found = (vendor.cards(gpu_ids, environ) for vendor in VENDORS.values())
    visible = next(filter(None, found), None) or nvidia.on_trust(gpu_ids, environ)
    if gpu_ids is None:
        return visible or [CPU]
    by_id = {device.id: device for device in visible}
    if missing := [each for each in gpu_ids if each not in by_id]:
        there = ", ".join(f"{device.id} ({device.name})" for device in visible)
        option = spell("gpu_ids")
        advice = f"Choose from {there}." if there else f"Leave {option} out to run on the CPU."
        if masks := [f"{name}={environ[name]!r}" for name in VISIBLE_DEVICES if name in environ]:
            advice += f" Ids are positions in {' and '.join(masks)}."
        raise UsageValueError(f"{option}: there is no GPU {missing[0]}. {advice}")
    return [by_id[each] for each in gpu_ids]


def faults(devices: Sequence[Device]) -> list[str]:
    """A sentence on each card that could have been among these."""
    makers = [VENDORS[devices[0].vendor]] if devices[0].is_gpu else VENDORS.values()
    return [fault for each in makers for fault in each.faults(os.environ)]
