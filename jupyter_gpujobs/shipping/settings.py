"""The library settings that travel with a job. docs/shipping.md lists them."""

import base64
import contextlib
import functools
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

Values = dict[str, Any]

_TORCH_FLAGS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *("mkldnn.enabled", "mkldnn.deterministic"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    *("fp32_precision", "cuda.matmul.fp32_precision", "cudnn.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
)
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
_JAX_OPTIONS = (
    *("jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl"),
    *("jax_threefry_partitionable", "jax_debug_nans", "jax_debug_infs", "jax_disable_jit"),
    *("jax_numpy_rank_promotion", "jax_numpy_dtype_promotion"),
)
# The libraries whose settings a resume compares, and what a job gets if the kernel lacks them.
AFFECT_RESULTS: dict[str, Values] = {
    "torch": {
        "default_dtype": "float32",
        "default_device": None,
        "matmul_precision": "highest",
        "deterministic": 0,
    },
    "jax": {"jax_enable_x64": False, "jax_default_matmul_precision": None},
}


def _torch_settings(torch: Any) -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
    def attribute(path: str) -> Any:
        return functools.reduce(getattr, filter(None, path.split(".")), torch.backends)

    def flag(path: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
        owner, _, name = path.rpartition(".")
        return lambda: attribute(path), lambda value: setattr(attribute(owner), name, value)

    def kernel(name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
        return (
            lambda: attribute(f"cuda.{name}_sdp_enabled")(),
            lambda value: attribute(f"cuda.enable_{name}_sdp")(value),
        )

    def default_device() -> str | None:
        """Not `get_default_device`, which makes a tensor there and so initialises CUDA."""
        context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return context.device.type if context else None

    return {
        "default_dtype": (
            lambda: str(torch.get_default_dtype()).removeprefix("torch."),
            lambda name: torch.set_default_dtype(getattr(torch, name)),
        ),
        "default_device": (default_device, torch.set_default_device),
        "matmul_precision": (
            torch.get_float32_matmul_precision,
            torch.set_float32_matmul_precision,
        ),
        "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "anomaly_detection": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        **{f"backends.{path}": flag(path) for path in _TORCH_FLAGS},
        **{f"{name}_attention": kernel(name) for name in _ATTENTION_KERNELS},
    }


def _read_torch(torch: Any) -> Values:
    values = {}
    for name, (get, _) in _torch_settings(torch).items():
        with contextlib.suppress(AttributeError, RuntimeError):  # not in this release
            values[name] = get()
    return values


def _apply_torch(torch: Any, values: Values) -> None:
    """Only what differs: PyTorch objects when its old and new precision flags are both set."""
    for name, (get, put) in _torch_settings(torch).items():
        with contextlib.suppress(AttributeError, RuntimeError):
            if name in values and get() != values[name]:
                put(values[name])


def _apply_jax(jax: Any, values: Values) -> None:
    for name, value in values.items():
        jax.config.update(name, value)


def _read_matplotlib(matplotlib: Any) -> Values:
    current, original = matplotlib.rcParams, matplotlib.rcParamsOrig
    names = [name for name in current if not name.startswith(("backend", "interactive"))]
    return {name: current[name] for name in names if repr(current[name]) != repr(original[name])}


def _read_logging(logging: Any) -> Values:
    root = logging.getLogger()
    printing = [h.formatter for h in root.handlers if type(h) is logging.StreamHandler]
    formats = [(each._fmt, each.datefmt) for each in printing if type(each) is logging.Formatter]
    changed = root.level != logging.WARNING or formats
    return {"level": root.level, "formats": formats} if changed else {}


def _apply_logging(logging: Any, values: Values) -> None:
    for text, date in values["formats"][:1]:
        logging.basicConfig(format=text, datefmt=date, style="%" if "%(" in text else "{")
    logging.getLogger().setLevel(values["level"])


_LIBRARIES: dict[str, tuple[Callable[[Any], Values], Callable[[Any, Values], object]]] = {
    "torch": (_read_torch, _apply_torch),
    "jax": (
        lambda jax: {k: v for k, v in jax.config.values.items() if k in _JAX_OPTIONS},
        _apply_jax,
    ),
    "numpy": (lambda numpy: numpy.geterr(), lambda numpy, values: numpy.seterr(**values)),
    "sklearn": (lambda sklearn: sklearn.get_config(), lambda sk, values: sk.set_config(**values)),
    "matplotlib": (_read_matplotlib, lambda matplotlib, values: matplotlib.rcParams.update(values)),
    "logging": (_read_logging, _apply_logging),
    "sys": (
        lambda sys: {"limit": sys.getrecursionlimit()} if sys.getrecursionlimit() > 1000 else {},
        lambda sys, values: sys.setrecursionlimit(values["limit"]),
    ),
}


def read_all() -> dict[str, Values]:
    """The settings of the libraries that are already imported."""
    found = {}
    for library, (read, _) in _LIBRARIES.items():
        if sys.modules.get(library):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # reading a deprecated flag is not the user's doing
                found[library] = read(sys.modules[library])
    return {library: values for library, values in found.items() if values}


def encode(values: Values) -> str:
    return base64.b64encode(pickle.dumps(values)).decode()


def apply(library: str, encoded: str, module: Any) -> None:
    _LIBRARIES[library][1](module, pickle.loads(base64.b64decode(encoded)))
