"""Loading a job's result without starting a GPU in the kernel."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

_TORCH_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Meanwhile, a library that asks PyTorch for a GPU as it is imported does not start CUDA."""
    is_ours = _TORCH_CHECK not in os.environ
    os.environ.setdefault(_TORCH_CHECK, "1")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(_TORCH_CHECK, None)


@contextlib.contextmanager
def keras_weights(keras: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if keras.backend.backend() == "jax":
            stack.enter_context(_only_jax_cpu())
        elif keras.backend.backend() == "tensorflow":
            _only_tensorflow_cpu()
        stack.enter_context(keras.device("cpu:0"))
        yield


def _only_tensorflow_cpu() -> None:
    """TensorFlow starts every visible GPU with its first tensor, and cannot add one afterwards."""
    config = import_module("tensorflow").config
    with contextlib.suppress(RuntimeError):  # the notebook has started them itself
        if config.get_visible_devices("GPU"):
            config.set_visible_devices([], "GPU")
            warnings.warn(
                "To load this model without taking the jobs' cards, TensorFlow in this kernel now "
                "uses only the CPU. To use a GPU here, make a tensor before you load a model.",
                stacklevel=1,
            )


@contextlib.contextmanager
def _only_jax_cpu() -> Iterator[None]:
    """JAX starts all its backends with its first array, and has no public way to start one more.

    So start only the CPU's, and then have JAX start afresh, with that same one, at its next use.
    """
    jax, bridge = import_module("jax"), import_module("jax._src.xla_bridge")
    if bridge.backends_are_initialized():
        yield
        return
    platforms, discover = jax.config.jax_platforms, bridge._discover_and_register_pjrt_plugins
    jax.config.update("jax_platforms", "cpu")
    vars(bridge)["_discover_and_register_pjrt_plugins"] = lambda: None  # CUDA's calls cuInit
    try:
        yield
    finally:
        client = bridge.backends()["cpu"]
        vars(bridge)["_discover_and_register_pjrt_plugins"] = discover
        jax.config.update("jax_platforms", platforms)
        import_module("jax.extend.backend").clear_backends()
        bridge.register_backend_factory("cpu", lambda: client, priority=0, fail_quietly=False)
