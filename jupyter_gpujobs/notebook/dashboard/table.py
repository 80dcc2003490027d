"""The jobs, a page at a time, and the one that is winning."""

import functools
from collections.abc import Callable

from ...client.job import Job
from ...model import ranking
from ...model.configs import config_text
from ...model.ranking import Order
from ...store.records import FAILURES, UNFINISHED, JobState, Status
from ...wording import span
from . import markup
from .snapshot import Snapshot, Throttle
from .widgets import Confirmation, Widgets

PAGE = 10
_KEY_COLUMNS = 8
_VALUE_COLUMNS = 8
_FILTERS = (None, *Status)


class Table:
    """One HTML table between two columns of buttons, so that a whole page is one message."""

    def __init__(
        self, ui: Widgets, snapshot: Snapshot, open_job: Callable[[JobState], None]
    ) -> None:
        self._ui, self._snapshot, self._open_job = ui, snapshot, open_job
        self._rows: list[JobState] = []
        self._page = self._matching = 0
        self._choice: object = None
        self._basis: object = None
        self._throttle = Throttle(0.02)
        self._confirmation = Confirmation(ui)
        self._filter = ui.menu("gj-filter", "Show", ["all", *(each.words for each in Status)])
        self._sort = ui.menu("gj-sort", "Sort by", ["job"])
        self._position = ui.html("gj-faint")
        self._previous = ui.button("Previous", functools.partial(self._turn, -1), "gj-turn gj-back")
        self._next = ui.button("Next", functools.partial(self._turn, 1), "gj-turn")
        self._table = ui.html("gj-table")
        self.tools = ui.row(
            "gj-tools", self._filter, self._sort, self._position, self._previous, self._next
        )
        opening, cancelling = (
            ui.column(
                f"gj-row-buttons gj-{label.lower()}-buttons",
                *(ui.button(label, functools.partial(action, row)) for row in range(PAGE)),
            )
            for label, action in (("Open", self._open), ("Cancel", self._ask_to_cancel))
        )
        jobs = ui.row("gj-jobs", opening, self._table, cancelling)
        self.widget = ui.column("", jobs, self._confirmation.widget)

    @property
    def order(self) -> Order | None:
        """The order that the user has chosen, if any."""
        if not self._sort.index:
            return None
        position, highest = divmod(self._sort.index - 1, 2)
        return Order(self._snapshot.names[position], "max" if highest else "min")

    def draw(self) -> None:
        ui, snapshot = self._ui, self._snapshot
        labels = [
            f"{markup.shorten(name, 40)}, {words} first"
            for name in snapshot.names
            for words in ("lowest", "highest")
        ]
        ui.set_options(self._sort, ["job", *labels])
        status, order = choice = _FILTERS[self._filter.index or 0], self.order
        if choice != self._choice:
            self._choice, self._page = choice, 0
        moving = order and [snapshot.values(job).get(order.name) for job in snapshot.running]
        basis = choice, self._page, snapshot.state.version, moving
        if basis != self._basis and (snapshot.urgent or self._throttle.due):
            self._basis = basis
            with self._throttle:
                self._choose(status, order)
        first = self._page * PAGE
        shown = f"{first + 1:,}\N{EN DASH}{first + len(self._rows):,} of {self._matching:,}"
        empty = '<p class="gj-empty">No such jobs.</p>'
        ui.set(self._table, value=rows(snapshot, self._rows, order) if self._rows else empty)
        ui.set(self._position, value=shown if self._rows else "")
        ui.set(self._previous, disabled=self._page == 0)
        ui.set(self._next, disabled=first + PAGE >= self._matching)
        if snapshot.done:
            self._confirmation.withdraw()

    def _choose(self, status: Status | None, order: Order | None) -> None:
        jobs = self._snapshot.view.jobs
        if status:
            jobs = [job for job in jobs if job.status is status]
        self._matching = len(jobs)
        self._page = max(0, min(self._page, (len(jobs) - 1) // PAGE))
        end = (self._page + 1) * PAGE
        self._rows = self._snapshot.ranked(jobs, order, end)[end - PAGE :]

    def _turn(self, pages: int) -> None:
        self._page += pages

    def _open(self, row: int) -> None:
        if row < len(self._rows):
            self._open_job(self._rows[row])

    def _ask_to_cancel(self, row: int) -> None:
        """Ask about the row's job by name, since rows can move before a click is delivered."""
        if row < len(self._rows):
            job, snapshot = self._rows[row], self._snapshot
            config = config_text(job, snapshot.keys)
            self._confirmation.ask(
                f"Cancel job {job.index} ({config})?", Job(snapshot.view, job).cancel
            )


class Leader:
    """The best finished job, by what the table is sorted by or else by a metric's telling name."""

    def __init__(self, ui: Widgets, snapshot: Snapshot) -> None:
        self._ui, self._snapshot = ui, snapshot
        self._basis: object = None
        self._throttle = Throttle(0.02)
        self.order: Order | None = None
        self.widget = ui.html("gj-leader gj-hidden")

    def draw(self, chosen: Order | None) -> None:
        snapshot = self._snapshot
        self.order = chosen or ranking.guess_order(snapshot.names)
        basis = self.order, snapshot.stats.version
        if basis != self._basis and (snapshot.urgent or self._throttle.due):
            self._basis = basis
            with self._throttle:
                self._ui.fill(self.widget, self._line(self.order) if self.order else "")

    def _line(self, order: Order) -> str:
        snapshot = self._snapshot
        if not (job := ranking.best(snapshot.view.jobs, snapshot.values, order)):
            return ""
        value = markup.number(snapshot.values(job)[order.name])
        return (
            f"{order.superlative.capitalize()} {markup.text(order.name, 40)}"
            f"{'' if snapshot.done else ' so far'}: <b>{value}</b>, "
            f"job {job.index} &ensp;{markup.config(job, snapshot.keys[:_KEY_COLUMNS])}"
        )


def rows(snapshot: Snapshot, jobs: list[JobState], order: Order | None) -> str:
    keys, names = snapshot.keys[:_KEY_COLUMNS], snapshot.names[:_VALUE_COLUMNS]
    if order and order.name not in names:
        names[-1] = order.name
    head = "".join(f"<th>{markup.text(key, 28)}</th>" for key in ["Job", "Status", *keys])
    head += "".join(f'<th class="gj-value">{markup.text(n, 28)}</th>' for n in [*names, "Time"])
    mixed = snapshot.view.mixes_code
    head += "<th>Device</th><th>Code</th>" if mixed else "<th>Device</th>"
    body = "".join(_row(snapshot, job, keys, names, mixed) for job in jobs)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _row(snapshot: Snapshot, job: JobState, keys: list[str], names: list[str], mixed: bool) -> str:
    config, values = job.shown_config(), snapshot.values(job)
    status = markup.status(job.status)
    if (fraction := snapshot.fraction(job)) is not None:
        status += f" <i>{fraction:.0%}</i>"
    seconds = snapshot.view.duration(job)
    took = span(seconds or 0) if job.status is Status.RUNNING else markup.duration(seconds)
    why = f' title="{markup.text(job.reason)}"' if job.status in FAILURES else ""
    cells = [
        f"<td>{job.index}</td><td{why}>{status}</td>",
        *(f"<td>{markup.setting(config[key]) if key in config else ''}</td>" for key in keys),
        *(f'<td class="gj-value">{markup.number(values.get(name))}</td>' for name in names),
        f'<td class="gj-value"><i>{took}</i></td>',
        f"<td><i>{markup.text(snapshot.view.where(job), 40)}</i></td>",
        f"<td>{job.code_version or ''}</td>" if mixed else "",
    ]
    kind = ' class="gj-unfinished"' if job.status in UNFINISHED else ""
    return f"<tr{kind}>{''.join(cells)}</tr>"
