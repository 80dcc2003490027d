"""One job: its config and figures, its traceback, its log and what it displayed."""

from ...client.job import Job
from ...store.records import UNFINISHED, JobState, Status
from . import failures, markup, outputs
from .kit import Blocks, Kit
from .tails import LogTail, Tail
from .watch import Pace, Watch

_OUTPUT_BYTES = 4 << 20  # per look
_OUTPUTS = 12  # per look
_ENTRIES = 40
_EARLIER_LINES = '<p class="gj-gap">Earlier lines are in job.log.</p>'
_OTHER_OUTPUTS = '<p class="gj-gap">More outputs are in job.outputs.</p>'


class Detail:
    """Its parts are separate widgets, so that one that changes does not disturb the others."""

    def __init__(self, kit: Kit, watch: Watch) -> None:
        self._kit, self._watch = kit, watch
        self.job: JobState | None = None
        self._tails: tuple[LogTail, Tail] | None = None
        self._ending: object = None
        self._trace = ""
        self._log_pace, self._output_pace = Pace(0.02, least=0.9), Pace(0.01)
        self._status, self._config, self._values = kit.html(), kit.html(), kit.html()
        self._reason, self._traceback = kit.html(), kit.html("gj-traceback")
        self._follow = kit.checkbox("Follow", True)
        self._cancel = kit.button("Cancel job", self._cancel_job, "gj-cancel")
        self._lines = Blocks(kit, "", count=120, room=400_000)
        self._last_line = kit.html()
        self._outputs = Blocks(kit, "gj-outputs", count=24, room=2 * _OUTPUT_BYTES)
        self.tools = kit.row("gj-tools", self._follow, self._cancel)
        self.widget = kit.column(
            "gj-detail",
            self._status,
            self._config,
            self._values,
            self._reason,
            self._traceback,
            kit.column("gj-log", kit.column("", self._lines.widget, self._last_line)),
            self._outputs.widget,
        )

    def open(self, job: JobState) -> None:
        if job is not self.job:
            self.job, self._tails = job, None
            self._kit.set(self._follow, value=True)

    def draw(self) -> None:
        kit, watch, job = self._kit, self._watch, self.job
        if job is None:
            return
        values = watch.values(job)
        kit.set(self._status, value=self._status_line(job))
        kit.fill(self._config, markup.config(job, list(job.config)[:_ENTRIES]))
        kit.fill(self._values, markup.metrics(values, list(values)[:_ENTRIES]))
        kit.show(self._cancel, job.status in UNFINISHED)
        if self._ending != (ending := (job, job.attempts, job.status)):
            self._ending = ending
            self._trace = trace = failures.traceback_of(watch.view, job)
            kit.fill(self._traceback, trace and f"<pre>{markup.block(trace)}</pre>")
        reason = watch.view.reason(job)
        obvious = job.status in (Status.RUNNING, Status.DONE) or reason in self._trace
        kit.fill(self._reason, "" if obvious else markup.text(reason, 1000))
        if self._tails is None:
            paths = watch.view.paths(job)
            self._tails = LogTail(paths.log), Tail(paths.outputs)
            self._lines.clear()
            self._outputs.clear()
        if self._follow.value and (watch.urgent or self._log_pace.due):
            with self._log_pace:
                self._draw_log(self._tails[0])
        if self._follow.value and (watch.urgent or self._output_pace.due):
            with self._output_pace:
                self._draw_outputs(self._tails[1])

    def _status_line(self, job: JobState) -> str:
        view, live = self._watch.view, self._watch.live.get(job)
        facts = [
            f"{live.fraction:.0%}" if live and live.fraction is not None else "",
            markup.text(view.where(job)),
            markup.duration(view.duration(job)),
            f"attempt {job.attempts}" if job.attempts > 1 else "",
        ]
        details = " · ".join(filter(None, facts))
        return f"<b>Job {job.index}</b> &ensp;{markup.status(job.status)} &ensp;<i>{details}</i>"

    def _draw_log(self, tail: LogTail) -> None:
        skipped, lines, rest = tail.read()
        trace = self._trace.split("\n")
        if self._trace and lines[-len(trace) :] == trace:  # it is on show just above
            del lines[-len(trace) :]
        if lines:
            gap = f'<p class="gj-gap">{skipped:,} bytes more are in job.log.</p>' * bool(skipped)
            # A browser drops the newline that comes right after <pre>.
            text = markup.block("".join(f"\n{line}" for line in lines))
            self._lines.append(f"{gap}<pre>{text}\n</pre>", _EARLIER_LINES)
        nothing = "" if self._lines else '<p class="gj-gap">Nothing printed.</p>'
        self._kit.fill(self._last_line, f"<pre>\n{markup.block(rest)}</pre>" if rest else nothing)

    def _draw_outputs(self, tail: Tail) -> None:
        if (bundles := tail.read(_OUTPUT_BYTES)) or tail.skipped:
            gap = _OTHER_OUTPUTS * (tail.skipped or len(bundles) > _OUTPUTS)
            shown = "".join(map(outputs.as_html, bundles[-_OUTPUTS:]))
            self._outputs.append(gap + shown, _OTHER_OUTPUTS)

    def _cancel_job(self) -> None:
        if self.job:
            Job(self._watch.view, self.job).cancel()
