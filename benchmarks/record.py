"""What the record adds to a cell, what planning adds to a launch, and a sweep beside papermill."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from common import environment, fresh_kernel, hardware

VALUES = """
import numpy as np, pandas as pd, torch
from torch import nn
X = np.random.rand(10_000, 5000)
texts = [f"text {n}" for n in range(10**6)]
frame = pd.DataFrame({"a": np.arange(10**6), "b": np.random.rand(10**6)})
small = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
large = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)) for _ in range(100)))
optimiser, x = torch.optim.Adam(small.parameters()), torch.randn(16, 8)
"""
CELLS = {
    "One assignment": "n = 1",
    "30 assignments of settings": "\n".join(f"n{n} = max({n}, 3)" for n in range(30)),
    "30 assignments that each call NumPy": "\n".join(f"a{n} = np.ones({n})" for n in range(30)),
    "A class of 100 lines": "class Long:\n"
    + "".join(f"    def f{n}(self, a):\n        return np.sum(a) + {n}\n" for n in range(50)),
    "Writing to a 400 MB array": "X[0, 0] += 1",
    "Reading a list of a million texts, and a frame": "texts[5].upper(), frame.head().shape",
    "Switching a model of 300 layers": "large.eval();",
    "A training step, in four statements": "optimiser.zero_grad()\nloss = small(x).sum()\n"
    "loss.backward()\noptimiser.step()",
    "Binding 400 MB": "Y = np.ones_like(X)",
    "One assignment, after 2,000 more cells": "n = 2",
}
TIMED = """
import json, time
shell, times = get_ipython(), []
shell.events.register("pre_execute", lambda: times.append(-time.perf_counter()))
def note(result):
    times[-1:] = [each + time.perf_counter() for each in times[-1:]]
shell.events.register("post_run_cell", note)
"""
NOTEBOOK = [
    "lr = 0.1",
    "import torch\nfrom torch import nn\ntorch.manual_seed(0)\n"
    "x, y = torch.randn(256, 32), torch.randn(256, 1)",
    "model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))\n"
    "optimiser = torch.optim.Adam(model.parameters(), lr=lr)",
    "for _ in range(100):\n    optimiser.zero_grad()\n    loss = nn.functional.mse_loss(model(x), y)\n"
    "    loss.backward()\n    optimiser.step()\nloss.item()",
]
RATES = [0.001 * 2**n for n in range(8)]


def cell_times(is_recorded: bool) -> dict[str, float]:
    """Milliseconds from before a cell's first hook to after its last, as a median."""
    times = {}
    with fresh_kernel(GPUJOBS_WARM_SECONDS="0") as run:
        run("%load_ext jupyter_gpujobs" if is_recorded else "pass")
        run(VALUES)
        run(TIMED)
        for name, cell in CELLS.items():
            for n in range(2000 * ("2,000" in name)):
                run(f"v{n % 200} = [abs({n})]")
            for _ in range(15):
                run(cell)
            times[name] = 1000 * statistics.median(run("print(json.dumps(times[-16:-1]))"))
    return times


def launch_time(cells: int) -> float:
    """Seconds of the kernel's CPU that a launch takes, after that many cells."""
    with fresh_kernel() as run:
        run("%load_ext jupyter_gpujobs")
        run("import time\nlr = 1\nstep = [lr]")
        for n in range(cells):
            run(f"v{n % 200} = [abs({n}), len(step)]")
        run("%%gpu_sweep lr=[1] --wait\nstep")
        run("start = time.thread_time()")
        run("%%gpu_sweep lr=[1, 2] --no-wait\nstep, v0")
        seconds: float = run("print(time.thread_time() - start)")
        run("sweep.wait();")
    return seconds


def ours() -> tuple[float, list[float]]:
    with fresh_kernel() as run:
        for cell in ["%load_ext jupyter_gpujobs", *NOTEBOOK]:
            run(cell)
        time.sleep(6)
        start = time.perf_counter()
        run(f"%%gpu_sweep lr={RATES} --jobs-per-gpu 2 --wait\n{NOTEBOOK[-1]}")
        return time.perf_counter() - start, run("print(sweep.results())")


def papermill() -> tuple[float, list[float]]:
    cells = [nbformat.v4.new_code_cell(text) for text in NOTEBOOK]
    cells[0].metadata.tags = ["parameters"]
    spec = {"name": "python3", "language": "python", "display_name": "Python"}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        source = Path(folder, "in.ipynb")
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec}), source)

        def one(rate: float) -> float:
            output = Path(folder, f"{rate}.ipynb")
            command = [sys.executable, "-m", "papermill", source, output, "-p", "lr", str(rate)]
            subprocess.run(command, check=True, capture_output=True, env=environment())
            shown = json.loads(output.read_text())["cells"][-1]["outputs"][-1]["data"]
            return float("".join(shown["text/plain"]))

        start = time.perf_counter()
        results = list(pool.map(one, RATES))
        return time.perf_counter() - start, results


def main() -> None:
    print(f"{hardware()}\n\n| Cell | Without the extension, ms | With it |\n|---|---|---|")
    without, with_it = cell_times(False), cell_times(True)
    for name in CELLS:
        print(f"| {name} | {without[name]:.1f} | {with_it[name]:.1f} |", flush=True)
    for cells in (40, 400, 4000):
        print(f"A launch after {cells:,} cells: {launch_time(cells):.2f} s of CPU", flush=True)
    runs = [(ours(), papermill()) for _ in range(3)]
    assert all(mine[1] == theirs[1] for mine, theirs in runs), "the results differ"
    mine, theirs = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
    print(
        f"8 small jobs: {mine:.2f} s, and papermill {theirs:.1f} s, {theirs / mine:.1f} times that"
    )


if __name__ == "__main__":
    main()
