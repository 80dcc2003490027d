"""Curves and bars for a job that never calls `report`."""

import json
import time
from pathlib import Path

import pytest
from harness import until
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpujobs.store import jobfiles, reports
from jupyter_gpujobs.store.layout import JobPaths
from jupyter_gpujobs.store.records import Attempt
from jupyter_gpujobs.worker.emitted import lines
from jupyter_gpujobs.worker.emitted.printed import PrintedMetrics
from jupyter_gpujobs.worker.reporting import Channel

LINES = {
    "Epoch [3/10], Train Loss: 0.41 | acc = 91.2%": {"train_loss": 0.41, "acc": 91.2},
    "step 200 loss 0.41": {"loss": 0.41},
    "step 1,000: train loss 1.5, val loss 1.6, lr 3e-4": {
        "train_loss": 1.5,
        "val_loss": 1.6,
        "lr": 3e-4,
    },
    "Train Epoch: 1 [640/60000 (1%)]\tLoss: 2.30": {"loss": 2.3},
    "Test set: Average loss: 0.04, Accuracy: 9871/10000 (99%)": {"average_loss": 0.04},
    "[1,  2000] loss: 2.208": {"loss": 2.208},
    "loss: 2.301  [   64/60000]": {"loss": 2.301},
    "[Epoch 1/200] [Batch 0/938] [D loss: 0.6] [G loss: -1.2]": {"d_loss": 0.6, "g_loss": -1.2},
    "| epoch 1 | 200/2928 batches | ms/batch 31.9 | loss 8.11 | ppl 3330.7": {
        "ms_batch": 31.9,
        "loss": 8.11,
        "ppl": 3330.7,
    },
    "{'loss': '0.5', 'grad_norm': 1.25, 'epoch': 0.5}": {"loss": 0.5, "grad_norm": 1.25},
    "2026-01-02 12:30:01,123 INFO epoch=2 loss=tensor(0.5, grad_fn=<Mean>)": {"loss": 0.5},
    "Episode 20\tAverage reward: 200": {"average_reward": 200},
    "Epoch 3 finished with loss 0.25 in 1.5 s": {"loss": 0.25},
    "Epoch 2: loss=inf - 12s/step - time: 1m 30s": {"loss": float("inf")},
    "epoch 1 loss 0,41": {},
    "epoch 1 loss: 1,234.5 cost: 1,234": {"loss": 1234.5},
    "Epoch 0 loss 1: 0.333 loss 2: 0.25": {},
    "Cost after iteration 100: 0.36": {"cost": 0.36},
    "Epoch 1 259.8it/s kl: 0.5": {"kl": 0.5},
    "Epoch 4: val_loss improved from 0.5 to 0.4": {},
    "Validation loss: 0.5 --> 0.4, saving": {},
    "losses: [0.1, 0.2] loss: 0.1 0.2": {},
    "class 3 accuracy: 0.9": {},
    "Best epoch: 7, loss: 0.3": {},
    "Namespace(lr=0.1, epochs=10, loss_weight=0.5)": {},
    "Step 2: installing python 3.11, rows: 500": {},
    "torch 2.1.0, error: 404": {},
    "loss array(5.e-05)": {"loss": 5e-05},
    "change in loss: -0.01, loss: 0.8": {"change_in_loss": -0.01, "loss": 0.8},
    "     10/     40: 2.05": {"value": 2.05},
    "[EPOCH]: 1, [LOSS]: 1.1": {"loss": 1.1},
    "Error (MSE) on test set: 0.25": {"test_mse": 0.25},
}


@pytest.mark.parametrize(("text", "metrics"), LINES.items())
def test_a_line_gives_its_clear_numbers_and_no_others(text, metrics):
    assert {each.name: each.value for each in lines.parse(text).found} == metrics


@given(st.text("0123456789.,:=/%[]e- ") | st.text(), st.floats(allow_nan=False))
@pytest.mark.heavy
def test_any_line_can_be_read_and_a_number_is_read_exactly(noise, value):
    lines.parse(f"epoch {noise} loss {noise}")
    assert [each.value for each in lines.parse(f"Epoch 1, loss: {value!r}").found] == [value]


def feed(folder, text):
    paths = JobPaths(folder)
    channel = Channel(Attempt(0, 0, 1, 0, {}), paths)
    printed = PrintedMetrics(channel)
    for at in range(0, len(text), 7):
        printed.feed(text[at : at + 7].encode())
    printed.finish()
    channel.close()
    curves = {}
    for each in reports.everything(paths):
        for name, value in each.metrics.items():
            curves.setdefault(name, []).append((each.step, value))
    return curves, jobfiles.read_progress(paths).fraction


OUTPUTS = {
    "Epoch 1/4\ntrain Acc: 0.1\nval Acc: 0.2\nEpoch 2/4\ntrain Acc: 0.3\n": (
        {"train_acc": [(0, 0.1), (1, 0.3)], "val_acc": [(0, 0.2)]},
        0.25,
    ),
    "train loss: 0.1 acc: 0.2 | val loss: 0.3 acc: 0.4\n": (
        {
            "train_loss": [(0, 0.1)],
            "acc": [(0, 0.2)],
            "val_loss": [(0, 0.3)],
            "val_acc": [(0, 0.4)],
        },
        None,
    ),
    "Epoch [1/2], Step [4/4], Loss: 0.9\nEpoch 1 loss: 0.5\nEpoch [2/2], Step [2/4], Loss: 0.7\n": (
        {"loss": [(4, 0.9), (6, 0.7)], "epoch_loss": [(1, 0.5)]},
        0.75,
    ),
    "\r 30%|███  | 3/10 [00:01<00:02, 3it/s, loss=9.0]Epoch 0/10 loss 0.5\n": (
        {"loss": [(0, 0.5)]},
        0.1,
    ),
    "Epoch 2/2 loss 0.5\nEpoch 1/2 loss 0.6\n": ({"loss": [(2, 0.5), (3, 0.6)]}, None),
    "Training:\n loss: 0.1\nValidation:\n loss: 0.9\n loss: 0.2\n": (
        {"loss": [(0, 0.1), (1, 0.2)], "val_loss": [(0, 0.9)]},
        None,
    ),
    "Epoch 1 (warmup) | loss: 0.9\nEpoch 2 | loss: 0.1\n": ({"loss": [(1, 0.9), (2, 0.1)]}, None),
    "{'loss': 0.1, 'train': 'train'}\n{'loss': 0.9, 'train': 'eval'}\n": (
        {"loss": [(0, 0.1)], "eval_loss": [(0, 0.9)]},
        None,
    ),
    "loss: 0.5\nOld model, loss: 0.9\n": ({"loss": [(0, 0.5)]}, None),
    'Traceback (most recent call last):\n  File "x"\n    loss = 0.5\nValueError: loss 9.5\n': (
        {},
        None,
    ),
}


@pytest.mark.parametrize(("text", "expected"), OUTPUTS.items())
def test_lines_become_curves_that_are_not_mixed(tmp_path, text, expected):
    assert feed(tmp_path, text) == expected


FINALS = {
    "Epoch 1 loss: 0.9\nEpoch 2 loss: 1,234\n": {},
    "Epoch 1 loss: 0.9 kl: 0.5\nEpoch 2 loss: 0.8 kl: n/a": {"loss": 0.8},
    "Epoch 1 loss 0.9 kl 0.5\nEpoch 2 loss 0.8\nEpoch 3 loss 0.7\n": {"loss": 0.7},
    "Epoch 1 loss 0.9\nEpoch 2 loss 0.8 val_acc 0.5\nEpoch 3 loss 0.7\n": {
        "loss": 0.7,
        "val_acc": 0.5,
    },
    "Epoch 1 loss 0.9\nEpoch 1: loss did not improve from 0.5\nEpoch 2\n": {"loss": 0.9},
    "val loss: 2.3\nEpoch 1 val loss: 0.5\n": {"epoch_val_loss": 0.5},
    "Before, accuracy: 0.1\nAfter, accuracy: 0.9\n": {},
    "Epoch 1 | loss: 0.1 (train) | loss: 0.2 (val)\n": {"train_loss": 0.1, "val_loss": 0.2},
    "Epoch 1 train\nloss: 0.1\nEpoch 1 val\nloss: 0.2\n": {"loss": 0.1, "val_loss": 0.2},
    "Epoch 2 loss 0.2\nRestoring model from epoch 1 with loss 0.1\n": {"loss": 0.2},
    "accuracy: 0.9\nclass 3 accuracy: 0.5\n": {"accuracy": 0.9},
}


@pytest.mark.parametrize(("text", "final"), FINALS.items())
def test_a_series_that_stops_while_its_line_goes_on_has_no_final_value(tmp_path, text, final):
    assert feed(tmp_path, text)[0]
    assert reports.LastMetrics(JobPaths(tmp_path), 1).update() == final


PIECES = [
    "1%",
    "1%|",
    "| ",
    " [",
    "0:0<",
    "]",
    "loss",
    " ",
    "epoch 1",
    "1,000",
    ": ",
    "0.5",
    "'",
    "(",
    "a",
]


@pytest.mark.heavy
@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5), st.sampled_from(PIECES))
def test_no_line_takes_long_to_read(repeated, last):
    line = f"loss {''.join(repeated) * 2000}"[:1990] + f"{last}\n"
    printed = PrintedMetrics(Channel(Attempt(0, 0, 1, 0, {}), JobPaths(Path()), is_recorded=False))
    began = time.thread_time()  # which a busy machine does not stretch
    printed.feed(line.encode())
    assert time.thread_time() - began < 0.1, line[:80]


@pytest.mark.slow
def test_a_flood_of_percentages_delays_no_cancel(shared):
    shared.run("""
        def work():
            while True: print("loss " + "1%| " * 450)
        sweep = launch(work, [{}], timeout=1)
    """)
    assert shared.value("statuses(sweep.wait(30))") == ["timed_out"]


@pytest.mark.heavy
def test_printed_numbers_feed_every_view_which_says_so(shared, shared_workspace):
    shared.run("""
        def train(lr):
            for epoch in range(1, 4):
                print(f"Epoch [{epoch}/3], Train Loss: {lr / epoch} | acc = 91.2%")
            loss = 7.5
            assert lr < 9
        sweep = launch(train, grid(lr=[3.0, 6.0, 9.0]), name="printed").wait()
    """)
    assert shared.value("sweep[2].metrics") == {"train_loss": 3.0, "acc": 91.2}
    assert shared.value(
        "sweep.history()[['step', 'train_loss', 'source']].values.tolist()[:3]"
    ) == [[step, 3.0 / step, "printed"] for step in (1, 2, 3)]
    assert shared.value("sweep.to_dataframe().train_loss.tolist()") == [1.0, 2.0, 3.0]
    assert shared.value("sweep.best('train_loss', mode='min').index") == 0
    assert "from printed lines" in shared.value("sweep.plot('acc').axes[0].get_ylabel()")
    status = shared_workspace.python("-m", "jupyter_gpujobs", "status", "printed").stdout
    assert "taken from printed lines (train_loss, acc)" in status
    assert "taken from printed lines" in json.dumps(shared.run("sweep").displays)
    assert shared.value("launch(train, grid(lr=3.0), auto_metrics=False).wait()[0].metrics") == {}


@pytest.mark.slow
def test_one_report_turns_it_off_and_the_more_exact_source_wins(shared):
    shared.run("""
        from tqdm.auto import tqdm
        def train(reports):
            print("Epoch 1 loss 9.0 acc 0.5")
            for split, loss in (("Training", 1 / 3), ("Val", 0.25)):
                for _ in (bar := tqdm(range(2), desc=split)):
                    bar.set_postfix(loss=loss, kl="1.5", phase="warm")
            if reports:
                report(score=1)
        sweep = launch(train, grid(reports=[False, True])).wait()
    """)
    emitted = {"acc": 0.5, "loss": 1 / 3, "kl": 1.5, "val_loss": 0.25, "val_kl": 1.5}
    assert shared.value("[job.metrics for job in sweep]") == [emitted, {"score": 1}]
    assert shared.value("sweep.history().loss.dropna().tolist()") == [1 / 3] * 2
    assert shared.value("sweep.history().groupby('job').size()[1].item()") == 1


def test_printed_numbers_never_prune(shared):
    shared.run("""
        import optuna
        def train(x):
            for step in range(3):
                print(f"step {step} loss 9.5")
            until(lambda: (current_job().path.parent / "emitted.jsonl").exists())
            return x
        study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=1))
        space = lambda trial: {"x": trial.suggest_float("x", 0, 1)}
        sweep = launch_study(train, study, space, 2, metric="loss").wait()
    """)
    assert shared.value("[trial.intermediate_values for trial in study.trials]") == [{}, {}]
    assert "Only what it passes to report()" in shared.value("sweep.notices[0]")


BARS = {
    "for epoch in range(1, n + 1):\n    for i in tqdm(range(10), mininterval=0): hold(epoch, i)": 0.375,
    "for epoch in iter((1, 2)):\n    for i in tqdm(range(10), mininterval=0): hold(epoch, i)": None,
    "for epoch in iter((1, 2)):\n"
    "    for i in tqdm(range(10), f'Epoch {epoch}/4', mininterval=0): hold(epoch, i)": 0.375,
    "for epoch in iter((1, 2)):\n    print(f'Epoch {epoch}/4')\n"
    "    for i in tqdm(range(10), mininterval=0): hold(epoch, i)": 0.25,
    "list(tqdm(range(3)))\nfor i in tqdm(range(10), mininterval=0): hold(2, i)": 0.5,
}


@pytest.mark.parametrize(("body", "fraction"), BARS.items())
def test_one_bar_per_epoch_is_not_taken_for_the_whole(shared, body, fraction):
    shared.run("""
        from tqdm import tqdm
        def hold(*at):
            if at == (2, 5): print("holding"); gate()
    """)
    shared.run(f"%%gpu_sweep n=[4]\nprint(n)\n{body}")
    until(lambda: "holding" in shared.value("sweep[0].log"))
    until(lambda: shared.value("sweep[0].progress") == fraction, timeout=20)


def test_report_takes_a_dict_and_refuses_a_nameless_value(shared):
    shared.run("""
        def train(how):
            if how == "dict":
                report({"loss": 1, "val": {"acc": 2}, "note": "text", "per_class": [1, 2]})
                report({"train/loss": 3}, step=7)
                report(metrics={"loss": 4, "step": 9})
                report(10, loss=5)
            else:
                report(how)
        sweep = launch(train, grid(how=["dict", 0.5, 3])).wait()
    """)
    assert shared.value("sweep[0].metrics") == {"loss": 5, "val.acc": 2, "train/loss": 3}
    assert shared.value("sweep.history().step.tolist()[:4]") == [0, 7, 9, 10]
    assert all("a value without a name" in shared.value(f"sweep[{n}].reason") for n in (1, 2))
    [notice] = shared.value("sweep.notices")
    assert notice.startswith("report() left out 'per_class'")


LIBRARIES = {
    "tensorboard": """
        from torch.utils.tensorboard import SummaryWriter
        writer = SummaryWriter()
        for step in (10, 20):
            writer.add_scalar("loss", torch.tensor(1 / step, dtype=torch.float64), step)
        writer.close()
        expected = [(10, 0.1), (20, 0.05)]
    """,
    "wandb": """
        import wandb
        run = wandb.init(mode=["offline", "disabled"][n])
        wandb.log({"loss": 0.5, "note": "text", "per_class": [1, 2]})
        run.log({"loss": 0.25}, step=5)
        wandb.finish()
        expected = [(0, 0.5), (5, 0.25)]
    """,
    "mlflow": """
        import mlflow
        mlflow.set_tracking_uri(current_job().path.as_uri())
        mlflow.set_experiment("own")
        with mlflow.start_run():
            mlflow.log_metric("loss", 0.5)
            mlflow.log_metrics({"loss": 0.25}, step=5)
        expected = [(0, 0.5), (5, 0.25)]
    """,
    "keras": """
        import keras
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        fitted = model.fit(torch.ones(4, 1).numpy(), torch.ones(4).numpy(), epochs=2)
        expected = list(enumerate(fitted.history["loss"]))
    """,
    "lightning": """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(()))
            def training_step(self, batch):
                self.log("loss", 1 / 2**self.global_step, prog_bar=True)
                return self.weight * batch.sum()
            def configure_optimizers(self): return torch.optim.SGD(self.parameters())
        trainer = lightning.Trainer(max_epochs=2, log_every_n_steps=1, default_root_dir=f"out{n}")
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(1)))
        expected = [(1, 1.0), (2, 0.5)]
    """,
}


@pytest.mark.heavy
@pytest.mark.parametrize("source", LIBRARIES)
def test_what_a_job_gives_a_library_becomes_its_curve(shared, source):
    body = LIBRARIES[source].replace("\n        ", "\n")
    shared.run(f"%%gpu_sweep n=[0, 1] --env KERAS_BACKEND=torch\nimport torch\n{body}\nn, expected")
    for job, expected in shared.value("sweep.results()"):
        rows = f"sweep.history().query('job == {job}').dropna(subset='loss')"
        assert shared.value(f"list(zip({rows}.step, {rows}.loss))") == expected
        assert set(shared.value(f"list({rows}.source)")) == {source}
    assert all("has its own" in each for each in shared.value("sweep.notices"))
