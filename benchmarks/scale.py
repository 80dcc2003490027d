"""What we cost as sweeps grow, while they idle, and inside a job. Each in a fresh kernel."""

import statistics
import sys
import tempfile
from pathlib import Path

from common import fresh_kernel, hardware

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from simulator import Simulator, build_driver

SETUP = """
import json, os, time, psutil
from jupyter_gpujobs import attach, grid, launch, launch_widget, report
from tqdm import tqdm

def noop(index): return index
def nap(index): time.sleep(3600)
def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
def megabytes(process): return process.memory_info().rss / 1e6
def await_running(sweep):
    while sweep[1].status != "running": time.sleep(0.05)
    time.sleep(3)
def finish(sweep, **figures):
    sweep.delete()
    print(json.dumps(figures))
kernel = psutil.Process()
"""
MEASUREMENTS = {
    "between two jobs on one slot": """
import statistics, torch
def work(n):
    start = time.time()
    layer = torch.nn.Linear(8, 1)
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.ones(8)).backward()
    optimiser.step()
    time.sleep(0.05)
    return start, time.time()
times = launch(work, grid(n=range(30))).results()
print(json.dumps({"ms": 1000 * statistics.median(b[0] - a[1] for a, b in zip(times, times[1:]))}))
""",
    "launch of 10,000 configs": """
configs = grid(index=range(10_000))
seconds = timed(lambda: launch(nap, configs, name="x"))
finish(attach("x"), seconds=seconds)
""",
    "watching the modules of torch, JAX and pandas": """
from jupyter_gpujobs.analysis.modules.importing import ImportWatch
from jupyter_gpujobs.shipping.modules import watching
watch, copying = watching.start().watch, []
end = ImportWatch._end
ImportWatch._end = lambda *arguments: copying.append(timed(lambda: end(*arguments)))
importing = timed(lambda: exec("import jax, pandas, torch"))
print(json.dumps({"seconds to import": importing, "of which ours": sum(copying),
                  "to look at them all": min(timed(watch.settle) for _ in range(3))}))
""",
    "seconds of CPU for a launch, with a local package of 50 and of 500 modules": """
import importlib, pathlib, sys
sys.dont_write_bytecode = False
CLASS = "class C{0}:\\n  def f(self, x):\\n    return [x + y for y in TABLE.values()]\\n"
FUNCTION = "def f{0}(x, y=2):\\n  if x:\\n    return C{0}().f(x)\\n  return os.sep\\n"
def cost(count):
    (folder := pathlib.Path(f"package{count}")).mkdir()
    (folder / "__init__.py").write_text("".join(f"from . import m{n}\\n" for n in range(count)))
    body = "".join((CLASS + FUNCTION).format(n) for n in range(15))
    for n in range(count):
        (folder / f"m{n}.py").write_text(f"import os\\nfrom . import m{n // 2}\\nTABLE = {{}}\\n{body}")
    importlib.invalidate_caches()
    time.sleep(0.1)
    package = importlib.import_module(folder.name)
    package.m7.TABLE["a"] = 5
    seconds = []
    for _ in range(2):
        start = time.thread_time()
        sweep = launch(lambda: package.m7.f1(1), [{}])
        seconds.append(round(time.thread_time() - start, 2))
        assert sweep.results() == [[6]]
    return seconds
launch(int, [{}]).wait()
figures = [(count, *each) for count in (50, 500) for each in zip(("first", "again"), cost(count))]
print(json.dumps({f"{count}, {when}": seconds for count, when, seconds in figures}))
""",
    "cost per no-op job, with the dashboard": """
def per_job(count):
    configs = grid(index=range(count))
    return timed(lambda: launch_widget(noop, configs, jobs_per_gpu=2).results()) / count * 1e3
launch_widget(noop, grid(index=[0]))
few, many = per_job(1_000), per_job(10_000)
print(json.dumps({"ms at 1,000": few, "ms at 10,000": many, "ratio": many / few}))
""",
    "100,000 queued jobs": """
before = megabytes(kernel)
sweep = launch_widget(nap, grid(index=range(100_000)), jobs_per_gpu=2, wait=False)
await_running(sweep)
finish(sweep, **{
    "kernel grows by MB": megabytes(kernel) - before,
    "supervisor holds MB": megabytes(psutil.Process(sweep._view.state.supervisor)),
    "seconds to attach": timed(lambda: len(attach(sweep.name))),
})
""",
    "from a second launch to its first job": """
import statistics, torch
def first(index): return time.time(), torch.ones(1).item()
def delay():
    time.sleep(8)
    launched = time.time()
    return launch_widget(first, grid(index=[0])).results()[0][0] - launched
print(json.dumps({"seconds": statistics.median([delay() for _ in range(4)][1:])}))
""",
    "200 magic cells that capture 8 MB each": """
import numpy
get_ipython().run_line_magic("load_ext", "jupyter_gpujobs")
sizes = []
for number in range(201):
    data = numpy.full(10**6, float(number))
    get_ipython().run_cell("%%gpu_sweep i=[0] --wait\\ndata[i]")
    sizes.append(megabytes(kernel))
print(json.dumps({"kernel grows by MB": max(sizes) - sizes[0]}))
""",
    "while jobs only sleep, with the dashboard": """
sweep = launch_widget(nap, grid(index=range(100)), jobs_per_gpu=2, wait=False)
await_running(sweep)
processes = [kernel, *kernel.children(recursive=True)]
def used(): return sum(sum(each.cpu_times()[:2]) for each in processes)
before = used()
time.sleep(20)
finish(sweep, **{"% of a core": (used() - before) / 20 * 100})
""",
    "odd shapes, and at ten times the size": """
import subprocess, sys
from jupyter_gpujobs.store.terminal import render
def keys(count):
    config = {f"key{n}": [n] for n in range(count)}
    return timed(lambda: launch(lambda **config: 0, [config]))
def line(size): return timed(lambda: render("\\x1b[31mred\\x1b[0m\\x1b[K" * (size // 15)))
def spawn(count):
    children = [subprocess.Popen(["sleep", "600"]) for _ in range(count)]
    print("ready", flush=True)
    time.sleep(600)
def stop(count):
    sweep = launch(spawn, [{"count": count}])
    while "ready" not in sweep[0].log: time.sleep(0.1)
    return timed(lambda: (sweep.cancel(), sweep.wait()))
keys(1)
cases = {"list-valued keys": (keys, 1000), "bytes of a coloured line": (line, 5 * 10**6),
         "children stopped": (stop, 400)}
print(json.dumps({f"seconds for {n:,} {what}": run(n)
                  for what, (run, size) in cases.items() for n in (size, 10 * size)}))
""",
    "100,000 printed lines of metrics": """
def printing():
    for step in range(100_000):
        print(f"step {step}, loss: {1 / (step + 1):.6f}, acc: {step / 100_000:.4f}")
began = time.time()
sweep = launch_widget(printing, [{}])
finish(sweep, **{"seconds until all are read": sweep.wait() and time.time() - began})
""",
    "report": """
def reporting():
    return timed(lambda: [report(loss=0.5, accuracy=0.25) for _ in range(100_000)]) * 10
sweep = launch_widget(reporting, [{}])
finish(sweep, **{"microseconds a call": sweep.results()[0]})
""",
    "a tqdm loop of 10 million steps": """
import cloudpickle, statistics, subprocess, sys
def loop():
    def count():
        for _ in tqdm(range(10_000_000)): pass
    return timed(count)
code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
plain, captured = [], []
for _ in range(5):
    job = cloudpickle.dumps(loop)
    done = subprocess.run([sys.executable, "-c", code], input=job, capture_output=True)
    plain.append(float(done.stdout))
    captured += launch_widget(loop, [{}]).results()
print(json.dumps({"captured over plain": statistics.median(captured) / statistics.median(plain)}))
""",
}


START_ON_EVERY_CARD = """
import torch
def first(index): return time.time(), torch.ones(1).item()
launched = time.time()
print(max(launch_widget(first, grid(index=range({cards}))).results())[0] - launched)
"""


def cold_start(cards: int) -> float:
    """The median of the seconds until each of that many simulated cards has a job running."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, seconds = Path(scratch), []
        env = Simulator(",".join(["16"] * cards), folder / "cards", build_driver(folder)).env
        for _ in range(3):
            with fresh_kernel(**env, CUDA_VISIBLE_DEVICES=",".join(map(str, range(cards)))) as run:
                seconds.append(run(SETUP + START_ON_EVERY_CARD.format(cards=cards)))
    return statistics.median(seconds)


def main() -> None:
    print(hardware())
    print(f"cold start on 1 and on 8 simulated cards: {cold_start(1):.3g}, {cold_start(8):.3g}")
    for title, code in MEASUREMENTS.items():
        with fresh_kernel() as run:
            run(SETUP)
            figures = ", ".join(f"{name}: {value:.3g}" for name, value in run(code).items())
        print(f"{title}: {figures}", flush=True)


if __name__ == "__main__":
    main()
