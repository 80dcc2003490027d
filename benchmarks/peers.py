"""Seconds from launch to last result, for us and five other ways to run the same jobs.

Every measurement has a fresh kernel that has imported torch, an empty store, and two slots.
"""

import argparse
import statistics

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
JOBS = {"train": 40, "noop": 300, "sleep": 32}

# Each defines run(work, count), which returns the results if the method has any.
METHODS = {
    "ours": """
def run(work, count):
    from jupyter_gpujobs import grid, launch_widget
    return launch_widget(work, grid(index=range(count)), jobs_per_gpu=2).results()
""",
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
    client = Client(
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
AGAIN = "ours, second sweep"


def measure(method: str, workload: str) -> dict[str, float]:
    timed = TIMED.format(workload=workload, count=JOBS[workload])
    with fresh_kernel() as run:
        run(SETUP + METHODS[method])
        seconds = {method: run(timed)}
        if method == "ours":
            seconds[AGAIN] = run(timed)
        if method == "Dask":
            run("client.shutdown()")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peers", nargs="*", choices=list(METHODS)[1:], default=list(METHODS)[1:])
    arguments = parser.parse_args()
    print(f"{hardware()}. Medians of {arguments.repeats}; in brackets, our time over theirs.\n")
    columns = ["ours", AGAIN, *arguments.peers]
    print(f"| Workload | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for workload in arguments.workloads:
        times: dict[str, list[float]] = {column: [] for column in columns}
        for _ in range(arguments.repeats):  # interleaved, so that drift hits every method alike
            for method in ("ours", *arguments.peers):
                for column, seconds in measure(method, workload).items():
                    times[column].append(seconds)
        medians = {column: statistics.median(values) for column, values in times.items()}
        cells = [
            f"{seconds:.2f}"
            + (f" ({medians['ours'] / seconds:.2f})" if column in arguments.peers else "")
            for column, seconds in medians.items()
        ]
        print(f"| {workload} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
