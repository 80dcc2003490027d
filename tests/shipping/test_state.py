"""A job starts from the notebook's modules, paths, settings and variables, with a seed of its own."""

import pytest
from cells import compare


@pytest.mark.heavy
def test_local_modules_are_frozen_at_launch_and_fresh_for_the_next(notebook, shared_workspace):
    def write(version):
        for name in ("top", "inner", "package/part", "../editable/src/tool/core", "for_children"):
            shared_workspace.write(f"{name}.py", f"def version(): return {version}")

    write(1)
    shared_workspace.write("package/__init__.py", "from .part import version")
    shared_workspace.write("../editable/src/tool/__init__.py")
    notebook.run(f"""
        import importlib, importlib.util, multiprocessing
        sys.path.append({str(shared_workspace.root / "editable/src")!r})
        import top
        from package import version
        def in_child():
            import for_children
            return for_children.version()
        def work():
            gate()
            import inner
            core = importlib.import_module("tool" + ".core")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                child = pool.apply(in_child)
            return [top.version(), version(), inner.version(), core.version(), child]
        first = launch(work, [{{}}, {{}}])
    """)
    write("(")  # half saved
    notebook.run("open('go', 'w').close()")
    assert notebook.value("first.results()") == [[1] * 5] * 2
    write(2)
    assert notebook.value("in_job(work)") == [2] * 5


def test_autoreloaded_code_reaches_the_next_sweep(own_notebook, workspace):
    source = "class Net:\n    def size(self): return {0}\ndef size(): return {0}\n"
    workspace.write("nets.py", source.format(1))
    own_notebook.run("%load_ext autoreload\n%autoreload 2")
    own_notebook.run("import nets\nfrom nets import Net, size\nnet = Net()")
    own_notebook.run("work = lambda: (net.size(), size(), isinstance(net, nets.Net))")
    workspace.write("nets.py", source.format(22))
    own_notebook.run("import importlib; importlib.reload(nets)")
    assert own_notebook.value("in_job(work)") == (22, 22, True)


@pytest.mark.slow
def test_paths_mean_what_they_did_at_launch(notebook, shared_workspace):
    shared_workspace.write("project/data.txt", "relative")
    shared_workspace.write("project/lib/assets/beside.txt", "beside")
    shared_workspace.write("project/lib/assets/__init__.py", "HERE = __file__")
    notebook.run("""
        import importlib.resources, pathlib
        list_sweeps()  # the store stays where it was first used
        os.chdir("project")
        sys.path.insert(0, "lib")
        def work():
            import assets
            resource = importlib.resources.files("assets") / "beside.txt"
            paths = "data.txt", pathlib.Path(assets.HERE).with_name("beside.txt"), resource
            return [pathlib.Path(path).read_text() for path in paths]
        sweep = launch(work, [{}])
        os.chdir("..")
        sys.path.remove("lib")
    """)
    assert notebook.value("sweep.results()") == [["relative", "beside", "beside"]]


def test_settings_travel(notebook):
    notebook.run("""
        import logging, numpy
        errors, limit = numpy.seterr(divide="raise"), sys.getrecursionlimit()
        sys.setrecursionlimit(4321)
        logging.basicConfig(level=logging.INFO, format="%(levelname)s says %(message)s")
        def work():
            logging.info("hello")
            return numpy.geterr()["divide"], sys.getrecursionlimit()
        sweep = launch(work, [{}])
        numpy.seterr(**errors)
        sys.setrecursionlimit(limit)
        logging.basicConfig(level=logging.WARNING, handlers=[], force=True)
    """)
    assert notebook.value("sweep.results(), sweep[0].log.strip()") == (
        [("raise", 4321)],
        "INFO says hello",
    )


def test_so_does_the_start_method_which_a_job_may_still_set(kernel):
    kernel.run("""
        import multiprocessing
        multiprocessing.set_start_method("spawn")
        def work(method):
            method and multiprocessing.set_start_method(method)
            return multiprocessing.get_start_method()
    """)
    found = kernel.value("launch(work, grid(method=['', 'forkserver'])).results()")
    assert found == ["spawn", "forkserver"]


def test_so_do_those_of_pythons_older_modules(kernel):
    kernel.run("""
        import calendar, socket
        calendar.setfirstweekday(6)
        socket.setdefaulttimeout(77)
        sys.set_int_max_str_digits(9000)
        def work(): return calendar.firstweekday(), socket.getdefaulttimeout(), len(str(10**5000))
    """)
    assert kernel.value("launch(work, [{}]).results()") == [(6, 77, 5001)]


@pytest.mark.slow
def test_seeds_are_independent_recorded_and_reproducible(notebook):
    notebook.run("""
        from random import random
        def draw(**config):
            assert current_job().gpu_ids == [0] or current_job().attempt == 2
            first = random()
            import numpy  # first imported here, after the job was seeded
            return first, numpy.random.rand(), hash("decides the order of sets")
        configs = [{"a": 1}, {"a": 1}, {"seed": 7}]
        one = launch(draw, configs, base_seed=5)
        other = launch(draw, [{"a": 2}, {"a": 1}], base_seed=5, gpu_ids=1, retries=1)

        import numpy, random as module
        def expected(seed):
            return module.Random(seed).random(), numpy.random.RandomState(seed).rand()
        assert [each[:2] for each in one.results()] == [expected(job.seed) for job in one]
        assert other.results()[1] == one.results()[0]
    """)
    assert notebook.value("len({*one.results(), *other.results()}), one[2].seed") == (4, 7)


def test_bound_generators_are_the_jobs_own_and_captured_ones_are_copied(notebook):
    notebook.run("""
        import numpy
        from numpy.random import rand
        rng = numpy.random.default_rng(0)
        (a, b), (c, d) = launch(lambda: (rand(), rng.random()), [{}, {}]).results()
    """)
    assert notebook.value("a != c, b == d == rng.random()") == (True, True)


def test_the_kernels_own_variables_do_no_harm(notebook):
    notebook.run("""
        inherited = dict(RANK="3", WORLD_SIZE="4", MASTER_PORT="1", PL_GLOBAL_SEED="0", MINE="yes")
        os.environ.update(inherited)
        try:
            found = in_job(lambda: dict(os.environ))
        finally:
            for name in inherited:
                del os.environ[name]
    """)
    found = notebook.value("found")
    assert not {"RANK", "WORLD_SIZE", "PL_GLOBAL_SEED", "FORCE_COLOR", "CLICOLOR_FORCE"} & {*found}
    assert (found["MINE"], found["MPLBACKEND"]) == ("yes", "agg") and found["MASTER_PORT"] != "1"


def test_a_constant_changed_in_a_local_module_arrives(shared, shared_workspace):
    shared_workspace.write(
        "tuning.py",
        """
        LR: float = 0.01
        DEPTH = -1
        EPOCHS = 3
        UNREAD = 1
        SET_BY_JOB = 1
        calls = 0
        backend = None
        import json as backend
        def depth():
            global calls
            calls += 1
            return backend.dumps(DEPTH)
        """,
    )
    reply = shared.run("""
        import tuning
        class Unused:
            def __init__(self): self.LR = tuning.LR
        def work():
            tuning.SET_BY_JOB, _ = 2, Unused
            return tuning.LR, tuning.depth(), tuning.EPOCHS, tuning.SET_BY_JOB
        work()
        tuning.LR, tuning.DEPTH, tuning.UNREAD = 0.1, [4], 2
        sweep = launch(work, [{}])
    """)
    assert reply.stream("stderr") == ""
    assert shared.value("sweep.results()") == [(0.1, "[4]", 3, 2)]


def test_a_logger_that_a_cell_set_up_writes_to_the_log(notebook):
    notebook.run("""
        import logging
        log = logging.getLogger(f"experiment{PRELOAD}")
        log.setLevel(logging.INFO)
        log.addHandler(logging.StreamHandler(sys.stdout))
        log.handlers[0].setFormatter(logging.Formatter("said {message}", style="{"))
        sweep = launch(lambda: log.info("hello"), [{}]).wait()
    """)
    assert notebook.value("sweep[0].log") == "said hello\n"


@pytest.mark.slow
def test_computed_names_loop_variables_views_and_odd_modules(notebook, shared_workspace):
    text = """
        import argparse, threading, numpy
        class Hostile:
            def __getattr__(self, name):
                raise ImportError(name)
        sys.modules["hostile"] = Hostile()
        act_relu = lambda x: max(x, 0)
        table = numpy.zeros((3, 2))
        row, args = table[1], argparse.Namespace(lr=1)
        options = vars(args)
        def work():
            kind, row[0], options["lr"] = "relu", 5, 2
            return globals()[f"act_{kind}"](-1), float(table.sum()), args.lr
    """
    compare(notebook, shared_workspace, text, [(0, 5.0, 2)])
    notebook.run("del sys.modules['hostile']\nitem = threading.Lock()")
    notebook.run("%%gpu_sweep n=[2]\nfor item in range(n):\n    last = -item\nitem, last")
    assert notebook.value("sweep.results()") == [(1, -1)]
