"""An agent: runs one sweep's jobs beside one Dask worker, just as a supervisor does on its host.

It keeps the payload and the jobs' files in a scratch folder, and ends when its link to the worker
does. The supervisor chooses the cards; the host's leases still have the last word.
"""

import contextlib
import dataclasses
import os
import shutil
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from .. import system
from ..gpus import nvidia, placement, vendors
from ..gpus.devices import choose
from ..gpus.leases import LeaseTable
from ..gpus.occupancy import Kernels, measure_card
from ..gpus.placement import Card, Lease, SlotRequest, Wait
from ..gpus.usage import DriverError, Usage
from ..local.loop import Loop
from ..local.runner import HostRunner
from ..local.watch import GRACE
from ..store.events import Event
from ..store.following import Follower
from ..store.layout import SweepPaths
from ..store.options import LaunchSpec
from ..store.records import AnyDict, Attempt, Device, Outcome, Status
from . import transfer
from .transfer import frame

_TICK = 0.1  # seconds between looks at the jobs' files
_USAGE_EVERY = 3.0
# A batch system ends a worker by signalling all its processes, and a job may go just before we do.
_DEATH_DELAY = 1.0


class _Unfit(Exception):
    """This worker cannot run the sweep. The message continues a sentence that names the worker."""


class Agent:
    def __init__(self, link: socket.socket, scratch: Path, options: AnyDict) -> None:
        self._worker = options["worker"]
        self.kernels: Kernels = {self._worker: {}}  # its own CUDA context is not somebody else's
        self._link, self._name, self._spec = link, options["name"], LaunchSpec(**options["spec"])
        self._paths = SweepPaths(scratch / "sweep")
        self._payload = self._paths.payload(self._spec.payload)
        self._payload.folder.mkdir(parents=True)
        self._devices = _usable_devices(self._spec)
        self._loop, self._frames, self._table = Loop(), transfer.FrameReader(), LeaseTable()
        self._runner: HostRunner | None = None  # once the payload is here
        self._running: dict[int, transfer.Sender] = {}
        self._endings: list[Iterator[bytes]] = []
        self._refused: dict[tuple[str, ...], SlotRequest] = {}  # by the cards that it wanted
        self._unsent = bytearray(frame("hello", devices=[vars(d) for d in self._devices]))
        self._diagnostics = Follower(Path(options["diagnostics"]))
        self._leaving = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_leaving", True))
        self._link.setblocking(False)
        self._loop.watch(self._link.fileno(), self._read)
        next_tick = next_usage = 0.0
        while not self._leaving and os.getppid() == self._worker:
            if time.monotonic() >= next_usage:
                next_usage = time.monotonic() + _USAGE_EVERY
                self._tell_usage()
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK
                self._tick()
            self._write()
            self._loop.run_once(0.002 if self._unsent or self._endings else _TICK)

    def close(self) -> None:
        """Stop the jobs, giving them their usual time to save their work."""
        self._loop.forget(self._link.fileno())
        self._link.close()
        if self._runner:
            for number in list(self._running):
                self._runner.stop(number, Status.INTERRUPTED, "")
            deadline = time.monotonic() + GRACE + 1
            while self._running and time.monotonic() < deadline:
                self._loop.run_once(_TICK)
            self._runner.close()

    def started(self, attempt: Attempt, devices: Sequence[Device]) -> None:
        number = attempt.number
        self._running[number] = transfer.Sender(self._paths.job(number), number)
        self._unsent += frame("started", job=number)

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        self._endings.append(
            self._ending(attempt.number, self._running.pop(attempt.number), outcome)
        )

    def record(self, event: Event) -> None:
        """Do nothing: only `jobs_per_gpu="auto"` records anything, and a cluster refuses that."""

    def _ending(self, number: int, source: transfer.Sender, outcome: Outcome) -> Iterator[bytes]:
        paths, trusted_at = self._paths.job(number), time.monotonic() + _DEATH_DELAY
        while outcome.status == Status.FAILED and not paths.error.exists():
            if time.monotonic() >= trusted_at:
                break
            yield b""
        try:
            yield from source.last_frames()
        except OSError as error:
            reason = f"The job's files cannot be read on its worker: {error}. Leave them readable."
            outcome = Outcome(Status.FAILED, reason, outcome.duration)
        shutil.rmtree(paths.folder, ignore_errors=True)
        yield self._new_diagnostics() + frame("ended", job=number, outcome=vars(outcome))

    def _new_diagnostics(self) -> bytes:
        return b"".join(frame("diagnostics", new) for new in self._diagnostics.read(transfer.CHUNK))

    def _tick(self) -> None:
        if self._runner:
            self._runner.tick()
        self._unsent += self._new_diagnostics()
        for _ in range(transfer.BATCH // transfer.CHUNK):
            if len(self._unsent) >= transfer.BATCH:  # the rest waits on disk
                break
            if not (news := b"".join(source.new_frames() for source in self._running.values())):
                break
            self._unsent += news
        usages = vendors.usages(self._devices, 0.25) if self._refused else {}
        for keys, request in list(self._refused.items()):
            with contextlib.suppress(TimeoutError), self._table.locked() as (leases, claims):
                cards = [card for card in self._cards(usages, leases) if card.device.key in keys]
                now = dataclasses.replace(request, barred=self._table.barred(self._devices))
                if not isinstance(placement.place(now, cards, leases, claims), Wait):
                    del self._refused[keys]
                    self._unsent += frame("free", cards=keys)

    def _cards(self, usages: dict[str, Usage], leases: list[Lease]) -> list[Card]:
        return [
            measure_card(d, usages[d.key], placement.slots(self._spec, d), leases, self.kernels)
            for d in self._devices
        ]

    def _tell_usage(self) -> None:
        if not self._devices[0].is_gpu:
            return
        usages = vendors.usages(self._devices)
        with contextlib.suppress(TimeoutError), self._table.locked() as (leases, _):
            cards = {card.device.key: card for card in self._cards(usages, leases)}
            no_pids = {"processes": None, "alive": ()}
            shown = {key: vars(usage) | no_pids for key, usage in usages.items()}
            busy = [key for key, card in cards.items() if card.busy]
            foreign = {key: card.foreign for key, card in cards.items()}
            self._unsent += frame("usage", usage=shown, busy=busy, foreign=foreign)

    def _write(self) -> None:
        """Send what is waiting. Ended jobs take turns, so that large checkpoints hold nobody up."""
        before = None
        while before != len(self._unsent) and len(self._unsent) < transfer.CHUNK:
            before = len(self._unsent)
            for ending in list(self._endings):
                if (piece := next(ending, None)) is None:
                    self._endings.remove(ending)
                self._unsent += piece or b""
        with contextlib.suppress(BlockingIOError, ConnectionError):  # the latter shows on reading
            while self._unsent:
                del self._unsent[: self._link.send(self._unsent)]

    def _read(self) -> None:
        try:
            data = self._link.recv(transfer.BATCH)
        except ConnectionError:
            data = b""
        self._leaving |= not data
        for message, content in self._frames.feed(data):
            self._handle(message, content)

    def _handle(self, message: AnyDict, content: bytes) -> None:
        kind, number = message["kind"], message.get("job")
        if kind == "file":
            root = self._payload.folder if number is None else self._paths.job(number).folder
            root.mkdir(parents=True, exist_ok=True)
            transfer.receive_file(root, message, content)
        elif kind == "shipped":
            os.environ.update(message["secrets"])  # those of `env=`, which the payload only names
            arguments = (self._paths, self._name, self._spec, self._devices)
            self._runner = HostRunner(self._loop, self, *arguments)
            self._unsent += frame("ready")
        elif kind == "configure":
            self._spec = LaunchSpec(**message["spec"])
            self._refused = {
                k: dataclasses.replace(r, spec=self._spec) for k, r in self._refused.items()
            }
            if self._runner:
                self._runner.configure(self._spec, self._devices)
        elif self._runner and kind == "run":
            self._start(self._runner, Attempt(**message["attempt"]), tuple(message["cards"]))
        elif self._runner and kind == "withdraw":
            self._runner.withdraw()
        elif self._runner and number is not None and number in self._running:
            if kind == "stop":
                self._runner.stop(number, message["status"], message["reason"])
            else:
                self._runner.prune(number)

    def _start(self, runner: HostRunner, attempt: Attempt, keys: tuple[str, ...]) -> None:
        request = SlotRequest(str(self._paths.folder), self._spec, time.time(), attempt.alone)
        if wait := runner.offer(attempt, only=keys):
            self._refused[keys] = request
            shutil.rmtree(self._paths.job(attempt.number).folder, ignore_errors=True)
            self._unsent += frame("refused", job=attempt.number, cards=keys, reason=wait.reason)


def _usable_devices(spec: LaunchSpec) -> list[Device]:
    """This worker's devices, renumbered as nvidia-smi does, since each worker has its own card 0."""
    try:
        devices = choose(spec)
    except (ValueError, TimeoutError, DriverError) as error:
        raise _Unfit(f"is not used: {error}") from None
    numbers = nvidia.numbers() if devices[0].is_gpu and devices[0].vendor == "nvidia" else {}
    if not all(device.key in numbers for device in devices):
        return devices
    return [dataclasses.replace(device, id=numbers[device.key]) for device in devices]


def _check_packages(packages: list[str], search_path: str) -> None:
    folders = list(filter(None, search_path.split(os.pathsep)))
    if missing := [p for p in packages if not (find_spec(p) or PathFinder.find_spec(p, folders))]:
        raise _Unfit(f"lacks {', '.join(missing)}. Install that for {sys.executable} there.")


def main() -> None:
    options, [connection] = system.started_with()
    link, scratch = socket.socket(fileno=connection), Path(options["scratch"])
    try:
        _check_packages(options["packages"], options["search_path"])
        with contextlib.closing(Agent(link, scratch, options)) as agent:
            try:
                agent.run()
            except Exception as error:  # said before the link closes, which is when it is read
                advice = " Check its local directory." if isinstance(error, OSError) else ""
                print(f"{traceback.format_exc()}{error!r}.{advice}", file=sys.stderr, flush=True)
    except _Unfit as unfit:
        link.sendall(frame("unfit", problem=str(unfit)))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
