"""Whether the kernel can hear a click, and keeping dashboards up to date between cells."""

import threading
import time
import weakref
from collections import deque
from typing import Any, Protocol

from IPython.core.getipython import get_ipython

from ..client import waiting
from . import clicks

TIMEOUT = 10.0  # seconds to wait for the render thread
_GAP = 1.0  # seconds without a look for clicks, after which a cell counts as blocking them
_LATE = 1.5  # seconds


class Watcher(Protocol):
    awake: bool
    has_buttons: bool
    plain: Any

    def wake(self) -> threading.Event: ...

    def release(self) -> bool: ...


class Cells:
    def __init__(self) -> None:
        self.launched: weakref.WeakSet[object] = weakref.WeakSet()  # shown by the running cell
        self.listeners: dict[str, clicks.Listener] = {}  # by comm id
        self._is_running = True
        self._listened = 0.0  # when a wait last looked for clicks
        self._audible_since = 0.0
        self._boards: list[Watcher] = []  # that still hold their sweep
        self._latest: deque[Watcher] = deque(maxlen=20)  # whose buttons go off while a cell runs
        self._unfinished: list[Watcher] = []  # when the last cell ended
        self._shell: Any = get_ipython() if waiting.in_kernel() else None
        if self._shell:
            self._shell.events.register("pre_run_cell", self._begin)
            self._shell.events.register("post_run_cell", self._end)
            waiting.sleep = self._sleep

    @property
    def unattended(self) -> bool:
        """Whether nbconvert or the like runs the notebook."""
        request = self._shell.kernel.get_parent() if self._shell else {}
        return not request.get("content", {}).get("allow_stdin", True)

    @property
    def is_blocked(self) -> bool:
        return self._is_running and time.time() - self._listened > _GAP

    def was_heard_in_time(self, at: float) -> bool:
        """Whether a click, made at that time by our clock, has not sat in a queue behind a cell."""
        return at >= self._audible_since or time.time() - at < _LATE

    def watch(self, board: Watcher) -> None:
        self._boards.append(board)
        if board not in self._latest:
            self._latest.append(board)

    def _sleep(self, seconds: float) -> None:
        """Sleep, for one of our own waits, and answer the dashboards meanwhile."""
        if self._is_running and threading.current_thread() is threading.main_thread():
            was_blocked = self.is_blocked
            self._audible_since = time.time() if was_blocked else self._audible_since
            if clicks.answer(self._shell.kernel, self.listeners):
                self._listened = time.time()
                if was_blocked:
                    self._show_buttons()
        time.sleep(seconds)

    def _show_buttons(self) -> None:
        for board in (board for board in list(self._latest) if board.has_buttons):
            board.wake()

    def _begin(self, info: object) -> None:
        self._is_running, self._listened = True, 0.0
        self.launched.clear()
        if not self.unattended:
            return self._show_buttons()
        for board in self._boards:  # nbconvert drops whatever does not answer the running cell
            board.plain.follow_current_cell(again=board in self._unfinished)
        for board in self._unfinished:
            board.wake()

    def _end(self, result: object) -> None:
        self._is_running, self._audible_since = False, time.time()
        if self.unattended:  # this may be the last cell before the notebook is saved
            for drawn in [board.wake() for board in self._boards if board.awake]:
                drawn.wait(TIMEOUT)
            self._unfinished = [board for board in self._boards if board.awake]
        self._boards = [board for board in self._boards if not board.release()]
        self._show_buttons()


cells = Cells()
