"""`launch`: check everything, capture the code, and hand the sweep to a supervisor."""

import contextlib
import dataclasses
import functools
import json
import numbers
import os
import re
import shutil
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .. import secrets, system
from ..analysis.modules.origins import shell
from ..cluster.address import describe_cluster
from ..configs import dotted
from ..configs.parameters import Parameters
from ..errors import UsageTypeError, UsageValueError
from ..gpus import leases
from ..gpus.devices import choose, devices_event, faults
from ..model import provenance
from ..model.view import SweepView
from ..shipping import packing
from ..shipping.definitions.loading import main_namespace
from ..store import control, events, journal, versions
from ..store import options as options_
from ..store.layout import INSIDE_A_JOB, StoreError, SweepPaths
from ..store.options import LaunchSpec, flag, keyword
from ..store.records import Device, Record
from ..wording import one_line, suggestion
from . import configs as configs_
from . import notices, preparing, ranges, rerunning, resuming, searching, submitting
from .handover import client_record, start_supervisor
from .preparing import SweptCell
from .sweep import Sweep


class StudySpec(NamedTuple):
    trials: int  # that it will add
    direction: str
    metric: str
    record: list[Any] | None  # as in `LaunchSpec`


@dataclasses.dataclass
class LaunchArguments(options_.Options):
    func: Callable[..., object]
    configs: Any


@options_.takes(LaunchArguments)
def launch(func: Callable[..., object], configs: Any, **options: Any) -> Sweep:
    """Run `func(**config)` for each config, each in a fresh process, and return at once.

    `configs` is a list of dicts or dataclass instances, such as `grid(...)` gives, or a DataFrame.
    A function like `def train(config)` gets each config whole.
    """
    return start(func, configs, options_.check(options))


def start(
    function: Callable[..., object],
    configs: Any,
    options: options_.Options,
    *,
    cell: SweptCell | None = None,
    study: StudySpec | None = None,
    devices: list[Device] | None = None,
) -> Sweep:
    """Launch with checked options."""
    if os.environ.get(INSIDE_A_JOB):
        raise RuntimeError(
            "A job cannot launch a sweep: it would wait for the slot that it holds itself. Return "
            "the configs, and pass them to sweep.add() in the notebook."
        )
    if not callable(function):
        raise UsageTypeError(
            f"func must be a function, not {type(function).__name__}. Pass train, not train(...)."
        )
    spell = flag if cell else keyword
    for name, why in system.REFUSED.items():
        if getattr(options, name) is not None:
            raise UsageValueError(f"{spell(name)} {why}.")
    if options.detach:
        submitting.check_detachable(study is not None, options.cluster is not None)
    with notices.gathering() as told:
        listed = configs_.normalise(configs)
        launch_ = _Launch(function, listed, options, cell, study, devices)
        try:
            return launch_.submit(told)
        except BaseException as error:
            launch_.undo(isinstance(error, KeyboardInterrupt))
            raise


class _Launch:
    def __init__(
        self,
        function: Callable[..., object],
        configs: list[Record],
        options: options_.Options,
        cell: SweptCell | None,
        study: StudySpec | None,
        devices: list[Device] | None,
    ) -> None:
        parameters = Parameters(function)
        configs, drawn = ranges.split(configs)
        if options.trials or any(drawn):
            ranges.refuse_inside_lists(configs)
        if is_search := searching.is_search(drawn, options, flag if cell else keyword):
            options.trials = min(filter(None, [options.trials, options.limit]), default=None)
        configs = configs if is_search else configs[: options.limit]
        configs = configs_.for_parameter(configs, parameters.whole)
        if options.task and configs:
            _check_tasks(options.task, configs, (flag if cell else keyword)("task"))
        objective = options.minimize or options.maximize or ""
        direction = "min" if options.minimize else "max" if options.maximize else ""
        self._configs, self._options, self._trials = configs, options, study.trials if study else 0
        self._detachment: list[events.Event] = [events.Detach()] if options.detach else []
        title = _title(function)
        self._title = secrets.masked(cell.title if cell else title)
        configs_.check_signature(parameters, title, configs)
        self._spec = LaunchSpec(
            payload=os.urandom(6).hex(),
            base_seed=int.from_bytes(os.urandom(4), "big"),
            cluster=options.cluster is not None,
            study=study is not None,
            direction=study.direction if study else direction,
            metric=study.metric if study else objective,
            record=study.record if study else None,
            takes_config=parameters.whole,
            variable=cell.variable if cell else "",
            save=list(cell.save) if cell else [],
            **{name: getattr(options, name) for name in options_.RunOptions.__dataclass_fields__},
        )
        self._devices = [] if self._spec.cluster else devices or choose(self._spec)
        if self._devices and not (devices or options.gpu_ids):
            for fault in faults(self._devices):
                notices.warn(f"{fault} This sweep does without it.")
        if any(device.is_gpu for device in self._devices):
            leases.refuse_other_release(self._devices)
        slug = re.sub(r"[^a-z0-9_]+", "-", self._title.lower())[:30].strip("_-") or "sweep"
        self._name = options.name or f"{slug}-{time.strftime('%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._paths, self._is_new = SweepPaths.named(self._name), False
        self._payload = payload = self._paths.payload(self._spec.payload)
        cluster: packing.Files = {}
        if self._spec.cluster:
            cluster[payload.cluster.name] = [
                json.dumps(describe_cluster(options, self._spec.spell)).encode()
            ]
        how = (options.env or {}, self._spec.cluster)
        pack = functools.partial(packing.pack, title, configs, payload, *how)
        self._shipment, lines, planned, repack = preparing.prepare(cell or function, configs, pack)
        if planned:
            keys: Record = {"label_keys": planned.labels, "seed_keys": planned.replicates}
            self._spec = dataclasses.replace(self._spec, **keys)
        if text := "\n".join(map(one_line, lines)):  # a function's caller may be reading stdout
            print(text) if cell else shell().display_pub.publish({"text/plain": text})
        self._shipment.files |= cluster
        self._search = None
        if is_search:
            self._search = searching.Search(self._shipment.jobs, drawn, self._spec.seed_keys)
            self._shipment.files[payload.space.name] = [self._search.file]
            self._spec = dataclasses.replace(self._spec, search=self._search.digest)
        with secrets.hiding(options.env or {}) as found:
            texts = self._shipment.source | (cell.source if cell else {})
            self._shipment.source = {name: found.masked(text) for name, text in texts.items()}
        about_keys = [] if cell else _shadowed_keys(configs, self._shipment)
        for message in self._shipment.warnings + about_keys:
            notices.warn(message)
        if options.detach and (why := system.why_nothing_outlives_us()):
            notices.warn(f"This sweep may end with its kernel although it is detached: {why}.")
        fits = functools.partial(configs_.check_signature, parameters, title)
        check = functools.partial(_check_swept, cell.request.axes.always) if cell else fits
        self._cache = submitting.PayloadCache(self._shipment, repack, check)

    def submit(self, told: list[str]) -> Sweep:
        """Start, resume or join the sweep. `told` has this launch's notices."""
        shipment, if_changed, former = self._shipment, self._options.if_changed, None
        if_changed = "keep" if (rerun := self._options.rerun) else if_changed
        while True:
            self._is_new = self._paths.create()
            reader = journal.Reader(self._paths)
            with control.open_writer(reader) as writer:
                if self._search:
                    shipment.jobs = self._search.earlier(reader.state)
                    self._trials = self._search.to_come(self._spec.trials, len(shipment.jobs))
                stored = resuming.Comparison(
                    reader, shipment, self._options.base_seed, self._spec.spell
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
                        again = rerunning.matching(stored.jobs, dict(rerun), self._spec.spell)
                        rerunning.set_aside(writer, again)
                    for message in stored.notices(if_changed == "keep"):
                        notices.warn(message)
                    self._begin(writer, told, former, stored.outdated)
                    break
        submitting.wait_at_exit(reader)
        state = reader.refresh()
        found = [state.find(*each) for each in resuming.identities(self._shipment)]
        jobs = [job for job in found if job]
        view = SweepView(reader, None if self._spec.is_open else jobs)
        if not self._search:
            view.configs = {job.number: c for job, c in zip(jobs, self._configs, strict=True)}
        view.announced.update(told)
        return Sweep(view, self._cache)

    def undo(self, interrupted: bool) -> None:
        """Leave nothing of a launch that raised running, since nobody gets a handle on it."""
        paths, reader = self._paths, journal.Reader(self._paths)
        with contextlib.suppress(StoreError):
            if reader.refresh().spec.payload == self._spec.payload:  # it has been recorded
                if interrupted and reader.state.unfinished:
                    control.send(reader, events.Cancel(reason="Its launch was interrupted."))
                return
            if reader.owned():
                return
        unused = self._is_new and not (paths.journal.exists() and paths.journal.stat().st_size)
        shutil.rmtree(paths.folder if unused else self._payload.folder, ignore_errors=True)

    def _begin(
        self,
        ownership: control.Ownership,
        told: list[str],
        former: tuple[SweepPaths, resuming.Comparison] | None,
        outdated: list[int],
    ) -> None:
        """Record the launch. `former` is the sweep that it has just set aside, if any."""
        state, spec, options = ownership.reader.state, self._spec, self._options
        if options.base_seed is not None or state.title:
            seed = state.spec.base_seed if options.base_seed is None else options.base_seed
            spec = dataclasses.replace(spec, base_seed=seed)
        carried = (
            former[1].carry_over(former[0], self._paths) if former and not state.stored else []
        )
        if former and carried:
            spec = dataclasses.replace(spec, base_seed=former[1].base_seed)
        packing.write_files(self._shipment.files, self._payload)
        shipment, trials = self._shipment, self._trials
        provenance.write(self._paths, spec.payload, shipment.source)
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
        if self._spec.study or reader.state.spec.study:
            raise UsageValueError(
                f"The sweep {self._name!r} is still running, and a study cannot share one. Wait for "
                "it, cancel it, or use another name."
            )
        running, records = reader.state.spec, list[events.Event]()
        aims = [(each.search, each.metric, each.direction) for each in (running, self._spec)]
        if aims[0] != aims[1] and (self._search or running.search or self._spec.metric):
            raise UsageValueError(
                f"The sweep {self._name!r} is still running, with another space or objective. Wait "
                "for it, cancel it, or use another name."
            )
        if self._search:
            records = [events.Configure({"trials": self._spec.trials}), events.Expect(self._trials)]
            running = dataclasses.replace(running, trials=self._spec.trials)
        for message in resuming.ignored_options(running, self._spec):
            notices.warn(message)
        records += resuming.joining_records(reader.state, self._shipment, told)
        data = {k: chunks for k, chunks in self._shipment.files.items() if k.endswith(".data")}
        packing.write_files(data, reader.paths.payload(reader.state.spec.payload))
        return connection.append([*records, client_record(), *self._detachment])


def _check_tasks(tasks: list[str], configs: list[Record], option: str) -> None:
    keys = {key for each in configs for key, _ in dotted.leaves(configs_.without_whole(each))}
    known = keys | {key.rpartition(".")[2] for key in keys}
    for name in (each for each in tasks if each not in known):
        raise UsageValueError(f"{option}: the configs have no {name!r}.{suggestion(name, known)}")


def _title(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _shadowed_keys(configs: list[Record], shipment: packing.Shipment) -> list[str]:
    """Notices of keys that the code also reads as globals, where it probably meant the config's."""
    main, keys = main_namespace(), dict.fromkeys(key for config in configs for key in config)
    return [
        f"{key!r} is a config key, but shipped code also reads a notebook global of that name, and "
        "sees the notebook's value there, not the config's. Pass it on as an argument."
        for key in keys
        if key in shipment.names
        and key in main
        and any(_is_alternative(config[key], main[key]) for config in configs if key in config)
    ]


def _is_alternative(value: object, usual: object) -> bool:
    """Whether it is another value of the same kind, as 0.1 is for 1, but "mnist" is not for a table."""
    if isinstance(value, numbers.Number) and isinstance(usual, numbers.Number):
        return value != usual
    if type(value) is type(usual):
        return value != usual if isinstance(value, str) else value is not usual
    return value is None or usual is None


def _check_swept(swept: Collection[str], configs: list[Record]) -> None:
    for index, config in enumerate(configs):
        if missing := [name for name in swept if name not in config]:
            raise UsageTypeError(f"configs[{index}] has no {missing[0]!r}, which this cell sweeps.")
