"""Which cards there are, and which of them CUDA_VISIBLE_DEVICES and `gpu_ids` mean."""

import ctypes
import dataclasses
import os
import re
import subprocess
import uuid
from collections.abc import Sequence
from typing import Any

from .. import system
from ..store.records import Device, Plan
from . import nvml, placement

CPU = Device(None, "cpu", "", "CPU")
_EXCLUSIVE_MODES = (1, 3)


def parse_visible(value: str) -> list[str]:
    """As the driver does: the list ends at a bad entry or a change of kind; a repeat empties it."""
    entries: list[str] = []
    for text in value.split(","):
        number = re.match(r"\s*\+?([0-9]+)", text)
        entry = str(int(number[1])) if number else text.strip()
        if not (number or entry.startswith(("GPU-", "MIG-"))):
            break
        if entries and entries[0].isdigit() != entry.isdigit():
            break
        if entry in entries:
            return []
        entries.append(entry)
    return entries


def choose(plan: Plan) -> list[Device]:
    """The devices that a sweep runs on, as this process sees them."""
    devices = discover(plan.gpu_ids)
    if devices[0].id is None:
        return devices
    if plan.gpus_per_job > len(devices):
        raise ValueError(
            f"gpus_per_job is {plan.gpus_per_job}, but the sweep has only {len(devices)} GPU(s). "
            "Lower it, or add to gpu_ids."
        )
    large_enough = [device for device in devices if placement.slots(plan, device)]
    if len(large_enough) < plan.gpus_per_job:
        sizes = ", ".join(f"{d.label} has {d.memory / 2**30:.3g} GB" for d in devices if d.memory)
        raise ValueError(
            f"gpu_memory asks for {(plan.gpu_memory or 0) / 2**30:.3g} GB on {plan.gpus_per_job} "
            f"card(s), but {sizes}. Ask for less."
        )
    return large_enough


def discover(gpu_ids: Sequence[int] | None = None) -> list[Device]:
    """Those asked for, or all that are visible, or else the CPU."""
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    entries = None if inherited is None else parse_visible(inherited)
    if nvml.ask("Count") is not None:
        visible = _all_cards() if entries is None else _resolve(entries)
    elif entries is None:
        visible = [_on_trust(each, str(each), bus_order=True) for each in gpu_ids or []]
    else:
        visible = [_on_trust(position, entry) for position, entry in enumerate(entries)]
    if gpu_ids is None:
        return visible or [CPU]
    by_id = {device.id: device for device in visible}
    if missing := [each for each in gpu_ids if each not in by_id]:
        there = ", ".join(f"{device.id} ({device.name})" for device in visible)
        advice = f"Choose from {there}." if there else "Leave gpu_ids out to run on the CPU."
        if inherited is not None:
            advice += f" Ids are positions in CUDA_VISIBLE_DEVICES={inherited!r}."
        raise ValueError(f"gpu_ids: there is no GPU {missing[0]}. {advice}")
    return [by_id[each] for each in gpu_ids]


def _on_trust(position: int, entry: str, bus_order: bool = False) -> Device:
    return Device(position, entry, entry, "not detected", detected=False, bus_order=bus_order)


def _describe(handle: Any, position: int, entry: str, bus_order: bool = False) -> Device:
    return Device(
        position,
        nvml.ask("UUID", handle) or entry,
        entry,
        nvml.ask("Name", handle) or "unknown",
        nvml.memory(handle)[1],
        exclusive=nvml.ask("ComputeMode", handle) in _EXCLUSIVE_MODES,
        bus_order=bus_order,
    )


def _handles() -> dict[int, Any]:
    """By nvidia-smi's number. A card that we may not use has none, and CUDA skips it too."""
    handles = {index: nvml.ask("HandleByIndex", index) for index in range(nvml.ask("Count"))}
    return {index: handle for index, handle in handles.items() if handle is not None}


def _mig_instances(handle: Any) -> list[Any]:
    if not (nvml.ask("MigMode", handle) or [0])[0]:
        return []
    slots = range(nvml.ask("MaxMigDeviceCount", handle) or 0)
    return list(filter(None, (nvml.ask("MigDeviceHandleByIndex", handle, each) for each in slots)))


def _all_cards() -> list[Device]:
    handles = _handles()
    if any(map(_mig_instances, handles.values())):  # an instance has no number, only a UUID
        parts = [part for each in handles.values() for part in _mig_instances(each) or [each]]
        return [_describe(part, at, nvml.ask("UUID", part)) for at, part in enumerate(parts)]
    return [
        _describe(handle, index, str(ordinal), bus_order=True)
        for ordinal, (index, handle) in enumerate(handles.items())
    ]


def _resolve(entries: list[str]) -> list[Device]:
    handles = list(_handles().values())
    cards = [_describe(handle, 0, "") for handle in handles]
    alike = len({(card.name, card.memory) for card in cards}) <= 1
    in_bus_order = alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    has_mig = any(map(_mig_instances, handles))
    by_driver = None
    if entries and entries[0].isdigit() and (has_mig or not in_bus_order):
        by_driver = _ask_driver(",".join(entries))
    found = []
    for position, entry in enumerate(entries):
        if entry.startswith("MIG-"):
            keys = [entry] if nvml.ask("HandleByUUID", entry) else _ask_driver(entry) or [entry]
        elif entry.startswith("GPU-"):
            keys = [card.key for card in cards if card.key.startswith(entry)]
        elif by_driver is not None:
            keys = by_driver[position : position + 1]
        else:
            keys = [card.key if in_bus_order else entry for card in cards[int(entry) :][:1]]
        if len(keys) != 1:
            break
        handle = nvml.ask("HandleByUUID", keys[0])
        handle = handle or nvml.ask("HandleByUUID", keys[0].replace("GPU-", "MIG-"))
        unknown = dataclasses.replace(_on_trust(position, entry), key=keys[0])
        found.append(_describe(handle, position, entry) if handle else unknown)
    return found if len({device.key for device in found}) == len(found) else []


def _ask_driver(visible: str) -> list[str] | None:
    """The UUIDs that CUDA sees under this setting. From a child, since asking initialises it."""
    try:
        return subprocess.run(
            system.python_command("scheduler.devices"),
            env={**os.environ, "CUDA_VISIBLE_DEVICES": visible},
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout.split()
    except subprocess.SubprocessError:
        return None


def main() -> None:
    driver, count, raw = system.cuda_driver(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        device = ctypes.c_int()
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetUuid_v2(raw, device)
        print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
