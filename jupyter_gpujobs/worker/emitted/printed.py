"""Turning a job's output into metrics and a count of epochs. Its keeper does this, as it logs."""

import codecs
import re
from collections import defaultdict
from collections.abc import Hashable

from ...store.terminal import without_escapes
from ..reporting import Channel
from . import lines
from .lines import Counter, ParsedLine, ParsedMetric
from .series import Series

_LONGEST = 2000  # characters of a line
# A bar leaves its line unfinished, so whatever is printed next follows it there.
_END_OF_BAR = re.compile(r"(?<=\S) \[[\d:]+[<,][^\]]{0,300}\]+")
_COUNT_OF_BAR = re.compile(r"\| *\S+$|\d[^\W\d]+$")
# The indented lines after these are code and values, and the next is an exception's text.
_QUOTES_CODE = re.compile(r"Traceback \(most|Variables in |most recent call first|\wWarning: ")
# An exception, W&B's closing summary, or a bar of rich's or Keras's.
_NOT_METRICS = re.compile(r"\w(?:Error|Exception): (?![\d.]+(?: |$)(?:\w+:|$))|^wandb: |━")
_LAST_WORD = re.compile(
    r"(?i)\b(train|val|eval|test)(?:ing|id|idation)?\W*$"
)  # as in `Epoch 1 val`
_HEADING = re.compile(r"(?i)^\W*(?:\w+ )?(train|val|eval|test)\w*(?: \w+)?\W*$", re.MULTILINE)


class _Steps:
    """Makes one rising number of counters that start again, with each epoch or each fold."""

    def __init__(self) -> None:
        self._offset: float = 0
        self._last: list[Counter] = []

    def next(self, counters: list[Counter]) -> float:
        now, last = counters[-1], (self._last or counters)[-1]
        is_next_epoch = bool(self._last) and counters[0] != self._last[0]
        if now.value < last.value or (now.value == last.value and is_next_epoch):
            self._offset += last.total or last.value + (now.value == 0)
        self._last = counters
        step = self._offset + now.value
        return int(step) if step % 1 == 0 else step


class PrintedMetrics:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._objective = channel, lines.plain_name(channel.attempt.objective)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._in_code = False
        self._heading = ""  # such as "val", from a line of its own, for the lines right below it
        self._under_heading: set[object] = set()
        self._names, self._series = lines.Names(), Series()
        self._steps: dict[Hashable, _Steps] = defaultdict(_Steps)
        self._counts: dict[str, int] = defaultdict(int)
        self._epoch: Counter | None = None
        self._first_epoch: float = 1
        self._has_restarted = False

    def feed(self, data: bytes) -> None:
        text = (self._unfinished + self._decoder.decode(data)).replace("\r", "\n")
        whole, _, rest = text.rpartition("\n")
        self._unfinished = rest[: _LONGEST + 1]
        if not (
            self._in_code
            or _QUOTES_CODE.search(whole)
            or self._may_count(whole)
            or _HEADING.search(whole[-80:])
        ):
            return
        is_wanted = self._channel.wants_emitted()
        for line in filter(None, without_escapes(whole).split("\n")):
            self._in_code = bool(_QUOTES_CODE.search(line)) or (self._in_code and line[0] == " ")
            if self._in_code or len(line) > _LONGEST:
                continue
            if not self._may_count(line):
                if len(line) < 80 and (heading := _HEADING.match(line)):
                    self._begin_section(heading[1])
            elif not _NOT_METRICS.search(line):
                parsed = lines.parse(line := _after_bar(line), self._objective)
                self._count_epochs(parsed)
                if (
                    parsed.counters
                    and not parsed.found
                    and (heading := _LAST_WORD.search(line[-30:]))
                ):
                    self._begin_section(heading[1])
                if is_wanted:
                    self._series.note(line, parsed, self._record(parsed) if parsed.found else {})

    def finish(self) -> None:
        """Read the last line, and take back the final values that later lines have left behind."""
        self.feed(b"\n")
        if stopped := self._series.stopped():
            self._channel.emit("printed", 0, {}, [*map(self._spelt, stopped)])

    def _begin_section(self, split: str) -> None:
        self._heading, self._under_heading = split.lower().replace("train", ""), set()

    def _may_count(self, text: str) -> bool:
        text, word = text.lower(), self._objective.rpartition("_")[2]
        return bool(lines.MAY_HAVE_METRICS.search(text) or (word and word in text))

    def _spelt(self, name: str) -> str:
        """The objective is emitted as the user wrote it."""
        return self._channel.attempt.objective if name == self._objective else name

    def _record(self, line: ParsedLine) -> dict[str, ParsedMetric]:
        counted_by = tuple(each.name for each in line.counters)
        metrics: dict[str, ParsedMetric] = {}
        seen: set[object] = {each.name for each in line.found}
        counts = {each for each in self._under_heading if isinstance(each, Counter)}
        is_later = bool(counts and line.counters and counts != {*line.counters})
        if is_later or seen & self._under_heading or any(each.split for each in line.found):
            self._heading = ""
        self._under_heading |= {*seen, *line.counters} if self._heading else set()
        if heading := self._heading:
            line.found = [each._replace(split=each.split or heading) for each in line.found]
            line.named = {name: split or heading for name, split in line.named.items()}
        leads = []
        for found in line.found:
            leads.append(self._series.lead_of(found, split := found.split, line))
            kind = (counted_by, leads[-1], split)
            if chosen := self._names.of(found.name, kind, split, *counted_by[-1:]):
                metrics.setdefault(chosen, found)
        if not metrics:
            return {}
        if line.counters:
            step = self._steps[counted_by, leads[0], self._heading].next(line.counters)
        else:
            step = max(self._counts[name] for name in metrics)
            self._counts |= dict.fromkeys(metrics, step + 1)
        self._channel.emit("printed", step, {self._spelt(k): v.value for k, v in metrics.items()})
        return metrics

    def _count_epochs(self, line: ParsedLine) -> None:
        last, now = self._epoch, line.epoch
        if not now and len(line.counters) == 1 and line.found and line.counters[0].name != "batch":
            now = None if last and last.name in lines.EPOCHS else line.counters[0]
        if not (now and now.total and now.value <= now.total):
            return
        if last and last.name == now.name:
            self._has_restarted |= now.value < last.value or now.total != last.total
        else:
            self._has_restarted, self._first_epoch = False, min(1, now.value)
        self._epoch, inner = now, line.counters[-1]
        # An epoch's figures come at its end, and a heading at its start.
        part = inner.value / inner.total if inner is not now and inner.total else 0
        if inner is now and line.found:
            part = 1
        done = (
            now.value - self._first_epoch + min(1, part) if now.name in lines.EPOCHS else now.value
        )
        self._channel.show_epochs(done, None if self._has_restarted else now.total)


def _after_bar(line: str) -> str:
    ends = _END_OF_BAR.finditer(line) if " [" in line else ()
    found = [
        e.end() for e in ends if _COUNT_OF_BAR.search(line[max(0, e.start() - 40) : e.start()])
    ]
    return line[max(found, default=0) :]
