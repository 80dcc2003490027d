"""A metric against step, a line per job.

The dashboard draws from its own thread, so this uses matplotlib's object API only: no pyplot, no
change to rcParams, and no mathtext, whose parser is shared between threads.
"""

import functools
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..store import jobfiles
from ..store.records import JobState, Record
from ..store.terminal import one_line
from .configs import suggestion
from .extras import require
from .view import View, config_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[float, float]

# Each can be told from the others, and from both a white and a black page.
COLOURS = ("#3b82f6", "#f97316", "#10b981", "#e5484d", "#a855f7", "#06b6d4", "#d4a90a", "#ec4899")
GREY = "#868b94"
_HIGHER_IS_BETTER = re.compile(
    r"acc|auc|score|reward|return|precision|recall|bleu|rouge|psnr|ssim|dice|iou"
    r"|(?<![a-z])(f1|r2|map|top_?\d)(?![a-z])"
)
_LOWER_IS_BETTER = re.compile(r"loss|err|perplexity|(?<![a-z])(r?mse|mae|nll|ppl|fid|wer)(?![a-z])")
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass
class Line:
    job: JobState
    points: list[Point]
    colour: str | None = None  # None for the grey ones in the background


class Series:
    """One job's points, by metric. A new attempt replaces the steps that it goes over again."""

    def __init__(self) -> None:
        self.points: dict[str, list[Point]] = {}
        self._attempts: dict[str, int] = {}

    def add(self, report: jobfiles.Report) -> None:
        for name, value in report.metrics.items():
            if self._attempts.get(name) != report.attempt:
                self._attempts[name] = report.attempt
                self.points[name] = [p for p in self.points.get(name, ()) if p[0] < report.step]
            self.points[name].append((report.step, value))


def better(metric: str) -> str | None:
    """Whether "min" or "max" wins, where the name tells. It only decides what is shown first."""
    if _LOWER_IS_BETTER.search(metric.lower()):
        return "min"
    return "max" if _HIGHER_IS_BETTER.search(metric.lower()) else None


def varying(jobs: Iterable[JobState]) -> list[str]:
    """The config keys that tell these jobs apart."""
    first: Record | None = None
    names: dict[str, None] = {}
    for job in jobs:
        first = job.config if first is None else first
        if len(job.config) != len(first) or not job.config.keys() <= names.keys():
            names |= {k: None for k in first | job.config if job.config.get(k) != first.get(k)}
    return [name for name in dict.fromkeys([*(first or ()), *names]) if name in names]


def highlight(lines: Sequence[Line], mode: str | None) -> list[Line]:
    """Colour the lines that end best, and return them, best first."""

    def rank(line: Line) -> float:
        last = line.points[-1][1]
        return math.inf if not math.isfinite(last) else -last if mode == "max" else last

    best = sorted(lines, key=rank)[: len(COLOURS)]
    free = list(COLOURS)
    for line in sorted(best, key=lambda line: line.job.index):
        own = COLOURS[line.job.index % len(COLOURS)]  # so that a job tends to keep its colour
        line.colour = own if own in free else free[-1]
        free.remove(line.colour)
    return best


def draw(lines: Sequence[Line], label: str, log: bool, size: Point, ink: str) -> "Figure":
    figure: Figure = require("matplotlib.figure", "plot()").Figure(size, layout="constrained")
    from matplotlib import ticker

    axes = figure.add_subplot()
    faint = max(0.18, min(0.55, 4 / math.sqrt(len(lines) or 1)))
    for line in lines:
        axes.plot(
            [step for step, _ in line.points],
            [y if _drawable(y, log) else math.nan for _, y in line.points],
            color=line.colour or GREY,
            alpha=1 if line.colour else faint,
            linewidth=1.6 if line.colour else 0.7,
            zorder=3 if line.colour else 2,
            marker="o" if len(line.points) == 1 else "",
            markersize=3,
            label=f"job {line.job.index}",
        )
    if log:
        if not any(_drawable(y, log) for line in lines for _, y in line.points):
            axes.set_ylim(0.1, 10)  # or matplotlib would warn, into whichever cell is running
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        narrow = high < 300 * low
        if high < 3 * low:
            axes.yaxis.set_major_locator(ticker.MaxNLocator(6))
        elif narrow:
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    else:
        _frame_the_bulk(axes, lines)
    for axis, words in ((axes.xaxis, "step"), (axes.yaxis, one_line(label)[:60])):
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.7g}"))
        axis.set_label_text(words, color=ink, fontsize=9, **_PLAIN)
    if all(isinstance(line.points[-1][0], int) for line in lines):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.tick_params(colors=ink, labelsize=8.5, length=0)
    axes.grid(True, color=GREY, alpha=0.22, linewidth=0.6)
    axes.margins(x=0.01)
    for spine in axes.spines.values():
        spine.set_visible(False)
    return figure


def _drawable(value: float, log: bool) -> bool:
    """Not NaN, and not so near the ends of a float's range that the axis would overflow."""
    return (1e-100 if log else -1e100) < value < 1e100


def _frame_the_bulk(axes: Any, lines: Sequence[Line]) -> None:
    """Let a few diverged jobs leave the frame, rather than flatten all the others."""
    finite = ([y for _, y in line.points if _drawable(y, False)] for line in lines)
    spans = [(min(values), max(values)) for values in finite if values]
    if len(spans) >= 4:
        low, tops = min(low for low, _ in spans), sorted(high for _, high in spans)
        usual = tops[(len(tops) - 1) * 3 // 4] - low
        high = max(top for top in tops if top - low <= 10 * usual)
        if usual and high < tops[-1]:
            axes.set_ylim(low - (high - low) * 0.05, high + (high - low) * 0.1)


def png(figure: "Figure", dpi: int = 100, transparent: bool = False) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi, transparent=transparent)
    return image.getvalue()


def plot(view: View, metric: str, log: bool) -> "Figure":
    require("matplotlib.figure", "plot()")
    view.refresh(0)
    jobs, lines, known = list(view.jobs), [], set[str]()
    for job in jobs:
        series = Series()
        for report in jobfiles.ReportReader(view.paths(job)).read():
            series.add(report)
        known.update(series.points)
        if metric in series.points:
            lines.append(Line(job, series.points[metric]))
    if not lines:
        raise ValueError(
            f"No job has reported {metric!r}.{suggestion(metric, sorted(known))} Reported so far: "
            f"{', '.join(sorted(known)) or 'nothing'}. A job does that with report(name=value)."
        )
    mode, keys = better(metric), varying(jobs)
    best = highlight(lines, mode)
    figure = draw(lines, metric, log, (8.5, 3.8), "#444444")
    drawn = {line.job: artist for line, artist in zip(lines, figure.axes[0].lines, strict=True)}
    ending = "highest" if mode == "max" else "lowest"
    legend = figure.axes[0].legend(
        [drawn[line.job] for line in best],
        [_label(line.job, keys) for line in best],
        title=f"{len(best)} {ending} of {len(lines):,} jobs" if len(lines) > len(best) else None,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize=8.5,
        title_fontsize=8.5,
    )
    for text in legend.get_texts():
        text.set(**_PLAIN)
    # IPython learns to show figures only when pyplot is first used.
    vars(figure)["_repr_png_"] = functools.partial(png, figure)
    return figure


def _label(job: JobState, keys: list[str]) -> str:
    config = one_line(config_text({key: job.config[key] for key in keys if key in job.config}))
    label = f"{job.index}: {config}" if config else f"job {job.index}"
    return label if len(label) <= 50 else f"{label[:49]}…"
