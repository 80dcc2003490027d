"""Starting each job as a fork of its keeper, which waits for its order."""

import contextlib
import gc
import os
import signal
from collections.abc import Callable, Sequence

from ... import system
from ...shipping.manifest import Manifest
from ...store.layout import PayloadPaths
from ...store.records import AnyDict
from ...system import forking
from ...worker import entry
from ..loop import Link, Loop
from ..protocols import JobProcess


class Forker:
    def __init__(
        self, link: Link, manifest: Manifest, payload: PayloadPaths, held: Sequence[int]
    ) -> None:
        self._link, self._manifest, self._payload, self._held = link, manifest, payload, held
        self._signals = forking.SignalPipe()
        self._next: JobProcess | None = None
        with contextlib.suppress(Exception):  # each job then tries, and says why it cannot
            entry.prepare(manifest, payload)

    def prepare(self) -> None:
        if self._next and self._next.family.exit_code() is not None:
            self.close()
        self._next = self._next or self._fork()

    def start(self, order: AnyDict) -> JobProcess:
        self.prepare()
        process, self._next = self._next, None
        assert process
        Link(process.notes).send(order)
        return process

    def _fork(self) -> JobProcess:
        # A pipe, not the log itself: `echo > /dev/stdout` would truncate a file.
        (output, their_output), (notes, their_notes) = system.pipe(), system.connected_pair()
        if (pid := self._signals.fork()) == 0:
            gc.freeze()  # the keeper's objects, whose pages a look at them would copy
            os.dup2(their_output, 1)
            os.dup2(their_output, 2)
            self._link.close()
            for descriptor in (output, their_output, notes, *self._link.descriptors, *self._held):
                os.close(descriptor)
            entry.run(self._manifest, self._payload, their_notes)
        os.close(their_output)
        os.close(their_notes)
        return JobProcess(forking.Descendants(pid), output, notes)

    def wait(self, loop: Loop, timeout: float, on_terminate: Callable[[], None]) -> None:
        def read() -> None:
            if signal.SIGTERM in os.read(self._signals.descriptor, 512):
                on_terminate()

        loop.watch(self._signals.descriptor, read)
        loop.run_once(timeout)

    def close(self) -> None:
        if self._next:
            self._next.discard()
        self._next = None
