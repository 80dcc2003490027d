"""Apple's GPU, as a `Vendor`: one device, whose memory is the host's."""

import functools
import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence

from ..store.records import AnyDict, Device
from .usage import PATIENCE, Usage
from .visibility import parse_visible

RATIONS_MEMORY = True
# PyTorch's defaults, as multiples of what Metal recommends. It refuses a high one below the low.
_LIMITS = {"PYTORCH_MPS_HIGH_WATERMARK_RATIO": 1.7, "PYTORCH_MPS_LOW_WATERMARK_RATIO": 1.4}
_READING_AGE = 2.0  # seconds, since each reading starts a program


@functools.lru_cache(maxsize=1)
def _accelerator(period: float) -> AnyDict:
    """The system's entry for the GPU. An Intel Mac's cards have other classes."""
    if not (ioreg := shutil.which("ioreg", path=f"{os.getenv('PATH')}{os.pathsep}/usr/sbin")):
        return {}
    import plistlib

    command = [ioreg, "-a", "-r", "-d", "1", "-c", "IOAccelerator"]
    output = subprocess.run(command, capture_output=True, timeout=PATIENCE * 10).stdout
    entries = plistlib.loads(output) if output.strip() else []
    return next((each for each in entries if each.get("IOClass", "").startswith("AGX")), {})


def cards(gpu_ids: Sequence[int] | None, environ: Mapping[str, str]) -> list[Device]:
    if not (parse_visible(environ.get("CUDA_VISIBLE_DEVICES", "0")) and _accelerator(0)):
        return []
    return [Device(0, "Apple-0", "", version(), vendor="apple")]


def usage(device: Device) -> Usage:
    figures = _accelerator(time.monotonic() // _READING_AGE).get("PerformanceStatistics", {})
    return Usage(utilisation=figures.get("Device Utilization %"))


def variables(
    devices: Sequence[Device], slots: int, common: Mapping[str, str]
) -> dict[str, str | None]:
    if slots == 1 or _LIMITS.keys() & common.keys():
        return {}
    return {name: f"{ratio / slots:.4g}" for name, ratio in _LIMITS.items()}


def faults(environ: Mapping[str, str]) -> list[str]:
    return []


def version() -> str:
    model = _accelerator(0).get("model")
    return model if isinstance(model, str) else "Apple GPU"
