"""Objectives, searches and budgets, from a real kernel with two simulated cards."""

import math

import pytest
from harness import until
from page import Page


@pytest.mark.slow
def test_the_one_line(shared, shared_workspace):
    shared.run("import math\nfrom random import randint\nlr, opt, depth = 0.1, 'sgd', 1")
    shared.run("del loguniform, uniform")
    shared.run("""
        %%gpu_sweep lr=loguniform(1e-5, 1e-1) opt=["adam", "sgd"] depth=randint(1, 3) --trials 30 --budget 8h --minimize Distance --base-seed 0 --gpu-ids 0 --name night --wait
        print(f"depth={depth}, Distance: {abs(math.log10(lr) + 3) + 2 * (opt == 'sgd')}")
    """)  # noqa: E501
    configs = shared.value("[job.config for job in sweep]")
    assert len(configs) == 30 and all(1e-5 <= each["lr"] <= 1e-1 for each in configs)
    assert {each["depth"] for each in configs} == {1, 2, 3}
    off = [abs(math.log10(each["lr"]) + 3) + 2 * (each["opt"] == "sgd") for each in configs]
    assert sum(off[20:]) < 0.75 * sum(off[:10])  # it has learnt
    best = shared.value("sweep.best().config")
    assert best["opt"] == "adam" and 5e-4 < best["lr"] < 2e-3
    status = shared_workspace.python("-m", "jupyter_gpujobs", "status", "night").stdout
    assert "Lowest Distance" in status
    assert Page(shared, "attach('night')")["leaders"]["order"] == ["Distance", "min"]


@pytest.mark.heavy
def test_trials_is_a_total_over_resumes_and_an_attached_search_takes_more(shared, shared_workspace):
    shared.run("""
        def work(x, seed): return {"loss": x * x + seed}
        def search(trials, high=1, seeds=2):
            axes = grid(x=uniform(-1, high), seed=range(seeds))
            return launch(work, axes, trials=trials, minimize="loss", name="s").wait()
        def drawn(sweep): return [job.config["x"] for job in sweep]
    """)
    first = shared.value("drawn(search(3))")
    assert first[::2] == first[1::2] and len(set(first)) == 3
    assert shared.value("drawn(search(3))") == first
    assert shared.value("drawn(search(4, high=2))")[:6] == first
    assert shared.value("[job.attempts for job in search(4, high=2, seeds=3)]") == [1] * 12
    shared_workspace.python("-m", "jupyter_gpujobs", "set", "s", "--trials", "5")
    shared.run("sweep = attach('s').wait(); sweep.configure(trials=6)")
    assert shared.value("statuses(sweep.wait())") == ["done"] * 18
    assert shared.value("sweep.summary()['n'].tolist()") == [3] * 6


@pytest.mark.parametrize("detach", [True, False])
@pytest.mark.heavy
def test_a_search_outlives_its_kernel_or_is_resumed(workspace, detach):
    code = f"""
        def work(x):
            if current_job().index >= 3: gate()
            return {{"loss": x}}
        sweep = launch(work, grid(x=uniform(0, 1)), trials=6, minimize="loss", name="s", detach={detach})
    """
    kernel = workspace.kernel()
    kernel.run(code)
    kernel.run("until(lambda: statuses(sweep) == ['done'] * 3 + ['running'])")
    before = kernel.value("[job.config['x'] for job in sweep]")
    kernel.kill()
    if not detach:
        until(lambda: not workspace.processes())
    later = workspace.kernel()
    later.run(code)  # which joins it, or resumes it
    workspace.write("go")
    assert later.value("[each['loss'] for each in sweep.results()]")[:4] == before
    assert later.value("[job.attempts for job in sweep]") == [1, 1, 1, 2 - detach, 1, 1]


@pytest.mark.slow
def test_no_setting_is_tried_twice_and_a_grids_results_are_kept(shared):
    shared.run("""
        def work(n, kind): return n
        launch(work, grid(n=[1], kind=[int]) + grid(n=[2], kind=["a"]), name="s").wait()
        sweep = launch(work, grid(n=randint(1, 3), kind=["a", float]), trials=50, name="s").wait()
    """)
    tried = shared.value(
        "[(job.config['n'], str(job.config['kind']), job.attempts) for job in sweep]"
    )
    assert tried[0] == (2, "a", 1) and len(set(tried)) == len(tried) == 6
    assert shared.value("len(launch(work, grid(n=range(9), kind=0), trials=4).wait())") == 4


@pytest.mark.slow
def test_a_range_inside_a_config_object_or_for_one_setting_only(shared):
    shared.run("""
        import dataclasses, optuna
        @dataclasses.dataclass
        class Optim:
            lr: float = 1.0
        @dataclasses.dataclass
        class Config:
            optim: Optim
            drop: float = 0.0
        def work(config): return config.optim.lr, config.drop
        axes = {"optim.lr": loguniform(0.01, 0.1), "drop": optuna.distributions.FloatDistribution(0.5, 0.9, step=0.1)}
        sweep = launch(work, grid([Config(Optim())], **axes), trials=3).wait()
        mixed = [dict(kind="a", x=uniform(0, 1)), dict(kind="b", x=uniform(5, 6)), dict(kind="c", x=9)]
        each = launch(lambda kind, x: (kind, int(x)), mixed, trials=25, base_seed=0).results()
    """)  # noqa: E501
    results = shared.value("sweep.results()")
    assert len(set(results)) == 3 and all(0.01 < lr < 0.1 and drop >= 0.5 for lr, drop in results)
    assert shared.value("[(j.config['optim'].lr, j.config['drop']) for j in sweep]") == results
    assert shared.value("sweep.to_dataframe()['optim.lr'].tolist()") == [lr for lr, _ in results]
    assert set(shared.value("each")) == {("a", 0), ("b", 5), ("c", 9)}


@pytest.mark.heavy
def test_after_the_budget_no_job_starts(shared):
    shared.run("""
        def work(x): gate(); return x
        sweeps = [launch(work, grid(x=x), budget=2, gpu_ids=n) for n, x in enumerate([[1, 2], uniform(0, 1)])]
        until(lambda: sweeps[0][1].status == "cancelled" and "queued" not in repr(sweeps[1]))
        open("go", "w").close()
    """)  # noqa: E501
    assert shared.value("[statuses(each.wait()) for each in sweeps]") == [
        ["done", "cancelled"],
        ["done"],
    ]
    assert "budget of 2s is spent" in shared.value("sweeps[0][1].reason")


@pytest.mark.slow
def test_an_objective_that_the_jobs_lack_stops_the_sweep(shared):
    shared.run(
        "sweep = launch(lambda x: report(val_loss=x), grid(x=range(9)), minimize='val_los').wait()"
    )
    assert shared.value("statuses(sweep).count('cancelled')") >= 6
    assert "It has val_loss. Did you mean val_loss?" in shared.value("sweep.notices[0]")
    shared.run("sweep = launch(lambda x: 1 / 0, grid(x=uniform(0, 1)), budget='8h').wait()")
    assert shared.value("len(sweep)") <= 12 and "10 trials failed" in shared.value(
        "sweep.notices[0]"
    )


@pytest.mark.parametrize("options", ["", "auto_metrics=False"])
def test_a_printed_objective_counts_beside_reports(shared, options):
    shared.run(f"""
        def work(x):
            for epoch in range(2):
                print(f"epoch {{epoch}}: score {{x + epoch}}, other 5.0")
                report(loss=x)
        sweep = launch(work, grid(x=[1, 3, 2]), maximize="score", {options})
    """)
    assert shared.value("sweep.best().metrics") == {"loss": 3, "score": 4}
    assert shared.value("sweep.history()['score'].dropna().tolist()") == [1, 2, 3, 4, 2, 3]
    assert shared.value("len(sweep.plot().axes[0].lines)") >= 3


@pytest.mark.slow
def test_the_top_jobs_are_an_axis_with_their_keys_and_checkpoints(shared):
    shared.run("""
        def pretrain(lr, seed):
            (current_job().path / "weights").write_text(str(lr))
            return {"acc": lr if lr < 4 else float("nan")}
        first = launch(pretrain, grid(lr=[1, 3, 4, 2], seed=7), maximize="acc")
    """)
    assert shared.value("[job.index for job in first.top(9, 'acc', mode='min')]") == [0, 3, 1]
    shared.run("""
        %%gpu_sweep parent=first.top(2) --wait
        float((parent.path / "weights").read_text())
    """)
    assert shared.value("sweep.to_dataframe()[['parent.lr', 'result']].values.tolist()") == [
        [3, 3],
        [2, 2],
    ]
    assert 7 not in shared.value("[job.seed for job in sweep]")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("grid(x=uniform(0, 1))", "with trials or budget"),
        ("grid(x=1), trials=5", "nothing to choose from"),
        ("grid(x=loguniform(-5, -1)), trials=5", "takes the values themselves"),
        ("grid(x=uniform(1, 0)), trials=5", "the lower one first"),
        ("grid(x=randint(0, 0.5)), trials=5", "whole numbers"),
        ("grid(x=[(1, uniform(0, 1))]), trials=5", "x has a range inside a list"),
        ("grid(x=[1, 2]), stop_early=True", "needs a metric"),
        ("grid(x=[1, 2]), minimize='a', maximize='b'", "not both"),
    ],
)
def test_mistakes_are_named_at_launch(shared, call, words):
    assert words in shared.fails(f"launch(lambda x: x, {call})")
    assert shared.value("list_sweeps()") == []
