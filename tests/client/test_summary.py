"""From a sweep to a paper's table: means over seeds, nested results, and the code behind them."""

import math
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_gpujobs.model.labels import Labels
from jupyter_gpujobs.model.ranking import guess_mode, guess_order
from jupyter_gpujobs.store.records import JobState


@pytest.mark.slow
def test_a_row_per_setting_from_finished_jobs_only(shared):
    shared.run("""
        def train(decay, n, seed):
            report(acc=100)
            assert (decay, seed) != (1, 0)
            if (decay, seed) == (2, 2):
                gate()
            return {"acc": float("nan") if (decay, seed) == (2, 0) else (decay or 0) + seed}
        sweep = launch(train, grid(decay=[None, 1, 2], n=5, seed=range(3)))
        until(lambda: statuses(sweep).count("done") == 7 and sweep[8].metrics)
    """)
    assert shared.value("sweep.summary('acc').round(3).fillna({'std': -1}).to_dict('list')") == {
        "decay": [None, 1, 2],
        "mean": [1, 2.5, 3],
        "std": [1, 0.707, -1],
        "n": [3, 2, 1],
        "missing": [0, 1, 2],
    }
    assert shared.value("sweep.summary('acc', over='decay').seed.tolist()") == [0, 1, 2]
    assert shared.value("sweep.summary('acc', over=['decay', 'seed']).n.tolist()") == [6]
    assert "Did you mean seed?" in shared.fails("sweep.summary('acc', over='seeds')")
    assert "Did you mean acc?" in shared.fails("sweep.summary('ac')")


@pytest.mark.slow
def test_plot_over_seeds_by_a_key_and_against_a_metric(shared):
    shared.run("""
        def train(lr, width, seed):
            for step in range(3):
                report(loss=lr * step + 2 * seed, tokens=width * step)
            assert (lr, width, seed) != (2, 20, 1)
        sweep = launch(train, grid(lr=[1, 2], width=[10, 20], seed=[0, 1])).wait()
        (axes,) = sweep.plot("loss", over="seed", by="lr", x="tokens").axes
    """)
    lines = shared.value("[line.get_xydata().tolist() for line in axes.lines]")
    assert lines[1] == [[0, 1], [20, 2], [40, 3]] and lines[3] == [[0, 0], [20, 2], [40, 4]]
    assert shared.value(
        "float(axes.collections[0].get_paths()[0].vertices[:, 1].max())"
    ) == pytest.approx(3 + 2**0.5)
    one, same, other, _ = shared.value("[line.get_color() for line in axes.lines]")
    assert one == same != other
    assert shared.value("[text.get_text() for text in axes.get_legend().texts]") == ["lr=1", "lr=2"]
    assert "Did you mean tokens?" in shared.fails("sweep.plot('loss', x='token')")
    assert "Did you mean width?" in shared.fails("sweep.plot('loss', by='widht')")


@pytest.mark.slow
def test_a_retry_from_a_checkpoint_lines_up_by_epoch_and_stays_out_of_a_mean_by_step(shared):
    shared.run("""
        def train(seed):
            for epoch in range(0 if current_job().attempt == 1 else 2, 5):
                report(loss=10 * seed - epoch, epoch=epoch)
                assert (seed, current_job().attempt, epoch) != (0, 1, 3)
        sweep = launch(train, grid(seed=[0, 1]), retries=1).wait()
        def mean(x): return sweep.plot("loss", over="seed", x=x).axes[0].lines[0].get_ydata().tolist()
    """)
    assert shared.value("mean('epoch'), mean('step')") == ([5, 4, 3, 2, 1], [10, 9, 8, 7, 6])


@pytest.mark.slow
def test_settings_that_look_alike_stay_apart(shared):
    shared.run("""
        import dataclasses, numpy
        Adam, SGD = (dataclasses.make_dataclass(name, ["lr"]) for name in ("Adam", "SGD"))
        paths = [f"/{'a' * 150}/{kind}/{'b' * 150}" for kind in ("clean", "noisy")]
        def means(values):
            configs = [{"cfg": {"x": x, "seed": s}, "n": n}
                       for n, x in enumerate(values) for s in (0, 1)]
            table = launch(lambda cfg, n: n, configs).wait().summary("result")
            alone = launch(lambda cfg: 1, [{"cfg": c["cfg"]} for c in configs]).wait().summary("result")
            assert table["mean"].tolist() == table.config_n.tolist() == list(range(len(values)))
            assert alone.n.tolist() == [2] * len(values), alone
            return alone["cfg.x"].tolist()
    """)
    assert shared.value("means(paths) == paths")
    assert shared.value("means([Adam(1), SGD(1)])") == ["Adam", "SGD"]
    assert shared.value("len(set(means([numpy.zeros(3), numpy.ones(3)])))") == 2
    shared.run("whole = launch(lambda config: 1, [Adam(1), SGD(1)]).wait().summary('result')")
    assert shared.value("whole['(class)'].tolist()") == ["Adam", "SGD"]
    assert "cannot be grouped" in shared.fails("means([{1: 0}, {'1': 0}])")


@pytest.mark.parametrize(
    ("result", "name"),
    [
        ("Scores(x)", "acc"),
        ("{'test': {'acc': x}}", "test.acc"),
        ("{'test': Scores(numpy.array([[x]]))}", "test.acc"),
        ("{'acc': [x]}", "acc"),
        ("numpy.array([x])", "result"),
    ],
)
def test_results_of_any_shape_count(shared, result, name):
    shared.run(f"""
        import dataclasses, numpy
        Scores = dataclasses.make_dataclass("Scores", ["acc"])
        def train(x):
            report({{{name!r}: -x}})
            return {result}
        sweep = launch(train, grid(x=[1, 2]))
    """)
    assert shared.value(f"sweep.best({name!r}, mode='max').index") == 1
    assert shared.value(f"sweep.to_dataframe()[{name!r}].tolist()") == [1, 2]
    assert shared.value(f"sweep.summary({name!r})['mean'].tolist()") == [1, 2]


def test_a_result_that_holds_itself_is_summarised(shared):
    shared.run("""
        def train():
            result = {"acc": 1}
            result.update(dict.fromkeys("abcdefghijklmnopqrstuvwxyz", result))
            return result
    """)
    assert shared.value("launch(train, [{}]).best('acc', mode='max').index") == 0


def test_the_source_outlives_the_payload_and_a_copy_opens_by_path(shared, shared_workspace):
    shared_workspace.write("helper_for_source.py", "def twice(x): return 2 * x\n")
    shared.run("from helper_for_source import twice\ndef train(lr): return twice(lr)  # first")
    shared.run("%%gpu_sweep lr=[1, 2] seed=[0] --wait\n!true\ntrain(lr) + seed")
    shared.run("def train(lr): return 0  # second")
    shutil.copytree(shared.value("str(sweep.path)"), shared.folder / "theirs" / "copy")
    shared.run("import pathlib; copy = attach(pathlib.Path('theirs/copy'))")
    source = shared.value("copy.source")
    for text in ("return 2 * x", "# first", "%%gpu_sweep lr=[1, 2] seed=[0] --wait\n!true\n"):
        assert source.count(text) == 1
    assert "second" not in source and "get_ipython" not in source
    assert shared.value("copy.results(), repr(copy)") == (
        [2, 4],
        "<Sweep of train over lr, seed: 2 done>",
    )
    assert "theirs/copy" in shared.fails("attach(pathlib.Path('theirs'))")
    assert "attach(pathlib.Path('theirs/copy'))" in shared.fails("attach('theirs/copy')")
    header, row = shared.run("list_sweeps()").displays[0]["text/plain"].splitlines()
    assert header.split() == ["NAME", "TITLE", "LAUNCHED", "JOBS"]
    assert row.startswith(shared.value("sweep.name")) and row.endswith("2 done")


def test_the_source_has_each_version_that_a_job_ran(shared):
    shared.run("def train(x): return 'old'\nlaunch(train, grid(x=[1]), name='v').wait()")
    shared.run("def train(x): return 'new'")
    shared.run("sweep = launch(train, grid(x=[1, 2]), name='v', if_changed='keep').wait()")
    _, first, second = shared.value("sweep.source").split("===== code_version")
    assert "'old'" in first and "'new'" in second


def test_a_direction_is_guessed_only_from_a_whole_word():
    for mode, names in {
        "max": "val_acc val/acc1 Accuracy valAcc mAP top_1 ep_return f1 recall@5",
        "min": "loss valLoss dice_loss top1_error rmse",
        None: "grad_accum_steps lr terrain lossless_ratio loss_scale reward_std heatmap neg_log_loss",
    }.items():
        assert {name: guess_mode(name) for name in names.split()} == dict.fromkeys(
            names.split(), mode
        )
    assert guess_order(["lr", "acc", "test_acc", "val_loss"]) == ("val_loss", "min")
    assert guess_order(["grad_accum_steps"]) is None


def labels_of(values):
    jobs = [JobState(n, str(n), 0, {"x": value}) for n, value in enumerate(values)]
    labels = Labels(jobs)
    return [labels.of(job)["x"][0] for job in jobs]


def test_labels_show_what_differs():
    paths = [f"/data/projects/imagenet/preprocessed/{n}/shards/train.tar" for n in ("v1", "v22")]
    assert labels_of(paths) == ["…v1…", "…v22…"]
    assert labels_of([0.1, 0.100000000001]) == ["0.1", "0.100000000001"]
    assert labels_of([1, "1", True, None, math.inf]) == ["1", "'1'", "True", "None", "inf"]


@given(st.lists(st.text("ab/", max_size=4), min_size=2, unique=True), st.integers(0, 60))
def test_labels_are_short_and_never_coincide(middles, padding):
    labels = labels_of([f"{'x' * padding}{each}{'y' * padding}" for each in middles] + ["z"])
    assert len(set(labels)) == len(labels) and max(map(len, labels)) < 36
