"""What the dashboard costs: messages, widgets, threads and reading."""

import json

import pytest
from page import Page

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
def test_16_jobs_printing_flat_out(either_kernel, workspace):
    kernel = either_kernel
    kernel.run(SHOUT)
    page = Page(kernel, "sweep = launch_widget(shout, grid(i=range(16)), jobs_per_gpu=8)")
    launch = page.reply.messages[0]["parent_header"]["msg_id"]
    page.has(running=16)
    page.wish(tab="job", job=0)
    page.until(lambda: page.log(0))
    other_cell = kernel.start("gate()")
    page.until(lambda: page["pulse"]["blocked"])
    workspace.write("go")
    kernel.finish(other_cell)
    page.has(done=16)
    page.until(lambda: "16 done" in page.summary)
    outputs = [each for each in kernel.messages[page.first :] if each["msg_type"] in OUTPUTS]
    assert {each["parent_header"]["msg_id"] for each in outputs} == {launch}
    assert page.most_in_a_second() <= 40
    assert kernel.value("all(j.log.split() == list(map(str, range(j.result()))) for j in sweep)")
    last = str(kernel.value("sweep[0].result() - 1"))
    page.until(lambda: page.log(0)[-1] == last)
    assert max(len(json.dumps(each["content"])) for each in page.traffic()) < 1e6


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
    page.has(done=1)
    request = shared.start("sweep.add([{}]); gate('more')")  # the cell does not end
    page.has(done=2)
    (shared.folder / "more").touch()
    shared.finish(request)
    shared.run(f"until(lambda: {THREADS} == 0)")


@pytest.mark.heavy
def test_100_000_jobs_send_no_more_than_5_000_do_and_any_can_be_reached(shared):
    shared.run("def hold(i): progress(1, 2); report(loss=i); gate()")
    volume = {}
    for count in (5_000, 100_000):
        page = Page(shared, f"sweep = launch_widget(hold, grid(i=range({count})))")
        page.has(running=2, queued=count - 2)
        shared.run("sweep.cancel()")
        page.has(cancelled=count)
        sent = (each for each in shared.messages[page.first :] if "gj:rows" in str(each["content"]))
        volume[count] = max(len(json.dumps(each["content"])) for each in sent)
    assert volume[100_000] < 1.2 * volume[5_000]
    page.wish(sort="key:i", descending=True, offset=2000, job=50_000)
    page.until(lambda: page["table"]["jobs"][:2] == [97_999, 97_998])
    page.until(lambda: page.of("facts", 50_000).get("config") == [["i", "50000"]])
    page.until(lambda: {97_999, 50_000} <= page.rows().keys() and len(page.rows()) < 2010)


def test_a_gigabyte_of_log_is_not_read(shared):
    shared.run("""
        import psutil
        sweep = launch(lambda: print("start"), [{}]).wait()
        with open(sweep[0].path.parent / "log", "r+b") as log:
            log.seek(2**30)  # sparse, so that the test needs no gigabyte of disk
            log.write(b"line\\n" * 1000 + b"the end\\n")
        sweep.widget
        before = psutil.Process().io_counters().read_chars
    """)
    page = Page(shared, "attach(sweep.name)")
    page.wish(job=0)
    page.until(lambda: len(page.log(0)) >= 300 and page.log(0)[-1] == "the end")
    assert shared.value("psutil.Process().io_counters().read_chars - before") < 1e6


def test_nothing_is_sent_while_nothing_changes(shared):
    page = Page(shared, "sweep = launch_widget(abs, [], wait=True)")
    shared.run("sweep")
    page.listen()
    before = len(page.traffic())
    shared.run("sweep")  # this waits for a tick
    page.listen()
    assert len(page.traffic()) == before


def test_a_dashboard_keeps_no_config_alive_and_opens_its_sweep_again_when_asked(shared):
    shared.run("import gc, weakref\nclass Data: pass\ndata = Data(); alive = weakref.ref(data)")
    page = Page(shared, "sweep = launch_widget(lambda x: gate() or print('said'), [{'x': data}])")
    shared.run("del sweep, data; gc.collect()")
    assert shared.value("alive() is None")
    shared.run("open('go', 'w').close()")
    page.has(done=1)
    states = "sum(type(each).__name__ == 'Feed' for each in gc.get_objects())"
    page.until(lambda: shared.value(f"(gc.collect(), {states})[1]") == 0)
    page.wish(job=0, before=5)
    page.until(lambda: page.of("earlier", 0).get("lines") == [[0, 5, "said"]])


@pytest.mark.heavy
def test_magic_cells_that_capture_8_mb_each_do_not_add_up(kernel):
    kernel.run("import numpy, psutil")
    sizes = []
    for number in range(21):
        kernel.run(f"data = numpy.full(10**6, {number}.0)")
        kernel.run("%%gpu_sweep i=[0] --wait\ndata[i]")
        sizes.append(kernel.value("psutil.Process().memory_info().rss"))
        kernel.messages.clear()
    assert max(sizes) - sizes[0] < 50e6
