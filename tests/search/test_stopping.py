"""Stopping early. A job waits at each epoch until it is clear whether it goes on, so nothing races."""

import json
import re

import pytest

from jupyter_gpujobs.search.curves import Curve
from jupyter_gpujobs.store.layout import JobPaths

# With grace=2 settings are compared after 2 values, and with 12 epochs only then.
TRAIN = """
def train(losses, stays):
    for epoch, loss in enumerate(losses):
        print(f"Epoch {epoch + 1}, val_loss: {loss}")
        if epoch == 1 and stays: gate("never")
OPTIONS = dict(minimize="val_loss", stop_early=True, grace=2, gpu_ids=0)
def in_order(work, first, *rest, **options):
    "A grid is shuffled, so each setting is added once the one before it has ended."
    sweep = launch(work, first, **OPTIONS | options).wait()
    for configs in rest:
        sweep.add(configs)
        sweep.wait()
    return sweep
"""


@pytest.mark.slow
def test_a_grid_is_shuffled_stopped_by_printed_lines_and_resumed(shared):
    shared.run(TRAIN)
    shared.run("""
        def work(x):
            is_best = x < min(map(int, open("seen").read().split()))
            open("seen", "a").write(f"{x} ")
            train([x] * 12, stays=not is_best)
            return x
        def run(**more): return launch(work, grid(x=range(9)[::-1]), name="s", base_seed=1, **OPTIONS)
        open("seen", "w").write("99 ")
        sweep = run().wait()
    """)
    order = shared.value("[int(each) for each in open('seen').read().split()[1:]]")
    assert sorted(order) == list(range(9)) and order != sorted(order, reverse=True)
    records = {x for at, x in enumerate(order) if x == min(order[: at + 1])}
    expected = ["done" if x in records else "pruned" for x in range(9)[::-1]]
    assert shared.value("statuses(sweep)") == expected and "pruned" in expected
    assert shared.value("sweep.results(errors='return')[-1], sweep.best().index") == (0, 8)
    assert shared.value("int(sweep.summary()['n'].sum())") == len(records)


@pytest.mark.slow
def test_a_resume_keeps_what_was_stopped_and_a_retry_runs_it_to_the_end(shared):
    shared.run(TRAIN)
    shared.run("""
        def work(x): train([x] * 12, stays=x > 1 and current_job().attempt == 1)
        in_order(work, grid(x=1), grid(x=2), name="s")
        sweep = launch(work, grid(x=[1, 2, 3]), name="s", **OPTIONS).wait()
    """)
    assert shared.value("statuses(sweep), sweep[1].attempts") == (["done", "pruned", "pruned"], 1)
    assert "val_loss was not among the best after 2" in shared.value("sweep[2].reason")
    shared.run("sweep[1].retry()")
    assert shared.value("statuses(sweep.wait())") == ["done", "done", "pruned"]


@pytest.mark.parametrize("replicate", ["seed", "fold"])
@pytest.mark.slow
def test_settings_are_stopped_on_their_mean_even_with_one_slot(shared, replicate):
    shared.run(TRAIN)
    shared.run(f"""
        LOSSES = {{"first": [5, 5, 5], "unlucky": [9, 1, 1], "lucky": [0, 9, 9]}}
        def work(name, {replicate}):
            loss = LOSSES[name][{replicate}]
            is_doubted = name != "first" and current_job().attempt == 1 and {replicate} < 2
            stays = (name == "unlucky" and is_doubted) or (name == "lucky" and {replicate})
            train([loss] * 12, stays)
        sweep = in_order(work, *(grid(name=name, {replicate}=range(3)) for name in LOSSES))
    """)
    assert shared.value("statuses(sweep)") == ["done"] * 7 + ["pruned"] * 2
    assert shared.value("[job.attempts for job in sweep]") == [1, 1, 1, 2, 2, 1, 1, 1, 1]
    assert shared.value("sweep.summary()[['n', 'missing']].values.tolist()") == [
        [3, 0],
        [3, 0],
        [1, 2],
    ]
    assert re.search("mean val_loss: .{0,9}3.667", str(shared.run("sweep").displays))


@pytest.mark.heavy
def test_the_first_comparison_follows_from_a_runs_length_and_a_script_is_stopped_too(
    shared, shared_workspace
):
    shared_workspace.write("train.py", """
        import sys, time
        for epoch in range(60 if sys.argv[1] == "1" else 4):
            print(f"Epoch {epoch}, val_loss: {sys.argv[1]}")
        time.sleep(0 if sys.argv[1] == "1" else 200)
    """)  # fmt: skip
    shared.run("%%gpu_sweep x=[1] --minimize val_loss --stop-early --wait\n!python train.py {x}")
    shared.run("sweep.add(grid(x=2))")
    assert "after 4 of its values" in shared.value("sweep.wait()[1].reason")


@pytest.mark.heavy
def test_a_mended_job_is_not_judged_by_its_failed_attempt(shared):
    shared.run(TRAIN)
    shared.run("""
        def work(x):
            is_broken = x == 0 and not os.path.exists("mended")
            train([99 if is_broken else x] * 12, stays=False)
            assert not is_broken
        launch(work, grid(x=[1, 0]), name="s", minimize="val_loss", gpu_ids=0).wait()
        open("mended", "w").close()
        sweep = launch(work, grid(x=[1, 0]), name="s", **OPTIONS).wait()
    """)
    assert shared.value("statuses(sweep)") == ["done", "done"]


@pytest.mark.heavy
def test_a_first_setting_is_never_parked_and_a_final_report_hides_no_curve(shared):
    shared.run(TRAIN)
    shared.run("""
        def work(x, seed):
            train([x + seed] * 30, stays=x > 0)
            report(val_loss=x)
        sweep = in_order(work, grid(x=0, seed=range(3)), grid(x=5, seed=0), grace=None)
    """)
    assert shared.value("[job.attempts for job in sweep], statuses(sweep)[-1]") == (
        [1] * 4,
        "pruned",
    )


@pytest.mark.slow
def test_settings_are_stopped_and_win_within_their_task(shared, shared_workspace):
    shared.run(TRAIN)
    shared.run("""
        def work(lang, x): train([x + 10 * (lang == "hard")] * 12, stays=x == 3)
        configs = [grid(lang=lang, x=x) for lang, x in [("easy", 1), ("hard", 2), ("hard", 3)]]
        sweep = in_order(work, *configs, task="lang", name="s")
    """)
    assert shared.value("statuses(sweep)") == ["done", "done", "pruned"]
    status = shared_workspace.python("-m", "jupyter_gpujobs", "status", "s").stdout
    assert "For lang='easy': 1, job 0, x=1\nFor lang='hard': 12, job 1, x=2\n" in status
    assert "Did you mean lang?" in shared.fails("in_order(work, *configs, task='langs')")


def test_an_objective_that_comes_only_at_the_end_is_pointed_out(shared):
    shared.run("sweep = launch(lambda x: x, grid(x=[1, 2]), minimize='result', stop_early=True)")
    assert "comes only at the end" in shared.value("sweep.wait().notices[0]")


def test_a_curve_goes_on_over_folds_and_checkpoints(tmp_path):
    def follow(*points):
        rows = (json.dumps([attempt, step, 0, {"loss": value}]) for attempt, step, value in points)
        (tmp_path / "reports.jsonl").write_text("".join(f"{row}\n" for row in rows))
        curve = Curve(JobPaths(tmp_path), "loss").read()
        return list(zip(curve.steps, curve.values, strict=True))

    assert follow((1, 0, 9), (1, 1, 8), (1, 0, 7), (1, 1, 6)) == [(0, 9), (1, 8), (2, 7), (3, 6)]
    assert follow((1, 0, 9), (1, 1, 8), (2, 1, 7), (2, 2, 6)) == [(0, 9), (1, 7), (2, 6)]
    assert follow((1, 0, 9), (1, 1, 8), (2, 0, 7)) == [(0, 7)]
