"""What a job's own code calls: `current_job`, `report` and `progress`."""

import contextlib
import json
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsFloat

from .. import system
from ..shipping import job_notices
from ..store.following import size_of
from ..store.jobfiles import EXPLICIT, PROGRESS_SLOT, progress_slot
from ..store.layout import JobPaths
from ..store.records import Attempt
from ..store.reports import ReportFollower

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

    @classmethod
    def of(cls, attempt: Attempt, paths: JobPaths) -> "CurrentJob":
        """With a config that is still to be filled."""
        return cls(attempt.index, {}, attempt.attempt, attempt.seed, attempt.gpu_ids, paths.files)


class Channel:
    """Writes a job's reports and progress, unbuffered, so that a crash loses no point."""

    def __init__(
        self, attempt: Attempt, folder: JobPaths, prune_signal: int = 0, is_recorded: bool = True
    ) -> None:
        job, paths = CurrentJob.of(attempt, folder), folder if is_recorded else None
        self.attempt, self.directory = attempt, ""  # in which the job began
        self.fill_config: Callable[[], None] | None = None  # where that is put off until needed
        self.job, self.paths, self.pid, self.started = job, paths, os.getpid(), time.time()
        self.prune_signal = prune_signal  # 0 outside a study
        self.prune_request = str(paths.prune_request) if paths and prune_signal else None
        self.step: float = -1
        self.uses = 0  # how often the job's code has asked about the job, or given it something
        self.script_pid = 0  # of the interpreter below the job that this belongs to, if it does
        self.progress_is_explicit = self.reported = False
        self._reports_before = size_of(paths.reports) if paths else 0
        self._descriptors: dict[str, int] = {}
        self._lost: dict[str, str | None] = {}  # by file, why a line could not be written

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptors": {}}

    def append(self, name: str, value: object) -> None:
        self.uses += name != "notes"
        if self.paths:
            line = f"{_encode(value)}\n".encode()
            if name in self._lost:  # so that this does not continue half a line
                line = b"\n" + line
            try:
                descriptor = self._descriptors.get(name) or self._open(name, os.O_APPEND)
                while line:
                    line = line[os.write(descriptor, line) :]
            except OSError as error:  # our bookkeeping must not cost the job its training
                self._lost[name] = error.strerror

    def notices(self) -> list[str]:
        return [
            f"Some of a job's metrics or outputs could not be written ({why}), so its curves have "
            "gaps, and its last values may be out of date. The job went on."
            for why in set(self._lost.values())
        ]

    def continue_steps(self) -> None:
        """Count on from the last step that any process of this attempt has reported."""
        for last in (
            ReportFollower(self.paths.reports).reports(4096, newest=True) if self.paths else ()
        ):
            if last.attempt == self.job.attempt:
                self.step = last.step

    def wants_emitted(self) -> bool:
        """Without an objective, only until some process of this attempt calls `report`."""
        if self.attempt.objective or not self.attempt.auto_metrics:
            return self.attempt.emits
        return not (self.paths and size_of(self.paths.reports) > self._reports_before)

    def emit(
        self, source: str, step: float, metrics: dict[str, float], stopped: Sequence[str] = ()
    ) -> None:
        objective = self.attempt.objective
        if not self.attempt.auto_metrics:
            metrics = {name: value for name, value in metrics.items() if name == objective}
        more = [stopped, objective] if objective in metrics else [stopped] if stopped else []
        if metrics or stopped:
            self.append("emitted", (self.job.attempt, step, time.time(), metrics, source, *more))

    def show_progress(self, done: float, total: float | None, kind: str = "") -> None:
        self._fill_slot(0, progress_slot(done, total, kind))

    def show_epochs(self, done: float, total: float | None) -> None:
        self._fill_slot(PROGRESS_SLOT, progress_slot(done, total))

    def _fill_slot(self, offset: int, text: bytes) -> None:
        if self.paths:
            with contextlib.suppress(OSError):
                descriptor = self._descriptors.get("progress") or self._open("progress", 0)
                system.write_at(descriptor, text, offset)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _open(self, name: str, flags: int) -> int:
        path = getattr(self.paths, name)
        self._descriptors[name] = system.open_file(path, os.O_WRONLY | os.O_CREAT | flags)
        return self._descriptors[name]


channel: Channel | None = None


def current_job() -> CurrentJob | None:
    """In a job: its `index`, `config`, `attempt`, `seed`, `gpu_ids` and `path`. Elsewhere None."""
    if channel and channel.fill_config:
        fill, channel.fill_config = channel.fill_config, None
        fill()
    if channel:
        channel.uses += 1
    return channel.job if channel else None


def report(step: SupportsFloat | Mapping[str, Any] | None = None, /, **metrics: Any) -> None:
    """In a job, record numbers: `report(loss=0.3)` or `report({"loss": 0.3})`. Elsewhere, do nothing.

    `step=` counts up from 0 when it is left out. Tensors and arrays of one element are numbers.
    """
    if channel is None:
        return
    values: dict[str, float] = {}
    given = metrics.pop("metrics") if isinstance(metrics.get("metrics"), Mapping) else None
    if step is not None and isinstance(step, Mapping):
        given, step = step, None
    if given is not None:
        values = numbers_in(given, tell=True)
        step = values.pop("step", step)
    elif step is not None and not metrics:
        raise TypeError(
            "report() was given a value without a name. Name the metric, as in report(loss=value) or "
            'report({"loss": value}).'
        )
    step = metrics.pop("step", step)
    channel.step = channel.step + 1 if step is None else _number("step", step)
    values |= {name: _number(name, value) for name, value in metrics.items()}
    channel.reported = True
    channel.append("reports", (channel.job.attempt, channel.step, time.time(), values))
    if channel.prune_request and os.access(channel.prune_request, os.F_OK):
        if os.getpid() != channel.pid or threading.current_thread() is not threading.main_thread():
            system.send_signal(channel.pid, channel.prune_signal)  # the rest must unwind too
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
    channel.show_progress(amount, whole, EXPLICIT)


def numbers_in(values: Mapping[Any, Any], tell: bool = False, prefix: str = "") -> dict[str, float]:
    """The numbers in a dict of logs, which may also hold text, pictures and other dicts."""
    found: dict[str, float] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            found |= numbers_in(value, tell, f"{name}.")
            continue
        with contextlib.suppress(TypeError):
            found[name] = _number(name, value)
        if tell and name not in found and _holds_numbers(value):
            job_notices.found[
                f"report() left out {name!r}, which holds several numbers. Reduce it to one, or return "
                "it as part of the job's result."
            ] = None
    return found


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and (isinstance(value[0], int | float) or _holds_numbers(value[0]))
    return hasattr(value, "shape")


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
