"""A card that is too small or too old for some jobs costs them nothing."""

import pytest

WORK = """
import simcuda
def work(i, gb=6):
    simcuda.alloc(gb)
    time.sleep(0.05)
    return simcuda.visible()[0]
def attempts(sweep): return sum(job.attempts for job in sweep)
"""


def prepared(workspace, cards):
    workspace.cards(cards)
    kernel = workspace.kernel()
    kernel.run(WORK)
    return kernel


@pytest.mark.parametrize("lacks", ["too small", "too old"])
@pytest.mark.slow
def test_a_display_card_gets_one_job_and_no_more(workspace, lacks):
    kernel = prepared(workspace, "16,16,4" if lacks == "too small" else "16,16,12")
    workspace.gpus.fault("old", 2, lacks == "too old")
    assert set(kernel.value("(sweep := launch(work, grid(i=range(20)))).results()")) == {0, 1}
    assert kernel.value("attempts(sweep)") == 21
    [notice] = kernel.value("sweep.notices")
    assert notice.startswith("GPU 2") and lacks in notice


@pytest.mark.heavy
def test_a_small_card_goes_on_with_the_jobs_that_fit_it(workspace):
    kernel = prepared(workspace, "16,4")
    cards = kernel.value("(sweep := launch(work, grid(gb=[6, 1], i=range(12)))).results()")
    assert set(cards[:12]) == {0} and 1 in cards[12:]
    assert kernel.value("attempts(sweep)") == 25


@pytest.mark.heavy
def test_a_job_that_fits_no_card_fails_on_the_largest(workspace):
    kernel = prepared(workspace, "4,8,16")
    kernel.run("sweep = launch(work, [dict(i=0, gb=20)], retries=3).wait()")
    assert kernel.value("sweep[0].attempts, sweep[0].gpu_ids") == (3, [2])
    assert "Use a smaller batch" in kernel.value("sweep[0].reason")


@pytest.mark.heavy
def test_jobs_do_not_wait_for_a_larger_card_that_the_sweep_has_given_up(workspace):
    kernel = prepared(workspace, "16,4")
    kernel.run("""
        def held(i): return work(i) or gate()
        sweep = launch(held, grid(i=range(3)))
        until(lambda: "too small" in sweep[1].reason)
        sweep.configure(gpu_ids=1)
        open("go", "w").close()
    """)
    assert kernel.value("statuses(sweep.wait(60))") == ["done", "failed", "failed"]
