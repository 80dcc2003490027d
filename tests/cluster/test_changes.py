"""Dask clusters whose workers come, go, hang or are unfit."""

import contextlib
import signal
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from dask_cluster import Cluster
from harness import alive, until

pytestmark = pytest.mark.heavy

TRAIN = """
import re, simcuda, subprocess
def train(i, quick=0):
    child = subprocess.Popen(["sleep", "300"], start_new_session=True)
    print(os.getpid(), child.pid)
    if i >= quick:
        gate(GO)
    return os.path.basename(os.getcwd())
"""


@pytest.fixture
def cluster(workspace):
    workspace.cards("16,16")
    cluster = Cluster(workspace)
    yield cluster
    cluster.close()


def connect(workspace, cluster, workers, security="None"):
    kernel = workspace.kernel()
    kernel.run(f"""
        from distributed import Client, Security
        client, GO = Client({cluster.address!r}, security={security}), os.path.abspath("go")
    """)
    kernel.run(f"until(lambda: len(client.nthreads()) == {workers})")
    kernel.run(TRAIN)
    return kernel


def test_a_search_with_early_stopping_runs_on_a_cluster(workspace, cluster):
    cluster.worker("0")
    kernel = connect(workspace, cluster, 1)
    kernel.run("""
        def work(x):
            index = current_job().index
            for epoch in range(9):
                print(f"epoch {epoch}, loss: {index + x}")
                if epoch == 1 and index > 1: gate("never")
        sweep = launch(work, grid(x=uniform(0, 0.5)), cluster=client, trials=4, minimize="loss", stop_early=True, grace=2)
    """)  # noqa: E501
    assert kernel.value("statuses(sweep.wait())[2:], sweep.best().index") == (["pruned"] * 2, 0)


def test_a_sweep_waits_for_workers_and_survives_losing_one(workspace, cluster):
    kernel = connect(workspace, cluster, 0)
    kernel.run("sweep = launch(train, grid(i=range(5), quick=2), cluster=client)")
    kernel.run("until(lambda: sweep[0].reason == 'Waiting for a Dask worker to join the cluster.')")
    first = cluster.worker("0")
    kernel.run("until(lambda: sweep[2].log)")
    cluster.worker("1")
    kernel.run("until(lambda: sweep[3].log)")
    pids = [int(word) for word in kernel.value("sweep[2].log").split()]
    first.process.kill()
    kernel.run("until(lambda: 'was lost' in sweep[2].reason)")
    assert kernel.value("statuses(sweep)") == ["done", "done", "queued", "running", "queued"]
    until(lambda: not any(map(alive, pids)) and not first.scratch(), timeout=20)
    assert kernel.value("len(sweep._view.refresh().slots)") == 1
    workspace.write("go")
    assert kernel.value("sweep.results()") == ["worker0"] * 2 + ["worker1"] * 3
    assert kernel.value("[job.attempts for job in sweep]") == [1, 1, 2, 1, 1]
    until(lambda: not cluster.processes(), timeout=20)


def test_a_batch_systems_signal_to_every_process_is_a_loss_not_a_failure(workspace, cluster):
    first = cluster.worker("0")
    kernel = connect(workspace, cluster, 1)
    kernel.run("job = launch(train, [{'i': 0}], cluster=client)[0]; until(lambda: job.log)")
    worker = psutil.Process(first.process.pid)
    job = psutil.Process(int(kernel.value("job.log").split()[0]))
    family = [*worker.children(recursive=True), worker]
    job.terminate()
    until(lambda: not alive(job.pid))
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    kernel.run("until(lambda: job.status != 'running')")
    assert kernel.value("job.status") == "queued"


def test_a_job_that_ends_every_agent_fails_in_the_end(workspace, cluster):
    for _ in range(2):
        cluster.worker("0")
    kernel = connect(workspace, cluster, 2)
    kernel.run("job = launch(train, [{'i': 0}], cluster=client)[0]")
    for attempt in range(1, 6):
        kernel.run(f"until(lambda: len(re.findall(r'(?m)^[0-9]+ ', job.log)) == {attempt})")
        job = psutil.Process(int(kernel.value("job.log").split()[-2]))
        next(each for each in job.parents() if "cluster.agent" in str(each.cmdline())).kill()
    assert "5 workers were lost" in kernel.fails("job.result()")
    until(lambda: not cluster.processes() and not any(w.scratch() for w in cluster.workers))


def test_a_card_that_several_workers_see_counts_once(workspace, cluster):
    cluster.worker("0,1")  # as dask-cuda starts them
    cluster.worker("1,0")
    cluster.worker("")
    kernel = connect(workspace, cluster, 3)
    kernel.run("""
        def hold(i):
            simcuda.alloc(1)
            gate(GO)
            time.sleep(0.05)
            simcuda.free(1)
            return simcuda.visible()
        sweep = launch(hold, grid(i=range(20)), cluster=client)
    """)
    until(lambda: all(any(w.folder.rglob("function.pickle")) for w in cluster.workers))
    workspace.write("go")
    assert kernel.value("sweep.results() == [job.gpu_ids for job in sweep]")
    assert workspace.gpus.most_at_once() == {0: 1, 1: 1}
    assert kernel.value("sweep._view.state.slots") == dict.fromkeys(workspace.gpus.uuids, 1)


def test_a_frozen_worker_stalls_neither_the_others_nor_a_cancel(workspace, cluster):
    frozen, _ = cluster.worker(""), cluster.worker("")
    kernel = connect(workspace, cluster, 2)
    kernel.run("sweep = launch(train, grid(i=range(6)), cluster=client)")
    kernel.run("until(lambda: sweep[0].log and sweep[1].log)")
    assert kernel.value("len(set(sweep.to_dataframe().gpu[:2]))") == 2
    frozen.process.send_signal(signal.SIGSTOP)
    workspace.write("go")
    kernel.run("until(lambda: statuses(sweep).count('done') == 5, 30); sweep.cancel()")
    assert kernel.value("sorted(statuses(sweep.wait(30)))") == ["cancelled"] + ["done"] * 5
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: not cluster.processes(), timeout=20)


def test_unfit_workers_are_named_and_used_once_they_are_mended(workspace, cluster):
    packages = workspace.root / "site-packages"
    packages.mkdir()
    (packages / "only_here.py").write_text("VALUE = 7")
    there = workspace.root / "there"
    there.mkdir()
    pretend = "import platform; platform.python_version_tuple = lambda: ('3', '9', '0')"
    cluster.worker("0", "--preload", pretend)
    cluster.worker("1", PYTHONPATH=f"{workspace.env['PYTHONPATH']}:{there}")
    kernel = connect(workspace, cluster, 2)
    kernel.run(f"""
        sys.path.append({str(packages)!r})
        import only_here
        job = launch(lambda: only_here.VALUE, [{{}}], cluster=client)[0]
        until(lambda: job.reason.startswith("Waiting for a Dask worker that can run this sweep."))
    """)
    reason = kernel.value("job.reason")
    assert f"has Python 3.9, and the notebook 3.{sys.version_info.minor}" in reason
    assert "lacks only_here" in reason
    assert all(address in reason for address in kernel.value("list(client.nthreads())"))
    (there / "only_here.py").write_text("VALUE = 7")
    assert kernel.value("job.result(), job.gpu_ids") == (7, [1])


def test_a_worker_with_the_last_release_is_refused(workspace, cluster):
    old = workspace.root / "old"
    zipfile.ZipFile(Path(__file__).parents[1] / "store/fixtures/release-7fbea71.zip").extractall(
        old
    )
    (info := old / "jupyter_gpujobs-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: jupyter_gpujobs\nVersion: 0.1.0\n")
    cluster.worker("0", PYTHONPATH=f"{old}:{workspace.env['PYTHONPATH']}")
    kernel = connect(workspace, cluster, 1)
    kernel.run("""
        job = launch(int, [{}], cluster=client)[0]
        until(lambda: job.attempts or "that can run this sweep" in job.reason)
    """)
    ours = metadata.version("jupyter_gpujobs")
    assert f"has jupyter_gpujobs 0.1.0. Install {ours} there." in kernel.value("job.reason")
    (info / "METADATA").write_text(f"Name: jupyter_gpujobs\nVersion: {ours}\n")
    kernel.run("until(lambda: 'has another release of jupyter_gpujobs' in job.reason)")
    cluster.worker("1")
    assert kernel.value("job.result(), job.gpu_ids, job.attempts") == (0, [1], 1)


def test_losing_the_scheduler_interrupts_the_sweep(workspace, cluster):
    cluster.worker("0")
    kernel = connect(workspace, cluster, 1)
    kernel.run("sweep = launch(train, grid(i=range(2)), cluster=client)")
    kernel.run("until(lambda: sweep[0].log)")
    cluster.scheduler.kill()
    kernel.run("sweep.wait(90)")
    assert kernel.value("statuses(sweep)") == ["interrupted"] * 2
    assert f"Cannot reach the Dask scheduler at {cluster.address}" in kernel.value(
        "sweep[1].reason"
    )
    until(lambda: not cluster.processes(), timeout=20)


def test_tls_and_a_kernel_that_dies(workspace):
    key, cert = workspace.folder / "key.pem", workspace.folder / "cert.pem"
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-days",
        "1",
        "-subj",
        "/CN=test",
    ]
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    cluster = Cluster(workspace, ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key])
    try:
        worker = cluster.worker()
        files = "tls_ca_file='cert.pem', tls_client_cert='cert.pem', tls_client_key='key.pem'"
        kernel = connect(workspace, cluster, 1, f"Security({files})")
        kernel.run("sweep = launch(train, grid(i=range(2), quick=1), cluster=client)")
        kernel.run("until(lambda: sweep[1].log)")
        assert kernel.value("sweep[0].result()") == "worker0"
        kernel.kill()
        until(lambda: not cluster.processes() and not worker.scratch(), timeout=20)
    finally:
        cluster.close()
