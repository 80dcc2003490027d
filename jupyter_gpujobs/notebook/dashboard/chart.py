"""Live curves. They are read and drawn only while they are on show."""

import heapq
import importlib.util

import ipywidgets

from ...client import plots
from ...model.ranking import Order, guess_mode
from ...model.series import Series
from ...store.records import JobState, Status
from . import markup
from .snapshot import Snapshot, Throttle
from .widgets import Widgets

_LINES = 300
_BYTES = 2 << 20  # per look, over all jobs
_BYTES_A_JOB = 64 << 10
_NO_MATPLOTLIB = "Curves need matplotlib. Run <code>%pip install matplotlib</code>, then come back."
_NO_REPORTS = (
    "No curves yet. A job adds a point by printing its loss, or with <code>report(loss=x)</code>."
)


class Chart:
    def __init__(self, ui: Widgets, snapshot: Snapshot) -> None:
        self._ui, self._snapshot = ui, snapshot
        self._curves: dict[JobState, Series] = {}
        self._basis: object = None
        self._drawn: object = None
        self._started = 0
        self._throttle = Throttle(0.1, least=1.0)
        self.behind = False  # there is more to read than one look allows
        self._metric = ui.menu("gj-metric", "Metric", ["none yet"])
        self._log = ui.checkbox("Log scale", False)
        self._image = ui.make(ipywidgets.Image, "gj-chart gj-hidden", format="png")
        self._legend = ui.html()
        self.tools = ui.row("gj-tools", self._metric, self._log)
        self.widget = ui.column("", self._image, self._legend)

    def draw(self, order: Order | None) -> None:
        ui, snapshot = self._ui, self._snapshot
        if importlib.util.find_spec("matplotlib") is None:
            self._show_message(_NO_MATPLOTLIB)
        elif not snapshot.reported:
            self._show_message(_NO_REPORTS)
        elif snapshot.urgent or self._throttle.due:
            ui.set_options(self._metric, [markup.shorten(name, 60) for name in snapshot.reported])
            metric = snapshot.reported[self._metric.index or 0]
            if not order or order.name != metric:
                order = Order(metric, guess_mode(metric) or "min")
            with self._throttle:
                self._choose(order)
                grew = self._catch_up()
                choice = order, self._log.value, list(self._curves)
                if grew or choice != self._drawn:
                    self._plot(order)
                    self._drawn = choice

    def _show_message(self, words: str) -> None:
        self._ui.show(self._image, False)
        self._ui.set(self._legend, value=f'<p class="gj-empty">{words}</p>')

    def _choose(self, order: Order) -> None:
        """Pick the jobs to draw. Past `_LINES`, those are the best, the running and the latest."""
        snapshot = self._snapshot
        if self._basis != (basis := (order, snapshot.stats.version)):
            self._basis = basis
            jobs = [job for job in snapshot.view.jobs if job.attempts]
            self._started = len(jobs)
            if len(jobs) > _LINES:
                best = snapshot.ranked(jobs, order, _LINES // 3)
                latest = heapq.nlargest(_LINES, jobs, key=lambda job: job.started or 0)
                jobs = list(dict.fromkeys([*best, *snapshot.running, *latest]))[:_LINES]
            self._curves = {
                job: self._curves.get(job) or Series(snapshot.view.paths(job)) for job in jobs
            }

    def _catch_up(self) -> bool:
        read = 0
        for curve in self._curves.values():
            if read < _BYTES:
                read += curve.read_sample(_BYTES_A_JOB)
        self.behind = read >= _BYTES
        if self.behind:  # take turns, or the first jobs could use up every look
            jobs = list(self._curves.items())
            self._curves = dict(jobs[_BYTES // _BYTES_A_JOB :] + jobs[: _BYTES // _BYTES_A_JOB])
        return read > 0

    def _plot(self, order: Order) -> None:
        lines = [
            plots.Curve(job, curve.points[order.name])
            for job, curve in self._curves.items()
            if order.name in curve.points
        ]
        best = plots.highlight(lines, order)
        # The kernel cannot know the page's theme: grey on transparent suits both.
        # The menu names the metric: a glyph that the font lacks would be warned of in some cell.
        figure = plots.draw(lines, "", self._log.value, (9.0, 3.1), plots.GREY)
        self._ui.show(self._image, True, value=plots.png(figure, dpi=170, transparent=True))
        entries = "".join(map(self._entry, best))
        note = ""
        if len(lines) > len(best):
            note = (
                f"In colour, the {len(best)} that end {order.superlative} of {len(lines):,} lines."
            )
        if self._started > _LINES:
            note += f" sweep.plot() draws all {self._started:,} jobs."
        legend = f'<div class="gj-legend">{entries}</div><p class="gj-faint">{note}</p>'
        self._ui.set(self._legend, value=legend)

    def _entry(self, line: plots.Curve) -> str:
        job = line.job
        status = "" if job.status is Status.DONE else f" {markup.status(job.status)}"
        return (
            f'<div><u style="background:{line.colour}"></u><b>{markup.number(line.points[-1][1])}'
            f"</b> #{job.index} {markup.config(job, self._snapshot.keys[:6])}{status}</div>"
        )
