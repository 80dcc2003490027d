"""Milliseconds between Chromium's frames, while 300 exported curves are hovered and zoomed."""

import itertools
import shutil
import statistics
import tempfile
from pathlib import Path

from common import fresh_kernel, hardware
from playwright.sync_api import Page, sync_playwright

SWEEP = """
import math, random
from jupyter_gpujobs import grid, launch, report
def train(rate):
    for step in range(2000):
        report(loss=math.exp(-step * rate / 2e4) + rate / 900 + random.random() / 50)
launch(train, grid(rate=range(300)), jobs_per_gpu=2).wait().to_html({!r});
"""
COUNT_FRAMES = """() => {
  window.frameTimes = [];
  const note = (time) => frameTimes.push(time) && requestAnimationFrame(note);
  requestAnimationFrame(note);
}"""
NEXT_FRAME = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def gaps(page: Page) -> list[float]:
    """Between the frames that were drawn since the last call."""
    page.evaluate(NEXT_FRAME)
    times = page.evaluate("frameTimes.splice(0)")
    return [after - before for before, after in itertools.pairwise(times)]


def measure(page: Page) -> None:
    page.get_by_role("tab", name="Curves", exact=True).click()
    page.locator(".gj-series").nth(299).wait_for(state="attached")
    box, mouse = page.locator(".gj-chart").bounding_box(), page.mouse
    assert box
    left, middle = box["x"] + 80, box["y"] + box["height"] * 0.7
    page.evaluate(COUNT_FRAMES)
    gaps(page)
    mouse.move(left, middle - 60)
    mouse.move(left + 600, middle + 40, steps=200)
    page.get_by_role("tooltip").wait_for()
    hovering, zooms = gaps(page), []
    for width in range(100, 600, 100):
        mouse.move(left, middle)
        mouse.down()
        mouse.move(left + width, middle, steps=10)
        mouse.up()
        zooms.append(max(gaps(page)))
        page.get_by_role("button", name="Reset zoom").click()
        gaps(page)
    print(f"Hovering: a median of {statistics.median(hovering):.0f}, at most {max(hovering):.0f}")
    print(f"The longest of a zoom, as a median of five: {statistics.median(zooms):.0f}")


def main() -> None:
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sweep.html")
        with fresh_kernel() as run:
            run(SWEEP.format(str(file)))
        with sync_playwright() as playwright:
            flags = ["--disable-gpu", "--disable-background-networking"]
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=flags
            )
            page = browser.new_page(viewport={"width": 1100, "height": 1200})
            page.goto(file.as_uri())
            measure(page)


if __name__ == "__main__":
    main()
