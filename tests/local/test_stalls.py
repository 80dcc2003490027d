"""No job keeps a card idle, or holds one while it waits for another."""

import pytest
from harness import until


def test_a_job_waits_without_a_card_for_the_job_in_its_config(shared, shared_workspace):
    shared.run("""
        def pretrain(n):
            gate()
            assert n == 1 and current_job().attempt == 2
            return 10
        parents = launch(pretrain, grid(n=[1, 2]), retries=1, gpu_ids=0)
        sweep = launch(lambda parent: parent.result() + 1, grid(parent=list(parents)))
    """)
    until(lambda: "which a config holds" in shared.value("sweep[0].reason"))
    assert shared.value("[job.attempts for job in sweep]") == [0, 0]
    shared_workspace.write("go")
    assert shared.value("statuses(sweep.wait()), sweep[0].result()") == (["done", "cancelled"], 11)
    assert "which ended as failed: AssertionError" in shared.value("sweep[1].reason")


@pytest.mark.slow
def test_jobs_that_wait_for_another_card_hold_up_no_others(shared):
    shared.run("""
        def work(n):
            if n < 20 and current_job().gpu_ids == [0]:
                raise RuntimeError("CUDA error: unspecified launch failure")
        other = launch(gate, [{}], gpu_ids=1)
        until(lambda: other[0].attempts)
        sweep = launch(work, grid(n=range(22)))
    """)
    assert shared.value("[job.result(60) for job in sweep[20:]], other.done") == (
        [None, None],
        False,
    )


def test_max_failures_ends_a_study(shared):
    shared.run("""
        import optuna
        space = {"x": optuna.distributions.FloatDistribution(0, 1)}
        study = optuna.create_study()
        sweep = launch_study(lambda x: 1 / 0, study, space, 50, max_failures=2, gpu_ids=0)
    """)
    assert shared.value("statuses(sweep.wait()).count('failed')") == 2
