"""Small pieces of HTML. Whatever comes from a user goes through `text` or `block`."""

import html
import math
from collections.abc import Iterable, Mapping

from ...store.records import JobState, Status
from ...store.terminal import one_line

# Finished first, so that a bar fills from the left.
ORDER = (
    Status.DONE,
    Status.PRUNED,
    Status.FAILED,
    Status.TIMED_OUT,
    Status.INTERRUPTED,
    Status.CANCELLED,
    Status.RUNNING,
    Status.QUEUED,
)


def shorten(value: object, limit: int) -> str:
    line = one_line(str(value)[: limit + 1])
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def text(value: object, limit: int = 200) -> str:
    return html.escape(shorten(value, limit))


def block(value: str) -> str:
    """Several lines. A lone surrogate would make the message impossible to send."""
    return html.escape(value.encode(errors="replace").decode())


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.9 <= abs(value) < 1e9 else f"{value:#.4g}"
    return "" if value is None else text(value, 28)


def span(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{max(0, seconds):.1f}s" if seconds < 9.95 else span(seconds)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def is_number(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and not math.isnan(value))


def config(job: JobState, keys: Iterable[str]) -> str:
    shown = job.shown_config()
    return " ".join(
        f'<span class="gj-pair"><i>{text(key, 40)}=</i>{setting(shown[key])}</span>'
        for key in keys
        if key in shown
    )


def setting(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else text(value, 40)


def metrics(values: Mapping[str, object], names: Iterable[str]) -> str:
    return " ".join(
        f'<span class="gj-pair"><i>{text(name, 40)}</i> {number(values[name])}</span>'
        for name in names
        if name in values
    )


def status(value: Status) -> str:
    return f'<span class="gj-status gj-{value}">{value.words}</span>'


def bar(parts: Iterable[tuple[str, float]], kind: str = "") -> str:
    """`parts` are a class and a fraction of the whole, each."""
    filled = "".join(
        f'<b class="gj-{name}" style="width:{100 * min(1, share):.1f}%"></b>'
        for name, share in parts
        if share > 0
    )
    return f'<div class="gj-bar {kind}">{filled}</div>'
