"""Small pieces of HTML. Whatever comes from a user goes through `text` or `block`."""

import html
from collections.abc import Iterable, Mapping

from ...store.records import RETRYABLE, JobState, Status
from ...wording import one_line, span

# Finished first, so that a bar fills from the left.
_ENDED = (Status.DONE, Status.PRUNED, *RETRYABLE, Status.CANCELLED)
ORDER = (*_ENDED, Status.RUNNING, Status.QUEUED)
_PAIR = '<span class="gj-pair"><i>{}</i>{}</span>'


def shorten(value: object, limit: int) -> str:
    line = one_line(str(value)[: limit + 1])
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def text(value: object, limit: int = 200) -> str:
    return html.escape(shorten(value, limit))


def block(value: str) -> str:
    """Escape several lines, replacing lone surrogates, which no message could carry."""
    return html.escape(value.encode(errors="replace").decode())


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.9 <= abs(value) < 1e9 else f"{value:#.4g}"
    return "" if value is None else text(value, 28)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{max(0, seconds):.1f}s" if seconds < 9.95 else span(seconds)


def config(job: JobState, keys: Iterable[str]) -> str:
    shown = job.shown_config()
    return " ".join(_PAIR.format(f"{text(k, 40)}=", setting(shown[k])) for k in keys if k in shown)


def setting(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else text(value, 40)


def metrics(values: Mapping[str, object], count: int) -> str:
    first = list(values.items())[:count]
    return " ".join(_PAIR.format(text(name, 40), f" {number(value)}") for name, value in first)


def status(value: Status) -> str:
    return f'<span class="gj-status gj-{value}">{value.words}</span>'


def bar(parts: Iterable[tuple[str, float]], kind: str = "") -> str:
    """A stacked bar. Each of its `parts` is a CSS class and a fraction of the whole."""
    filled = "".join(
        f'<b class="gj-{name}" style="width:{100 * min(1, share):.1f}%"></b>'
        for name, share in parts
        if share > 0
    )
    return f'<div class="gj-bar {kind}">{filled}</div>'
