"""Putting a sweep's dashboard into a cell."""

import time
from typing import Any

from IPython.core.getipython import get_ipython

from ..client import waiting
from ..client.sweep import Sweep, view_of
from ..model.view import SweepView
from .dashboard import markup
from .dashboard.board import Dashboard

_WIDGET = "application/vnd.jupyter.widget-view+json"
_NOTICEABLE = 2.0  # seconds that a cell runs before dashboards point to Interrupt
_TIMEOUT = 10.0  # seconds to wait for the render thread


class _Cells:
    """Tracks which cell is running, and brings dashboards up to date between cells."""

    def __init__(self) -> None:
        self.began: float | None = time.monotonic()
        self.launched: set[SweepView] = set()  # by the cell that is running, and so already on show
        self._unfinished: list[Dashboard] = []  # when the last cell ended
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
            for board in _dashboards.values():
                board.summary.follow_current_cell(again=board in self._unfinished)
            for board in self._unfinished:
                board.wake()

    def _end(self, result: object) -> None:
        self.began = None
        if _unattended():  # this may be the last cell before the notebook is saved
            for drawn in [board.wake() for board in _dashboards.values() if board.awake]:
                drawn.wait(_TIMEOUT)
            self._unfinished = [board for board in _dashboards.values() if board.awake]


def _shell() -> Any:
    return get_ipython()


def _unattended() -> bool:
    return not _shell().kernel.get_parent().get("content", {}).get("allow_stdin", True)


_dashboards: dict[SweepView, Dashboard] = {}
_cells = _Cells()


def _dashboard_of(sweep: Sweep) -> Dashboard:
    """The handle's one dashboard, so that displaying it again shows the same widgets."""
    view = view_of(sweep)
    if view not in _dashboards:
        _dashboards[view] = Dashboard(sweep, _cells.is_blocking)
    else:
        _dashboards[view].wake().wait(_TIMEOUT)
    return _dashboards[view]


def widget_of(sweep: Sweep) -> Any:
    return _dashboard_of(sweep).widget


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
        board.wake().wait(_TIMEOUT)


def _display(sweep: Sweep, text: str | None) -> Dashboard:
    """Publish the widget and its summary. Without `text`, a fixed one stands for the widget."""
    board, publisher = _dashboard_of(sweep), _shell().display_pub
    state = view_of(sweep).state
    title = markup.shorten(state.name if state.named else state.title, 200)
    model = {"version_major": 2, "version_minor": 0, "model_id": board.widget.model_id}
    publisher.publish({"text/plain": text or f"Dashboard of {title}", _WIDGET: model})
    publisher.publish(**board.summary.content)
    if hasattr(publisher, "session"):  # not under %%capture
        board.summary.publisher = publisher
        board.summary.follow_current_cell(again=False)
        board.wake()  # in case the sweep has ended meanwhile
    return board
