"""Sweeps on a real Dask cluster whose two workers see different simulated cards."""

import signal
import socket
import uuid

import pytest
from dask_cluster import Cluster
from harness import PRELUDE, Workspace, alive, until

pytestmark = pytest.mark.heavy
SECRET = uuid.uuid4().hex


@pytest.fixture(scope="module")
def site(tmp_path_factory, driver):
    workspace = Workspace(tmp_path_factory.mktemp("cluster"), driver)
    workspace.cards("16,16,16")
    cluster = Cluster(workspace)
    try:
        cluster.worker("0", SIDE="left")
        cluster.worker("1,2", SIDE="right")
        kernel = workspace.kernel(SECRET_TOKEN=SECRET)
        kernel.run(
            f"import distributed; distributed.client.kept = distributed.Client({cluster.address!r})"
        )
        kernel.run("distributed.client.kept.wait_for_workers(2)")
        yield workspace, cluster, kernel
    finally:
        cluster.close()
        workspace.close()


@pytest.fixture
def cluster(site):
    return site[1]


@pytest.fixture
def kernel(site):
    """Every test also shows that a sweep leaves no process and no file on the workers."""
    workspace, cluster, kernel = site
    kernel.run(PRELUDE + f"GO = {str(workspace.folder / 'go')!r}")
    kernel.run("import distributed, simcuda; client = distributed.client.kept")
    yield kernel
    kernel.run("for each in list_sweeps(): each.delete()\n%reset -f")
    (workspace.folder / "go").unlink(missing_ok=True)
    until(lambda: not cluster.processes(), timeout=20)
    until(lambda: not any(worker.scratch() for worker in cluster.workers), timeout=20)


def test_jobs_get_a_fresh_process_pinned_to_a_workers_card(site, cluster, kernel):
    kernel.run("""
        def hold(i):
            simcuda.alloc(1)
            gate(GO)
            simcuda.free(1)
            return i, os.getpid(), simcuda.visible(), current_job().gpu_ids, os.getcwd()
        sweep = launch(hold, grid(i=range(20)), cluster=client, jobs_per_gpu=2)
    """)
    until(lambda: site[0].gpus.most_at_once() == {0: 2, 1: 2, 2: 2})
    kernel.run("""
        usage = lambda: list(sweep._view.refresh().usage.values())
        until(lambda: len(usage()) == 3 and all(card["used"] > 2 * 2**30 for card in usage()))
        open(GO, "w").close()
    """)
    numbers, pids, seen, ids, folders = zip(*kernel.value("sweep.results()"), strict=True)
    assert numbers == tuple(range(20)) and len(set(pids)) == 20
    assert list(seen) == list(ids) == kernel.value("[job.gpu_ids for job in sweep]")
    left, right = (str(worker.folder) for worker in cluster.workers)
    assert folders == tuple(left if cards == [0] else right for cards in seen)
    assert site[0].gpus.most_at_once() == {0: 2, 1: 2, 2: 2}
    labels = {f"{socket.gethostname()} GPU {card}" for card in range(3)}
    assert kernel.value("set(sweep.to_dataframe().gpu)") == labels
    assert "gpujobs_read" not in (cluster.workers[0].folder / "dask.log").read_text()


def test_logs_bars_metrics_and_displays_arrive_while_the_job_runs(kernel):
    kernel.run("""
        from IPython.display import HTML, display
        from tqdm import tqdm
        def train():
            print("warming up")
            display(HTML("<b>sample</b>"))
            for step in tqdm(range(4), mininterval=0):
                report(loss=1 / (step + 1))
                if step == 1:
                    gate(GO)
            return "trained"
        job = launch(train, [{}], cluster=client)[0]
        until(lambda: job.metrics == {"loss": 0.5} and job.progress == 0.25 and job.outputs)
        until(lambda: "warming up" in job.log)
    """)
    assert kernel.value("job.status, job.outputs[0]['text/html']") == ("running", "<b>sample</b>")
    kernel.run("open(GO, 'w').close()")
    assert kernel.value("job.result(), job.metrics") == ("trained", {"loss": 0.25})


def test_code_and_data_travel_once_and_the_kernels_environment_does_not(site, cluster, kernel):
    site[0].write("helper.py", "def double(x): return 2 * x")
    kernel.run("""
        import numpy, helper
        data = numpy.arange(2_000_000)
        def use(extra):
            print("loaded")
            gate(GO)
            root = current_job().path.parents[2]
            sent = ("*.data", "function.pickle", "modules")  # not what jobs compile there
            files = {p.name: p.stat().st_mtime_ns for s in sent for p in root.glob(f"payloads/*/{s}")}
            seen = {name: os.environ.get(name) for name in ("SECRET_TOKEN", "COLOUR", "SIDE")}
            return helper.double(int(data.sum() + numpy.sum(extra))), seen, files
        sweep = launch(use, grid(extra=[0] * 9), cluster=client, env={"COLOUR": "red"})
        until(lambda: sum("loaded" in job.log for job in sweep) == 3)
    """)
    sent = [p for w in cluster.workers for p in w.scratch()[0].rglob("*") if p.is_file()]
    assert [path.name for path in sent if SECRET.encode() in path.read_bytes()] == []
    assert "cluster.json" not in [path.name for path in sent]
    kernel.run("sweep.add([{'extra': numpy.ones(500_000, int)}]); open(GO, 'w').close()")
    results = kernel.value("sweep.results()")
    total = 1_999_999 * 2_000_000
    assert [value for value, _, _ in results] == [total] * 9 + [total + 1_000_000]
    written = {}
    for _, seen, files in results:
        assert (seen["SECRET_TOKEN"], seen["COLOUR"]) == (None, "red")
        for name, time in files.items():
            assert written.setdefault((seen["SIDE"], name), time) == time
    assert {side for side, _ in written} == {"left", "right"}


def test_the_variables_that_the_notebook_has_set_and_reads_travel(kernel):
    kernel.run("%env SCALE=3")
    kernel.run("""
        import shutil
        os.environ.update(COLUMNS="123", UNREAD="x", MY_TOKEN="hunter2hunter2")
        shutil.get_terminal_size()
        def work():
            others = [name for name in os.environ if name.lower() in ("unread", "my_token")]
            return os.getenv("SCALE"), shutil.get_terminal_size().columns, others
        os.getenv("MY_TOKEN")
        sweep = launch(work, [{}], cluster=client)
    """)
    kernel.run("for name in ('SCALE', 'COLUMNS', 'UNREAD', 'MY_TOKEN'): del os.environ[name]")
    assert kernel.value("sweep.results(), sweep.notices") == ([("3", 123, [])], [])


def test_job_path_comes_back_and_goes_with_a_retry(kernel):
    kernel.run("""
        def train():
            job = current_job()
            print("attempt", job.attempt)
            report(tries=job.attempt)
            if job.attempt == 1:
                (job.path / "deep/empty").mkdir(parents=True)
                (job.path / "deep/model").write_bytes(bytes(range(256)) * 40_000)
                (job.path / "scrap").touch()
                raise OSError("flaky")
            (job.path / "scrap").unlink()
            return str(job.path), (job.path / "deep/model").read_bytes()
        sweep = launch(train, [{}], cluster=client, retries=1)
        job = sweep[0]
        there, content = job.result()
    """)
    assert kernel.value("content == (job.path / 'deep/model').read_bytes(), len(content)") == (
        True,
        10_240_000,
    )
    assert kernel.value("sorted(p.name for p in job.path.rglob('*'))") == ["deep", "empty", "model"]
    assert kernel.value("there != str(job.path), job.attempts") == (True, 2)
    assert kernel.value("sweep.history().tries.tolist()") == [1, 2]
    log = kernel.value("job.log")
    assert log.index("attempt 1") < log.index("OSError: flaky") < log.index("attempt 2")


def test_failures_timeouts_and_cancellation(kernel):
    kernel.run("""
        import signal
        def act(how):
            print(os.getpid())
            if how == "raise":
                raise KeyError("missing")
            if how == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            gate(GO)
        timed = launch(act, grid(how=["raise", "crash", "hang"]), cluster=client, timeout=4)
        errors = timed.results(errors="return")
        sweep = launch(act, grid(how=["hang"] * 5), cluster=client)
        until(lambda: sum(bool(job.log) for job in sweep) == 3)
        sweep.cancel()
    """)
    assert kernel.value("statuses(timed)") == ["failed", "failed", "timed_out"]
    assert kernel.value("repr(errors[0].__cause__)") == "KeyError('missing')"
    assert "SIGSEGV" in kernel.value("timed[1].reason")
    assert kernel.value("statuses(sweep.wait())") == ["cancelled"] * 5
    assert not any(map(alive, kernel.value("[int(job.log.split()[0]) for job in sweep[:3]]")))


def test_a_job_on_two_cards_goes_to_the_worker_that_has_them(kernel):
    kernel.run("""
        sweep = launch(lambda i: gate(GO) or simcuda.visible(), grid(i=range(2)),
                       cluster=client, gpus_per_job=2)
        until(lambda: "gpus_per_job is 2, but the sweep has only 1" in sweep[1].reason)
        open(GO, "w").close()
    """)
    assert kernel.value("sweep.results()") == [[1, 2], [1, 2]]


def test_sweeps_take_turns_and_a_refused_job_goes_elsewhere(kernel):
    kernel.run("""
        local = launch(lambda i: gate(GO), grid(i=range(2)), gpu_ids=[0, 1], name="local")
        until(lambda: statuses(local) == ["running"] * 2)
        around = launch(lambda i: simcuda.visible(), grid(i=range(4)), cluster=client)
    """)
    assert kernel.value("around.results(), [j.attempts for j in around]") == ([[2]] * 4, [1] * 4)
    kernel.run("""
        behind = launch(simcuda.visible, [{}], cluster=client, gpus_per_job=2)
        until(lambda: "used by the sweep 'local'" in behind[0].reason)
        open(GO, "w").close()
    """)
    assert kernel.value("behind.results()") == [[1, 2]]


def test_a_study_prunes_on_the_cluster(kernel):
    kernel.run("""
        import optuna
        def train(loss):
            try:
                report(loss=loss)
                while loss > 1:
                    time.sleep(0.01)
                    report(waited=1)
            finally:
                (current_job().path / "unwound").touch()
            return loss
        study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=1))
        sweep = launch_study(train, study, lambda t: {"loss": t.number % 2 * 5}, 4,
                             metric="loss", cluster=client).wait()
    """)
    assert kernel.value("statuses(sweep)") == ["done", "pruned"] * 2
    assert kernel.value("[t.state.name for t in study.trials]") == ["COMPLETE", "PRUNED"] * 2
    assert kernel.value("all((job.path / 'unwound').exists() for job in sweep)")


def test_a_killed_supervisor_takes_its_jobs_along_and_the_sweep_resumes(cluster, kernel):
    kernel.run("""
        def train(i):
            print(os.getpid())
            return i if i == 0 else gate(GO) or i
        sweep = launch(train, grid(i=range(2)), cluster=client, name="resumed")
        until(lambda: statuses(sweep) == ["done", "running"] and sweep[1].log)
    """)
    [supervisor] = [p for p in cluster.processes() if "supervisor" in " ".join(p.cmdline())]
    supervisor.kill()
    until(lambda: not cluster.processes(), timeout=20)
    assert kernel.value("statuses(sweep)") == ["done", "interrupted"]
    kernel.run("open(GO, 'w').close()")
    kernel.run("sweep = launch(train, grid(i=range(2)), cluster=client, name='resumed')")
    assert kernel.value("sweep.results(), [job.attempts for job in sweep]") == ([0, 1], [1, 2])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("cluster=client, gpu_ids=[0]", "each host numbers its own cards"),
        ("cluster=client, jobs_per_gpu='auto'", "measures the jobs of one host"),
        ("cluster=client, detach=True", "cannot be detached"),
        ("cluster=client.scheduler.address", "must be a dask.distributed.Client, not str"),
        ("cluster=closed", "Client is closed"),
    ],
)
def test_what_cannot_hold_is_refused_at_launch(kernel, options, words):
    kernel.run("closed = distributed.Client(client.scheduler.address, set_as_default=False)")
    kernel.run("closed.close()")
    assert words in kernel.fails(f"launch(print, [{{}}], {options})")
    assert kernel.value("list_sweeps()") == []


def test_a_cluster_inside_the_kernel_is_refused(kernel):
    # A real one would ask the system for a route to the internet, so only the address is its.
    error = kernel.fails("""
        from unittest import mock
        with mock.patch.object(client, "scheduler", mock.Mock(address="inproc://127.0.0.1/1/1")):
            launch(print, [{}], cluster=client)
    """)
    assert "processes=False" in error


def test_a_job_cancelled_on_its_way_to_a_worker_stays_cancelled(cluster, kernel):
    kernel.run("""
        sweep = launch(lambda i: gate(GO), [{"i": 0}], cluster=client)
        until(lambda: len(sweep._view.refresh().slots) == 3 and sweep[0].status == "running")
    """)
    for worker in cluster.workers:
        worker.process.send_signal(signal.SIGSTOP)
    try:
        kernel.run("[job] = sweep.add([{'i': 1}]); job.cancel()")
    finally:
        for worker in cluster.workers:
            worker.process.send_signal(signal.SIGCONT)
    kernel.run("open(GO, 'w').close(); sweep.wait()")
    until(lambda: not cluster.processes(), timeout=20)
    assert kernel.value("statuses(sweep), job.attempts") == (["done", "cancelled"], 0)


def test_the_magic_runs_on_a_cluster_and_its_summary_names_the_host(kernel):
    cell = "%%gpu_sweep x=[1, 2] --cluster $client --wait\nx * 10, os.environ['SIDE']"
    kernel.run(cell)
    assert [value for value, _ in kernel.value("sweep.results()")] == [10, 20]
    shown = [m["content"].get("data", {}).get("text/html", "") for m in kernel.messages]
    assert any(f"{socket.gethostname()} GPU" in html for html in shown)


def test_without_dask_the_error_gives_the_command(kernel):
    assert "pip install distributed" in kernel.fails("""
        from unittest import mock
        with mock.patch.dict(sys.modules, distributed=None):
            launch(print, [{}], cluster=client)
    """)


def test_changes_to_modules_and_set_up_cells_arrive(site, kernel):
    site[0].write("tuned.py", "opts = {'rate': 1}\nclass Model:\n    def loss(self): return 1")
    kernel.run("""
        import csv, sqlite3, tuned
        from tuned import opts
        opts["rate"], csv.excel.delimiter = 5, ";"
        tuned.Model.loss = lambda self: 2 * opts["rate"]
    """)
    kernel.run("%%gpu_setup\ndb = sqlite3.connect(':memory:')")
    kernel.run("""
        def work():
            opts["rate"] += db.execute("select 1").fetchone()[0]
            return tuned.Model().loss(), csv.excel.delimiter, os.getenv("SECRET_TOKEN")
        sweep = launch(work, [{}], cluster=client)
        %gpu_setup clear
    """)
    assert kernel.value("sweep.results()") == [(12, ";", None)]
    [notice] = kernel.value("sweep.notices")
    assert "reads SECRET_TOKEN" in notice and SECRET not in notice


def test_a_script_travels_with_its_imports_and_its_printed_metrics_come_back(site, kernel):
    site[0].write("scripts/fit.py", "from parts import rate\nprint(f'Epoch 1/1 loss {rate.RATE}')")
    site[0].write("scripts/parts/rate.py", "RATE = 0.5")
    kernel.run("%%gpu_sweep seed=[1] --cluster $client\n!{sys.executable} scripts/fit.py")
    assert kernel.value("statuses(sweep.wait()), sweep[0].metrics") == (["done"], {"loss": 0.5})
    assert kernel.value("list(sweep.history().source)") == ["printed"]


def test_a_broken_card_costs_no_job_and_the_plan_can_change(site, kernel):
    site[0].gpus.fault("broken", 1)
    try:
        kernel.run("""
            def work(i):
                simcuda.alloc(1)
                return gate(GO) if i >= 20 else time.sleep(0.05)
            sweep = launch(work, grid(i=range(26)), cluster=client)
            until(lambda: statuses(sweep)[:20] == ["done"] * 20)
            sweep.configure(jobs_per_gpu=2)
            until(lambda: statuses(sweep).count("running") >= 4)
            open(GO, "w").close()
        """)
        assert kernel.value("statuses(sweep.wait())") == ["done"] * 26
    finally:
        site[0].gpus.fault("broken", 1, False)
    assert "GPU 1 was set aside" in " ".join(kernel.value("sweep.notices"))
    assert kernel.value("sweep[0].peak_gpu_memory") == 2**30 + 300 * 2**20


def test_a_cells_variables_numbers_and_curves_come_back(kernel):
    kernel.run("""
        %%gpu_sweep n=[1, 2] --cluster $client
        losses, blob = [], bytes([n]) * 1_000_000
        for step in range(3):
            losses.append(n / (step + 1))
        score = 10 * n
    """)
    assert kernel.value("[sum(job.variables['blob']) for job in sweep]") == [1_000_000, 2_000_000]
    assert kernel.value("sweep.best('score', mode='max').variables['losses']") == [2, 1, 2 / 3]
    assert kernel.value("sweep.history().query('job == 0').losses.tolist()") == [1, 1 / 2, 1 / 3]
