"""The interface of ResearchToolkit's `MultiJobHandler`, on our scheduler."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..configs.parameters import Parameters
from ..gpus.devices import discover
from ..gpus.vendors import VENDORS
from ..store import options
from ..store.following import Follower
from ..store.records import UNFINISHED, JobState, Status
from . import configs, waiting
from .job import Job
from .launching import start
from .sweep import Sweep, view_of

_BAR_INTERVAL = 10.0  # seconds


class MultiJobHandler:
    """Runs jobs on the given GPUs, at most `job_per_gpu` on each.

    Unlike the original it never forks the caller, so it works after the caller has used CUDA.
    """

    def __init__(self, gpu_ids: int | list[int], job_per_gpu: int) -> None:
        checked = options.check({"gpu_ids": gpu_ids, "jobs_per_gpu": job_per_gpu})
        devices = {d.id: d for d in discover(checked.gpu_ids) if d.id is not None}
        self._devices = devices  # `run` changes what the ids would mean later
        self.job_per_gpu = job_per_gpu
        self.gpu_ids = list(devices)
        self.cuda_visible_devices = {gpu_id: device.entry for gpu_id, device in devices.items()}
        self.sweep: Sweep | None = None
        """The latest launch, with its results and logs."""

    @property
    def proc_list_per_gpu(self) -> dict[int, list[Job]]:
        running = [job for job in self.sweep or () if job.status is Status.RUNNING]
        return {each: [job for job in running if each in job.gpu_ids] for each in self.gpu_ids}

    def launch(self, func: Callable[..., object], kwargs_list: Iterable[Mapping[str, Any]]) -> None:
        """Run `func(**kwargs)` for each entry, passing on the jobs' output, until all have ended."""
        job, listed = _IgnoringResult(func), configs.normalise(kwargs_list)
        parameters = Parameters(func)
        parameters.whole = ""  # the original only ever passes keywords
        configs.check_signature(parameters, job.__name__, listed)
        self.sweep = start(
            job,
            listed,
            options.check({"jobs_per_gpu": self.job_per_gpu, "gpu_ids": self.gpu_ids or None}),
            devices=[self._devices[each] for each in self.gpu_ids],
        )
        try:
            _echo_until_done(self.sweep)
        except KeyboardInterrupt:
            self.sweep.cancel()
            raise

    def run(self, gpu_id: int, func: Callable[..., object], kwargs: Mapping[str, Any]) -> None:
        """Call `func` in this process, with CUDA_VISIBLE_DEVICES, or AMD's like, set for that GPU."""
        device = replace(self._devices[gpu_id], entry=self.cuda_visible_devices[gpu_id])
        for name, value in VENDORS[device.vendor].variables([device], 1, os.environ).items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        func(**kwargs)


class _IgnoringResult:
    """Calls a function and drops its result, which the original never needed to pickle."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise TypeError(f"func must be a function, not {type(function).__name__}.")
        self.__name__ = getattr(function, "__name__", "func")
        self._gpujobs_body = function

    def __call__(self, /, **kwargs: Any) -> None:
        self._gpujobs_body(**kwargs)


class _Echo:
    """Passes a job's output on in whole lines, so that two jobs' lines are never mixed."""

    def __init__(self, log: Path) -> None:
        self._follower, self._unfinished = Follower(log), list[str]()
        self._shown = time.monotonic()

    def pass_on(self, ended: bool) -> None:
        for text in self._follower.text():
            lines, newline, rest = text.rpartition("\n")
            if newline:
                self._print("".join([*self._unfinished, lines]))
            self._unfinished += filter(None, [rest])
        is_due = time.monotonic() - self._shown > _BAR_INTERVAL
        if ended and self._unfinished:
            self._print("".join(self._unfinished))
        elif is_due and "\r" in (text := "".join(self._unfinished)):  # a bar never ends its line
            former, _, latest = text.rpartition("\r")
            if former := former.rpartition("\r")[2]:
                self._print(former)
                self._unfinished = [f"\r{latest}"]

    def _print(self, lines: str) -> None:
        print(f"{lines}\n", end="", flush=True)
        self._unfinished, self._shown = [], time.monotonic()


def _echo_until_done(sweep: Sweep) -> None:
    view, pauses = view_of(sweep), waiting.pauses(None, str)
    following: dict[JobState, _Echo] = {}
    begun = 0  # jobs start in order
    while begun < len(view.jobs) or following:
        view.refresh()
        while begun < len(view.jobs) and view.jobs[begun].status is not Status.QUEUED:
            following[view.jobs[begun]] = _Echo(view.paths(view.jobs[begun]).log)
            begun += 1
        for job, log in list(following.items()):
            ended = job.status not in UNFINISHED
            log.pass_on(ended)
            if ended:
                del following[job]
                if job.status is not Status.DONE:
                    print(f"{Job(view, job)!r} {job.reason}", file=sys.stderr)
        time.sleep(next(pauses))
