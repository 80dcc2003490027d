"""The jobs, a page at a time, and the one that is winning."""

import functools
from collections.abc import Callable

from ...client import curves
from ...client.job import Job
from ...client.view import config_text
from ...store.records import FAILURES, UNFINISHED, JobState, Status
from . import markup
from .kit import Kit, Question
from .watch import Pace, Watch

PAGE = 10
_KEY_COLUMNS = 8
_VALUE_COLUMNS = 8
_FILTERS = (None, *Status)
_MODES = {"min": "lowest", "max": "highest"}

Order = tuple[str, str]  # a metric, and "min" or "max"


class Table:
    """One HTML table between two columns of buttons, so that a whole page is one message."""

    def __init__(self, kit: Kit, watch: Watch, open_job: Callable[[JobState], None]) -> None:
        self._kit, self._watch, self._open_job = kit, watch, open_job
        self._rows: list[JobState] = []
        self._page = self._matching = 0
        self._choice: object = None
        self._basis: object = None
        self._pace = Pace(0.02)
        self._question = Question(kit)
        self._filter = kit.menu("gj-filter", "Show", ["all", *(each.words for each in Status)])
        self._sort = kit.menu("gj-sort", "Sort by", ["job"])
        self._position = kit.html("gj-faint")
        self._previous = kit.button(
            "Previous", functools.partial(self._turn, -1), "gj-turn gj-back"
        )
        self._next = kit.button("Next", functools.partial(self._turn, 1), "gj-turn")
        self._table = kit.html("gj-table")
        self.tools = kit.row(
            "gj-tools", self._filter, self._sort, self._position, self._previous, self._next
        )
        opening, cancelling = (
            kit.column(
                f"gj-row-buttons gj-{label.lower()}-buttons",
                *(kit.button(label, functools.partial(action, row)) for row in range(PAGE)),
            )
            for label, action in (("Open", self._open), ("Cancel", self._ask_to_cancel))
        )
        jobs = kit.row("gj-jobs", opening, self._table, cancelling)
        self.widget = kit.column("", jobs, self._question.widget)

    @property
    def order(self) -> Order | None:
        """What the user sorts by."""
        if not self._sort.index:
            return None
        position, highest = divmod(self._sort.index - 1, 2)
        return self._watch.names[position], "max" if highest else "min"

    def draw(self) -> None:
        kit, watch = self._kit, self._watch
        labels = [
            f"{markup.shorten(name, 40)}, {words} first"
            for name in watch.names
            for words in _MODES.values()
        ]
        kit.offer(self._sort, ["job", *labels])
        status, order = choice = _FILTERS[self._filter.index or 0], self.order
        if choice != self._choice:
            self._choice, self._page = choice, 0
        moving = [live.metrics.get(order[0]) for live in watch.live.values()] if order else None
        basis = choice, self._page, watch.state.version, moving
        if basis != self._basis and (watch.urgent or self._pace.due):
            self._basis = basis
            with self._pace:
                self._choose(status, order)
        first = self._page * PAGE
        shown = f"{first + 1:,}\N{EN DASH}{first + len(self._rows):,} of {self._matching:,}"
        empty = '<p class="gj-empty">No such jobs.</p>'
        kit.set(self._table, value=rows(watch, self._rows, order) if self._rows else empty)
        kit.set(self._position, value=shown if self._rows else "")
        kit.set(self._previous, disabled=self._page == 0)
        kit.set(self._next, disabled=first + PAGE >= self._matching)
        if watch.done:
            self._question.withdraw()

    def _choose(self, status: Status | None, order: Order | None) -> None:
        jobs = self._watch.view.jobs
        if status:
            jobs = [job for job in jobs if job.status is status]
        self._matching = len(jobs)
        self._page = max(0, min(self._page, (len(jobs) - 1) // PAGE))
        end = (self._page + 1) * PAGE
        self._rows = (self._watch.ranked(jobs, *order, end) if order else jobs)[end - PAGE : end]

    def _turn(self, pages: int) -> None:
        self._page += pages

    def _open(self, row: int) -> None:
        if row < len(self._rows):
            self._open_job(self._rows[row])

    def _ask_to_cancel(self, row: int) -> None:
        """Rows can move between a click and its delivery, so the question names the job."""
        if row < len(self._rows):
            job, watch = self._rows[row], self._watch
            config = config_text({key: job.config[key] for key in watch.keys if key in job.config})
            self._question.ask(f"Cancel job {job.index} ({config})?", Job(watch.view, job).cancel)


class Leader:
    """The best finished job, by what the table is sorted by or else by a metric's telling name."""

    def __init__(self, kit: Kit, watch: Watch) -> None:
        self._kit, self._watch = kit, watch
        self._basis: object = None
        self._pace = Pace(0.02)
        self.order: Order | None = None
        self.widget = kit.html("gj-leader gj-hidden")

    def draw(self, chosen: Order | None) -> None:
        watch = self._watch
        self.order = chosen or _telling(watch.names)
        basis = self.order, watch.census.version
        if basis != self._basis and (watch.urgent or self._pace.due):
            self._basis = basis
            with self._pace:
                self._kit.fill(self.widget, self._line(*self.order) if self.order else "")

    def _line(self, name: str, mode: str) -> str:
        watch = self._watch
        finished = [job for job in watch.view.jobs if job.status is Status.DONE]
        for job in watch.ranked(finished, name, mode, 1):
            if markup.is_number(value := watch.values(job).get(name)):
                return (
                    f"{_MODES[mode].capitalize()} {markup.text(name, 40)}"
                    f"{'' if watch.done else ' so far'}: <b>{markup.number(value)}</b>, "
                    f"job {job.index} &ensp;{markup.config(job, watch.keys[:_KEY_COLUMNS])}"
                )
        return ""


def _telling(names: list[str]) -> Order | None:
    """Validation figures say more than training ones, and scores more than losses."""
    orders = [(name, mode) for name in names if (mode := curves.better(name))]
    return min(orders, key=lambda each: ("val" not in each[0], each[1] != "max"), default=None)


def rows(watch: Watch, jobs: list[JobState], order: Order | None) -> str:
    keys, names = watch.keys[:_KEY_COLUMNS], watch.names[:_VALUE_COLUMNS]
    if order and order[0] not in names:
        names[-1] = order[0]
    head = "".join(
        [
            "<th>Job</th><th>Status</th>",
            *(f"<th>{markup.text(key, 28)}</th>" for key in keys),
            *(f'<th class="gj-value">{markup.text(name, 28)}</th>' for name in names),
            '<th class="gj-value">Time</th><th>Device</th>',
        ]
    )
    body = "".join(_row(watch, job, keys, names) for job in jobs)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _row(watch: Watch, job: JobState, keys: list[str], names: list[str]) -> str:
    config, values, live = job.shown_config(), watch.values(job), watch.live.get(job)
    status = markup.status(job.status)
    if live and live.fraction is not None:
        status += f" <i>{live.fraction:.0%}</i>"
    seconds = watch.view.duration(job)
    took = markup.span(seconds or 0) if job.status is Status.RUNNING else markup.duration(seconds)
    why = f' title="{markup.text(job.reason)}"' if job.status in FAILURES else ""
    cells = [
        f"<td>{job.index}</td><td{why}>{status}</td>",
        *(f"<td>{markup.setting(config[key]) if key in config else ''}</td>" for key in keys),
        *(f'<td class="gj-value">{markup.number(values.get(name))}</td>' for name in names),
        f'<td class="gj-value"><i>{took}</i></td>',
        f"<td><i>{markup.text(watch.view.where(job), 40)}</i></td>",
    ]
    kind = ' class="gj-unfinished"' if job.status in UNFINISHED else ""
    return f"<tr{kind}>{''.join(cells)}</tr>"
