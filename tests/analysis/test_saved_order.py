"""The notebook's file gives the order of the cells that had run when it was saved."""

import os
import time

import nbformat
import pytest
from cells import play_notebook, swept

FIRST = "#a\nx = [1]\n---\n#b\ny = sum(x)\n---\n"
NEW = "#new\nx.append(5)"
SWEEP = "#s\n%%gpu_sweep n=[1]\ny * n"
# Each has the runs before the save, the file's order, the runs after it, and the result.
CASES = {
    "an inserted cell": (FIRST + NEW, "a new b s", SWEEP, 6),
    "an appended one": (FIRST + NEW, "a b new s", SWEEP, 1),
    "the cell below it is edited": (FIRST + NEW, "a new b", f"#b\ny = -sum(x)\n---\n{SWEEP}", -6),
    "or run again": (FIRST + NEW, "a new b", f"#b\ny = sum(x)\n---\n{SWEEP}", 6),
    "one that is inserted after a trial": (f"{FIRST}#s\ny\n---\n#c\ny += 1", "a b c s", SWEEP, 2),
    "a scratch cell below": (FIRST + "#c\ny = 0", "a b s c", SWEEP, 1),
    "helpers below": (FIRST + "#c\nj = 3\n---\n#d\nk = j", "a b s c d", SWEEP + " * k", 3),
    "a later pass from the top": (
        FIRST + NEW,
        "a new b s",
        f"{FIRST}{NEW}\n---\n{SWEEP}",
        1,
    ),
    "cells that first run later": ("pass", "a new b s", f"{FIRST}{NEW}\n---\n{SWEEP}", 1),
    "another notebook's file": (FIRST + NEW, "p q", SWEEP, 1),
}


@pytest.fixture
def path(shared, shared_workspace):
    path = shared_workspace.folder / "saved.ipynb"
    shared.run(f"os.environ['JPY_SESSION_NAME'] = {str(path)!r}")
    return path


def save(path, order):
    cells = [nbformat.v4.new_code_cell(id=key) for key in order.split()]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    os.utime(path, (time.time(), time.time()))  # a file's own time may lag by a tick


@pytest.mark.parametrize(("before", "order", "after", "result"), CASES.values(), ids=CASES)
def test_a_job_follows_the_file(shared, shared_workspace, path, before, order, after, result):
    play_notebook(shared, shared_workspace, before)
    save(path, order)
    assert swept(shared, shared_workspace, after) == [result]


@pytest.mark.parametrize("name", ["y", "other"])
def test_the_cell_names_one_below_that_would_have_mattered(shared, shared_workspace, path, name):
    play_notebook(shared, shared_workspace, f"{FIRST}#c\n{name} = 0")
    save(path, "a b s c")
    said = play_notebook(shared, shared_workspace, SWEEP).stream("stdout")
    assert ("the saved notebook has it below this cell: In[" in said) == (name == "y")


@pytest.mark.parametrize("text", ['{"cells": [{"id": "a"}, {"i', '{"cells": [{}]}', "[]", "x = 1"])
def test_a_file_without_ids_is_passed_over(shared, shared_workspace, path, text):
    play_notebook(shared, shared_workspace, FIRST + NEW)
    path.write_text(text)
    assert swept(shared, shared_workspace, SWEEP) == [1]


@pytest.mark.heavy
def test_jupyterlab_saves_the_ids_that_it_sends(workspace, lab):
    cells = ["x = [1]", "x.append(5)", "y = sum(x)", "%%gpu_sweep n=[1] --wait\ny * n"]
    with lab.open_notebook(workspace, [*cells, "print('got', sweep.results())"]) as notebook:
        for number in (1, 3, 2):
            notebook.run(number)
        notebook.save()
        notebook.run(4)
        lab.expect(notebook.run(5)).to_contain_text("got [6]")
