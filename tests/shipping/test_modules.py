"""A job's modules are as the notebook left them, and their objects are the ones that it names."""

import random

import pytest
import random_changes
from cells import compare, play, swept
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


TRACKER = """
import importlib.util, sys
def patch():
    model = sys.modules["KIT"].Model
    loss = model.loss
    model.loss = lambda self: loss(self) + 10
class Hook:
    def find_spec(self, name, *_):
        if name == "KIT":
            sys.meta_path.remove(self)
            __import__(name), patch()
            self.done = sys.modules.pop(name)
            return importlib.util.spec_from_loader(name, self)
    def create_module(self, spec): return self.done
    def exec_module(self, module): pass
def autolog():
    patch() if "KIT" in sys.modules else sys.meta_path.insert(0, Hook())
"""


@pytest.mark.parametrize("kit", ["installed"], indirect=True)
@pytest.mark.parametrize(
    "cells", ["import KIT\n---\nKITS.autolog()", "KITS.autolog()\n---\nimport KIT"]
)
def test_a_library_that_patches_another_does_so_in_the_job(notebook, shared_workspace, kit, cells):
    shared_workspace.write(f"../site-packages/{kit}S.py", TRACKER.replace("KIT", kit))
    text = f"import KITS\n---\n{cells}\n---\nwork = lambda: KIT.Model().loss()"
    compare(notebook, shared_workspace, text.replace("KIT", kit), [11])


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
@pytest.mark.slow
def test_changes_made_before_we_were_imported_arrive_too(workspace, compiled):
    kernel = workspace.kernel(prelude="import os", PYTHONDONTWRITEBYTECODE=compiled)
    workspace.write("kit.py", KIT)
    play(kernel, workspace, EDITS.replace("KIT", "kit"))
    compare(kernel, workspace, PRELUDE, [EDITED])
    workspace.write("kit.py", KIT.replace('"depth": 2', '"depth": 8'))
    assert kernel.value("launch(lambda: (work(), opts['depth']), [{}]).results()") == [(EDITED, 8)]


@pytest.mark.slow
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
@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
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
def test_a_change_that_cannot_be_sent_is_made_again(shared, shared_workspace, kit):
    text = f"""
        import {kit} as kit, sqlite3
        ---
        kit.db = sqlite3.connect(":memory:")
        kit.configure(5)
        work = lambda: (kit.db.execute("select 2").fetchone(), kit.RATE)
    """
    compare(shared, shared_workspace, text, [((2,), 5)])
    assert "kit.db = sqlite3" in shared.value("sweep.source")


def test_a_script_is_told_of_a_change_that_cannot_be_sent(workspace):
    workspace.write("kit.py", KIT)
    lines = "import kit", "from jupyter_gpujobs import launch", "kit.log = open('log', 'w')"
    done = workspace.script("\n".join([*lines, "launch(kit.fit, [{}])"]), check=False)
    assert "ShippingError: kit.log was changed" in done.stderr and "TextIOWrapper" in done.stderr


def test_a_change_that_no_longer_fits_the_file_fails_the_job(shared, shared_workspace, kit):
    shared.run(f"import {kit} as kit\nkit.Settings.rate = 5")
    shared_workspace.write(f"{kit}.py", KIT.replace("class Settings", "class Renamed"))
    error = shared.fails("launch(kit.fit, [{}]).results()")
    assert f"{kit}.Settings.rate" in error and "reload it" in error


LIBRARY = """
import threading
LEVEL, STEPS, COUNT, _runs, _pool, _is_started = 1, [], 0, [], None, False
def set_level(level):
    global LEVEL
    old, LEVEL = LEVEL, level
    return old
def change(level): return set_level(level)
def scaled(x): return x * LEVEL
def start_run(): _runs.append("run")
def compute():
    global _pool, _is_started
    if not _is_started:
        _pool, _is_started = threading.Lock(), True
    with _pool:
        return [LEVEL]
"""
RUN_ALL = {
    "what a trial did stays behind": (
        "lib.STEPS.append(0)\n---\n#t\nn = 9; lib.start_run(); lib.STEPS.append(n); lib.set_level(n)"
        "\n---\n#t\n%%gpu_sweep n=[2]\nlib.STEPS.append(n)\nlib.STEPS, lib._runs, lib.LEVEL",
        [([0, 2], [], 1)],
    ),
    "a cell that was run twice": (
        "#a\nlib.set_level(5); lib.STEPS.append(1); lib.COUNT += 1\n---\n" * 2
        + "#s\n%%gpu_sweep n=[2]\nlib.scaled(n), lib.STEPS, lib.COUNT",
        [(10, [1], 1)],
    ),
    "an edited cell that sets what its first version did": (
        "#a\nlib.set_level(5)\n---\n#a\nlevel = 5\nlib.set_level(level)\n---\n"
        "#s\n%%gpu_sweep n=[2]\nlib.scaled(n)",
        [10],
    ),
    "a statement that runs again sees the setting of its time": (
        "n = 1\nlib.set_level(3)\nfirst = lib.scaled(n)\nlib.set_level(4)\n---\n"
        "%%gpu_sweep n=[2]\nfirst, lib.scaled(n)",
        [(6, 8)],
    ),
    "an axis reaches a setting": (
        "n = 1\nlib.STEPS.append(0)\nlib.STEPS.append(n)\nlib.STEPS.append(5)\nlib.set_level(n)\n---\n"
        "%%gpu_sweep n=[2]\nlib.STEPS, lib.LEVEL",
        [([0, 2, 5], 2)],
    ),
    "an axis reaches a call whose result is kept": (
        "n = 1\nold = lib.change(n * 10)\n---\n%%gpu_sweep n=[2]\nlib.LEVEL",
        [20],
    ),
    "a value that was put there, and that a trial changed": (
        "lib.STEPS = [0]\n---\n#t\nlib.STEPS.append(9)\n---\n"
        "#t\n%%gpu_sweep n=[2]\nlib.STEPS.append(n)\nlib.STEPS",
        [[0, 2]],
    ),
    "what use started is each job's own": (
        "data = lib.compute()\n---\n%%gpu_sweep n=[2]\nlib._is_started, lib.compute() * n",
        [(False, [1, 1])],
    ),
    "a setting in compiled code": (
        "import csv\ncsv.field_size_limit(77);\n---\n%%gpu_sweep n=[2]\ncsv.field_size_limit() + n",
        [79],
    ),
}


@pytest.mark.parametrize("kit", ["installed"], indirect=True)
@pytest.mark.parametrize("case", RUN_ALL)
def test_a_library_is_as_run_all_would_leave_it(shared, shared_workspace, kit, case):
    shared_workspace.write(f"../site-packages/{kit}.py", LIBRARY)
    text, expected = RUN_ALL[case]
    assert swept(shared, shared_workspace, f"import {kit} as lib\n---\n{text}") == expected


@pytest.mark.parametrize("kit", ["installed"], indirect=True)
@pytest.mark.slow
def test_what_a_trial_call_left_in_a_library_is_not_sent_or_compared(shared, shared_workspace, kit):
    shared_workspace.write(f"../site-packages/{kit}.py", LIBRARY)
    shared.run(f"""
        import {kit} as lib
        def work():
            lib.start_run()
            return len(lib._runs), lib.compute()
        run = lambda *more: launch(work, [{{}}, *more], name="x").results()
    """)
    shared.run("run();")
    shared.run("work();")
    assert shared.value("run({})") == [(1, [1])] * 2


def test_an_import_has_the_variables_and_the_random_numbers_of_its_time(
    notebook, shared_workspace, kit
):
    text = f"""
        # {kit}.py
        import os, random
        MODE, DRAWN = os.environ.get("{kit}", "a"), random.random()
        ---
        import random
        random.seed(1)
        import {kit} as kit
        os.environ["{kit}"] = "b"
        work = lambda: (kit.MODE, kit.DRAWN, os.environ["{kit}"])
    """
    compare(notebook, shared_workspace, text, [("a", random.Random(1).random(), "b")])


@pytest.mark.parametrize("reuse", [False, True])
def test_a_later_import_changes_what_a_cell_did(notebook, shared_workspace, kit, reuse):
    text = f"""
        # later_{kit}.py
        import {kit}
        {kit}.RATE = 9
        {kit}.steps.append("scale")
        ---
        import {kit} as kit
        kit.RATE = 5; kit.steps.append("crop")
        import later_{kit}
        sweep = launch(lambda: (kit.RATE, kit.steps), [{{}}] * 2, {reuse=})
    """
    play(notebook, shared_workspace, text)
    assert notebook.value("sweep.results()") == [(9, ["load", "crop", "scale"])] * 2


def test_a_local_modules_weak_set_has_its_members_and_keeps_none_alive(kernel, workspace):
    workspace.write(
        "pool.py",
        """
        import weakref
        live = weakref.WeakSet()
        class Worker:
            def __init__(self): live.add(self)
        """,
    )
    kernel.run("import pool\nfirst, second = pool.Worker(), pool.Worker()")
    launched = "launch(lambda: (len(pool.live), first in pool.live), [{}]).results()"
    assert kernel.value(launched) == [(2, True)]
    kernel.run("del first, second")
    assert kernel.value("len(pool.live)") == 0


def test_weak_containers_have_their_living_members_and_keep_none_alive(kernel, workspace):
    text = """
        # pool.py
        import weakref
        by_name, notes = weakref.WeakValueDictionary(), weakref.WeakKeyDictionary()
        class Worker:
            def __init__(self, name):
                self.seen, by_name[name], notes[self] = [], self, [name]
        ---
        import pool, weakref
        lr = 0
        a, b, c = pool.Worker("a"), pool.Worker("b"), pool.Worker("c")
        own = weakref.WeakSet([a, b, c])
        ---
        del b
        ---
        #body
        pool.by_name["a"].seen.append(lr)
        ---
        #body
        %%gpu_sweep lr=[1]
        pool.by_name["a"].seen.append(lr)
        sorted(pool.by_name), sorted(pool.notes.values()), pool.by_name["a"].seen, len(own)
    """
    assert swept(kernel, workspace, text) == [(["a", "c"], [["a"], ["c"]], [1], 2)]
    assert kernel.value("sorted(pool.by_name), len(pool.notes)") == (["a", "c"], 2)


def test_a_weak_set_has_members_that_the_job_does_not_name(notebook):
    notebook.run("import weakref\nclass Part: pass\nlive = weakref.WeakSet([one := Part()])")
    assert notebook.value("in_job(lambda: len(live))") == 1


def test_what_has_left_a_module_is_freed(shared, kit):
    shared.run(f"""
        import gc, weakref, {kit} as kit
        class Big: pass
        alive = weakref.WeakSet()
        def big(): return alive.add(made := Big()) or made
    """)
    puts = ["kit.steps.append(big())"] * 2 + ["kit.opts['a'] = {}", "kit.opts['a']['b'] = big()"]
    for line in [*puts, "kit.steps.clear()", "del kit.opts['a']"]:
        shared.run(line)
    assert shared.value("gc.collect() and 0, len(alive)") == (0, 0)
    assert shared.value("launch(lambda: (kit.steps, 'a' in kit.opts), [{}]).results()") == [
        ([], False)
    ]


@pytest.mark.heavy
def test_a_library_that_was_used_before_we_were_loaded_works(workspace):
    kernel = workspace.kernel(prelude="import pandas\nframe = pandas.DataFrame({'a': [1, 2]})")
    kernel.run("pandas.set_option('display.max_rows', 7)")
    kernel.run(PRELUDE)
    kernel.run("%%gpu_sweep n=[2]\nint(frame.a.sum()) * n, pandas.options.display.max_rows")
    assert kernel.value("sweep.results()") == [(6, 7)]


def check_random_changes(kernel, workspace, seeds, options=""):
    site = str(workspace.root / "site-packages")
    kernel.run(f"sys.path[:] = dict.fromkeys([*sys.path, {site!r}])")
    for seed in seeds:
        name = f"random{seed}"
        folder = "../site-packages/" * (seed % 2)
        workspace.write(f"{folder}{name}.py", random_changes.MODULE)
        kernel.run("__import__('importlib').invalidate_caches()")
        for cell in (cells := random_changes.generate(seed, name)):
            kernel.run(cell)
        found, direct = kernel.value(f"launch(work, [{{}}] * 2, {options}).results(), work()")
        assert found == [direct] * 2, "\n---\n".join(cells)


@pytest.mark.slow
def test_random_changes_arrive(shared, shared_workspace):
    check_random_changes(shared, shared_workspace, range(8))


@pytest.mark.heavy
@pytest.mark.parametrize("reuse", [False, True])
def test_more_random_changes_arrive(kernel, workspace, reuse):
    check_random_changes(kernel, workspace, range(100 + 50 * reuse, 130 + 50 * reuse), f"{reuse=}")


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(8))
def test_random_changes_arrive_from_a_script_that_imports_us_first_or_last(workspace, seed):
    workspace.write(f"{'../site-packages/' * (seed % 2)}kit.py", random_changes.MODULE)
    lines = random_changes.generate(seed, "kit")
    lines.insert(len(lines) * (seed // 2 % 2), "from jupyter_gpujobs import launch")
    lines.append("print(launch(work, [{}]).results()[0]); print(work())")
    path = f"{workspace.root / 'site-packages'}:{workspace.env['PYTHONPATH']}"
    found, direct = workspace.script("\n".join(lines), PYTHONPATH=path).stdout.splitlines()
    assert found == direct, "\n".join(lines)


def test_only_a_module_that_earlier_code_used_is_imported_afresh(workspace):
    workspace.write("counted.py", "open('imports', 'a').write('x')")
    kernel = workspace.kernel(prelude="import json, counted\ntext = json.dumps(1)")
    kernel.run("from jupyter_gpujobs import launch\nlaunch(lambda: 1, [{}]).wait()")
    assert (workspace.folder / "imports").read_text() == "x"
