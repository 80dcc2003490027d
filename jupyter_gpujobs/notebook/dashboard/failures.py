"""What broke: identical failures together, and the first one's traceback without a click."""

import functools
from collections.abc import Callable

from ...client.view import View
from ...store import jobfiles
from ...store.records import JobState, Status
from ...store.terminal import render
from . import markup
from .kit import Kit
from .watch import Failure, Watch

GROUPS = 4
_LINES = 6
_TRACEBACK_LENGTH = 20_000


class Failures:
    def __init__(self, kit: Kit, watch: Watch, open_job: Callable[[JobState], None]) -> None:
        self._kit, self._watch, self._open_job = kit, watch, open_job
        self._groups: list[Failure] = []
        self._first: tuple[JobState, int] | None = None
        self._lines = [kit.html("gj-grow") for _ in range(GROUPS)]
        self._buttons = [kit.button("", functools.partial(self._open, n)) for n in range(GROUPS)]
        self._rows = [
            kit.row("gj-tools", line, button)
            for line, button in zip(self._lines, self._buttons, strict=True)
        ]
        self._excerpt = kit.html("gj-excerpt")  # apart from the counts, which keep changing
        self._more = kit.html("gj-faint")
        first, *others = self._rows
        self.widget = kit.column("gj-failures", first, self._excerpt, *others, self._more)

    def draw(self) -> None:
        kit, groups = self._kit, self._watch.census.failures
        self._groups = groups[:GROUPS]
        for position, row in enumerate(self._rows):
            if position < len(groups):
                group = groups[position]
                kit.set(self._lines[position], value=headline(group))
                kit.set(self._buttons[position], description=f"Open job {group.first.index}")
            kit.show(row, position < len(groups))
        if groups and self._first != (first := (groups[0].first, groups[0].first.attempts)):
            self._first = first
            kit.fill(self._excerpt, excerpt(self._watch.view, groups[0].first))
        kit.fill(self._more, remainder(groups))
        kit.show(self.widget, groups)

    def _open(self, position: int) -> None:
        if position < len(self._groups):
            self._open_job(self._groups[position].first)


def headline(group: Failure) -> str:
    return f"<b>{markup.plural(group.count, 'job')}:</b> {markup.text(group.first.reason, 300)}"


def remainder(groups: list[Failure]) -> str:
    count = sum(group.count for group in groups[GROUPS:])
    return f"and {markup.plural(count, 'job')} with other errors" if count else ""


def traceback_of(view: View, job: JobState) -> str:
    header = jobfiles.read_header(view.paths(job).error) if job.status is Status.FAILED else None
    whole: str = header["traceback"] if header else ""
    if len(whole) > _TRACEBACK_LENGTH:
        whole = f"{whole[: _TRACEBACK_LENGTH // 2]}\n…\n{whole[-_TRACEBACK_LENGTH // 2 :]}"
    return render(whole).rstrip()


def excerpt(view: View, job: JobState) -> str:
    """The end of its traceback or, after a crash or a timeout, of its log."""
    frames = traceback_of(view, job).partition("\n\nVariables in ")[0]
    whole = frames or jobfiles.read_log(view.paths(job), last_bytes=4096)
    lines = [line[:300] for line in whole.rstrip().splitlines()[-_LINES:]]
    return f"<pre>{markup.block(chr(10).join(lines))}</pre>" if lines else ""
