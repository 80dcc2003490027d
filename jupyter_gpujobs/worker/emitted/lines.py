"""Finding the metrics in a line such as `Epoch [3/10], Train Loss: 0.41 | acc = 91.2%`.

A number that is missed costs a curve, and one that is misread costs a conclusion. So whatever is
unclear is left out: fractions, lists, numbers with units or commas, and most whole numbers.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

EPOCHS = frozenset({"epoch", "ep", "episode", "round", "generation"})
_COUNTERS = EPOCHS | {"step", "iter", "iteration", "it", "itr", "batch", "update"}
_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "eval", "test"})
_METRICS = (
    r"loss|cost|acc|accuracy|err|error|reward|return|score|auc|auroc|f1|r2|r?mse|mae|nll|ppl"
    r"|perplexity|precision|recall|bleu|dice|m?iou|psnr|ssim|elbo|wer"
)
_METRIC = re.compile(rf"(?:^|_)(?:{_METRICS})(?:@?\d+|_(?:{'|'.join(_SPLITS)}|\w\w?))?$")
# Cheap, since all that a job prints goes through it.
MAY_HAVE_METRICS = re.compile(rf"\b(?:{'|'.join(_COUNTERS)})\b|step|{_METRICS}")
_NUMBER = r"[-+]?(?:(?:\d+\.\d+|\d+\.(?=[,)])|\.\d+|\d+)(?:e[-+]?\d+)?|nan|inf)"
_VALUE = re.compile(
    rf"(?<![\w.@/-])(?P<number>\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?!\d)|{_NUMBER})"
    r"(?:\s*(?:/|of)\s*(?P<total>\d[\d,]*\d|\d))?(?P<percent> ?%)?"
)
_UNCLEAR_END = re.compile(
    r"\w|[,:./-]\d|\s*(?:[*^]|-+>|=>|→|to\s+[\d.])|\s+(?:m?s|secs?|seconds?|mins?|minutes?|h|k|[kmg]i?b|m)\b(?!\s*[:=])"
)
_MORE_NUMBERS = re.compile(rf"[,\s]+{_NUMBER}(?![\w/])")
_LABEL = re.compile(
    r"(?P<name>[a-z][\w@/.-]*(?: [a-z][\w@/.-]*){0,3}?)['\"]?"
    r"(?:\s*(?P<sign>[:=])|\s+(?:is|was|of)\s|(?=[\s\[(#]))\s*"
    r"(?:(?:tensor|array|np\.float\d+)\(|['\"]|(?P<bracket>[\[(#]\s*))?$"
)
_FILLER = re.compile(r".*\b(?:with|of|the|an|and|is|at|in|on|for|to|by|from|took|info|debug)\b ?")
_NOT_NOW = re.compile(r"\b(?:best|per|last|final|max|num|start|stop|resum|load)")
_MOST_NAMES = 200


class Counter(NamedTuple):
    name: str
    value: float
    total: float | None


class ParsedMetric(NamedTuple):
    name: str
    value: float
    split: str  # such as "val", if that was said earlier in the line
    lead: str  # the other words before it


@dataclass
class ParsedLine:
    counters: list[Counter] = field(default_factory=list)  # epochs first
    found: list[ParsedMetric] = field(default_factory=list)

    @property
    def epoch(self) -> Counter | None:
        return next((each for each in self.counters if each.name in EPOCHS), None)


def split_in(text: str) -> str:
    return next((w for w in reversed(re.findall("[a-z]+", text.lower())) if w in _SPLITS), "")


def parse(text: str) -> ParsedLine:
    text, line, end = text.lower(), ParsedLine(), 0
    candidates: list[
        tuple[ParsedMetric, bool]
    ] = []  # each with whether it would do without a counter
    lead, is_one_of_many = "", False
    for value in _VALUE.finditer(text):
        before, end = text[end : value.start()], value.end()
        before = re.sub(r"^[\w/]+", "", before) if value.start() > len(before) else before  # a unit
        label = _LABEL.search(before[-80:])
        words = _FILLER.sub("", label["name"]) if label else ""
        name = re.sub(r"[ ./-]+", "_", words).strip("_")
        number, is_clear = (
            float(value["number"].replace(",", "")),
            not _UNCLEAR_END.match(text, end),
        )
        total = float(value["total"].replace(",", "")) if value["total"] else None
        is_whole = value["number"].replace(",", "").lstrip("+-").isdigit()
        is_metric = bool(_METRIC.search(name))
        kind = name.rpartition("_")[2]
        is_count = (
            is_clear
            and number >= 0
            and (is_whole or kind in EPOCHS)
            and "/" not in words.replace("train/", "")
        )
        if not name and before.strip() == ":" and len(line.counters) == 1 and not candidates:
            name = next(iter(re.findall(rf"^\W*({_METRICS}) (?:after|at) ", lead)), "")
            if name and is_clear:  # as in `Cost after iteration 100: 0.36`
                candidates.append((ParsedMetric(name, number, "", ""), False))
        elif kind in _COUNTERS and is_count and not _NOT_NOW.search(before):
            line.counters.append(Counter(kind, number, total))
            lead += before
        elif not name and total and len(line.counters) == 1 and not candidates:
            line.counters.append(Counter("step", number, total))  # as in `Epoch 1 [640/60000]`
        elif (
            label
            and name
            and is_clear
            and not (total or label["bracket"] or ("," in value["number"] and is_whole))
            and not _MORE_NUMBERS.match(text, end)
            and not (is_whole and re.match(r"\s*[:=]", text[end:]))  # as in `loss 2: 0.3`
            and (is_metric or (not is_whole and (label["sign"] or " " not in label["name"])))
        ):
            lead += before.rpartition(words)[0]
            split = split_in(f"{text[: value.start()]}")
            found = ParsedMetric(name, number, split, " ".join(re.findall("[a-z]+", lead)))
            stands_alone = is_metric and not is_one_of_many and (value["percent"] or not is_whole)
            candidates.append((found, bool(stands_alone)))
        elif name and not is_metric:
            is_one_of_many = True  # as in `class 3 accuracy: 0.9`
    line.counters.sort(key=lambda each: each.name not in EPOCHS)
    line.found = [found for found, stands_alone in candidates if stands_alone or line.counters]
    return line


class Names:
    """Keeps numbers of one name apart when they come from different kinds of line, or of bar."""

    def __init__(self) -> None:
        self._kinds: dict[str, Hashable] = {}

    def of(self, name: str, kind: Hashable, *prefixes: str) -> str | None:
        """The name itself for the first kind that used it. Others get a prefix, if they have one."""
        for each in (name, *(f"{prefix}_{name}" for prefix in prefixes if prefix not in name)):
            if len(self._kinds) < _MOST_NAMES:
                self._kinds.setdefault(each, kind)
            if each in self._kinds and self._kinds[each] == kind:
                return each
        return None
