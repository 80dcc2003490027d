"""What a sweep gives back, and the ways to steer one."""

import base64
import os
import pty
import subprocess

import pytest

GO = "open('go', 'w').close()"


def test_the_frames_keep_every_name_and_do_not_wait(shared):
    shared.run("""
        def train(lr, status, step):
            report(loss=1.0, lr=lr / 2)
            report(step=10, loss=lr)
            if lr > 1:
                gate()
            return {"loss": -lr, "note": "fine", "weights": [1, 2]}
        sweep = launch(train, grid(lr=[0.5, 2.0], status="mine", step=7), gpu_ids=1)
        until(lambda: sweep[1].metrics.get("loss") == 2)
        frame, history = sweep.to_dataframe(), sweep.history()
    """)
    assert shared.value("frame.drop(columns='duration').fillna('-').to_dict('list')") == {
        "lr": [0.5, 2.0],
        "status": ["mine", "mine"],
        "step": [7, 7],
        "job_status": ["done", "running"],
        "gpu": ["1", "1"],
        "metric_loss": [0.5, 2.0],
        "metric_lr": [0.25, 1.0],
        "loss": [-0.5, "-"],
        "note": ["fine", "-"],
    }
    assert shared.value("bool((frame.duration >= 0).all())")
    assert shared.value(
        "history[['job', 'report_step', 'step', 'lr', 'loss']].values.tolist()"
    ) == [
        [0, 0, 7, 0.5, 1.0],
        [0, 10, 7, 0.5, 0.5],
        [1, 0, 7, 2.0, 1.0],
        [1, 10, 7, 2.0, 2.0],
    ]


def test_the_frames_of_plain_results_odd_configs_and_no_jobs(shared):
    shared.run("""
        import numpy
        sweep = launch(lambda f, data: len(data), [{"f": len, "data": numpy.zeros(3)}]).wait()
        empty = launch(abs, [])
    """)
    (row,) = shared.value("sweep.to_dataframe().to_dict('records')")
    assert row["result"] == 3
    assert "len" in row["f"] and isinstance(row["data"], str)
    assert shared.value("empty.to_dataframe().shape, empty.history().shape") == ((0, 3), (0, 4))


def test_a_long_whole_number_stays_exact_in_a_column_with_gaps(shared):
    shared.run("sweep = launch(lambda key=0: report(loss=1), [{'key': 2**60 + 1}, {}]).wait()")
    assert shared.value("sweep.to_dataframe().key[0], sweep.history().key[0]") == (2**60 + 1,) * 2


def test_best_prefers_the_result_and_skips_nan_and_failures(shared):
    shared.run("""
        def train(x):
            report(loss=-x, gap=float("nan") if x == 0 else x)
            assert x != 3
            return {"loss": x}
        sweep = launch(train, grid(x=range(4)))
    """)
    assert shared.value("[sweep.best('loss', mode=m).index for m in ('min', 'max')]") == [0, 2]
    assert shared.value("sweep.best('gap', mode='min').config") == {"x": 1}
    assert "values for: gap, loss" in shared.fails("sweep.best('los', mode='min')")
    assert '"min" or "max"' in shared.fails("sweep.best('loss', mode='lowest')")


@pytest.mark.slow
def test_plot_shows_itself_without_pyplot(shared):
    shared.run("""
        def train(x):
            for step in range(3):
                report(loss=(1e9 if x == 9 else x + 1) / (step + 1))
        sweep = launch(train, grid(x=range(10)), jobs_per_gpu=2).wait()
    """)
    (shown,) = shared.run("figure = sweep.plot('loss'); axes, = figure.axes; figure").displays
    assert base64.b64decode(shown["image/png"]).startswith(b"\x89PNG")
    assert shared.value("len(axes.lines), axes.lines[5].get_xydata().tolist()") == (
        10,
        [[0, 6], [1, 3], [2, 2]],
    )
    legend = shared.value("[text.get_text() for text in axes.get_legend().get_texts()]")
    assert legend == [f"{x}: x={x}" for x in range(8)]
    assert shared.value("float(axes.get_ylim()[1])") < 20  # the diverged job leaves the frame
    assert shared.value("sweep.plot('loss', log=True).axes[0].get_yscale()") == "log"
    assert shared.value("'matplotlib.pyplot' in sys.modules") is False
    assert "Reported so far: loss" in shared.fails("sweep.plot('accuracy')")


@pytest.mark.slow
def test_a_retry_replaces_the_steps_that_it_repeats(shared):
    shared.run("""
        def train():
            attempt = current_job().attempt
            for step in range(attempt - 1, 3):
                report(step, loss=attempt)
            assert attempt == 2
        sweep = launch(train, [{}], retries=1).wait()
    """)
    assert shared.value("sweep.plot('loss').axes[0].lines[0].get_xydata()[:, 1].tolist()") == [
        1,
        2,
        2,
    ]
    assert shared.value("list(sweep.history().attempt)") == [1, 1, 1, 2, 2]


def test_as_completed_yields_jobs_as_they_end_including_added_ones(shared):
    shared.run(f"""
        sweep = launch(lambda held: held and gate(), grid(held=[True, False]))
        order = []
        for job in sweep.as_completed():
            order.append(job.index)
            if job.index == 1:
                sweep.add([{{"held": False}}])
            elif job.index == 2:
                {GO}
    """)
    assert shared.value("order") == [1, 2, 0]


def test_awaiting_leaves_the_event_loop_free(shared):
    shared.run(f"""
        import asyncio
        sweep = launch(gate, [{{}}])
        asyncio.get_running_loop().call_later(0.05, lambda: {GO})
        awaited = await sweep
    """)
    assert shared.value("awaited is sweep, statuses(sweep)") == (True, ["done"])


@pytest.mark.slow
def test_add_runs_the_code_as_it_was_at_launch(shared):
    shared.run("factor = 2\nsweep = launch(lambda x: factor * x, grid(x=[1])).wait()")
    shared.run("factor = 100\nadded = sweep.add(grid(x=[2, 3]))")
    assert shared.value("[job.index for job in added], sweep.results()") == ([1, 2], [2, 4, 6])
    assert "'y'" in shared.fails("sweep.add([{'x': 1, 'y': 1}])")


@pytest.mark.slow
def test_pause_holds_the_queue_and_reprs_say_where_things_are(shared):
    shared.run("""
        def train(lr):
            gate()
        sweep = launch(train, grid(lr=[0.1, 0.2]), gpu_ids=0)
        until(lambda: sweep[0].status == "running")
        sweep.pause()
    """)
    assert shared.value("repr(sweep)") == "<Sweep of train: 1 queued, 1 running>"
    shared.run(f"{GO}; sweep[0].result()")
    assert "TimeoutError" in shared.fails("sweep.wait(0.3)")
    assert shared.value("sweep[1].reason") == "The sweep is paused."
    assert shared.value("repr(sweep[:])") == "[<Job 0 (lr=0.1): done>, <Job 1 (lr=0.2): queued>]"
    shared.run("sweep.unpause()")
    assert shared.value("repr(sweep.wait())") == "<Sweep of train: 2 done>"


def test_retry_failed_runs_only_those(shared):
    shared.run("sweep = launch(lambda x: x or open('go').read(), grid(x=[0, 1])).wait()")
    assert shared.value("statuses(sweep)") == ["failed", "done"]
    shared.run(GO)
    assert shared.value("sweep.retry_failed().results()") == ["", 1]
    assert shared.value("[job.attempts for job in sweep]") == [2, 1]


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_report_in_a_tight_loop_loses_no_point(shared, ending):
    shared.run(f"""
        def train():
            for i in range(20_000):
                report(value=i)
            {ending}
        sweep = launch_widget(train, [{{}}], wait=True)
    """)
    assert shared.value("list(sweep.history().value) == list(range(20_000))")
    assert shared.value("sweep[0].metrics") == {"value": 19_999}


@pytest.mark.slow
def test_waiting_in_a_terminal_shows_text_progress(workspace):
    script = workspace.write(
        "script.py",
        """
        import os, time
        from jupyter_gpujobs import grid, launch
        def train(x):
            while x and not os.path.exists("go"):
                time.sleep(0.01)
        launch(train, grid(x=[0, 1])).wait()
        """,
    )
    screen, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "120", "rows", "24"], stdin=terminal, check=True)
    process, shown = workspace.start(script, stderr=terminal), b""
    os.close(terminal)
    try:
        while b"1/2" not in shown:
            shown += os.read(screen, 4096)
    finally:
        workspace.write("go")
    while b"2 done" not in shown:
        shown += os.read(screen, 4096)
    assert process.wait() == 0
    os.close(screen)
    assert b"train: 100%" in shown


@pytest.mark.slow
def test_terminal_ipython_prints_the_repr(workspace):
    code = "from jupyter_gpujobs import *\ndisplay(launch(lambda: 1, [{}], name='plain').wait())"
    assert "<Sweep 'plain': 1 done>" in workspace.python("-m", "IPython", "-c", code).stdout


@pytest.mark.parametrize(
    "result",
    ["{**dict.fromkeys(range(300), 0), 'loss': -x}", "collections.namedtuple('R', 'loss')(-x)"],
)
def test_best_finds_the_entry_in_a_long_dict_or_a_named_tuple(shared, result):
    shared.run(f"import collections\ndef work(x): report(loss=x, huge=10**400); return {result}")
    shared.run("sweep = launch(work, grid(x=[0, 1]))")
    assert shared.value("sweep.best('loss', mode='min').index") == 1
    assert shared.value("str(sweep.best('huge', mode='max').metrics['huge'])") == "inf"
