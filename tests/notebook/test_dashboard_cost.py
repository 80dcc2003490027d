"""What the dashboard costs: messages, widgets, threads and reading."""

import json
import sys
from pathlib import Path

import pytest
from page import Page

from jupyter_gpujobs.notebook.dashboard.widgets import Blocks, Widgets

OUTPUTS = ("stream", "display_data", "execute_result", "error", "update_display_data")
THREADS = "sum(thread.name == 'gpujobs-dashboard' for thread in threading.enumerate())"
SHOUT = """
def shout(i):
    count = 0
    while count % 100 or not os.path.exists("go"):
        print(count)
        report(count=count)
        progress(count % 1000, 1000)
        count += 1
    return count
"""


@pytest.mark.heavy
@pytest.mark.parametrize("version", [6, 7])
def test_16_jobs_printing_flat_out(workspace, version):
    workspace.cards("16,16")
    older = Path(sys.prefix) / "ipykernel6"  # `make test-all` puts it there
    env = {"PYTHONPATH": f"{older}:{workspace.env['PYTHONPATH']}"} if version == 6 else {}
    kernel = workspace.kernel(**env)
    assert kernel.value("sys.modules['ipykernel'].version_info[0]") == version
    kernel.run(SHOUT)
    page = Page(kernel, "sweep = launch_widget(shout, grid(i=range(16)), jobs_per_gpu=8)")
    launch = page.reply.messages[0]["parent_header"]["msg_id"]
    page.shows("16 running")
    page.click("Open")
    page.shows("bytes more are in job.log", "gj-log")
    other_cell = kernel.start("gate()")
    page.shows("Interrupt stops the cell, not this sweep")
    workspace.write("go")
    kernel.finish(other_cell)
    page.shows("16 done")
    page.until(lambda: "16 done" in page.summary)
    outputs = [each for each in kernel.messages[page.first :] if each["msg_type"] in OUTPUTS]
    assert {each["parent_header"]["msg_id"] for each in outputs} == {launch}
    assert page.most_in_a_second() <= 40
    assert kernel.value("all(j.log.split() == list(map(str, range(j.result()))) for j in sweep)")
    page.shows(str(kernel.value("sweep[0].result() - 1")), "gj-log")


@pytest.mark.heavy
def test_one_thread_serves_many_dashboards_within_the_budget_and_then_stops(shared):
    shared.run("""
        import threading
        def tick():
            while not os.path.exists("go"):
                progress(time.time() % 10, 10)
                time.sleep(0.05)
        sweep = launch(tick, [{}])
    """)
    page = Page(shared, "display(sweep, *[attach(sweep.name) for _ in range(19)])")
    page.until(lambda: len(page.traffic()) > 45 and page.most_in_a_second() >= 20)
    assert page.most_in_a_second() <= 40
    assert shared.value(THREADS) == 1
    shared.run(f"open('go', 'w').close(); until(lambda: {THREADS} == 0)")
    page.shows("1 done")
    request = shared.start("sweep.add([{}]); gate('more')")  # the cell does not end
    page.shows("2 done")
    (shared.folder / "more").touch()
    shared.finish(request)
    shared.run(f"until(lambda: {THREADS} == 0)")


@pytest.mark.heavy
def test_10_000_jobs_cost_less_than_twice_what_100_do(shared):
    shared.run("def hold(i): progress(1, 2); report(loss=i); gate()")
    widgets, volume = {}, {}
    for count in (100, 10_000):
        page = Page(shared, f"sweep = launch_widget(hold, grid(i=range({count})))")
        page.shows("loss 1")
        shared.run("sweep.cancel()")
        page.until(lambda: "jobs in" in page.text() and "cancelled in" in page.summary)  # noqa: B023
        sent = shared.messages[page.first :]
        widgets[count] = sum(each["msg_type"] == "comm_open" for each in sent)
        updates = [len(json.dumps(each["content"])) for each in page.traffic()]
        volume[count] = max(updates), sum(len(json.dumps(each["content"])) for each in sent)
    assert widgets[10_000] == widgets[100]
    assert all(large < 2 * small for small, large in zip(*volume.values(), strict=True))


def test_a_gigabyte_of_log_is_not_read(shared):
    page = Page(shared, "sweep = launch_widget(lambda: print('start'), [{}], wait=True)")
    shared.run("""
        import psutil
        with open(sweep[0].path.parent / "log", "r+b") as log:
            log.seek(2**30)  # sparse, so that the test needs no gigabyte of disk
            log.write(b"\\nthe end\\n")
    """)
    before = shared.value("psutil.Process().io_counters().read_chars")
    page.click("Open")
    page.shows("the end", "gj-log")
    assert shared.value("psutil.Process().io_counters().read_chars") - before < 100_000


def test_nothing_is_sent_while_nothing_changes(shared):
    page = Page(shared, "sweep = launch_widget(abs, [], wait=True)")
    shared.run("sweep")
    page.listen()
    before = len(page.traffic())
    shared.run("sweep")  # this waits for a tick
    page.listen()
    assert len(page.traffic()) == before


def test_a_log_that_never_ends_keeps_to_its_pool_and_its_room():
    blocks, used = Blocks(Widgets(wake=lambda: None), "", count=8, room=1000), set()
    for line in range(1000):
        blocks.append(f"{line} ", if_dropped="gap ")
        used.update(blocks.widget.children)
        shown = "".join(block.value for block in blocks.widget.children)
        numbers = list(map(int, shown.removeprefix("gap ").split()))
        assert numbers == list(range(numbers[0], line + 1))
        assert shown.startswith("gap") == (numbers[0] > 0)
        assert len(shown) <= 1000
    assert len(used) == 8
