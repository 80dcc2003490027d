"""`%%gpu_setup` and `%gpu_setup`."""

import ast
import difflib
import inspect
from collections.abc import Iterable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.core.magic import no_var_expand

from ..analysis.observing.record import Record
from ..analysis.observing.statements import Run
from ..analysis.planning import notebook
from ..analysis.reading import syntax
from ..analysis.reading.code import Code
from ..analysis.reading.syntax import root
from ..wording import cut_middle, one_line
from . import magic_body, recording


@no_var_expand
def gpu_setup(line: str, cell: str | None = None) -> Any:
    """Run this cell now, and again at the start of each job of later sweeps.

    %%gpu_setup [NAME]

    It is for what a job would not get otherwise, and for a statement that may write a file:

        %%gpu_setup
        engine.start(workers=4)
        log = open("log.txt", "a")

    Each job makes the cell's variables itself. Under %%gpu_sweep it sees the swept values.
    Running an edited cell replaces its earlier version; a NAME says outright which that is.

    %gpu_setup                 lists the set-up cells in force
    %gpu_setup drop N ...      drops those, by number or NAME
    %gpu_setup clear           drops them all
    """
    words, recorder = line.partition("#")[0].split(), recording.install(get_ipython())
    recorder.begin()
    if cell is not None:
        return _run(words, cell, recorder)
    cells = notebook.setup_cells(recorder.record)
    match [words[0].lstrip("-"), *words[1:]] if words else ["list"]:
        case ["list"]:
            dropped = []
        case ["clear" | "drop" | "reset"] | ["drop", "all"] if words != ["drop"] or len(cells) < 2:
            dropped = cells
        case ["drop", *chosen] if chosen:
            dropped = [_find(word, cells) for word in " ".join(chosen).replace(",", " ").split()]
        case _:
            raise UsageError(
                "Write %gpu_setup to list the set-up cells, %gpu_setup drop N to drop one, or "
                "%gpu_setup clear to drop all. To make one, start its cell with %%gpu_setup."
            )
    for each in dropped:
        each.is_dropped = True
    for number, each in enumerate(cells := notebook.setup_cells(recorder.record), 1):
        name = f" ({each.name})" if each.name else ""
        first, *more = each.text.strip().splitlines()
        variables = _variables(statement.code for statement in each.statements)
        makes = f"; makes {', '.join(sorted(variables))}" if variables else ""
        start = cut_middle(first, 80) + (" ..." if more else "")
        print(one_line(f"{number}{name}: In[{each.number}] {start}{makes}"))
    if not cells:
        print("No set-up cells are in force.")
    return None


def _find(word: str, cells: list[Run]) -> Run:
    for number, cell in enumerate(cells, 1):
        if word in (str(number), cell.name):
            return cell
    raise UsageError(f"There is no set-up cell {word}. %gpu_setup lists them.")


def _run(words: list[str], text: str, recorder: recording.Recorder) -> Any:
    if len(words) > 1 or not all(word.isidentifier() for word in words):
        raise UsageError("%%gpu_setup takes one word at most, as a name. Write the code below it.")
    label = f"cell In[{magic_body.cell_number(recorder.shell)}]"
    parsed = magic_body.parse_cell(text, recorder.shell, "gpu_setup", label)
    if any(part.co_flags & inspect.CO_COROUTINE for part in parsed.compile().codes):
        raise UsageError(
            "A set-up cell cannot use await at its top level. Await in the job's code."
        )
    with recorder.as_own_cell(text) as run:
        run.is_setup, run.name = True, "".join(words)
        earlier = _earlier_version(run, [Code(node) for node in parsed.statements], recorder.record)
        result = parsed.compile(recorder.marked(parsed.statements, parsed.source))()
    if earlier and earlier.key != run.key:
        if earlier.text.strip() != text.strip() and not run.name:  # we only took it to be meant
            print(
                f"This replaces the set-up {earlier.label}. To keep both, name them: %%gpu_setup NAME."
            )
        run.key = earlier.key
    return result


def _earlier_version(run: Run, codes: list[Code], record: Record) -> Run | None:
    """The cell that this one is an edit of, or is again."""
    cells = [
        each
        for each in map(notebook.latest, notebook.cells_of(record, without=run).values())
        if each
    ]
    found = [each for each in cells if each.key == run.key or (run.name and each.name == run.name)]
    if not (found or run.has_id):
        found = [
            each for each in cells if each.text.strip() == run.text.strip() and not each.is_sweep
        ]
        unnamed = (
            each
            for each in notebook.setup_cells(record)
            if each is not run and not (each.name and run.name)
        )
        found = found[-1:] or [each for each in unnamed if _is_edit(run, codes, each)]
    return next(iter(found), None)


def _is_edit(run: Run, codes: list[Code], other: Run) -> bool:
    """Whether it assigns the same variables or, assigning none, has nearly the same text."""
    others = [statement.code for statement in other.statements]
    reads = [{root(path) for code in each for path in code.reads} for each in (codes, others)]
    ours, theirs = _variables(codes) - (reads[0] - reads[1]), _variables(others)
    if _variables(codes) or theirs:
        return bool(ours and theirs) and (ours <= theirs or theirs <= ours)
    is_alike = difflib.SequenceMatcher(None, run.text, other.text).ratio() > 0.6
    return is_alike and _acts(codes) == _acts(others)


def _variables(codes: Iterable[Code]) -> set[str]:
    """What the statements assign or define, other than by import or as a loop's variable."""
    nodes = syntax.flattened(code.node for code in codes if isinstance(code.node, ast.stmt))
    simple = (n for n in nodes if not (syntax.blocks(n) or isinstance(n, syntax.IMPORTS)))
    return {path for node in simple for path, _ in syntax.assignments(node) if "." not in path}


def _acts(codes: list[Code]) -> set[str]:
    """What a cell calls and assigns to, whatever the values, or failing that what it imports."""
    found = {p for code in codes for p in (*code.stores, *(syntax.base(c) for c in code.discarded))}
    return found or {package for code in codes for package in code.imports}
