"""Fixtures for tests on a real NVIDIA card. No simulated driver is loaded for them."""

import functools
import os
import subprocess
import sys

import pytest
from harness import PRELUDE, Workspace

_DRIVER = """
def driver_is_initialised():
    "torch's own flag misses a bare cuInit. The driver answers 3 until there was one."
    import ctypes
    code = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    assert code in (0, 3), code
    return code == 0
"""


def succeeds(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def real_card():
    if not succeeds("import torch; torch.ones(1, device='cuda')"):
        pytest.skip("needs an NVIDIA GPU and a CUDA build of PyTorch")


@pytest.fixture
def on_card(real_card, tmp_path):
    """A workspace whose kernels have `driver_is_initialised()`."""
    workspace = Workspace(tmp_path, None)
    # The harness drops these, but on a shared machine they say which cards are ours.
    workspace.env |= {name: value for name, value in os.environ.items() if name.startswith("CUDA_")}
    workspace.env["JAX_PLATFORMS"] = ""
    workspace.kernel = functools.partial(workspace.kernel, prelude=PRELUDE + _DRIVER)
    yield workspace
    workspace.close()
