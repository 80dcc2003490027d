"""The top of the dashboard: how far the sweep is, what holds it up, and its buttons."""

from ...client import stored
from ...client.sweep import Sweep
from ...model import notices, time_left
from ...store.records import RETRYABLE, UNFINISHED, Status
from ...wording import plural, span
from . import markup
from .snapshot import Snapshot
from .widgets import Confirmation, Widgets


class Header:
    def __init__(self, ui: Widgets, snapshot: Snapshot, sweep: Sweep) -> None:
        self._ui, self._snapshot, self._sweep = ui, snapshot, sweep
        self._confirmation = Confirmation(ui)
        self._title = ui.html("gj-grow")
        self._pause = ui.button("Pause", sweep.pause, tooltip="Start no more jobs")
        self._unpause = ui.button("Unpause", sweep.unpause, "gj-primary")
        self._retry = ui.button("Retry failed", sweep.retry_failed, tooltip="With the same code")
        self._cancel = ui.button("Cancel", self._ask_to_cancel, "gj-cancel")
        self._progress = ui.html()
        self._notices = ui.html("gj-grow")
        self._cancel_other = ui.button("Cancel that sweep", self._ask_to_cancel_other)
        self._notice_row = ui.row("gj-notices", self._notices, self._cancel_other)
        self.widget = ui.column(
            "gj-header",
            ui.row("gj-tools", self._title, self._retry, self._pause, self._unpause, self._cancel),
            self._confirmation.widget,
            self._progress,
            self._notice_row,
        )

    def draw(self, messages: list[tuple[str, str]]) -> None:
        """Update the header. `messages` are the dashboard's own notices: a class and a sentence."""
        ui, snapshot, state = self._ui, self._snapshot, self._snapshot.state
        name = "" if state.named else f'<span class="gj-name">{markup.text(state.name)}</span>'
        ui.set(
            self._title,
            value=f'<span class="gj-title">{markup.text(snapshot.view.title)}</span>{name}',
        )
        ui.set(self._progress, value=_progress(snapshot))
        ui.show(self._pause, not snapshot.done and not state.paused)
        ui.show(self._unpause, not snapshot.done and state.paused)
        ui.show(self._cancel, not snapshot.done)
        ui.show(self._retry, any(snapshot.counts[status] for status in RETRYABLE))
        ui.show(self._cancel_other, state.behind and not snapshot.done)
        if snapshot.done:
            self._confirmation.withdraw()
        self.show_messages(messages + notices.current(snapshot.view, snapshot.stats))

    def show_messages(self, messages: list[tuple[str, str]]) -> None:
        lines = (f'<p class="gj-{kind}">{markup.text(words, 600)}</p>' for kind, words in messages)
        self._ui.set(self._notices, value="".join(lines))
        self._ui.show(self._notice_row, messages)

    def _ask_to_cancel(self) -> None:
        self._confirmation.ask(
            "Cancel every job that has not ended? Finished results are kept.", self._sweep.cancel
        )

    def _ask_to_cancel_other(self) -> None:
        if behind := self._snapshot.state.behind:
            self._confirmation.ask(
                f"Cancel the other sweep, {behind['name']}? Its finished results are kept.",
                lambda: stored.open_folder(behind["folder"]).cancel(),
            )


def _progress(snapshot: Snapshot) -> str:
    counts, total = snapshot.counts, snapshot.counts.total()
    present = [status for status in markup.ORDER if counts[status]]
    bar = markup.bar(
        ((status, counts[status] / total) for status in present if status is not Status.QUEUED),
        "gj-overall",
    )
    legend = "".join(
        f'<span class="gj-status gj-{status}"><b>{counts[status]:,}</b> {status.words}</span> '
        for status in present
    )
    if snapshot.done:
        times = f"{plural(total, 'job')} in <b>{span(snapshot.view.elapsed)}</b>"
    else:
        ended = total - sum(counts[status] for status in UNFINISHED)
        times = f"{ended:,} of {total:,} · <b>{span(snapshot.view.elapsed)}</b> elapsed"
        if (eta := time_left.of_sweep(snapshot.view, snapshot.stats)) is not None:
            times += f" · about <b>{span(max(1, eta))}</b> left"
    return (
        f'{bar}<div class="gj-split"><div class="gj-counts">{legend}</div><div>{times}</div></div>'
    )
