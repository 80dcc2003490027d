"""Photographs the dashboard in JupyterLab, on simulated GPUs, for docs/dashboard.png.

With a folder as its argument it puts every state there instead: running, curves, a job, failures,
finished, the dark theme, eight GPUs at 900 px, and 200 curves.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from harness import Workspace
from lab import open_notebook
from playwright.sync_api import expect
from simulator import build_driver

# The jobs stop part of the way through until the file "go" appears, so that they hold still.
TRAIN = """
import math, random, simcuda

def train(lr, width, seed, hold_from=14, fragile=False):
    index, noise = current_job().index, random.Random(current_job().index)
    simcuda.alloc(1.5 + width / 96)
    speed = 0.16 * math.exp(-math.log10(lr / 0.004) ** 2) * (width / 128) ** 0.3
    for epoch in range(40):
        loss = 0.05 + 12 / width + 2.1 * math.exp(-speed * epoch) * noise.uniform(0.95, 1.05)
        print(f"epoch {epoch:2}  loss {loss:.4f}")
        report(loss=loss, val_acc=1 - loss / 2.6)
        progress(epoch + 1, 40)
        if fragile and lr > 0.02 and width > 64 and epoch == 6:
            raise FloatingPointError("the loss became NaN")
        if fragile and index == 10 and epoch == 20:
            simcuda.alloc(64)
        if index >= hold_from and epoch == 8 + index * 11 % 29:
            gate()
        time.sleep(0.05)

configs = grid(lr=[0.03, 0.01, 0.003, 0.001], width=[64, 128, 256], seed=range(3))
"""
CELLS = [
    TRAIN,
    "sweep = launch_widget(train, configs, gpu_ids=[0, 1, 2], jobs_per_gpu=2)",
    "sweep.cancel()\n"
    "more = [c | {'hold_from': 12, 'fragile': True} for c in configs]\n"
    "sweep = launch_widget(train, more, jobs_per_gpu=2, name='eight-cards')",
    "many = grid(lr=[10 ** (-3.2 + i / 28) for i in range(50)], width=[32, 64, 128, 256])\n"
    "launch_widget(train, [c | {'seed': 0} for c in many], gpu_ids=range(4), jobs_per_gpu=5)",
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


def click(board, label):
    board.get_by_role("button", name=label, exact=True).first.click()


def settled(board, jobs, first_held):
    expect(board.locator(".gj-slot[data-job]")).to_have_count(jobs)
    for index in range(first_held, first_held + jobs):
        width = f"width:{(9 + index * 11 % 29) * 2.5:.1f}%"
        expect(board.locator(f'[data-job="{index}"] b[style="{width}"]')).to_be_visible()


def main(folder):
    with simulated_lab() as (workspace, notebook):

        def shoot(path):
            notebook.page.mouse.move(0, 0)
            board.screenshot(path=path)
            print(path)

        board = notebook.run(2).locator(".gj")
        settled(board, jobs=6, first_held=14)
        if folder:
            shoot(folder / "running.png")
        click(board, "Curves")
        expect(board.locator(".gj-legend")).to_be_visible()
        if not folder:
            shoot(Path(__file__).parents[2] / "docs" / "dashboard.png")
            return
        shoot(folder / "curves.png")
        notebook.page.set_viewport_size({"width": 900, "height": 2200})
        board = notebook.run(3).locator(".gj")
        settled(board, jobs=16, first_held=12)
        shoot(folder / "eight.png")
        notebook.use_dark_theme()
        click(board, "Curves")
        board.get_by_label("Log scale").check()
        expect(board.locator(".gj-legend")).to_be_visible()
        shoot(folder / "dark.png")
        workspace.write("go")
        expect(board).to_contain_text("36 jobs in")
        board.locator(".gj-failures button").first.click()
        expect(board.locator(".gj-log")).to_contain_text("epoch")
        shoot(folder / "job.png")
        click(board, "Jobs")
        board.get_by_label("Sort by").select_option(index=1)
        expect(board.locator(".gj-leader")).to_contain_text("Lowest loss")
        shoot(folder / "finished.png")
        board = notebook.run(4).locator(".gj")
        expect(board).to_contain_text("200 jobs in", timeout=200_000)
        click(board, "Curves")
        expect(board).to_contain_text("of 200 lines")
        shoot(folder / "many.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
