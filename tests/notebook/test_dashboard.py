"""What the dashboard shows and does, seen through a real kernel's widget messages."""

import re

import nbformat
import pytest
from dask_cluster import Cluster
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from page import WIDGET, Page, words

from jupyter_gpujobs.model.time_left import finish_time

GO = "open('go', 'w').close()"
HELD = """
import simcuda
def train(lr, data="digits"):
    simcuda.alloc(4)
    progress(1, 4)
    report(loss=lr * 10)
    gate()
"""


def test_header_and_cards_follow_the_sweep(workspace):
    workspace.cards("16,24n")
    kernel = workspace.kernel()
    kernel.run(HELD)
    page = Page(kernel, "sweep = launch_widget(train, grid(lr=[0.1, 0.2, 0.3], data='mnist'))")
    page.shows("2 running 1 queued")
    page.shows("GPU 0Simulated GPU 16GB Memory 4.3 / 16 GB")
    page.shows("GPU 1Simulated GPU 24GB Memory unknown Utilisation unknown")
    bars = r"#0 lr=0.1 \d+s left loss 1.000 .* #1 lr=0.2 \d+s left loss 2.000"
    page.until(lambda: re.search(bars, page.text()))
    page.until(lambda: re.search(r"0 of 3 · \d+s elapsed · about .* left", page.text()))
    page.until(lambda: page.html().count('class="gj-running" style="width:25.0%"') >= 2)
    assert "mnist" not in page.text()  # it does not vary
    page.click("Pause")
    page.shows("Paused")
    kernel.run(GO)
    page.shows("2 done 1 queued")
    page.until(lambda: page.text().count("Jobs 1 done") == 2)
    page.click("Unpause")
    page.shows("3 jobs in")
    page.shows("Lowest loss: 1.000, job 0 lr=0.1")
    assert kernel.pid not in {event["pid"] for event in workspace.gpus.events("init")}


@pytest.mark.parametrize(
    ("busy", "queued", "slots", "expected"),
    [([4, 9], 0, 2, 9), ([4, 9], 1, 2, 14), ([4], 3, 4, 10), ([2, 2, 2, 2], 4001, 4, 10_012)],
)
def test_the_eta_allows_for_the_slots(busy, queued, slots, expected):
    assert finish_time(busy, queued, slots, typical=10) == expected


def test_without_gpus_or_matplotlib_it_says_so(kernel):
    kernel.run("sys.modules['matplotlib'] = None")
    page = Page(kernel, "sweep = launch_widget(lambda: report(loss=1), [{}], name='a', wait=True)")
    page.shows("jobs run on the CPU")
    page.click("Curves")
    page.shows("%pip install matplotlib")
    assert "%pip install matplotlib" in kernel.fails("sweep.plot('loss')")
    again = Page(kernel, "sweep = launch_widget(lambda: report(loss=1), [{}, {}], name='a')")
    again.shows("1 kept")


def test_a_card_that_nvml_cannot_see_is_marked(workspace):
    kernel = workspace.kernel(LD_LIBRARY_PATH="", CUDA_VISIBLE_DEVICES="GPU-absent")
    kernel.run("import pynvml; pynvml.nvmlInit = lambda: pynvml._nvmlCheckReturn(9)")
    Page(kernel, "launch_widget(gate, [{}])").shows("GPU 0not detected Memory unknown")


def test_cancel_asks_once_and_a_queued_sweep_offers_to_cancel_the_other(shared):
    shared.run("first = launch(gate, [{}] * 3, name='earlier')")
    shared.run("until(lambda: statuses(first).count('running') == 2)")
    page = Page(shared, "sweep = launch_widget(gate, [{}] * 3)")
    page.shows("earlier", "gj-notices")
    page.click("Cancel that sweep")
    page.click("Yes, cancel")
    page.shows("2 running 1 queued")
    assert shared.value("statuses(first.wait())") == ["cancelled"] * 3
    page.click("Cancel", inside="gj-header")
    page.click("Keep running")
    page.until(lambda: not page.controls("Keep running"))
    page.click("Cancel", nth=2, inside="gj-jobs")
    page.shows("Cancel job 2")
    page.click("Yes, cancel")
    page.shows("1 cancelled 2 running")
    page.click("Cancel", inside="gj-header")
    page.click("Yes, cancel")
    page.shows("3 cancelled")


@pytest.mark.heavy
def test_the_table_pages_filters_and_sorts_and_failures_are_grouped(shared):
    shared.run("""
        def train(x):
            if x % 4 == 1 and not os.path.exists("go"):
                undefined if x < 10 else os._exit(3)
            report(gap=abs(x - 6.25))
            return {"twice": 2 * x}
    """)
    page = Page(shared, "sweep = launch_widget(train, grid(x=range(14)), wait=True)")
    assert "3 jobs: NameError: name 'undefined' is not defined" in page.text("gj-failures")
    assert "line 3, in train" in page.text("gj-excerpt")
    assert re.search(r"1 job: .*\b3\b", page.text("gj-failures"))

    def lists(*jobs):
        page.until(lambda: [int(row[0]) for row in page.rows()] == list(jobs))

    lists(*range(10))
    page.click("Next")
    lists(10, 11, 12, 13)
    page.choose("Sort by", "gap, lowest first")
    lists(6, 7, 8, 4, 3, 10, 2, 11, 12, 0)
    page.choose("Sort by", "twice, highest first")
    page.shows("Highest twice: 24, job 12")
    page.choose("Show", "failed")
    lists(1, 5, 9, 13)
    page.click("Open", nth=1)
    page.shows("Job 5 failed")
    page.shows("NameError", "gj-traceback")
    shared.run(GO)
    page.click("Retry failed")
    page.shows("Job 5 done")
    page.until(lambda: "14 done" in page.text() and "NameError" not in page.text("gj-failures"))


def test_a_jobs_log_is_live_and_what_is_shown_is_never_sent_again(shared):
    shared.run("""
        def talk():
            print("first")
            print("10%\\r50%", end="", flush=True)
            gate()
            print("\\rsecond")
            display({"image/png": "AAAA"}, {"text/html": "<p>table</p>"}, raw=True)
    """)
    page = Page(shared, "sweep = launch_widget(talk, [{}])")
    page.click("Open")
    page.shows("first 50%", "gj-log")
    page.tick("Follow", False)
    shared.run(GO)
    page.shows("Job 0 done")
    assert page.text("gj-log") == "first 50%"
    page.tick("Follow", True)
    page.shows("first second", "gj-log")
    page.until(lambda: 'src="data:image/png;base64,AAAA"' in page.html("gj-outputs"))
    page.until(lambda: "<iframe sandbox " in page.html("gj-outputs"))
    sent = [str(message["content"]) for message in shared.messages[page.first :]]
    assert sum("<pre>\\nfirst" in content for content in sent) == 1


@pytest.mark.heavy
def test_curves_are_live_and_leave_pyplot_alone(shared):
    shared.run("""
        import matplotlib
        settings = repr(dict.items(matplotlib.rcParams))
        def train(x):
            report(loss=x + 1, **{"精度 $\\\\oops$": 0})
            gate()
            report(loss=x / 8)
    """)
    page = Page(shared, "sweep = launch_widget(train, grid(x=[1, 2]))")
    page.click("Curves")
    page.shows("2 #0 x=1 running 3 #1 x=2 running")
    images = [page.image()]
    shared.run(GO)
    page.shows("0.1250 #0 x=1 0.2500 #1 x=2")
    images.append(page.image())
    page.tick("Log scale", True)
    images.append(page.until(lambda: page.image() not in images and page.image()))
    page.choose("Metric", "精度 $\\oops$")  # no glyphs, bad mathtext, and nothing above zero
    page.shows("0 #0 x=1 0 #1 x=2")
    assert len(set(images)) == 3
    assert all(image.startswith(b"\x89PNG") for image in images)
    assert shared.value("'matplotlib.pyplot' in sys.modules") is False
    assert shared.value("settings == repr(dict.items(matplotlib.rcParams))")
    assert not [m for m in shared.messages[page.first :] if m["content"].get("name") == "stderr"]


def test_a_users_text_stays_text(shared):
    shared.run("""
        def train(**config):
            print("log <img src=x>")
            report(**{"loss <img src=x>": 1})
            display({"text/plain": "<img src=x>"}, {"image/png": '"><img src=x>'}, 7, raw=True)
            display({"text/html": '"></iframe><img src=x>'}, {"image/svg+xml": "<img src=x>"}, raw=True)
            gate()
            if current_job().index:
                raise ValueError("error <img src=x> \\udcff")
            return {"note": "<img src=x>"}
        train.__name__ = train.__qualname__ = "<img src=x>"
    """)
    page = Page(shared, "sweep = launch_widget(train, grid(**{'<img src=x>': ['<img src=x>', 2]}))")
    page.shows("#0 <img src=x>=<img src=x>")
    page.shows("loss <img src=x> 1")
    shared.run(GO)
    page.shows("1 job: ValueError: error <img src=x>")
    page.shows("1 done")
    page.click("Open job 1")
    page.shows("log <img src=x>", "gj-log")
    page.shows("<img src=x>", "gj-outputs")
    page.click("Curves")
    page.shows("1 #0 <img src=x>=<img src=x>")
    page.until(lambda: "error <img src=x>" in words(page.summary))
    markup = [page.summary]
    for message in shared.messages[page.first :]:
        markup.append(message["content"].get("data", {}).get("state", {}).get("value"))
    assert not [each for each in markup if isinstance(each, str) and "<img src=x" in each]


def test_it_shows_once_and_again_on_request(shared):
    page = Page(shared, "launch_widget(gate, [{}], name='once')")
    assert [each["text/plain"] for each in page.reply.displays] == [
        "Dashboard of once",
        "Summary of once",
    ]
    shared.run(f"{GO}; sweep = attach('once').wait()")
    again = Page(shared, "sweep")
    assert "1 done" in again.text()
    assert again.reply.displays[0]["text/plain"] == "<Sweep 'once': 1 done>"
    assert shared.run("sweep").displays[0][WIDGET]["model_id"] == again.root
    assert shared.value("sweep.widget.model_id") == again.root


def test_a_launch_that_waits_points_to_interrupt_which_cancels(shared):
    page = Page(shared, "launch_widget(gate, [{}], wait=True)", interactive=None)
    page.shows("Interrupt the kernel to cancel the sweep")
    shared.interrupt()
    assert "The sweep was cancelled" in shared.finish(page.request).error
    page.shows("1 cancelled")
    page.until(lambda: "Interrupt" not in page.text())


def test_a_sweep_whose_kernel_died_still_has_its_figures(shared, shared_workspace):
    script = """
        import os, time
        from jupyter_gpujobs import launch, report
        sweep = launch(lambda: report(loss=0.5) or time.sleep(200), [{}], name="lost")
        while not sweep[0].metrics:
            time.sleep(0.01)
        os._exit(0)
    """
    shared_workspace.script(script)
    page = Page(shared, "attach('lost')")
    page.shows("0 interrupted 0.5000")
    assert page.until(lambda: page.controls("Retry failed"))


def test_a_saved_notebook_keeps_a_summary(shared_workspace):
    cells = [
        "from jupyter_gpujobs import *\nimport time\n"
        "sweep = launch_widget(lambda x: time.sleep(0.2) or 1 / x, grid(x=[0, 4]), wait=False)",
        "sweep.wait();",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    where = {"metadata": {"path": shared_workspace.folder}}
    NotebookClient(notebook, resources=where).execute(env=shared_workspace.env)
    assert notebook.cells[1].outputs == []
    del notebook.metadata["widgets"]  # as JupyterLab saves it
    body = HTMLExporter().from_notebook_node(notebook)[0].partition("<body")[2]
    for expected in ("1 done, 1 failed in", "1 job: ZeroDivisionError", "1 done 4 0.2500"):
        assert expected in words(body)


@pytest.mark.heavy
def test_cards_come_and_go_with_a_clusters_workers(workspace):
    workspace.cards("24,16")
    cluster = Cluster(workspace)
    try:
        kernel = workspace.kernel(CUDA_VISIBLE_DEVICES="")
        kernel.run(f"{HELD}\nimport distributed\nclient = distributed.Client({cluster.address!r})")
        cluster.worker("0")
        kernel.run("client.wait_for_workers(1)")
        page = Page(kernel, "sweep = launch_widget(train, grid(lr=[1, 2]), cluster=client)")
        page.shows("Memory 4.3 / 24 GB")
        second = cluster.worker("1")
        page.shows("Memory 4.3 / 16 GB")
        page.shows(kernel.value("sweep.to_dataframe().gpu[0]"))
        second.process.kill()
        page.until(lambda: "16GB" not in page.text() and "1 running 1 queued" in page.text())
    finally:
        cluster.close()


def test_an_unpickled_sweep_shows_itself_in_a_kernel_that_has_imported_nothing(workspace):
    workspace.script("""
        import pickle, jupyter_gpujobs
        pickle.dump(jupyter_gpujobs.launch(int, [{}]).wait(), open("handle", "wb"))
    """)
    kernel = workspace.kernel(prelude="")
    Page(kernel, "import pickle\npickle.load(open('handle', 'rb'))").shows("1 done")
