"""On a real GPU: how long the card idles between two jobs, and throughput with several on it."""

import os

from common import fresh_kernel, hardware

from jupyter_gpujobs.gpus.devices import discover

SETUP = """
%load_ext jupyter_gpujobs
import statistics, time, joblib, torch
from jupyter_gpujobs import grid, launch_widget

def train(index, steps):
    "Gives the times at which its first and its last step ended."
    x, y = torch.randn(256, 32, device="cuda"), torch.randn(256, 1, device="cuda")
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimiser, times = torch.optim.Adam(model.cuda().parameters()), []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimiser.step()
        loss.item()
        times.append(time.monotonic())
    return times[0], times[-1]

def ours(configs, **options):
    return launch_widget(train, configs, gpu_ids=0, **options).results()

def joblibs(configs, jobs_per_gpu):
    return joblib.Parallel(jobs_per_gpu)(joblib.delayed(train)(**each) for each in configs)

def idle(**options):
    spans = ours(grid(index=range(8), steps=2000), **options)
    return statistics.median(two[0] - one[1] for one, two in zip(spans, spans[1:]))

def seconds(run, **options):
    start = time.perf_counter()
    run(grid(index=range(16), steps=2000), **options)
    return time.perf_counter() - start
"""


def main() -> None:
    card = discover()[0]
    if card.id is None:
        print("There is no GPU here, so nothing is measured on one.")
        return
    print(f"{card.name}, {hardware()}")
    with fresh_kernel(CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES", "0")) as run:
        run(SETUP)
        for options in ("", "reuse=True"):
            gap = run(f"print(idle({options}))")
            print(f"From a job's last step to the next one's first: {gap:.3f} s {options}")
        for slots in (2, 4, "auto"):
            ways = ["ours", *(["ours, reuse=True", "joblibs"] if slots != "auto" else [])]
            for way in ways:
                seconds = run(f"print(seconds({way}, jobs_per_gpu={slots!r}))")
                print(f"16 jobs, jobs_per_gpu={slots!r}, {way}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
