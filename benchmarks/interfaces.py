"""Seconds that each interface takes, for a usual sweep and for one ten times as large.

Each job prints 200 lines of metrics. Each size has a fresh kernel and two slots.
"""

import argparse

from common import fresh_kernel, hardware

SETUP = """
import json, math, pathlib, subprocess, sys, time
from jupyter_gpujobs import attach, grid, launch, launch_widget

BODY = '''
for epoch in range(200):
    print(f"Epoch {epoch + 1}/200, loss: {lr / (epoch + 1) + seed / 99:.5f}, acc: {epoch / 200:.3f}")
'''
exec("def train(lr, seed):" + BODY.replace("\\n", "\\n    "))
pathlib.Path("train.py").write_text("import sys; lr, seed = map(float, sys.argv[1:])" + BODY)
def timed(action):
    start = time.perf_counter()
    action()
    print(f"\\n{time.perf_counter() - start}")
def command(*words):
    subprocess.run([sys.executable, "-m", "jupyter_gpujobs", *words], check=True, capture_output=True)
def magic(body):
    get_ipython().run_cell_magic("gpu_sweep", "lr=RATES seed=range(4) --jobs-per-gpu 2 --wait", body)
def cluster():
    from distributed import Client
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
"""
ACTIONS = {
    "`launch`": "launch(train, CONFIGS, jobs_per_gpu=2, name='a').wait()",
    "`launch_widget`": "launch_widget(train, CONFIGS, jobs_per_gpu=2, name='b').wait()",
    "`launch`, with `reuse`": "launch(train, CONFIGS, jobs_per_gpu=2, reuse=True).wait()",
    "The magic": "magic(BODY)",
    "The magic, with a script": "magic('!{sys.executable} train.py {lr} {seed}')",
    "`gpujobs run`": "command('run', '.gpujobs/a', '--name', 'c')",
    "A resume with nothing to do": "launch(train, CONFIGS, name='a').wait()",
    "`summary` and `table`": "(s := attach('a')).summary('loss'), s.table('loss', rows='lr')",
    "`history`": "attach('a').history()",
    "`plot`, of means": "attach('a').plot('loss', over='seed')",
    "`diff`": "attach('a').diff(attach('b'))",
    "A new dashboard": "display(attach('a'))",
    "`to_html`": "attach('a').to_html('a.html')",
    "`gpujobs status`": "command('status', 'a')",
    "A cluster of two workers": "launch(train, CONFIGS, cluster=client).wait()",
}


def measure(jobs: int) -> dict[str, float]:
    with fresh_kernel() as run:
        run("%load_ext jupyter_gpujobs")
        run(SETUP + "import pandas, matplotlib.figure")
        run(f"RATES = [n + 1 for n in range({jobs // 4})]; CONFIGS = grid(lr=RATES, seed=range(4))")
        times = {}
        for name, action in ACTIONS.items():
            run("client = cluster()" if "client" in action else "time.sleep(1)")
            times[name] = run(f"timed(lambda: ({action}))")
        run("client.shutdown()")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[32, 320])
    sizes = parser.parse_args().sizes
    times = [measure(jobs) for jobs in sizes]
    print(f"{hardware()}\n\n| Through | {' | '.join(f'{jobs} jobs' for jobs in sizes)} |")
    print(f"|---|{'---|' * len(sizes)}")
    for name in ACTIONS:
        print(f"| {name} | {' | '.join(f'{each[name]:.2f}' for each in times)} |")


if __name__ == "__main__":
    main()
