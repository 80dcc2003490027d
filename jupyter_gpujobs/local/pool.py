"""Starting attempts: a source of keepers for each set of devices, and a keeper for each job."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .. import system
from ..gpus.leases import LeaseFile
from ..shipping.manifest import Manifest
from ..store import jobfiles
from ..store.layout import JobPaths, SweepPaths
from ..store.options import LaunchSpec, spelling
from ..store.records import AnyDict, Attempt, Device, Outcome, Status, gpu_ids
from .environment import card_variables, common_environment, port_variables
from .keeper_factories import BaseTemplate, KeeperFactories, KeeperFactory
from .loop import Link, Loop

_PRELOAD_TIMEOUT = 30.0  # seconds; a short timeout is not meant for `import torch`
_EXIT_TIMEOUT = 30.0  # seconds for a dying process to give its memory back
_START_TRIES = 3  # the last is without preloading, so that a job can show why its imports crash
_KEEPER_LOST = Outcome(
    Status.FAILED, "The process that watched over this job died.", see_diagnostics=True
)


class IdleKeeper(NamedTuple):
    """A keeper whose job's process waits for another job."""

    link: Link
    factory: KeeperFactory
    keeper: int


@dataclass
class RunningAttempt:
    attempt: Attempt
    paths: JobPaths
    devices: Sequence[Device]
    threads: int
    slots: int  # that its cards are divided into
    lease: LeaseFile | None
    on_end: Callable[[Outcome], None]
    kept: IdleKeeper | None = None  # to start it in, and afterwards, the one that it has left
    link: Link | None = None
    factory: KeeperFactory | None = None
    keeper: int | None = None
    reused: bool = False
    requested: float = 0.0
    tries: int = 0
    stopping: tuple[str, str] | None = None


class Pool:
    def __init__(
        self,
        loop: Loop,
        paths: SweepPaths,
        spec: LaunchSpec,
        held: Sequence[int],
        measure: Callable[[], object],
        base: BaseTemplate | None = None,
    ) -> None:
        """Start with no keeper. Its processes inherit the locks in `held`, so those outlast us.

        `measure` reads the cards, when a job that is about to end asks for that.
        """
        self.running: dict[int, RunningAttempt] = {}
        payload = paths.payload(spec.payload)
        self._loop, self._manifest = loop, Manifest.read(payload)
        self._preload, self._reuse, self._is_open = spec.preload, spec.reuse, spec.is_open
        self.host_slots, self.shared, self._measure = 1, False, measure
        self._factories: dict[tuple[object, ...], KeeperFactory] = {}  # least recently used first
        self._environment = common_environment(self._manifest.inherited_env, self._manifest.env)
        self._maker = KeeperFactories(payload, held, self._environment, base)
        self._ports: dict[int, int] = {}
        self._cores = system.usable_cores()
        system.adopt_orphans()  # a killed keeper's processes come to us

    def start(self, running: RunningAttempt) -> None:
        number = running.attempt.number
        self.running[number] = running
        while (port := system.free_port()) in self._ports.values():
            pass
        self._ports[number] = port
        env = port_variables(self._manifest.env, port)
        running.attempt = replace(
            running.attempt, env=env, gpu_ids=gpu_ids(running.devices), reuse=self._reuse
        )
        kept, running.kept = running.kept, None
        if kept and not kept.link.has_hung_up():
            running.link, running.factory, running.keeper = kept
            self._loop.watch(kept.link.fileno(), lambda: self._read(running))
            kept.link.send(self._order(running))
            return
        if kept:
            kept.link.close()
            self._kill_strays(kept.keeper)
        self._request_keeper(running)

    def retire(self, kept: IdleKeeper, on_end: Callable[[], None]) -> None:
        """End a kept process, and call back once it has gone."""

        def read() -> None:
            if (messages := kept.link.receive()) == []:
                return
            self._loop.forget(kept.link.fileno())
            if messages and kept.factory in self._factories.values():
                kept.factory.idle.append(kept.link)
            else:
                kept.link.close()
                self._kill_strays(kept.keeper)
            on_end()

        self._loop.watch(kept.link.fileno(), read)
        kept.link.send({"retire": True})

    def stop(self, number: int, status: str, reason: str) -> None:
        running = self.running[number]
        running.stopping = running.stopping or (status, reason)
        if running.keeper and running.link:
            running.link.send({"stop": running.stopping})
        else:  # its libraries are still being imported, and need not be waited for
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
        self._maker.collect()
        for running in list(self.running.values()):
            limit = max(running.attempt.timeout or math.inf, _PRELOAD_TIMEOUT)
            stuck = not running.keeper and time.monotonic() - running.requested > limit
            if stuck and running.factory:
                self._preload, running.reused = False, False
                running.factory.abandon()
                self._lost(running)

    def close(self) -> None:
        for factory in self._factories.values():
            factory.close()
        self._maker.close()

    def _request_keeper(self, running: RunningAttempt) -> None:
        factory = running.factory = self._factory(running)
        running.reused, running.requested = bool(factory.idle), time.monotonic()
        running.tries += not factory.idle
        running.link = factory.idle.pop(0) if factory.idle else factory.new_keeper()
        running.link.send({"wanted": True})  # its answer shows that it is still there
        self._loop.watch(running.link.fileno(), lambda: self._read(running))

    def _factory(self, running: RunningAttempt) -> KeeperFactory:
        how = running.threads, self.shared, running.slots
        own = card_variables(self._environment, running.devices, *how)
        key = (*own.items(), *(device.key for device in running.devices))
        if not (factory := self._factories.pop(key, None)):
            factory = self._maker.make(own, self._preload and running.tries + 1 < _START_TRIES)
        self._factories[key] = factory
        busy = [other.factory for other in self.running.values()]
        for old, each in list(self._factories.items())[: -self.host_slots - 1]:
            if each not in busy:  # multi-GPU jobs can go through very many sets of cards
                self._factories.pop(old).close()
        return factory

    def _order(self, running: RunningAttempt) -> AnyDict:
        attempt, more = running.attempt, self._expects_more(running)
        return {"attempt": vars(attempt), "folder": str(running.paths.folder), "more": more}

    def _expects_more(self, running: RunningAttempt) -> bool:
        """Whether another process is likely to be needed."""
        return not self._reuse and (self._is_open or running.attempt.at_once > self.host_slots)

    def _fork_ahead(self, running: RunningAttempt) -> None:
        """Have a spare keeper fork the next job's process, as a busy one can have no second child."""
        factory, has_core = running.factory, self._cores > self.host_slots  # or it only slows jobs
        if factory and factory.template and has_core and self._expects_more(running):
            factory.idle = factory.idle or [factory.new_keeper()]
            factory.idle[0].send({"prepare": True})

    def _read(self, running: RunningAttempt) -> None:
        assert running.link
        messages = running.link.receive()
        if messages is None:
            self._lost(running)
        for message in messages or []:
            if "keeper" in message:
                running.keeper = message["keeper"]
                lease = [running.lease.descriptor] if running.lease else []
                running.link.send(self._order(running), lease, message["keeper"])
                self._fork_ahead(running)
            elif "measure" in message:
                self._measure()
                running.link.send({"measured": True})
            else:
                self._keep_for_reuse(running, message["kept"])
                self._end(running, Outcome(**message["outcome"]))

    def _lost(self, running: RunningAttempt) -> None:
        if running.keeper:
            # Its socket closes before its children become ours. Its pid may be another's by now.
            deadline = time.monotonic() + _EXIT_TIMEOUT
            while system.start_time(running.keeper) and time.monotonic() < deadline:
                time.sleep(0.001)
            self._kill_strays(running.keeper)
            lost = Outcome(*running.stopping) if running.stopping else _KEEPER_LOST
            stored = jobfiles.recover(
                running.paths, running.attempt.attempt, running.attempt.leaves
            )
            self._end(running, stored or lost)
            return
        for key, factory in list(self._factories.items()):
            if factory is running.factory and not running.reused:
                self._factories.pop(key).close()
        if running.tries < _START_TRIES:
            self._disconnect(running)
            self._request_keeper(running)
        else:
            env = spelling(running.attempt.variable)("env")
            reason = (
                f"Python could not start for this job. Check {env}, and the limit on processes."
            )
            self._end(running, Outcome(Status.FAILED, reason, see_diagnostics=True))

    def _kill_strays(self, keeper: int) -> None:
        """Kill what a dead keeper has left."""
        keepers = [other.keeper for other in self.running.values() if other.keeper]
        system.kill_strays(keeper, [*keepers, *self._maker.children()])

    def _keep_for_reuse(self, running: RunningAttempt, has_process: bool) -> None:
        factory, link = running.factory, running.link
        assert factory and link and running.keeper
        if has_process or factory in self._factories.values():
            self._loop.forget(link.fileno())
            running.link = None
            if has_process:
                running.kept = IdleKeeper(link, factory, running.keeper)
            else:
                factory.idle.append(link)

    def _disconnect(self, running: RunningAttempt) -> None:
        if running.link:
            self._loop.forget(running.link.fileno())
            running.link.close()

    def _end(self, running: RunningAttempt, outcome: Outcome) -> None:
        self._disconnect(running)
        del self.running[running.attempt.number], self._ports[running.attempt.number]
        running.on_end(outcome)
