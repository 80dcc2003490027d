"""What the dashboard is sent and what it does, seen through a real kernel's widget messages."""

import re
import time

import pytest
from dask_cluster import Cluster
from page import WIDGET, Page, words

GO = "open('go', 'w').close()"
HELD = """
import simcuda
def train(lr, data="digits"):
    simcuda.alloc(4)
    progress(1, 4)
    report(loss=lr * 10)
    gate()
"""


def cards(page, field):
    return [card[field] for card in page["cards"]["cards"]]


def gigabytes(page):
    return [usage and usage[0] and round(usage[0] / 2**30, 1) for usage in cards(page, "usage")]


@pytest.mark.slow
def test_the_widget_and_the_plain_view_follow_the_sweep(workspace):
    workspace.cards("16,24n")
    kernel = workspace.kernel()
    kernel.run(HELD)
    page = Page(kernel, "sweep = launch_widget(train, grid(lr=[0.1, 0.2, 0.3], data='mnist'))")
    page.has(running=2, queued=1)
    page.until(lambda: gigabytes(page) == [4.3, None] and cards(page, "jobs") == [[0], [1]])
    page.until(lambda: "#1 lr=0.2 ███░░░░░░░░░ 25% loss 2.000" in words(page.summary))
    page.until(lambda: page.rows()[1].get("fraction") == 0.25)  # in a message of its own
    assert page["columns"]["keys"] == ["lr"]
    page.act("pause")
    page.says("Paused")
    kernel.run(GO)
    page.until(lambda: "2 done, 1 queued, as of 20" in words(page.summary))
    assert "Lowest" not in page.summary and "pip install anywidget" in page.summary
    page.until(lambda: page["leaders"]["best"].get("min:loss"))
    assert page["leaders"]["best"]["min:loss"] == [
        ["Lowest loss so far: ", "1", ", job 0, lr=0.1", 0],
        ["This goes by each job's final value, not its best.", "", "", None],
    ]
    page.act("unpause")
    page.until(lambda: "Lowest loss: 1, job 0, lr=0.1" in words(page.summary))
    assert "at least" not in page.summary
    assert kernel.pid not in {event["pid"] for event in workspace.gpus.events("init")}


@pytest.mark.slow
def test_without_gpus_or_matplotlib_it_still_has_curves(kernel):
    kernel.run("sys.modules['matplotlib'] = None")
    page = Page(kernel, "sweep = launch_widget(lambda: report(loss=1), [{}], name='a', wait=True)")
    page.says("jobs run on the CPU")
    page.until(lambda: page.of("curves", 0).get("traces") == {"loss": {"line": [[0], [1]]}})
    assert "%pip install matplotlib" in kernel.fails("sweep.plot('loss')")


@pytest.mark.forking
@pytest.mark.slow
def test_a_card_that_nvml_cannot_see_is_marked(workspace):
    kernel = workspace.kernel(LD_LIBRARY_PATH="", CUDA_VISIBLE_DEVICES="GPU-absent")
    kernel.run("import pynvml; pynvml.nvmlInit = lambda: pynvml._nvmlCheckReturn(12)")
    assert cards(Page(kernel, "launch_widget(gate, [{}])"), "name") == ["not detected"]


@pytest.mark.slow
def test_clicks_work_during_our_waits_and_queued_cells_keep_their_order(either_kernel):
    kernel = either_kernel
    kernel.run("order = []\ndef work(x): assert x or os.path.exists('fixed'); gate()")
    page = Page(kernel, "sweep = launch_widget(work, grid(x=range(4)), wait=True)", None)
    queued = [kernel.start(f"order.append({n})") for n in range(3)]
    page.has(failed=1, running=2, queued=1)
    page.until(lambda: not page["pulse"]["blocked"])
    page.act("pause")
    page.until(lambda: "The sweep is paused, so this waits" in str(kernel.messages))
    (kernel.folder / "fixed").touch()
    page.act("retry_failed")
    page.has(running=2, queued=2)
    page.act("cancel")
    assert not any(kernel.finish(each).error for each in (page.request, *queued))
    assert kernel.value("order, statuses(sweep)") == ([0, 1, 2], ["cancelled"] * 4)


@pytest.mark.slow
def test_an_interrupted_wait_still_aborts_the_queued_cells(either_kernel):
    kernel = either_kernel
    page = Page(kernel, "sweep = launch_widget(gate, [{}]); ran = False")
    waiting = kernel.client.execute("print('waiting', flush=True); sweep.results()")
    queued = kernel.client.execute("ran = True")
    page.until(lambda: "'text': 'waiting" in str(kernel.messages))
    page.answered(page.send())
    kernel.interrupt()
    assert "Stopped waiting" in kernel.finish(waiting).error
    kernel.finish(queued)
    assert kernel.value("ran, sweep.done") == (False, False)


@pytest.mark.slow
def test_while_another_cell_runs_the_buttons_are_off_and_a_click_never_fires(either_kernel):
    kernel = either_kernel
    page = Page(kernel, "sweep = launch_widget(gate, [{}])")
    page.has(running=1)
    busy = kernel.start("gate('free')")
    page.until(lambda: page["pulse"]["blocked"])
    clicked = time.time()
    click = page.send(action="cancel", at=clicked)
    page.until(lambda: page["pulse"]["now"] > clicked + 2)
    (kernel.folder / "free").touch()
    kernel.finish(busy)
    page.answered(click)
    assert "not acted on" in page["pulse"]["error"]
    page.until(lambda: not page["pulse"]["blocked"])
    assert kernel.value(f"{GO}, statuses(sweep.wait())")[1] == ["done"]


@pytest.mark.slow
def test_a_page_that_missed_updates_gets_them_in_answer_to_its_own_message(shared):
    page = Page(shared, "sweep = launch_widget(gate, [{}])")
    have = page["pulse"]["reached"]
    shared.run(f"{GO}; sweep.wait();")
    page.has(done=1)
    page.answered(request := page.send(have))
    (answer,) = [each for each in page.traffic() if request in str(each["content"])]
    assert answer["parent_header"]["msg_type"] == "comm_msg"  # or Colab would drop it
    assert '["done",1]' in answer["content"]["data"]["state"]["gj:head"]


@pytest.mark.slow
def test_running_a_cell_again_offers_to_cancel_only_the_run_that_it_replaces(shared):
    start = "launch(gate, [{}], name=%r, jobs_per_gpu=2, gpu_ids=0)"
    for name in "ab":
        shared.finish(shared.start(f"{name} = {start % name}", cell=name))
    shared.run("until(lambda: a[0].gpu_ids and b[0].gpu_ids)")
    shared.finish(shared.start(f"sweep, twin = {start % 'c'}, {start % 'd'}", cell="b"))
    page = Page(shared, "twin")
    page.until(lambda: cards(page, "others") == [["a", "b"]])
    [earlier] = page["kernel"]["earlier"]
    page.act("cancel_others", [earlier["folder"]])
    page.until(lambda: not page["kernel"]["earlier"])
    assert shared.value("statuses(a), statuses(b.wait())") == (["running"], ["cancelled"])


def test_the_jobs_of_a_joined_sweep_that_a_launch_leaves_out_are_shown(shared):
    shared.run("def work(x): gate()\nfirst = launch(work, grid(x=[1, 2]), name='same')")
    page = Page(shared, "sweep = launch_widget(work, grid(x=[3]), name='same')")
    page.until(lambda: cards(page, "others") == [["another launch of this sweep"]] * 2)
    page.act("cancel_others", [each["folder"] for each in page["kernel"]["earlier"]])
    page.has(running=1)
    shared.run("until(lambda: statuses(first[:2]) == ['cancelled'] * 2)")


@pytest.mark.heavy
def test_a_sweep_of_another_notebook_is_named_by_it(workspace):
    workspace.cards("16")
    theirs = workspace.kernel(JPY_SESSION_NAME="/home/me/baselines.ipynb")
    theirs.run("sweep = launch(gate, [{}], name='night'); until(lambda: sweep[0].gpu_ids)")
    page = Page(workspace.kernel(), "sweep = launch_widget(gate, [{}])")
    page.says("That is from baselines.ipynb")
    page.until(lambda: cards(page, "others") == [["baselines.ipynb: night"]])
    page.act("cancel_others", [page["head"]["behind"]["folder"]])
    page.has(running=1)


@pytest.mark.slow
def test_a_card_can_be_switched_off_or_given_more_slots(shared):
    page = Page(shared, "sweep = launch_widget(lambda i: gate(f'job{i}'), grid(i=range(5)))")
    page.has(running=2, queued=3)
    first, second = cards(page, "key")
    page.act("slots", {"key": first, "count": 0})
    page.act("slots", {"key": second, "count": 0})
    assert "pause it" in page["pulse"]["error"]
    (shared.folder / "job0").touch()
    page.has(done=1, running=1, queued=3)
    other = shared.value("launch(lambda: current_job().gpu_ids, [{}]).results()")
    assert other == [[0]]  # the card is free for others
    page.act("slots", {"key": second, "count": 3})
    page.until(lambda: cards(page, "jobs") == [[], [1, 2, 3]] and cards(page, "slots") == [0, 3])
    shared.run("sweep.configure(jobs_per_gpu=1)")
    page.until(lambda: cards(page, "jobs") == [[4], [1, 2, 3]])


def test_a_cancelled_job_is_stopping_until_it_has_ended(shared):
    shared.run("""
        import signal
        def stubborn():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            progress(1, 2)
            gate()
    """)
    page = Page(shared, "sweep = launch_widget(stubborn, [{}])")
    page.until(lambda: page.rows()[0].get("fraction"))
    page.act("cancel_job", 0)
    assert page.rows()[0]["status"] == "stopping" and "left" not in page.rows()[0]
    assert (page["head"]["stopping"], page["head"]["left"]) == (1, None)
    shared.run(GO)
    page.has(cancelled=1)


def test_failures_group_across_numbers_and_show_the_users_frames(shared):
    shared.run("""
        import ctypes, json
        def load(x):
            return json.loads("{")
        def train(x):
            if x < 6:
                raise MemoryError(f"Tried to allocate {x + 0.5} {'GiB' if x else 'MiB'}")
            ctypes.string_at(0) if x == 6 else load(x)
    """)
    page = Page(shared, "sweep = launch_widget(train, grid(x=range(8)), gpu_ids=0, wait=True)")
    page.until(lambda: len(page["failures"]["groups"]) == 3)
    memory, crash, parse = page["failures"]["groups"]
    assert (memory["jobs"], memory["varies"]) == ([0, 1, 2, 3, 4, 5], True)
    unnumbered = [re.sub(r"\[\d+\]", "", line) for line in crash["excerpt"] + parse["excerpt"]]
    assert unnumbered == [
        "Cell In, line 7, in train: ctypes.string_at(0) if x == 6 else load(x)",
        "Cell In, line 7, in train: ctypes.string_at(0) if x == 6 else load(x)",
        'Cell In, line 3, in load: return json.loads("{")',
    ]


def test_the_leader_is_the_best_mean_over_seeds_not_a_lucky_one(shared):
    shared.run("""
        def train(lr, seed):
            assert (lr, seed) != (3, 1)
            return {"grad_accum_steps": lr, "acc": {1: [99, 1], 2: [60, 62], 3: [100]}[lr][seed]}
    """)
    page = Page(shared, "sweep = launch_widget(train, grid(lr=[1, 2, 3], seed=[0, 1]), wait=True)")
    page.until(
        lambda: "mean acc with every seed: 61 ± 1.4 over 2 seeds, lr=2" in words(page.summary)
    )
    missing = "Better, but with a seed missing: 100 over 1 of 2 seeds, lr=3"
    page.until(lambda: missing in words(page.summary))
    page.has(done=5, failed=1)
    page.answered(page.send())  # which brings the widget's parts up to date too
    means = [row["values"][0] for row in page["settings"]["rows"]]
    assert [(mean, n) for mean, _, n in means] == [(50, 2), (61, 2), (100, 1)]
    page.wish(objective=["acc", "min"])
    page.until(lambda: "Lowest mean acc: 50" in words(page.summary))


def test_the_leader_says_when_it_is_within_noise_or_a_seed_diverged(shared):
    shared.run("""
        def train(lr, seed):
            return {"acc": {1: [60, 64], 2: [59, 63], 3: [90, float("nan")]}[lr][seed]}
    """)
    page = Page(shared, "sweep = launch_widget(train, grid(lr=[1, 2, 3], seed=[0, 1]), wait=True)")
    page.until(lambda: "6 done" in page.summary and "so far" not in page.summary)
    assert (
        "Highest mean acc with every seed: 62 ± 2.8 over 2 seeds, lr=1 "
        "Better, but a seed diverged: 90 over 1 of 2 seeds (1 diverged), lr=3. "
        "The runner-up is within noise of it: 61 ± 2.8 over 2 seeds, lr=2."
    ) in words(page.summary)


@pytest.mark.slow
def test_a_jobs_outputs_follow_clear_output_and_retries(shared):
    shared.run("""
        from IPython.display import Markdown, clear_output
        def show():
            if current_job().attempt == 1:
                display("stale")
                gate()
                raise ValueError
            display("fresh")
            gate("again")
            clear_output()
            display(Markdown("**bold**"), "below")
            clear_output(wait=True)
    """)
    page = Page(shared, "sweep = launch_widget(show, [{}], retries=1)")
    page.wish(job=0)
    page.until(lambda: page.of("outputs", 0).get("outputs") == [{"text": "'stale'"}])
    shared.run(GO)
    page.until(lambda: page.of("outputs", 0).get("outputs") == [{"text": "'fresh'"}])
    (shared.folder / "again").touch()
    page.until(lambda: len(page.of("outputs", 0).get("outputs", ())) == 2)
    assert "<strong>bold</strong>" in page.of("outputs", 0)["outputs"][0]["page"]
    assert shared.value("len(sweep[0].outputs)") == 3


def test_a_metric_among_250_is_whole_when_it_is_looked_at(shared):
    shared.run("""
        def train():
            for step in range(100):
                report({f"m{n}": n + step % 7 for n in range(250)} | {"tokens": 8 * step})
        sweep = launch(train, [{}]).wait()
    """)
    page = Page(shared, "sweep")
    page.wish(tab="curves", metric="m249", x="tokens")
    traces = page.until(lambda: page.of("focus", 0).get("traces", {}).get("m249"))
    assert traces["line"] == [list(range(0, 800, 8)), [249 + n % 7 for n in range(100)]]
    page.until(lambda: len(page.of("curves", 0).get("traces", ())) == 251)


def test_it_shows_once_and_again_on_request(shared):
    page = Page(shared, "launch_widget(gate, [{}], name='once')")
    texts = [each["text/plain"] for each in page.reply.displays]
    assert texts == ["Dashboard of once", "Summary of once"]
    shared.run(f"{GO}; sweep = attach('once').wait()")
    again = Page(shared, "sweep")
    again.has(done=1)
    assert again.reply.displays[0]["text/plain"] == "<Sweep 'once': 1 done>"
    assert shared.run("sweep").displays[0][WIDGET]["model_id"] == again.root
    assert shared.value("sweep.widget.model_id") == again.root


def test_interrupting_a_launch_that_waits_cancels_it(shared):
    page = Page(shared, "launch_widget(gate, [{}], wait=True)", interactive=None)
    page.has(running=1)
    shared.interrupt()
    assert "The sweep was cancelled" in shared.finish(page.request).error
    page.has(cancelled=1)


@pytest.mark.slow
def test_a_sweep_whose_kernel_died_still_has_its_figures(shared, shared_workspace):
    script = """
        import os, time
        from jupyter_gpujobs import current_job, launch, report
        def work():
            report(loss=0.5)
            time.sleep(200 if current_job().attempt == 1 else 0)
        sweep = launch(work, [{}], name="lost")
        while not sweep[0].metrics:
            time.sleep(0.01)
        os._exit(0)
    """
    shared_workspace.script(script)
    page = Page(shared, "attach('lost')")
    page.has(interrupted=1)
    assert page.rows()[0]["values"] == {"loss": 0.5} and page["head"]["canRetry"]
    assert "1 interrupted in at least" in words(page.summary)
    page.act("retry_failed")
    page.until(lambda: "1 done in" in words(page.summary))
    assert "1 done in at least" in words(page.summary)


@pytest.mark.slow
def test_a_saved_notebook_keeps_a_summary(shared_workspace):
    import nbformat  # here, since it does not load under Wine
    from nbclient import NotebookClient
    from nbconvert import HTMLExporter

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
    exporter = HTMLExporter(sanitize_html=True)  # as JupyterLab's export may be
    body = exporter.from_notebook_node(notebook)[0].partition("<body")[2]
    assert "<" not in words(body).partition("Dashboard of")[2].replace("<lambda>", "")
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
        page.until(lambda: gigabytes(page) == [4.3])
        second = cluster.worker("1")
        page.until(lambda: gigabytes(page) == [4.3, 4.3])
        second.process.kill()
        page.has(running=1, queued=1)
        page.until(lambda: cards(page, "name") == ["Simulated GPU 24GB"])
        page.act("slots", {"key": cards(page, "key")[0], "count": 2})
        page.has(running=2)
    finally:
        cluster.close()


@pytest.mark.slow
def test_an_unpickled_sweep_shows_itself_in_a_kernel_that_has_imported_nothing(workspace):
    workspace.script("""
        import pickle, jupyter_gpujobs
        pickle.dump(jupyter_gpujobs.launch(int, [{}]).wait(), open("handle", "wb"))
    """)
    kernel = workspace.kernel(prelude="")
    Page(kernel, "import pickle\npickle.load(open('handle', 'rb'))").has(done=1)
