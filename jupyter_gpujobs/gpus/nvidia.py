"""NVIDIA's cards, as a `Vendor`: which of them CUDA_VISIBLE_DEVICES means, MIG instances included."""

import dataclasses
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE, SubprocessError
from typing import Any

from .. import system
from ..errors import UsageValueError
from ..store.records import Device
from . import driver, nvml
from .usage import DriverError, Usage
from .visibility import parse_visible

RATIONS_MEMORY = False
_EXCLUSIVE_MODES = (1, 3)


def cards(gpu_ids: Sequence[int] | None, environ: Mapping[str, str]) -> list[Device]:
    if (entries := _entries(environ)) == [] or not nvml.count():
        return []
    return _all_cards(gpu_ids) if entries is None else _resolve(entries, gpu_ids, environ)


def on_trust(gpu_ids: Sequence[int] | None, environ: Mapping[str, str]) -> list[Device]:
    """The cards that the user names, where CUDA may work though there is no NVML."""
    if (entries := _entries(environ)) == [] or not system.MAY_HIDE_CARDS or nvml.available():
        return []
    if entries is None:
        return [_undetected(each, str(each), bus_order=True) for each in gpu_ids or []]
    return [_undetected(position, entry) for position, entry in enumerate(entries)]


def usage(device: Device) -> Usage:
    return nvml.usage(device.key) if device.key.startswith(("GPU-", "MIG-")) else Usage()


def variables(
    devices: Sequence[Device], slots: int, common: Mapping[str, str]
) -> dict[str, str | None]:
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if devices[0].bus_order else {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(device.entry for device in devices), **order}


def faults(environ: Mapping[str, str]) -> list[str]:
    return _faults() if _entries(environ) is None else []


def version() -> str:
    return f"NVIDIA {nvml.ask('DriverVersion', of='System')}"


def numbers() -> dict[str, int]:
    """By key, the number that nvidia-smi gives a card."""
    return {nvml.ask("UUID", handle): index for index, handle in nvml.handles()[0].items()}


def _entries(environ: Mapping[str, str]) -> list[str] | None:
    inherited = environ.get("CUDA_VISIBLE_DEVICES")
    return None if inherited is None else parse_visible(inherited)


def _faults() -> list[str]:
    return [f"GPU {number} {problem}." for number, problem in nvml.handles()[1].items()]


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


def _all_cards(gpu_ids: Sequence[int] | None) -> list[Device]:
    handles, faulty = nvml.handles()
    if faulty and not (handles and faulty.keys().isdisjoint(gpu_ids or ())):
        raise UsageValueError(
            f"{' '.join(_faults())} See what nvidia-smi says, or use other cards."
        )
    if faulty:  # there is no telling whether CUDA still counts those
        return [_describe(each, n, nvml.ask("UUID", each)) for n, each in handles.items()]
    if any(map(_mig_instances, handles.values())):  # an instance has no number, only a UUID
        parts = [part for each in handles.values() for part in _mig_instances(each) or [each]]
        return [_describe(part, at, nvml.ask("UUID", part)) for at, part in enumerate(parts)]
    return [
        _describe(handle, index, str(ordinal), bus_order=True)
        for ordinal, (index, handle) in enumerate(handles.items())
    ]


def _resolve(
    entries: list[str], gpu_ids: Sequence[int] | None, environ: Mapping[str, str]
) -> list[Device]:
    by_number, faulty = nvml.handles()
    whole = [_describe(handle, 0, "") for handle in by_number.values()]
    has_mig = any(map(_mig_instances, by_number.values()))
    # Slurm numbers the instances that it gives, of which CUDA would take only the first.
    if has_mig and entries == [str(each.id) for each in _all_cards(None)]:
        return _all_cards(None)
    alike = len({(card.name, card.memory) for card in whole}) <= 1
    in_bus_order = not faulty and (alike or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID")
    chosen = [at for at in range(len(entries)) if gpu_ids is None or at in gpu_ids]
    by_driver = None
    if entries[0].isdigit() and (has_mig or not in_bus_order):
        by_driver = _ask_driver(",".join(entries[at] for at in chosen), environ)
    found = []
    for position, entry in enumerate(entries):
        if entry.startswith("MIG-"):
            is_settled = position not in chosen or nvml.ask("HandleByUUID", entry)
            keys = [entry] if is_settled else _ask_driver(entry, environ) or [entry]
        elif entry.startswith("GPU-"):
            keys = [card.key for card in whole if card.key.startswith(entry)]
            keys = keys or ([entry] if faulty else [])
        elif by_driver is not None:
            keys = by_driver[chosen.index(position) :][:1] if position in chosen else [entry]
        else:
            keys = [card.key if in_bus_order else entry for card in whole[int(entry) :][:1]]
        if len(keys) != 1:
            break
        handle = nvml.ask("HandleByUUID", keys[0])
        handle = handle or nvml.ask("HandleByUUID", keys[0].replace("GPU-", "MIG-"))
        unknown = dataclasses.replace(_undetected(position, entry), key=keys[0])
        found.append(_describe(handle, position, entry) if handle else unknown)
    if faulty and not found:
        raise UsageValueError(f"{' '.join(_faults())} See what nvidia-smi says.")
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
    if process.returncode == driver.FAILED:
        raise DriverError("NVIDIA", output.decode(), "nvidia-smi")
    return None if process.returncode else output.decode().split()
