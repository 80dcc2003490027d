"""A failure of our own says so, and leaves its traceback in the sweep's diagnostic log."""

import shutil
from pathlib import Path

import pytest
from dask_cluster import Cluster

import jupyter_gpujobs


def with_a_bug(workspace, file, line):
    """The path of a copy of the package that raises just before that line."""
    copy = workspace.root / "site-packages/jupyter_gpujobs"
    shutil.copytree(Path(jupyter_gpujobs.__file__).parent, copy)
    source = (copy / file).read_text()
    assert line in source
    (copy / file).write_text(source.replace(line, f"planted_bug(); {line}"))
    return f"{copy.parent}:{workspace.env['PYTHONPATH']}"


def assert_points_to_the_bug(kernel, status):
    assert kernel.value("statuses(sweep.wait())") == [status]
    log = Path(kernel.value("str(sweep.path)"), "diagnostics.log")
    assert str(log) in kernel.value("sweep[0].reason")
    assert "planted_bug(); " in log.read_text() and "NameError" in log.read_text()


@pytest.mark.parametrize(
    ("file", "line", "status"),
    [
        ("supervisor.py", "wait = self._dispatch()", "interrupted"),
        ("local/watch.py", "family.kill()", "failed"),
        ("worker/entry.py", "disable_keyboard()", "failed"),
        ("worker/session.py", "assumptions.use_own_port()", "failed"),
    ],
)
def test_a_bug_in_any_of_our_processes(workspace, file, line, status):
    kernel = workspace.kernel(PYTHONPATH=with_a_bug(workspace, file, line))
    kernel.run("sweep = launch(lambda: 1 / 0, [{}])")
    assert_points_to_the_bug(kernel, status)


@pytest.mark.slow
def test_jobs_run_without_a_template_that_has_a_bug(workspace):
    line = "session.prepare_interpreter(manifest, payload)"
    kernel = workspace.kernel(PYTHONPATH=with_a_bug(workspace, "local/forking/template.py", line))
    assert kernel.value("(sweep := launch(int, [{}])).results()") == [0]
    assert "planted_bug(); " in kernel.value("(sweep.path / 'diagnostics.log').read_text()")


@pytest.mark.heavy
def test_a_bug_on_a_clusters_worker(workspace, kernel):
    cluster = Cluster(workspace)
    try:
        cluster.worker(PYTHONPATH=with_a_bug(workspace, "local/watch.py", "family.kill()"))
        kernel.run(f"import distributed\nclient = distributed.Client({cluster.address!r})")
        kernel.run("sweep = launch(lambda: 1 / 0, [{}], cluster=client)")
        assert_points_to_the_bug(kernel, "failed")
    finally:
        cluster.close()


@pytest.mark.slow
def test_the_users_own_failure_does_not_point_there(shared):
    shared.run("sweep = launch(lambda: 1 / 0, [{}]).wait()")
    assert shared.value("sweep[0].reason") == "ZeroDivisionError: division by zero"
    assert shared.value("(sweep.path / 'diagnostics.log').read_text()") == ""
