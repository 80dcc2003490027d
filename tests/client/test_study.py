"""Optuna studies, from a real kernel with two simulated cards."""

import optuna
import pytest

SETUP = """
import optuna
optuna.logging.set_verbosity(optuna.logging.ERROR)
def states(study):
    return [trial.state.name for trial in study.trials]
numbered = lambda trial: {"i": trial.number}
"""
STORED = """
study = optuna.create_study(storage="sqlite:///study.db", study_name="s", load_if_exists=True)
def train(i):
    import time
    time.sleep(200 if i == 1 else 0)
    return i
"""


@pytest.fixture
def kernel(shared):
    shared.run(SETUP + "study = optuna.create_study()")
    return shared


@pytest.mark.slow
def test_a_trial_is_asked_for_only_when_a_slot_is_free(kernel):
    kernel.run("""
        unfinished = []
        def space(trial):
            unfinished.append(states(study).count("RUNNING"))
            return {"x": trial.suggest_float("x", -1, 1)}
        sweep = launch_study(lambda x: gate() or x * x, study, space, 8)
        until(lambda: statuses(sweep) == ["running"] * 2)
    """)
    assert kernel.value("states(study), sweep.done") == (["RUNNING"] * 2, False)
    kernel.run("open('go', 'w').close(); sweep.wait()")
    assert kernel.value("len(unfinished), max(unfinished)") == (8, 2)
    told = kernel.value("[(t.params, t.value) for t in study.trials]")
    assert told == kernel.value("[(job.config, job.result()) for job in sweep]")
    assert all(value == config["x"] ** 2 for config, value in told)


def test_distributions_fixed_values_and_several_objectives(kernel):
    kernel.run("""
        study = optuna.create_study(directions=["minimize", "maximize"])
        space = {"x": optuna.distributions.IntDistribution(1, 9), "scale": 10}
        launch_study(lambda x, scale: (x, x * scale), study, space, 3, wait=True)
    """)
    trials = kernel.value("[(t.params['x'], t.values) for t in study.trials]")
    assert [values for _, values in trials] == [[x, 10 * x] for x, _ in trials] and len(trials) == 3
    assert "several objectives" in kernel.fails("launch_study(print, study, space, 1, metric='a')")


def test_a_pruned_job_unwinds_and_is_pruned_in_both_places(kernel):
    kernel.run("""
        def train(i):
            try:
                report(loss=0.5)
                report(loss=5 * i)
                while i:
                    try:
                        time.sleep(0.01)
                        report(waited=1)
                    except Exception:
                        pass
            finally:
                (current_job().path / "unwound").touch()
            return {"loss": 0.25, "note": "kept"}
        study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=1))
        sweep = launch_study(train, study, numbered, 2, metric="loss", retries=1).wait()
    """)
    assert kernel.value("statuses(sweep), states(study), sweep[1].attempts") == (
        ["done", "pruned"],
        ["COMPLETE", "PRUNED"],
        1,
    )
    curves = kernel.value("[t.intermediate_values for t in study.trials]")
    assert curves == [{0: 0.5, 1: 0}, {0: 0.5, 1: 5}]
    assert kernel.value("study.best_value, (sweep[1].path / 'unwound').exists()") == (0.25, True)


def test_a_counter_that_starts_again_counts_on(kernel):
    kernel.run("""
        def train(i):
            for fold, epoch in [(0, 0), (0, 1), (1, 0), (1, 1)]: report(step=epoch, loss=fold)
            return 0
        launch_study(train, study, numbered, 1, metric="loss", wait=True)
    """)
    assert kernel.value("study.trials[0].intermediate_values") == {0: 0, 1: 0, 2: 1, 3: 1}


def test_the_leader_is_the_studys_best_with_its_earlier_trials(kernel):
    kernel.run("study.optimize(lambda trial: trial.suggest_int('i', -3, -3), n_trials=1)")
    kernel.run("sweep = launch_study(lambda i: i, study, numbered, 2, wait=True)")
    shown = str(kernel.run("sweep").displays)
    assert "Lowest result: -3, the study" in shown and "earlier trial 0 (i=-3). Here: 1" in shown


def test_jobs_without_a_result_are_told_as_failed(kernel):
    kernel.run("""
        def train(i):
            if i == 0 or (i == 3 and current_job().attempt == 1):
                raise ValueError
            return [None, float("nan"), 2, 3][i]
        sweep = launch_study(train, study, numbered, 4, retries=1).wait()
        launch_study(lambda i: gate(), study, numbered, 1, timeout=0.2, wait=True)
    """)
    assert kernel.value("states(study)") == ["FAIL", "FAIL", "COMPLETE", "COMPLETE", "FAIL"]


def test_no_trial_is_left_running_after_a_cancel(kernel):
    kernel.run("""
        sweep = launch_study(lambda i: gate(), study, numbered, 50)
        until(lambda: statuses(sweep) == ["running"] * 2)
        sweep[0].cancel()
        until(lambda: statuses(sweep) == ["cancelled", "running", "running"])
        sweep.cancel()
        sweep.wait()
    """)
    assert kernel.value("statuses(sweep), states(study)") == (["cancelled"] * 3, ["FAIL"] * 3)


def test_an_exhausted_grid_sampler_ends_the_study(kernel):
    kernel.run("""
        study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1, 2, 3]}))
        space = lambda trial: {"x": trial.suggest_int("x", 1, 3)}
        sweep = launch_study(lambda x: x, study, space, 50, gpu_ids=0)
    """)
    assert kernel.value("sorted(sweep.results()), states(study)") == ([1, 2, 3], ["COMPLETE"] * 3)


@pytest.mark.parametrize("waiting", ["sweep.wait()", "await sweep", "list(sweep.as_completed())"])
def test_a_space_that_raises_later_cancels_the_sweep_and_is_raised_by_wait(kernel, waiting):
    kernel.run("sweep = launch_study(lambda i: gate(), study, lambda t: {'i': [0][t.number]}, 5)")
    assert kernel.fails(waiting).startswith("IndexError")
    assert kernel.value("statuses(sweep), states(study)") == (["cancelled"], ["FAIL"] * 2)


def test_added_jobs_do_not_use_up_trials(kernel):
    kernel.run("""
        sweep = launch_study(lambda i: gate() or i, study, numbered, 4)
        sweep.add(grid(i=[50, 60]))
        open("go", "w").close()
    """)
    assert kernel.value("sorted(sweep.results())") == [0, 1, 2, 3, 50, 60]
    assert kernel.value("[trial.value for trial in study.trials]") == [0, 1, 2, 3]


@pytest.mark.heavy
@pytest.mark.parametrize("meanwhile", ["", "attach('s').delete()"])
def test_an_abandoned_trial_is_never_told_another_jobs_result(workspace, meanwhile):
    kernel = workspace.kernel()
    kernel.run(
        SETUP + STORED + "sweep = launch_study(train, study, lambda t: {'i': 1}, 1, name='s')"
    )
    kernel.kill()
    kernel = workspace.kernel()
    kernel.run(f"{SETUP}{STORED}attach('s').wait()\n{meanwhile}")
    kernel.run("launch(train, grid(i=111), name='s').wait()")
    kernel.run("launch_study(train, study, lambda t: {'i': 7}, 1, name='s').wait()")
    assert kernel.value("states(study), study.best_value") == (["FAIL", "COMPLETE"], 7)


def test_a_missing_objective_and_a_misspelt_metric_are_named(kernel):
    kernel.run("from unittest import mock; import jupyter_gpujobs.client.study as module")
    error = kernel.fails("""
        with mock.patch.object(module, "warn") as warn:
            launch_study(lambda i: report(loss=1), study, numbered, 1, metric="los").wait()
    """)
    assert "must return the study's objective" in error
    assert kernel.value("states(study)") == ["FAIL"]
    [warning] = kernel.value("[call.args[0] for call in warn.call_args_list]")
    assert "never reported 'los'" in warning and "Did you mean loss?" in warning


def test_mistakes_raise_at_launch_and_leave_nothing(kernel):
    for arguments, words in [
        ("study, numbered, 2, detach=True", "this kernel asks Optuna for each trial"),
        ("study, {'i': [1, 2]}, 2", "space must be"),
        ("study, lambda trial: {'j': 1}, 2", "'j'"),
        ("study, numbered, -1", "n_trials must be"),
        ("'study', numbered, 2", "optuna.create_study"),
    ]:
        assert words in kernel.fails(f"launch_study(lambda i: i, {arguments})")
    assert kernel.value("list_sweeps(), states(study)") == ([], ["FAIL"])
    error = kernel.fails("""
        from unittest import mock
        with mock.patch.dict(sys.modules, optuna=None):
            launch_study(print, study, numbered, 1)
    """)
    assert "pip install optuna" in error


@pytest.mark.heavy
def test_a_stored_study_continues_after_a_restart(workspace):
    """The second run is a script that ends at once, on a CPU with fewer slots than gpus_per_job."""
    both = SETUP + STORED
    kernel = workspace.kernel()
    kernel.run(both)
    kernel.run("""
        import threading
        held = threading.Event()
        def space(trial):
            if trial.number == 3:  # the kernel dies while the sampler thinks
                held.set()
                time.sleep(200)
            return numbered(trial)
        sweep = launch_study(train, study, space, 9, jobs_per_gpu=2, name="search")
        held.wait()
    """)
    assert kernel.value("states(study)") == ["COMPLETE", "RUNNING", "COMPLETE", "RUNNING"]
    kernel.kill()
    workspace.script(
        f"from jupyter_gpujobs import launch_study\n{both}"
        "launch_study(train, study, numbered, 2, name='search', gpus_per_job=2, wait=False)"
    )
    trials = optuna.load_study(
        study_name="s", storage=f"sqlite:///{workspace.folder}/study.db"
    ).trials
    assert [trial.value for trial in trials] == [0, None, 2, None, 4, 5]
    assert [trial.state.name for trial in trials].count("FAIL") == 2
