"""Sweeps that a release's own code stored work with ours. Running beside one is refused."""

import json
import tempfile
import zipfile
from pathlib import Path

import pytest
from harness import until

# Made by `git archive -o FILE COMMIT jupyter_gpujobs`, so that the tests need no history.
FIXTURES = Path(__file__).parent / "fixtures"
OLDEST = "8dedc94"  # it stored no source
NOTEBOOK = """
import dataclasses, enum, functools, logging, numpy, kit
from kit import OPTIONS
class Kind(enum.Enum):
    ADAM = "adam"
@dataclasses.dataclass
class Model:
    width: int
    kind: Kind = Kind.ADAM
    def size(self): return self.width * SCALE
@functools.cache
def cached(x): return x + kit.OFFSET
SCALE, data, log = 2, numpy.arange(200_000), logging.getLogger("training")
earlier = launch(lambda: 7, [{}], name="earlier").wait()
def train(model, n):
    report(loss=1 / (n + 1))
    assert n or os.path.exists("go"), "not yet"
    return model, cached(n) + int(data[1]) + OPTIONS["rate"] + earlier[0].result(), log.name
configs = grid(model=[Model(3)], n=[0, 1])
"""
CELL = "%%gpu_sweep n=[0, 1] --name cell\nassert n or os.path.exists('go')\nModel(n).size()"
TENSORS = """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)
    def forward(self, x): return self.layer(x)
torch.manual_seed(0)
net, inputs = Net(), torch.ones(600, 600)
def train(scale):
    assert scale.item() or os.path.exists("go")
    return net, inputs[0, :2] * scale
configs = grid(scale=[torch.tensor(0.0), torch.tensor(2.0)])
"""


@pytest.fixture(params=[pytest.param(OLDEST, marks=pytest.mark.heavy), "7fbea71"])
def old_kernel(request, workspace):
    workspace.cards("16")
    folder = workspace.root / "site-packages"
    zipfile.ZipFile(FIXTURES / f"release-{request.param}.zip").extractall(folder)
    # The oldest release cannot read the leases of tests that run beside this one.
    runtime = tempfile.TemporaryDirectory()
    request.addfinalizer(runtime.cleanup)
    workspace.env["GPUJOBS_RUNTIME_DIR"] = runtime.name
    workspace.write("kit.py", "OFFSET = 10\nOPTIONS = {'rate': 100}")
    kernel = workspace.kernel(PYTHONPATH=f"{folder}:{workspace.env['PYTHONPATH']}")
    assert kernel.value("sys.modules['jupyter_gpujobs'].__file__").startswith(str(folder))
    kernel.release = request.param
    return kernel


@pytest.mark.slow
def test_old_nested_results_count_and_look_alike_settings_are_not_merged(old_kernel, workspace):
    old_kernel.run("""
        def train(x, seed):
            report(acc=-x)
            return {"acc": [x], "test": {"acc": x + seed}}
        launch(train, grid(x=[1, 2], seed=range(2)), name="nested").wait()
        texts = [{"text": f"{'a' * 150}{x}{'b' * 150}"} for x in range(2)]
        launch(lambda cfg, seed: 1, grid(cfg=texts, seed=range(2)), name="alike").wait();
    """)
    kernel = workspace.kernel()
    kernel.run("sweep = attach('nested')")
    assert kernel.value("sweep.best('acc', mode='max').index") == 2
    source = kernel.value("sweep.source")
    assert source is None if old_kernel.release == OLDEST else "report(acc=-x)" in source
    assert kernel.value("sweep.summary('test.acc')['mean'].tolist()") == [1.5, 2.5]
    assert kernel.value("attach('alike').summary('result').n.tolist()") == [2, 2]


@pytest.mark.slow
def test_old_sweeps_open_retry_and_resume(old_kernel, workspace):
    old_kernel.run(NOTEBOOK)
    old_kernel.run("for name in ('retried', 'resumed'): launch(train, configs, name=name).wait()")
    old_kernel.run(CELL)
    old_kernel.run("sweep.wait();")
    kernel = workspace.kernel()
    kernel.run(NOTEBOOK + "sweep = attach('retried')")
    assert kernel.value("statuses(sweep), sweep[1].metrics") == (["failed", "done"], {"loss": 0.5})
    assert "not yet" in kernel.value("sweep[0].traceback")
    assert kernel.value("sweep[1].config == configs[1]")
    workspace.write("go")
    kernel.run("expected = [train(**config) for config in configs]")
    assert kernel.value("sweep.retry_failed().results() == expected")
    kernel.run("sweep = launch(train, configs, name='resumed')")
    assert kernel.value("sweep.results() == expected, [j.attempts for j in sweep]") == (
        True,
        [2, 1],
    )
    kernel.run(CELL)
    assert kernel.value("sweep.results(), [j.attempts for j in sweep]") == ([0, 2], [2, 1])
    assert "from release 0.2.0 on" in kernel.fails("sweep[1].variables['n']")
    assert "this has changed: SCALE" in kernel.fails(
        "SCALE = 3; launch(train, configs, name='resumed')"
    )


@pytest.mark.heavy
def test_old_sweeps_with_tensors_open_retry_and_resume(old_kernel, workspace):
    old_kernel.run(TENSORS)
    old_kernel.run("for name in ('retried', 'resumed'): launch(train, configs, name=name).wait()")
    kernel = workspace.kernel()
    kernel.run(TENSORS + "returned, row = attach('retried')[1].result()")
    assert kernel.value("type(returned) is Net, torch.equal(returned(row), net(row))") == (
        True,
        True,
    )
    workspace.write("go")
    for code in ("attach('retried').retry_failed()", "launch(train, configs, name='resumed')"):
        kernel.run(f"sweep = {code}")
        assert kernel.value("[row.tolist() for _, row in sweep.results()]") == [[0, 0], [2, 2]]
        assert kernel.value("[job.attempts for job in sweep]") == [2, 1]


@pytest.mark.slow
def test_two_releases_share_neither_a_card_nor_a_running_sweep(old_kernel, workspace):
    kernel, refusal = workspace.kernel(), "another release of jupyter_gpujobs"
    kernel.run("ours = launch(lambda: gate('ours'), [{}], name='ours')")
    kernel.run("until(lambda: ours[0].attempts); ours.pause(); [later] = ours.add([{}])")
    error = old_kernel.fails("attach('ours').cancel()")
    assert refusal in error or old_kernel.release == OLDEST  # which cannot even read our journal
    workspace.write("ours")
    kernel.run("ours[0].result()")
    old_kernel.run("old = launch(gate, [{}], name='old'); until(lambda: old[0].attempts)")
    assert refusal in kernel.fails("launch(int, [{}])")
    assert refusal in kernel.fails("attach('old').cancel()")
    kernel.run(f"ours.unpause(); until(lambda: {refusal!r} in later.reason)")
    assert kernel.value("later.attempts, statuses(attach('old'))") == (0, ["running"])
    workspace.write("go")
    assert (old_kernel.value("old.results()"), kernel.value("ours.results()")) == (
        [None],
        [None] * 2,
    )


@pytest.mark.heavy
def test_an_old_release_takes_no_card_that_we_hold(old_kernel, workspace):
    kernel = workspace.kernel()
    kernel.run("ours = launch(gate, [{}], name='ours'); until(lambda: ours[0].attempts)")
    old_kernel.run("old = launch(int, [{}]); until(lambda: old.done or 'ours' in old[0].reason)")
    assert old_kernel.value("old[0].attempts") == 0


@pytest.mark.slow
def test_what_a_later_release_adds_to_the_store_is_passed_over(workspace, kernel):
    kernel.run("launch(lambda: report(loss=1) or open('go').close(), [{}], name='x').wait()")
    until(lambda: not workspace.processes())
    journal = workspace.store / "x/journal.jsonl"
    records = [json.loads(line) | {"new": 1} for line in journal.read_text().splitlines()]
    for record in records:
        for part in [record.get("plan", {}), *(record["devices"] if "slots" in record else [])]:
            part["new"] = 1
    journal.write_text("".join(f"{json.dumps(each)}\n" for each in [*records, {"event": "new"}]))
    [manifest] = workspace.store.glob("x/payloads/*/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"new": 1}))
    (workspace.store / "x/jobs/0/reports.jsonl").write_text('[1,0,0,{"loss":1},"new"]\n')
    workspace.write("go")
    kernel.run("sweep = attach('x').retry_failed()")
    assert kernel.value("sweep.results(), len(sweep.history())") == ([None], 2)
