"""Where keepers come from: forked by a template for their devices, or each a new interpreter."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .. import system
from ..store.layout import PayloadPaths
from ..store.records import AnyDict
from ..system import forking
from .environment import Changes, changed
from .loop import Link


class BaseTemplate(NamedTuple):
    """The process that the sweep's templates are forked from."""

    pid: int
    link: Link


@dataclass(eq=False)
class KeeperFactory:
    """Gives keepers for one set of devices."""

    start: Callable[[int], object]  # a keeper, at that end of a connection
    template: Link | None = None
    base: BaseTemplate | None = None
    idle: list[Link] = field(default_factory=list)  # keepers between jobs

    def new_keeper(self) -> Link:
        ours, theirs = system.connected_pair()
        with contextlib.suppress(OSError):  # shows as the end of `ours`
            self.start(theirs)
        os.close(theirs)
        return Link(ours)

    def abandon(self) -> None:
        """End a template whose import hangs. A keeper ends its own when we hang up."""
        if self.base:
            forking.kill(self.base.pid)

    def close(self) -> None:
        for link in filter(None, [*self.idle, self.template]):
            link.close()


def template_options(link: int, held: Sequence[int], payload: Path) -> AnyDict:
    """For a base template that is to be our child."""
    known = {"parent": os.getpid(), "link": link, "held": list(held), "payload": str(payload)}
    return known | {"is_base": True, "banned": [], "refused": {}}


class KeeperFactories:
    """Makes a sweep's factories, and owns the child processes that they need."""

    def __init__(
        self,
        payload: PayloadPaths,
        held: Sequence[int],
        env: dict[str, str],
        base: BaseTemplate | None,
    ) -> None:
        self._payload, self._held, self._environment, self._base = payload.folder, held, env, base
        self._processes: list[subprocess.Popen[bytes]] = []
        self._base_resets: Changes = {}  # undo the variables that the base template began with

    def make(self, variables: Changes, preload: bool) -> KeeperFactory:
        """A factory whose jobs have these environment variables too."""
        if not (preload and system.CAN_FORK):
            options = {"payload": str(self._payload), "preload": preload, "banned": []}
            return KeeperFactory(
                lambda end: self._spawn("local.spawning.starter", options, end, variables)
            )
        if not self._base or self._base.link.has_hung_up():
            ours, theirs = system.connected_pair()
            own = template_options(theirs, self._held, self._payload)
            self._base = BaseTemplate(
                self._spawn("local.forking.template", own, theirs, variables), Link(ours)
            )
            os.close(theirs)
            self._base_resets = {name: self._environment.get(name) for name in variables}
        ours, theirs = system.connected_pair()
        self._base.link.send(self._base_resets | variables, [theirs])
        os.close(theirs)
        template = Link(ours)
        return KeeperFactory(lambda end: template.send("keeper", [end]), template, self._base)

    def _spawn(self, module: str, options: AnyDict, connection: int, variables: Changes) -> int:
        env, descriptors = changed(self._environment, variables), [connection, *self._held]
        self._processes.append(system.spawn(module, options, descriptors, env=env, stdout=2))
        return self._processes[-1].pid

    def children(self) -> list[int]:
        return [each.pid for each in (*self._processes, self._base) if each]

    def collect(self) -> bool:
        """Collect the children that have ended. Returns whether any is left."""
        self._processes = [each for each in self._processes if each.poll() is None]
        return system.reap() or bool(self._processes)

    def close(self) -> None:
        """End the children, giving their libraries' exit hooks a moment."""
        if self._base:
            self._base.link.close()
        deadline = time.monotonic() + 0.5
        while self.collect() and time.monotonic() < deadline:
            time.sleep(0.002)
        for process in self._processes:
            process.kill()
            process.wait()
            system.kill_strays(process.pid, ())
        system.kill_strays(None, ())
