"""Starting, resuming or joining the sweep of a launch's name."""

import contextlib
import dataclasses
import os
import re
import shutil
import time

from ..errors import UsageValueError
from ..gpus import leases
from ..gpus.devices import choose, devices_event, faults
from ..model import provenance
from ..model.view import SweepView
from ..shipping import packing
from ..store import control, events, journal, versions
from ..store import options as options_
from ..store.layout import StoreError, SweepPaths
from ..store.options import LaunchSpec
from ..store.records import Device
from . import notices, rerunning, resuming, submitting
from .handover import client_record, start_supervisor
from .searching import Search


class SweepStart:
    def __init__(
        self,
        title: str,
        spec: LaunchSpec,
        options: options_.Options,
        devices: list[Device] | None = None,
    ) -> None:
        """Choose the devices and the folder. Nothing is written yet."""
        self._title, self.spec, self._options = title, spec, options
        self._detachment: list[events.Event] = [events.Detach()] if options.detach else []
        self._devices = [] if self.spec.cluster else devices or choose(self.spec)
        if self._devices and not (devices or options.gpu_ids):
            for fault in faults(self._devices):
                notices.warn(f"{fault} This sweep does without it.")
        if any(device.is_gpu for device in self._devices):
            leases.refuse_other_release(self._devices)
        slug = re.sub(r"[^a-z0-9_]+", "-", self._title.lower())[:30].strip("_-") or "sweep"
        mark = os.urandom(5).hex()  # a launch that drew another's name would resume that sweep
        self._name = options.name or f"{slug}-{time.strftime('%m%d-%H%M%S')}-{mark}"
        self._paths, self._is_new = SweepPaths.named(self._name), False
        self.payload = self._paths.payload(self.spec.payload)

    def submit(
        self, shipment: packing.Shipment, search: Search | None, trials: int, told: list[str]
    ) -> SweepView:
        """`trials` are those that a study will add, and `told` has this launch's notices."""
        self._shipment, self._search, self._trials = shipment, search, trials
        try:
            return self._submit(told)
        except BaseException as error:
            self._undo(isinstance(error, KeyboardInterrupt))
            raise

    def _submit(self, told: list[str]) -> SweepView:
        shipment, if_changed, former = self._shipment, self._options.if_changed, None
        if_changed = "keep" if (rerun := self._options.rerun) else if_changed
        while True:
            self._is_new = self._paths.create()
            reader = journal.Reader(self._paths)
            with control.open_writer(reader) as writer:
                if self._search:
                    shipment.jobs = self._search.earlier(reader.state)
                    self._trials = self._search.to_come(self.spec.trials, len(shipment.jobs))
                stored = resuming.Comparison(
                    reader, shipment, self._options.base_seed, self.spec.spell
                )
                must_rerun = if_changed == "rerun" and stored.mixes
                if isinstance(writer, control.SupervisorConnection):
                    if rerun and reader.state.unfinished:
                        raise UsageValueError(
                            f"The sweep {self._name!r} is still running. Wait for it, or cancel it."
                        )
                    if (stored.changes and not rerun) or must_rerun:
                        raise stored.error(running=True)
                    if any(job.cancelling for job in reader.state.jobs):
                        time.sleep(0.1)  # we could not queue those jobs again until they have ended
                    elif reader.state.unfinished and self._join(reader, writer, told):
                        break
                elif must_rerun:
                    former = resuming.set_aside(writer), stored
                elif stored.changes and if_changed == "error":
                    raise stored.error(running=False)
                else:
                    if rerun:
                        again = rerunning.matching(stored.jobs, dict(rerun), self.spec.spell)
                        rerunning.set_aside(writer, again)
                    for message in stored.notices(if_changed == "keep"):
                        notices.warn(message)
                    self._begin(writer, told, former, stored.outdated)
                    break
        submitting.wait_at_exit(reader)
        reader.launched_by = provenance.this_cell()
        state = reader.refresh()
        found = [state.find(*each) for each in resuming.identities(self._shipment)]
        jobs = [job for job in found if job]
        view = SweepView(reader, None if self.spec.is_open else jobs)
        view.announced.update(told)
        return view

    def _undo(self, interrupted: bool) -> None:
        """Leave nothing of a launch that raised running, since nobody gets a handle on it."""
        paths, reader = self._paths, journal.Reader(self._paths)
        with contextlib.suppress(StoreError):
            if reader.refresh().spec.payload == self.spec.payload:  # it has been recorded
                if interrupted and reader.state.unfinished:
                    control.send(reader, events.Cancel(reason="Its launch was interrupted."))
                return
            if reader.owned():
                return
        unused = self._is_new and not (paths.journal.exists() and paths.journal.stat().st_size)
        shutil.rmtree(paths.folder if unused else self.payload.folder, ignore_errors=True)

    def _begin(
        self,
        ownership: control.Ownership,
        told: list[str],
        former: tuple[SweepPaths, resuming.Comparison] | None,
        outdated: list[int],
    ) -> None:
        """Record the launch. `former` is the sweep that it has just set aside, if any."""
        state, spec, options = ownership.reader.state, self.spec, self._options
        if options.base_seed is not None or state.title:
            seed = state.spec.base_seed if options.base_seed is None else options.base_seed
            spec = dataclasses.replace(spec, base_seed=seed)
        carried = (
            former[1].carry_over(former[0], self._paths) if former and not state.stored else []
        )
        if former and carried:
            spec = dataclasses.replace(spec, base_seed=former[1].base_seed)
        packing.write_files(self._shipment.files, self.payload)
        shipment, trials = self._shipment, self._trials
        provenance.write(self._paths, spec.payload, shipment.source, shipment.values)
        launched = versions.with_seed(shipment.whole_fingerprint, spec.base_seed)
        resuming.record_inputs(self._paths, state.version_of(launched, outdated), shipment)
        header = events.Header(name=self._name, named=options.name is not None)
        records: list[events.Event] = [] if state.name else [header]
        if carried:  # as a launch of their own, which this one then resumes
            records += [events.Launch(self._title, spec, shipment.whole_fingerprint, 0), *carried]
        records += [
            events.Launch(
                self._title, spec, shipment.whole_fingerprint, trials, told, outdated=outdated
            ),
            devices_event(spec, self._devices),
            events.Add(shipment.jobs, shipment.config_fingerprint),
        ]
        start_supervisor(ownership, records + self._detachment)

    def _join(
        self, reader: journal.Reader, connection: control.SupervisorConnection, told: list[str]
    ) -> bool:
        if self.spec.study or reader.state.spec.study:
            raise UsageValueError(
                f"The sweep {self._name!r} is still running, and a study cannot share one. Wait for "
                "it, cancel it, or use another name."
            )
        running, records = reader.state.spec, list[events.Event]()
        aims = [(each.search, each.metric, each.direction) for each in (running, self.spec)]
        if aims[0] != aims[1] and (self._search or running.search or self.spec.metric):
            raise UsageValueError(
                f"The sweep {self._name!r} is still running, with another space or objective. Wait "
                "for it, cancel it, or use another name."
            )
        if self._search:
            records = [events.Configure({"trials": self.spec.trials}), events.Expect(self._trials)]
            running = dataclasses.replace(running, trials=self.spec.trials)
        for message in resuming.ignored_options(running, self.spec):
            notices.warn(message)
        records += resuming.joining_records(reader.state, self._shipment, told)
        data = {k: chunks for k, chunks in self._shipment.files.items() if k.endswith(".data")}
        packing.write_files(data, reader.paths.payload(reader.state.spec.payload))
        return connection.append([*records, client_record(), *self._detachment])
