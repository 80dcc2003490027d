"""A sweep as the table of a paper."""

import html
import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from ..model import settings
from ..model.labels import Labels
from ..model.ranking import Order, guess_mode
from ..model.settings import Spread
from ..model.view import SweepView
from ..store.records import JobState
from ..wording import listed, one_line
from ..wording import table as aligned
from . import final_values

Keys = str | Iterable[str]
_SPECIAL = {each: f"\\{each}" for each in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "…": r"\dots{}",
    # After the end of a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # that LaTeX has a name for


@dataclass(frozen=True)
class _Cell:
    text: str
    is_best: bool = False


class Table:
    """Means and deviations over replicates, with the best of each column in bold."""

    def __init__(self, rows: list[list[_Cell]], labels: int) -> None:
        """The first row is the heading, and the first `labels` columns name the rows."""
        self._rows, self._labels = rows, labels

    def __repr__(self) -> str:
        return aligned([tuple(c.text + " *" * c.is_best for c in row) for row in self._rows])

    def _repr_html_(self) -> str:
        def tag(cell: _Cell, is_label: bool) -> str:
            text = html.escape(cell.text).replace("$", "<span>$</span>")  # or MathJax would read it
            return (
                f"<th>{text}</th>"
                if is_label
                else f"<td>{f'<b>{text}</b>' if cell.is_best else text}</td>"
            )

        rows = (
            "".join(tag(cell, not number or at < self._labels) for at, cell in enumerate(row))
            for number, row in enumerate(self._rows)
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def to_latex(self) -> str:
        """A `tabular` that needs no package. A character that pdfLaTeX lacks is given by its number."""
        heading, *body = (
            " & ".join(
                rf"\textbf{{{_latex(c.text)}}}" if c.is_best else _latex(c.text) for c in row
            )
            + r" \\"
            for row in self._rows
        )
        columns = "l" * self._labels + "r" * (len(self._rows[0]) - self._labels)
        lines = [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\hline",
            heading,
            r"\hline",
            *body,
            r"\hline",
        ]
        return "\n".join([*lines, r"\end{tabular}", ""])


def _latex(text: str) -> str:
    pieces: list[str] = []
    for each in unicodedata.normalize("NFD", text).replace("µ", "μ"):
        if each in _ACCENTS and pieces and pieces[-1].isalpha():
            pieces[-1] = f"\\{_ACCENTS[each]}{{{pieces[-1]}}}"
        elif each in _GREEK:
            name = unicodedata.name(each).split()[-1].lower().replace("lamda", "lambda")
            pieces.append(f"$\\{name.capitalize() if each.isupper() else name}$")
        else:
            pieces.append(_SPECIAL.get(each, each if each.isascii() else f"(U+{ord(each):04X})"))
    return "".join(pieces)


def table(
    view: SweepView, metric: str, rows: Keys, columns: Keys, mode: str | None, digits: int | None
) -> Table:
    spec, jobs = view.refresh(0).spec, list(view.jobs)
    final_values.require_metric(view, values := final_values.by_job(view, metric), metric)
    mode = mode or (spec.direction if metric == spec.objective else guess_mode(metric))
    order = final_values.order(view, metric, mode)
    down, across = settings.resolve(jobs, rows, "rows"), settings.resolve(jobs, columns, "columns")
    labels = Labels(jobs)
    seeds = [
        k for k in settings.seed_keys(labels.varying, spec.seed_keys) if k not in down + across
    ]
    spreads: dict[tuple[tuple[str, ...], tuple[str, ...]], Spread] = {}
    firsts: dict[object, JobState] = {}
    for setting in settings.group(jobs, seeds):
        place = _labels_of(setting[0], down, labels), _labels_of(setting[0], across, labels)
        if (first := firsts.setdefault(place, setting[0])) is not setting[0]:
            keys = listed(Labels([first, setting[0]], seeds).varying)
            raise ValueError(
                f"One cell would pool jobs that differ in {keys}. Add that to rows or columns."
            )
        spreads[place] = settings.spread(setting, lambda job: values.get(job, {}), metric)
    names = list(dict.fromkeys(column for _, column in spreads))
    best = {name: _best([v for k, v in spreads.items() if k[1] == name], order) for name in names}
    digits = _digits(spreads.values()) if digits is None else digits
    cells = [[_Cell(one_line(each)) for each in (*down, *(", ".join(n) or metric for n in names))]]
    for row in dict.fromkeys(row for row, _ in spreads):
        found = ((spreads.get((row, name)), best[name]) for name in names)
        cells.append([*map(_Cell, row), *(_cell(each, top, digits) for each, top in found)])
    return Table(cells, len(down))


def _labels_of(job: JobState, keys: list[str], labels: Labels) -> tuple[str, ...]:
    """A text stands whole, since a paper has room for it."""
    own, plain = labels.of(job), job.shown_config()
    return tuple(
        one_line(str(plain.get(key, "")))
        if key not in own
        or (
            isinstance(own[key][1], str)
            and not labels.is_numbered(key)
            and not isinstance(job.config.get(key), dict)
        )
        else own[key][0]
        for key in keys
    )


def _best(column: list[Spread], order: Order) -> Spread | None:
    """Of those with every replicate, since one with fewer may have been lucky. None if all tie."""
    whole = [each for each in column if each.n and not each.missing]
    if whole[1:] and len({each.mean for each in whole}) == 1:
        return None
    return min(whole, key=lambda each: order.key(each.mean), default=None)


def _digits(spreads: Iterable[Spread]) -> int:
    """Decimals that show two digits of a typical deviation, or else four of a typical mean."""
    known = list(spreads)
    deviations = sorted(each.std for each in known if 0 < each.std < math.inf)
    sizes = (
        deviations or sorted(abs(e.mean) / 100 for e in known if 0 < abs(e.mean) < math.inf) or [1]
    )
    return min(12, max(0, 1 - math.floor(math.log10(sizes[len(sizes) // 2]))))


def _cell(spread: Spread | None, best: Spread | None, digits: int) -> _Cell:
    if not (spread and spread.n):
        return _Cell("-")
    text = f"{spread.mean:.{digits}f}" + f" ± {spread.std:.{digits}f}" * (spread.n > 1)
    text += f" ({spread.n} of {spread.n + spread.missing})" * bool(spread.missing)
    return _Cell(text, bool(best and not spread.missing and spread.mean == best.mean))
