"""Live curves. They are read and drawn only while they are on show."""

import heapq
import importlib.util

import ipywidgets

from ...client import curves
from ...store.records import JobState, Status
from . import markup
from .kit import Kit
from .table import Order
from .tails import Curve
from .watch import Pace, Watch

_LINES = 300
_BYTES = 2 << 20  # per look, over all jobs
_BYTES_A_JOB = 64 << 10
_NO_MATPLOTLIB = "Curves need matplotlib. Run <code>%pip install matplotlib</code>, then come back."
_NO_REPORTS = "No curves yet. In a job, <code>report(loss=value)</code> adds a point."


class Chart:
    def __init__(self, kit: Kit, watch: Watch) -> None:
        self._kit, self._watch = kit, watch
        self._curves: dict[JobState, Curve] = {}
        self._basis: object = None
        self._drawn: object = None
        self._started = 0
        self._pace = Pace(0.1, least=1.0)
        self.behind = False  # there is more to read than one look allows
        self._metric = kit.menu("gj-metric", "Metric", ["none yet"])
        self._log = kit.checkbox("Log scale", False)
        self._image = kit.make(ipywidgets.Image, "gj-chart gj-hidden", format="png")
        self._legend = kit.html()
        self.tools = kit.row("gj-tools", self._metric, self._log)
        self.widget = kit.column("", self._image, self._legend)

    def draw(self, order: Order | None) -> None:
        kit, watch = self._kit, self._watch
        if importlib.util.find_spec("matplotlib") is None:
            self._say(_NO_MATPLOTLIB)
        elif not watch.reported:
            self._say(_NO_REPORTS)
        elif watch.urgent or self._pace.due:
            kit.offer(self._metric, [markup.shorten(name, 60) for name in watch.reported])
            metric = watch.reported[self._metric.index or 0]
            mode = order[1] if order and order[0] == metric else curves.better(metric) or "min"
            with self._pace:
                self._choose(metric, mode)
                grew = self._catch_up()
                choice = metric, mode, self._log.value, list(self._curves)
                if grew or choice != self._drawn:
                    self._plot(metric, mode)
                    self._drawn = choice

    def _say(self, words: str) -> None:
        self._kit.show(self._image, False)
        self._kit.set(self._legend, value=f'<p class="gj-empty">{words}</p>')

    def _choose(self, metric: str, mode: str) -> None:
        """Past `_LINES` jobs: those running, the best, and the latest."""
        watch = self._watch
        if self._basis != (basis := (metric, mode, watch.census.version)):
            self._basis = basis
            jobs = [job for job in watch.view.jobs if job.attempts]
            self._started = len(jobs)
            if len(jobs) > _LINES:
                best = watch.ranked(jobs, metric, mode, _LINES // 3)
                latest = heapq.nlargest(_LINES, jobs, key=lambda job: job.started or 0)
                jobs = list(dict.fromkeys([*best, *watch.live, *latest]))[:_LINES]
            self._curves = {
                job: self._curves.get(job) or Curve(watch.view.paths(job).reports) for job in jobs
            }

    def _catch_up(self) -> bool:
        read = 0
        for curve in self._curves.values():
            if read < _BYTES:
                read += curve.catch_up(_BYTES_A_JOB)
        self.behind = read >= _BYTES
        if self.behind:  # take turns, or the first jobs could use up every look
            jobs = list(self._curves.items())
            self._curves = dict(jobs[_BYTES // _BYTES_A_JOB :] + jobs[: _BYTES // _BYTES_A_JOB])
        return read > 0

    def _plot(self, metric: str, mode: str) -> None:
        lines = [
            curves.Line(job, curve.points[metric])
            for job, curve in self._curves.items()
            if metric in curve.points
        ]
        best = curves.highlight(lines, mode)
        # The kernel cannot know the page's theme: grey on transparent suits both.
        # The menu names the metric: a glyph that the font lacks would be warned of in some cell.
        figure = curves.draw(lines, "", self._log.value, (9.0, 3.1), curves.GREY)
        self._kit.show(self._image, True, value=curves.png(figure, dpi=170, transparent=True))
        entries = "".join(map(self._entry, best))
        note = ""
        if len(lines) > len(best):
            note = f"In colour, the {len(best)} that end {'highest' if mode == 'max' else 'lowest'}"
            note += f" of {len(lines):,} lines."
        if self._started > _LINES:
            note += f" sweep.plot() draws all {self._started:,} jobs."
        legend = f'<div class="gj-legend">{entries}</div><p class="gj-faint">{note}</p>'
        self._kit.set(self._legend, value=legend)

    def _entry(self, line: curves.Line) -> str:
        job = line.job
        status = "" if job.status is Status.DONE else f" {markup.status(job.status)}"
        return (
            f'<div><u style="background:{line.colour}"></u><b>{markup.number(line.points[-1][1])}'
            f"</b> #{job.index} {markup.config(job, self._watch.keys[:6])}{status}</div>"
        )
