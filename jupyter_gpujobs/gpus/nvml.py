"""Asking NVML about the cards. It creates no CUDA context, and any one question may fail.

A question may also never return, as when a card has hung. So each is put by a thread of its own,
which is waited for only briefly, and is not put again while that thread is still waiting.
"""

import functools
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import system
from ..store.records import Device

SILENT, LOST, PROHIBITED = "does not answer", "has been lost", "is in prohibited mode"
_INIT_PATIENCE, _PATIENCE = 20.0, 3.0  # seconds; waking eight idle cards takes many
_FRESH = 1.0  # seconds for which a late answer is still of use
_PROHIBITED_MODE = 2
_MAX_READINGS = 8  # of a card whose processes keep changing


@dataclass(frozen=True)
class Usage:
    """A card's readings, with None wherever NVML has no figure."""

    used: int | None = None
    total: int | None = None
    utilisation: int | None = None  # per cent
    processes: dict[int, int | None] | None = None  # pid: bytes
    graphics: int = 0  # bytes that a desktop holds
    problem: str = ""
    alive: tuple[int, ...] = ()  # the listed pids that were alive in our namespace at the time


class _Question(threading.Thread):
    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__(name="gpujobs-nvml", daemon=True)
        self._function, self.asked = function, time.monotonic()
        self.answer: Any = None
        self.answered = 0.0
        self.start()

    def run(self) -> None:
        try:
            self.answer = self._function()
        finally:
            self.answered = time.monotonic()


_late: dict[Hashable, _Question] = {}


def bounded(questions: dict[Any, Callable[[], Any]], patience: float) -> dict[Any, Any]:
    """The answers that come in that many seconds."""
    asked, answers = {}, {}
    for key, function in questions.items():
        late = _late.pop(key, None)
        is_of_use = late and (not late.answered or time.monotonic() - late.answered < _FRESH)
        asked[key] = late if late and is_of_use else _Question(function)
    for key, question in asked.items():
        question.join(max(0, question.asked + patience - time.monotonic()))
        if question.answered:
            answers[key] = question.answer
        else:
            _late[key] = question
    return answers


@functools.cache
def _library() -> Any:
    import pynvml  # a sweep on the CPU need not wait for this import

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def available() -> bool:
    answers = bounded({"init": _library}, _INIT_PATIENCE)
    if not answers:
        raise TimeoutError("The NVIDIA driver does not answer. See whether nvidia-smi does.")
    return bool(answers["init"])


def _ask(question: str, *arguments: object) -> Any:
    if None in arguments or not (library := _library()):
        return None
    try:
        return getattr(library, f"nvml{question}")(*arguments)
    except Exception as error:  # also an older driver's missing function, or WSL2's garbled name
        is_lost = getattr(error, "value", None) == library.NVML_ERROR_GPU_IS_LOST
        return LOST if is_lost and "GetHandleBy" in question else None


def ask(question: str, *arguments: object, of: str = "Device") -> Any:
    """`nvmlDeviceGet<question>`, or None if it fails or follows from an answer that did."""
    answer = _answer(f"{of}Get{question}", *arguments)
    return None if answer in (SILENT, LOST) else answer


def _answer(question: str, *arguments: object) -> Any:
    key = question, repr(arguments)
    asking = functools.partial(_ask, question, *arguments)
    return bounded({key: asking}, _PATIENCE).get(key, SILENT) if available() else None


def handles() -> tuple[dict[int, Any], dict[int, str]]:
    """By nvidia-smi's number: the cards that we may use, and what is wrong with any faulty ones."""
    found = {n: _answer("DeviceGetHandleByIndex", n) for n in range(ask("Count") or 0)}
    faulty = {number: each for number, each in found.items() if isinstance(each, str)}
    return {n: each for n, each in found.items() if each is not None and n not in faulty}, faulty


def _memory(handle: Any) -> tuple[int | None, int | None]:
    """Bytes used, and bytes that processes can have: the driver keeps some hundred MB itself."""
    version = getattr(_library(), "nvmlMemory_v2", None)
    info = _ask("DeviceGetMemoryInfo", handle, version) or _ask("DeviceGetMemoryInfo", handle)
    if info is None:
        return None, None
    total = info.total - getattr(info, "reserved", 0)
    return max(0, total - info.free), total


def total_memory(handle: Any) -> int | None:
    key = "memory", repr(handle)
    total: int | None = bounded({key: lambda: _memory(handle)[1]}, _PATIENCE).get(key)
    return total


def _processes(handle: Any) -> dict[int, int | None] | None:
    computing = _ask("DeviceGetComputeRunningProcesses", handle)
    return None if computing is None else {p.pid: p.usedGpuMemory for p in computing}


def _usage(key: str) -> Usage:
    if (handle := _ask("DeviceGetHandleByUUID", key)) is LOST:
        return Usage(problem=LOST)
    # Used memory and the process list are separate questions. What a job freed or took between them
    # would pass for somebody else's, so the list must be the same before and after the memory.
    processes = _processes(handle)
    for _ in range(_MAX_READINGS):
        alive = tuple(pid for pid in processes or () if system.start_time(pid) is not None)
        used, total = _memory(handle)
        before, processes = processes, _processes(handle)
        if processes == before:
            break
    if used is None and _is_lost(handle):
        return Usage(problem=LOST)
    rates = _ask("DeviceGetUtilizationRates", handle)
    drawing = _ask("DeviceGetGraphicsRunningProcesses", handle) or ()
    graphics = sum(p.usedGpuMemory or 0 for p in drawing if p.pid not in (processes or ()))
    problem = PROHIBITED if _ask("DeviceGetComputeMode", handle) == _PROHIBITED_MODE else ""
    return Usage(used, total, rates.gpu if rates else None, processes, graphics, problem, alive)


def _is_lost(handle: Any) -> bool:
    """A lost card may still have a handle."""
    library = _library()
    try:
        if handle is not None:
            library.nvmlDeviceGetMemoryInfo(handle)
    except library.NVMLError as error:
        return bool(error.value == library.NVML_ERROR_GPU_IS_LOST)
    return False


def usages(devices: Sequence[Device], patience: float = 0.5) -> dict[str, Usage]:
    """Each device's readings, by key. A card that takes longer than `patience` is `SILENT`."""
    keys = [each.key for each in devices if each.key.startswith(("GPU-", "MIG-"))]
    answers = bounded({key: functools.partial(_usage, key) for key in keys}, patience)
    silent = {key: Usage(problem=SILENT) for key in keys if not answers.get(key)}
    return {device.key: Usage() for device in devices} | answers | silent
