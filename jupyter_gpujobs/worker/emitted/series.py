"""Following each printed metric from line to line: which lines continue it, and whether it stopped."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from .lines import ParsedLine, ParsedMetric

Position = tuple[float, ...]  # the values of a line's counters
_MOST = 1000  # wordings that are remembered


@dataclass
class _Wordings:
    first: str
    at: Position
    continues: dict[str, bool] = field(default_factory=dict)


@dataclass
class _Metric:
    found: ParsedMetric
    companions: set[str]  # the others in its last line
    start: str  # of that line
    at: Position
    count: int  # of such lines so far
    longest_gap: int
    missed: int = 0  # the lines since then that might have had it


class Series:
    def __init__(self) -> None:
        self._wordings: dict[Hashable, _Wordings] = {}
        self._metrics: dict[Hashable, dict[str, _Metric]] = {}  # by the names of their counters

    def lead_of(self, found: ParsedMetric, split: str, line: ParsedLine) -> str:
        """Its lead or, for a line that counts on from another wording's last, that one's."""
        key, at = (_counted_by(line), split, found.name), _position(line)
        if key not in self._wordings and len(self._wordings) < _MOST:
            self._wordings[key] = _Wordings(found.lead, at, {found.lead: True})
        if not (known := self._wordings.get(key)):
            return found.lead
        continues = known.continues.get(found.lead, at > known.at)
        if len(known.continues) < _MOST:
            known.continues[found.lead] = continues
        known.at = at if continues else known.at
        return known.first if continues else found.lead

    def note(self, text: str, line: ParsedLine, given: dict[str, ParsedMetric]) -> None:
        metrics, at, start = (
            self._metrics.setdefault(_counted_by(line), {}),
            _position(line),
            text[:4],
        )
        for name, each in metrics.items():
            is_named = line.named.get(each.found.name) == each.found.split
            is_its_line = (
                is_named and (at or start == each.start)
            ) or each.companions & given.keys()
            if is_its_line and name not in given and (at != each.at or not at):
                each.missed, each.at = each.missed + 1, at
        # One that was printed once, as before training, is not final if another line has it later.
        later = {(each.name, each.split) for each in line.found}
        for name, each in self._metrics.get((), {}).items():
            is_single = each.count == 1 and name not in given
            each.missed += is_single and (each.found.name, each.found.split) in later
        names = set(given)
        count = 1 + max((metrics[name].count for name in names & metrics.keys()), default=0)
        for name, found in given.items():
            was = metrics.get(name)
            gap = max(was.longest_gap, was.missed + 1) if was else count
            metrics[name] = _Metric(found, names, start, at, count, gap)

    def stopped(self) -> list[str]:
        """Those that are overdue: one that comes every few lines may well miss the last."""
        metrics = (each for known in self._metrics.values() for each in known.items())
        return [name for name, each in metrics if each.missed >= each.longest_gap]


def _counted_by(line: ParsedLine) -> tuple[str, ...]:
    return tuple(each.name for each in line.counters)


def _position(line: ParsedLine) -> Position:
    return tuple(each.value for each in line.counters)
