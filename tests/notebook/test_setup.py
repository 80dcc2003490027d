"""`%%gpu_setup`: a cell that runs in the notebook, and again in each job."""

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


@pytest.fixture(autouse=True)
def _no_setup_cells_are_left(shared):
    yield
    shared.run("%gpu_setup clear")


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
        content = {"code": f"%%gpu_setup\n{text}", "silent": False}
        request = shared.client.session.msg(
            "execute_request", content, metadata={"cellId": cell_id}
        )
        shared.client.shell_channel.send(request)
        shared.finish(request["header"]["msg_id"])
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
    ("setup", "later", "told"),
    [
        ("made = {'n': [n]}", "made = {'n': 7}", "made was assigned again"),
        ("made = {'n': [n]}", "made['m'] = 7", "made has changed since"),
        ("made = {'n': [n]}", "n = 2", "n has changed since"),
        ("made = {'n': [n]}", "part = made['n']", "capture a part of made"),
        ("made = part.append(1)", "pass", "change it in the same way again"),
    ],
)
def test_where_a_job_would_differ_there_is_a_notice(shared, setup, later, told):
    shared.run("n, part = 1, []")
    shared.run(f"%%gpu_setup\n{setup}")
    shared.run(later)
    [notice] = shared.value("launch(lambda: (made, part), [{}]).wait().notices")
    assert told in notice and "%%gpu_setup" in notice


def test_a_shipping_error_names_the_remedy_and_the_cell(shared):
    shared.run("import threading\nlock = threading.Lock()")
    cell = shared.value("len(In) - 2")
    error = shared.fails("launch(lambda: lock.locked(), [{}])")
    assert f"%%gpu_setup at the top of cell In[{cell}]" in error
