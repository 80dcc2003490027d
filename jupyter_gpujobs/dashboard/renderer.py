"""The one thread that draws every dashboard, and its budget of messages."""

import contextlib
import time
from collections import deque
from threading import Condition, Event, Thread
from typing import Protocol

_MESSAGES_A_SECOND = 32  # leaves room under 40 for the answers to clicks


class Drawable(Protocol):
    def tick(self) -> float | None:
        """Send what has changed.

        Returns the seconds until the next tick, or None to wait until woken.
        """


class Renderer:
    def __init__(self) -> None:
        self._changed = Condition()
        self._woken: dict[Drawable, list[Event]] = {}
        self._due: dict[Drawable, float] = {}
        self._thread: Thread | None = None
        self._sent: deque[float] = deque(maxlen=_MESSAGES_A_SECOND)

    def wake(self, board: Drawable) -> Event:
        """Have it drawn now, from any thread. The event is set when that is done."""
        drawn = Event()
        with self._changed:
            self._woken.setdefault(board, []).append(drawn)
            if self._thread is None:
                self._thread = Thread(target=self._run, name="gpujobs-dashboard", daemon=True)
                self._thread.start()
            self._changed.notify()
        return drawn

    def wait_for_budget(self) -> None:
        """Wait until a tick's two messages may be sent."""
        if len(self._sent) >= _MESSAGES_A_SECOND - 1:
            time.sleep(max(0, self._sent[1 - _MESSAGES_A_SECOND] + 1 - time.monotonic()))

    def count_message(self) -> None:
        self._sent.append(time.monotonic())

    def _run(self) -> None:
        while turn := self._next():
            board, waiters = turn
            with contextlib.suppress(Exception):  # one broken dashboard must not stop the others
                if (pause := board.tick()) is not None:
                    self._due[board] = time.monotonic() + pause
            for waiter in waiters:
                waiter.set()

    def _next(self) -> tuple[Drawable, list[Event]] | None:
        with self._changed:
            while self._woken or self._due:
                board = next(iter(self._woken), None) or min(self._due, key=self._due.__getitem__)
                if board in self._woken or (pause := self._due[board] - time.monotonic()) <= 0:
                    self._due.pop(board, None)
                    return board, self._woken.pop(board, [])
                self._changed.wait(pause)
            self._thread = None
            return None


renderer = Renderer()
