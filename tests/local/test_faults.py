"""Jobs that hang or fail, our own processes being killed, and a store that cannot be written."""

import contextlib
import json
import os
import random
import signal
import time

import psutil
import pytest
from harness import alive, until

from jupyter_gpujobs.store.journal import Reader
from jupyter_gpujobs.store.layout import SweepPaths
from jupyter_gpujobs.store.records import Status
from jupyter_gpujobs.system import CAN_FORK

LINEAGE = ["job", "keeper", *["template", "base"] * CAN_FORK, "supervisor"]
FAMILY = """
import simcuda
def work(n):
    with open("runs", "a") as file: file.write(f"{n}\\n")
    if n >= 2 and "go" not in os.listdir():
        simcuda.alloc(1)
        print(os.getpid(), sleeper())
        gate()
    return n
def start(): return launch(work, grid(n=range(5)), name="night")
"""


@pytest.mark.slow
def test_a_hung_job_is_killed_with_a_stack_dump_and_the_queue_goes_on(shared):
    shared.run('library, sleep = ("kernel32", "Sleep") if os.name == "nt" else (None, "sleep")')
    shared.run("""
        import ctypes, signal
        def work(hang):
            if hang:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                print(sleeper())
                while True: getattr(ctypes.PyDLL(library), sleep)(600_000)
        sweep = launch(work, grid(hang=[True, False]), gpu_ids=0, timeout="3s").wait()
    """)
    assert shared.value("statuses(sweep)") == ["timed_out", "done"]
    log = shared.value("sweep[0].log")
    assert "Timed out after 3 s" in log and "line 6 in work" in log
    assert not alive(int(log.split()[0]))


@pytest.mark.heavy
def test_an_import_that_hangs_while_preloading_still_times_out(workspace):
    library = workspace.write("site-packages/stuck.py", "import time\ntime.sleep(900)")
    kernel = workspace.kernel(PYTHONPATH=str(library.parent))
    kernel.run("def work():\n    import stuck\nsweep = launch(work, [{}], timeout=2).wait()")
    assert kernel.value("statuses(sweep)") == ["timed_out"]
    assert "stuck.py" in kernel.value("sweep[0].log")


def test_an_interrupt_while_reading_the_journal_counts_no_job_twice(workspace):
    workspace.script("""
        import signal, sys
        from jupyter_gpujobs import grid, launch
        from jupyter_gpujobs.store.journal import Reader
        from jupyter_gpujobs.store.layout import SweepPaths
        reader = Reader(SweepPaths(launch(lambda n: n, grid(n=range(3))).wait().path))
        def interrupt(frame, event, argument):
            if frame.f_code.co_name == "_enqueue": signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
        sys.settrace(interrupt)
        try: reader.read()
        except KeyboardInterrupt: sys.settrace(None)
        else: sys.exit("the interrupt was lost")
        assert [job.attempts for job in reader.refresh().jobs] == [1, 1, 1]
    """)


@pytest.mark.slow
def test_a_stopped_job_may_checkpoint_but_is_not_done(shared):
    shared.run("""
        import signal
        def work(how):
            stop = []
            if how == "handler": signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
            try:
                print("training")
                until(lambda: stop)
            finally:
                (current_job().path / "checkpoint").write_text(how)
            return "half-trained"
        sweep = launch(work, grid(how=["handler", "finally"]))
        until(lambda: all(job.log for job in sweep))
        sweep.cancel()
    """)
    assert shared.value("statuses(sweep.wait())") == ["cancelled"] * 2
    saved = shared.value("[(job.path / 'checkpoint').read_text() for job in sweep]")
    assert saved == ["handler", "finally"]


@pytest.mark.forking
@pytest.mark.slow
def test_a_cancel_that_reaches_the_keeper_together_with_its_job_is_obeyed(workspace):
    waiting = "import os, time\nopen('importing', 'w').close()\n"
    waiting += "while not os.path.exists('imported'): time.sleep(0.01)"
    library = workspace.write("site-packages/slow.py", waiting)
    kernel = workspace.kernel(PYTHONPATH=str(library.parent))
    kernel.run("def work():\n    import slow\n    gate()\nsweep = launch(work, [{}])")
    until((workspace.folder / "importing").exists)
    supervisor = psutil.Process(kernel.value("sweep._view.refresh().supervisor"))
    supervisor.suspend()  # so that it does not answer the keeper's greeting yet
    workspace.write("imported")
    [keeper] = until(until(supervisor.children()[0].children)[0].children)
    until(lambda: keeper.status() == psutil.STATUS_SLEEPING)
    keeper.suspend()
    supervisor.resume()
    kernel.run("sweep.cancel()")
    keeper.resume()
    assert kernel.value("statuses(sweep.wait(30))") == ["cancelled"]


@pytest.mark.posix
def test_descendants_are_gone_before_the_slot_is_reused(shared):
    shared.run("""
        import simcuda
        def leak(n):
            simcuda.alloc(10)
            if os.fork() == 0:  # holds the memory, as a loader worker would
                os.setsid(); time.sleep(600)
    """)
    assert (
        shared.value("statuses(launch(leak, grid(n=range(3)), gpu_ids=0).wait())") == ["done"] * 3
    )


@pytest.mark.slow
def test_retries_keep_the_folder_and_the_seed(shared):
    shared.run("""
        def flaky(needs):
            job = current_job()
            with open(job.path / "seeds", "a") as file: file.write(f"{job.seed} ")
            if job.attempt == 1 and needs == 2: time.sleep(600)
            assert job.attempt >= needs
        sweep = launch(flaky, grid(needs=[1, 2, 3, 4]), retries=2, timeout=3).wait()
    """)
    assert shared.value("statuses(sweep)") == ["done", "done", "done", "failed"]
    assert shared.value("[job.attempts for job in sweep]") == [1, 2, 3, 3]
    assert shared.value("(sweep[3].path / 'seeds').read_text() == f'{sweep[3].seed} ' * 3")


def test_max_failures_cancels_only_what_is_queued(shared):
    shared.run("""
        sweep = launch(lambda n: 1 / 0 if n else gate(), grid(n=range(5)), max_failures=2)
        until(lambda: sweep[4].status == "cancelled")
        open("go", "w").close()
    """)
    assert shared.value("statuses(sweep.wait())") == [
        "done",
        "failed",
        "failed",
        *["cancelled"] * 2,
    ]
    assert "max_failures is 2" in shared.value("sweep[3].reason")


@pytest.mark.parametrize("victim", [*LINEAGE, "kernel"])
@pytest.mark.slow
def test_any_of_our_processes_can_be_killed(workspace, victim):
    workspace.cards("16")
    kernel = workspace.kernel()
    kernel.run(FAMILY + "sweep = start(); until(lambda: sweep[2].log.endswith('\\n'))")
    job, child = map(int, kernel.value("sweep[2].log").split())
    line = [job, *(parent.pid for parent in psutil.Process(job).parents())]
    pids = dict(zip(LINEAGE, line, strict=False))
    psutil.Process(pids.get(victim, kernel.pid)).kill()
    spares_the_job = victim in ("template", "base")
    if not spares_the_job:
        until(lambda: not alive(job) and not alive(child), timeout=10)
    if victim in ("supervisor", "kernel"):
        until(lambda: not workspace.processes(), timeout=10)
    if victim == "kernel":
        kernel = workspace.kernel()
        kernel.run(FAMILY + "sweep = attach('night')")
    workspace.write("go")
    rest = {"template": ["done"] * 3, "job": ["failed", "done", "done"]}
    rest["keeper"], rest["base"] = rest["job"], rest["template"]
    expected = ["done", "done", *rest.get(victim, ["interrupted"] * 3)]
    assert kernel.value("statuses(sweep.wait())") == expected
    assert kernel.value("start().results()") == [0, 1, 2, 3, 4]
    runs = (workspace.folder / "runs").read_text().split()
    assert sorted(runs) == sorted("01234" + "2" * (not spares_the_job))


@pytest.mark.posix
@pytest.mark.slow
def test_the_kernels_forked_child_does_not_keep_a_sweep_alive(workspace, kernel):
    kernel.run(
        "sweep = launch(lambda: print(os.getpid()) or gate(), [{}]); until(lambda: sweep[0].log)"
    )
    kernel.run("fork = os.fork()\nif fork == 0: time.sleep(600)")
    job, fork = kernel.value("int(sweep[0].log), fork")
    kernel.kill()
    until(lambda: not alive(job), timeout=10)
    os.kill(fork, signal.SIGKILL)


@pytest.mark.slow
def test_a_result_stored_as_the_supervisor_died_counts(workspace, kernel):
    kernel.run("""
        def work(): print(os.getpid()); gate(); return current_job().attempt
        sweep = launch(work, [{}], name="x"); until(lambda: sweep[0].log)
    """)
    supervisor = psutil.Process(kernel.value("sweep._view.refresh().supervisor"))
    supervisor.suspend()
    workspace.write("go")
    until((workspace.store / "x/jobs/0/result").exists)
    supervisor.kill()
    assert kernel.value("sweep.results(), launch(work, [{}], name='x').results()") == ([1], [1])


@pytest.mark.slow
def test_chaos(workspace):
    """Kill a random process again and again, resuming until every job is done."""
    jobs, between = (200, 8) if CAN_FORK else (30, 2)
    workspace.cards("16,16")
    workspace.write("script.py", """
        import os, time, simcuda
        from jupyter_gpujobs import grid, launch
        def work(n):
            with open("runs", "a") as file: file.write(f"{n} {time.time()}\\n")
            simcuda.alloc(7)  # a third on one card would not fit
            time.sleep(0.05)
            return n * n
        while True:
            sweep = launch(work, grid(n=range(JOBS)), name="chaos", jobs_per_gpu=2).wait()
            if all(job.status == "done" for job in sweep):
                assert sweep.results() == [n * n for n in range(JOBS)]
                break
    """.replace("JOBS", str(jobs)))  # fmt: skip
    chance, reader = random.Random(20), Reader(SweepPaths(workspace.store / "chaos"))
    script, seen_done, kills = workspace.start("script.py"), {}, []
    for target in range(between, jobs - 10, between):
        while reader.refresh().counts[Status.DONE] < target:
            if script.poll() is not None:
                assert script.pid in kills
                script = workspace.start("script.py")
            time.sleep(0.01)
        for job in reader.state.jobs:
            if job.status is Status.DONE:
                seen_done.setdefault(job.index, time.time())
        for process in chance.sample(processes := workspace.processes(), min(len(processes), 1)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                kills.append(process.pid)
    if script.wait(200):
        workspace.python("script.py")
    assert len(kills) > 5 and reader.refresh().counts[Status.DONE] == jobs
    for n, started in map(str.split, (workspace.folder / "runs").read_text().splitlines()):
        assert float(started) < seen_done.get(int(n), time.time())
    assert not workspace.gpus.events("oom")
    until(lambda: not workspace.processes(), timeout=10)


@pytest.mark.heavy
def test_chaos_on_the_cards(workspace, stranger):
    """Break and mend cards, let neighbours come and go, and change the plan, until 300 jobs are done."""
    gpus, chance = workspace.cards("16,16,16,16"), random.Random(13)
    kernel = workspace.kernel()
    kernel.run("""
        import simcuda
        def work(n):
            simcuda.alloc(6)
            time.sleep(0.02)
            with open("runs", "a") as file: file.write(f"{n}\\n")
            return n * n
        sweep = launch(work, grid(n=range(300)))
    """)
    for target in range(15, 300, 15):
        # Card 3 stays sound: a job that fails on every card is meant to fail.
        card, kind = (
            chance.randrange(3),
            chance.choice(["broken", "lost", "hung", "prohibited", "neighbour"]),
        )
        ids = sorted({3, *chance.sample(range(3), chance.randrange(4))})
        kernel.run(f"sweep.configure(gpu_ids={ids}, jobs_per_gpu={chance.choice([1, 2])})")
        leave = stranger(13, card) if kind == "neighbour" else gpus.fault(kind, card)
        kernel.run(f"until(lambda: statuses(sweep).count('done') >= {target} or sweep.done)")
        leave() if leave else gpus.fault(kind, card, False)
    assert kernel.value("sweep.results()") == [n * n for n in range(300)]
    assert sorted(map(int, (workspace.folder / "runs").read_text().split())) == list(range(300))


@pytest.mark.posix
def test_a_result_that_does_not_fit_on_the_disk_fails_only_its_job(shared):
    shared.run("""
        def work(full):
            if full: os.symlink("/dev/full", current_job().path.parent / "result.draft")
            return "x" * 100_000
        sweep = launch(work, grid(full=[False, True, False])).wait()
    """)
    assert shared.value("statuses(sweep)") == ["done", "failed", "done"]
    assert "The disk is full" in shared.value("sweep[1].reason")


@pytest.mark.posix
def test_a_full_disk_loses_reports_and_not_the_job(shared):
    shared.run("""
        from tqdm import tqdm
        def work():
            for name in ("reports.jsonl", "progress", "outputs.jsonl"):
                os.symlink("/dev/full", current_job().path.parent / name)
            for _ in tqdm(range(2)):
                report(loss=1); progress(1, 2); display("text")
            for name in ("reports.jsonl", "progress", "outputs.jsonl"):
                os.unlink(current_job().path.parent / name)
            return "trained"
        sweep = launch(work, [{}])
    """)
    assert shared.value("sweep.results()") == ["trained"]
    assert "could not be written (No space left on device)" in shared.value("sweep.notices[0]")


@pytest.mark.heavy
def test_a_flooded_log_keeps_its_head_and_tail(shared):
    shared.run("""
        def flood():
            print("first")
            for _ in range(300): print("x" * 2**20)
            print("last")
        job = launch(flood, [{}]).wait()[0]
        log = (job.path.parent / "log").read_bytes()
    """)
    assert shared.value("log[:5], log[-5:], len(log) >> 20") in [
        (b"first", b"last\n", n) for n in (259, 260)
    ]
    assert shared.value("b'bytes were left out here' in log")


@pytest.mark.posix
@pytest.mark.slow
def test_deleting_needs_no_room_on_the_disk(workspace, kernel):
    kernel.run("a, b = (launch(gate, [{}], name=n) for n in 'ab')")
    kernel.run("until(lambda: statuses(a) == statuses(b) == ['running'])")
    first, second = (
        psutil.Process(Reader(SweepPaths(workspace.store / n)).refresh().supervisor) for n in "ab"
    )
    first.kill()
    for process in (second, psutil.Process(kernel.pid)):
        process.rlimit(psutil.RLIMIT_FSIZE, (0, -1))
    kernel.run("a.delete(); b.delete()")
    assert not list(workspace.store.glob("*/"))


def test_secrets_are_masked_in_a_traceback(shared):
    shared.run("""
        def work():
            token = os.environ["HF_TOKEN"]
            headers = {"Authorization": "x" * 50 + token}
            raise ValueError(f"{token} was refused")
        job = launch(work, [{}], env={"HF_TOKEN": "hf_" + "s3cr3t" * 9}).wait()[0]
    """)
    text = shared.value("job.traceback + job.reason + job.log")
    assert "s3cr3t" not in text and "token = '<hidden: HF_TOKEN>'" in text
    assert "s3cr3t" not in shared.run(
        "try: job.result()\nexcept JobError as e: print(e, e.__cause__)"
    ).stream("stdout")


@pytest.mark.posix
def test_a_file_system_without_locks_is_explained(workspace):
    done = workspace.script(
        """
        import errno, fcntl, jupyter_gpujobs as g
        def refuse(*_): raise OSError(errno.ENOLCK, "No locks available")
        fcntl.fcntl = fcntl.flock = refuse
        g.launch(int, [{}])
    """,
        check=False,
    )
    assert "That file system has no locks" in done.stderr.splitlines()[-1]


@pytest.mark.posix
@pytest.mark.slow
def test_a_journal_that_cannot_grow_stops_the_sweep_and_spoils_nothing(workspace, kernel):
    kernel.run("""
        def work(n):
            if n == 1: print(os.getpid()); gate()
            return n, current_job().attempt
        sweep = launch(work, grid(n=range(4)), name="x"); until(lambda: sweep[1].log)
    """)
    supervisor = psutil.Process(kernel.value("sweep._view.refresh().supervisor"))
    room = (workspace.store / "x/journal.jsonl").stat().st_size + 20
    supervisor.rlimit(psutil.RLIMIT_FSIZE, (room, room))
    workspace.write("go")
    assert kernel.value("statuses(sweep.wait())") == ["done", "done", "interrupted", "interrupted"]
    assert "The disk is full" in kernel.value("sweep[3].reason")
    assert kernel.value("sweep.retry_failed().results()") == [(n, 1) for n in range(4)]


@pytest.mark.posix
@pytest.mark.slow
def test_a_store_that_cannot_be_written_is_refused_and_can_still_be_read(workspace):
    workspace.script("import jupyter_gpujobs as g\ng.launch(lambda: 5, [{}], name='old')")
    until(lambda: not workspace.processes())  # the supervisor removes the payload last
    for path in (workspace.store, *workspace.store.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    done = workspace.script(
        """
        import ctypes, jupyter_gpujobs as g
        ctypes.CDLL(None).capset((ctypes.c_uint * 2)(0x20080522, 0), (ctypes.c_uint * 6)())  # for root
        print(g.attach("old").results())
        g.launch(int, [{}])
        """,
        check=False,
    )
    assert done.stdout == "[5]\n" and "The store is read-only" in done.stderr


@pytest.mark.posix
@pytest.mark.slow
def test_deleting_the_store_stops_its_sweep(workspace, kernel):
    kernel.run("""
        import shutil
        sweep = launch(lambda n: print(n) or gate(), grid(n=range(2))); until(lambda: sweep[0].log)
        shutil.rmtree(".gpujobs")
    """)
    assert kernel.value("statuses(sweep.wait())") == ["interrupted"] * 2
    assert "was deleted" in kernel.value("sweep[0].reason")
    until(lambda: not workspace.processes(), timeout=10)
    assert kernel.value("launch(int, [{}]).results()") == [0]


@pytest.mark.slow
def test_a_torn_last_line_is_passed_over_and_repaired(workspace, kernel):
    kernel.run(
        "def work(n): return n, current_job().attempt\nlaunch(work, grid(n=range(2)), name='x').wait()"
    )
    until(lambda: not workspace.processes())
    journal = workspace.store / "x/journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-15])
    assert kernel.value("statuses(attach('x'))") == ["done", "done"]
    assert kernel.value("launch(work, grid(n=range(3)), name='x').results()") == [
        (n, 1) for n in range(3)
    ]
    assert all(map(json.loads, journal.read_text().splitlines()))


@pytest.mark.slow
def test_a_newer_format_is_refused_by_name(workspace, kernel):
    header = {"event": "sweep", "format": 99, "name": "future"}
    journal = workspace.write(".gpujobs/future/journal.jsonl", json.dumps(header) + "\n")
    for code in ("attach('future')", "launch(int, [{}], name='future')"):
        error = kernel.fails(code)
        assert "'future'" in error and "format 99" in error and "Upgrade" in error
    assert json.loads(journal.read_text()) == header
