"""The one thread that draws every dashboard, and its budget of messages."""

import time
from collections import deque
from threading import Condition, Event, Thread
from typing import Protocol

from .snapshot import Throttle

_MESSAGES_A_SECOND = 32  # leaves room under 40 for ipywidgets' own echoes of clicks
_TICK = 0.5  # seconds


class Drawable(Protocol):
    def tick(self, woken: bool) -> float | None:
        """Draw what has changed, and never raise.

        Returns how many seconds the next tick can wait at most, or None to wait until woken.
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
        """Wait until one more message may be sent."""
        if len(self._sent) == _MESSAGES_A_SECOND:
            time.sleep(max(0, self._sent[0] + 1 - time.monotonic()))
        self._sent.append(time.monotonic())

    def _run(self) -> None:
        throttle = Throttle(0.006, least=_TICK)
        while turn := self._next():
            board, waiters = turn
            with throttle:
                patience = board.tick(bool(waiters))
            if patience is not None:
                self._due[board] = min(throttle.next, time.monotonic() + patience)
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
