"""A keeper that starts an interpreter for each job, during the job before it."""

import os
import signal
from collections.abc import Callable

from ... import system
from ...store.records import AnyDict
from .. import keeper
from ..loop import Link, Loop
from ..protocols import JobProcess

_POLL = 0.02  # seconds between looks at whether a process has ended


def main() -> None:
    options, descriptors = system.started_with()  # any after the first are only held
    keeper.serve(link := Link(descriptors[0]), _Spawner(link, options))
    os._exit(0)


class _Spawner:
    def __init__(self, link: Link, options: AnyDict) -> None:
        self._link = link
        self._options: AnyDict = options | {"parent": os.getpid()}
        self._next: JobProcess | None = None
        self._is_ready = self._terminated = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    def prepare(self) -> None:
        if self._is_ready and self._next and self._next.family.exit_code() is not None:
            self.close()
        while not (self._is_ready or self._link.has_hung_up()):
            if system.wait([(process := self._spawn()).notes], 0.1):
                self._hear(process)

    def _hear(self, process: JobProcess) -> None:
        [news] = Link(process.notes).receive() or [{"died": True}]
        # With no preloading, a job shows for itself why its interpreter dies.
        self._is_ready = "ready" in news or not self._options["preload"]
        if not self._is_ready:  # an import cannot be undone, so start again without it
            self.close()
            self._options["preload"] = "ban" in news
            self._options["banned"] = [*self._options["banned"], news.get("ban")]

    def start(self, order: AnyDict) -> JobProcess:
        self.prepare()
        process, self._next, self._is_ready = self._spawn(), None, False
        Link(process.notes).send(order)
        if order["more"] and self._options["preload"]:
            self._spawn()
        return process

    def _spawn(self) -> JobProcess:
        if not self._next:
            (output, their_output), (notes, their_notes) = system.pipe(), system.connected_pair()
            streams = {"stdout": their_output, "stderr": their_output}
            module = "local.spawning.standby"
            family = system.start_family(module, self._options, [their_notes], **streams)
            os.close(their_output)
            os.close(their_notes)
            self._next = JobProcess(family, output, notes)
        return self._next

    def wait(self, loop: Loop, timeout: float, on_terminate: Callable[[], None]) -> None:
        loop.run_once(min(timeout, _POLL))
        if self._terminated:
            self._terminated = False
            on_terminate()

    def close(self) -> None:
        if self._next:
            self._next.discard()
        self._next, self._is_ready = None, False
