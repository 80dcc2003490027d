"""Running these notebooks under nbval."""

import os
import tempfile

_store = tempfile.TemporaryDirectory()
os.environ["GPUJOBS_DIR"] = _store.name  # kernels inherit it, and leave your own sweeps alone


def pytest_collectstart(collector):
    """A sweep's static summary shows times, and a figure's pixels vary. Text is still compared."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/png")
