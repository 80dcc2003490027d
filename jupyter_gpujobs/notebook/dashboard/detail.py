"""One job: its config and figures, its traceback, its log and what it displayed."""

from ...client.job import Job
from ...model.logs import LogTail
from ...store.following import Follower
from ...store.records import UNFINISHED, JobState, Status
from ...store.terminal import render
from ...wording import cut_middle, gigabytes
from . import markup, outputs
from .snapshot import Snapshot, Throttle
from .widgets import Blocks, Widgets

_OUTPUT_BYTES = 4 << 20  # per look
_OUTPUTS = 12  # per look
_ENTRIES = 40
_TRACEBACK_LENGTH = 20_000
_EARLIER_LINES = '<p class="gj-gap">Earlier lines are in job.log.</p>'
_OTHER_OUTPUTS = '<p class="gj-gap">More outputs are in job.outputs.</p>'


class Detail:
    """The page of one job. Its parts are separate widgets, so that they update on their own."""

    def __init__(self, ui: Widgets, snapshot: Snapshot) -> None:
        self._ui, self._snapshot = ui, snapshot
        self.job: JobState | None = None
        self._tails: tuple[LogTail, Follower] | None = None
        self._ending: object = None
        self._trace = ""
        self._log_throttle, self._output_throttle = Throttle(0.02, least=0.9), Throttle(0.01)
        self._status, self._config, self._values = ui.html(), ui.html(), ui.html()
        self._reason, self._traceback = ui.html(), ui.html("gj-traceback")
        self._follow = ui.checkbox("Follow", True)
        self._cancel = ui.button("Cancel job", self._cancel_job, "gj-cancel")
        self._lines = Blocks(ui, "", count=120, room=400_000)
        self._last_line = ui.html()
        self._outputs = Blocks(ui, "gj-outputs", count=24, room=2 * _OUTPUT_BYTES)
        self.tools = ui.row("gj-tools", self._follow, self._cancel)
        self.widget = ui.column(
            "gj-detail",
            self._status,
            self._config,
            self._values,
            self._reason,
            self._traceback,
            ui.column("gj-log", ui.column("", self._lines.widget, self._last_line)),
            self._outputs.widget,
        )

    def open(self, job: JobState) -> None:
        if job is not self.job:
            self.job, self._tails = job, None
            self._ui.set(self._follow, value=True)

    def draw(self) -> None:
        ui, snapshot, job = self._ui, self._snapshot, self.job
        if job is None:
            return
        values = snapshot.values(job)
        ui.set(self._status, value=self._status_line(job))
        ui.fill(self._config, markup.config(job, list(job.config)[:_ENTRIES]))
        ui.fill(self._values, markup.metrics(values, _ENTRIES))
        ui.show(self._cancel, job.status in UNFINISHED)
        if self._ending != (ending := (job, job.attempts, job.status)):
            self._ending = ending
            whole = cut_middle(snapshot.view.traceback(job) or "", _TRACEBACK_LENGTH)
            self._trace = trace = render(whole).rstrip()
            ui.fill(self._traceback, trace and f"<pre>{markup.block(trace)}</pre>")
        reason = snapshot.view.reason(job)
        obvious = job.status in (Status.RUNNING, Status.DONE) or reason in self._trace
        ui.fill(self._reason, "" if obvious else markup.text(reason, 1000))
        if self._tails is None:
            paths = snapshot.view.paths(job)
            self._tails = LogTail(paths.log), Follower(paths.outputs)
            self._lines.clear()
            self._outputs.clear()
        if self._follow.value and (snapshot.urgent or self._log_throttle.due):
            with self._log_throttle:
                self._draw_log(self._tails[0])
        if self._follow.value and (snapshot.urgent or self._output_throttle.due):
            with self._output_throttle:
                self._draw_outputs(self._tails[1])

    def _status_line(self, job: JobState) -> str:
        view, fraction = self._snapshot.view, self._snapshot.fraction(job)
        parts = [
            "" if fraction is None else f"{fraction:.0%}",
            markup.text(view.where(job)),
            markup.duration(view.duration(job)),
            f"{gigabytes(job.peak_gpu_memory)} of GPU memory" if job.peak_gpu_memory else "",
            f"attempt {job.attempts}" if job.attempts > 1 else "",
        ]
        details = " · ".join(filter(None, parts))
        return f"<b>Job {job.index}</b> &ensp;{markup.status(job.status)} &ensp;<i>{details}</i>"

    def _draw_log(self, tail: LogTail) -> None:
        skipped, lines, rest = tail.read()
        trace = self._trace.split("\n")
        if self._trace and lines[-len(trace) :] == trace:  # it is on show just above
            del lines[-len(trace) :]
        if lines:
            gap = f'<p class="gj-gap">{skipped:,} bytes more are in job.log.</p>' if skipped else ""
            # A browser drops the newline that comes right after <pre>.
            text = markup.block("".join(f"\n{line}" for line in lines))
            self._lines.append(f"{gap}<pre>{text}\n</pre>", _EARLIER_LINES)
        nothing = "" if self._lines else '<p class="gj-gap">Nothing printed.</p>'
        self._ui.fill(self._last_line, f"<pre>\n{markup.block(rest)}</pre>" if rest else nothing)

    def _draw_outputs(self, tail: Follower) -> None:
        if (bundles := list(tail.json_lines(_OUTPUT_BYTES, newest=True))) or tail.skipped:
            gap = _OTHER_OUTPUTS if tail.skipped or len(bundles) > _OUTPUTS else ""
            shown = "".join(map(outputs.as_html, bundles[-_OUTPUTS:]))
            self._outputs.append(gap + shown, _OTHER_OUTPUTS)

    def _cancel_job(self) -> None:
        if self.job:
            Job(self._snapshot.view, self.job).cancel()
