"""What is drawn in Chromium, live and in the exported page, against what the sweep recorded."""

import json

import numpy
import pytest
from harness import until

pytestmark = pytest.mark.heavy

LONG = """
import math
def train(x):
    for epoch in range(30):
        for batch in range(200):
            spike = 6 * ((epoch, batch) == (11 + x, 77))
            report(loss=math.nan if (x, epoch) == (1, 20) else 3 / (epoch + 1) + batch % 5 / 9 + spike)
        report(val_acc=0.1 if epoch == 17 else 0.5 + epoch / 70 + x / 20, epoch=epoch)
sweep = launch(train, grid(x=range(2))).wait()
"""
MANY = """
def train(lr, decay, seed):
    for step in range(12):
        report(loss=(lr - 7) ** 2 / 99 + (decay or 0) + seed / 9 + 2 / (step + 1), tokens=50 * step)
sweep = launch_widget(train, grid(lr=range(25), decay=[None, 0.5], seed=range(4)), jobs_per_gpu=2)
"""
DUMP = "sweep.history().to_json('history', orient='records'); sweep.to_html('page.html')"
HOSTILE = """
TEXT = "</script><img src=x onerror='top.broken = 1'>"
def train(**config):
    print("log", TEXT)
    report(**{f"loss {TEXT}": 1, "__proto__": 2, "constructor": 3})
    display({"text/plain": TEXT}, {"image/png": f'">{TEXT}'}, {"text/markdown": TEXT}, 7, raw=True)
    display({"text/html": "</iframe><script>top.broken = 1</script><p>a table</p>"}, raw=True)
    display({"image/svg+xml": "<svg xmlns='http://www.w3.org/2000/svg' onload='top.broken = 1'/>"},
            raw=True)
    if current_job().index == 3:
        raise ValueError(f"error {TEXT} \\udcff")
    return {"note": TEXT}
train.__name__ = train.__qualname__ = TEXT
sweep = launch_widget(train, grid(**{TEXT: [TEXT, 2], "seed": [0, 1]}), wait=True)
sweep.to_html("page.html");
"""


def recorded(workspace, job, metric, x="step"):
    rows = json.loads((workspace.folder / "history").read_text())
    return [[row[x], row[metric]] for row in rows if row["job"] == job and row[metric] is not None]


def assert_close(points, expected):
    numpy.testing.assert_allclose(points, expected, atol=1e-3, rtol=1e-3)


def test_curves_opened_late_are_true(workspace, lab):
    with lab.open_notebook(workspace, [LONG + DUMP, "sweep"]) as notebook:
        notebook.run(1)
        board = notebook.run(2).locator(".gj")
        lab.turn_to(board, "Curves")
        lab.expect(board.locator(".gj-last-value")).to_have_text(["0.9643", "0.9143"])
        for job, points in lab.drawn(board).items():
            assert_close(points, recorded(workspace, job, "val_acc"))
        board.get_by_label("Against", exact=True).select_option("epoch")
        lab.expect(board.locator(".gj-x-tick", has_text="epoch")).to_be_visible()
        assert_close(lab.drawn(board)[0], recorded(workspace, 0, "val_acc", "epoch"))

        board.get_by_label("Against", exact=True).select_option("step")
        board.get_by_label("Metric").select_option("loss")
        lab.expect(board).to_contain_text("Long lines are thinned")
        lab.expect(board.locator('[data-job="1"] .gj-nan')).to_have_count(1)
        for job, points in lab.drawn(board).items():
            whole = dict(recorded(workspace, job, "loss"))
            assert 200 < len(points) < 450
            assert_close([y for _, y in points], [whole[round(x)] for x, _ in points])
            assert max(y for _, y in points) == pytest.approx(max(whole.values()), abs=1e-2)

        chart, mouse = board.locator(".gj-chart").bounding_box(), notebook.page.mouse
        mouse.move(chart["x"] + 300, chart["y"] + 100)
        mouse.down()
        mouse.move(chart["x"] + 500, chart["y"] + 102)
        mouse.up()
        lab.expect(board.locator(".gj-x-tick", has_text="5000")).to_have_count(0)
        until(lambda: sum(1600 < x < 3000 for x, _ in lab.drawn(board)[0]) > 200)
        whole, finer = dict(recorded(workspace, 0, "loss")), lab.drawn(board)[0][2:-2]
        assert_close([y for _, y in finer], [whole[round(x)] for x, _ in finer])
        lab.button(board, "Reset zoom").click()
        cross = board.locator(".gj-nan").bounding_box()
        mouse.move(cross["x"] + 4, cross["y"] + 4)
        lab.expect(board.get_by_role("tooltip")).to_contain_text("#1 x=1 loss NaN at step 4,020")
        mouse.down()
        mouse.up()
        lab.expect(board.get_by_role("tab", name="Job 1")).to_have_attribute(
            "aria-selected", "true"
        )


def test_a_retry_from_a_checkpoint_is_flagged_by_step_and_joined_by_epoch(workspace, lab):
    workspace.kernel().run("""
        def train(seed):
            for epoch in range(0 if current_job().attempt == 1 else 2, 5):
                report(loss=10 * seed - epoch, epoch=epoch)
                assert (seed, current_job().attempt, epoch) != (0, 1, 3)
        launch(train, grid(seed=[0, 1]), retries=1).wait().to_html("page.html")
    """)
    with lab.browser_page() as page:
        page.goto((workspace.folder / "page.html").as_uri())
        lab.turn_to(board := page.locator(".gj"), "Curves")
        lab.expect(board).to_contain_text("A retry counted its steps from the start")
        board.get_by_label("Mean over seed").check()
        assert_close(lab.drawn(board)[0], [[n, 10 - n] for n in range(5)])
        board.get_by_label("Against", exact=True).select_option("epoch")
        assert_close(lab.drawn(board)[0], [[n, 5 - n] for n in range(5)])


def test_the_legend_of_means_ranks_as_the_leader_does(shared, shared_workspace, lab):
    shared.run("""
        def train(lr, seed):
            for step in range(3000):
                report(loss=seed + (lr if step < 2999 else 9 - lr))
        launch(train, grid(lr=[1, 2], seed=[0, 1])).wait().to_html("means.html")
    """)
    with lab.browser_page() as page:
        page.goto((shared_workspace.folder / "means.html").as_uri())
        lab.turn_to(board := page.locator(".gj"), "Curves")
        board.get_by_label("Mean over seed").check()
        lab.expect(board.locator(".gj-winner")).to_contain_text("7.5 ± 0.71 over 2 seeds, lr=2")
        lab.expect(board.locator(".gj-legend > div")).to_contain_text(["7.500 lr=2", "8.500 lr=1"])


def look_through_200_jobs(lab, workspace, board):
    expect = lab.expect
    expect(board.locator(".gj-winner")).to_contain_text(
        "Lowest mean loss: 0.3333 ± 0.14 over 4 seeds"
    )
    lab.turn_to(board, "Settings")
    expect(board.locator("tbody tr").first).to_contain_text("7None4 of 40.3333 ± 0.14")
    lab.button(board, "Filter").click()
    board.get_by_label("Filter decay").fill("!none")
    board.get_by_label("Filter lr").fill("5..6, 1")
    expect(board.locator("tbody td:first-child")).to_have_text(["6", "5", "1"])

    lab.turn_to(board, "Curves")
    expect(board.locator(".gj-series")).to_have_count(200)
    lines = lab.drawn(board)
    for job in (0, 77, 199):
        assert_close(lines[job], recorded(workspace, job, "loss"))
    board.get_by_label("Mean over seed").check()
    board.get_by_label("Against", exact=True).select_option("tokens")
    board.get_by_label("Colour by").select_option("decay")
    expect(board.locator(".gj-legend > div")).to_have_text(["decay=0.5", "decay=None"])
    expect(board.locator(".gj-band")).to_have_count(50)
    seeds = [recorded(workspace, job, "loss", "tokens") for job in range(56, 60)]
    numpy.testing.assert_allclose(lab.drawn(board)[56], numpy.mean(seeds, 0), atol=0.01)

    lab.turn_to(board, "Compare")
    expect(board.locator(".gj-axis-title")).to_have_text(["lr", "decay", "loss"])
    expect(board.locator(".gj-thread")).to_have_count(50)
    axis, mouse = board.locator(".gj-axis line").nth(1).bounding_box(), board.page.mouse
    mouse.move(axis["x"], axis["y"] - 5)
    mouse.down()
    mouse.move(axis["x"], axis["y"] + 40)
    mouse.up()
    expect(board).to_contain_text("25 selected")
    lab.turn_to(board, "Jobs")
    lab.button(board, "Filter").click()
    board.get_by_label("Filter lr").fill("< 3")
    lab.turn_to(board, "Compare")
    expect(board.locator(".gj-thread")).to_have_count(6)


def test_200_jobs_answer_which_setting_is_best_live_and_in_the_exported_page(workspace, lab):
    with lab.open_notebook(workspace, [MANY, DUMP], height=2000) as notebook:
        page, board = notebook.page, notebook.run(1).locator(".gj")
        lab.expect(board).to_contain_text("200 jobs in", timeout=200_000)
        notebook.run(2)
        look_through_200_jobs(lab, workspace, board)
        page = page.context.browser.new_page(viewport={"width": 1100, "height": 2000})
        page.goto((workspace.folder / "page.html").as_uri())
        look_through_200_jobs(lab, workspace, page.locator(".gj"))


def test_the_command_exports_a_snapshot_that_names_no_winner(workspace, lab):
    kernel = workspace.kernel()
    kernel.run("def work(x): print('said', x); report(loss=x); x and gate()")
    kernel.run("sweep = launch(work, grid(x=[0, 1]), name='n'); until(lambda: sweep[1].metrics)")
    assert workspace.python("-m", "jupyter_gpujobs", "report", "n").stdout == "n.html\n"
    assert "does not exist" in kernel.fails("sweep.to_html('absent/page.html')")
    with lab.browser_page() as page:
        page.goto((workspace.folder / "n.html").as_uri())
        lab.expect(page.locator(".gj")).to_contain_text("A snapshot from 20")
        lab.expect(page.locator(".gj-winner, .gj-cancel")).to_have_count(0)
        page.locator(".gj-slot[data-job]").click()
        lab.expect(page.locator(".gj-log")).to_have_text("said 1")


def test_a_users_text_stays_text(workspace, lab):
    with lab.open_notebook(workspace, [HOSTILE]) as notebook:
        page = notebook.page
        notebook.run(1)
        lab.expect(page.locator("[class^=gj-summary]")).to_contain_text("error </script><img src=x")
        for is_exported in (False, True):
            if is_exported:
                notebook.save()
                page.goto((workspace.folder / "page.html").as_uri())
            board = page.locator(".gj")
            lab.expect(board.locator(".gj-title")).to_contain_text("</script><img src=x")
            for tab in ("Settings", "Compare", "Curves"):
                lab.turn_to(board, tab)
                lab.expect(board.locator(".gj-panel")).to_contain_text("</script><img")
            board.get_by_label("Metric").select_option("__proto__")
            lab.expect(board.locator(".gj-last-value")).to_have_text(["2"] * 4)
            lab.button(board, "Open job 3").click()
            for part in (".gj-log", ".gj-traceback", ".gj-config", ".gj-outputs"):
                lab.expect(board.locator(part)).to_contain_text("</script><img src=x")
            lab.expect(board.frame_locator("iframe").last.get_by_text("a table")).to_be_visible()
            assert page.evaluate("window.broken") is None
            lab.expect(page.locator('img[src="x"]')).to_have_count(0)
