"""What a saved notebook keeps: plain HTML beside the widget, hidden for as long as that is alive."""

import time
import uuid
from typing import Any

from . import failures, header, markup, table
from .renderer import renderer
from .watch import Pace, Watch

_ROWS = 20
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a config's dollar signs would be typeset
_STALE = 60.0  # seconds after which it is worth sending only because time has passed


class Summary:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._id = f"gj-summary-{uuid.uuid4().hex}"
        self._pace = Pace(0.005, least=3.0)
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
        plain = f"Summary of {markup.shorten(self._watch.title, 200)}"
        return {
            "data": {"text/html": self._html, "text/plain": plain},
            "metadata": {},
            "transient": {"display_id": self._id},
        }

    def readdress(self, again: bool) -> None:
        """Answer the running cell from now on. `again` if the last update may have been dropped."""
        if self.publisher:
            self.parent = self.publisher.parent_header
            self._sent = "" if again else self._sent

    def draw(self, order: table.Order | None, leader: str) -> None:
        watch = self._watch
        period = None if watch.done else time.monotonic() // _STALE
        basis = watch.state.version, watch.census.version, order, period
        if basis != self._basis and (watch.urgent or self._pace.due):
            self._basis = basis
            with self._pace:
                self._html = (
                    f'<div class="{self._id} {_NO_MATH}">{_page(watch, order, leader)}</div>'
                )
        if (publisher := self.publisher) and self._sent != self._html:
            self._sent = self._html
            renderer.spend()
            # Not through display(): that would send it as part of whichever cell is running.
            publisher.session.send(
                publisher.pub_socket,
                "update_display_data",
                self.content,
                parent=self.parent,
                ident=publisher.topic,
            )


def _page(watch: Watch, order: table.Order | None, leader: str) -> str:
    """It must read well without styles, which GitHub removes."""
    jobs, groups = watch.view.jobs, watch.census.failures
    counts = ", ".join(f"{watch.counts[s]:,} {s.words}" for s in markup.ORDER if watch.counts[s])
    when = "in" if watch.done else "when last seen, after"
    name = "" if watch.state.named else f" ({markup.text(watch.state.name)})"
    parts = [
        f"<p><b>{markup.text(watch.title)}</b>{name}: {counts or 'no jobs'} {when} "
        f"{header.elapsed(watch)}</p>",
        *(f"<p>{markup.text(words, 600)}</p>" for _, words in header.notices(watch)),
        f"<p>{leader}</p>" if leader else "",
    ]
    for position, group in enumerate(groups[: failures.GROUPS]):
        parts.append(f"<p>{failures.headline(group)}</p>")
        if position == 0:
            parts.append(failures.excerpt(watch.view, group.first))
    if more := failures.remainder(groups):
        parts.append(f"<p>{more}</p>")
    if jobs:
        shown = watch.ranked(jobs, *order, _ROWS) if order else jobs[:_ROWS]
        parts.append(table.rows(watch, shown, order))
    if len(jobs) > _ROWS:
        parts.append(f"<p>and {markup.plural(len(jobs) - _ROWS, 'more job')}</p>")
    return "".join(parts)
