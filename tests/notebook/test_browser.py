"""The dashboard in a real JupyterLab, in Chromium, on simulated cards."""

import pytest

pytestmark = pytest.mark.heavy

SWEEP = """
%%gpu_sweep x=range(6) --jobs-per-gpu 2
import simcuda
from tqdm.auto import tqdm
simcuda.alloc(2)
if x == 0 and not os.path.exists("fixed"):
    raise ValueError("bad <img src=x> batch")
for epoch in tqdm(range(4), mininterval=0):
    report(loss=(x + 1) / (epoch + 1))
    gate(f"epoch{epoch}")
x * x
"""
TALK = """
def talk():
    display({"text/html": "</iframe></div><script>top.broken = 1</script><p>a table</p>"}, raw=True)
    display({"image/svg+xml": "<svg xmlns='http://www.w3.org/2000/svg' onload='top.broken = 1'/>"},
            raw=True)
    for line in range(100):
        print("early", line)
    while not os.path.exists("go"):
        print("line", line := line + 1)
        time.sleep(0.05)
    print("the end")
sweep = launch_widget(talk, [{}])
"""


@pytest.fixture
def lab():
    import lab  # here, since `make test` collects this file without having Playwright

    return lab


def button(board, label):
    return board.get_by_role("button", name=label, exact=True)


def test_a_sweep_from_the_magic_to_its_results(workspace, lab):
    expect = lab.expect
    workspace.cards("16,16")
    cells = [
        SWEEP,
        "print('meanwhile', 6 * 7)",
        "print(sweep.results(errors='return')[:2])",
        "sweep",
    ]
    with lab.open_notebook(workspace, cells) as notebook:
        page, board = notebook.page, notebook.run(1).locator(".gj")
        summary = notebook.cell(1).locator("[class^=gj-summary]")
        expect(board).to_contain_text("1 failed 4 running 1 queued")
        expect(summary).to_be_attached()
        expect(summary).to_be_hidden()
        for epoch, width in enumerate(["25.0%", "50.0%"]):
            workspace.write(f"epoch{epoch}")
            for gpu in ("GPU 0", "GPU 1"):
                card = board.locator(".gj-card", has=page.get_by_text(gpu, exact=True))
                expect(card.locator(f'.gj-running-bar b[style="width:{width}"]')).to_have_count(2)
                expect(card).to_contain_text("4.6 / 16 GB")

        expect(board.locator(".gj-failures")).to_contain_text("1 job: ValueError: bad <img src=x>")
        expect(notebook.run(2).locator(".jp-OutputArea")).to_have_text("meanwhile 42")
        button(board, "Open job 0").click()
        expect(board.locator(".gj-traceback")).to_contain_text('raise ValueError("bad <img src=x>')
        expect(page.locator('img[src="x"]')).to_have_count(0)

        button(board, "Jobs").click()
        row = board.locator(".gj-table tbody tr").nth(3)
        expect(row).to_be_visible()
        expect(button(board.locator(".gj-jobs"), "Cancel")).to_have_count(5)
        place = row.bounding_box()  # the button is wherever a user would look for it
        page.mouse.click(place["x"] + place["width"] + 20, place["y"] + place["height"] / 2)
        expect(board).to_contain_text("Cancel job 3 (x=3)?")
        button(board, "Yes, cancel").click()
        expect(row).to_contain_text("cancelled")

        workspace.write("fixed")
        button(board, "Retry failed").click()
        expect(board.locator(".gj-failures")).to_be_hidden()
        notebook.save()
        page.reload()
        notebook.wait_for_kernel()
        expect(board).to_contain_text("1 cancelled 4 running 1 queued")
        button(board, "Curves").click()
        expect(board.locator(".gj-chart")).to_have_js_property("naturalWidth", 1530)

        workspace.write("epoch2")
        workspace.write("epoch3")
        expect(board).to_contain_text("5 done 1 cancelled")
        expect(notebook.run(3).locator(".jp-OutputArea")).to_have_text("[0, 1]")
        expect(notebook.run(4).locator(".gj")).to_contain_text("5 done 1 cancelled")
        saved = notebook.save().cells
        assert "5 done, 1 cancelled in" in saved[4].outputs[1].data["text/html"]
        assert [len(cell.outputs) for cell in saved[1:]] == [2, 1, 1, 2]

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.reload()
        expect(summary).to_be_visible()


def test_reading_a_log_is_not_disturbed_and_outputs_cannot_break_the_page(workspace, lab):
    expect = lab.expect
    with lab.open_notebook(workspace, [TALK]) as notebook:
        page, board = notebook.page, notebook.run(1).locator(".gj")
        button(board, "Open").click()
        log = board.locator(".gj-log")
        expect(log).to_contain_text("line 110")
        expect(board.frame_locator("iframe").get_by_text("a table")).to_be_visible()
        assert page.evaluate("window.broken") is None

        def last_line():
            return int(log.inner_text().split()[-1])

        def grows():
            expect(log).to_contain_text(f"line {last_line() + 40}")

        grows()
        assert log.evaluate("log => log.scrollTop") == 0  # a reversed column: at its end
        early = log.locator("pre", has_text="early 50")
        early.evaluate("block => getSelection().selectAllChildren(block)")
        selected = page.evaluate("getSelection().toString()")
        log.evaluate("log => log.scrollBy(0, -1500)")
        offset = """block => block.getBoundingClientRect().top
            - block.closest('.gj-log').getBoundingClientRect().top"""
        place = early.evaluate(offset)
        grows()
        assert "early 50" in selected
        assert page.evaluate("getSelection().toString()") == selected
        assert early.evaluate(offset) == pytest.approx(place, abs=2)
        workspace.write("go")
        expect(log).to_contain_text("the end")
        expect(page.locator("[class^=gj-summary]")).to_contain_text("1 done in")
        assert "1 done in" in notebook.save().cells[1].outputs[1].data["text/html"]


def test_eight_gpus_fit_in_900_pixels_in_both_themes(workspace, lab):
    workspace.cards(",".join(["80"] * 8))
    cell = (
        "def train(learning_rate, architecture): progress(1, 3); report(validation_loss=1e-7); gate()\n"
        "launch_widget(train, grid(learning_rate=range(8), architecture=['resnet', 'a' * 60]))"
    )
    with lab.open_notebook(workspace, [cell], width=900) as notebook:
        board = notebook.run(1).locator(".gj")
        lab.expect(board.locator(".gj-slot", has_text="validation_loss")).to_have_count(8)
        spilling = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert notebook.page.locator(".gj, .gj-card").evaluate_all(spilling) == 0
        tops = "all => new Set(all.map(card => card.offsetTop)).size"
        assert board.locator(".gj-card").evaluate_all(tops) == 2
        lab.expect(board).to_have_css("background-color", "rgb(255, 255, 255)")
        notebook.use_dark_theme()
        lab.expect(board).to_have_css("background-color", "rgb(17, 17, 17)")
        lab.expect(board.locator(".gj-title")).to_have_css("color", "rgb(255, 255, 255)")
