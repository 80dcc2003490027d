"""What `gpujobs doctor` runs as jobs. Each framework has a function that starts with its import."""

import gc
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import system
from ..gpus import driver
from ..store.records import AnyDict
from ..worker.reporting import current_job

Zeros = Callable[[int], Any]  # gives that many bytes on the GPU


def with_torch(**task: Any) -> Any:
    import torch

    has_cuda = torch.version.cuda or torch.version.hip  # which also goes by "cuda"
    if not (has_cuda or torch.backends.mps.is_built()):
        return None
    device = "cuda" if has_cuda else "mps"
    return _do("torch", lambda size: torch.zeros(size, dtype=torch.uint8, device=device), **task)


def with_jax(**task: Any) -> Any:
    import jax

    if not any(re.match(r"jax_(cuda|rocm)", name) for name in _distributions()):
        return None
    return _do("jax", lambda size: _jax_zeros(jax, size), **task)


def with_cupy(**task: Any) -> Any:
    import cupy

    return _do("cupy", lambda size: cupy.zeros(size, "uint8"), **task)


def with_driver(**task: Any) -> Any:
    return _do("", driver.allocate, **task)


def _distributions() -> list[str]:
    from importlib import metadata

    return [(each.name or "").replace("-", "_") for each in metadata.distributions()]


def _jax_zeros(jax: Any, size: int) -> Any:
    shape = (max(1, size >> 20), min(size, 1 << 20))  # no axis may pass 32 bits
    return jax.numpy.zeros(shape, "uint8", device=jax.devices("gpu")[0]).block_until_ready()


def _do(
    package: str, zeros: Zeros, size: int = 0, after: str = "", holding: str = "", until: str = ""
) -> AnyDict:
    """Use the GPU. Once the file `after` exists, hold `size` bytes until the file `until` does."""
    # The collector does not list what the job's template had loaded.
    module = sys.modules.get(package)
    is_preloaded = not any(each is module for each in gc.get_objects())
    began = time.perf_counter()
    small = zeros(4)
    seconds = time.perf_counter() - began
    _await(after)
    held = zeros(size) if size else None
    if holding:
        Path(holding).touch()
    _await(until)
    del held
    job = current_job()
    cards = driver.visible_uuids() if system.cuda_is_initialised() else []
    found = {"cards": cards, "seconds": seconds, "preloaded": is_preloaded}
    return found | {"array": small, "attempt": job and job.attempt}


def _await(path: str) -> None:
    while path and not Path(path).exists():
        time.sleep(0.02)
