"""What broke: identical failures together, and the first one's traceback without a click."""

import functools
from collections.abc import Callable

from ...model import failures
from ...model.view import SweepView
from ...store.records import JobState
from ...wording import plural
from . import markup
from .snapshot import Snapshot
from .widgets import Widgets

GROUPS = 4


class Failures:
    def __init__(
        self, ui: Widgets, snapshot: Snapshot, open_job: Callable[[JobState], None]
    ) -> None:
        self._ui, self._snapshot, self._open_job = ui, snapshot, open_job
        self._groups: list[list[JobState]] = []
        self._first: tuple[JobState, int] | None = None
        self._lines = [ui.html("gj-grow") for _ in range(GROUPS)]
        self._buttons = [ui.button("", functools.partial(self._open, n)) for n in range(GROUPS)]
        self._rows = [
            ui.row("gj-tools", line, button)
            for line, button in zip(self._lines, self._buttons, strict=True)
        ]
        self._excerpt = ui.html("gj-excerpt")  # apart from the counts, which keep changing
        self._more = ui.html("gj-faint")
        first, *others = self._rows
        self.widget = ui.column("gj-failures", first, self._excerpt, *others, self._more)

    def draw(self) -> None:
        ui, groups = self._ui, self._snapshot.stats.failures
        self._groups = groups[:GROUPS]
        for position, row in enumerate(self._rows):
            if position < len(groups):
                group = groups[position]
                ui.set(self._lines[position], value=headline(group))
                ui.set(self._buttons[position], description=f"Open job {group[0].index}")
            ui.show(row, position < len(groups))
        if groups and self._first != (first := (groups[0][0], groups[0][0].attempts)):
            self._first = first
            ui.fill(self._excerpt, excerpt(self._snapshot.view, groups[0][0]))
        ui.fill(self._more, remainder(groups))
        ui.show(self.widget, groups)

    def _open(self, position: int) -> None:
        if position < len(self._groups):
            self._open_job(self._groups[position][0])


def headline(group: list[JobState]) -> str:
    return f"<b>{plural(len(group), 'job')}:</b> {markup.text(group[0].reason, 300)}"


def remainder(groups: list[list[JobState]]) -> str:
    count = sum(len(group) for group in groups[GROUPS:])
    return f"and {plural(count, 'job')} with other errors" if count else ""


def excerpt(view: SweepView, job: JobState) -> str:
    text = "\n".join(failures.excerpt(view, job))
    return f"<pre>{markup.block(text)}</pre>" if text else ""
