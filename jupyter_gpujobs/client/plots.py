"""Drawing a metric against step, a line per job.

The dashboard draws from its own thread, so this uses matplotlib's object API only: no pyplot, no
change to rcParams, and no mathtext, whose parser is shared between threads.
"""

import functools
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..extras import require
from ..model.configs import config_text, varying_keys
from ..model.ranking import Order, guess_mode
from ..model.series import Point, Series
from ..model.view import SweepView
from ..store.records import JobState
from ..store.reports import SOURCES
from ..wording import one_line, suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Each can be told from the others, and from both a white and a black page.
COLOURS = ("#3b82f6", "#f97316", "#10b981", "#e5484d", "#a855f7", "#06b6d4", "#d4a90a", "#ec4899")
GREY = "#868b94"
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass
class Curve:
    job: JobState
    points: list[Point]
    colour: str | None = None  # None for the grey ones in the background


def highlight(lines: Sequence[Curve], order: Order) -> list[Curve]:
    """Colour the lines that end best, and return them, best first."""
    best = sorted(lines, key=lambda line: order.key(line.points[-1][1]))[: len(COLOURS)]
    free = list(COLOURS)
    for line in sorted(best, key=lambda line: line.job.index):
        own = COLOURS[line.job.index % len(COLOURS)]  # so that a job tends to keep its colour
        line.colour = own if own in free else free[-1]
        free.remove(line.colour)
    return best


def draw(lines: Sequence[Curve], label: str, log: bool, size: Point, ink: str) -> "Figure":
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
        _limit_to_typical_lines(axes, lines)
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
    """Whether an axis can show the value: it is not NaN, nor so extreme that it would overflow."""
    return (1e-100 if log else -1e100) < value < 1e100


def _limit_to_typical_lines(axes: Any, lines: Sequence[Curve]) -> None:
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


def plot(view: SweepView, metric: str, log: bool) -> "Figure":
    require("matplotlib.figure", "plot()")
    view.refresh(0)
    jobs, lines, known, origins = list(view.jobs), [], set[str](), set[str]()
    for job in jobs:
        series = Series(view.paths(job))
        series.read_all()
        known.update(series.points)
        if metric in series.points:
            lines.append(Curve(job, series.points[metric]))
            origins.add(SOURCES.get(series.sources[metric], ""))
    if not lines:
        raise ValueError(
            f"No job has reported {metric!r}.{suggestion(metric, sorted(known))} Reported so far: "
            f"{', '.join(sorted(known)) or 'nothing'}. A job does that with report(name=value)."
        )
    order, keys = Order(metric, guess_mode(metric) or "min"), varying_keys(jobs)
    best = highlight(lines, order)
    origin = " and ".join(sorted(filter(None, origins)))
    figure = draw(
        lines, f"{metric}, from {origin}" if origin else metric, log, (8.5, 3.8), "#444444"
    )
    drawn = {line.job: artist for line, artist in zip(lines, figure.axes[0].lines, strict=True)}
    title = f"{len(best)} {order.superlative} of {len(lines):,} jobs"
    legend = figure.axes[0].legend(
        [drawn[line.job] for line in best],
        [_label(line.job, keys) for line in best],
        title=title if len(lines) > len(best) else None,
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
    config = one_line(config_text(job, keys))
    label = f"{job.index}: {config}" if config else f"job {job.index}"
    return label if len(label) <= 50 else f"{label[:49]}…"
