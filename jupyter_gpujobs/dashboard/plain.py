"""The plain HTML beside the widget: what a saved notebook keeps, and what shows without the widget."""

import html
import time
import uuid
from collections.abc import Iterable
from typing import Any

from ..model import ranking
from ..store.records import AnyDict, JobState
from ..wording import cut_middle, one_line, plural, span
from . import rows
from .feed import Feed
from .renderer import renderer
from .snapshot import SweepSnapshot, Throttle

_ROWS, _GROUPS, _COLUMNS, _CARDS = 20, 8, 8, 16
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a config's dollar signs would be typeset
_BAR = 12  # characters
_STALE = 60.0  # seconds after which it is worth sending only because time has passed
_THE_REST = (
    "This is the plain view. For curves, logs and buttons, display the sweep in a running notebook. "
    "If this stays, run <code>pip install anywidget</code> where the Jupyter server is installed, "
    "and reload the page."
)


class PlainView:
    def __init__(self) -> None:
        self._id = f"gj-summary-{uuid.uuid4().hex}"
        self._throttle = Throttle(0.005, least=2.0)
        self._basis: object = None
        self._title = self._html = self._sent = ""
        self._edition = 0
        self.publisher: Any = None  # set once it is on a page
        self.parent: dict[str, Any] = {}  # the header of the request that its updates answer

    @property
    def classes(self) -> tuple[str, str]:
        """The one by which the widget hides it, and the one that tells whether it is up to date."""
        return self._id, f"gj-edition-{self._edition}"

    @property
    def content(self) -> dict[str, Any]:
        # nbval compares the first version's text with the last one's, so that never changes.
        return {
            "data": {"text/html": self._html, "text/plain": f"Summary of {self._title}"},
            "metadata": {},
            "transient": {"display_id": self._id},
        }

    def follow_current_cell(self, again: bool) -> None:
        """Answer the running cell from now on. `again` if the last update may have been dropped."""
        if self.publisher:
            self.parent = self.publisher.parent_header
            self._sent = "" if again else self._sent

    def update(self, feed: Feed, problem: str) -> None:
        snapshot = feed.snapshot
        period = None if snapshot.done else time.monotonic() // _STALE
        bars = [
            (round(100 * (bar.fraction or 0)), snapshot.values(job))
            for job, bar in snapshot.running.items()
        ]
        basis = snapshot.version, snapshot.stats.version, snapshot.order, period, bars, problem
        if basis != self._basis and (snapshot.done or self._throttle.due):
            self._basis, self._title, self._edition = basis, feed.head["title"], self._edition + 1
            with self._throttle:
                body = "".join(_page(feed, problem))
                self._html = f'<div class="{" ".join(self.classes)} {_NO_MATH}">{body}</div>'
        if (publisher := self.publisher) and self._sent != self._html:
            self._sent = self._html
            renderer.count_message()
            # Not through display(): that would send it as part of whichever cell is running.
            publisher.session.send(
                publisher.pub_socket,
                "update_display_data",
                self.content,
                parent=self.parent,
                ident=publisher.topic,
            )


def _text(value: object, limit: int = 200) -> str:
    return html.escape(one_line(cut_middle(str(value), limit)))


def _number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.9 <= abs(value) < 1e9 else f"{value:#.4g}"
    return "" if value is None else _text(value, 28)


def _page(feed: Feed, problem: str) -> Iterable[str]:
    """It reads well without styles, which GitHub removes, and has only tags that nbconvert keeps."""
    snapshot, head, order = feed.snapshot, feed.head, feed.snapshot.order
    counts = ", ".join(f"{count:,} {status.words}" for status, count in head["counts"]) or "no jobs"
    name = f" ({_text(head['name'])})" if head["name"] else ""
    when = f" in {'at least ' * head['elapsedIsLowerBound']}{span(head['elapsed'])}"
    if not snapshot.done:
        when = f", as of {time.strftime('%Y-%m-%d %H:%M:%S %Z')}, after {span(head['elapsed'])}"
    yield f"<div><b>{_text(head['title'])}</b>{name}: {counts}{when}</div>"
    for words in filter(None, [problem, *(words for _, words in head["notices"])]):
        yield f"<div>{_text(words, 800)}</div>"
    if not snapshot.done:  # it may be saved like this, so it names no winner
        yield _cards(feed)
    elif order:
        for before, figure, after, _ in feed.standings.leaders.get(order, ()):
            stressed = f"<b>{_text(figure)}</b>" * bool(figure)
            yield f"<div>{_text(before, 800)}{stressed}{_text(after, 800)}</div>"
    yield from _failures(feed.failures)
    if jobs := snapshot.view.jobs:
        best_first = (
            ranking.ranked(jobs, snapshot.values, order, _ROWS) if order and snapshot.done else []
        )
        yield _table(snapshot, best_first or jobs[:_ROWS])
    if len(jobs) > _ROWS:
        yield f"<div>and {plural(len(jobs) - _ROWS, 'more job')}</div>"
    yield f"<div><i>{_THE_REST}</i></div>"


def _cards(feed: Feed) -> str:
    snapshot, lines = feed.snapshot, []
    names = rows.columns(snapshot)[:3]
    for card in feed.cards["cards"][:_CARDS]:
        done = sum(count for status, count in card["ended"] if status == "done")
        jobs = [snapshot.view.jobs[index] for index in card["jobs"][:_ROWS]]
        lines.append(
            [f"<b>{_text(card['label'])}</b>", f"{done:,} done", "" if jobs else "no job", ""]
        )
        for job in jobs:
            fraction, values = snapshot.running[job].fraction, snapshot.values(job)
            bar = "" if fraction is None else ("█" * round(fraction * _BAR)).ljust(_BAR, "░")
            words = "stopping" if job.cancelling else "" if fraction is None else f"{fraction:.0%}"
            figures = " ".join(f"{_text(k, 40)} {_number(values[k])}" for k in names if k in values)
            config = f"#{snapshot.position(job)} {_text(snapshot.labels.text(job), 400)}"
            lines.append(["", config, f"{bar} {words}", figures])
    return _html_table([], lines)


def _failures(part: AnyDict) -> Iterable[str]:
    for position, group in enumerate(groups := part["groups"]):
        if position < _GROUPS:
            yield f"<div><b>{plural(group['count'], 'job')}:</b> {_text(group['reason'], 400)}</div>"
        if position == 0 and group["excerpt"]:
            excerpt = "\n".join(_text(line, 300) for line in group["excerpt"])
            yield f"<pre>{excerpt}</pre>"
    if count := part["others"] + sum(group["count"] for group in groups[_GROUPS:]):
        yield f"<div>and {plural(count, 'job')} with other errors</div>"


def _table(snapshot: SweepSnapshot, jobs: list[JobState]) -> str:
    keys, names, order = snapshot.labels.keys[:_COLUMNS], rows.columns(snapshot), snapshot.order
    names = sorted(names, key=lambda name: not order or name != order.name)[:_COLUMNS]
    code, lines = ["Code"] * snapshot.view.mixes_code, []
    for job in jobs:
        labels, values, took = (
            snapshot.labels.of(job),
            snapshot.values(job),
            snapshot.view.duration(job),
        )
        lines.append(
            [
                *(str(snapshot.position(job)), job.status.words),
                *(_text(labels[key][0]) if key in labels else "" for key in keys),
                *(_number(values.get(name)) for name in names),
                "" if took is None else f"{took:.1f}s" if took < 9.95 else span(took),
                _text(snapshot.view.where(job), 40),
                *(str(job.code_version or "") for _ in code),
            ]
        )
    return _html_table(
        [_text(each, 40) for each in ("Job", "Status", *keys, *names, "Time", "Device", *code)],
        lines,
    )


def _html_table(head: list[str], lines: list[list[str]]) -> str:
    lines = [[f"<b>{each}</b>" for each in head], *lines] if head else lines
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in line)}</tr>" for line in lines)
    return f"<table>{body}</table>"
