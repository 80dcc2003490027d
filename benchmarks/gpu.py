"""On a real GPU: what a CUDA context adds to a job, and throughput with several jobs on the card."""

import os

from common import fresh_kernel, hardware

from jupyter_gpujobs.gpus.devices import discover

SETUP = """
import time, torch
from jupyter_gpujobs import grid, launch_widget

def touch(index, device):
    return torch.ones(1, device=device).item()

def train(index):
    x, y = torch.randn(256, 32, device="cuda"), torch.randn(256, 1, device="cuda")
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimiser = torch.optim.Adam(model.cuda().parameters())
    for _ in range(5000):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimiser.step()

def seconds(work, configs, **options):
    start = time.perf_counter()
    launch_widget(work, configs, gpu_ids=0, **options).results()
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
        run("seconds(touch, grid(index=0, device='cuda'))")  # pays for cold imports and the driver
        cpu, cuda = (
            run(f"print(seconds(touch, grid(index=range(20), device={device!r})))")
            for device in ("cpu", "cuda")
        )
        print(f"A CUDA context adds {(cuda - cpu) / 20:.2f} s a job.")
        reused = run("print(seconds(touch, grid(index=range(20), device='cuda'), reuse=True))")
        print(f"20 jobs that touch the card take {cuda:.1f} s, and with reuse=True {reused:.1f} s.")
        for slots in (1, 2, 4, "auto"):
            seconds = run(f"print(seconds(train, grid(index=range(16)), jobs_per_gpu={slots!r}))")
            print(f"jobs_per_gpu={slots!r}: {16 * 60 / seconds:.1f} jobs a minute", flush=True)


if __name__ == "__main__":
    main()
