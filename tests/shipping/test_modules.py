"""A job's modules are as the notebook left them, and their objects are the ones that it names."""

import pytest
from cells import compare, play
from harness import PRELUDE

KIT = """
import argparse, functools, threading
opts = {"rate": 1, "depth": 2, "optim": {"decay": 0}}
args = argparse.Namespace(lr=0.1)
steps = ["load"]
RATE = 1
AUTO = object()
lock = threading.Lock()
table = bytearray(b"a")
class Settings:
    rate = 1
class Model:
    def loss(self):
        return 1
def fit():
    return opts["rate"] * 10
def configure(rate):
    global RATE
    RATE = rate
def set_decay(decay):
    opts["optim"]["decay"] = decay
@functools.singledispatch
def show(value):
    return "plain"
def state():
    return [opts["rate"], args.lr, Settings.rate, RATE, opts["optim"]["decay"], steps]
"""
EDITS = """
    from KIT import opts, Settings
    import KIT
    opts.update(rate=5)
    KIT.args.lr = 0.5
    Settings.rate = 5
    KIT.configure(5)
    KIT.set_decay(3)
    KIT.steps.append("crop")
    def work():
        return KIT.state()
"""
EDITED = [5, 0.5, 5, 5, 3, ["load", "crop"]]
CASES = {
    "an imported object is the module's": (
        """
        from KIT import opts, fit, AUTO, lock, table
        import KIT
        optim, held = opts["optim"], [KIT.args]
        def work():
            opts["rate"], optim["decay"], held[0].lr, table[0] = 2, 4, 7, 66
            return fit(), KIT.state()[1::3], AUTO is KIT.AUTO, lock is KIT.lock, bytes(KIT.table)
        """,
        (20, [7, 4], True, True, b"B"),
    ),
    "a patch": (
        """
        import functools, KIT
        from KIT import Model
        calls, original = [], KIT.fit
        def better(self):
            calls.append(1)
            return 2
        Model.loss = better
        @functools.wraps(original)
        def fit():
            return original() + 1
        KIT.fit = fit
        def add_to(cls):
            return lambda function: setattr(cls, function.__name__, function)
        @add_to(Model)
        def extra(self):
            return 3
        def work():
            return Model().loss(), calls, KIT.fit(), original(), Model().extra()
        """,
        (2, [1], 11, 10, 3),
    ),
    "a registration": (
        """
        import copyreg, pickle, KIT
        class Point: pass
        copyreg.pickle(Point, lambda point: (int, ("7",)))
        @KIT.show.register
        def _(value: int):
            return "a number"
        def work():
            return KIT.show(1), KIT.show("a"), pickle.loads(pickle.dumps(Point()))
        """,
        ("a number", "plain", 7),
    ),
    "an assignment in a magic, a function or a loop": (
        """
        import KIT
        ---
        %%capture
        KIT.RATE = 4
        ---
        def tune():
            KIT.opts["optim"]["decay"] = 9
        tune()
        for name, value in {"rate": 6}.items():
            setattr(KIT.Settings, name, value)
        del KIT.opts["depth"]
        def work():
            return KIT.state()[2:5], "depth" in KIT.opts
        """,
        ([6, 4, 9], False),
    ),
}


@pytest.fixture
def kit(request, notebook, shared_workspace):
    """A module of this test's own: local, or installed if the test's parameter says so."""
    name = f"kit{abs(hash(request.node.nodeid))}"
    folder = "../site-packages/" if getattr(request, "param", "") == "installed" else ""
    shared_workspace.write(f"{folder}{name}.py", KIT)
    site = str(shared_workspace.root / "site-packages")
    notebook.run(f"sys.path[:] = dict.fromkeys([*sys.path, {site!r}])")
    notebook.run("sys.path_importer_cache.clear()")
    return name


@pytest.mark.parametrize("kit", ["local", "installed"], indirect=True)
@pytest.mark.parametrize("case", CASES)
def test_a_job_gives_what_the_cell_gives(notebook, shared_workspace, kit, case):
    text, expected = CASES[case]
    compare(notebook, shared_workspace, text.replace("KIT", kit), [expected])


def test_changes_arrive_and_the_file_wins_for_the_rest(notebook, shared_workspace, kit):
    compare(notebook, shared_workspace, EDITS.replace("KIT", kit), [EDITED])
    notebook.run("running = launch(lambda: gate() or opts['depth'], [{}], gpu_ids=1)")
    edited = KIT.replace('"depth": 2', '"depth": 8').replace('"rate": 1', '"rate": 7')
    # Python's own reload would miss an edit of the same size, made in the same second.
    shared_workspace.write(f"{kit}.py", f"{edited}\n")
    assert notebook.value("in_job(lambda: (work(), opts['depth']))") == (EDITED, 8)
    shared_workspace.write("go")
    assert notebook.value("running.results()") == [2]
    notebook.run(f"import importlib; importlib.reload({kit})")
    assert notebook.value("in_job(work)") == notebook.value("work()") == [7, 0.1, 1, 1, 0, ["load"]]


@pytest.mark.parametrize("compiled", ["", "1"], ids=["with a pyc", "without"])
def test_changes_made_before_we_were_imported_arrive_too(workspace, compiled):
    kernel = workspace.kernel(prelude="import os", PYTHONDONTWRITEBYTECODE=compiled)
    workspace.write("kit.py", KIT)
    play(kernel, workspace, EDITS.replace("KIT", "kit"))
    compare(kernel, workspace, PRELUDE, [EDITED])
    workspace.write("kit.py", KIT.replace('"depth": 2', '"depth": 8'))
    assert kernel.value("launch(lambda: (work(), opts['depth']), [{}]).results()") == [(EDITED, 8)]


def test_a_script_changes_modules_too(workspace):
    workspace.write("kit.py", KIT)
    ending = "    from jupyter_gpujobs import launch\n    print(launch(work, [{}]).results())"
    done = workspace.script(EDITS.replace("KIT", "kit") + ending)
    assert (done.stdout, done.stderr) == (f"{[EDITED]}\n", "")


def test_a_value_computed_from_a_changed_one_keeps_the_notebooks_order(
    notebook, shared_workspace, kit
):
    text = f"""
        # early_{kit}.py
        from {kit} import RATE
        ---
        # late_{kit}.py
        import {kit}
        DOUBLE = 2 * {kit}.RATE
        def rate(value={kit}.RATE):
            return value
        ---
        import {kit}, early_{kit} as early
        {kit}.RATE = 5
        import late_{kit} as late
        def work():
            return early.RATE, late.DOUBLE, late.rate()
    """
    compare(notebook, shared_workspace, text, [(1, 10, 5)])


@pytest.mark.parametrize("kit", ["local", "installed"], indirect=True)
def test_an_import_for_its_effect_is_made_once_and_no_other_is(
    notebook, shared_workspace, kit, request
):
    folder = "../site-packages/" if request.node.callspec.params["kit"] == "installed" else ""
    text = f"""
        # {folder}extras_{kit}.py
        import {kit}
        {kit}.steps.append("flip")
        ---
        # {folder}heavy_{kit}.py
        import {kit}
        SIZE = len({kit}.steps)
        ---
        import {kit}, extras_{kit}, heavy_{kit}
        def work():
            return {kit}.steps
    """
    compare(notebook, shared_workspace, text, [["load", "flip"]])
    assert notebook.value(f"in_job(lambda: (work(), 'heavy_{kit}' in sys.modules))[1]") is False
    if not folder:
        shared_workspace.write(f"extras_{kit}.py", f"import {kit}\n{kit}.steps.append('turn')")
        assert notebook.value("in_job(work)") == ["load", "turn"]


def test_a_cell_finds_the_submodules_that_the_notebook_imported(shared):
    shared.run("import xml.dom.minidom")
    shared.run("%%gpu_sweep n=[1]\nxml.dom.minidom.parseString(f'<a{n}/>').firstChild.tagName")
    assert shared.value("sweep.results()") == ["a1"]


@pytest.mark.parametrize("kit", ["installed"], indirect=True)
def test_a_change_to_a_library_that_only_another_imports(notebook, shared_workspace, kit):
    text = f"""
        # ../site-packages/outer_{kit}.py
        def rate():
            import {kit}
            return {kit}.RATE, {kit}.Model().loss()
        ---
        import {kit}, outer_{kit} as outer
        {kit}.RATE, SCALE = 5, 3
        {kit}.Model.loss = lambda self: SCALE
        def work():
            return outer.rate()
    """
    compare(notebook, shared_workspace, text, [(5, 3)])
    assert notebook.value(f"in_job(lambda: '{kit}' in sys.modules)") is False


def test_module_objects_in_configs_results_and_spawned_children(notebook, shared_workspace, kit):
    notebook.run(EDITS.replace("KIT", kit))
    notebook.run(f"""
        import multiprocessing
        MINE = object()
        def job(given, marker):
            given["rate"] = 6
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(work), marker is {kit}.AUTO, marker, MINE
        config = dict(given=opts, marker={kit}.AUTO)
        sweep = launch(job, [config])
        sweep.add([config])
    """)
    checks = f"[(r[0], r[1], r[2] is {kit}.AUTO, r[3] is MINE) for r in sweep.results()]"
    assert notebook.value(checks) == [([6, *EDITED[1:]], True, True, True)] * 2


def test_a_resume_compares_changes_to_modules(shared, shared_workspace, kit):
    shared.run(f"import {kit} as kit\nagain = lambda: launch(kit.fit, [{{}}], name='x').wait()")
    shared.run("again(); again()")
    shared.run("kit.opts['rate'] = 2")
    assert f"has changed: {kit}.opts['rate']." in shared.fails("again()")
    shared.run("kit.opts['rate'] = 1\nkit.Model.loss = lambda self: 2")
    assert f"{kit}.Model.loss" in shared.fails("again()")


@pytest.mark.parametrize("kit", ["local", "installed"], indirect=True)
def test_a_change_that_cannot_travel_gets_a_notice(shared, kit):
    shared.run(f"import {kit} as kit, sqlite3")
    shared.run("kit.db = sqlite3.connect(':memory:')")
    cell = shared.value("len(In) - 2")
    [notice] = shared.value("launch(kit.fit, [{}]).wait().notices")
    assert f"{kit}.db" in notice and "sqlite3.Connection" in notice
    assert f"%%gpu_setup at the top of cell In[{cell}]" in notice


@pytest.mark.parametrize("kit", ["installed"], indirect=True)
def test_a_call_that_sets_a_library_up_gets_a_notice(shared, kit):
    for _ in range(2):  # the alias is this test's own, since the kernel's history is not
        shared.run(f"import {kit} as {kit}_alias\n{kit}_alias.configure(5)")
    cell = shared.value("len(In) - 2")
    [notice] = shared.value(f"launch({kit}_alias.fit, [{{}}]).wait().notices")
    assert f"{kit}_alias.configure()" in notice
    assert f"%%gpu_setup at the top of cell In[{cell}]" in notice
    assert shared.value("launch(int, [{}]).wait().notices") == []


def test_a_change_that_no_longer_fits_the_file_gets_a_notice_from_the_job(
    shared, shared_workspace, kit
):
    shared.run(f"import {kit} as kit\nkit.Settings.rate = 5")
    shared_workspace.write(f"{kit}.py", KIT.replace("class Settings", "class Renamed"))
    told = shared.run("sweep = launch(kit.fit, [{}]).wait()").stream("stderr")
    assert f"{kit}.Settings.rate" in told
    assert f"{kit}.Settings.rate" in shared.value("attach(sweep.name).notices")[0]
