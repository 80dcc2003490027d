"""`gpujobs doctor`: checking our promises on this machine, for a bug report."""

import contextlib
import functools
import importlib.util
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import system
from ..client.job import Job
from ..client.launching import launch
from ..client.sweep import Sweep
from ..gpus import devices, occupancy, vendors
from ..gpus.leases import LeaseTable
from ..store.layout import SweepPaths, explained_writes, store_root
from ..store.options import NO_CARDS, VISIBLE_DEVICES
from ..store.records import Device
from ..wording import gigabytes, one_line
from . import doctor_jobs

_FRAMEWORKS = {
    "torch": doctor_jobs.with_torch,
    "jax": doctor_jobs.with_jax,
    "cupy": doctor_jobs.with_cupy,
}
_PATIENCE = 60.0  # seconds for any one step
_LEFT_OVER = 256 << 20  # bytes by which a card's use may differ after a job
Work = Callable[..., Any]


class _Failed(Exception):
    pass


def doctor() -> None:
    """Check this machine with real jobs, and print a report. Exits with 1 unless a GPU passes all."""
    report = _Report()
    versions = " ".join(each.version for each in metadata.distributions(name="jupyter_gpujobs"))
    report.say(
        "info",
        f"jupyter_gpujobs {versions}, Python {platform.python_version()}, {platform.platform()}",
    )
    report.check("Locks and leases", _locks)
    report.check("The store, with a job on the CPU", _store)
    idle: list[Device] = []
    report.check("The driver", lambda: _cards(report, idle))
    checked = [name for name in _FRAMEWORKS if idle and _check_with(report, name, idle)]
    if idle and not checked and idle[0].vendor == "nvidia":
        _check_with(report, "", idle)
    report.check("This process has not started CUDA", _parent)
    if not checked:
        advice = "install a GPU build of PyTorch, JAX or CuPy" if idle else "none is idle here"
        report.say("FAIL", f"No GPU could be checked with a framework: {advice}.")
    sys.exit(report.has_failed)


class _Report:
    has_failed = False

    def say(self, mark: str, text: str) -> None:
        self.has_failed |= mark == "FAIL"
        print(f"{mark:<4} {one_line(text)}", flush=True)

    def check(self, title: str, run: Callable[[], str | None]) -> None:
        try:
            self.say("ok", ": ".join(filter(None, [title, run()])))
        except Exception as error:
            kind = "" if isinstance(error, _Failed) else f"{type(error).__name__}: "
            self.say("FAIL", f"{title}: {kind}{str(error).partition(chr(10))[0]}")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise _Failed(problem)


def _until(condition: Callable[[], object], problem: str, patience: float = _PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        _require(time.monotonic() < deadline, problem)
        time.sleep(0.05)


@contextlib.contextmanager
def _sweep(work: Work, configs: list[dict[str, Any]], **options: Any) -> Iterator[Sweep]:
    sweep = launch(work, configs, auto_metrics=False, **options)
    try:
        yield sweep
    finally:
        sweep.delete()


def _locks() -> str:
    with LeaseTable().locked() as (leases, _):
        return f"{system.runtime_folder()}, with {len(leases)} of your jobs running"


def _store() -> str:
    paths = SweepPaths.named(f"doctor-{os.urandom(4).hex()}")
    saved = {name: os.environ[name] for name in NO_CARDS if name in os.environ}
    os.environ.update(NO_CARDS)
    try:
        with _sweep(os.getpid, [{}], name=paths.folder.name) as sweep:
            _require(sweep[0].result(_PATIENCE) != os.getpid(), "it ran in this process")
            with explained_writes(paths.folder):
                locks = [system.try_lock(paths.folder / "probe") for _ in range(2)]
            for lock in filter(None, locks):
                os.close(lock)
            _require(locks[0] is not None, "a new file cannot be locked")
            _require(locks[1] is None, "its locks do not exclude")
    finally:
        for name in NO_CARDS:
            del os.environ[name]
        os.environ.update(saved)
    return str(store_root())


def _cards(report: _Report, idle: list[Device]) -> str:
    """Describe each card, and add those that nobody is using to `idle`."""
    for name in (name for name in VISIBLE_DEVICES if name in os.environ):
        report.say("info", f"{name}={os.environ[name]!r}")
    cards = devices.discover()
    for fault in devices.faults(cards):
        report.say("FAIL", fault)
    _require(
        cards[0].is_gpu and cards[0].detected, "none of NVIDIA's, AMD's or Apple's shows a GPU"
    )
    usages = vendors.usages(cards, patience=5)
    with LeaseTable().locked() as (leases, _):
        leased = {key for lease in leases for key in lease.shares}
    for card in cards:
        usage = usages[card.key]
        is_busy = card.key in leased or occupancy.measure_card(card, usage, 1, [], {}).busy
        memory = "no memory figures"
        if usage.total:
            memory = f"{gigabytes(usage.used or 0)} of {gigabytes(usage.total)} used"
        listed = (
            "no process list"
            if usage.processes is None
            else f"{len(usage.processes)} processes listed"
        )
        traits = [card.name, memory, listed, "exclusive mode" * card.exclusive]
        state = usage.problem or ("is busy, and left alone" if is_busy else "is idle")
        report.say(
            "FAIL" if usage.problem else "info",
            f"{card.label} {state}: {', '.join(filter(None, traits))}",
        )
        idle += [] if usage.problem or is_busy else [card]
    return vendors.VENDORS[cards[0].vendor].version()


def _parent() -> None:
    _require(not system.cuda_is_initialised(), "it has")


def _check_with(report: _Report, package: str, idle: list[Device]) -> bool:
    """Run the checks with that framework, or with the bare driver. False if it cannot use a GPU."""
    if package and not importlib.util.find_spec(package):
        report.say("skip", f"{package} is not installed.")
        return False
    work, title = _FRAMEWORKS.get(package, doctor_jobs.with_driver), package or "The bare driver"
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(_sweep(work, [{}], gpu_ids=card.id))[0] for card in idle]
        with contextlib.suppress(Exception):  # the checks below say what went wrong
            if jobs[0].result(_PATIENCE) is None:
                report.say("skip", f"{package} is not built for this GPU.")
                return False
        for each, job in zip(idle, jobs, strict=True):
            check = functools.partial(_first_job, job, each, package)
            report.check(f"{title} on {each.label}", check)
    card = next((each for each in idle if each.memory), None)
    if card and not card.exclusive:
        report.check(
            f"{title}, out of memory beside another job", lambda: _shared_memory(work, card)
        )
    # Only its memory shows that a job is on the AMD card that it was given.
    for each in (each for each in idle if each is card or each.vendor == "amd"):
        check = functools.partial(_cancel, work, each)
        report.check(f"{title}, memory after a cancel on {each.label}", check)
    if not card or card.exclusive:
        report.say(
            "skip", f"{title}: some memory checks need a card that has figures, and can be shared."
        )
    return True


def _first_job(job: Job, card: Device, package: str) -> str:
    found = job.result(_PATIENCE)
    if is_named := card.vendor == "nvidia":
        seen = [key[4:] for key in found["cards"]]
        _require(seen == [card.key[4:]], f"it ran on {found['cards']}")
    array = found["array"]
    _require(str(getattr(array, "device", "cpu")) == "cpu", "its result is not on the host")
    _require(not system.cuda_is_initialised(), "loading its result started CUDA here")
    is_due = package == "torch" and system.CAN_FORK
    _require(found["preloaded"] or not is_due, "torch was not preloaded")
    preloaded = "preloaded, " if package and found["preloaded"] else ""
    shown = "the card shown, " * is_named
    return f"{shown}{preloaded}result on the host, first array in {found['seconds']:.2f} s"


def _shared_memory(work: Work, card: Device) -> str:
    with tempfile.TemporaryDirectory() as folder:
        size, holding, go = int((card.memory or 0) * 0.55), f"{folder}/holding", f"{folder}/go"
        configs = [
            {"size": size, "holding": holding, "until": go},
            {"size": size, "after": holding},
        ]
        with _sweep(work, configs, gpu_ids=card.id, jobs_per_gpu=2) as sweep:

            def has_ended() -> bool:
                first_failed = sweep[0].status == "failed"
                return first_failed or (sweep[1].attempts > 0 and sweep[1].status != "running")

            _until(has_ended, "the second job neither failed nor finished")
            _require(
                "again alone" in sweep[1].reason,
                f"it was not recognised: {[j.reason for j in sweep]}",
            )
            Path(go).touch()
            _require(sweep[1].result(_PATIENCE)["attempt"] == 2, "it did not run again")
    return "recognised, and run again alone"


def _cancel(work: Work, card: Device) -> str:
    def used() -> int:
        return vendors.usages([card], patience=5)[card.key].used or 0

    with tempfile.TemporaryDirectory() as folder:
        size, holding, before = (card.memory or 0) // 8, Path(folder, "holding"), used()
        config = {"size": size, "holding": str(holding), "until": f"{folder}/never"}
        with _sweep(work, [config], gpu_ids=card.id) as sweep:
            _until(lambda: holding.exists() or sweep.done, "the job did not start")
            _require(
                used() - before >= size / 2, f"the card does not show its memory. {sweep[0].reason}"
            )
            sweep.cancel()
            sweep.wait(_PATIENCE)
            _until(lambda: used() <= before + _LEFT_OVER, "it was not freed", patience=5)
    return "freed"
