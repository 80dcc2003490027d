"""Asking NVML about NVIDIA's cards. It creates no CUDA context, and any one question may fail."""

import functools
from dataclasses import replace
from typing import Any

from .usage import (
    LOST,
    PATIENCE,
    PROHIBITED,
    SILENT,
    DriverError,
    Processes,
    Usage,
    bounded,
    read_together,
    started,
)

_PROHIBITED_MODE, _WDDM = 2, 0
_NO_LIBRARY = 12
_GONE = (15, 999)  # a card that has fallen off the bus gives "lost", or as often "unknown"
_DESKTOP = 3 << 30  # bytes that a Windows desktop may hold, up to a quarter of a card


@functools.cache
def _library() -> Any:
    import pynvml  # a sweep on the CPU need not wait for this import

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value != _NO_LIBRARY:
            raise DriverError("NVIDIA", error, "nvidia-smi") from None
        return None
    return pynvml


def available() -> bool:
    """Whether there is a driver. Raises if there is one that fails."""
    return bool(started("NVIDIA", "nvidia-smi", _library))


def _ask(question: str, *arguments: object, if_gone: object = None) -> Any:
    if None in arguments or not (library := _library()):
        return None
    try:
        return getattr(library, f"nvml{question}")(*arguments)
    except Exception as error:  # also an older driver's missing function, or WSL2's garbled name
        return if_gone if getattr(error, "value", None) in _GONE else None


def ask(question: str, *arguments: object, of: str = "Device") -> Any:
    """`nvmlDeviceGet<question>`, or None if it fails or follows from an answer that did."""
    answer = _answer(f"{of}Get{question}", *arguments)
    return None if answer in (SILENT, LOST) else answer


def _answer(question: str, *arguments: object) -> Any:
    key = question, repr(arguments)
    asking = functools.partial(_ask, question, *arguments, if_gone=LOST)
    return bounded({key: asking}, PATIENCE).get(key, SILENT) if available() else None


def count() -> int:
    """The number of cards, with those that are faulty or that we may not use."""
    if (answer := _answer("DeviceGetCount")) in (SILENT, LOST):
        raise DriverError("NVIDIA", "it cannot count its cards", "nvidia-smi")
    return int(answer or 0)


def handles() -> tuple[dict[int, Any], dict[int, str]]:
    """By nvidia-smi's number: the cards that we may use, and what is wrong with any faulty ones."""
    found = {n: _answer("DeviceGetHandleByIndex", n) for n in range(count())}
    faulty = {number: each for number, each in found.items() if isinstance(each, str)}
    return {n: each for n, each in found.items() if each is not None and n not in faulty}, faulty


def _memory(handle: Any) -> tuple[int | None, int | None]:
    """Bytes used, and bytes that processes can have: the driver keeps some hundred MB itself."""
    version = getattr(_library(), "nvmlMemory_v2", None)
    info = _ask("DeviceGetMemoryInfo", handle, version) or _ask("DeviceGetMemoryInfo", handle)
    if info is None:
        return None, None
    total = info.total - getattr(info, "reserved", 0)
    free = info.free if info.free <= info.total else 0  # it wraps round on a card that overflows
    return max(0, total - free), total


def total_memory(handle: Any) -> int | None:
    key = "memory", repr(handle)
    total: int | None = bounded({key: lambda: _memory(handle)[1]}, PATIENCE).get(key)
    return total


def _processes(handle: Any) -> Processes | None:
    computing = _ask("DeviceGetComputeRunningProcesses", handle)
    return None if computing is None else {p.pid: p.usedGpuMemory for p in computing}


def _find(key: str) -> Any:
    """The handle for a UUID. Asking for it directly may fail because another card is lost."""
    if (handle := _ask("DeviceGetHandleByUUID", key, if_gone=LOST)) is not LOST:
        return handle
    others = (_ask("DeviceGetHandleByIndex", n) for n in range(_ask("DeviceGetCount") or 0))
    return next((each for each in others if _ask("DeviceGetUUID", each) == key), LOST)


def usage(key: str) -> Usage:
    """The readings of the card with that UUID. This may never return."""
    if (handle := _find(key)) is LOST:
        return Usage(problem=LOST)
    found = read_together(lambda: _memory(handle), lambda: _processes(handle))
    if found.used is None and _ask("DeviceGetMemoryInfo", handle, if_gone=LOST) is LOST:
        return Usage(problem=LOST)  # which may still have a handle
    listed = found.processes or {}
    drawing = _ask("DeviceGetGraphicsRunningProcesses", handle) or ()
    graphics = sum(p.usedGpuMemory or 0 for p in drawing if p.pid not in listed)
    # Windows lists every program with a window, and gives no sizes. WSL2 lists none of those.
    if None in listed.values() or (_ask("DeviceGetDriverModel", handle) or [None])[0] == _WDDM:
        found = replace(found, processes=None)
        graphics = min(found.used or 0, (found.total or 0) // 4, _DESKTOP)
    rates = _ask("DeviceGetUtilizationRates", handle)
    problem = PROHIBITED if _ask("DeviceGetComputeMode", handle) == _PROHIBITED_MODE else ""
    return replace(found, utilisation=rates and rates.gpu, graphics=graphics, problem=problem)
