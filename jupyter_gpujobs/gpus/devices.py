"""Finding the cards, and which of them CUDA_VISIBLE_DEVICES and `gpu_ids` mean."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE, SubprocessError
from typing import Any

from .. import system
from ..errors import UsageValueError
from ..store import events
from ..store.options import LaunchSpec, Spelling, keyword
from ..store.records import Device
from ..wording import gigabytes
from . import nvml, placement

CPU = Device(None, "cpu", "", "CPU")
_EXCLUSIVE_MODES = (1, 3)


def parse_visible(value: str) -> list[str]:
    """Split the variable as the driver does: a bad entry ends the list, and a repeat empties it."""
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
    inherited = environ.get("CUDA_VISIBLE_DEVICES")
    entries = None if inherited is None else parse_visible(inherited)
    if nvml.ask("Count") is not None:
        visible = _all_cards(gpu_ids) if entries is None else _resolve(entries, environ)
    elif not system.MAY_HIDE_CARDS:
        visible = []
    elif entries is None:
        visible = [_undetected(each, str(each), bus_order=True) for each in gpu_ids or []]
    else:
        visible = [_undetected(position, entry) for position, entry in enumerate(entries)]
    if gpu_ids is None:
        return visible or [CPU]
    by_id = {device.id: device for device in visible}
    if missing := [each for each in gpu_ids if each not in by_id]:
        there = ", ".join(f"{device.id} ({device.name})" for device in visible)
        option = spell("gpu_ids")
        advice = f"Choose from {there}." if there else f"Leave {option} out to run on the CPU."
        if inherited is not None:
            advice += f" Ids are positions in CUDA_VISIBLE_DEVICES={inherited!r}."
        raise UsageValueError(f"{option}: there is no GPU {missing[0]}. {advice}")
    return [by_id[each] for each in gpu_ids]


def _undetected(position: int, entry: str, bus_order: bool = False) -> Device:
    return Device(position, entry, entry, "not detected", detected=False, bus_order=bus_order)


def _describe(handle: Any, position: int, entry: str, bus_order: bool = False) -> Device:
    key, name = nvml.ask("UUID", handle) or entry, nvml.ask("Name", handle) or "unknown"
    exclusive = nvml.ask("ComputeMode", handle) in _EXCLUSIVE_MODES
    return Device(
        position, key, entry, name, nvml.total_memory(handle), exclusive, bus_order=bus_order
    )


def _mig_instances(handle: Any) -> list[Any]:
    if not (nvml.ask("MigMode", handle) or [0])[0]:
        return []
    slots = range(nvml.ask("MaxMigDeviceCount", handle) or 0)
    return list(filter(None, (nvml.ask("MigDeviceHandleByIndex", handle, each) for each in slots)))


def faults() -> list[str]:
    """A sentence on each card that NVML counts, but that cannot even be named."""
    return [f"GPU {number} {problem}." for number, problem in nvml.handles()[1].items()]


def _all_cards(gpu_ids: Sequence[int] | None) -> list[Device]:
    handles, faulty = nvml.handles()
    if faulty and not (handles and faulty.keys().isdisjoint(gpu_ids or ())):
        raise UsageValueError(f"{' '.join(faults())} See what nvidia-smi says, or use other cards.")
    if faulty:  # there is no telling whether CUDA still counts those
        return [_describe(each, n, nvml.ask("UUID", each)) for n, each in handles.items()]
    if any(map(_mig_instances, handles.values())):  # an instance has no number, only a UUID
        parts = [part for each in handles.values() for part in _mig_instances(each) or [each]]
        return [_describe(part, at, nvml.ask("UUID", part)) for at, part in enumerate(parts)]
    return [
        _describe(handle, index, str(ordinal), bus_order=True)
        for ordinal, (index, handle) in enumerate(handles.items())
    ]


def _resolve(entries: list[str], environ: Mapping[str, str]) -> list[Device]:
    by_number, faulty = nvml.handles()
    handles = list(by_number.values())
    cards = [_describe(handle, 0, "") for handle in handles]
    alike = len({(card.name, card.memory) for card in cards}) <= 1
    in_bus_order = not faulty and (alike or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID")
    has_mig = any(map(_mig_instances, handles))
    by_driver = None
    if entries and entries[0].isdigit() and (has_mig or not in_bus_order):
        by_driver = _ask_driver(",".join(entries), environ)
    found = []
    for position, entry in enumerate(entries):
        if entry.startswith("MIG-"):
            keys = (
                [entry]
                if nvml.ask("HandleByUUID", entry)
                else _ask_driver(entry, environ) or [entry]
            )
        elif entry.startswith("GPU-"):
            keys = [card.key for card in cards if card.key.startswith(entry)]
            keys = keys or ([entry] if faulty else [])
        elif by_driver is not None:
            keys = by_driver[position : position + 1]
        else:
            keys = [card.key if in_bus_order else entry for card in cards[int(entry) :][:1]]
        if len(keys) != 1:
            break
        handle = nvml.ask("HandleByUUID", keys[0])
        handle = handle or nvml.ask("HandleByUUID", keys[0].replace("GPU-", "MIG-"))
        unknown = dataclasses.replace(_undetected(position, entry), key=keys[0])
        found.append(_describe(handle, position, entry) if handle else unknown)
    return found if len({device.key for device in found}) == len(found) else []


def _ask_driver(visible: str, environ: Mapping[str, str]) -> list[str] | None:
    """The UUIDs that CUDA sees under this setting. From a child, since asking initialises it."""
    env = {**environ, "CUDA_VISIBLE_DEVICES": visible}
    how: dict[str, Any] = {"stdout": PIPE, "stderr": DEVNULL, "start_new_session": True}
    with system.spawn("gpus.driver", None, env=env, **how) as process:
        try:
            output = process.communicate(timeout=60)[0]
        except SubprocessError:
            return None
        finally:
            process.kill()
    return None if process.returncode else output.decode().split()
