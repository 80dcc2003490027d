"""Drawing a metric with matplotlib's object API, which leaves pyplot and rcParams alone."""

import functools
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..extras import require
from ..model import settings
from ..model.configs import identities, shown
from ..model.curves import Curves, Trace
from ..model.labels import Labels
from ..model.lines import JobLines, Line, band, in_step, span_of, usual_span
from ..model.ranking import Order, guess_mode, is_number
from ..model.view import SweepView
from ..store.records import JobState, Status
from ..store.reports import SOURCES
from ..wording import cut_middle, listed, one_line, suggestion
from . import final_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each can be told from the others, and from both a white and a black page.
_COLOURS = ("#3b82f6", "#f97316", "#10b981", "#e5484d", "#a855f7", "#06b6d4", "#d4a90a", "#ec4899")
_GREY, _INK = "#868b94", "#444444"
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass
class PlottedCurve:
    job: JobState  # the first of its setting, for a mean
    label: str
    points: Line
    spread: list[float] = field(default_factory=list)
    replaced: list[Line] = field(default_factory=list)
    final: settings.Spread | None = (
        None  # of a mean: its jobs' final values, as the leader has them
    )
    is_dotted: bool = False  # its points are few, and each is marked
    colour: Any = None  # None for the grey ones in the background


def plot(
    view: SweepView,
    metric: str,
    log: bool,
    over: str | Iterable[str] | None,
    by: str | None,
    x: str | None,
    ax: Any,
) -> "Figure":
    require("matplotlib.figure", "plot()")
    view.refresh(0)
    jobs, x = list(view.jobs), "" if x in (None, "step") else str(x)
    seeds = [] if over is None else settings.resolve(jobs, over, "over", view.state.spec.seed_keys)
    keys = [] if by is None else settings.resolve(jobs, by, "by")
    if x and not any(x in view.metrics(job) for job in jobs) and _is_key(jobs, x):
        return _finals(view, metric, log, (x, seeds if over else None, keys), ax)
    traces, labels = _read(view, jobs, metric, x), Labels(jobs, seeds)
    found = {job: JobLines.of(trace, bool(x)) for job, trace in traces.items()}
    if over is None:
        lines = [_line(view, job, each, labels) for job, each in found.items()]
    else:
        lines = [_mean(view, each, found, metric, labels) for each in settings.group(jobs, seeds)]
    if not (lines := [line for line in lines if line.points]):
        needs = f" together with {x!r}" if x else ""
        who = "job has" if over is None else "setting's finished jobs have"
        raise ValueError(f"No {who} a curve of {metric!r}{needs}. The sweep has {view.summary()}.")
    spec = view.state.spec
    mode = spec.direction if metric == spec.metric else guess_mode(metric)
    if keys:
        named, title = _colour_by(lines, keys, Labels(jobs)), ""
    else:
        named, title = _highlight(lines, metric, mode, "jobs" if over is None else "settings")
    origin = " and ".join(
        sorted({SOURCES[t.source] for t in traces.values() if t.source in SOURCES})
    )
    notes = [metric, *[f"from {origin}"] * bool(origin), *["mean ± std"] * (over is not None)]
    return _draw(lines, (x or "step", ", ".join(notes)), log, named, title, ax)


def _is_key(jobs: list[JobState], name: str) -> bool:
    return any(f".{key}".endswith(f".{name}") for job in jobs for key in identities(job))


def _finals(
    view: SweepView, metric: str, log: bool, keys: tuple[str, list[str] | None, list[str]], ax: Any
) -> "Figure":
    """Each setting's mean final value against a key, with a line for those that differ only in it."""
    (x, seeds, by), jobs = keys, list(view.jobs)
    final_values.require_metric(view, values := final_values.by_job(view, metric), metric)
    key, every = settings.resolve(jobs, x, "x")[0], Labels(jobs)
    seeds = seeds or settings.seed_keys(every.varying, view.state.spec.seed_keys)
    labels, lines = Labels(jobs, [key, *seeds]), dict[str, PlottedCurve]()
    places = {job: every.of(job).get(key) or ("", shown(job).get(key)) for job in jobs}
    is_numeric = all(type(value) in (int, float) for _, value in places.values())
    texts = list(dict.fromkeys(text for text, _ in places.values()))
    groups = settings.group(jobs, [each for each in seeds if each != key])
    at: dict[JobState, Any] = {
        job: value if is_numeric else texts.index(text) for job, (text, value) in places.items()
    }
    for setting in sorted(groups, key=lambda each: at[each[0]]):
        spread, label = (
            settings.spread(setting, lambda j: values.get(j, {}), metric),
            labels.text(setting[0]),
        )
        if spread.n:
            line = lines.setdefault(
                label, PlottedCurve(setting[0], label or metric, [], is_dotted=True)
            )
            line.points = [*line.points, (at[setting[0]], spread.mean)]
            line.spread.append(spread.std if spread.n > 1 else 0)
    drawn, spec = list(lines.values()), view.state.spec
    mode = spec.direction if metric == spec.metric else guess_mode(metric)
    named, title = (
        (_colour_by(drawn, by, every), "") if by else _highlight(drawn, metric, mode, "lines")
    )
    figure = _draw(drawn, (key, f"final {metric}"), log, named, title, ax)
    axes, low, high = ax or figure.axes[0], min(at.values()), max(at.values())
    if not is_numeric:
        axes.set_xticks(range(len(texts)), texts, **_PLAIN)
    elif 0 < low * 50 <= high:  # as learning rates are
        axes.set_xscale("log")
    axes.margins(x=0.05)
    return figure


def _read(view: SweepView, jobs: list[JobState], metric: str, x: str) -> dict[JobState, Trace]:
    traces, known = dict[JobState, Trace](), set[str]()
    for job in jobs:
        curves = Curves(view.paths(job), None, metric, x)
        curves.read()
        curves.finish()
        known.update(curves.names)
        if trace := curves.traces().get(metric):
            traces[job] = trace
    for name in (name for name in (metric, x or metric) if name not in known):
        raise ValueError(
            f"No job has reported {name!r}.{suggestion(name, sorted(known))} Reported so far: "
            f"{listed(sorted(known), 200) or 'nothing'}. A job does that with report(name=value)."
        )
    return traces


def _line(view: SweepView, job: JobState, lines: JobLines, labels: Labels) -> PlottedCurve:
    config, index = labels.text(job), view.position(job)
    label = f"{index}: {config}" if config else f"job {index}"
    return PlottedCurve(job, label, lines.line, replaced=lines.replaced)


def _mean(
    view: SweepView,
    setting: settings.Setting,
    found: dict[JobState, JobLines],
    metric: str,
    labels: Labels,
) -> PlottedCurve:
    members = in_step([found[job] for job in setting if job in found and job.status is Status.DONE])
    figures, label = band(members), f"{labels.text(setting[0])} (n={len(members)})".strip()
    final = settings.spread(setting, settings.finite(view.values, metric), metric)
    points, stds = [(x, mean) for x, mean, _ in figures], [std for _, _, std in figures]
    return PlottedCurve(setting[0], label, points, stds, final=final)


def _highlight(
    lines: list[PlottedCurve], metric: str, mode: str | None, what: str
) -> tuple[dict[int, str], str]:
    """Colour the lines that end best, and return the legend's texts by line, and its title."""
    order = Order(metric, mode or "min")
    finals = [each.final or settings.Spread(each.points[-1][1], 0, 1, 0) for each in lines]
    best = sorted(range(len(lines)), key=lambda at: finals[at].rank(order))[: len(_COLOURS)]
    for colour, at in zip(_COLOURS, sorted(best), strict=False):
        lines[at].colour = colour
    title = f"{len(best)} {order.superlative} of {len(lines):,} {what}"
    return {at: lines[at].label for at in best}, title if len(lines) > len(best) else ""


def _colour_by(lines: list[PlottedCurve], keys: list[str], labels: Labels) -> dict[int, str]:
    from matplotlib import colormaps

    cells = [{k: v for k, v in labels.of(line.job).items() if k in keys} for line in lines]
    texts = [
        ", ".join(f"{k}={label}" for k, (label, _) in each.items()) or "others" for each in cells
    ]
    values = {t: next(iter(c.values()), ("", None))[1] for t, c in zip(texts, cells, strict=True)}
    ordered = sorted(values, key=lambda t: (0, values[t]) if is_number(values[t]) else (1, 0))
    shades = [colormaps["viridis"](0.9 * at / len(ordered)) for at in range(len(ordered))]
    colours = dict(
        zip(ordered, _COLOURS if len(ordered) <= len(_COLOURS) else shades, strict=False)
    )
    for line, text in zip(lines, texts, strict=True):
        line.colour = colours[text]
    return {texts.index(text): text for text in ordered[:: math.ceil(len(ordered) / 16)]}


def _draw(
    lines: Sequence[PlottedCurve],
    titles: tuple[str, str],
    log: bool,
    named: dict[int, str],
    title: str,
    ax: Any,
) -> "Figure":
    from matplotlib.figure import Figure

    axes: Any = ax or Figure((8.5, 3.8), layout="constrained").add_subplot()
    figure: Figure = axes.figure
    beside: dict[str, Any] = {} if ax else {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    faint = max(0.18, min(0.55, 4 / math.sqrt(len(lines))))

    def add(line: PlottedCurve, points: Line, **style: Any) -> Any:
        ys = [y if _drawable(y, log) else math.nan for _, y in points]
        style |= {"marker": "o" if len(points) == 1 or line.is_dotted else "", "markersize": 3}
        style |= {"color": line.colour or _GREY, "alpha": 1 if line.colour else faint}
        return axes.plot([x for x, _ in points], ys, zorder=3 if line.colour else 2, **style)[0]

    drawn = [
        add(line, line.points, linewidth=1.6 if line.colour else 0.7, label=f"job {line.job.index}")
        for line in lines
    ]
    for line in lines:
        for points in line.replaced:
            add(line, points, linewidth=0.7, linestyle="--")
        if line.spread and line.colour:
            pairs = list(zip(line.points, line.spread, strict=True))
            low, high = ([y + sign * std for (_, y), std in pairs] for sign in (-1, 1))
            xs = [x for x, _ in line.points]
            axes.fill_between(xs, low, high, color=line.colour, alpha=0.16, linewidth=0)
    _style(axes, lines, titles, log)
    legend = axes.legend(
        [drawn[at] for at in named],
        [cut_middle(text, 60) for text in named.values()],
        title=title or None,
        **beside,
        frameon=False,
        fontsize=8.5,
        title_fontsize=8.5,
    )
    for text in legend.get_texts():
        text.set(**_PLAIN)
    if not ax:  # IPython learns to show figures only when pyplot is first used
        vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def _style(axes: Any, lines: Sequence[PlottedCurve], titles: tuple[str, str], log: bool) -> None:
    from matplotlib import ticker

    if log:
        if not any(_drawable(y, log) for line in lines for _, y in line.points):
            axes.set_ylim(0.1, 10)  # or matplotlib would warn
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        narrow = high < 300 * low
        if high < 3 * low:
            axes.yaxis.set_major_locator(ticker.MaxNLocator(6))
        elif narrow:
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    elif usual := usual_span(span_of(line.points) for line in lines):
        low, high = usual
        axes.set_ylim(low - (high - low) * 0.05, high + (high - low) * 0.1)
    for axis, words in zip((axes.xaxis, axes.yaxis), titles, strict=True):
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.7g}"))
        axis.set_label_text(one_line(words)[:70], color=_INK, fontsize=9, **_PLAIN)
    if all(isinstance(line.points[-1][0], int) for line in lines):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.tick_params(colors=_INK, labelsize=8.5, length=0)
    axes.grid(True, color=_GREY, alpha=0.22, linewidth=0.6)
    axes.margins(x=0.01)
    for spine in axes.spines.values():
        spine.set_visible(False)


def _drawable(value: float, log: bool) -> bool:
    """Whether an axis can show the value: it is not NaN, nor so extreme that it would overflow."""
    return (1e-100 if log else -1e100) < value < 1e100


def _png(figure: "Figure") -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
