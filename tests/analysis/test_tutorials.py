"""Tutorials that are written over several cells, tried once, and then swept with one line."""

import json
import re
import textwrap

import pytest

pytestmark = pytest.mark.heavy

# The last cell is the one to sweep. `@` marks the value that the axis stands for, between its texts.
PYTORCH = """
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset, random_split
    import matplotlib.pyplot as plt
    torch.manual_seed(42)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ---
    print("loading")
    X = torch.randn(20_000, 8)
    y = (X[:, 0] * X[:, 1] > 0).long()
    train_set, test_set, _ = random_split(TensorDataset(X, y), [96, 64, 19_840])
    train_loader = DataLoader(train_set, batch_size=32, shuffle=True)
    ---
    batch, labels = next(iter(train_loader))
    plt.scatter(batch[:, 0], batch[:, 1], c=labels)
    plt.savefig("batch.png")
    ---
    class Net(nn.Module):
        def __init__(self, hidden=@hidden:16@):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Linear(8, hidden), nn.ReLU(), nn.Dropout(0.1), nn.Linear(hidden, 2)
            )
        def forward(self, x):
            return self.layers(x)
    model = Net().to(device)
    print(model)
    torch.save(model.state_dict(), "initial.pt")
    ---
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=@lr:0.1@, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    losses = []
    ---
    for epoch in range(3):
        model.train()
        for inputs, targets in train_loader:
            optimizer.zero_grad()
            loss = criterion(model(inputs.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        scheduler.step()
    losses[-1], len(losses), sum(test_set.indices)
"""
JAX = """
    import jax, jax.numpy as jnp, optax
    import flax.linen as nn
    from flax.training import train_state
    config = {"learning_rate": @learning_rate:0.05@, "width": @width:8@, "samples": 64}
    key = jax.random.PRNGKey(0)
    ---
    key, data_key, init_key = jax.random.split(key, 3)
    X = jax.random.normal(data_key, (config["samples"], 4))
    y = X.sum(1, keepdims=True)
    ---
    class MLP(nn.Module):
        width: int
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(nn.tanh(nn.Dense(self.width)(x)))
    model = MLP(config["width"])
    params = model.init(init_key, X)
    state = train_state.TrainState.create(
        apply_fn=model.apply, params=params, tx=optax.adam(config["learning_rate"])
    )
    ---
    @jax.jit
    def train_step(state, x, y):
        loss_fn = lambda p: jnp.mean((state.apply_fn(p, x) - y) ** 2)
        loss, grads = jax.value_and_grad(loss_fn)(state.params)
        return state.apply_gradients(grads=grads), loss
    ---
    for step in range(5):
        state, loss = train_step(state, X, y)
    float(loss), int(state.step), float(X.sum())
"""
SCIKIT_LEARN = """
    import numpy as np, pandas as pd
    from sklearn.datasets import load_wine
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import KFold, train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    ---
    df = load_wine(as_frame=True).frame
    df["kind"] = df.target.map(str)
    df.to_csv("wine.csv")
    df.head()
    ---
    X, y = df.drop(columns=["target", "kind"]), df.target
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=@test_size:0.3@, random_state=0)
    ---
    %%time
    forest = RandomForestClassifier(@n_estimators:3@, max_depth=2, random_state=0)
    model = make_pipeline(StandardScaler(), forest)
    oof = np.zeros(len(X_train))
    ---
    for rows, held in KFold(3, shuffle=True, random_state=1).split(X_train):
        model.fit(X_train.iloc[rows], y_train.iloc[rows])
        oof[held] += model.predict_proba(X_train.iloc[held])[:, 0]
    float(oof.std()), len(oof), sum(X_test.index)
"""
LIGHTNING = """
    import lightning as L, torch
    from torch.utils.data import DataLoader, TensorDataset
    L.seed_everything(7)
    ---
    X = torch.randn(64, 4)
    loader = DataLoader(TensorDataset(X, X.sum(1, keepdim=True)), @batch_size:16@, shuffle=True)
    ---
    class Regressor(L.LightningModule):
        def __init__(self, lr=@lr:0.1@):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(4, 1)
        def training_step(self, batch, index):
            return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)
    model = Regressor()
    trainer = L.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
    ---
    trainer.fit(model, loader)
    model.layer.weight.sum().item(), trainer.current_epoch, X.sum().item()
"""
HUGGING_FACE = """
    import torch
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
    from transformers import set_seed
    set_seed(0)
    ---
    rows = [{"input_ids": torch.randint(0, 20, (6,)), "labels": n % 2} for n in range(16)]
    ---
    config = BertConfig(
        vocab_size=20, hidden_size=8, num_hidden_layers=@num_hidden_layers:1@, num_attention_heads=1,
        intermediate_size=8,
    )
    model = BertForSequenceClassification(config)
    arguments = TrainingArguments(
        "out", learning_rate=@learning_rate:0.01@, num_train_epochs=2, per_device_train_batch_size=4,
        save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True,
    )
    trainer = Trainer(model=model, args=arguments, train_dataset=rows)
    ---
    output = trainer.train()
    output.training_loss, output.global_step, int(rows[0]["input_ids"].sum())
"""
# Each has an axis of the optimiser's, one that changes how many numbers are drawn, and the start of
# the line that makes its data.
TUTORIALS = {
    "pytorch": (PYTORCH, {"lr": 0.3, "hidden": 4}, "X = "),
    "jax": (JAX, {"learning_rate": 0.2, "width": 3}, "X = "),
    "scikit-learn": (SCIKIT_LEARN, {"n_estimators": 5, "test_size": 0.5}, "df = "),
    "lightning": (LIGHTNING, {"lr": 0.02, "batch_size": 8}, "X = "),
    "hugging face": (HUGGING_FACE, {"learning_rate": 0.05, "num_hidden_layers": 2}, "rows = "),
}
RUN_ALL = """
import json, sys
results = []
for *cells, last in json.load(sys.stdin):
    exec("\\n".join(cells), names := {"__name__": "__main__"})
    results.append(eval(last, names))
open("expected.json", "w").write(json.dumps(results))
"""


def cells_of(text, **values):
    filled = re.sub(r"@(\w+):([\d.]+)@", lambda found: str(values.get(found[1], found[2])), text)
    return textwrap.dedent(filled).strip().split("\n---\n")


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_gives_what_run_all_gives_and_has_real_replicates(workspace, name):
    text, values, data = TUTORIALS[name]
    key, other = values
    edits = [{key: values[key]}, values]
    scripts = ["\n".join(cells_of(text, **each)).replace("%%time", "") for each in edits]
    texts = json.dumps([each.splitlines() for each in scripts])
    workspace.python("-c", RUN_ALL, input=texts, MPLBACKEND="agg")
    expected = json.loads((workspace.folder / "expected.json").read_text())

    kernel, cells = workspace.kernel(), cells_of(text)
    for number, cell in enumerate(cells):
        kernel.run(cell, cell=f"c{number}")
    files = {path: path.stat().st_mtime_ns for path in workspace.folder.glob("[a-z]*.*")}

    def sweep(line):
        reply = kernel.run(f"%%gpu_sweep {line} --wait\n{cells[-1]}", cell=f"c{len(cells) - 1}")
        assert reply.stream("stderr") == ""
        return [list(each) for each in kernel.value("sweep.results()")]

    def plan():
        return kernel.value("sweep.source").partition("# Each job first runs")[2]

    assert sweep(f"{key}=[{values[key]}]") == expected[:1]
    assert plan() and f"\n{data}" not in plan()
    assert sweep(f"{key}=[{values[key]}] {other}=[{values[other]}]") == expected[1:]
    scores, lengths, data_sums = zip(*sweep("seed=range(2)"), strict=True)
    assert scores[0] != scores[1] and len(set(lengths)) == len(set(data_sums)) == 1
    assert {path: path.stat().st_mtime_ns for path in files} == files
