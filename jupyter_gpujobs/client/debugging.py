"""Running a job again under the debugger, in a process of its own."""

import codecs
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import system
from ..gpus import borrowing
from ..gpus.devices import choose, discover
from ..gpus.placement import SlotRequest
from ..local.environment import card_variables, changed, common_environment, port_variables
from ..model.configs import config_text
from ..model.view import SweepView
from ..shipping.manifest import PYTHON, Manifest
from ..store.layout import JobPaths, explained_writes
from ..store.records import Device, JobState, Status, gpu_ids
from ..wording import one_line
from ..worker.prompts import PROMPT


def _manifest(view: SweepView, job: JobState) -> Manifest:
    state = view.state
    payload = view.reader.paths.payload(state.spec.payload)
    if job.status is Status.RUNNING:
        raise LookupError(
            f"Job {job.index} is running, and writing to its folder. Cancel it first."
        )
    if not payload.manifest.exists():
        raise LookupError(
            f"No job of {state.name!r} failed, so its code is no longer stored. A named sweep keeps it."
        )
    manifest = Manifest.read(payload)
    if manifest.python != PYTHON:
        raise LookupError(
            f"{state.name!r} was launched on Python {manifest.python}. Debug it with that."
        )
    return manifest


def _borrow(view: SweepView, job: JobState, paths: JobPaths) -> borrowing.Loan:
    spec = replace(view.state.spec, card_slots={})
    # Not the stored cards: this may be another host, or another allocation.
    visible = discover() if spec.cluster else choose(spec)
    visible.sort(key=lambda device: device.key not in job.devices)
    if spec.cluster:
        spec = replace(spec, gpus_per_job=min(spec.gpus_per_job, len(visible)), gpu_memory=None)
    request = SlotRequest(str(paths.folder), spec, time.time(), job.alone)
    name = f"{view.state.name} (debugger)"
    return borrowing.borrow(request, name, visible, lambda why: print(one_line(why), flush=True))


def _prepare(
    view: SweepView, job: JobState, paths: JobPaths, manifest: Manifest, devices: list[Device]
) -> dict[str, str]:
    """Write the attempt that runs the job again among those paths, and return its environment."""
    attempt = replace(job.next_attempt(view.state.spec), gpu_ids=gpu_ids(devices), prunable=False)
    attempt.env.update(port_variables(manifest.env, system.free_port()))
    paths.files.mkdir(parents=True, exist_ok=True)
    title = f"Running job {job.index} ({config_text(job)}) on {devices[0].label}."
    print(one_line(title), flush=True)
    paths.attempt.write_text(json.dumps(vars(attempt)))
    common = common_environment(manifest.inherited_env, manifest.env)
    return changed(common, card_variables(common, devices, system.usable_cores(), shared=True))


def run_on_copy(view: SweepView, job: JobState) -> int:
    """Run the job again, on a copy of its folder, and return that process's exit code."""
    manifest = _manifest(view, job)
    with explained_writes(folder := view.reader.paths.folder):
        copy = JobPaths(Path(tempfile.mkdtemp(prefix="debug-", dir=folder)))
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, copy.folder, ignore_errors=True)
        devices, lease = _borrow(view, job, copy)
        if lease:
            stack.callback(lease.release)
        held = [lease.descriptor] if lease else []  # the keeper may outlive us for a moment
        env = _prepare(view, job, copy, manifest, devices)
        with explained_writes(folder), contextlib.suppress(FileNotFoundError):
            shutil.copytree(view.paths(job).files, copy.files, symlinks=True, dirs_exist_ok=True)
        mark = os.urandom(8).hex()
        pipes: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        payload = view.reader.paths.payload(view.state.spec.payload)
        task = (os.getpid(), system.start_time(os.getpid()), str(payload.folder), str(copy.folder))
        how: dict[str, Any] = {"env": env | {PROMPT: mark}, "start_new_session": True, "bufsize": 0}
        with system.spawn("local.debug_keeper", task, held, **pipes, **how) as process:
            try:
                if _converse(process, mark):
                    process.wait()
            finally:
                process.terminate()
        return process.returncode


def _converse(process: Any, mark: str) -> bool:
    """Print the process's output, and put each prompt in it to the user. False if nobody is there."""
    decoder, text = codecs.getincrementaldecoder("utf-8")("replace"), ""
    while data := process.stdout.read(1 << 16):
        text += decoder.decode(data)
        while text.count(mark) >= 2:
            output, prompt, text = text.split(mark, 2)
            print(output, end="", flush=True)
            try:
                answer = input(prompt)
            except (EOFError, NotImplementedError):  # nobody can type here
                return False
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(f"{answer}\n".encode())
        whole = max(text.partition(mark)[0].rfind(end) for end in "\r\n") + 1
        print(text[:whole], end="", flush=True)
        text = text[whole:]
    print(text, end="", flush=True)
    return True
