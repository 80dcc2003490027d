"""What a job's own code calls: `current_job`, `report` and `progress`."""

import json
import math
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsFloat

from ..store.layout import JobPaths

INSIDE_A_JOB = "GPUJOBS_INSIDE_JOB"  # a variable, so that the job's subprocesses know too
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Pruned(BaseException):
    """Unwinds a job that its study has given up on. `except Exception` must not stop it."""


@dataclass(frozen=True)
class CurrentJob:
    index: int
    config: dict[str, Any]
    attempt: int
    """Counts from 1."""
    seed: int
    gpu_ids: list[int]
    """The cards, numbered as in `gpu_ids=`. Inside the job they are `cuda:0`, `cuda:1` and so on."""
    path: Path
    """The job's own folder, the same across attempts and resumes."""


class Channel:
    """Writes a job's reports and progress, unbuffered, so that a crash loses no point."""

    def __init__(self, job: CurrentJob, paths: JobPaths | None, prune_signal: int) -> None:
        self.job, self.paths, self.pid = job, paths, os.getpid()
        self.prune_signal = prune_signal  # 0 outside a study
        self.prune_request = str(paths.prune_request) if paths and prune_signal else None
        self.step: float = -1
        self.progress_is_explicit = False
        self._descriptors: dict[str, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptors": {}}

    def append(self, name: str, value: object) -> None:
        if self.paths:
            line = f"{_encode(value)}\n".encode()
            descriptor = self._descriptors.get(name) or self._open(name, os.O_APPEND)
            while line:
                line = line[os.write(descriptor, line) :]

    def show_progress(self, done: float, total: float | None) -> None:
        if self.paths:
            text = f"{float(done)} {float(total or 0)}".ljust(64).encode()
            os.pwrite(self._descriptors.get("progress") or self._open("progress", 0), text, 0)

    def _open(self, name: str, flags: int) -> int:
        path = getattr(self.paths, name)
        self._descriptors[name] = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
        return self._descriptors[name]


channel: Channel | None = None


def current_job() -> CurrentJob | None:
    """In a job: its `index`, `config`, `attempt`, `seed`, `gpu_ids` and `path`. Elsewhere None."""
    return channel.job if channel else None


def report(step: SupportsFloat | None = None, **metrics: SupportsFloat) -> None:
    """In a job, record numbers, such as `report(loss=0.3)`. Elsewhere, do nothing.

    `step` counts up from 0 when it is left out. Tensors and arrays of one element are numbers.
    """
    if channel is None:
        return
    channel.step = channel.step + 1 if step is None else _number("step", step)
    values = {name: _number(name, value) for name, value in metrics.items()}
    channel.append("reports", (channel.job.attempt, channel.step, time.time(), values))
    if channel.prune_request and os.access(channel.prune_request, os.F_OK):
        if os.getpid() != channel.pid or threading.current_thread() is not threading.main_thread():
            os.kill(channel.pid, channel.prune_signal)  # the rest of the job must unwind too
        raise Pruned(f"Pruned by the study at step {channel.step}.")


def progress(done: SupportsFloat, total: SupportsFloat | None = None) -> None:
    """In a job, move its bar: `progress(3, 20)`, or `progress(0.15)`. Elsewhere, do nothing.

    Without `total`, a float from 0 to 1 is a fraction, and anything else is a plain count.
    """
    if channel is None:
        return
    amount = _number("done", done)
    whole = None if total is None else _number("total", total)
    if whole is None and isinstance(amount, float) and 0 <= amount <= 1:
        whole = 1
    channel.progress_is_explicit = True
    channel.show_progress(amount, whole)


def _number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if type(value) is int:  # nothing could draw or compare one that no float can hold
        return value if value.bit_length() < 1024 else math.inf if value > 0 else -math.inf
    try:
        plain = value.item() if hasattr(value, "item") else value
        if not isinstance(plain, str | bytes):
            return int(plain) if isinstance(plain, int) else float(plain)
    except (TypeError, ValueError, RuntimeError):
        pass
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    raise TypeError(
        f"{name} must be one number, not {type(value).__name__}{shape}. Reduce it to one, or "
        "return it as part of the job's result."
    )
