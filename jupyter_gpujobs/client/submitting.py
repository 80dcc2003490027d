"""Giving a sweep work, whether or not its supervisor is still there."""

import atexit
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..scheduler.starting import client_record, start_supervisor
from ..shipping import packing
from ..store import control
from ..store.journal import Reader
from ..store.layout import StoreError
from ..store.records import MAX_JOBS, JobState, Record
from . import configs as configs_
from . import waiting
from .notices import warn
from .view import View

_KEPT_IN_MEMORY = 16 << 20  # bytes
_launched: "weakref.WeakSet[Reader]" = weakref.WeakSet()  # a running supervisor's thread holds each
_adding = threading.Lock()


@dataclass
class Origin:
    """What the launching process remembers, since a finished sweep's payload is removed."""

    check: Callable[[list[Record]], None]
    repack: Callable[[], packing.Files]
    files: packing.Files | None = None

    def remember(self, files: packing.Files) -> None:
        if sum(len(chunk) for chunks in files.values() for chunk in chunks) <= _KEPT_IN_MEMORY:
            self.files = {name: [b"".join(chunks)] for name, chunks in files.items()}


def check_detachable(study: bool, cluster: bool) -> None:
    if study:
        raise ValueError(
            "A study cannot be detached: this kernel asks Optuna for each trial. Give the study "
            "persistent storage, and launch it again after a restart to continue."
        )
    if cluster:
        raise ValueError(
            "A sweep on a cluster cannot be detached: its Client, and often the cluster itself, end "
            "with this kernel. Give it a name, and launch that again to resume."
        )


def add(view: View, origin: Origin | None, configs: Any) -> list[JobState]:
    with _adding:
        state = view.refresh(0)
        more = configs_.normalise(configs, MAX_JOBS - len(state.jobs))
        if not more:
            return []
        if origin:
            origin.check(more)
        shipment = packing.pack_configs(more, view.reader.paths.payload(state.plan.payload))
        for message in shipment.warnings:
            warn(message)
        before = len(state.jobs)
        submit(view.reader, origin, [addition(shipment, shipment.jobs)], shipment.files)
        keys = {key for key, _ in shipment.jobs}  # another notebook may be adding too
        added = [job for job in state.jobs[before:] if job.key in keys][: len(more)]
        view.configs |= {job.number: config for job, config in zip(added, more, strict=True)}
        if view.jobs is not state.jobs:
            view.jobs += added
        return added


def retry(view: View, origin: Origin | None, numbers: list[int]) -> None:
    current = {job.number for job in view.state.jobs}
    if not current.issuperset(numbers):
        raise StoreError(
            f"The sweep {view.state.name!r} has since been launched with other configs. Use that "
            "launch's handle, or attach() to it."
        )
    submit(view.reader, origin, [{"event": "retry", "jobs": numbers}], {})


def addition(shipment: packing.Shipment, jobs: list[tuple[str, Record]]) -> Record:
    return {"event": "add", "jobs": jobs, "fingerprint": shipment.config_fingerprint}


def submit(
    reader: Reader, origin: Origin | None, records: list[Record], files: packing.Files
) -> None:
    while True:
        with control.reach(reader) as writer:
            payload = reader.paths.payload(reader.state.plan.payload)
            if isinstance(writer, control.Ownership):
                if not payload.manifest.exists():
                    packing.write_files(_shipped_again(reader, origin), payload)
                packing.write_files(files, payload)
                start_supervisor(writer, records)
                break
            packing.write_files(files, payload)
            if writer.append([*records, client_record()]):
                break
    wait_at_exit(reader)
    reader.refresh()


def _shipped_again(reader: Reader, origin: Origin | None) -> packing.Files:
    if origin is None:
        raise StoreError(
            f"The sweep {reader.state.name!r} has finished, so its code is no longer stored. Launch "
            "the function with that name and all the configs: finished jobs are kept."
        )
    return origin.files or origin.repack()


def wait_at_exit(reader: Reader) -> None:
    _launched.add(reader)
    # Last in, first out: we must wait before a Dask cluster that was made earlier is closed.
    atexit.unregister(_finish_script)
    atexit.register(_finish_script)


def _finish_script() -> None:
    """A script that ends normally waits for its sweeps. A closed session or a crash does not."""
    if hasattr(sys, "ps1") or hasattr(sys, "last_value") or waiting.in_kernel():
        return
    try:
        for reader in list(_launched):
            if not (reader.refresh().detached or reader.state.paused):
                waiting.wait(View(reader))
                for thread in reader.helpers:
                    thread.join()
    except KeyboardInterrupt:
        print("Interrupted. The jobs that are still running stop now.", file=sys.stderr)
