"""The event loop and the message links of the supervisor and its helpers.

Rejected: asyncio. Importing it takes as long as the rest of a supervisor's start, and a loop's state
does not survive the forks that templates and keepers live by.
"""

import contextlib
import json
import select
import socket
from collections.abc import Callable, Sequence
from typing import Any


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._callbacks: dict[int, Callable[[], object]] = {}

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._callbacks[descriptor] = on_readable
        self._poll.register(descriptor, select.POLLIN)

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def run_once(self, timeout: float | None) -> None:
        ready = self._poll.poll(None if timeout is None else min(max(0.0, timeout), 3600) * 1000)
        # One callback may close a descriptor that the next then opens again for something else.
        for descriptor, callback in [(each, self._callbacks.get(each)) for each, _ in ready]:
            if callback and self._callbacks.get(descriptor) is callback:
                callback()


class Link:
    """Sends JSON lines over a Unix socket. A peer that has gone shows on reading only."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.descriptors: list[int] = []  # received, and ours to close
        self._pending = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        data = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(ConnectionError):
            sent = socket.send_fds(self.socket, [data[:1]], descriptors) if descriptors else 0
            self.socket.sendall(data[sent:])

    def receive(self) -> list[Any] | None:
        """The messages that one read completes; None once the peer has gone."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 8)
        except ConnectionError:
            return None
        self.descriptors += descriptors
        self._pending += data
        if b"\n" not in data:
            return [] if data else None
        *lines, self._pending = self._pending.split(b"\n")
        return [json.loads(line) for line in lines]

    def has_hung_up(self) -> bool:
        watch = select.poll()
        watch.register(self.socket, select.POLLHUP)
        return bool(watch.poll(0))

    def close(self) -> None:
        self.socket.close()
