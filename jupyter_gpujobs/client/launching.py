"""`launch`: check everything, capture the code, and hand the sweep to a supervisor."""

import dataclasses
import functools
import json
import numbers
import os
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .. import secrets, system
from ..analysis.modules.origins import shell
from ..cluster.address import describe_cluster
from ..configs import dotted
from ..configs.parameters import Parameters
from ..errors import UsageTypeError, UsageValueError
from ..shipping import packing
from ..shipping.definitions.loading import main_namespace
from ..store import options as options_
from ..store.layout import INSIDE_A_JOB
from ..store.options import LaunchSpec, flag, keyword
from ..store.records import AnyDict, Device
from ..wording import one_line, suggestion
from . import configs as configs_
from . import notices, preparing, ranges, searching, submitting
from .preparing import SweptCell
from .starting import SweepStart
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
        if options.detach and (why := system.why_nothing_outlives_us()):
            notices.warn(f"This sweep may end with its kernel although it is detached: {why}.")
        return _launch(function, configs, options, cell, study, devices, told)


def _launch(
    function: Callable[..., object],
    given: Any,
    options: options_.Options,
    cell: SweptCell | None,
    study: StudySpec | None,
    devices: list[Device] | None,
    told: list[str],
) -> Sweep:
    parameters, title, spell = Parameters(function), _title(function), flag if cell else keyword
    configs, drawn = ranges.split(configs_.normalise(given))
    if options.trials or any(drawn):
        ranges.refuse_inside_lists(configs)
    if is_search := searching.is_search(drawn, options, spell):
        options.trials = min(filter(None, [options.trials, options.limit]), default=None)
    configs = configs if is_search else configs[: options.limit]
    configs = configs_.for_parameter(configs, parameters.whole)
    if options.task and configs:
        _check_tasks(options.task, configs, spell("task"))
    configs_.check_signature(parameters, title, configs)
    spec = _spec(options, parameters, cell, study)
    start = SweepStart(secrets.masked(cell.title if cell else title), spec, options, devices)
    shipment, repack = _capture(cell or function, title, configs, options, start)
    search = searching.Search(shipment.jobs, drawn, spec.seed_keys) if is_search else None
    if search:
        shipment.files[start.payload.space.name], spec.search = [search.file], search.digest
    fits = functools.partial(configs_.check_signature, parameters, title)
    check = functools.partial(_check_swept, cell.request.axes.always) if cell else fits
    cache = submitting.PayloadCache(shipment, repack, check)
    view = start.submit(shipment, search, study.trials if study else 0, told)
    if not spec.is_open:
        view.configs = {job.number: c for job, c in zip(view.jobs, configs, strict=False)}
    return Sweep(view, cache)


def _spec(
    options: options_.Options,
    parameters: Parameters,
    cell: SweptCell | None,
    study: StudySpec | None,
) -> LaunchSpec:
    direction = "min" if options.minimize else "max" if options.maximize else ""
    return LaunchSpec(
        payload=os.urandom(6).hex(),
        base_seed=int.from_bytes(os.urandom(4), "big"),
        cluster=options.cluster is not None,
        study=study is not None,
        direction=study.direction if study else direction,
        metric=study.metric if study else options.minimize or options.maximize or "",
        record=study.record if study else None,
        takes_config=parameters.whole,
        variable=cell.variable if cell else "",
        save=list(cell.save) if cell else [],
        **{name: getattr(options, name) for name in options_.RunOptions.__dataclass_fields__},
    )


def _capture(
    what: Callable[..., object] | SweptCell,
    title: str,
    configs: list[AnyDict],
    options: options_.Options,
    start: SweepStart,
) -> tuple[packing.Shipment, Callable[[], packing.Shipment]]:
    """Plan and pack, and say what that found. Gives the shipment, and a way to pack it again."""
    spec, cell = start.spec, what if isinstance(what, SweptCell) else None
    cluster = describe_cluster(options, spec.spell) if spec.cluster else None
    how = (start.payload, options.env or {}, spec.cluster)
    pack = functools.partial(packing.pack, title, configs, *how)
    shipment, lines, planned, repack = preparing.prepare(what, configs, pack)
    if planned:
        spec.label_keys, spec.seed_keys = planned.labels, planned.replicates
    if text := "\n".join(map(one_line, lines)):  # a function's caller may be reading stdout
        print(text) if cell else shell().display_pub.publish({"text/plain": text})
    if cluster:
        shipment.files[start.payload.cluster.name] = [json.dumps(cluster).encode()]
    with secrets.hiding(options.env or {}) as found:
        texts = shipment.source | (cell.source if cell else {})
        shipment.source = {name: found.masked(text) for name, text in texts.items()}
    for message in shipment.warnings + ([] if cell else _shadowed_keys(configs, shipment)):
        notices.warn(message)
    return shipment, repack


def _check_tasks(tasks: list[str], configs: list[AnyDict], option: str) -> None:
    keys = {key for each in configs for key, _ in dotted.leaves(configs_.without_whole(each))}
    known = keys | {key.rpartition(".")[2] for key in keys}
    for name in (each for each in tasks if each not in known):
        raise UsageValueError(f"{option}: the configs have no {name!r}.{suggestion(name, known)}")


def _title(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _shadowed_keys(configs: list[AnyDict], shipment: packing.Shipment) -> list[str]:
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


def _check_swept(swept: Collection[str], configs: list[AnyDict]) -> None:
    for index, config in enumerate(configs):
        if missing := [name for name in swept if name not in config]:
            raise UsageTypeError(f"configs[{index}] has no {missing[0]!r}, which this cell sweeps.")
