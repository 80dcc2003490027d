"""`reuse=True`: what lasts in a slot's process, what each job has to itself, and its lease."""
# ruff: noqa: E501

import pytest
from cells import play
from harness import alive, until


@pytest.mark.slow
def test_each_job_has_its_own_config_seed_log_bar_metrics_and_folder(notebook):
    notebook.run("""
        import logging, random
        from tqdm import tqdm
        def work(n):
            logging.basicConfig(filename=current_job().path / "own.log", level=logging.INFO)
            logging.info(n)
            seen, os.environ["LEFT"] = os.getenv("LEFT"), "behind"
            for step in (bar := tqdm(range(n + 1))):
                bar.set_postfix(loss=n)
            print("job", n)
            return os.getpid(), seen, random.random()
        sweep = launch(work, grid(n=range(3)), base_seed=1, reuse=True).wait()
        fresh = launch(work, grid(n=range(3)), base_seed=1).wait()
    """)
    pids, seen, drawn = zip(*notebook.value("sweep.results()"), strict=True)
    assert len(set(pids)) == 1 and seen == (None,) * 3
    assert list(drawn) == notebook.value("[each[2] for each in fresh.results()]")
    for n in range(3):
        assert notebook.value(f"sweep[{n}].log").count("job") == 1
        assert notebook.value(f"(sweep[{n}].path / 'own.log').read_text()") == f"INFO:root:{n}\n"
    columns = "history()[['job', 'step', 'loss']].values.tolist()"
    assert notebook.value(f"sweep.{columns} == fresh.{columns} != []")
    until(lambda: not alive(pids[0]))


def test_captured_values_arrive_fresh_while_caches_last(shared):
    shared.run("""
        import functools, numpy
        weights, large, count = [0], numpy.zeros(10**6), 0
        class Net:
            seen = []
        @functools.cache
        def load():
            print("loading")
            return Net()
        def work(n):
            global count
            net = load()
            before = weights[0], float(large[0]), count, list(Net.seen), hasattr(Net, "extra")
            weights[0] = large[0] = count = Net.extra = 1
            Net.seen.append(n)
            return before, isinstance(net, Net)
        sweep = launch(work, grid(n=range(3)), reuse=True, gpu_ids=0)
    """)
    assert shared.value("sweep.results()") == [((0, 0, 0, [], False), True)] * 3
    assert shared.value("[job.log for job in sweep]") == ["loading\n", "", ""]


def test_the_members_of_weak_containers_end_with_their_job(shared):
    shared.run("""
        import gc, weakref
        class Part: pass
        live = weakref.WeakSet([one := Part()])
        def work(n):
            return len(live), sum(type(each) is Part for each in gc.get_objects())
        sweep = launch(work, grid(n=range(3)), reuse=True, gpu_ids=0)
    """)
    assert shared.value("sweep.results()") == [(1, 1)] * 3


def test_set_up_cells_run_once_unless_they_read_what_is_swept(kernel):
    kernel.run("width, name = 1, 'big'\nimport functools, random\nshelf = {'x': [1]}")
    kernel.run("%%gpu_setup\nprint('once')\ndata, history = name * 2, []\nrandom.random();")
    kernel.run("%%gpu_setup\nprint('swept')\nlayers = [width]")
    kernel.run("%%gpu_setup\nprint('derived')\nsize = sum(layers)")
    kernel.run("%%gpu_setup\nprint('tied')\nview = shelf['x']")
    kernel.run("@functools.cache\ndef doubled(): return 2 * width")
    cell = """%%gpu_sweep width={} seed=[5] --reuse --wait
history.append(width); shelf["x"].append(width)
data, history, size, doubled(), view, random.random()"""
    kernel.run(cell.format([2, 3]))
    first, second = kernel.value("sweep.results()")
    assert (first[:5], second[:5]) == (("bigbig", [2], 2, 4, [1, 2]), ("bigbig", [3], 3, 6, [1, 3]))
    assert first[5] == second[5]  # as their seeds are equal
    assert kernel.value("[job.log.split() for job in sweep]") == [
        ["once", "swept", "derived", "tied"],
        ["swept", "derived", "tied"],
    ]


# Each with the number of processes that its three jobs need.
LEAKS = {
    "reached through a dict": ("def make(): return n\nL = {'a': make}\n---\n%%gpu_setup\nx = L['a']()", "x", 1),
    "a cache reads what the body changes": ("D = {}\nf = functools.cache(lambda: D['n'])", "D['n'] = n\nf()", 1),
    "a cached value is changed": ("f = functools.cache(lambda: numpy.zeros(2))", "f()[0] += n\nfloat(f()[0])", 1),
    "a cache draws": ("f = functools.cache(lambda: random.random())", "n, f(), random.random()", 1),
    "a cache reads a job's file": ("f = functools.cache(lambda: open('n.txt').read())", "with open('n.txt', 'w') as file: file.write(str(n))\nf()", 1),
    "a cache makes a folder": ("import tempfile\nf = functools.cache(lambda: tempfile.mkdtemp(dir='.'))", "open(f'{f()}/{n}', 'w').close()\nos.listdir(f())", 1),
    "a cache sets up a logger": ("import logging\n@functools.cache\ndef f():\n    (log := logging.getLogger('own')).addHandler(logging.StreamHandler())\n    return log", "f().warning(f'loss: {n}.5')", 1),
    "a cache reads the clock or entropy": ("f = functools.cache(lambda: time.time())\ng = functools.cache(lambda: numpy.random.default_rng().random())", "began = time.time()\nos.mkdir(current_job().path.parents[1] / str(g()))\nf() >= began, n", 1),
    "a kept view": ("a = numpy.zeros(4)\n---\n%%gpu_setup\nb = a[:2]", "a[0] = n\nfloat(b[0])", 1),
    "a module's variable": ("# counted.py\nseen = []\n---\nimport counted", "counted.seen.append(n)\ncounted.seen", 3),
    "a module's weak table": ("# noted.py\nimport weakref\nnotes = weakref.WeakKeyDictionary()\nclass Part: pass\n---\nimport noted\nnoted.notes[one := noted.Part()] = 1", "n, len(noted.notes)", 1),
    "a swept path in a module": ("# cfg.py\nn = 0\n---\nimport cfg", "cfg.n", 1),
    "an import that reads a variable": ("# late.py\nimport os\nN = os.environ['N']\n---\npass", "os.environ['N'] = str(n)\nimport late\nlate.N", 3),
    "a library's function": ("pass", "was = numpy.sum([n])\nnumpy.sum = lambda x: 0\nint(was)", 3),
    "a library imported late": ("pass", "n += 0\nimport decimal\nwas = decimal.getcontext().prec\ndecimal.getcontext().prec = n\nwas", 1),
    "a pool's late print": ("from concurrent.futures import ThreadPoolExecutor", "ThreadPoolExecutor().submit(lambda: time.sleep(0.1) or print(f'loss: {n}.5'));", 3),
    "a spawned child": ("import multiprocessing", "multiprocessing.get_context('spawn').Process(target=time.sleep, args=(n / 5,)).start()", 3),
    "an exit hook": ("import atexit", "atexit.register(print, f'loss: {n}.5');", 3),
}  # fmt: skip


@pytest.mark.parametrize(("above", "body", "processes"), LEAKS.values(), ids=LEAKS)
def test_a_reused_process_gives_what_fresh_ones_give(
    shared, shared_workspace, above, body, processes
):
    play(shared, shared_workspace, f"import functools, numpy, random\nn = 0\n---\n{above}")
    outcomes = []
    for flag in ("", "--reuse"):
        line = f"%%gpu_sweep n=[1, 2, 3] --gpu-ids 0 --base-seed 1 --wait {flag}"
        shared.run(
            f"{line.replace(' n=', ' cfg.n=') if 'cfg' in body else line}\nprint(os.getpid())\n{body}",
            cell="body",
        )
        outcomes.append(shared.value("[(job.result(), job.metrics) for job in sweep]"))
    assert outcomes[0] == outcomes[1]
    pids, notices = shared.value("{job.log.split()[0] for job in sweep}, sweep.notices")
    assert len(pids) == processes, notices


def test_a_job_that_fails_crashes_or_is_stopped_costs_its_process(shared):
    shared.run("""
        def work(how):
            report(pid=os.getpid())
            {"raise": lambda: 1 / 0, "crash": os.abort, "hang": gate}.get(how, int)()
        hows = ["", "", "raise", "", "crash", "", "hang", "", ""]
        sweep = launch(work, grid(how=hows), reuse=True, gpu_ids=0)
        until(lambda: sweep[6].metrics)
        sweep[6].cancel()
    """)
    assert shared.value("statuses(sweep.wait())").count("done") == 6
    pids = shared.value("[job.metrics['pid'] for job in sweep]")
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 3, 5, 5, 7, 7]


@pytest.mark.slow
def test_the_timeout_is_each_jobs_own(shared):
    shared.run(
        "sweep = launch(lambda n: n and gate(), grid(n=[0, 1, 0]), reuse=True, gpu_ids=0, timeout=3)"
    )
    assert shared.value("statuses(sweep.wait())") == ["done", "timed_out", "done"]


def test_the_process_keeps_its_lease_and_gives_way_to_a_waiting_sweep_and_to_configure(shared):
    shared.run("""
        import functools, simcuda
        hold = functools.cache(lambda: simcuda.alloc(10))
        def work(n):
            hold()
            report(pid=os.getpid())
            gate(f"job{n}")
            return simcuda.visible()
        def release(n):
            until(lambda: sweep[n].metrics)
            open(f"job{n}", "w").close()
        sweep = launch(work, grid(n=range(5)), reuse=True, gpu_ids=0)
        release(0)
        until(lambda: sweep[1].metrics)
        other = launch(lambda: simcuda.alloc(10) and None, [{}], gpu_ids=0)
        until(lambda: "Waiting for GPUs" in other[0].reason)
        release(1), release(2)  # job 2 was in line first
        other.results()  # it would run out of memory beside the kept process
        until(lambda: sweep[3].metrics)
        sweep.configure(gpu_ids=1)
        release(3), release(4)
    """)
    assert shared.value("sweep.results(), other[0].attempts") == ([[0]] * 4 + [[1]], 1)
    pids = shared.value("[job.metrics['pid'] for job in sweep]")
    # Job 2 starts while another sweep waits, so its process may have given way already.
    assert [pids.index(pid) for pid in pids] in ([0, 0, 0, 3, 4], [0, 0, 2, 3, 4])


@pytest.mark.slow
def test_a_killed_kernel_leaves_no_kept_process(workspace):
    kernel = workspace.kernel()
    kernel.run("sweep = launch(lambda n: n and gate(), grid(n=[0, 1]), reuse=True, jobs_per_gpu=2)")
    kernel.run("sweep[0].result()")
    kernel.kill()
    until(lambda: not workspace.processes())


@pytest.mark.heavy
def test_no_job_gets_a_model_that_another_has_trained(kernel):
    kernel.run("""
        import functools, torch
        from sklearn.linear_model import SGDRegressor
        captured = torch.nn.Linear(1, 1)
        cached = functools.cache(lambda: torch.manual_seed(0) and torch.nn.Linear(1, 1))
        def train(model):
            before = model.bias.item()
            optimiser = torch.optim.SGD(model.parameters(), lr=1)
            model(torch.ones(1)).backward()
            optimiser.step()
            optimiser.zero_grad()
            return before
    """)
    kernel.run("%%gpu_setup\nmade, fitted = torch.nn.Linear(1, 1), SGDRegressor()")
    for body, is_lost in {
        "train(captured)": False,
        "made.training, made.eval()(torch.ones(1)).item()": False,
        "train(made)": True,
        "train(cached())": True,
        "made.bias.data.add_(1).item()": True,
        "fitted.partial_fit([[1]], [1]).t_": False,
    }.items():
        kernel.run(
            f"%%gpu_sweep n=range(2) --reuse --wait\nreport(pid=os.getpid() + 0 * n)\n{body}"
        )
        first, second = kernel.value("sweep.results()")
        assert first == second, body
        assert kernel.value("len({job.metrics['pid'] for job in sweep})") == 1, body
        assert any("A job changed" in each for each in kernel.value("sweep.notices")) == is_lost, (
            body
        )


@pytest.mark.heavy
def test_compiled_functions_last(kernel):
    kernel.run("""
        import jax, torch
        traced = jax.jit(lambda x: print("tracing") or x + 1)
        class Net(torch.nn.Module):
            def forward(self, x): return x.sin()
        def work(n):
            from torch._dynamo.utils import counters
            torch.compile(Net(), backend="eager")(torch.ones(2))
            return int(traced(n)), counters["stats"]["unique_graphs"]
        sweep = launch(work, grid(n=range(3)), reuse=True)
    """)
    assert kernel.value("sweep.results()") == [(1, 1), (2, 1), (3, 1)]
    assert kernel.value("['tracing' in job.log for job in sweep]") == [True, False, False]


@pytest.mark.heavy
def test_a_setting_that_a_job_changes_does_not_reach_the_next(shared):
    shared.run("""
        import torch
        def work(n):
            before = str(torch.get_default_dtype()), torch.is_grad_enabled()
            torch.set_default_dtype(torch.float64) if n else torch.set_grad_enabled(False)
            return before
    """)
    results = shared.value("launch(work, grid(n=range(3)), reuse=True, gpu_ids=0).results()")
    assert results == [("torch.float32", True)] * 3
