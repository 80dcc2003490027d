"""The dashboard in a real JupyterLab, in Chromium, on simulated cards."""

import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

SWEEP = """
%%gpu_sweep x=range(6) --jobs-per-gpu 2
import simcuda
from tqdm.auto import tqdm
simcuda.alloc(2)
if x == 0 and not os.path.exists("fixed"):
    raise ValueError("bad batch")
for epoch in tqdm(range(4), mininterval=0):
    report(loss=(x + 1) / (epoch + 1))
    gate(f"epoch{epoch}")
x * x
"""
TALK = """
from tqdm import tqdm
def talk():
    for line in range(1500):
        print("early", line)
    for _ in tqdm(range(20_000), mininterval=0, miniters=1):
        pass
    gate("opened")
    while not os.path.exists("go"):
        print("line", line := line + 1)
        time.sleep(0.05)
    print("the end")
sweep = launch_widget(talk, [{}])
"""
STUDY = """
import optuna
optuna.logging.set_verbosity(optuna.logging.ERROR)
def train(x):
    assert x != 3
    report(spearman=x, val_acc=-x)
    return x
study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GridSampler({"x": range(12)}))
space = lambda trial: {"x": trial.suggest_int("x", 0, 11)}
sweep = launch_study(train, study, space, 12, metric="spearman")
"""


def use_ipykernel_6(workspace):
    workspace.env["PYTHONPATH"] = f"{Path(sys.prefix) / 'ipykernel6'}:{workspace.env['PYTHONPATH']}"


@pytest.mark.parametrize("version", [6, 7])
def test_run_all_can_be_steered_and_looked_through(workspace, lab, version):
    expect = lab.expect
    workspace.cards("16,16")
    if version == 6:
        use_ipykernel_6(workspace)
    cells = [
        SWEEP,
        # In one cell, or the buttons would come on and go off again between the two.
        "gate('busy'); first = sweep.results(errors='return')[:2]",
        "print(first, sys.modules['ipykernel'].version_info[0])",
    ]
    with lab.open_notebook(workspace, cells) as notebook:
        page, board = notebook.page, notebook.cell(1).locator(".gj")
        notebook.command("notebook:run-all-cells")
        expect(board).to_contain_text("1 failed 4 running 1 queued")
        expect(notebook.cell(1).locator("[class^=gj-summary]")).to_be_hidden()
        workspace.write("epoch0")
        for gpu in ("GPU 0", "GPU 1"):
            card = board.locator(".gj-card", has=page.get_by_text(gpu, exact=True))
            expect(card.locator('.gj-running-bar b[style="width: 25%;"]')).to_have_count(2)
            expect(card).to_contain_text("4.6 / 16 GB")

        # The kernel hears nothing, yet all that only looks still works.
        expect(lab.button(board, "Pause")).to_be_disabled()
        lab.button(board, "Open job 0").click()
        expect(board.locator(".gj-traceback")).to_contain_text('raise ValueError("bad batch")')
        board.locator('.gj-slot[data-job="2"]').click()
        expect(board.locator(".gj-log")).to_contain_text("1/4")
        lab.turn_to(board, "Curves")
        expect(board.locator(".gj-live circle")).to_have_count(4)
        lab.turn_to(board, "Jobs")
        lab.button(board.locator("thead"), "loss").click()
        lab.button(board.locator("thead"), "loss").click()
        expect(board.locator("tbody tr").first).to_have_attribute("data-job", "4")

        workspace.write("busy")
        expect(lab.button(board, "Pause")).to_be_enabled()
        lab.button(board, "Pause").press("Enter")
        expect(lab.button(board, "Unpause")).to_be_focused()
        expect(notebook.cell(2)).to_contain_text("The sweep is paused, so this waits")
        lab.button(board.locator('tr[data-job="3"]'), "Cancel").click()
        expect(board).to_contain_text("Cancel job 3 (x=3)?")
        lab.button(board, "Yes, cancel").click()
        expect(board.locator('tr[data-job="3"]')).to_contain_text("cancelled")
        workspace.write("fixed")
        lab.button(board, "Retry failed").click()
        expect(board.locator(".gj-failures")).to_be_hidden()
        board.get_by_label("Slots on GPU 1").select_option("off")
        expect(board).to_contain_text("Switched off")
        lab.button(board, "Unpause").click()
        for epoch in (1, 2, 3):
            workspace.write(f"epoch{epoch}")
        expect(notebook.cell(3).locator(".jp-OutputArea")).to_have_text(f"[0, 1] {version}")
        expect(notebook.cell(1).locator("[class^=gj-summary]")).to_contain_text(
            "5 done, 1 cancelled in"
        )
        assert "5 done, 1 cancelled in" in notebook.save().cells[1].outputs[1].data["text/html"]


def test_a_reload_and_a_restart_are_admitted(workspace, lab):
    expect = lab.expect
    cell = """
        def train(x): return x and gate(f"go{x}") or {"loss": x}
        sweep = launch_widget(train, grid(x=range(3)), name="n")
    """
    with lab.open_notebook(workspace, [cell]) as notebook:
        page, board = notebook.page, notebook.run(1).locator(".gj")
        plain = notebook.cell(1).locator("[class^=gj-summary]")
        expect(board).to_contain_text("Lowest loss so far")
        expect(plain).to_contain_text("1 done, 1 running, 1 queued, as of")
        assert "Lowest" not in notebook.save().cells[1].outputs[1].data["text/html"]
        page.reload()
        notebook.wait_for_kernel()
        expect(board).to_contain_text("1 done 1 running 1 queued")
        workspace.write("go1")
        expect(board).to_contain_text("2 done 1 running")
        expect(plain).to_contain_text("2 done, 1 running, as of")
        assert "2 done, 1 running" in notebook.save().cells[1].outputs[1].data["text/html"]
        lab.button(board, "Cancel").first.click()
        lab.button(board, "Keep running").click()

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(board).to_contain_text("The kernel is gone")
        expect(board).to_contain_text("When last seen: 2 done 1 running")
        expect(board.locator(".gj-winner")).to_have_count(0)
        expect(lab.button(board, "Pause")).to_be_disabled()
        call = board.locator("code").inner_text()
        notebook.wait_for_kernel()
        notebook.rewrite(1, call)
        expect(notebook.run(1).locator(".gj")).to_contain_text("2 done 1 interrupted")
        expect(board).to_contain_text("3 jobs in at least")
        lab.button(board, "Retry failed").click()
        expect(board).to_contain_text("2 done 1 running")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        expect(board).to_contain_text("The kernel is gone")


@pytest.mark.parametrize("version", [6, 7])
def test_a_page_that_is_reloaded_during_a_wait_is_live_again(workspace, lab, version):
    if version == 6:
        use_ipykernel_6(workspace)
    cells = ["sweep = launch_widget(gate, grid(name=['a', 'b']))", "sweep.results()"]
    with lab.open_notebook(workspace, cells) as notebook:
        board = notebook.run(1).locator(".gj")
        lab.expect(board).to_contain_text("1 running 1 queued")
        notebook.start(2)
        lab.expect(notebook.cell(2).locator(".jp-InputPrompt")).to_contain_text("*")
        notebook.save()
        notebook.page.reload()
        lab.button(board.locator('tr[data-job="0"]'), "Cancel").click()
        lab.expect(board.locator(".gj-question")).to_be_visible()
        workspace.write("a")
        lab.expect(board).to_contain_text("1 done 1 running")
        lab.expect(board.locator(".gj-question")).to_have_count(0)  # its job has ended
        lab.button(board, "Cancel").first.click()
        lab.button(board, "Yes, cancel").click()
        lab.expect(board).to_contain_text("1 done 1 cancelled")


def test_a_page_too_busy_to_load_the_script_in_time_is_still_live(workspace, lab):
    with lab.open_notebook(workspace, ["sweep = launch_widget(gate, [{}])"]) as notebook:
        notebook.page.evaluate(
            "() => { AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 0) }"
        )
        board = notebook.run(1).locator(".gj")
        lab.expect(board).to_contain_text("1 running")
        workspace.write("go")
        lab.expect(board).to_contain_text("1 done")


def test_without_the_extension_the_plain_view_is_live(workspace, lab):
    workspace.cards("16,16")
    with lab.open_notebook(workspace, [SWEEP], disabled=["anywidget"]) as notebook:
        plain = notebook.run(1).locator("[class^=gj-summary]")
        lab.expect(plain).to_contain_text("1 failed, 4 running, 1 queued")
        workspace.write("epoch0")
        lab.expect(plain.locator("td:visible", has_text="25%")).to_have_count(4)
        for text in ("GPU 1", "ValueError: bad batch", "pip install anywidget"):
            lab.expect(plain).to_contain_text(text)
        lab.expect(notebook.page.locator(".gj")).to_have_count(0)


def test_a_study_is_judged_by_its_own_objective(workspace, lab):
    with lab.open_notebook(workspace, [STUDY]) as notebook:
        board = notebook.run(1).locator(".gj")
        lab.expect(board).to_contain_text("12 jobs in")
        lab.expect(board.locator(".gj-winner")).to_contain_text(
            re.compile("Highest result: 11, .*x=11")
        )
        lab.expect(lab.button(board, "Retry failed")).to_have_count(0)
        lab.turn_to(board, "Curves")
        lab.expect(board.locator(".gj-last-value")).to_have_text(
            ["11", "10", "9", "8", "7", "6", "5", "4"]
        )
        board.get_by_label("Judge by").select_option("val_acc")
        lab.expect(board.locator(".gj-winner")).to_contain_text("Highest val_acc: 0,")


def test_a_log_loses_no_line_and_reading_it_is_not_disturbed(workspace, lab):
    expect = lab.expect
    with lab.open_notebook(workspace, [TALK, "open('log', 'w').write(sweep[0].log)"]) as notebook:
        page, board = notebook.page, notebook.run(1).locator(".gj")
        board.locator("tbody tr").click()
        log = board.locator(".gj-log")
        expect(log).to_contain_text("20000/20000")
        expect(log).to_contain_text("early 1450")  # behind a megabyte of bar
        workspace.write("opened")
        expect(log).to_contain_text("line 1510")

        def grows():
            expect(log).to_contain_text(f"line {int(log.inner_text().split()[-1]) + 40}")

        grows()
        assert log.evaluate("log => log.scrollTop") == 0  # a reversed column: at its end
        early = log.locator("pre", has_text="early 1450")
        early.evaluate("line => getSelection().selectAllChildren(line)")
        log.evaluate("log => log.scrollBy(0, -1500)")
        offset = """line => line.getBoundingClientRect().top
            - line.closest('.gj-log').getBoundingClientRect().top"""
        place = early.evaluate(offset)
        grows()
        assert page.evaluate("getSelection().toString()").strip() == "early 1450"
        assert early.evaluate(offset) == pytest.approx(place, abs=2)
        workspace.write("go")
        expect(log).to_contain_text("the end")
        while log.locator(".gj-gap").count():
            before = log.locator("pre").count()
            log.locator(".gj-gap button").first.click()
            expect(log.locator("pre")).not_to_have_count(before)
        notebook.run(2)
        whole = (workspace.folder / "log").read_text().splitlines()
        shown = log.locator("pre").all_text_contents()
        assert list(map(str.rstrip, shown)) == list(map(str.rstrip, whole))


def test_rows_hold_still_under_the_pointer(workspace, lab):
    cell = """
        def train(x):
            report(loss=x); gate(); report(loss=-x); gate("end")
        sweep = launch_widget(train, grid(x=[1, 2]), jobs_per_gpu=2)
    """
    with lab.open_notebook(workspace, [cell]) as notebook:
        board = notebook.run(1).locator(".gj")
        lab.expect(board.locator(".gj-figures")).to_have_text(["loss 1", "loss 2"])
        lab.button(board.locator("thead"), "loss").click()
        first = board.locator("tbody tr").first
        first.hover()
        workspace.write("go")
        lab.expect(board.locator(".gj-figures")).to_have_text(["loss -1", "loss -2"])
        lab.expect(first).to_have_attribute("data-job", "0")
        notebook.page.mouse.move(0, 0)
        lab.expect(first).to_have_attribute("data-job", "1")
        lab.button(board, "Filter").click()
        board.get_by_label("Filter x").press_sequentially("<2 ,dd")  # dd would delete the cell
        lab.expect(board.locator("tbody tr")).to_have_count(1)


def test_eight_gpus_with_two_jobs_each_fit_in_both_themes(workspace, lab):
    workspace.cards(",".join(["80"] * 7 + ["80n"]))
    cell = """
        def train(learning_rate, data): progress(1, 3); report(validation_loss=1e-7); gate()
        paths = [f"/a/very/long/path/to/the/{kind}/version/of/the/data" for kind in ("new", "old")]
        launch_widget(train, grid(learning_rate=range(8), data=paths), jobs_per_gpu=2)
    """
    with lab.open_notebook(workspace, [cell], width=900) as notebook:
        board = notebook.run(1).locator(".gj")
        lab.expect(board.locator(".gj-slot", has_text="validation_loss")).to_have_count(16)
        lab.expect(board.locator(".gj-what", has_text="…old…")).to_have_count(8)
        spilling = """all => all.filter(each =>
            each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight).length"""
        assert (
            notebook.page.locator(".gj-card, .gj-what, .gj-slot .gj-pair > span").evaluate_all(
                spilling
            )
            == 0
        )
        assert board.locator(".gj-tabs").bounding_box()["y"] - board.bounding_box()["y"] < 620
        lab.expect(board).to_have_css("background-color", "rgb(255, 255, 255)")
        notebook.use_dark_theme()
        lab.expect(board).to_have_css("background-color", "rgb(17, 17, 17)")
        lab.expect(board.locator(".gj-title")).to_have_css("color", "rgb(255, 255, 255)")


def test_it_works_in_notebook_7(workspace, lab):
    cell = "sweep = launch_widget(lambda x: report(loss=x) or gate(), grid(x=[1, 2]))"
    with lab.open_notebook(workspace, [cell], app="notebook") as notebook:
        board = notebook.run(1).locator(".gj")
        lab.turn_to(board, "Curves")
        lab.expect(board.locator(".gj-live circle")).to_have_count(1)
        lab.button(board, "Cancel").click()
        lab.button(board, "Yes, cancel").click()
        lab.expect(board).to_contain_text("2 cancelled")
