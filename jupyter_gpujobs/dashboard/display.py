"""Putting a sweep's dashboard into a cell."""

import weakref
from typing import Any

from IPython.core.getipython import get_ipython

from ..client import waiting
from ..client.sweep import Sweep, view_of
from ..model.view import SweepView
from ..wording import one_line
from .board import Board
from .cells import TIMEOUT, cells

_WIDGET = "application/vnd.jupyter.widget-view+json"
_boards = weakref.WeakKeyDictionary[SweepView, Board]()


def _board_of(sweep: Sweep) -> Board:
    """The handle's one dashboard, so that displaying it again shows the same widget."""
    if board := _boards.get(view := view_of(sweep)):
        board.wake().wait(TIMEOUT)
    else:
        board = _boards[view] = Board(sweep)
        cells.listeners[board.widget.model_id] = board.widget.receive
        board.wake()
    return board


def widget_of(sweep: Sweep) -> Any:
    return _board_of(sweep).widget


def show(sweep: Sweep) -> None:
    if not waiting.in_kernel():
        print(repr(sweep))
    elif view_of(sweep) not in cells.launched:
        _display(sweep, repr(sweep) if sweep.done else None)


def show_launch(sweep: Sweep, wait: bool) -> None:
    board = _display(sweep, None)
    cells.launched.add(view_of(sweep))
    if wait:
        waiting.wait(view_of(sweep))
        board.wake().wait(TIMEOUT)


def _display(sweep: Sweep, text: str | None) -> Board:
    """Publish the widget and the plain view. Without `text`, a fixed one stands for the widget."""
    shell: Any = get_ipython()
    board, publisher = _board_of(sweep), shell.display_pub
    model = {"version_major": 2, "version_minor": 0, "model_id": board.widget.model_id}
    text = text or f"Dashboard of {one_line(view_of(sweep).title)}"
    # Colab finds the script that can draw the widget in the metadata.
    _, metadata = board.widget._repr_mimebundle_() or ({}, {})
    publisher.publish({"text/plain": text, _WIDGET: model}, metadata)
    publisher.publish(**board.plain.content)
    if hasattr(publisher, "session"):  # not under %%capture
        board.plain.publisher = publisher
        board.plain.follow_current_cell(again=False)
        board.wake()  # in case the sweep has ended meanwhile
    return board
