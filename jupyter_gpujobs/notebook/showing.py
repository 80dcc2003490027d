"""Putting a sweep's dashboard into a cell."""

import time
from typing import Any

from IPython.core.getipython import get_ipython

from ..client import waiting
from ..client.sweep import Sweep, view_of
from ..client.view import View
from .dashboard import markup
from .dashboard.board import Board

_WIDGET = "application/vnd.jupyter.widget-view+json"
_NOTICEABLE = 2.0  # seconds that a cell runs before dashboards point to Interrupt
_PATIENCE = 10.0  # seconds to wait for the render thread


class _Cells:
    """Follows the kernel from cell to cell."""

    def __init__(self) -> None:
        self.began: float | None = time.monotonic()
        self.launched: set[View] = set()  # by the cell that is running, and so already on show
        self._unfinished: list[Board] = []  # when the last cell ended
        if waiting.in_kernel():
            _shell().events.register("pre_run_cell", self._begin)
            _shell().events.register("post_run_cell", self._end)

    def is_blocking(self) -> bool:
        began = self.began
        return began is not None and time.monotonic() - began > _NOTICEABLE

    def _begin(self, info: object) -> None:
        self.began = time.monotonic()
        self.launched.clear()
        if _unattended():  # nbconvert drops whatever does not answer the cell that it is running
            for board in _boards.values():
                board.summary.readdress(again=board in self._unfinished)
            for board in self._unfinished:
                board.wake()

    def _end(self, result: object) -> None:
        self.began = None
        if _unattended():  # this may be the last cell before the notebook is saved
            for drawn in [board.wake() for board in _boards.values() if board.awake]:
                drawn.wait(_PATIENCE)
            self._unfinished = [board for board in _boards.values() if board.awake]


def _shell() -> Any:
    return get_ipython()


def _unattended() -> bool:
    return not _shell().kernel.get_parent().get("content", {}).get("allow_stdin", True)


_boards: dict[View, Board] = {}
_cells = _Cells()


def _board_of(sweep: Sweep) -> Board:
    """One per handle: displaying it again is another view of the same widgets."""
    view = view_of(sweep)
    if view not in _boards:
        _boards[view] = Board(sweep, _cells.is_blocking)
    else:
        _boards[view].wake().wait(_PATIENCE)
    return _boards[view]


def widget_of(sweep: Sweep) -> Any:
    return _board_of(sweep).widget


def show(sweep: Sweep) -> None:
    if not waiting.in_kernel():
        print(repr(sweep))
    elif view_of(sweep) not in _cells.launched:
        _display(sweep, repr(sweep) if sweep.done else None)


def show_launch(sweep: Sweep, wait: bool) -> None:
    board = _display(sweep, None)
    _cells.launched.add(view_of(sweep))
    if wait:
        board.launch_waits = True
        try:
            waiting.wait(view_of(sweep))
        finally:
            board.launch_waits = False
        board.wake().wait(_PATIENCE)


def _display(sweep: Sweep, text: str | None) -> Board:
    """Without `text`, the widget's stand-in says nothing that differs from run to run."""
    board, publisher = _board_of(sweep), _shell().display_pub
    state = view_of(sweep).state
    title = markup.shorten(state.name if state.named else state.title, 200)
    model = {"version_major": 2, "version_minor": 0, "model_id": board.widget.model_id}
    publisher.publish({"text/plain": text or f"Dashboard of {title}", _WIDGET: model})
    publisher.publish(**board.summary.content)
    if hasattr(publisher, "session"):  # not under %%capture
        board.summary.publisher = publisher
        board.summary.readdress(again=False)
        board.wake()  # in case the sweep has ended meanwhile
    return board
