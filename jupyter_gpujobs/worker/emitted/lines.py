"""Finding the metrics in a line such as `Epoch [3/10], Train Loss: 0.41 | acc = 91.2%`.

A number that is missed costs a curve, and one that is misread costs a conclusion. So whatever is
unclear is left out: fractions, lists, numbers with units or commas, and most whole numbers.
"""

import functools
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
MAY_HAVE_METRICS = re.compile(rf"\b(?:{'|'.join(_COUNTERS)})\b|step|{_METRICS}|\d: +-?\d+\.")
_NUMBER = r"[-+]?(?:(?:\d+\.\d+|\d+\.(?=[,)]|e[-+]?\d)|\.\d+|\d+)(?:e[-+]?\d+)?|nan|inf)"
_VALUE = re.compile(
    rf"(?<![\w.@/-])(?P<number>\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?!\d)|{_NUMBER})"
    r"(?:\s*(?:/|of)\s*(?P<total>\d[\d,]*\d|\d))?(?P<percent> ?%)?"
)
_UNCLEAR_END = re.compile(
    r"\w|[,:./-]\d| \+ \d|\s*(?:[*^]|-+>|=>|→|to\s+[\d.])"
    r"|\s+(?:m?s|secs?|seconds?|mins?|minutes?|h|k|[kmg]i?b|m)\b(?!\s*[:=])"
)
_MORE_NUMBERS = re.compile(rf"[,\s]+{_NUMBER}(?![\w/])")
_LABEL = re.compile(
    r"(?P<name>[a-z][\w@/.-]*(?: [a-z][\w@/.-]*){0,3}?)['\"]?"
    r"(?:\s*(?P<sign>[:=])|\s+(?:is|was|of)\s|(?=[\s\[(#]))\s*"
    r"(?:(?:tensor|array|np\.float\d+)\(|['\"]|(?P<bracket>[\[(#]\s*))?$"
)
_FILLER = re.compile(r".*\b(?:with|of|the|an|and|is|at|in|on|for|to|by|from|took|info|debug)\b ?")
# As in `change in loss`, which is no loss.
_ABOUT_ANOTHER = re.compile(
    r"\b(change|diff|delta|drop|gain|improv|[di][en]crease|reduc|std|dev|var|grad|norm|weight|ratio)"
    r"\w* (of|in) "
)
_SPLIT = "|".join(_SPLITS)
# Other ways to write a name, each with the plain one.
_SPELLINGS = [
    (re.compile(r"\[([a-z][\w ]{0,30})\](?=\s?[:=])"), r"\1"),
    (re.compile(rf"\b[a-z]{{1,20}} \(({_METRICS})\)"), r"\1"),
    (re.compile(rf"\b({_METRICS}) on (?:the )?({_SPLIT})(?: set| data)?(?=\s?[:=])"), r"\2 \1"),
    (re.compile(rf"\b((?:{_METRICS}) ?[:=]? ?[\d.e-]{{1,30}}%?) \(({_SPLIT})\)"), r"\2 \1"),
    (re.compile(r"^\s*(\d+)/ *(\d+): +(?=-?\d+\.\d+\s*$)"), r"step \1/\2, value: "),
]
# A word that says what the whole line is about, as in `'mode': 'eval'` or `split=val`.
_TAG = re.compile(rf"""[:=] ?(?:['"]([a-z_ -]{{1,30}})['"]|({_SPLIT})(?=$|[,|}}]| \w+[:=]))""")
_NOT_NOW = re.compile(r"\b(?:best|per|last|final|max|num|start|stop|resum|load|restor)")
_UNREAD = re.compile(r"\b(\w+) ?[:=] ?(?:n/?a|none|-+|\?+)(?![\w.])")
_ONES = str.maketrans("0123456789", "1" * 10)
_MAY_BE_SPELT = re.compile(r"[\[(]| on |^\s*\d+/")
_MOST_NAMES = 200
_LONGEST_LEAD = 120  # characters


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
    named: dict[str, str] = field(default_factory=dict)  # read or not, each with its split

    @property
    def epoch(self) -> Counter | None:
        return next((each for each in self.counters if each.name in EPOCHS), None)


def split_in(text: str) -> str:
    return next((w for w in reversed(re.findall("[a-z]+", text.lower())) if w in _SPLITS), "")


def plain_name(words: str) -> str:
    return re.sub(r"[ ./-]+", "_", words.lower()).strip("_")


def parse(text: str, objective: str = "") -> ParsedLine:
    """`objective` is a plain name that the user has said is a metric's."""
    text, values = text.lower(), list[re.Match[str]]()
    for spelling, plain in _SPELLINGS if _MAY_BE_SPELT.search(text) else ():
        text = spelling.sub(plain, text)

    def blank(value: re.Match[str]) -> str:
        values.append(value)
        return value[0].translate(_ONES)

    def read(at: float, group: str = "number") -> float:
        return float(values[int(at)][group].replace(",", ""))

    form = _form(_VALUE.sub(blank, text), objective)
    return ParsedLine(
        [Counter(name, read(at), total and read(at, "total")) for name, at, total in form.counters],
        [ParsedMetric(name, read(at), split, lead) for name, at, split, lead in form.found],
        dict(form.named),
    )


@functools.lru_cache(maxsize=512)
def _form(text: str, objective: str) -> ParsedLine:
    """What a line means whatever its digits, which are all that a loop changes.

    In place of each value it has the position of that number among the line's.
    """
    line, end = ParsedLine(), 0
    tags = " ".join(a or b for a, b in _TAG.findall(text) if a not in ("nan", "inf"))
    split = tagged = split_in(tags)
    candidates: list[
        tuple[ParsedMetric, bool]
    ] = []  # each with whether it would do without a counter
    lead, is_one_of_many, is_numbered = tags, False, False
    for number, value in enumerate(_VALUE.finditer(text)):
        before, end = text[end : value.start()], value.end()
        split = tagged or split_in(before) or split
        before = re.sub(r"^[\w/]+", "", before) if value.start() > len(before) else before  # a unit
        label = _LABEL.search(before[-80:])
        words = label["name"] if label else ""
        words = words if _ABOUT_ANOTHER.search(words) else _FILLER.sub("", words)
        name, lead = plain_name(words), lead[-_LONGEST_LEAD:]
        line.named[name] = split
        is_clear, total = not _UNCLEAR_END.match(text, end), 1 if value["total"] else None
        is_whole = value["number"].replace(",", "").lstrip("+-").isdigit()
        is_metric = bool(_METRIC.search(name)) or bool(name and name == objective)
        kind = name.rpartition("_")[2]
        is_count = (
            is_clear
            and float(value["number"].replace(",", "")) >= 0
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
            found = ParsedMetric(name, number, split, " ".join(re.findall("[a-z]+", lead)))
            stands_alone = is_metric and not is_one_of_many and (value["percent"] or not is_whole)
            is_wanted = name == objective and not is_numbered and (label["sign"] or not is_whole)
            candidates.append((found, bool(stands_alone or is_wanted)))
        elif name and not is_metric:
            is_one_of_many = True  # as in `class 3 accuracy: 0.9`
            is_numbered |= not (label and label["sign"])
    line.named = dict.fromkeys(_UNREAD.findall(text), split) | line.named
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
