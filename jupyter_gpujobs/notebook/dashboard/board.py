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
from .kit import Kit
from .renderer import renderer
from .summary import Summary
from .table import PAGE, Leader, Table
from .watch import Watch

_LIVELY, _QUIET = 1.0, 3.0  # the most seconds between ticks, when those are costly
_TRIES = 5  # a file server can be away for a moment
_LAUNCH_WAITS = (
    "This cell waits for the sweep, so the buttons cannot answer. "
    "Interrupt the kernel to cancel the sweep."
)
_CELL_RUNS = (
    "A cell is running, so clicks may wait for it. Interrupt stops the cell, not this sweep."
)


class Board:
    def __init__(self, sweep: Sweep, cell_is_blocking: Callable[[], bool]) -> None:
        self._cell_is_blocking = cell_is_blocking
        self.launch_waits = False
        self.awake = False
        self._refusal = ""  # why the last click did nothing
        self._errors = 0
        self._kit = kit = Kit(self.wake)
        self._watch = watch = Watch(view_of(sweep))
        self.summary = Summary(watch)
        self._header = Header(kit, watch, sweep)
        self._leader = Leader(kit, watch)
        self._cards = Cards(kit, watch)
        self._failures = Failures(kit, watch, self._open_job)
        self._table = Table(kit, watch, self._open_job)
        self._chart = Chart(kit, watch)
        self._detail = Detail(kit, watch)
        self._page: Table | Chart | Detail = self._table
        pages: dict[str, Any] = {"Jobs": self._table, "Curves": self._chart, "Job": self._detail}
        self._tabs = {
            page: kit.button(label, functools.partial(self._turn_to, page), "gj-tab")
            for label, page in pages.items()
        }
        self.widget = kit.column(
            "gj",
            kit.html("gj-hidden", f"<style>{_style()}{self.summary.hiding_rule}</style>"),
            self._header.widget,
            self._leader.widget,
            self._cards.widget,
            self._failures.widget,
            kit.row("gj-tabs", *self._tabs.values(), *(page.tools for page in self._tabs)),
            *(page.widget for page in self._tabs),
        )
        self._draw(clicked=True)  # before the comms open, so that the page starts complete
        kit.open()
        # An ended sweep is not polled, but `add` and `retry_failed` read what they have written.
        watch.view.reader.listeners.append(lambda: self.awake or self.wake())
        if not watch.done:
            self.wake()

    def wake(self) -> threading.Event:
        self.awake = True
        return renderer.wake(self)

    def tick(self, woken: bool) -> float | None:
        self.awake = True
        while self._kit.actions:
            self._refusal = ""
            try:
                self._kit.actions.popleft()()
            except Exception as error:
                self._refusal = str(error) or repr(error)
        try:
            self._draw(woken)
        except Exception as error:  # a thread's traceback would land in some other cell
            self._header.tell([("error", f"The dashboard cannot be updated: {error!r}")])
            self._errors += 1
            self.awake = self._errors < _TRIES
            return _QUIET if self.awake else None
        self._errors = 0
        watch = self._watch
        unread = self._page is self._chart and self._chart.behind
        with watch.view.reader.lock:  # or a record could slip in between the look and the sleep
            self.awake = not watch.done or unread or watch.census.version != watch.state.version
        return (_LIVELY if watch.moved or unread else _QUIET) if self.awake else None

    def _draw(self, clicked: bool) -> None:
        kit, job = self._kit, self._detail.job
        self._watch.update(clicked)
        self._header.draw(self._messages())
        self._leader.draw(self._table.order)
        self._cards.draw()
        self._failures.draw()
        kit.show(self._tabs[self._detail], job, description=f"Job {job.index}" if job else "Job")
        if isinstance(self._page, Chart):
            self._page.draw(self._table.order)
        else:
            self._page.draw()
        for page, tab in self._tabs.items():
            kit.mark(tab, "gj-current", page is self._page)
            kit.show(page.tools, page is self._page)
            kit.show(page.widget, page is self._page)
        self.summary.draw(self._leader.order, self._leader.widget.value)

    def _messages(self) -> list[tuple[str, str]]:
        messages = [("error", self._refusal)] if self._refusal else []
        if not self._watch.done and (self.launch_waits or self._cell_is_blocking()):
            messages.append(("info", _LAUNCH_WAITS if self.launch_waits else _CELL_RUNS))
        return messages

    def _turn_to(self, page: Table | Chart | Detail) -> None:
        self._page = page

    def _open_job(self, job: JobState) -> None:
        self._detail.open(job)
        self._page = self._detail


@functools.cache
def _style() -> str:
    """A row's buttons show only while the table has that row, which costs no message."""
    rules = "".join(
        f".gj-jobs:has(tbody tr{rows}:nth-child({n})) .gj-{kind}-buttons > :nth-child({n})"
        "{visibility:visible}"
        for kind, rows in (("open", ""), ("cancel", ".gj-unfinished"))
        for n in range(1, PAGE + 1)
    )
    return resources.files(__package__).joinpath("style.css").read_text("utf-8") + rules
