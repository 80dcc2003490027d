"""The magics and the dashboard on Colab's pins, our minimum versions, and the newest Python."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from page import Page, words

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[2]
PROJECT = (ROOT / "pyproject.toml").read_text()
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", PROJECT)
COLAB = {"ipython": "7.34.0", "ipykernel": "6.17.1", "ipywidgets": "7.7.1", "traitlets": "5.7.1"}
UV = [sys.executable, "-m", "uv", "pip"]
EXTRAS = ("pandas", "plot", "optuna")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def installed(python):
    packages = json.loads(run(*UV, "list", "-q", "--format", "json", "--python", python))
    return {each["name"]: each["version"] for each in packages}


def colab(python):
    page = ["jupyterlab", "jupyterlab_widgets<3"]  # which can draw the widgets of ipywidgets 7
    run(*UV, "install", "-q", "--python", python, *page, *(f"{k}=={v}" for k, v in COLAB.items()))
    run(python, "-m", "pip", "install", "-q", f"{ROOT}[{','.join(EXTRAS)}]")
    assert installed(python).items() >= COLAB.items()


def minimum(python):
    lowest = ["--resolution", "lowest-direct", *(f"--extra={each}" for each in EXTRAS)]
    # pandas 1.5 does not say that it needs NumPy 1.
    others = ["ipykernel>=6.17.1", "numpy>=1.23,<2"]
    run(*UV, "install", "-q", "--python", python, *lowest, "-r", ROOT / "pyproject.toml", *others)
    run(*UV, "install", "-q", "--python", python, "--no-deps", ROOT)
    versions = installed(python)
    for name, least in re.findall(r'"([\w-]+)>=([\d.]+)"', PROJECT):
        assert name == "distributed" or f"{versions[name]}.".startswith(f"{least}."), name


def latest(python):
    run(*UV, "install", "-q", "--python", python, "ipykernel", f"{ROOT}[{','.join(EXTRAS)}]")


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("version", "install"),
    [("3.11.9", colab), (OLDEST, minimum), (NEWEST, latest)],
    ids=["colab", "minimum", "newest"],
)
def test_a_notebook_works(workspace, lab, tmp_path, version, install):
    assert f'requires-python = ">={OLDEST}"' in PROJECT
    create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", tmp_path / "env"]
    run(*create, f"python={version}", "pip")
    install(python := tmp_path / "env/bin/python")
    workspace.cards("16,16")
    kernel = workspace.kernel(python)
    assert kernel.value("sys.version").startswith(version)
    assert kernel.value("sys.modules['jupyter_gpujobs'].__file__").startswith(str(tmp_path))
    kernel.run("def command(pid): return open(f'/proc/{pid}/cmdline').read()")
    is_forked = "launch(lambda: command('self') == command(os.getppid()), [{}]).results()"
    assert kernel.value(is_forked) == [True] and kernel.warm()
    _sweep_a_cell(workspace, kernel)
    _use_the_rest(workspace, kernel)
    if install is colab:
        _click_in_a_browser(workspace, lab, python)


def _sweep_a_cell(workspace, kernel):
    kernel.run("""
        import dataclasses, numpy, simcuda
        from tqdm.auto import tqdm
        @dataclasses.dataclass
        class Config:
            lr: float = 0.5
        CFG, data = Config(), numpy.ones(200_000)
    """)
    kernel.run("%%gpu_setup\nimport threading\nlock = threading.Lock()")
    cell = """
        %%gpu_sweep CFG.lr=[1, 2] seed=[0, 1] --name night --wait
        for epoch in tqdm(range(2)):
            with lock: print(f"Epoch {epoch + 1}/2, loss: {CFG.lr / (epoch + 1)}")
            gate()
        !echo from a shell
        float(data.sum()) * CFG.lr, len(simcuda.visible())
    """
    page = Page(kernel, cell, interactive=None)
    page.has(running=2, queued=2)
    page.wish(job=0)
    page.until(lambda: any("loss: 1.0" in line for line in page.log(0)))
    page.act("cancel_job", 3)  # while the cell blocks the kernel
    workspace.write("go")
    page.has(done=3, cancelled=1)
    assert not kernel.finish(page.request).error
    page.until(lambda: "3 done" in words(page.summary))
    assert kernel.value("[sweep[n].result() for n in range(3)]") == [(2e5, 1), (2e5, 1), (4e5, 1)]
    assert "from a shell" in kernel.value("sweep[0].log")
    assert kernel.value("sweep.to_dataframe()['loss'].tolist()[:3]") == [0.5, 0.5, 1]
    kernel.run("sweep.summary('loss'); sweep.plot('loss'); sweep.to_html('page.html')")


def _use_the_rest(workspace, kernel):
    page = Page(kernel, "broken = launch_widget(lambda x: 1 / x, grid(x=[0, 2]), reuse=True)")
    page.has(done=1, failed=1)
    assert "1 / x" in kernel.value("broken[0].traceback")
    kernel.run("""
        import optuna
        study = optuna.create_study()
        launch_study(lambda x: x, study, lambda t: {"x": t.suggest_float("x", 0, 1)}, 3, wait=True)
    """)
    assert kernel.value("[trial.state.name for trial in study.trials]") == ["COMPLETE"] * 3
    assert not [each for each in workspace.gpus.events("init") if each["pid"] == kernel.pid]


def _click_in_a_browser(workspace, lab, python):
    cell = "%%gpu_sweep n=range(3) --wait\nn and gate('never')"
    shown = "print(sys.modules['ipywidgets'].__version__)"
    with lab.open_notebook(workspace, [cell, shown], python=python) as notebook:
        notebook.start(1)
        board = notebook.cell(1).locator(".gj")
        lab.expect(board).to_contain_text("1 done 2 running")
        lab.button(board, "Pause").click()
        lab.expect(board).to_contain_text("aused")
        workspace.write("never")
        lab.expect(board).to_contain_text("3 done")
        lab.expect(notebook.run(2)).to_contain_text(COLAB["ipywidgets"])
