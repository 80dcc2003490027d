"""Triton's kernels."""

import functools
import sys
from typing import Any

from ..definitions.loading import is_named_by_its_module
from ..values.rebuilding import call
from .library import Library, Reduced


def _kernel(kernel: Any) -> Reduced:
    """Pickle a kernel as its source, without its lock and compiled code."""
    if is_named_by_its_module(kernel):
        return getattr, (sys.modules[kernel.__module__], kernel.__qualname__)
    if type(kernel).__name__ == "ConstexprFunction":
        return type(kernel), (kernel.fn,)
    names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    options = {name: getattr(kernel, name, None) for name in (*names, "launch_metadata")}
    options["repr"] = getattr(kernel, "_repr", None)
    given = {name: value for name, value in options.items() if value is not None}
    return call, (functools.partial(sys.modules["triton"].jit, **given), kernel.fn)


def _autotuner(tuner: Any) -> Reduced:
    """Pickle an autotuner without its timings, which were for the kernel's card."""
    measured = ("best_config", "bench_time", "configs_timings", "nargs", "do_bench")
    state = {name: value for name, value in vars(tuner).items() if name not in measured}
    if "_do_bench" not in state and "do_bench" in vars(tuner):  # older releases set it only once
        state["do_bench"] = tuner.do_bench
    return object.__new__, (type(tuner),), state | {"cache": {}}


LIBRARY = Library(
    reducers={
        "triton.runtime.autotuner.Autotuner": _autotuner,
        "triton.runtime.jit.ConstexprFunction": _kernel,
        "triton.runtime.jit.JITFunction": _kernel,
    }
)
