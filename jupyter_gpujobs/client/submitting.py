"""Giving a sweep work, whether or not its supervisor is still there."""

import atexit
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..configs import dotted
from ..errors import UsageValueError
from ..gpus.devices import choose, devices_event
from ..model.view import SweepView
from ..shipping import manifest, packing
from ..shipping.packing import Shipment
from ..store import control, events, inputs, versions
from ..store.journal import Reader
from ..store.layout import StoreError
from ..store.options import keyword
from ..store.records import MAX_JOBS, AnyDict, JobState, Status
from ..wording import listed
from . import configs as configs_
from . import notices, ranges, waiting
from .handover import client_record, start_supervisor

ConfigCheck = Callable[[list[AnyDict]], None]
_KEPT_IN_MEMORY = 16 << 20  # bytes
_launched: list[Reader] = []
_adding = threading.Lock()


class PayloadCache:
    """Keeps a launch's payload in the kernel, since that of an unnamed sweep is removed when it ends."""

    def __init__(
        self, shipment: Shipment, repack: Callable[[], Shipment], check: ConfigCheck
    ) -> None:
        self.check, self._repack, self._fingerprint = check, repack, shipment.fingerprint
        self._names = set(shipment.files)
        self._kept: packing.Files = {
            name: [b"".join(chunks)]
            for name, chunks in shipment.files.items()
            if sum(map(len, chunks)) <= _KEPT_IN_MEMORY
        }

    def differences(self, fingerprint: dict[str, str]) -> list[str]:
        return versions.differences(fingerprint, self._fingerprint)

    def kept(self, name: str) -> bytes:
        return b"".join(self._kept.get(name, ()))

    def files(self) -> packing.Files:
        """The payload's files. Those too large to keep are captured again, if nothing has changed."""
        if self._names <= self._kept.keys():
            return self._kept
        fresh = self._repack()
        changed = self.differences(fresh.fingerprint)
        if changed or not self._names <= {*fresh.files, *self._kept}:
            raise UsageValueError(
                "This sweep has finished, and its data was too large to keep. Since its launch, "
                f"this has changed: {', '.join(changed) or 'a config value'}. Launch a new sweep."
            )
        return fresh.files | self._kept


def check_detachable(study: bool, cluster: bool) -> None:
    if study:
        raise UsageValueError(
            "A study cannot be detached: this kernel asks Optuna for each trial. Give the study "
            "persistent storage, and launch it again after a restart to continue."
        )
    if cluster:
        raise UsageValueError(
            "A sweep on a cluster cannot be detached: its Client, and often the cluster itself, end "
            "with this kernel. Give it a name, and launch that again to resume."
        )


def add(
    view: SweepView, cache: PayloadCache | None, configs: Any, trials: int = 0
) -> list[JobState]:
    """Queue more configs, of which `trials` are among those that a study expects."""
    with _adding, notices.gathering() as told:
        state = view.refresh(0)
        more = configs_.normalise(configs, MAX_JOBS - len(state.jobs))
        more = configs_.for_parameter(more, state.spec.takes_config)
        if not more:
            return []
        if any(ranges.split(more)[1]):
            raise UsageValueError(
                "add() takes no range. For more trials, call configure(trials=...)."
            )
        if cache:
            cache.check(more)
        _check_optimisers(more)
        if not trials:
            check_inputs(view)
        shipment = packing.pack_configs(more, view.reader.paths.payload(state.spec.payload))
        for message in shipment.warnings:
            if message not in view.announced:
                notices.warn(message)
        view.announced.update(told)
        before = len(state.jobs)
        record = events.Add(shipment.jobs, shipment.config_fingerprint, trials, told)
        submit(view.reader, cache, [record], shipment.files)
        keys = {key for key, _ in shipment.jobs}  # another notebook may be adding too
        added = [job for job in state.jobs[before:] if job.key in keys][: len(more)]
        view.configs |= {job.number: config for job, config in zip(added, more, strict=True)}
        if view.jobs is not state.jobs:
            view.jobs += added
        return added


def check_inputs(view: SweepView) -> None:
    """Refuse more jobs if they would not have the data and packages that the finished ones had."""
    state = view.state
    if state.counts[Status.DONE] and (
        changed := inputs.changes(view.reader.paths, state.code_version)
    ):
        raise UsageValueError(
            f"Since this sweep's jobs ran, this has changed: {listed(changed)}. Launch again."
        )


def _check_optimisers(configs: list[AnyDict]) -> None:
    """Refuse an optimiser that would train nothing: added configs are not tied to the job's globals."""
    if not (torch := sys.modules.get("torch")):
        return
    for config in configs:
        values = dict(dotted.leaves(configs_.without_whole(config)))
        items = (x for v in values.values() for x in (v if isinstance(v, list | tuple) else [v]))
        if any(isinstance(each, torch.nn.Module | torch.Tensor) for each in items):
            continue
        for name in (k for k, v in values.items() if isinstance(v, torch.optim.Optimizer)):
            raise UsageValueError(
                f"The optimiser in {name!r} would get its own copy of the parameters, and not train "
                "the job's model. Build it inside the job, or put the model in the same config."
            )


def retry(view: SweepView, cache: PayloadCache | None, numbers: list[int]) -> None:
    current = {job.number for job in view.state.jobs}
    if not current.issuperset(numbers):
        raise StoreError(
            f"The sweep {view.state.name!r} has since been launched with other configs. Use that "
            "launch's handle, or attach() to it."
        )
    if view.state.spec.study:
        notices.warn(
            "Optuna has already been told how these trials ended, and will not get their new "
            "results. For more trials, launch the study again."
        )
    goes_on = view.state.spec.search and (
        view.state.was_interrupted or view.state.spec.max_failures
    )
    submit(view.reader, cache, [events.Retry(numbers), *[events.Expect(1)] * bool(goes_on)], {})


def submit(
    reader: Reader, cache: PayloadCache | None, records: list[events.Event], files: packing.Files
) -> None:
    while True:
        with control.open_writer(reader) as writer:
            if cache and cache.differences(reader.state.fingerprint):
                raise UsageValueError(
                    f"The sweep {reader.state.name!r} has since been launched with other code. Use "
                    "that launch's handle."
                )
            payload = reader.paths.payload(reader.state.spec.payload)
            if isinstance(writer, control.Ownership):
                if not (
                    payload.cluster if reader.state.spec.cluster else payload.manifest
                ).exists():
                    packing.write_files(_restore_payload(reader, cache), payload)
                manifest.untrim(payload, cache.kept(payload.manifest.name) if cache else None)
                packing.write_files(files, payload)
                start_supervisor(writer, [*records, *([] if cache else _devices_here(reader))])
                break
            packing.write_files(files, payload)
            if writer.append([*records, client_record()]):
                break
    wait_at_exit(reader)
    reader.refresh()


def _devices_here(reader: Reader) -> list[events.Event]:
    """Choose an attached sweep's devices again, since the stored ones were another session's."""
    state = reader.state
    if state.spec.cluster:
        return []
    devices = choose(state.spec, spell=keyword)
    if not devices[0].is_gpu and devices[0].key not in state.slots:
        raise UsageValueError(
            f"The sweep {state.name!r} ran on GPUs, and there is none here. Go where there is one, "
            "or launch it again by name to run the rest on the CPU."
        )
    return [devices_event(state.spec, devices)]


def _restore_payload(reader: Reader, cache: PayloadCache | None) -> packing.Files:
    if cache is None:
        what = "its cluster" if reader.state.spec.cluster else "its code"
        raise StoreError(
            f"The sweep {reader.state.name!r} has finished, so {what} is no longer stored. Launch "
            "the function with that name and all the configs: finished jobs are kept."
        )
    return cache.files()


def launched() -> list[Reader]:
    """The sweeps that this process has given work to, and that may still be running."""
    return list(_launched)


def wait_at_exit(reader: Reader) -> None:
    _launched[:] = [*(each for each in _launched if each is not reader and each.owned()), reader]
    # Last in, first out: we must wait before a Dask cluster that was made earlier is closed.
    atexit.unregister(_finish_script)
    atexit.register(_finish_script)


def _finish_script() -> None:
    """Wait for the sweeps of a script that ends normally, but not of a session or a crash."""
    if waiting.is_interactive() or hasattr(sys, "last_value"):
        return
    try:
        for reader in list(_launched):
            if not (reader.refresh().detached or reader.state.paused):
                waiting.wait(SweepView(reader))
                for thread in reader.helpers:
                    thread.join()
    except KeyboardInterrupt:
        print("Interrupted. The jobs that are still running stop now.", file=sys.stderr)
