"""Sweeps that a release has stored open whole in every later one."""

import shutil
import sys
from pathlib import Path

import pytest

from jupyter_gpujobs.store.records import FORMAT

WRITTEN_BY = (3, 11)  # the Python whose bytecode is in the stored results


@pytest.fixture(params=range(1, FORMAT + 1))
def kernel(request, workspace):
    shutil.copytree(Path(__file__).parent / f"fixtures/format-{request.param}", workspace.store)
    return workspace.kernel()


def test_a_sweep_opens_and_resumes(kernel):
    kernel.run("sweep = attach('fixture')")
    assert kernel.value("statuses(sweep)") == ["done", "failed", "done", "interrupted"]
    assert kernel.value("sweep[0].result(), sweep[0].config") == (
        {"score": 0.5, "weights": [1, 2]},
        {"n": 2, "shape": (1, 2)},
    )
    assert kernel.value("sweep[0].log, sweep[0].metrics, sweep[0].outputs, sweep[0].gpu_ids") == (
        *("training 2\n", {"loss": 1.0}, [{"text/plain": "'shown'"}], [0]),
    )
    assert kernel.value("(sweep[2].path / 'checkpoint').read_text()") == "4"
    assert "ZeroDivisionError" in kernel.value("sweep[1].traceback")
    assert kernel.value("sweep.to_dataframe().score.dropna().tolist()") == [0.5, 0.25]
    assert kernel.value("len(sweep.history())") == 8
    resumed = "launch(lambda n, shape: n, configs, name='fixture', if_changed='keep')"
    kernel.run("configs = grid(n=[4, 8], shape=[(1, 2)])")
    assert kernel.value(f"{resumed}.results()") == [{"score": 0.25, "weights": [1, 2]}, 8]


def test_a_study_opens(kernel):
    kernel.run("sweep = attach('study')")
    assert kernel.value("statuses(sweep)") == ["done", "pruned", "timed_out", "cancelled"]
    assert kernel.value("sweep[0].result(), sweep[1].metrics") == (0.25, {"loss": 5})
    assert kernel.value("sweep[2].attempts, sweep[2].log.count('in trial')") == (2, 2)


def test_objects_and_a_sweep_that_was_set_aside_open(kernel):
    kernel.run("""
        import enum
        class Kind(enum.Enum):
            ADAM = "adam"
        earlier, [job] = [each for each in list_sweeps() if each.name.startswith("objects")]
    """)
    assert kernel.value("earlier.results(), job.config['kind'] is Kind.ADAM") == (["earlier"], True)
    assert kernel.value("job.config['layers'], job.config['text']") == ([8, 8], "word " * 300)
    assert kernel.value("repr(job.config['data'])").startswith("<not stored: ndarray")
    if sys.version_info[:2] == WRITTEN_BY:
        kernel.run("model, double, total = job.result().values()")
        found = kernel.value("model.size(), model.kind is Kind.ADAM, double(2), total")
        assert found == (2, True, 4, 200_000)
    else:
        assert "another version of Python wrote it" in kernel.fails("job.result()")
