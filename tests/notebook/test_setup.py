"""`%%gpu_setup`: a cell that runs in the notebook, and again in each job."""

import random

import pytest
from cells import compare, play

DATABASE = """
    %%gpu_setup
    import sqlite3
    db = sqlite3.connect(":memory:")
    class Row:
        def __init__(self, n):
            self.value = db.execute("select ? * ?", (n, factor)).fetchone()[0]
"""


def test_what_it_binds_is_made_in_each_job(notebook, shared_workspace):
    notebook.run("factor = 3")
    notebook.run(DATABASE)
    text = """
        holder = {"db": db}
        def work(n, given):
            return Row(n).value, holder["db"] is db is given
    """
    configs = "grid(n=[1, 2], given=[db])"
    compare(notebook, shared_workspace, text, [(3, True), (6, True)], configs)
    assert notebook.value("type(in_job(lambda: Row(1))) is Row")


def test_it_sees_the_swept_values(shared, shared_workspace):
    text = """
        # tuned.py
        opts, log = {"lr": 0}, []
        ---
        from tuned import opts, log
        lr, shape, base = 0, [0], 10
        class Small: size = 1
        kind = Small
        ---
        %%gpu_setup
        step = (lr * base, shape, kind.size)
        base = base + 1
        opts["lr"] = lr
        log.append("set up")
        ---
        class Large: size = 9
        ---
        %%gpu_sweep lr=[1, 2] shape=[[4]] kind=[Large] --wait
        step, step[1] is shape, base, opts, log
    """
    assert play(shared, shared_workspace, text).stream("stderr") == ""
    assert shared.value("sweep.results()") == [
        ((10 * lr, [4], 9), True, 11, {"lr": lr}, ["set up"]) for lr in (1, 2)
    ]


@pytest.mark.slow
def test_it_is_replaced_listed_dropped_and_frozen(shared, shared_workspace):
    shared.run("%%gpu_setup\nsize = 1")
    shared.run("%%gpu_setup\nother = 5")
    shared.run("first = launch(lambda: gate() or size + other, [{}], name='x')")
    assert "replaces" in shared.run("%%gpu_setup\nsize = 2").stream("stdout")
    assert "ZeroDivisionError" in shared.fails("%%gpu_setup\nbroken = 1 / 0")
    listed = shared.run("%gpu_setup").stream("stdout").splitlines()
    assert len(listed) == 2 and "size = 2" in listed[0] and "other = 5" in listed[1]
    shared_workspace.write("go")
    assert shared.value("first.results(), launch(lambda: size, [{}]).results()") == ([6], [2])
    again = "launch(lambda: gate() or size + other, [{}], name='x')"
    assert "has changed: set-up cell 1." in shared.fails(again)
    assert "size" not in shared.run("%gpu_setup drop 1").stream("stdout")
    assert "no set-up cell 7" in shared.fails("%gpu_setup drop 7")


def test_the_front_ends_cell_id_says_which_cell_was_edited(shared):
    for cell_id, text in [("a", "x = 1"), ("b", "x = 2"), ("a", "y = 3")]:
        shared.run(f"%%gpu_setup\n{text}", cell=cell_id)
    listed = shared.run("%gpu_setup").stream("stdout").splitlines()
    assert len(listed) == 2 and "y = 3" in listed[0] and "x = 2" in listed[1]


def test_a_failure_shows_its_line(shared):
    shared.run("n = 1")
    shared.run("%%gpu_setup\nratio = 1 / n")
    shared.run("%%gpu_sweep n=[0]\nratio")
    traceback = shared.value("sweep.wait()[0].traceback")
    assert "ratio = 1 / n" in traceback and "line 2" in traceback


def test_spawned_children_run_it_too(notebook):
    notebook.run("factor = 3")
    notebook.run(DATABASE + "    counts = []")
    notebook.run("""
        import multiprocessing
        def child(n):
            return Row(n).value, counts
        def work():
            counts.append("the job's")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(child, (2,))
    """)
    assert notebook.value("in_job(work)") == (6, ["the job's"])


@pytest.mark.parametrize(
    ("setup", "later"),
    [
        ("made = {'n': [n]}", "made = {'n': 7}"),
        ("made = {'n': [n]}", "made['m'] = 7"),
        ("made = {'n': [n]}", "n = 2"),
        ("made = {'n': [n]}", "part = made['n']"),
        ("made = {'n': part.append(1)}", "pass"),
    ],
)
def test_a_function_sees_what_later_cells_made_of_it(notebook, shared_workspace, setup, later):
    notebook.run("n, part = 1, []")
    notebook.run(f"%%gpu_setup\n{setup}")
    notebook.run(f"{later}\nwork = lambda: (made, part, part is made['n'])")
    assert notebook.value("in_job(work)") == notebook.value("work()")


@pytest.mark.parametrize("has_ids", [True, False])
def test_it_runs_in_the_notebooks_order_and_leaves_the_plan_without_its_magic(shared, has_ids):
    def run(cell, text):
        return shared.run(text, cell=cell if has_ids else None)

    run("a", "lr, args = 0, {}")
    run("b", "args['lr'] = lr; print('b')")
    run("c", "%%gpu_setup\nopt = dict(args); print('c')")
    run("b", "%%gpu_setup\nargs['lr'] = lr; print('b')")
    run("c", "%%gpu_setup\nopt = dict(args); print('c')")
    run("d", "%%gpu_sweep lr=[1]\nopt")
    assert shared.value("sweep.results(), sweep[0].log") == ([{"lr": 1}], "b\nc\n")
    run("b", "args['lr'] = lr; print('b')")
    run("d", "%%gpu_sweep lr=[2]\nopt")
    assert shared.value("sweep.results(), sweep[0].log") == ([{"lr": 2}], "c\n")


def test_it_may_write_files_and_draws_from_a_launched_jobs_seed(shared):
    shared.run("%%gpu_setup\nimport random\nlog, x = open('log', 'a'), random.random()")
    results = shared.value("launch(lambda seed: (log.name, x), grid(seed=[1, 2])).results()")
    assert results == [("log", random.Random(seed).random()) for seed in (1, 2)]
