"""What differs between two sweeps: their code, and all else side by side."""

import difflib
import html
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import xxhash

from ..model import provenance
from ..model.configs import shown
from ..model.view import SweepView
from ..shipping.captured import INEXACT
from ..store import inputs, versions
from ..wording import listed, one_line, table

_MOST_VALUES = 12  # of an axis
ABSENT = "(none)"
_CODE = re.compile(r"the function|(module|script|set-up cell|the line|how) .*")
_OPTIONS = (
    "base_seed",
    "gpus_per_job",
    "timeout",
    "reuse",
    "stop_early",
    "grace",
    "trials",
    "budget",
)


@dataclass(frozen=True, repr=False)
class Difference:
    """It is true if anything differs."""

    names: tuple[str, str]
    values: dict[str, tuple[str, str]]  # for each thing that differs, how each sweep has it
    code: str  # a unified diff

    def __bool__(self) -> bool:
        return bool(self.values or self.code)

    def __repr__(self) -> str:
        parts = [table(self._rows()) if self.values else "", "\n".join(self._lines())]
        return "\n\n".join(filter(None, parts)) or "Nothing that is recorded differs."

    def _repr_html_(self) -> str | None:
        cells = ("".join(f"<td>{_escaped(each)}</td>" for each in row) for row in self._rows())
        rows = "".join(f"<tr>{row}</tr>" for row in cells)
        tones = {"+": "#22a56533", "-": "#e5484d33"}
        lines = (
            f'<span style="background:{tones.get(line[:1], "none")}">{_escaped(line)}</span>\n'
            for line in self._lines()
        )
        return (
            f"{f'<table>{rows}</table>' * bool(self.values)}<pre>{''.join(lines)}</pre>"
            if self
            else None
        )

    def _rows(self) -> list[tuple[str, ...]]:
        return [("", *self.names), *((name, *pair) for name, pair in self.values.items())]

    def _lines(self) -> list[str]:
        return [one_line(line.expandtabs()) for line in self.code.splitlines()]


def _escaped(text: str) -> str:
    return html.escape(one_line(text)).replace("$", "<span>$</span>")  # or MathJax would read it


def between(one: SweepView, other: SweepView) -> Difference:
    (first, code), (second, other_code) = _recorded(one), _recorded(other)
    pairs = {k: (first.get(k, ABSENT), second.get(k, ABSENT)) for k in first | second}
    values = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    # A large value, or a library's setting, has only its digest to show that it differs.
    for name in versions.differences(one.state.fingerprint, other.state.fingerprint):
        own = {k: pair for k, pair in pairs.items() if _belongs_to(k, name)}
        is_hidden = any(a == b and a.startswith(INEXACT) for a, b in own.values())
        is_shown = own.keys() & values.keys() and not is_hidden
        is_code = _definition(name, code) != _definition(name, other_code)
        is_code |= bool(_CODE.fullmatch(name)) and (code != other_code or bool(values))
        if not (is_shown or is_code or name == "base_seed"):
            values[name] = _digested(one, first, name), _digested(other, second, name)
    keys = [_digest(Counter(job.key for job in each.jobs).items()) for each in (one, other)]
    if keys[0] != keys[1] and not any(name.startswith(("the config", "jobs")) for name in values):
        values["the configs"] = f"digest {keys[0]}", f"digest {keys[1]}"
    names = one.state.name, other.state.name
    lines = difflib.unified_diff(code.splitlines(), other_code.splitlines(), *names, lineterm="")
    return Difference(names, values, "\n".join(lines))


def _belongs_to(value: str, part: str) -> bool:
    """Whether a recorded value is that part of the fingerprint, or lies inside it."""
    if part.startswith(("env=", "the environment variable")):
        return value.startswith("os.environ[") and (
            part == "env=" or repr(part.split()[-1]) in value
        )
    return f"{value}.".startswith(f"{part}.")


def _definition(name: str, code: str) -> list[str]:
    return re.findall(
        rf"(?m)(?:^@.*\n)*^(?:def|class) {re.escape(name)}\b.*(?:\n[ \t)].*|\n$)*", code
    )


def _digested(view: SweepView, recorded: dict[str, str], name: str) -> str:
    digest = view.state.fingerprint.get(name, "").lstrip(versions.STRICT)
    return f"{recorded.get(name, '')} digest {digest[:8]}".strip() if digest else ABSENT


def _recorded(view: SweepView) -> tuple[dict[str, str], str]:
    """All that is known of the latest launch in words, and its code."""
    state, paths = view.refresh(0), view.reader.paths
    facts, axes = provenance.Facts.read(paths, state.spec.payload), dict[str, list[str]]()
    for job in view.jobs:
        for key, value in shown(job).items():
            axes.setdefault(key, []).append(str(value))
    found = dict(facts.values)
    for key, texts in axes.items():
        count = len(distinct := set(texts))
        more = f" ({count:,} values, digest {_digest(distinct)})" * (count > _MOST_VALUES)
        found[f"the config key {key}"] = listed(sorted(distinct, key=_size), _MOST_VALUES) + more
    found |= {f"the option {name}": str(getattr(state.spec, name)) for name in _OPTIONS}
    found |= inputs.used(paths, state.code_version)
    found |= {"jobs": f"{len(view.jobs):,}", "Python": facts.python or "not recorded"}
    found |= {"the git commit": facts.commit[:12]} if facts.commit else {}
    # A cell's number tells only how often the notebook has run cells.
    code = re.sub(
        r"(?im)^(# cell) In\[\d+\]", r"\1", provenance.source(view, has_values=False) or ""
    )
    return found, code


def _size(text: str) -> tuple[float, str]:
    is_number = re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", text)
    return float(text) if is_number else math.inf, text


def _digest(texts: Iterable[object]) -> str:
    return xxhash.xxh32_hexdigest(ascii(sorted(map(ascii, texts))).encode())
