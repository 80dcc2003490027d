"""The top of the dashboard: how far the sweep is, what holds it up, and its buttons."""

import time

from ...client import stored
from ...client.sweep import Sweep
from ...store.records import RETRYABLE, UNFINISHED, Status
from . import markup
from .kit import Kit, Question
from .watch import Watch


class Header:
    def __init__(self, kit: Kit, watch: Watch, sweep: Sweep) -> None:
        self._kit, self._watch, self._sweep = kit, watch, sweep
        self._question = Question(kit)
        self._title = kit.html("gj-grow")
        self._pause = kit.button("Pause", sweep.pause, tooltip="Start no more jobs")
        self._unpause = kit.button("Unpause", sweep.unpause, "gj-primary")
        self._retry = kit.button("Retry failed", sweep.retry_failed, tooltip="With the same code")
        self._cancel = kit.button("Cancel", self._ask_to_cancel, "gj-cancel")
        self._progress = kit.html()
        self._notices = kit.html("gj-grow")
        self._cancel_other = kit.button("Cancel that sweep", self._ask_to_cancel_other)
        self._notice_row = kit.row("gj-notices", self._notices, self._cancel_other)
        self.widget = kit.column(
            "gj-header",
            kit.row("gj-tools", self._title, self._retry, self._pause, self._unpause, self._cancel),
            self._question.widget,
            self._progress,
            self._notice_row,
        )

    def draw(self, messages: list[tuple[str, str]]) -> None:
        """`messages` are the board's own notices: a class and a sentence each."""
        kit, watch, state = self._kit, self._watch, self._watch.state
        name = "" if state.named else f'<span class="gj-name">{markup.text(state.name)}</span>'
        kit.set(
            self._title, value=f'<span class="gj-title">{markup.text(watch.title)}</span>{name}'
        )
        kit.set(self._progress, value=_progress(watch))
        kit.show(self._pause, not watch.done and not state.paused)
        kit.show(self._unpause, not watch.done and state.paused)
        kit.show(self._cancel, not watch.done)
        kit.show(self._retry, any(watch.counts[status] for status in RETRYABLE))
        kit.show(self._cancel_other, state.behind and not watch.done)
        if watch.done:
            self._question.withdraw()
        self.tell(messages + notices(watch))

    def tell(self, messages: list[tuple[str, str]]) -> None:
        lines = (f'<p class="gj-{kind}">{markup.text(words, 600)}</p>' for kind, words in messages)
        self._kit.set(self._notices, value="".join(lines))
        self._kit.show(self._notice_row, messages)

    def _ask_to_cancel(self) -> None:
        self._question.ask(
            "Cancel every job that has not ended? Finished results are kept.", self._sweep.cancel
        )

    def _ask_to_cancel_other(self) -> None:
        if behind := self._watch.state.behind:
            self._question.ask(
                f"Cancel the other sweep, {behind['name']}? Its finished results are kept.",
                lambda: stored.open_folder(behind["folder"]).cancel(),
            )


def notices(watch: Watch) -> list[tuple[str, str]]:
    state, found = watch.state, []
    if problem := watch.view.problem:
        found.append(("error", f"{type(problem).__name__}: {problem}"))
    if watch.view.reader.deleted:
        found.append(("warning", "This sweep was deleted, with its results and logs."))
    elif watch.census.interruption:
        found.append(("warning", watch.census.interruption))
    if not watch.done and state.paused:
        found.append(("warning", "Paused: running jobs go on, and no more start."))
    elif watch.counts[Status.QUEUED] and state.waiting:
        other = state.behind["name"] if state.behind else ""
        behind = "" if other in state.waiting else f" It is queued behind {other}."
        found.append(("warning", state.waiting + behind))
    devices = [state.devices[key] for key in state.slots]
    if devices and all(device.id is None for device in devices):
        found.append(("info", "No GPU is available, so jobs run on the CPU."))
    if state.kept:
        found.append(("info", f"Resumed: {state.kept:,} kept from an earlier run."))
    if state.detached and not watch.done:
        found.append(("info", "Detached: it goes on after this kernel ends."))
    return found


def elapsed(watch: Watch) -> str:
    return markup.span(
        (watch.state.last_event if watch.done else time.time()) - watch.state.started
    )


def _progress(watch: Watch) -> str:
    counts, total = watch.counts, watch.counts.total()
    present = [status for status in markup.ORDER if counts[status]]
    bar = markup.bar(
        ((status, counts[status] / total) for status in present if status is not Status.QUEUED),
        "gj-overall",
    )
    legend = "".join(
        f'<span class="gj-status gj-{status}"><b>{counts[status]:,}</b> {status.words}</span> '
        for status in present
    )
    if watch.done:
        times = f"{markup.plural(total, 'job')} in <b>{elapsed(watch)}</b>"
    else:
        ended = total - sum(counts[status] for status in UNFINISHED)
        times = f"{ended:,} of {total:,} · <b>{elapsed(watch)}</b> elapsed"
        if (eta := watch.eta()) is not None:
            times += f" · about <b>{markup.span(max(1, eta))}</b> left"
    return (
        f'{bar}<div class="gj-split"><div class="gj-counts">{legend}</div><div>{times}</div></div>'
    )
