"""The environment variables of a job."""

import os
from collections.abc import Sequence

from ..shipping.manifest import Manifest
from ..store.records import Device
from ..worker.reporting import INSIDE_A_JOB

_THREAD_COUNTS = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMEXPR")]
_OWN_THREAD_COUNTS = ("POLARS_MAX_THREADS", "NUMBA_NUM_THREADS")  # these ignore OMP_NUM_THREADS
# Set by the kernel or its libraries, not by the user; or would tie jobs to one another.
_NOT_INHERITED = {
    *("JPY_PARENT_PID", "JPY_SESSION_NAME", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR"),
    *("MKL_THREADING_LAYER", "PL_GLOBAL_SEED", "PL_SEED_WORKERS", "MASTER_ADDR", "MASTER_PORT"),
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    "TORCHELASTIC_RUN_ID",
    "WANDB_SERVICE",  # a helper process that ends with the kernel
}


def job_environment(
    manifest: Manifest, devices: Sequence[Device], threads: int, shared: bool
) -> dict[str, str]:
    inherited = os.environ if manifest.inherited_env is None else manifest.inherited_env
    env = {name: value for name, value in inherited.items() if name not in _NOT_INHERITED}
    env |= {"MPLBACKEND": "agg", "PYTHONUNBUFFERED": "1", "MASTER_ADDR": "127.0.0.1"}
    env |= {**manifest.env, INSIDE_A_JOB: "1"}
    # The others fall back on OMP_NUM_THREADS, so setting them would overrule the user's value.
    defaults = {} if env.get("OMP_NUM_THREADS") else dict.fromkeys(_THREAD_COUNTS, str(threads))
    defaults |= dict.fromkeys(_OWN_THREAD_COUNTS, str(threads))
    # Otherwise the order of a set of strings, a vocabulary say, would depend on the job's card.
    defaults["PYTHONHASHSEED"] = "0"
    if shared and devices[0].is_gpu:
        defaults |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    env = defaults | env
    if devices[0].is_gpu:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(device.entry for device in devices)
    if devices[0].bus_order:
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return env
