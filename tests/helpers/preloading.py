"""Fixtures that run a test with and without preloading, which jobs must not be able to tell apart."""

import pytest

_SETUP = """
import functools, jupyter_gpujobs
PRELOAD = {preload}
launch = functools.partial(jupyter_gpujobs.launch, preload=PRELOAD, gpu_ids=0)

def in_job(function, **config):
    return launch(function, [config]).results()[0]
"""


@pytest.fixture(
    params=[True, pytest.param(False, marks=pytest.mark.heavy)], ids=["preload", "fresh"]
)
def preload(request):
    return request.param


@pytest.fixture
def set_up(preload):
    """Makes a kernel's `launch` use one card, and so one template. `in_job(f)` is `f()` as a job."""

    def set_up(kernel):
        kernel.run(_SETUP.format(preload=preload))
        return kernel

    return set_up


@pytest.fixture
def notebook(shared, set_up):
    return set_up(shared)


@pytest.fixture
def own_notebook(workspace, set_up):
    """For tests that change the kernel's process: its settings, modules or use of CUDA."""
    workspace.cards("16,16")
    return set_up(workspace.kernel())
