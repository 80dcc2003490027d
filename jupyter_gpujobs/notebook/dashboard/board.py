"""One sweep's dashboard: its panels, and what happens on each tick."""

import functools
import threading
from collections.abc import Callable
from importlib import resources
from typing import Any

from ...client.sweep import Sweep, view_of
from ...store.records import JobState
from .cards import Cards
from .chart import Chart
from .detail import Detail
from .failures import Failures
from .header import Header
from .renderer import renderer
from .snapshot import Snapshot
from .summary import Summary
from .table import PAGE, Leader, Table
from .widgets import Widgets

_ACTIVE_INTERVAL, _IDLE_INTERVAL = 1.0, 3.0  # the most seconds between ticks, when those are costly
_TRIES = 5  # a file server can be away for a moment
_LAUNCH_WAITS = (
    "This cell waits for the sweep, so the buttons cannot answer. "
    "Interrupt the kernel to cancel the sweep."
)
_CELL_RUNS = (
    "A cell is running, so clicks may wait for it. Interrupt stops the cell, not this sweep."
)


class Dashboard:
    def __init__(self, sweep: Sweep, cell_is_blocking: Callable[[], bool]) -> None:
        self._cell_is_blocking = cell_is_blocking
        self.launch_waits = False
        self.awake = False
        self._click_error = ""  # why the last click did nothing
        self._errors = 0
        self._ui = ui = Widgets(self.wake)
        self._snapshot = snapshot = Snapshot(view_of(sweep))
        self.summary = Summary(snapshot)
        self._header = Header(ui, snapshot, sweep)
        self._leader = Leader(ui, snapshot)
        self._cards = Cards(ui, snapshot)
        self._failures = Failures(ui, snapshot, self._open_job)
        self._table = Table(ui, snapshot, self._open_job)
        self._chart = Chart(ui, snapshot)
        self._detail = Detail(ui, snapshot)
        self._page: Table | Chart | Detail = self._table
        pages: dict[str, Any] = {"Jobs": self._table, "Curves": self._chart, "Job": self._detail}
        self._tabs = {
            page: ui.button(label, functools.partial(self._turn_to, page), "gj-tab")
            for label, page in pages.items()
        }
        self.widget = ui.column(
            "gj",
            ui.html("gj-hidden", f"<style>{_style()}{self.summary.hiding_rule}</style>"),
            self._header.widget,
            self._leader.widget,
            self._cards.widget,
            self._failures.widget,
            ui.row("gj-tabs", *self._tabs.values(), *(page.tools for page in self._tabs)),
            *(page.widget for page in self._tabs),
        )
        self._draw(clicked=True)  # before the comms open, so that the page starts complete
        ui.open()
        # An ended sweep is not polled, but `add` and `retry_failed` read what they have written.
        snapshot.view.reader.listeners.append(lambda: self.awake or self.wake())
        if not snapshot.done:
            self.wake()

    def wake(self) -> threading.Event:
        self.awake = True
        return renderer.wake(self)

    def tick(self, woken: bool) -> float | None:
        self.awake = True
        while self._ui.actions:
            self._click_error = ""
            try:
                self._ui.actions.popleft()()
            except Exception as error:
                self._click_error = str(error) or repr(error)
        try:
            self._draw(woken)
        except Exception as error:  # a thread's traceback would land in some other cell
            self._header.show_messages([("error", f"The dashboard cannot be updated: {error!r}")])
            self._errors += 1
            self.awake = self._errors < _TRIES
            return _IDLE_INTERVAL if self.awake else None
        self._errors = 0
        snapshot = self._snapshot
        unread = self._page is self._chart and self._chart.behind
        with snapshot.view.reader.lock:  # or a record could slip in between the look and the sleep
            self.awake = (
                not snapshot.done or unread or snapshot.stats.version != snapshot.state.version
            )
        return (
            (_ACTIVE_INTERVAL if snapshot.changed or unread else _IDLE_INTERVAL)
            if self.awake
            else None
        )

    def _draw(self, clicked: bool) -> None:
        ui, job = self._ui, self._detail.job
        self._snapshot.update(clicked)
        self._header.draw(self._messages())
        self._leader.draw(self._table.order)
        self._cards.draw()
        self._failures.draw()
        ui.show(self._tabs[self._detail], job, description=f"Job {job.index}" if job else "Job")
        if isinstance(self._page, Chart):
            self._page.draw(self._table.order)
        else:
            self._page.draw()
        for page, tab in self._tabs.items():
            ui.set_class(tab, "gj-current", page is self._page)
            ui.show(page.tools, page is self._page)
            ui.show(page.widget, page is self._page)
        self.summary.draw(self._leader.order, self._leader.widget.value)

    def _messages(self) -> list[tuple[str, str]]:
        messages = [("error", self._click_error)] if self._click_error else []
        if not self._snapshot.done and (self.launch_waits or self._cell_is_blocking()):
            messages.append(("info", _LAUNCH_WAITS if self.launch_waits else _CELL_RUNS))
        return messages

    def _turn_to(self, page: Table | Chart | Detail) -> None:
        self._page = page

    def _open_job(self, job: JobState) -> None:
        self._detail.open(job)
        self._page = self._detail


@functools.cache
def _style() -> str:
    """The style sheet, with rules that hide the buttons of rows which the table lacks."""
    rules = "".join(
        f".gj-jobs:has(tbody tr{rows}:nth-child({n})) .gj-{kind}-buttons > :nth-child({n})"
        "{visibility:visible}"
        for kind, rows in (("open", ""), ("cancel", ".gj-unfinished"))
        for n in range(1, PAGE + 1)
    )
    return resources.files(__package__).joinpath("style.css").read_text("utf-8") + rules
