import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PRELUDE, Workspace, until
from hypothesis import settings
from preloading import notebook, own_notebook, preload, set_up  # noqa: F401
from real_card import on_card, real_card  # noqa: F401
from simulator import build_driver

from jupyter_gpujobs import system

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def workspace(tmp_path, driver):
    workspace = Workspace(tmp_path, driver)
    yield workspace
    workspace.close()


@pytest.fixture
def kernel(workspace):
    """A kernel of this test's own, with no GPU."""
    return workspace.kernel()


@pytest.fixture(params=[7, pytest.param(6, marks=pytest.mark.heavy)])
def either_kernel(request, workspace):
    """A kernel of each major release of ipykernel, with two simulated cards."""
    workspace.cards("16,16")
    older = Path(sys.prefix) / "ipykernel6"  # `make test-all` puts it there
    env = {"PYTHONPATH": f"{older}:{workspace.env['PYTHONPATH']}"} if request.param == 6 else {}
    kernel = workspace.kernel(**env)
    assert kernel.value("sys.modules['ipykernel'].version_info[0]") == request.param
    return kernel


@pytest.fixture
def lab():
    import lab  # here, since `make test` collects the browser's tests without having Playwright

    return lab


@pytest.fixture
def stranger(workspace):
    """Starts somebody else's process on a card, and gives the function that ends it."""
    processes = []

    def start(gigabytes, card=0):
        code = f"import simcuda; simcuda.alloc({gigabytes}, {card}); print(flush=True); input()"
        process = workspace.start("-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        processes.append(process)
        process.stdout.readline()
        return lambda: (process.kill(), process.wait())

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory, driver):
    workspace = Workspace(tmp_path_factory.mktemp("shared"), driver)
    workspace.cards("16,16")
    yield workspace
    workspace.close()


@pytest.fixture(scope="module")
def module_kernel(shared_workspace):
    kernel = shared_workspace.kernel()
    kernel.run("import gc; gc.freeze()")  # or each %reset spends 0.2 s on IPython's own objects
    return kernel


@pytest.fixture
def shared(module_kernel, shared_workspace):
    """One kernel for a whole file, with two simulated cards. Starting one takes a second."""
    yield module_kernel
    module_kernel.run("for each in list_sweeps(): each.delete()\n%reset -f")
    module_kernel.run(PRELUDE)
    (shared_workspace.folder / "go").unlink(missing_ok=True)
    until(lambda: not shared_workspace.processes(), timeout=20)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip: {report.longrepr}"
    return report


def pytest_collection_modifyitems(config, items):
    """Leave out the tests of what this system does not have."""
    has = {"forking": system.CAN_FORK, "posix": os.name == "posix", "windows": os.name == "nt"}
    has["spawning"] = not system.CAN_FORK
    lacks = {name for name in has if not has[name]}
    foreign = [item for item in items if lacks & {mark.name for mark in item.iter_markers()}]
    config.hook.pytest_deselected(items=foreign)
    items[:] = [item for item in items if item not in foreign]


def pytest_addoption(parser):
    parser.addoption("--require-a-pass", action="store_true", help="fail if every test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--require-a-pass", False) and not reporter.stats.get("passed"):
        reporter.write_line("\nNo test passed, so nothing was checked on a GPU.")
        session.exitstatus = session.exitstatus or 1
