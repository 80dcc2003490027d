"""`reuse=True`: what lasts in a slot's process, what each job has to itself, and its lease."""

import pytest
from harness import alive, until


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
            before = weights[0], float(large[0]), count, list(Net.seen), hasattr(Net, "extra")
            weights[0] = large[0] = count = Net.extra = 1
            Net.seen.append(n)
            return before, isinstance(load(), Net)
        sweep = launch(work, grid(n=range(3)), reuse=True, gpu_ids=0)
    """)
    assert shared.value("sweep.results()") == [((0, 0, 0, [], False), True)] * 3
    assert shared.value("[job.log for job in sweep]") == ["loading\n", "", ""]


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
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 4]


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
    for body, name in {
        "train(captured)": None,
        "made.eval()(torch.ones(1)).item()": None,
        "train(made)": "made",
        "train(cached())": "cached",
        "fitted.partial_fit([[1]], [1]).t_": "fitted",
    }.items():
        kernel.run(
            f"%%gpu_sweep n=range(2) --reuse --wait\nreport(pid=os.getpid() + 0 * n)\n{body}"
        )
        first, second = kernel.value("sweep.results()")
        assert first == second, body
        assert kernel.value("len({job.metrics['pid'] for job in sweep})") == (2 if name else 1), (
            body
        )
        told = [each for each in kernel.value("sweep.notices") if "A job trained" in each]
        assert [each.split()[3] for each in told] == ([f"{name},"] if name else []), body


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
