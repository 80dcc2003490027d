"""Turning a sweep into the parts that the page draws, for the widget and the exported page alike."""

from ..model.ranking import guess_mode, telling_first
from ..model.view import SweepView
from . import header
from .cards import Cards
from .following import LIVE, Allowance, Following
from .page_state import PageState
from .parts import Parts
from .rows import Rows, columns
from .snapshot import SweepSnapshot
from .standings import Standings


class Feed:
    def __init__(self, view: SweepView, parts: Parts, allowance: Allowance = LIVE) -> None:
        self.snapshot = snapshot = SweepSnapshot(view)
        self.standings = Standings(snapshot, parts)
        self._parts, self._failures, self._counted = parts, header.Failures(snapshot), -1
        self._cards, self._rows = Cards(snapshot), Rows(snapshot, parts)
        self._following = Following(snapshot, parts, allowance)
        self.behind = False  # the jobs' folders hold more than it has had time to read

    def update(self, page_state: PageState, seconds: float, room: int) -> None:
        """Bring the parts up to date, spending those `seconds` and `room` bytes on jobs' folders."""
        snapshot, parts = self.snapshot, self._parts
        snapshot.update(page_state)
        self.head, self.cards = header.head(snapshot), self._cards.part()
        parts.put("head", self.head)
        parts.put("cards", self.cards)
        if self._counted != snapshot.stats.version:
            self._counted, self.failures = snapshot.stats.version, self._failures.part()
            parts.put("failures", self.failures)
        self.standings.update()
        metric = self._put_columns()
        if seconds:
            self._following.update(page_state.metric or metric, seconds, room)
        self.behind = bool(seconds) and self._following.behind
        self._rows.update(self._following.slots)

    def _put_columns(self) -> str:
        """Say which keys and values there are, and return the metric to draw until one is chosen."""
        snapshot, spec, order = self.snapshot, self.snapshot.state.spec, self.snapshot.order
        preferred = [spec.metric, order.name if order else "", *telling_first(snapshot.reported)]
        metric = next((name for name in preferred if name in snapshot.reported), "")
        modes = {name: mode for name in snapshot.names if (mode := guess_mode(name))}
        if spec.direction:
            modes |= dict.fromkeys([spec.objective or "result", spec.metric], spec.direction)
        part = {
            "keys": snapshot.labels.keys,
            "seeds": snapshot.seeds if snapshot.settings else [],
            "names": columns(snapshot),
            "reported": snapshot.reported,
            "metric": metric,
            "modes": modes,
            "mixed": snapshot.view.mixes_code,
        }
        self._parts.put("columns", part)
        return metric
