"""How a job ends, and what comes back from it."""

import pytest


def test_loading_a_result_never_rewrites_a_notebook_class(notebook):
    notebook.run("""
        import enum
        scale = 2
        class Kind(enum.Enum):
            A = 1
        class Model:
            made = 0
            def size(self):
                return scale
        def work():
            Model.made += 1
            class Local(Model):
                pass
            return Model(), Kind.A, Local(), lambda: scale
        sweep = launch(work, [{}]).wait()
        scale, Model.made = 3, 50
        before, names = dict(vars(Model)), {*globals(), "before", "names", "__warningregistry__"}
        model, kind, local, function = sweep[0].result()
        assert type(model) is Model and kind is Kind.A and isinstance(local, Model)
        assert all(vars(Model)[name] is value for name, value in before.items())
        assert {*globals()} - names == {"model", "kind", "local", "function"}
    """)
    assert notebook.value("model.size(), Model.made, scale, function()") == (3, 50, 3, 2)


def test_a_returned_function_brings_the_jobs_globals_and_a_class_leaves_its_data(notebook):
    notebook.run("""
        weights, data = [0], list(range(200_000))
        def first(): return weights[0]
        def size(): return len(data)
        class Model:
            def rows(self): return size(), len(data)
        def work():
            weights[0] = 5
            return Model(), lambda: first()
        job = launch(work, [{}])[0]
        model, predict = job.result()
    """)
    assert notebook.value("predict(), first(), model.rows()") == (5, 0, (200_000, 200_000))
    assert notebook.value("(job.path.parent / 'result').stat().st_size") < 10_000


def test_a_returned_objects_methods_read_its_jobs_globals(shared):
    shared.run("""
        import copy, dataclasses, pickle, threading, numpy
        temperature, shift, scale, lock = 1, 0, 1, threading.Lock()
        settings, stats, data = {"shift": shift}, {"mean": 0}, numpy.zeros(100_000)
        class CFG:
            bias = 0
        def centre(x): return x - stats["mean"]
        class Cooler:
            def cool(self, x): return x / temperature
        cooler = Cooler()
        class Base:
            def predict(self, x): return centre(x) / temperature
            def cooled(self, x): return cooler.cool(x)
        class Model(Base):
            def predict(self, x):
                with lock: return super(Model, self).predict(x) + settings["shift"] + CFG.bias
            @property
            def first(self): return float(data[0])
        @dataclasses.dataclass(frozen=True)
        class Careful:
            temperature: int
            def predict(self, x): return x / self.temperature * scale
    """)
    shared.run("""
        %%gpu_sweep temperature=[2, 4] shift=[100] CFG.bias=[1000]
        stats["mean"] = 2
        data[0] = temperature
        model = Model()
        model, Careful(temperature)
    """)
    assert shared.run("(one, careful), (two, _) = sweep.results()").stream("stderr") == ""
    assert shared.value("one.predict(10), two.predict(10), Model().predict(10)") == (1104, 1102, 10)
    assert shared.value("two.cooled(8), Model().cooled(8)") == (2, 8)
    assert shared.value("one.first, two.first, Model().first") == (2, 4, 0)
    assert shared.value("isinstance(one, Model), careful == Careful(2)") == (True, True)
    assert shared.value("copy.deepcopy(two).predict(10)") == 1102
    assert shared.value("sweep[1].variables['model'].predict(10)") == 1102
    assert shared.value("type(pickle.loads(pickle.dumps(one))) is Model")


UNBOUND = {
    "equality by class": "@dataclasses.dataclass\nclass Model:\n    def f(self): return rate",
    "a class that a method makes": "class Part:\n    def __init__(self): self.rate = rate\n"
    "class Model:\n    def f(self): return Part().rate",
    "a class that has no object": "class Model:\n    class Part:\n        def f(self): return rate",
}


@pytest.mark.parametrize("classes", UNBOUND.values(), ids=UNBOUND)
def test_where_a_subclass_would_not_do_there_is_a_notice(shared, classes):
    shared.run(f"import dataclasses\nrate = 1\n{classes}")
    shared.run("%%gpu_sweep rate=[2]\nModel()")
    assert "read rate. In this" in shared.run("model = sweep[0].result()").stream("stderr")
    assert shared.value("type(model) is Model")


def test_a_subclass_leaves_an_abstract_class_as_it_was(shared):
    shared.run("""
        import abc
        rate = 1
        limit = 0
        def logged(method): return lambda self: method(self)
        class Agent(abc.ABC):
            @logged
            def act(self): return rate
            def wait(self, steps=rate): return steps
            def most(self): return limit
        class Other(Agent): pass
    """)
    shared.run("%%gpu_sweep rate=[2]\nAgent()")
    shared.run("agent = sweep[0].result()")
    assert shared.value("agent.act(), agent.wait()") == (2, 2)
    assert shared.run("limit = 7\nprint(agent.most())").stream("stdout") == "7\n"
    checks = "isinstance(Other(), type(agent)), isinstance(Other(), Agent), isinstance(1, Agent)"
    assert shared.value(checks) == (True, True, False)


def test_a_returned_objects_methods_read_what_a_function_changed_in_place(notebook):
    notebook.run("""
        stats = {"mean": 0}
        class Model:
            def predict(self, x): return x - stats["mean"]
        def work(mean):
            stats["mean"] = mean
            return Model()
        models = launch(work, grid(mean=[0, 3])).results()
    """)
    assert notebook.value("[(m.predict(5), type(m) is Model) for m in models]") == [
        (5, True),
        (2, False),
    ]
    notebook.run("import pickle\ndef later(model): return pickle.dumps(model) and model.predict(5)")
    assert notebook.value("in_job(later, model=models[1])") == 2


@pytest.mark.heavy
def test_a_returned_network_reads_its_jobs_globals_when_it_is_compiled(kernel):
    kernel.run("""
        import torch
        temperature = 1
        class Block(torch.nn.Module):
            def forward(self, x): return x / temperature
        class Net(torch.nn.Module):
            def __init__(self):
                super(Net, self).__init__()
                self.block = Block()
            def forward(self, x): return self.block(x)
    """)
    kernel.run("%%gpu_sweep temperature=[4]\nNet()")
    kernel.run("net = sweep[0].result(); torch.save(net, 'net.pt')")
    assert kernel.value("torch.compile(net, backend='eager')(torch.ones(1)).item()") == 0.25
    assert kernel.value("type(torch.load('net.pt', weights_only=False).block) is Block")


@pytest.mark.slow
def test_a_result_comes_back_as_the_class_that_a_restarted_kernel_defines(workspace):
    cell = "import dataclasses\n@dataclasses.dataclass\nclass Score:\n    value: int"
    first = workspace.kernel()
    first.run(cell + "\nlaunch(lambda: Score(1), [{}], name='kept').wait()")
    second = workspace.kernel()
    assert second.value("attach('kept').results()[0].value, 'Score' in globals()") == (1, False)
    second.run(cell)
    assert second.value("attach('kept').results() == [Score(1)]")


def test_an_odd_result_or_exception_fails_that_job_only(notebook):
    notebook.run("""
        import threading
        class NeedsTwo(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")
        class Mute(Exception):
            def __str__(self):
                raise ValueError
        class Unloadable:
            def __reduce__(self):
                return int, ("not a number",)
        def work(how):
            if how == "result": return {"fine": 1, "locks": [threading.Lock()]}
            if how == "arguments": raise NeedsTwo(1, 2)
            if how == "holds": raise ValueError("holds a lock", threading.Lock())
            if how == "mute": raise Mute
            if how == "load": return Unloadable()
            if how == "exit": sys.exit(1)
            return how
        hows = ["result", "arguments", "holds", "mute", "load", "exit", "fine"]
        sweep = launch(work, grid(how=hows))
        texts = [str(each) for each in sweep.results(errors="return")]
    """)
    result, arguments, holds, mute, load, exited, fine = notebook.value("texts")
    assert "result['locks'][0]: _thread.lock" in result and "Return plain data" in result
    assert "raise NeedsTwo(1, 2)" in arguments and "NeedsTwo: 1 and 2" in arguments
    assert 'raise ValueError("holds a lock"' in holds and "raise Mute" in mute
    assert "but cannot be loaded" in load and "without returning a result" in exited
    assert fine == "fine"
    assert notebook.value("statuses(sweep)") == [*["failed"] * 6, "done"]


def test_a_traceback_shows_the_users_lines_and_variables_only(notebook):
    notebook.run("""
        import json, numpy
        def parse(text):
            batch, many = numpy.zeros((2, 3), "float32"), list(range(10_000))
            return json.loads(text)
    """)
    notebook.run("""
        async def work():
            try:
                parse("{")
            except ValueError as error:
                raise ExceptionGroup("all", [error]) if sys.version_info >= (3, 11) else error
        direct, grouped = launch(lambda: parse("{"), [{}]), launch(work, [{}])
    """)
    text = notebook.value("direct.wait()[0].traceback")
    assert text.splitlines()[1].startswith("  Cell In[") and "<lambda>" in text.splitlines()[1]
    assert "line 4, in parse\n    return json.loads(text)" in text
    assert "Variables in parse:\n  text = '{'" in text
    assert "batch = ndarray(shape=(2, 3), dtype=float32" in text and len(text) < 2500
    other = notebook.value("grouped.wait()[0].traceback")
    assert "return json.loads(text)" in other
    assert "jupyter_gpujobs" not in text + other and "asyncio" not in other


def test_a_job_exits_as_python_does(notebook):
    notebook.run("""
        import atexit, gzip, signal, tempfile, threading
        def work(fail):
            global table, packed, scratch
            folder = current_job().path
            signal.signal(signal.SIGINT, print)  # only the main thread may
            table, packed = open(folder / "table", "w"), gzip.open(folder / "packed", "wt")
            table.write("row")
            packed.write("packed")
            scratch = tempfile.TemporaryDirectory(dir=folder)
            def late():
                threading.main_thread().join()
                table.write(" thread")
            threading.Thread(target=late).start()
            threading.Thread(target=time.sleep, args=[600], daemon=True).start()
            atexit.register(lambda: table.write(" hook"))
            assert not fail
        sweep = launch(work, grid(fail=[False, True])).wait()
        for job in sweep:
            assert sorted(os.listdir(job.path)) == ["packed", "table"]
            assert (job.path / "table").read_text() == "row thread hook"
            assert gzip.decompress((job.path / "packed").read_bytes()) == b"packed"
    """)
    assert notebook.value("statuses(sweep)") == ["done", "failed"]


def test_a_cancelled_job_unwinds_and_never_looks_done(notebook):
    notebook.run("""
        import signal
        def work(handler):
            if handler:
                signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            try:
                print("waiting")
                gate()
            finally:
                print("saved")
        sweep = launch(work, grid(handler=[False, True]), jobs_per_gpu=2)
        until(lambda: all(job.log for job in sweep))
        sweep.cancel()
    """)
    assert notebook.value("statuses(sweep.wait())") == ["cancelled"] * 2
    assert notebook.value("['saved' in job.log for job in sweep]") == [True, True]


def test_asking_for_the_keyboard_fails_clearly(notebook):
    notebook.run("""
        import getpass, pdb
        def work(how):
            if how == "input": input("name?")
            if how == "breakpoint": breakpoint()
            if how == "pdb": pdb.set_trace()
            if how == "getpass": getpass.getpass()
            return how
        sweep = launch(work, grid(how=["input", "breakpoint", "pdb", "getpass"])).wait()
    """)
    assert all("no keyboard" in reason for reason in notebook.value("[j.reason for j in sweep]"))


def test_an_async_function_runs_to_completion(notebook):
    notebook.run("""
        import asyncio
        async def work(x):
            return sum(await asyncio.gather(asyncio.sleep(0, x), asyncio.sleep(0, 1)))
    """)
    assert notebook.value("in_job(work, x=2)") == 3


@pytest.mark.heavy
def test_displays_and_figures_reach_the_outputs(notebook):
    notebook.run("""
        import matplotlib.pyplot as plt
        from IPython.display import HTML, display as imported
        class Table:
            def _repr_html_(self):
                return "<table>"
        def work():
            display(Table())
            imported(HTML("<b>"))
            plt.plot([1, 2])
            plt.show()
            plt.figure(figsize=(2, 1)).gca()
            return plt.rcParams["lines.linewidth"]
        with plt.rc_context({"lines.linewidth": 7}):
            sweep = launch(work, [{}])
    """)
    assert notebook.value("sweep.results(), sweep[0].log") == ([7], "")
    table, bold, shown, left_open = notebook.value("sweep[0].outputs")
    assert (table["text/html"], bold["text/html"]) == ("<table>", "<b>")
    assert shown["image/png"].startswith("iVBOR") and left_open["image/png"].startswith("iVBOR")
    assert "200x100" in left_open["text/plain"]


def test_richs_outermost_bar_drives_the_job(notebook):
    notebook.run("""
        from rich.progress import Progress, track
        def nested():
            with Progress() as bars:
                bars.add_task("waiting", total=None)
                epochs, batches = bars.add_task("epochs", total=4), bars.add_task("batches", total=9)
                bars.advance(epochs)
                bars.update(batches, completed=8)
                print("there")
                gate()
        def tracked():
            for step in track(range(4), update_period=0.01):
                if step == 2:
                    gate()
        sweep = launch(lambda work: work(), grid(work=[nested, tracked]), jobs_per_gpu=2)
        until(lambda: "there" in sweep[0].log and sweep[1].progress == 0.5)
    """)
    assert notebook.value("sweep[0].progress") == 0.25


def test_choosing_a_card_by_hand_gets_a_warning_or_a_hint(notebook):
    notebook.run("""
        def work():
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            raise RuntimeError("CUDA error: invalid device ordinal")
        (job,) = launch(work, [{}]).wait()
    """)
    assert "changes CUDA_VISIBLE_DEVICES" in notebook.value("job.log")
    assert "sees 1 GPU" in notebook.value("job.reason")
