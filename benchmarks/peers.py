"""Seconds from launch to last result, for us and five other ways to run the same jobs.

Every measurement has a fresh kernel, an empty store, and two slots.
"""

import argparse
import statistics
import time

from common import fresh_kernel, hardware

SETUP = """
import json, os, pickle, subprocess, sys, time
import cloudpickle, torch

def train(index):
    torch.manual_seed(index)
    x, y = torch.randn(256, 32), torch.randn(256, 1)
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimiser.step()
    return index

def noop(index):
    return index

def sleep(index):
    time.sleep(0.25)
    return index
"""
# For each situation, its function and how many jobs.
SITUATIONS = {
    "cold": ("train", 40),
    "loaded": ("train", 40),
    "again": ("train", 40),
    "noop": ("noop", 300),
    "sleep": ("sleep", 32),
}

OURS = """
def run(work, count):
    from jupyter_gpujobs import grid, launch_widget
    return launch_widget(work, grid(index=range(count)), jobs_per_gpu=2, reuse={reuse}).results()
"""
# Each defines run(work, count), which returns the results if the method has any.
METHODS = {
    "ours": OURS.format(reuse=False),
    "ours, reuse": OURS.format(reuse=True),
    "fork the kernel": """
def run(work, count):
    import multiprocessing.connection
    context, running = multiprocessing.get_context("fork"), {}
    for index in range(count + 2):
        while len(running) > (1 if index < count else 0):
            for ended in multiprocessing.connection.wait(running):
                process = running.pop(ended)
                process.join()
                assert process.exitcode == 0
        if index < count:
            process = context.Process(target=work, args=(index,))
            process.start()
            running[process.sentinel] = process
""",
    "new interpreter": """
def run(work, count):
    from concurrent.futures import ThreadPoolExecutor
    code = "import pickle, sys; work, index = pickle.load(sys.stdin.buffer); print(work(index))"
    def one(index):
        job = cloudpickle.dumps((work, index))
        return int(subprocess.check_output([sys.executable, "-c", code], input=job))
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(one, range(count)))
""",
    "joblib": """
def run(work, count):
    import joblib
    return joblib.Parallel(n_jobs=2)(joblib.delayed(work)(index) for index in range(count))
""",
    "Dask": """
def run(work, count):
    from distributed import Client
    global client
    client = globals().get("client") or Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    return client.gather(client.map(work, range(count)))
""",
    "floor": '''
def run(work, count):
    code = """
import gc, os, pickle, sys
work, count = pickle.load(sys.stdin.buffer)
if work.__name__ == "train":
    for name in sys.argv[1:]:
        __import__(name)
gc.freeze()
for index in range(count + 2):
    if index >= 2:
        assert os.wait()[1] == 0
    if index < count and os.fork() == 0:
        os._exit(work(index) != index)
os._exit(0)
"""
    job = cloudpickle.dumps((work, count))
    subprocess.run([sys.executable, "-c", code, *lazy], input=job, check=True)

before = set(sys.modules)
train(0)  # untimed: finds the lazy imports
lazy = sorted(name for name in sys.modules if name.startswith("torch.") and name not in before)
''',
}
TIMED = """
start = time.perf_counter()
results = run({workload}, {count})
seconds = time.perf_counter() - start
assert results in (None, list(range({count})))
print(seconds)
"""


def measure(method: str, situation: str) -> float:
    workload, count = SITUATIONS[situation]
    timed = TIMED.format(workload=workload, count=count)
    with fresh_kernel() as run:
        if situation in ("loaded", "again") and method.startswith("ours"):
            run("%load_ext jupyter_gpujobs")
        run(SETUP + METHODS[method])
        if situation == "loaded":
            time.sleep(6)
        elif situation == "again":
            run("train(0)")
            run(timed)
            run(SETUP.replace("Adam(model.parameters())", "Adam(model.parameters(), lr=0.002)"))
            time.sleep(2)
        seconds: float = run(timed)
        if method == "Dask":
            run("client.shutdown()")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--situations", nargs="+", choices=SITUATIONS, default=list(SITUATIONS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    print(f"{hardware()}. Medians of {arguments.repeats}.\n")
    print(
        f"| Situation | {' | '.join(arguments.methods)} |\n|---|{'---|' * len(arguments.methods)}"
    )
    for situation in arguments.situations:
        times: dict[str, list[float]] = {method: [] for method in arguments.methods}
        for _ in range(arguments.repeats):  # interleaved, so that drift hits every method alike
            for method, seconds in times.items():
                seconds.append(measure(method, situation))
        cells = [f"{statistics.median(seconds):.2f}" for seconds in times.values()]
        print(f"| {situation} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
