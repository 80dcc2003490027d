"""Starting attempts by forking: a template for each set of devices, and a keeper for each job."""

import contextlib
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .. import system
from ..gpus.leases import Entry
from ..shipping.manifest import Manifest
from ..store import jobfiles
from ..store.layout import JobPaths, SweepPaths
from ..store.options import Plan
from ..store.records import Attempt, Device, Outcome, Record, Status, gpu_ids
from .environment import card_variables, common_environment
from .loop import Link, Loop

_PRELOAD_TIMEOUT = 30.0  # seconds; a short timeout is not meant for `import torch`
_START_TRIES = 3  # the last is without preloading, so that a job can show why its imports crash
_KEEPER_LOST = Outcome(
    Status.FAILED, "The process that watched over this job died.", see_diagnostics=True
)


class Base(NamedTuple):
    """The process that the sweep's templates are forked from."""

    pid: int
    link: Link


@dataclass(eq=False)
class _Template:
    root: int  # the pid of its base, or its own if it has none
    link: socket.socket
    idle: list[Link] = field(default_factory=list)  # keepers between jobs

    def close(self) -> None:
        for link in self.idle:
            link.close()
        self.link.close()


class Kept(NamedTuple):
    """A keeper whose job's process waits for another job."""

    link: Link
    template: _Template
    keeper: int


@dataclass
class Running:
    attempt: Attempt
    paths: JobPaths
    devices: Sequence[Device]
    threads: int
    lease: Entry | None
    on_end: Callable[[Outcome], None]
    kept: Kept | None = None  # to start it in, and afterwards, the one that it has left
    link: Link | None = None
    template: _Template | None = None
    keeper: int | None = None
    reused: bool = False
    requested: float = 0.0
    tries: int = 0
    stopping: tuple[str, str] | None = None


def template_options(link: int, held: Sequence[int], payload: Path, is_base: bool) -> Record:
    """For a template that is to be our child. Only a base, and so those forked from it, preload."""
    known = {"parent": os.getpid(), "link": link, "held": list(held), "payload": str(payload)}
    return known | {"is_base": is_base, "preload": is_base, "banned": [], "refused": {}}


class TemplatePool:
    def __init__(
        self,
        loop: Loop,
        paths: SweepPaths,
        plan: Plan,
        held: Sequence[int],
        measure: Callable[[], object],
        base: Base | None = None,
    ) -> None:
        """Start with no template. Its processes inherit the locks in `held`, so those outlast us.

        `measure` reads the cards, when a job that is about to end asks for that.
        """
        self.running: dict[int, Running] = {}
        self._loop, self._payload = loop, paths.payload(plan.payload)
        self._manifest = Manifest.read(self._payload)
        self._preload, self._reuse, self._held = plan.preload, plan.reuse, held
        self.host_slots, self.shared, self._measure = 1, False, measure
        self._templates: dict[tuple[object, ...], _Template] = {}  # least recently used first
        self._base, self._processes = base, list[object]()
        self._environment = common_environment(self._manifest.inherited_env, self._manifest.env)
        self._ports: dict[int, int] = {}
        system.adopt_orphans()  # a killed keeper's processes come to us

    def start(self, running: Running) -> None:
        number = running.attempt.number
        self.running[number] = running
        while (port := system.free_port()) in self._ports.values():
            pass
        self._ports[number] = port
        env = {} if "MASTER_PORT" in self._manifest.env else {"MASTER_PORT": str(port)}
        running.attempt = replace(
            running.attempt, env=env, gpu_ids=gpu_ids(running.devices), reuse=self._reuse
        )
        kept, running.kept = running.kept, None
        if kept and not kept.link.has_hung_up():
            running.link, running.template, running.keeper = kept
            self._loop.watch(kept.link.fileno(), lambda: self._read(running))
            kept.link.send({"attempt": vars(running.attempt), "folder": str(running.paths.folder)})
            return
        if kept:
            kept.link.close()
            self._kill_strays()
        self._request_keeper(running)

    def retire(self, kept: Kept, on_end: Callable[[], None]) -> None:
        """End a kept process, and call back once it has gone."""

        def read() -> None:
            if (messages := kept.link.receive()) == []:
                return
            self._loop.forget(kept.link.fileno())
            if messages and kept.template in self._templates.values():
                kept.template.idle.append(kept.link)
            else:
                kept.link.close()
                self._kill_strays()
            on_end()

        self._loop.watch(kept.link.fileno(), read)
        kept.link.send({"retire": True})

    def stop(self, number: int, status: str, reason: str) -> None:
        running = self.running[number]
        running.stopping = running.stopping or (status, reason)
        if running.keeper and running.link:
            running.link.send({"stop": running.stopping})
        else:  # its template is still importing, and need not be waited for
            self._end(running, Outcome(status, reason))

    def prune(self, number: int) -> None:
        running = self.running[number]
        if running.keeper and running.link:
            running.link.send({"prune": True})

    def extend_timeouts(self, timeout: float | None) -> None:
        """Give the running attempts a new timeout if it is longer. They are never cut short."""
        for running in self.running.values():
            if (timeout or math.inf) > (running.attempt.timeout or math.inf):
                running.attempt = replace(running.attempt, timeout=timeout)
                if running.keeper and running.link:
                    running.link.send({"timeout": timeout})

    def tick(self) -> None:
        """Give preloading up if it hangs. The import then hangs in a job, which can time out."""
        system.reap()
        for running in self.running.values():
            limit = max(running.attempt.timeout or math.inf, _PRELOAD_TIMEOUT)
            stuck = not running.keeper and time.monotonic() - running.requested > limit
            if stuck and running.template:
                self._preload = False
                with contextlib.suppress(ProcessLookupError):
                    os.kill(running.template.root, signal.SIGKILL)

    def close(self) -> None:
        """End the templates, giving their libraries' exit hooks a moment."""
        for template in self._templates.values():
            template.close()
        if self._base:
            self._base.link.close()
        deadline = time.monotonic() + 0.5
        while system.reap() and time.monotonic() < deadline:
            time.sleep(0.002)
        system.kill_descendants()

    def _request_keeper(self, running: Running) -> None:
        template = running.template = self._template(running)
        running.reused, running.requested = bool(template.idle), time.monotonic()
        if template.idle:
            running.link = template.idle.pop()
            running.link.send({"again": True})  # its answer shows that it is still there
        else:
            running.tries += 1
            ours, theirs = socket.socketpair()
            with theirs, contextlib.suppress(ConnectionError):  # shows as the end of `ours`
                socket.send_fds(template.link, [b"f"], [theirs.fileno()])
            running.link = Link(ours)
        self._loop.watch(running.link.fileno(), lambda: self._read(running))

    def _template(self, running: Running) -> _Template:
        key = (running.threads, self.shared, *(device.key for device in running.devices))
        known = self._templates.pop(key, None)
        self._templates[key] = known or self._spawn(running)
        busy = [other.template for other in self.running.values()]
        for old, template in list(self._templates.items())[: -self.host_slots - 1]:
            if template not in busy:  # multi-GPU jobs can go through very many sets of cards
                self._templates.pop(old).close()
        return self._templates[key]

    def _spawn(self, running: Running) -> _Template:
        variables = card_variables(self._environment, running.devices, running.threads, self.shared)
        if not (self._preload and running.tries + 1 < _START_TRIES):
            return _Template(*self._new_interpreter(variables, is_base=False))
        if not self._base or self._base.link.has_hung_up():
            pid, link = self._new_interpreter(variables, is_base=True)
            self._base = Base(pid, Link(link))
        ours, theirs = socket.socketpair()
        with theirs:
            self._base.link.send(variables, [theirs.fileno()])
        return _Template(self._base.pid, ours)

    def _new_interpreter(
        self, variables: dict[str, str], is_base: bool
    ) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        options = template_options(theirs.fileno(), self._held, self._payload.folder, is_base)
        with theirs:
            env, descriptors = self._environment | variables, [theirs.fileno(), *self._held]
            process = system.spawn(
                "local.template", options, env=env, stdout=2, pass_fds=descriptors
            )
        self._processes.append(process)  # or `subprocess` would collect it behind our back
        return process.pid, ours

    def _read(self, running: Running) -> None:
        assert running.link
        messages = running.link.receive()
        if messages is None:
            self._lost(running)
        for message in messages or []:
            if "keeper" in message:
                running.keeper = message["keeper"]
                order = {"attempt": vars(running.attempt), "folder": str(running.paths.folder)}
                running.link.send(
                    order, [] if running.lease is None else [running.lease.descriptor]
                )
            elif "measure" in message:
                self._measure()
                running.link.send({"measured": True})
            else:
                self._keep_for_reuse(running, message["kept"])
                self._end(running, Outcome(**message["outcome"]))

    def _lost(self, running: Running) -> None:
        if running.keeper:
            # Its socket closes before its children become ours.
            while system.start_time(running.keeper):
                time.sleep(0.001)
            self._kill_strays()
            lost = Outcome(*running.stopping) if running.stopping else _KEEPER_LOST
            stored = jobfiles.recover(
                running.paths, running.attempt.attempt, running.attempt.leaves
            )
            self._end(running, stored or lost)
            return
        for key, template in list(self._templates.items()):
            if template is running.template and not running.reused:
                self._templates.pop(key).close()
        if running.tries < _START_TRIES:
            self._disconnect(running)
            self._request_keeper(running)
        else:
            reason = "Python could not start for this job. Check env=, and the limit on processes."
            self._end(running, Outcome(Status.FAILED, reason, see_diagnostics=True))

    def _kill_strays(self) -> None:
        """Kill what a dead keeper has left."""
        keepers = [other.keeper for other in self.running.values() if other.keeper]
        system.kill_descendants([*keepers, *(each.root for each in self._templates.values())])

    def _keep_for_reuse(self, running: Running, has_process: bool) -> None:
        template, link = running.template, running.link
        assert template and link and running.keeper
        if has_process or template in self._templates.values():
            self._loop.forget(link.fileno())
            running.link = None
            if has_process:
                running.kept = Kept(link, template, running.keeper)
            else:
                template.idle.append(link)

    def _disconnect(self, running: Running) -> None:
        if running.link:
            self._loop.forget(running.link.fileno())
            running.link.close()

    def _end(self, running: Running, outcome: Outcome) -> None:
        self._disconnect(running)
        del self.running[running.attempt.number], self._ports[running.attempt.number]
        running.on_end(outcome)
