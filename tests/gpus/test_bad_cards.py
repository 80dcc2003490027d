"""A card costs only the attempts that were on it."""

import pytest
from harness import until
from page import Page

from jupyter_gpujobs.gpus.health import Health

WORK = """
import simcuda
from jupyter_gpujobs.client.sweep import view_of
def work(i, gb=4, hold=False):
    simcuda.alloc(gb)
    gate() if hold else time.sleep(0.02)
    return i
def attempts(sweep): return sum(job.attempts for job in sweep)
"""


def prepared(workspace, cards):
    workspace.cards(cards)
    kernel = workspace.kernel()
    kernel.run(WORK)
    return kernel


@pytest.mark.parametrize("fault", ["neighbour", "broken", "prohibited"])
@pytest.mark.heavy
def test_one_bad_card_of_four_costs_no_job(workspace, stranger, fault):
    kernel = prepared(workspace, "16,16,16,16")
    stranger(14) if fault == "neighbour" else workspace.gpus.fault(fault, 0)
    assert kernel.value("(sweep := launch(work, grid(i=range(40)))).results()") == list(range(40))
    assert kernel.value("attempts(sweep)") <= 46
    if why := {"neighbour": "Other processes hold 14.3 GB", "broken": "CUDA error 999"}.get(fault):
        [notice] = kernel.value("sweep.notices")
        assert notice.startswith("GPU 0 was set aside") and why in notice


def test_a_card_comes_back_once_its_memory_is_free(workspace, stranger):
    kernel = prepared(workspace, "16,16")
    leave = stranger(14)
    kernel.run("""
        sweep = launch(work, [*grid(i=range(6)), *grid(i=range(3), hold=True)])
        until(lambda: view_of(sweep).refresh().aside)
    """)
    assert "was set aside" in Page(kernel, "sweep")["cards"]["cards"][0]["trouble"]
    leave()
    kernel.run("until(lambda: [0] in [job.gpu_ids for job in sweep[6:]], timeout=10)")
    workspace.write("go")
    assert kernel.value("statuses(sweep.wait())") == ["done"] * 9


def test_a_card_that_was_set_aside_is_tried_again_ever_later():
    health, now = Health(), 0
    for pause in (15, 30, 60):
        for job in (1, 2):
            health.failed(job, ("bad",), "why", True, 0)
        assert health.suspects(3, ()) == ["bad"] and health.suspects(1, ()) == []
        health.succeeded(1, ("good",), now), health.succeeded(2, ("good",), now)
        now += pause
        assert not health.restore(now - 1, {}) and health.restore(now, {})


@pytest.mark.heavy
def test_with_every_card_lost_the_sweep_waits_and_says_so(workspace):
    kernel = prepared(workspace, "16,16")
    kernel.run("""
        def late(i): return gate() or work(i)
        sweep = launch(late, grid(i=range(6)))
        until(lambda: statuses(sweep).count("running") == 2)
        simcuda.fault("lost", 0); simcuda.fault("lost", 1); open("go", "w").close()
        until(lambda: set(statuses(sweep)) == {"queued"} and "has been lost" in sweep[5].reason)
    """)
    assert "GPU 0 has been lost" in kernel.fails("launch(work, grid(i=0))")
    kernel.run("simcuda.fault('lost', 1, False)")
    assert kernel.value("sweep.results(), attempts(sweep)") == (list(range(6)), 8)
    kernel.run("fresh = launch(simcuda.visible, [{}])")
    assert kernel.value("fresh.results(), fresh.notices[0][:19]") == ([[1]], "GPU 0 has been lost")


@pytest.mark.slow
def test_jobs_that_fail_everywhere_fail_and_cost_no_card(shared):
    shared.run(WORK)
    shared.run("""
        def bad(how, i):
            if how == "device": raise RuntimeError("CUDA error: unknown error")
            return work(i, gb=20 if how == "large" else 1)
        sweep = launch(bad, grid(how=["device", "large", "fine"], i=range(5))).wait()
    """)
    assert shared.value("[job.attempts for job in sweep]") == [2] * 5 + [1] * 10
    assert shared.value("statuses(sweep), sweep.notices") == (["failed"] * 10 + ["done"] * 5, [])


def test_a_retry_waits_for_another_card_and_lets_others_by(shared):
    shared.run("""
        def work(i):
            if i == 0: gate()
            assert i != 1 or current_job().attempt > 1
        sweep = launch(work, grid(i=range(4)), retries=1)
        until(lambda: statuses(sweep) == ["running", "queued", "done", "done"])
        open("go", "w").close()
    """)
    assert shared.value("[job.gpu_ids for job in sweep.wait()]") == [[0], [0], [1], [1]]


@pytest.mark.slow
def test_the_kernels_own_memory_is_named(workspace):
    kernel = prepared(workspace, "16")
    kernel.run("simcuda.alloc(14)")
    reason = kernel.value("launch(work, grid(i=0)).wait()[0].reason")
    assert "This kernel holds 14.3 GB of it. To free it" in reason and "somebody" not in reason


@pytest.mark.heavy
def test_a_hung_card_blocks_no_call_and_no_other_sweep(workspace):
    kernel = prepared(workspace, "16,16")
    kernel.run("""
        sweep = launch_widget(work, grid(i=range(4), hold=True), gpu_memory="10GB")
        until(lambda: statuses(sweep).count("running") == 2)
        simcuda.fault("hung", 0)
        display(sweep)
        sweep[0].cancel(); sweep[1].cancel()
        until(lambda: sweep[2].gpu_ids == [1])
        sweep.cancel()
    """)
    assert kernel.value("statuses(sweep.wait(30))") == ["cancelled"] * 4
    assert kernel.value("launch(simcuda.visible, [{}]).results()") == [[1]]


@pytest.mark.heavy
def test_peak_memory_is_recorded_and_spare_room_is_pointed_out(shared, shared_workspace):
    shared.run(WORK + "sweep = launch(work, grid(i=range(4), gb=2), name='peak').wait()")
    assert shared.value("[job.peak_gpu_memory for job in sweep]") == [2 * 2**30 + 300 * 2**20] * 4
    assert shared.value("launch(int, [{}]).wait()[0].peak_gpu_memory") is None
    status = shared_workspace.python("-m", "jupyter_gpujobs", "status", "peak").stdout
    assert "GPU MEMORY" in status and "6 would have fitted on a card: try jobs_per_gpu=6" in status
    assert "6 would have fitted" in str(shared.run("sweep").displays)


@pytest.mark.heavy
def test_doctor_checks_idle_cards_and_fails_without_a_framework(workspace, stranger):
    gpus = workspace.cards("16,16,16")
    stranger(2)
    gpus.fault("broken", 2)
    done = workspace.python("-m", "jupyter_gpujobs", "doctor", check=False)
    for line in (
        "ok   The store",
        "info GPU 0 is busy, and left alone",
        "skip torch is not built for this GPU.",
        "ok   The bare driver on GPU 1: the card shown",
        "FAIL The bare driver on GPU 2",
        "ok   The bare driver, out of memory beside another job",
        "ok   The bare driver, memory after a cancel on GPU 1",
        "ok   This process has not started CUDA",
        "FAIL No GPU could be checked with a framework",
    ):
        assert line in done.stdout
    assert done.returncode == 1 and not list(workspace.store.glob("*/"))
    until(lambda: len(workspace.processes()) == 1)


def test_doctor_fails_without_a_gpu(workspace):
    done = workspace.python("-m", "jupyter_gpujobs", "doctor", check=False)
    assert done.returncode == 1 and "ok   Locks" in done.stdout and "No GPU could be" in done.stdout
