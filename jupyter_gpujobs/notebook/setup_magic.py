"""`%%gpu_setup` and `%gpu_setup`."""

import ast
import inspect
from typing import Any

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.core.magic import no_var_expand

from ..shipping.state import setup
from ..wording import cut_middle, one_line
from . import magic_body


@no_var_expand
def gpu_setup(line: str, cell: str | None = None) -> Any:
    """Run this cell now, and again at the start of each job of later sweeps.

    %%gpu_setup [NAME]

    It is for what cannot be pickled, and for what a job would not get otherwise:

        %%gpu_setup
        data = h5py.File("train.h5")
        optimiser = SGD(model.parameters(), lr=lr)

    Each job makes the cell's variables itself. Under %%gpu_sweep it sees the swept values.
    Running an edited cell replaces its earlier version; a NAME says outright which that is.

    %gpu_setup                 lists the set-up cells in force
    %gpu_setup drop N ...      drops those, by number or NAME
    %gpu_setup clear           drops them all
    """
    words = line.partition("#")[0].split()
    if cell is not None:
        return _run(words, cell)
    match [words[0].lstrip("-"), *words[1:]] if words else ["list"]:
        case ["list"]:
            pass
        case ["clear" | "drop" | "reset"] | ["drop", "all"] if (
            words != ["drop"] or len(setup.cells) < 2
        ):
            setup.cells.clear()
        case ["drop", *chosen] if chosen:
            dropped = [_find(word) for word in " ".join(chosen).replace(",", " ").split()]
            setup.cells[:] = [each for each in setup.cells if each not in dropped]
        case _:
            raise UsageError(
                "Write %gpu_setup to list the set-up cells, %gpu_setup drop N to drop one, or "
                "%gpu_setup clear to drop all. To make one, start its cell with %%gpu_setup."
            )
    for number, each in enumerate(setup.cells, 1):
        name = f" ({each.key.removeprefix('name ')})" if each.key.startswith("name ") else ""
        first, *more = each.text.strip().splitlines()
        makes = f"; makes {', '.join(sorted(each.variables))}" if each.variables else ""
        start = cut_middle(first, 80) + (" ..." if more else "")
        print(one_line(f"{number}{name}: In[{each.number}] {start}{makes}"))
    if not setup.cells:
        print("No set-up cells are in force.")
    return None


def _find(word: str) -> setup.SetupCell:
    for number, cell in enumerate(setup.cells, 1):
        if word == str(number) or cell.key == f"name {word}":
            return cell
    raise UsageError(f"There is no set-up cell {word}. %gpu_setup lists them.")


def _run(words: list[str], text: str) -> Any:
    shell = get_ipython()
    assert shell is not None
    if len(words) > 1 or not all(word.isidentifier() for word in words):
        raise UsageError("%%gpu_setup takes one word at most, as a name. Write the code below it.")
    code = magic_body.parse_cell(text, shell, "gpu_setup").compile()
    if any(part.co_flags & inspect.CO_COROUTINE for part in code.codes):
        raise UsageError(
            "A set-up cell cannot use await at its top level. Await in the job's code."
        )
    statements = ast.parse(shell.transform_cell(text)).body
    cell = setup.SetupCell(
        text,
        code,
        key=f"name {words[0]}" if words else _cell_id(shell),
        variables=magic_body.variables_of(statements),
        reads=magic_body.read_at_once(statements),
    )
    with setup.running(cell) as replaced:
        result = code()
    for other in replaced:
        if other.text != text and not (other.key and cell.key):  # then we only took it to be meant
            print(f"This replaces {other.label}. To keep both, name them: %%gpu_setup NAME.")
    return result


def _cell_id(shell: Any) -> str:
    request = shell.kernel.get_parent() if hasattr(shell, "kernel") else {}
    return str(request.get("metadata", {}).get("cellId") or "")
