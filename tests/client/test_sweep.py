"""A sweep from launch to results, in a real kernel on simulated cards."""

import pytest
from harness import until

from jupyter_gpujobs.system import CAN_FORK

HOLD = """
import simcuda
def hold(i, seconds=0.03):
    simcuda.alloc(1)
    time.sleep(seconds)
    simcuda.free(1)
    return {"i": i, "cards": simcuda.visible(), "pid": os.getpid(),
            "variable": os.environ["CUDA_VISIBLE_DEVICES"]}
"""


@pytest.mark.slow
def test_many_configs_on_two_cards_at_two_each(workspace):
    count = 100 if CAN_FORK else 12
    gpus = workspace.cards("16,16,16")
    kernel = workspace.kernel()
    kernel.run(HOLD)
    kernel.run(f"count = {count}")
    kernel.run("""
        import psutil
        def work(i):
            simcuda.alloc(1)
            open(f"up-{i}", "w").close()
            for first in range(4): gate(f"up-{first}")
            return hold(i) | {"started": psutil.Process().create_time()}
        sweep = launch_widget(work, grid(i=range(count)), gpu_ids=[0, 1], jobs_per_gpu=2)
    """)
    results = kernel.value("sweep.results()")
    assert [result["i"] for result in results] == list(range(count))
    assert len({(result["pid"], result["started"]) for result in results}) == count
    assert [result["cards"] for result in results] == kernel.value("[j.gpu_ids for j in sweep]")
    assert gpus.most_at_once() == {0: 2, 1: 2}
    assert {event["pid"] for event in gpus.events("init")} == {result["pid"] for result in results}
    until(lambda: not workspace.processes())


def test_ids_are_positions_in_the_inherited_variable(workspace):
    gpus = workspace.cards(",".join(["16"] * 8))
    kernel = workspace.kernel(CUDA_VISIBLE_DEVICES="1,3,5,7")
    kernel.run(HOLD)
    results = kernel.value("launch(hold, grid(i=range(6)), gpu_ids=[1, 2]).results()")
    assert {event["gpu"] for event in gpus.events("context")} == {3, 5}
    assert {result["variable"] for result in results} == {"3", "5"}


def test_works_after_the_kernel_has_used_cuda(workspace):
    workspace.cards("16")
    kernel = workspace.kernel()
    kernel.run(HOLD + "simcuda.alloc(2)")
    assert kernel.value("launch(hold, [{'i': 0}]).results()[0]['cards']") == [0]


@pytest.mark.slow
def test_without_a_gpu_jobs_run_on_the_cpu(kernel):
    kernel.run("sweep = launch(lambda x: gate() or x, grid(x=range(3)), jobs_per_gpu=2)")
    kernel.run("until(lambda: statuses(sweep) == ['running', 'running', 'queued'])")
    assert kernel.value("sweep[2].reason") == "Waiting for a free slot."
    kernel.run("open('go', 'w').close()")
    assert kernel.value("sweep.results()") == [0, 1, 2]
    assert kernel.value("list(sweep.to_dataframe().gpu), sweep[0].gpu_ids") == (["CPU"] * 3, [])


@pytest.mark.slow
def test_a_job_sees_several_cards(shared):
    shared.run(HOLD)
    assert shared.value("launch(hold, [{'i': 0}], gpus_per_job=2).results()[0]['cards']") == [0, 1]


@pytest.mark.parametrize("preload", [True, False])
def test_a_job_knows_itself(shared, preload):
    shared.run(f"""
        def describe(x):
            job = current_job()
            (job.path / "note").write_text(x)
            return job.index, job.config, job.attempt, job.seed, job.gpu_ids, os.environ["COLOUR"]
        sweep = launch(describe, grid(x=["a", "b"]), gpu_ids=1, env={{"COLOUR": 3}}, preload={preload})
    """)
    assert shared.value("sweep.results()[1]") == (
        1,
        {"x": "b"},
        1,
        shared.value("sweep[1].seed"),
        [1],
        "3",
    )
    assert shared.value("[(job.path / 'note').read_text() for job in sweep]") == ["a", "b"]
    assert shared.value("current_job(), report(loss=1), progress(1, 2)") == (None, None, None)


@pytest.mark.posix
def test_a_job_that_raises_or_crashes_fails_alone(shared):
    shared.run("""
        import ctypes
        def work(how):
            print("about to", how)
            if how == "raise": raise KeyError("boom")
            if how == "segfault": ctypes.string_at(0)
            if how == "kill": os.kill(os.getpid(), 9)
            if how == "exit": os._exit(3)
            if how == "group": os.killpg(0, 15); time.sleep(60)
            return how
        sweep = launch(work, grid(how=["raise", "segfault", "kill", "exit", "group", "fine"]))
        errors = sweep.results(errors="return")
    """)
    assert shared.value("statuses(sweep)") == ["failed"] * 5 + ["done"]
    raised, segfault, killed, exited, group, fine = shared.value("[str(e) for e in errors]")
    assert "Job 0 (how='raise') on GPU 0" in raised and 'raise KeyError("boom")' in raised
    assert "SIGSEGV" in segfault and "native code" in segfault and "about to segfault" in segfault
    assert "SIGKILL" in killed and "memory killer" in killed
    assert "exited with code 3" in exited and "SIGTERM" in group and fine == "fine"
    assert shared.value("repr(errors[0].__cause__), errors[0].job == sweep[0]") == (
        "KeyError('boom')",
        True,
    )
    assert shared.fails("sweep.results()").startswith("JobError: Job 0")


def test_output_is_captured_below_python_and_kept_apart(shared):
    reply = shared.run(r"""
        import ctypes, subprocess
        def talk(name):
            print("python", name)
            if os.name == "nt":
                ctypes.cdll.ucrtbase.puts(b"C")
                subprocess.run("echo shell>&2", shell=True)
            else:
                ctypes.CDLL(None).puts(b"C")
                subprocess.run("echo shell > /dev/stderr", shell=True)
            os.write(1, b"bad \xff\n10%\r100%\n\x1b[31mred\x1b[0m\n")
            print("unfinished", end="")
            gate()
        sweep = launch(talk, grid(name=["a", "b"]))
        until(lambda: all(job.log.endswith("unfinished") for job in sweep))
    """)
    assert shared.value("[job.log for job in sweep]") == [
        f"python {name}\nC\nshell\nbad \ufffd\n100%\nred\nunfinished" for name in "ab"
    ]
    assert reply.stream("stdout") == ""


@pytest.mark.parametrize("module", ["tqdm", "tqdm.auto", "tqdm.notebook"])
def test_unmodified_tqdm_drives_the_bar(shared, module):
    shared.run(f"""
        from {module} import tqdm
        def work():
            for epoch in tqdm(range(4), mininterval=0, desc="epochs"):
                for batch in tqdm(range(10), mininterval=0, leave=False):
                    if (epoch, batch) == (1, 9):
                        open(current_job().path / "there", "w").close()
                        gate()
        sweep = launch(work, [{{}}])
        until(lambda: (sweep[0].path / "there").exists())
    """)
    assert shared.value("sweep[0].progress") == 0.25
    shared.run("open('go', 'w').close(); sweep.wait()")
    (line,) = shared.value("sweep[0].log.strip().splitlines()")
    assert line.startswith("epochs: 100%") and shared.value("sweep[0].progress") == 1


@pytest.mark.slow
def test_reports_and_progress_are_live(shared):
    shared.run("""
        import numpy
        def work():
            report(loss=3.0, accuracy=numpy.float32(0.5))
            report(step=10, loss=numpy.array(2.0))
            report(loss=1)
            progress(3, 4)
            gate()
            report(loss=[1, 2])
        sweep = launch(work, [{}])
        until(lambda: sweep[0].progress == 0.75)
    """)
    assert shared.value("sweep[0].metrics") == {"loss": 1, "accuracy": 0.5}
    assert shared.value("list(sweep.history().step)") == [0, 10, 11]
    shared.run("open('go', 'w').close()")
    assert "loss must be one number, not list" in shared.fails("sweep.results()")


@pytest.mark.slow
def test_cancel_leaves_no_process(shared, shared_workspace):
    shared.run("""
        def work(i):
            sleeper()
            print("started")
            gate()
        sweep = launch(work, grid(i=range(5)))
        until(lambda: sweep[0].log and sweep[1].log)
        sweep[0].cancel(); sweep[4].cancel()
        until(lambda: statuses(sweep) == ["cancelled", "running", "running", "queued", "cancelled"])
        sweep.cancel()
    """)
    assert shared.value("statuses(sweep.wait())") == ["cancelled"] * 5
    assert "was cancelled" in shared.fails("sweep[3].result()")
    until(lambda: not shared_workspace.processes())


def test_waiting_can_time_out(shared):
    shared.run("sweep = launch(gate, [{}])")
    assert shared.fails("sweep.wait(0.05)").startswith("TimeoutError")
    assert shared.fails("sweep[0].result(timeout=0)").startswith("TimeoutError")
    assert shared.value("sweep.done") is False


def test_no_configs_make_a_finished_sweep(shared):
    shared.run("sweep = launch(print, [])")
    assert shared.value("sweep.done, sweep.results(), len(sweep.to_dataframe())") == (True, [], 0)


def test_a_launch_from_a_short_lived_thread_completes(shared):
    shared.run("""
        import threading
        sweeps = []
        thread = threading.Thread(target=lambda: sweeps.append(launch(lambda: gate() or 7, [{}])))
        thread.start(); thread.join()
        until(lambda: sweeps[0][0].status == "running")
        open("go", "w").close()
    """)
    assert shared.value("sweeps[0].results()") == [7]


def test_a_job_cannot_launch(shared):
    assert "cannot launch" in shared.fails("launch(lambda: launch(print, [{}]), [{}]).results()")
