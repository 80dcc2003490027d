"""Asking NVML about the cards. It creates no CUDA context, and any one question may fail."""

import os
from dataclasses import dataclass
from typing import Any

import pynvml

from ..store.records import Device

_initialised_in: int | None = None


@dataclass(frozen=True)
class Usage:
    """None wherever NVML has no figure."""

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
    except pynvml.NVMLError:
        return None


def usage(device: Device) -> Usage:
    if device.id is None or not device.detected:
        return Usage()
    handle = ask("HandleByUUID", device.key)
    memory, rates = ask("MemoryInfo", handle), ask("UtilizationRates", handle)
    processes = ask("ComputeRunningProcesses", handle)
    return Usage(
        memory.used if memory else None,
        memory.total if memory else None,
        rates.gpu if rates else None,
        None if processes is None else {each.pid: each.usedGpuMemory for each in processes},
    )
