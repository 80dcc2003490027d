"""Lightning, Hugging Face's Trainer and DistributedDataParallel, defined in notebook cells."""

import pytest

LIGHTNING = """
import dataclasses, lightning, torch
from torch.utils.data import DataLoader, TensorDataset
from jupyter_gpujobs.lightning import ReportCallback

@dataclasses.dataclass
class Settings:
    lr: float

class Model(lightning.LightningModule):
    def __init__(self, settings):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch):
        if current_job() and self.global_step == HOLD_AT:
            gate()
        loss = self.layer(batch[0]).square().mean()
        self.log("loss", loss)
        return loss
    def validation_step(self, batch):
        self.log("val/loss", self.layer(batch[0]).square().mean(), sync_dist=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.settings.lr)

HOLD_AT, data = None, TensorDataset(torch.rand(16, 2))

def train(seed, **options):
    model = Model(Settings(0.1))
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, logger=False, log_every_n_steps=2,
        default_root_dir=current_job().path if current_job() else "direct",
        callbacks=[ReportCallback()], **options,
    )
    trainer.fit(model, DataLoader(data, 4, shuffle=True), DataLoader(data, 8))
    return model

def steps(sweep, metric):
    return sweep.history().dropna(subset=metric).step.tolist()
"""


@pytest.mark.heavy
def test_lightning_gives_the_same_numbers_with_progress_and_curves(own_notebook):
    own_notebook.run(LIGHTNING)
    own_notebook.run("""
        lightning.seed_everything(99)
        HOLD_AT = 2
        sweep = launch(train, [{"seed": 1}])
        torch.manual_seed(1)
        direct = train(1)
        until(lambda: sweep[0].progress == 0.25 or sweep.done)
        open("go", "w").close()
        (model,) = sweep.results()
        assert type(model) is Model and torch.equal(model.layer.weight, direct.layer.weight)
        (checkpoint,) = sweep[0].path.rglob("*.ckpt")
        saved = torch.load(checkpoint, weights_only=False)["hyper_parameters"]
        assert saved["settings"] == Settings(0.1)
    """)
    assert own_notebook.value("steps(sweep, 'loss')") == [2, 4, 6, 8]
    assert own_notebook.value("steps(sweep, 'val/loss')") == [4, 8]


@pytest.mark.heavy
def test_a_fitted_lightning_module_knows_its_epoch_and_can_be_fitted_again(notebook):
    notebook.run(LIGHTNING.replace("callbacks=[ReportCallback()], ", ""))
    notebook.run("""
        model = train(0)
        def work():
            before = model.current_epoch, model.global_step
            trainer = lightning.Trainer(
                accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False
            )
            trainer.fit(model, DataLoader(data, 4))
            return before, model
        [(before, fitted)] = launch(work, [{}]).results()
    """)
    assert notebook.value("before, fitted.current_epoch, fitted.global_step") == ((2, 8), 1, 4)
    assert "Give it to a Trainer" in notebook.fails("fitted.optimizers()")


@pytest.mark.heavy
def test_lightning_on_two_devices_works_or_names_the_strategy(notebook):
    notebook.run(LIGHTNING)
    notebook.run("""
        HOLD_AT = 1
        configs = grid(seed=1, devices=2, strategy=["auto", "ddp"])
        sweep = launch(train, configs, gpu_ids=[0, 1], gpus_per_job=2)
        until(lambda: sweep[0].progress == 0.25 or sweep.done)
        assert not sweep.done, sweep[0].log
        open("go", "w").close()
        model, error = sweep.results(errors="return")
        assert type(model) is Model, model
    """)
    assert notebook.value("steps(sweep, 'val/loss')") == [2, 4]
    assert "ddp_notebook" in notebook.value("str(error)")
    assert notebook.value("len(list_sweeps())") == 1


@pytest.mark.heavy
def test_a_study_prunes_a_trainer_through_the_callback(shared):
    shared.run(LIGHTNING)
    shared.run("""
        import optuna
        def endless(devices):
            trainer = lightning.Trainer(
                accelerator="cpu", devices=devices, max_epochs=-1, logger=False,
                enable_checkpointing=False, callbacks=[ReportCallback()],
            )
            trainer.fit(Model(Settings(0.1)), DataLoader(data, 4), DataLoader(data, 8))
        study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=-1))
        space = lambda trial: {"devices": trial.number + 1}
        sweep = launch_study(endless, study, space, 2, metric="val/loss", gpu_ids=0, timeout=120)
    """)
    assert shared.value("statuses(sweep.wait())") == ["pruned", "pruned"]


@pytest.mark.heavy
def test_a_report_from_a_thread_or_a_pool_prunes_the_whole_job(shared):
    shared.run("""
        import multiprocessing, optuna, threading
        def keep_reporting():
            until(lambda: report(loss=1))
        def work(in_thread):
            try:
                if in_thread:
                    threading.Thread(target=keep_reporting).start()
                    gate()
                multiprocessing.get_context("spawn").Pool(1).apply(keep_reporting)
            finally:
                print("unwound")
        study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0))
        space = lambda trial: {"in_thread": trial.number == 0}
        sweep = launch_study(work, study, space, 2, metric="loss", timeout=60).wait()
    """)
    assert shared.value("statuses(sweep)") == ["pruned", "pruned"]
    assert shared.value("['unwound' in job.log for job in sweep]") == [True, True]


@pytest.mark.heavy
def test_hugging_face_gives_the_same_numbers_with_progress_and_curves(own_notebook):
    own_notebook.run("""
        import dataclasses, torch, transformers
        from jupyter_gpujobs.huggingface import ReportCallback

        @dataclasses.dataclass
        class Arguments(transformers.TrainingArguments):
            note: str = "from the notebook"

        class Hold(transformers.TrainerCallback):
            def on_step_begin(self, args, state, control, **others):
                if current_job() and state.global_step == 2:
                    gate()

        config = transformers.BertConfig(
            vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
        )
        rows = [{"input_ids": torch.randint(20, (5,)), "labels": i % 2} for i in range(16)]
        arguments = Arguments(
            max_steps=4, per_device_train_batch_size=4, logging_steps=1, eval_strategy="steps",
            eval_steps=2, save_steps=2, report_to=[], disable_tqdm=False,
        )
        def train(seed):
            arguments.seed = seed
            arguments.output_dir = str(current_job().path) if current_job() else "direct"
            trainer = transformers.Trainer(
                transformers.BertForSequenceClassification(config), arguments, train_dataset=rows,
                eval_dataset=rows, callbacks=[ReportCallback(), Hold()],
            )
            trainer.train()
            losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
            return losses, trainer.args.train_batch_size, trainer.model

        arguments._n_gpu = 4  # as in a kernel that sees four cards
        sweep = launch(train, [{"seed": 1}])
        arguments._n_gpu = 0
        torch.manual_seed(1)
        direct = train(1)
        until(lambda: sweep[0].progress == 0.5 or sweep.done)
        open("go", "w").close()
        (found,) = sweep.results()
        assert found[:2] == direct[:2], (found, direct)
        assert torch.equal(found[2].classifier.weight, direct[2].classifier.weight)
        saved = torch.load(sweep[0].path / "checkpoint-2/training_args.bin", weights_only=False)
        assert type(saved) is Arguments
        history = sweep.history()
        assert history.loss.dropna().tolist() == direct[0]
    """)
    assert own_notebook.value("history.dropna(subset='eval_loss').step.tolist()") == [2, 4]


@pytest.mark.heavy
def test_spawn_with_distributed_data_parallel(notebook):
    notebook.run("""
        import torch, torch.distributed as dist
        from tqdm.auto import tqdm
        class Net(torch.nn.Linear):
            pass
        def worker(rank, size):
            dist.init_process_group("gloo", rank=rank, world_size=size)
            model = torch.nn.parallel.DistributedDataParallel(Net(1, 1, bias=False))
            for step in tqdm(range(2), mininterval=0):
                if step == 1:
                    gate()
                model.zero_grad()
                model(torch.tensor([rank + 1.0])).backward()
            if rank == 0:
                report(gradient=model.module.weight.grad)
                torch.save(model.module, current_job().path / "net.pt")
            # A model that outlives its gloo group can deadlock on the GIL when it is freed.
            del model
            dist.destroy_process_group()
        def train():
            torch.multiprocessing.spawn(worker, args=(2,), nprocs=2)
            net = torch.load(current_job().path / "net.pt", weights_only=False)
            return type(net) is Net, os.environ["MASTER_PORT"]
        sweep = launch(train, [{}, {}], gpu_ids=[0, 1], gpus_per_job=2, jobs_per_gpu=2)
        until(lambda: all(job.progress == 0.5 for job in sweep) or "failed" in statuses(sweep))
        open("go", "w").close()
    """)
    (first, port), (second, other_port) = notebook.value("sweep.results()")
    assert first and second and port != other_port
    assert notebook.value("[job.metrics for job in sweep]") == [{"gradient": 1.5}] * 2


@pytest.mark.heavy
def test_the_callback_works_with_lightnings_other_name(shared):
    shared.run(LIGHTNING.replace(" lightning, torch", " pytorch_lightning as lightning, torch"))
    shared.run("sweep = launch(train, [{'seed': 1}]); sweep.results()")
    assert shared.value("steps(sweep, 'val/loss')") == [4, 8]


@pytest.mark.parametrize(
    ("module", "package"), [("lightning", "lightning"), ("huggingface", "transformers")]
)
def test_a_missing_trainer_gives_the_install_command(workspace, module, package):
    hidden = f"import sys; sys.modules[{package!r}] = sys.modules['pytorch_lightning'] = None"
    done = workspace.python("-c", f"{hidden}; import jupyter_gpujobs.{module}", check=False)
    assert f"pip install {package}" in done.stderr
