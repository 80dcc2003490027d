"""The event loop and the message links of the supervisor and its helpers.

Rejected: asyncio. Importing it takes as long as the rest of a supervisor's start, and a loop's state
does not survive the forks that templates and keepers live by.
"""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from .. import system


class Loop:
    def __init__(self) -> None:
        self._callbacks: dict[int, Callable[[], object]] = {}

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._callbacks[descriptor] = on_readable

    def forget(self, descriptor: int) -> None:
        self._callbacks.pop(descriptor, None)

    def run_once(self, timeout: float | None) -> None:
        ready = system.wait(self._callbacks, timeout)
        # One callback may close a descriptor that the next then opens again for something else.
        for descriptor, callback in [(each, self._callbacks[each]) for each in ready]:
            if self._callbacks.get(descriptor) is callback:
                callback()


class Link:
    """Sends JSON lines over a connection. A peer that has gone shows on reading only."""

    def __init__(self, connection: int, timeout: float | None = None) -> None:
        self.descriptors: list[int] = []  # received, and ours to close
        self._connection, self._timeout, self._pending = connection, timeout, bytearray()

    def fileno(self) -> int:
        return self._connection

    def send(self, message: object, descriptors: Sequence[int] = (), pid: int = 0) -> None:
        """Send it, with copies of the descriptors for the peer, whose pid they need."""
        data = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(ConnectionError):
            system.send(self._connection, data, self._timeout, descriptors, pid)

    def receive(self) -> list[Any] | None:
        """The messages that one read completes; None once the peer has gone."""
        data, descriptors = system.receive(self._connection)
        self.descriptors += descriptors
        self._pending += data
        if b"\n" not in data:
            return [] if data else None
        *lines, self._pending = self._pending.split(b"\n")
        return [json.loads(line) for line in lines]

    def has_hung_up(self) -> bool:
        return system.has_hung_up(self._connection)

    def close(self) -> None:
        connection, self._connection = self._connection, -1
        if connection >= 0:
            os.close(connection)
