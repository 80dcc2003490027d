"""Changing a sweep's plan, retrying one job, and control calls that race or get no answer."""

import os
import shutil
import signal

import pytest
from harness import until

HOLD = """
from jupyter_gpujobs.client.sweep import view_of
def hold(i): return gate() or i
def cards(sweep): return [job.gpu_ids for job in sweep if job.status == "running"]
"""


def test_cards_and_slots_change_while_jobs_run(shared):
    shared.run(HOLD)
    shared.run("""
        sweep = launch(hold, grid(i=range(6)), gpu_ids=0)
        until(lambda: cards(sweep) == [[0]])
        sweep.configure(jobs_per_gpu=2)
        until(lambda: cards(sweep) == [[0], [0]])
        sweep.configure(gpu_ids=[1], jobs_per_gpu=1)
        until(lambda: cards(sweep) == [[0], [0], [1]])
        sweep.configure(gpu_ids=[1], now=True)
        until(lambda: cards(sweep) == [[1]])
        open("go", "w").close()
    """)
    assert shared.value("sweep.results(), [job.attempts for job in sweep]") == (
        list(range(6)),
        [2, 2, 1, 1, 1, 1],
    )
    assert "Did you mean retries?" in shared.fails("sweep.configure(retrys=1)")
    assert "there is no GPU 7" in shared.fails("sweep.configure(gpu_ids=7)")


def test_an_ended_sweep_keeps_its_new_plan_and_one_job_can_be_retried(shared):
    shared.run("""
        def work(i):
            if i == 1: gate()
            assert i != 0 or current_job().attempt > 2
        sweep = launch(work, grid(i=range(3)), gpu_ids=0, name="again")
        until(lambda: sweep[1].status == "running")
        sweep[1].cancel()
        found = attach("again").wait()
        found.configure(gpu_ids=1, retries=1)
        found[0].retry()
    """)
    assert shared.value("statuses(found.wait()), found[0].gpu_ids") == (
        ["done", "cancelled", "done"],
        [1],
    )
    shared.run("open('go', 'w').close(); found[1].retry()")
    assert shared.value("statuses(found.wait())") == ["done"] * 3
    assert "is done" in shared.fails("found[2].retry()")


@pytest.mark.heavy
def test_a_longer_timeout_reaches_a_running_job(shared):
    shared.run(HOLD)
    shared.run("""
        sweep = launch(hold, grid(i=[0]), timeout=3)
        sweep.configure(timeout="2 hours")
        witness = launch(hold, grid(i=[0]), timeout=3.5).wait()
        open("go", "w").close()
    """)
    assert shared.value("statuses(witness), statuses(sweep.wait())") == (["timed_out"], ["done"])


@pytest.mark.heavy
def test_set_and_wait_from_a_terminal_use_the_notebooks_numbers(workspace):
    workspace.cards("16,16,16")
    kernel = workspace.kernel(CUDA_VISIBLE_DEVICES="1,2")
    kernel.run(HOLD + "import simcuda")
    kernel.run(
        "sweep = launch(lambda i: (hold(1 / i), simcuda.visible()), grid(i=[1, 2]), gpu_ids=0, name='x')"
    )

    def gpujobs(*arguments):
        return workspace.python("-m", "jupyter_gpujobs", *arguments, check=False)

    assert "--timeout must be" in gpujobs("set", "x", "--timeout", "soon").stderr
    assert gpujobs("set", "x", "--gpu-ids", "0,1", "--timeout", "none").returncode == 0
    kernel.run("until(lambda: len(cards(sweep)) == 2)")
    waiting = workspace.start("-m", "jupyter_gpujobs", "wait", "x")
    workspace.write("go")
    assert waiting.wait(60) == 0
    assert kernel.value("[seen for _, seen in sweep.results()]") == [[1], [2]]
    kernel.run("sweep.add(grid(i=0))")
    assert gpujobs("wait", "x").returncode == 1


def test_joining_with_other_options_says_so_and_adds_each_config_once(shared):
    shared.run(HOLD)
    shared.run("""
        from jupyter_gpujobs.client import resuming
        from jupyter_gpujobs.store import control, events
        first = launch(hold, grid(i=[0]), name="x")
        second = launch(hold, grid(i=[0, 1]), name="x", gpu_memory="2GB")
        # What a process sends that looked at the journal just before that launch did.
        job, reader = view_of(second).jobs[1], view_of(first).reader
        control.send(reader, events.Add([(job.key, job.config)], {}, occurrences=[0]))
        twice = events.Add([("another", {"i": 2})], {})
        control.send(reader, twice); control.send(reader, twice)
        open("go", "w").close()
    """)
    assert "sweep.configure(gpu_memory='2GB')" in shared.value("second.notices[0]")
    assert shared.value("attach('x').results()") == [0, 1, 2]
    shared.run("control.send(reader, twice)")
    assert shared.value("len(attach('x'))") == 3


@pytest.mark.heavy
def test_a_stopped_supervisor_gives_an_error_and_changes_nothing(shared):
    shared.run(HOLD + "sweep = launch(hold, grid(i=[0])); until(lambda: cards(sweep))")
    pid = shared.value("view_of(sweep).state.supervisor")
    os.kill(pid, signal.SIGSTOP)
    try:
        assert f"kill -CONT {pid}" in shared.fails("sweep.add(grid(i=[1]))")
    finally:
        os.kill(pid, signal.SIGCONT)
    shared.run("sweep.add(grid(i=[1])); open('go', 'w').close()")
    assert shared.value("sweep.results()") == [0, 1]


@pytest.mark.posix
@pytest.mark.slow
def test_a_cleaner_of_the_runtime_folder_frees_no_card(workspace):
    workspace.cards("16")
    runtime = workspace.root / "run"
    kernel = workspace.kernel(GPUJOBS_RUNTIME_DIR=str(runtime))
    kernel.run(
        HOLD
        + "a = launch(hold, grid(i=[0])); b = until(lambda: cards(a)) or launch(hold, grid(i=[1]))"
    )
    kernel.run("until(lambda: 'used by the sweep' in b[0].reason)")
    runtime.rename(workspace.root / "gone")
    shutil.rmtree(workspace.root / "gone")
    until(lambda: len(list(runtime.glob("*.sock"))) == 2 and list(runtime.glob("leases/lease-*")))
    assert kernel.value("statuses(b), b[0].attempts") == (["queued"], 0)
    kernel.run("a.cancel(); until(lambda: cards(b)); b.cancel()")


@pytest.mark.posix
@pytest.mark.slow
def test_a_renamed_folder_keeps_its_sweeps(workspace, kernel):
    kernel.run("def one(i): return i\nsweep = launch(one, grid(i=[0]), name='x').wait()")
    until(lambda: not workspace.processes())
    workspace.folder.rename(workspace.root / "renamed")
    kernel.run("until(lambda: 'renamed' in sweep.path.parts[-3], timeout=10)")
    assert kernel.value("sweep.results()") == [0]
    assert kernel.value("launch(one, grid(i=[0, 1]), name='x').results()") == [0, 1]
    assert not workspace.folder.exists()


def test_an_interrupt_at_any_point_of_a_launch_leaves_nothing_running(shared):
    shared.run(HOLD)
    shared.run("""
        import signal
        def interrupt_at(name):
            def tracer(frame, event, _):
                if frame.f_code.co_name == name and event == "return":
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)
            sys.setprofile(tracer)
            try:
                launch(hold, grid(i=[0]), name=name)
            except KeyboardInterrupt:
                return True
        assert all(map(interrupt_at, ["write_files", "client_record", "_start", "wait_at_exit"]))
    """)
    assert (
        shared.value("[statuses(each.wait(30)) for each in list_sweeps()]") == [["cancelled"]] * 3
    )
    shared.run("open('go', 'w').close(); attach('_start')[0].retry()")
    assert shared.value("attach('_start').results()") == [0]


def test_a_handlers_sweep_stays_on_its_cards(shared):
    shared.run("""
        handler = MultiJobHandler([1], 1)
        handler.launch(lambda: 1 / 0, [{}] * 3)
        found = attach(handler.sweep.name).retry_failed().wait()
    """)
    assert shared.value("[job.gpu_ids for job in found]") == [[1]] * 3


@pytest.mark.parametrize("text", ["2 hours", "1 hr 60 mins", "120 minutes"])
def test_a_timeout_may_be_written_in_words(text):
    from jupyter_gpujobs.store.options import check

    assert check({"timeout": text}).timeout == 7200
    with pytest.raises(ValueError, match="timeout must be"):
        check({"timeout": "20ms"})
