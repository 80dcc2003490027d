"""Running benchmark code in a fresh, real kernel."""

import contextlib
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import psutil
from jupyter_client.manager import KernelManager


def environment(**more: str) -> dict[str, str]:
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **more}


@contextlib.contextmanager
def fresh_kernel(**env: str) -> Iterator[Callable[[str], Any]]:
    """Gives a function that runs a cell, and returns the JSON on the last line that it prints."""
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(ip="127.0.0.1")
        manager.kernel_spec.argv[0] = sys.executable
        with open(os.devnull, "w") as nowhere:
            manager.start_kernel(cwd=folder, env=environment(**env), stderr=nowhere)
        client = manager.client()
        client.start_channels()

        def run(code: str) -> Any:
            printed = []

            def collect(message: dict[str, Any]) -> None:
                if message["content"].get("name") == "stdout":
                    printed.append(message["content"]["text"])

            reply = client.execute_interactive(code, output_hook=collect, allow_stdin=False)
            if reply["content"]["status"] != "ok":
                raise RuntimeError("\n".join(reply["content"]["traceback"]))
            last = "".join(printed).rstrip().rpartition("\n")[2]
            return None if not last or last.endswith(".") else json.loads(last)  # not a sentence

        try:
            client.wait_for_ready(120)
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel()


def hardware() -> str:
    with open("/proc/cpuinfo") as file:
        models = [line.partition(":")[2].strip() for line in file if line.startswith("model name")]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, Python {platform.python_version()}"
    )
