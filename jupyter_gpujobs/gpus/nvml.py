"""Asking NVML about the cards. It creates no CUDA context, and any one question may fail."""

import os
from dataclasses import dataclass
from typing import Any

import pynvml

from ..store.records import Device

_initialised_in: int | None = None


@dataclass(frozen=True)
class Usage:
    """A card's readings, with None wherever NVML has no figure."""

    used: int | None = None
    total: int | None = None
    utilisation: int | None = None  # per cent
    processes: dict[int, int | None] | None = None  # pid: bytes


def available() -> bool:
    global _initialised_in
    if _initialised_in != os.getpid():
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError:
            return False
        _initialised_in = os.getpid()
    return True


def ask(question: str, *arguments: object) -> Any:
    """`nvmlDeviceGet<question>`, or None if it fails or follows from an answer that did."""
    if None in arguments or not available():
        return None
    try:
        return getattr(pynvml, f"nvmlDeviceGet{question}")(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):  # some WSL2 drivers give garbage for a name
        return None


def memory(handle: Any) -> tuple[int | None, int | None]:
    """Bytes used, and bytes that processes can have: the driver keeps some hundred MB itself."""
    info = ask("MemoryInfo", handle, pynvml.nvmlMemory_v2) or ask("MemoryInfo", handle)
    if info is None:
        return None, None
    total = info.total - getattr(info, "reserved", 0)
    return max(0, total - info.free), total


def usage(device: Device) -> Usage:
    if not device.is_gpu or not device.detected:
        return Usage()
    handle = ask("HandleByUUID", device.key)
    rates = ask("UtilizationRates", handle)
    processes = ask("ComputeRunningProcesses", handle)
    return Usage(
        *memory(handle),
        rates.gpu if rates else None,
        None if processes is None else {each.pid: each.usedGpuMemory for each in processes},
    )
