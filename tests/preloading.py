"""Fixtures that run a test with and without preloading, which jobs must not be able to tell apart."""

import pytest

_SETUP = """
import functools, jupyter_gpujobs
PRELOAD = {preload}
launch = functools.partial(jupyter_gpujobs.launch, preload=PRELOAD, gpu_ids=0)

def in_job(function, **config):
    return launch(function, [config]).results()[0]
"""


def set_up(kernel, preload):
    """Its `launch` now uses one card, and so one template. `in_job(f)` is `f()` run as a job."""
    kernel.run(_SETUP.format(preload=preload))
    return kernel


@pytest.fixture(params=[True, False], ids=["preload", "fresh"])
def preload(request):
    return request.param


@pytest.fixture
def notebook(shared, preload):
    return set_up(shared, preload)


@pytest.fixture
def own_notebook(workspace, preload):
    """For tests that change the kernel's process: its settings, modules or use of CUDA."""
    workspace.cards("16,16")
    return set_up(workspace.kernel(), preload)
