"""Short texts for config values that show what differs between jobs, and never coincide."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..store.records import JobState
from ..wording import cut_middle, one_line
from .configs import identities, shown, varying_keys

_LENGTH = 28  # characters
_MOST_KEYS = 40
_WORD = re.compile(r"[^\W_]*")


class Labels:
    def __init__(self, jobs: Sequence[JobState], without: Sequence[str] = ()) -> None:
        self.varying = [key for key in varying_keys(jobs) if key not in without]
        self.keys = (
            self.varying if len(jobs) != 1 else [k for k in shown(jobs[0]) if k not in without]
        )[:_MOST_KEYS]
        values: dict[str, dict[str, Any]] = {key: {} for key in self.keys}
        for job in jobs:
            digests = identities(job)
            if new := [k for k in self.keys if k in digests and digests[k] not in values[k]]:
                texts = shown(job)
                for key in new:
                    values[key][digests[key]] = texts[key]
        self._alike = {k for k, v in values.items() if len(set(map(repr, v.values()))) < len(v)}
        # Only those that are not the value's usual text, since there may be 100,000 of each key.
        self._special = {key: _special_labels(each) for key, each in values.items()}

    def of(self, job: JobState) -> dict[str, tuple[str, Any]]:
        """The label and the full value of each of `keys` that the job has."""
        digests, texts = identities(job), shown(job)
        return {
            key: (self._special[key].get(digests[key]) or _usual(texts[key]), texts[key])
            for key in self.keys
            if key in digests
        }

    def is_numbered(self, key: str) -> bool:
        """Whether some of its values differ although their full texts do not, as two arrays may."""
        return key in self._alike

    def text(self, job: JobState, without: Sequence[str] = ()) -> str:
        pairs = (pair for pair in self.of(job).items() if pair[0] not in without)
        return ", ".join(f"{one_line(key)}={label}" for key, (label, _) in pairs)


def _usual(value: Any) -> str:
    return f"{value:.6g}" if type(value) is float else cut_middle(one_line(str(value)), _LENGTH)


def _special_labels(values: dict[str, Any]) -> dict[str, str]:
    listed = list(values.values())
    labels = next(each for each in _candidates(listed) if len(set(each)) == len(listed))
    pairs = zip(values.items(), labels, strict=True)
    return {digest: label for (digest, value), label in pairs if label != _usual(value)}


def _candidates(values: list[Any]) -> Iterator[list[str]]:
    """Ever more explicit labels, of which the last all differ."""
    long = [value for value in values if isinstance(value, str) and len(value) > _LENGTH]
    texts = sorted({value for value in values if isinstance(value, str)}) if long else []
    trim = _trimmer(texts)
    plain = [_usual(trim(value) if isinstance(value, str) else value) for value in values]
    yield plain
    yield [repr(v) if type(v) is float or v == p else p for v, p in zip(values, plain, strict=True)]
    near = _near_the_difference(texts)
    yield [near.get(v, p) if isinstance(v, str) else p for v, p in zip(values, plain, strict=True)]
    yield [f"{label} #{number}" for number, label in enumerate(plain, 1)]


def _trimmer(texts: list[str]) -> Callable[[str], str]:
    """Gives a text without the whole words that all of these begin and end with."""
    if len(texts) < 2:
        return str
    start = _whole_words(_common(texts))
    end = _whole_words(_common([text[start:][::-1] for text in texts]))
    return lambda text: f"{'…' * bool(start)}{text[start : len(text) - end]}{'…' * bool(end)}"


def _whole_words(common: str) -> int:
    """How much of a common beginning to leave out. Its last word may be part of the difference."""
    word = len(_WORD.findall(common[::-1])[0])
    length = len(common) - min(word, 10)
    return length if length > 3 else 0


def _near_the_difference(texts: list[str]) -> dict[str, str]:
    """For each of the sorted texts, the stretch where it parts from the one that is most like it."""
    found = {}
    for at, text in enumerate(texts):
        others = (*texts[max(0, at - 1) : at], *texts[at + 1 : at + 2])
        shared = max((len(_common([text, each])) for each in others), default=0)
        start = max(0, shared - _LENGTH // 2)
        rest = "…" if start + _LENGTH < len(text) else ""
        found[text] = one_line(f"{'…' * bool(start)}{text[start : start + _LENGTH]}{rest}")
    return found


def _common(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (character by character, as we want)
