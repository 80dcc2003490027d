"""Numbers, times and suggestions, as messages and views write them."""

import difflib
import time
from collections.abc import Iterable, Sequence


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """A sentence that offers the closest of `choices`, after `prefix`, or nothing if none is close."""
    close = difflib.get_close_matches(word, [each for each in choices if each != word], n=1)
    return f" Did you mean {one_line(prefix + close[0])}?" if close else ""


def one_line(text: str) -> str:
    """Make a user's text safe to print, by spelling its control characters out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gigabytes(size: float) -> str:
    return f"{size / 2**30:.3g} GB"


def size_text(size: float) -> str:
    """A number of bytes in the unit that suits it."""
    for unit in ("bytes", "KB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} GB"


def span(seconds: float) -> str:
    """A length of time in its two largest units, such as `3m 05s`."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def cut_middle(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"


def listed(names: Iterable[str], most: int = 8) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (" and more" if len(distinct) > most else "")


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
