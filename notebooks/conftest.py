"""Running these notebooks under nbval."""

import os
import tempfile

import nbval.kernel
from jupyter_client.manager import KernelManager

_store = tempfile.TemporaryDirectory()
os.environ["GPUJOBS_DIR"] = _store.name  # kernels inherit it, and leave your own sweeps alone


def _manager(**options):
    """Over TCP, two kernels that start together may choose the same port, and one of them dies."""
    return KernelManager(transport="ipc", ip=f"{_store.name}/.{os.urandom(4).hex()}", **options)


nbval.kernel.KernelManager = _manager


def pytest_collectstart(collector):
    """A sweep's summary and its plan show times, and a figure's pixels vary. Other text is compared."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/png")
        collector.sanitize_patterns[r"which took [\w ]+ here"] = "which took some time here"
