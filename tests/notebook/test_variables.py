"""What comes back from a cell: its variables, its final numbers, and its lists as curves."""

import pytest

GB = 2**30
# An array that claims that many bytes, but takes neither memory nor time.
HUGE = """
import numpy
def huge(gigabytes): return numpy.broadcast_to(numpy.uint8(0), int(gigabytes * 2**30))
"""


def entries(kernel):
    """For each job, its columns beyond the config and the run."""
    return kernel.value(
        "sweep.wait().to_dataframe().drop(columns=[*sweep[0].config, 'status', 'gpu', 'duration'])"
        ".to_dict('records')"
    )


@pytest.mark.parametrize("flags", ["", "--reuse --gpu-ids 0"])
def test_a_job_gives_back_what_its_cell_assigned_or_changed(shared, flags):
    shared.run("""
        import dataclasses, functools, numpy
        @dataclasses.dataclass
        class Model: weight: float
        oof, untouched = {}, numpy.ones(3)
    """)
    shared.run(f"""
        %%gpu_sweep lr=[0.5, 2] {flags}
        import math
        @functools.cache
        def helper(): pass
        class Local: pass
        model, losses, device = Model(1), [], "cpu"
        for epoch in range(3):
            model.weight *= lr
            losses.append(numpy.float32(model.weight))
        oof[lr] = untouched * lr
        loss, acc, count = losses[-1], numpy.array(lr / 4), numpy.int64(7)
        began, is_good, lr = time.time(), True, lr / 10
    """)
    assert shared.value("' '.join(sweep[0].variables)") == (
        "acc began count device epoch is_good loss losses lr model oof"
    )
    assert shared.value("[job.variables['model'] for job in sweep] == [Model(0.125), Model(8)]")
    shared.run("last = sweep[1].variables")
    assert shared.value("{k: v.tolist() for k, v in last['oof'].items()}") == {2: [2, 2, 2]}
    assert shared.value("last['epoch'], last['lr'], last['loss'], last['device']") == (
        *(2, 0.2, 8, "cpu"),
    )
    assert entries(shared) == [
        {"losses": 0.125, "loss": 0.125, "acc": 0.125, "count": 7},
        {"losses": 8, "loss": 8, "acc": 0.5, "count": 7},
    ]
    assert shared.value("sweep.best('acc', mode='max').index, sweep.results()") == (1, [None, None])
    assert shared.value("sweep.summary('loss')['mean'].tolist()") == [0.125, 8]
    assert shared.value(
        "sweep.history().query('job == 1')[['step', 'losses']].values.tolist()"
    ) == [*([0, 2], [1, 4], [2, 8])]
    assert "Job 1 has no variable 'modle'. Did you mean model?" in shared.fails("last['modle']")
    assert "except modules, functions" in shared.fails("last['helper']")
    assert "does not support item assignment" in shared.fails("last['lr'] = 1")


def test_numbers_need_no_file_and_yield_to_a_result_or_a_metric(shared):
    shared.run("""
        %%gpu_sweep n=[0, 1, 2]
        loss, other = 0.123456, n
        print(f"Test loss: {loss:.2f}")
        if n == 1: sys.exit(0)
        assert n < 2
        {"score": 5}
    """)
    shared.run("sweep.wait();")
    assert shared.value("sweep.to_dataframe().other.dropna().to_dict()") == {1: 1}
    assert shared.value("dict(sweep[0].variables)") == {"loss": 0.123456, "other": 0}
    assert shared.value("list(sweep.path.glob('jobs/*/variables'))") == []
    assert "JobError: Job 2 (n=2)" in shared.fails("sweep[2].variables['loss']")
    assert shared.value("repr(sweep[2].variables)") == "<Variables of Job 2, which is not done>"
    shared.run("%%gpu_sweep n=[1]\nloss, other = 0.123456, n\nprint(f'loss: {loss:.2f}')")
    assert entries(shared) == [{"loss": 0.12, "other": 1}]
    assert "A function gives back" in shared.fails("launch(int, [{}])[0].variables['x']")


def test_a_loops_variable_is_a_column_unless_it_only_counts(shared):
    shared.run("def train(n): yield 0, n / 2")
    shared.run("""
        %%gpu_sweep n=[1]
        for epoch, loss in train(n): pass
        for fold, score in enumerate([3]): pass
        score = 4
    """)
    assert entries(shared) == [{"loss": 0.5, "score": 4}]


@pytest.mark.slow
def test_a_last_line_that_plots_is_no_result(shared):
    shared.run("%%gpu_sweep n=[1]\nimport matplotlib.pyplot as plt\nacc = n / 2\nplt.plot([acc])")
    assert entries(shared) == [{"acc": 0.5}]


@pytest.mark.slow
def test_lists_are_curves_only_for_a_job_that_has_no_other(shared):
    shared.run("""
        %%gpu_sweep how=["quiet", "once", "printed", "reported", "long"]
        history, names = {"loss": []}, []
        for step in range(50_002 if how == "long" else 3):
            history["loss"].append(step * 2)
            names.append(str(step))
            if how == "printed": print(f"epoch {step} acc: 0.5")
            if how == "reported": report(acc=0.5)
        if how == "once": print("acc: 0.5")
    """)
    assert shared.value("[job.metrics for job in sweep.wait()]") == [
        {"history.loss": 4},
        {"history.loss": 4, "acc": 0.5},
        {"acc": 0.5},
        {"acc": 0.5},
        {"history.loss": 100_002},
    ]
    shared.run("long = sweep.history().query('job == 4')")
    assert shared.value("len(long), set(long.source)") == (25_002, {"sampled"})
    assert shared.value("bool((long['history.loss'] == 2 * long.step).all())")


def test_a_variable_that_cannot_be_kept_costs_only_itself(shared):
    shared.run(HUGE)
    shared.run("""
        %%gpu_sweep n=[1, 2] --reuse
        import threading
        class Unloadable:
            def __reduce__(self): return int, ("text",)
        class Leaves:
            def __reduce__(self): sys.exit(3)
        holder, broken, leaves = {"lock": threading.Lock()}, Unloadable(), Leaves()
        big, small = [huge(0.75), huge(0.75)], [n]
        n
    """)
    assert shared.value("sweep.results(), sweep[1].variables['small']") == ([1, 2], [2])
    assert shared.value("repr(sweep[0].variables)") == (
        "<Variables of Job 0: broken, small; not kept: holder, leaves, big>"
    )
    assert "It cannot be pickled: holder['lock']" in shared.fails("sweep[0].variables['holder']")
    assert "its variable broken cannot be loaded" in shared.fails("sweep[0].variables['broken']")
    error = shared.fails("sweep[0].variables['big']")
    assert "did not keep big. It takes about 1.5 GB" in error and "add --save big" in error
    assert shared.value("'broken' in sweep[0].variables, sweep[0].variables.get('big')") == (
        *(True, None),
    )


@pytest.mark.posix
def test_a_crash_a_hang_or_a_full_disk_while_keeping_them_leaves_the_job_done(shared):
    shared.run("""
        %%gpu_sweep how=["crash", "hang", "full"] --save first --jobs-per-gpu 2
        import resource
        class Awkward:
            def __reduce__(self):
                if how == "crash": os._exit(9)
                if how == "hang": print("stuck", flush=True); gate()
                return bytes, (bytes(200_000),)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        awkward, first, score = Awkward(), [1], len(how)
    """)
    shared.run("until(lambda: 'stuck' in sweep[1].log); sweep[1].cancel()")
    assert shared.value("statuses(sweep.wait())") == ["done"] * 3
    assert shared.value("[dict(job.variables) for job in sweep]") == [
        {"first": [1], "score": score} for score in (5, 4, 4)
    ]
    for job in (0, 1):
        assert "was stopped, crashed" in shared.fails(f"sweep[{job}].variables['awkward']")
    assert "File too large" in shared.fails("sweep[2].variables['awkward']")
    assert shared.value("(sweep.path / 'jobs/2/variables').stat().st_size") < 1000


# 2,000 jobs, of which two run, make a share of about 1 MB.
MANY = """
    %%gpu_sweep n=range(2000) --name many {flags}
    if n > 1: gate()
    large, medium, small = bytes(2_000_000), bytes(700_000), bytes(600_000)
"""


@pytest.mark.slow
def test_each_job_has_an_equal_share_which_save_lifts(shared):
    shared.run(MANY.format(flags=""))
    assert shared.value("[list(job.variables) for job in sweep[:2]]") == [["small"]] * 2
    assert "of this job's share, 1.02 MB" in shared.fails("sweep[0].variables['medium']")
    shared.run("sweep.cancel(); sweep.wait(); open('go', 'w').close()")
    shared.run(MANY.format(flags="--save large").replace("range(2000)", "[0, 2]"))
    assert shared.value("[job.attempts for job in sweep.wait()][0]") == 1
    shared.run("sweep.delete(); os.remove('go')")
    shared.run(MANY.format(flags="--save large, medium --save sys"))
    assert shared.value("{k: len(v) for k, v in sweep[0].variables.items()}") == {
        "large": 2_000_000,
        "medium": 700_000,
        "small": 600_000,
    }
    assert any("--save sys kept nothing" in each for each in shared.value("sweep.notices"))


@pytest.mark.heavy
def test_the_total_holds_for_parallel_and_added_jobs(shared):
    shared.run("import numpy")
    shared.run("""
        %%gpu_sweep n=range(2)
        weights = numpy.zeros(900 * 2**20, "uint8")
    """)
    shared.run("sweep.wait().add(grid(n=[2, 3]));")
    assert shared.value("['weights' in job.variables for job in sweep]") == [1, 1, 0, 0]
    assert "of this job's share, 124 MB" in shared.fails("sweep[3].variables['weights']")
    sizes = "sum(each.stat().st_size for each in sweep.path.glob('jobs/*/variables'))"
    assert 1.7 * GB < shared.value(sizes) < 2 * GB


@pytest.mark.heavy
def test_a_value_that_is_slow_to_pickle_is_left_out(shared):
    shared.run("""
        %%gpu_sweep n=[1]
        class Slow:
            def __reduce__(self): return time.sleep(0.05) or bytes, (os.urandom(70_000),)
        slow, quick = [Slow() for _ in range(5000)], [n]
    """)
    assert "Pickling it takes over 10 s" in shared.fails("sweep[0].variables['slow']")
    assert shared.value("sweep[0].variables['quick']") == [1]


@pytest.mark.parametrize(
    "flags, error",
    [
        ("--save modle", "--save modle names nothing in this cell or the notebook. Did you mean"),
        ("--save model.weight", "--save takes names of whole variables"),
        ("--save model oof", "Join the names with commas: --save model,oof."),
        ("--save", "--save needs a value"),
    ],
)
def test_a_bad_save_is_refused(shared, flags, error):
    assert error in shared.fails(f"%%gpu_sweep n=[1] {flags}\nmodel = oof = n")


def test_variables_outlive_a_rerun_that_carries_their_jobs_over(shared):
    cell = "%%gpu_sweep n={} --name x --if-changed {}\nrows = [n] * {}"
    for arguments in (([1], "error", 1), ([1, 2], "keep", 2), ([1, 2], "rerun", 2)):
        shared.run(cell.format(*arguments), interactive=False)
    assert shared.value("[job.variables['rows'] for job in attach('x')]") == [[1, 1], [2, 2]]
    assert shared.value("(sweep.path / 'journal.jsonl').read_text().count('variable_bytes')") == 2


@pytest.mark.heavy
def test_models_come_back_and_arrays_are_measured_where_they_lie(shared):
    shared.run("import jax.numpy as jnp, torch")
    shared.run("""
        %%gpu_sweep lr=[0.1]
        model, losses = torch.nn.Linear(1, 1), []
        optimiser = torch.optim.SGD(model.parameters(), lr)
        for step in range(100):
            optimiser.zero_grad()
            loss = (model(torch.ones(1)) - 3).square().sum()
            loss.backward()
            optimiser.step()
            losses.append(loss)
        params, norm = {"w": jnp.arange(3)}, jnp.linalg.norm(jnp.array([3.0, 4.0]))
        large = torch.nn.ParameterList([torch.zeros(1), torch.empty(3 * 2**28)])
        spy = torch.UntypedStorage.cpu
        torch.UntypedStorage.cpu = lambda s: print("copied", s.nbytes()) or spy(s)
    """)
    shared.run("found = sweep[0].variables")
    assert shared.value("found['model'](torch.ones(1)).item()") == pytest.approx(3)
    assert shared.value("found['params']['w'].tolist(), found['norm']") == ([0, 1, 2], 5)
    assert shared.value("found['loss'] == sweep[0].metrics['losses'], len(sweep.history())") == (
        *(True, 100),
    )
    assert "It takes about 3 GB" in shared.fails("found['large']")
    assert set(shared.value("sweep[0].log").splitlines()) == {"copied 4"}
