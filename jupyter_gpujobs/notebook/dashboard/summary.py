"""What a saved notebook keeps: plain HTML beside the widget, hidden for as long as that is alive."""

import time
import uuid
from typing import Any

from ...model import notices
from ...model.ranking import Order
from ...wording import plural, span
from . import failures, markup, table
from .renderer import renderer
from .snapshot import Snapshot, Throttle

_ROWS = 20
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a config's dollar signs would be typeset
_STALE = 60.0  # seconds after which it is worth sending only because time has passed


class Summary:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._id = f"gj-summary-{uuid.uuid4().hex}"
        self._throttle = Throttle(0.005, least=3.0)
        self._basis: object = None
        self._html = self._sent = ""
        self.publisher: Any = None  # set once it is on a page
        self.parent: dict[str, Any] = {}  # the header of the request that its updates answer

    @property
    def hiding_rule(self) -> str:
        return f".{self._id}, .jp-OutputArea-child:has(.{self._id}) {{ display: none; }}"

    @property
    def content(self) -> dict[str, Any]:
        # nbval compares the first version's text with the last one's, so that never changes.
        plain = f"Summary of {markup.shorten(self._snapshot.view.title, 200)}"
        return {
            "data": {"text/html": self._html, "text/plain": plain},
            "metadata": {},
            "transient": {"display_id": self._id},
        }

    def follow_current_cell(self, again: bool) -> None:
        """Answer the running cell from now on. `again` if the last update may have been dropped."""
        if self.publisher:
            self.parent = self.publisher.parent_header
            self._sent = "" if again else self._sent

    def draw(self, order: Order | None, leader: str) -> None:
        snapshot = self._snapshot
        period = None if snapshot.done else time.monotonic() // _STALE
        basis = snapshot.state.version, snapshot.stats.version, order, period
        if basis != self._basis and (snapshot.urgent or self._throttle.due):
            self._basis = basis
            with self._throttle:
                self._html = (
                    f'<div class="{self._id} {_NO_MATH}">{_page(snapshot, order, leader)}</div>'
                )
        if (publisher := self.publisher) and self._sent != self._html:
            self._sent = self._html
            renderer.wait_for_budget()
            # Not through display(): that would send it as part of whichever cell is running.
            publisher.session.send(
                publisher.pub_socket,
                "update_display_data",
                self.content,
                parent=self.parent,
                ident=publisher.topic,
            )


def _page(snapshot: Snapshot, order: Order | None, leader: str) -> str:
    """The summary's HTML, which reads well without styles, since GitHub removes them."""
    jobs, groups = snapshot.view.jobs, snapshot.stats.failures
    counts = ", ".join(
        f"{snapshot.counts[s]:,} {s.words}" for s in markup.ORDER if snapshot.counts[s]
    )
    when = "in" if snapshot.done else "when last seen, after"
    name = "" if snapshot.state.named else f" ({markup.text(snapshot.state.name)})"
    messages = notices.current(snapshot.view, snapshot.stats)
    parts = [
        f"<p><b>{markup.text(snapshot.view.title)}</b>{name}: {counts or 'no jobs'} {when} "
        f"{span(snapshot.view.elapsed)}</p>",
        *(f"<p>{markup.text(words, 600)}</p>" for _, words in messages),
        f"<p>{leader}</p>" if leader else "",
    ]
    for position, group in enumerate(groups[: failures.GROUPS]):
        parts.append(f"<p>{failures.headline(group)}</p>")
        if position == 0:
            parts.append(failures.excerpt(snapshot.view, group[0]))
    if more := failures.remainder(groups):
        parts.append(f"<p>{more}</p>")
    if jobs:
        parts.append(table.rows(snapshot, snapshot.ranked(jobs, order, _ROWS), order))
    if len(jobs) > _ROWS:
        parts.append(f"<p>and {plural(len(jobs) - _ROWS, 'more job')}</p>")
    return "".join(parts)
