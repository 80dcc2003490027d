"""The dashboard as one HTML file."""

import html
import json
import time
from dataclasses import replace
from pathlib import Path

from ..model.ranking import guess_mode
from ..model.view import SweepView
from ..store.layout import StoreError, atomic_write
from ..wording import one_line
from . import bundle
from .feed import Feed
from .following import EXPORTED
from .page_state import PageState
from .parts import Parts

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_PATIENCE = 60.0  # seconds, for running jobs that report faster than we read
_MOST_AGAINST, _TIME_FOR_THOSE = 6, 10.0  # metrics that curves can be drawn against, and seconds


def write(view: SweepView, path: Path) -> Path:
    if path.is_dir() or not path.parent.is_dir():
        problem = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise FileNotFoundError(f"{path} {problem}. Give the path of a file, such as sweep.html.")
    view.refresh(0)
    if view.reader.deleted:
        raise StoreError(f"The sweep {view.state.name!r} was deleted, with its curves and logs.")
    page = _page(view)
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return path


def _read_all(feed: Feed, page_state: PageState) -> None:
    began = time.monotonic()
    feed.update(page_state, _PATIENCE, 1 << 40)
    while feed.behind and (feed.snapshot.done or time.monotonic() - began < _PATIENCE):
        feed.update(page_state, _PATIENCE, 1 << 40)


def _against(feed: Feed, parts: Parts, page_state: PageState) -> dict[str, str]:
    """The parts that a live page would ask for, to draw against a metric. Counters come first."""
    found, deadline = dict[str, str](), time.monotonic() + _TIME_FOR_THOSE
    names = sorted(feed.snapshot.reported, key=lambda name: bool(guess_mode(name)))
    for x in (each for each in names[:_MOST_AGAINST] if names[1:] and time.monotonic() < deadline):
        _read_all(feed, replace(page_state, x=x))
        found |= {f"{k}@{x}": text for k, text in parts.whole().items() if "focus/" in k}
    return found


def _in_script(value: object) -> str:
    """JSON that cannot end the <script> element that it is in."""
    return json.dumps(value).replace("<", "\\u003c")


def _page(view: SweepView) -> str:
    parts = Parts()
    feed = Feed(view, parts, EXPORTED)
    feed.update(PageState(), 0, 0)
    order = feed.snapshot.order if feed.snapshot.done else None
    page_state = (
        PageState(sort=f"value:{order.name}", descending=order.mode == "max")
        if order
        else PageState()
    )
    against = _against(feed, parts, page_state)
    _read_all(feed, page_state)
    if not feed.snapshot.done:  # a snapshot names no winner
        parts.put("leaders", feed.standings.part | {"best": {}})
    parts.put("head", feed.head | {"behind": None})
    parts.put(
        "exported", {"time": time.strftime("%Y-%m-%d %H:%M:%S %Z"), "pageState": vars(page_state)}
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(one_line(view.title))}</title>
<style>{bundle.STYLE}</style>
<body class="gj-report">
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="parts">{_in_script(parts.whole() | against)}</script>
<script type="module">{bundle.SCRIPT}</script>
</html>
"""
