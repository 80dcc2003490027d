"""Photographs the dashboard in JupyterLab, on simulated GPUs, for docs/dashboard.png.

With a folder as its argument it puts every state there instead, in both themes: running, each tab,
failures, eight GPUs at 900 px, long paths with 20 metrics, and 300 curves.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

from harness import Workspace
from lab import open_notebook, turn_to
from playwright.sync_api import expect
from simulator import build_driver

# The jobs stop part of the way through until the file "go" appears, so that they hold still.
TRAIN = """
import math, random, simcuda

def train(lr, width, seed, hold_from=14, fragile=False, data=None, pause=0.05):
    index, noise = current_job().index, random.Random(current_job().index)
    simcuda.alloc(1.5 + width / 96)
    speed = 0.16 * math.exp(-math.log10(lr / 0.004) ** 2) * (width / 128) ** 0.3
    speed *= noise.uniform(0.85, 1.15)
    for epoch in range(40):
        loss = 0.05 + 12 / width + 2.1 * math.exp(-speed * epoch) * noise.uniform(0.95, 1.05)
        loss = math.nan if fragile and index == 1 and epoch > 15 else loss
        print(f"epoch {epoch:2}  loss {loss:.4f}")
        others = {f"layer{n}/grad_norm": noise.random() for n in range(18 if data else 0)}
        report(**others, loss=loss, val_acc=1 - loss / 2.6)
        progress(epoch + 1, 40)
        if fragile and lr > 0.02 and width > 64 and epoch == 6 + seed:
            raise FloatingPointError(f"the loss became NaN in epoch {epoch}")
        if fragile and index == 10 and epoch == 20:
            {}["labels"]
        if index >= hold_from and epoch == 8 + index * 11 % 29:
            gate()
        time.sleep(pause * (0.7 + width / 256 + index * 7 % 5 / 6))

configs = grid(lr=[0.03, 0.01, 0.003, 0.001], width=[64, 128, 256], seed=range(3))
"""
CELLS = [
    TRAIN,
    "slow = [c | {'pause': 0.25, 'hold_from': 99} for c in configs]\n"
    "sweep = launch_widget(train, slow, gpu_ids=[0, 1, 2], jobs_per_gpu=2)",
    "sweep.cancel()\n"
    "root = '/mnt/shared/datasets/imagenet/preprocessed-2024'\n"
    "paths = [f'{root}/{kind}/webdataset/shards/train.tar' for kind in ('clean', 'noisy-20')]\n"
    "more = [c | {'hold_from': 12, 'fragile': True, 'data': paths[c['lr'] < 0.02]} for c in configs]\n"
    "sweep = launch_widget(train, more, jobs_per_gpu=2, name='eight-cards')",
    "many = grid(lr=[10 ** (-3.2 + i / 42) for i in range(75)], width=[32, 64, 128, 256])\n"
    "sweep = launch_widget(train, [c | {'seed': 0, 'pause': 0} for c in many], gpu_ids=range(4))",
]


@contextlib.contextmanager
def simulated_lab():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), build_driver(Path(folder)))
        workspace.cards("24,24,24,24,24,24,24n,24")
        try:
            with open_notebook(workspace, CELLS, width=1100, height=2200, scale=1.5) as notebook:
                notebook.run(1)
                yield workspace, notebook
        finally:
            workspace.close()


def settled(board, jobs, first_held):
    expect(board.locator(".gj-slot[data-job]")).to_have_count(jobs)
    for index in range(first_held, first_held + jobs):
        width = f"width: {(9 + index * 11 % 29) * 2.5:g}%;"
        expect(board.locator(f'[data-job="{index}"] b[style="{width}"]')).to_be_visible()


def main(folder):
    with simulated_lab() as (workspace, notebook):
        page = notebook.page

        def shoot(name, hover=None):
            page.mouse.move(0, 0)
            if hover:
                board.locator(".gj-chart").hover(position=hover)
            board.screenshot(path=(folder or Path(__file__).parents[2] / "docs") / f"{name}.png")

        board = notebook.run(2).locator(".gj")
        expect(board).to_contain_text(re.compile("1[5-9] done"), timeout=200_000)
        turn_to(board, "Curves")
        board.get_by_label("Mean over seed").check()
        expect(board.locator(".gj-running-bar", has_text="left")).to_have_count(6)
        shoot("dashboard")
        if not folder:
            return
        turn_to(board, "Jobs")
        shoot("running")
        page.set_viewport_size({"width": 900, "height": 2200})
        board = notebook.run(3).locator(".gj")
        settled(board, jobs=16, first_held=12)
        shoot("eight")
        notebook.use_dark_theme()
        turn_to(board, "Curves")
        board.get_by_label("Colour by").select_option("lr")
        shoot("dark", hover={"x": 300, "y": 100})
        page.set_viewport_size({"width": 1100, "height": 2200})
        workspace.write("go")
        expect(board).to_contain_text("36 jobs in")
        for tab in ("Settings", "Compare"):
            turn_to(board, tab)
            shoot(tab.lower())
        board.get_by_role("button", name="Open job").first.click()
        expect(board.locator(".gj-log")).to_contain_text("epoch")
        shoot("job")
        page.emulate_media(color_scheme="light")
        board = notebook.run(4).locator(".gj")
        expect(board).to_contain_text("300 jobs in", timeout=200_000)
        turn_to(board, "Curves")
        expect(board).to_contain_text("8 of 300")
        shoot("many", hover={"x": 300, "y": 140})
        turn_to(board, "Compare")
        shoot("many-compared", hover={"x": 300, "y": 140})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
