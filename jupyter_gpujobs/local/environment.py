"""The environment variables of a job."""

import os
from collections.abc import Mapping, Sequence

from ..gpus.vendors import VENDORS
from ..store.layout import INSIDE_A_JOB
from ..store.options import NO_CARDS, VISIBLE_DEVICES
from ..store.records import Device

Changes = dict[str, str | None]  # None takes a variable away
_THREAD_COUNTS = [f"{name}_NUM_THREADS" for name in ("OMP", "MKL", "OPENBLAS", "NUMEXPR")]
_OWN_THREAD_COUNTS = ("POLARS_MAX_THREADS", "NUMBA_NUM_THREADS")  # these ignore OMP_NUM_THREADS
_SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# Those that depend on where a job runs, and beside how many others.
CARD_VARIABLES = {
    *(*VISIBLE_DEVICES, "CUDA_DEVICE_ORDER"),
    *(*_THREAD_COUNTS, *_OWN_THREAD_COUNTS, *_SHARING),
}
# Set by the kernel or its libraries, not by the user; or would tie jobs to one another.
_NOT_INHERITED = {
    *("JPY_PARENT_PID", "JPY_SESSION_NAME", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR"),
    *("MKL_THREADING_LAYER", "PL_GLOBAL_SEED", "PL_SEED_WORKERS", "MASTER_ADDR", "MASTER_PORT"),
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    "TORCHELASTIC_RUN_ID",
    "WANDB_SERVICE",  # a helper process that ends with the kernel
}


def common_environment(
    inherited: Mapping[str, str] | None, own: Mapping[str, str]
) -> dict[str, str]:
    """What is the same for all the jobs of a sweep, from the kernel's variables and its `env=`."""
    inherited = os.environ if inherited is None else inherited
    env = {name: value for name, value in inherited.items() if name not in _NOT_INHERITED}
    env |= {"MPLBACKEND": "agg", "PYTHONUNBUFFERED": "1", "MASTER_ADDR": "127.0.0.1"}
    # Without a hash seed the order of a set of strings, a vocabulary say, would depend on the process.
    return {"PYTHONHASHSEED": "0", **env, **own, INSIDE_A_JOB: "1"}


def thread_variables(common: Mapping[str, str], threads: int) -> dict[str, str]:
    # The others fall back on OMP_NUM_THREADS, so setting them would overrule the user's value.
    names = [*([] if common.get("OMP_NUM_THREADS") else _THREAD_COUNTS), *_OWN_THREAD_COUNTS]
    return {name: str(threads) for name in names if name not in common}


def card_variables(
    common: Mapping[str, str], devices: Sequence[Device], threads: int, shared: bool, slots: int = 1
) -> Changes:
    """What a job's environment needs for these cards, also where `NO_CARDS` has hidden them."""
    env: Changes = {name: common.get(name) for name in NO_CARDS}
    env |= thread_variables(common, threads)
    if devices[0].is_gpu:
        env |= {name: value for name, value in _SHARING.items() if shared and name not in common}
        env |= VENDORS[devices[0].vendor].variables(devices, slots, common)
    return env


def changed(env: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


def port_variables(own: Mapping[str, str], port: int) -> dict[str, str]:
    """Those that give `torch.distributed` and torchrun a port, unless the sweep's `env=` does."""
    return {} if "MASTER_PORT" in own else {"MASTER_PORT": str(port), "PET_MASTER_PORT": str(port)}
