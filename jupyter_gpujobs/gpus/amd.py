"""AMD's cards, as a `Vendor`, through `amdsmi` if that is installed."""

import contextlib
import functools
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ..store.options import VISIBLE_DEVICES
from ..store.records import Device
from .usage import LOST, DriverError, Processes, Usage, read_together, started
from .visibility import parse_visible

RATIONS_MEMORY = False
_RUNTIME = "ROCR_VISIBLE_DEVICES"
# These choose among the cards that the runtime leaves. HIP takes the first that is set.
_HIP = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


@functools.cache
def _library() -> Any:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            amdsmi = import_module("amdsmi")
    except Exception:  # without ROCm's library it prints, and raises KeyError
        return None
    return amdsmi if hasattr(amdsmi, "amdsmi_get_gpu_enumeration_info") else None


@functools.cache
def _handles() -> dict[str, tuple[Any, str]]:
    """By key, each card's handle and its UUID in HIP. In HIP's order, which is not amdsmi's."""
    if not (amdsmi := _library()):
        return {}
    try:
        amdsmi.amdsmi_init()
        found = [
            (amdsmi.amdsmi_get_gpu_enumeration_info(each), each)
            for each in amdsmi.amdsmi_get_processor_handles()
        ]
    except amdsmi.AmdSmiException as error:
        raise DriverError("AMD", error, "amd-smi") from None
    found.sort(key=lambda pair: pair[0]["hip_id"])
    # Not by UUID, which some models leave at zero.
    return {f"AMD-{ids['drm_render']}": (each, ids["hip_uuid"]) for ids, each in found}


def _ask(question: str, handle: Any, *arguments: object) -> Any:
    with contextlib.suppress(_library().AmdSmiException):
        return getattr(_library(), f"amdsmi_get_gpu_{question}")(handle, *arguments)
    return None


def _memory(handle: Any) -> tuple[int | None, int | None]:
    own = _library().AmdSmiMemoryType.VRAM
    return _ask("memory_usage", handle, own), _ask("memory_total", handle, own)


def _processes(handle: Any) -> Processes | None:
    """Those that hold memory here. A process that has started HIP is listed on every card."""
    if (listed := _ask("process_list", handle)) is None:
        return None
    return {each["pid"]: size for each in listed if (size := each["memory_usage"]["vram_mem"])}


def _all_cards() -> list[tuple[Device, str]]:
    uuids, found = [uuid for _, uuid in _handles().values()], []
    for at, (key, (handle, uuid)) in enumerate(_handles().items()):
        is_unique = uuids.count(uuid) == 1 and uuid.removeprefix("GPU-").strip("0")
        name = (_ask("asic_info", handle) or {}).get("market_name") or "AMD GPU"
        entry = uuid if is_unique else str(at)
        found.append((Device(at, key, entry, name, _memory(handle)[1], vendor="amd"), uuid))
    return found


def _masks(environ: Mapping[str, str]) -> list[list[str]]:
    names = [_RUNTIME, next((name for name in _HIP if name in environ), "")]
    return [parse_visible(environ[name]) for name in names if name in environ]


def cards(gpu_ids: Sequence[int] | None, environ: Mapping[str, str]) -> list[Device]:
    if not (all(masks := _masks(environ)) and _library()):
        return []
    visible = started("AMD", "amd-smi", _all_cards)
    for entries in masks:
        before, visible = visible, []
        for entry in entries:
            by_uuid = [card for card in before if card[1].lower().startswith(entry.lower())]
            if len(meant := before[int(entry) :][:1] if entry.isdigit() else by_uuid) != 1:
                break
            visible += meant
    return [replace(device, id=at) for at, (device, _) in enumerate(visible)]


def usage(device: Device) -> Usage:
    if device.key not in _handles():
        return Usage(problem=LOST)
    handle = _handles()[device.key][0]
    found = read_together(lambda: _memory(handle), lambda: _processes(handle))
    activity = (_ask("activity", handle) or {}).get("gfx_activity")  # or the text "N/A"
    return replace(found, utilisation=activity if isinstance(activity, int) else None)


def variables(
    devices: Sequence[Device], slots: int, common: Mapping[str, str]
) -> dict[str, str | None]:
    return {**dict.fromkeys(VISIBLE_DEVICES), _RUNTIME: ",".join(each.entry for each in devices)}


def faults(environ: Mapping[str, str]) -> list[str]:
    source = Path(environ.get("ROCM_PATH") or "/opt/rocm", "share", "amd_smi")
    if not (all(_masks(environ)) and source.is_dir()) or _library():
        return []
    return [f"AMD cards are found only with amdsmi, of ROCm 6.4 or later: pip install {source}."]


def version() -> str:
    handle = next(iter(_handles().values()))[0]
    return f"AMD {(_ask('driver_info', handle) or {}).get('driver_version', '')}".strip()
