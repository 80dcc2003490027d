"""How the arrays, compiled code and trainers of numerical libraries are pickled.

Types are listed by name, so that looking never imports a library. Stored results name the public
functions here: keep them.
"""

import ctypes
import functools
import inspect
import io
import mmap
import os
import pickle
import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .. import system
from .buffers import LARGE
from .definitions import is_named_by_its_module

Reduced = tuple[Any, ...] | None
Reducers = dict[str, Callable[[Any], Reduced]]
_CACHE_HOLDER = re.compile(r"(csr|csc|bsr)_(matrix|array)|(Count|Tfidf|Hashing)Vectorizer")
_CACHES = ("_has_canonical_format", "_has_sorted_indices", "_stop_words_id")


def _backend_flags(flags: Any) -> Reduced:
    """`torch.backends.cuda.matmul` stands for process state, and must be the job's own."""
    module = import_module(type(flags).__module__)
    for name, value in vars(getattr(module, "m", module)).items():
        if value is flags:
            return getattr, (module, name)
    return None


def _array(array: Any) -> Reduced:
    numpy = sys.modules["numpy"]
    if isinstance(array, numpy.memmap):
        return _mapped_array(array, numpy) or (numpy.asarray, (numpy.asarray(array),))
    scattered = not (array.flags.c_contiguous or array.flags.f_contiguous)
    if type(array) is numpy.ndarray and scattered and array.nbytes >= LARGE:
        return tuple(array.copy().__reduce_ex__(5))  # only contiguous memory can be shared
    return None


def _mapped_array(array: Any, numpy: Any) -> Reduced:
    """By its file's name: it may not fit in memory, and what a job writes must reach the file."""
    whole, writes = array, array.mode in ("w+", "r+")
    while writes and isinstance(whole.base, numpy.memmap):
        whole = whole.base
    if not (
        isinstance(whole.base, mmap.mmap) and whole.filename and os.path.exists(whole.filename)
    ):
        return None
    if array.mode == "c" and system.has_private_pages(array.ctypes.data):
        return None  # it has been edited, and the file has not
    order = "C" if whole.flags.c_contiguous else "F"
    if whole is array:
        layout = (array.dtype, "r+" if writes else array.mode, array.offset, array.shape, order)
        return numpy.memmap, (str(array.filename), *layout)
    offset = array.ctypes.data - whole.ctypes.data
    return part_of_map, (whole, array.shape, array.dtype, offset, array.strides)


def part_of_map(whole: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    part = import_module("numpy").ndarray.__new__(type(whole), shape, dtype, whole, offset, strides)
    vars(part).update(vars(whole))  # so that it can be flushed
    return part


def _typed_storage(storage: Any) -> Reduced:
    return make_typed_storage, (storage._untyped_storage, storage.dtype)


def make_typed_storage(storage: Any, dtype: Any) -> Any:
    return import_module("torch").TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _storage(storage: Any, homeward: bool = False) -> Reduced:
    """PyTorch's own pickle copies the bytes, unties views, and loads on the original device."""
    device, size = storage.device.type, storage.nbytes()
    if device == "meta":
        return make_storage, (size, device)
    host = storage.cpu()
    memory: Any = (ctypes.c_char * size).from_address(host.data_ptr()) if size else bytearray()
    if size:
        memory.owner = host
    return make_storage, (pickle.PickleBuffer(memory), "cpu" if homeward else device)


def make_storage(memory: Any, device: str) -> Any:
    torch = import_module("torch")
    if device == "meta":
        return torch.UntypedStorage(memory, device=device)
    tensor = torch.frombuffer(memory, dtype=torch.uint8) if len(memory) else torch.empty(0)
    if device != "cpu" and getattr(torch, device).is_available():
        tensor = tensor.to(device)  # the job's first GPU, whichever one the kernel used
    elif len(memory) < LARGE:
        tensor = tensor.clone()  # a storage that owns its memory can be resized
    return tensor.untyped_storage()


def _returned_tensor(tensor: Any) -> Reduced:
    """A few rows of the data set should not bring the whole of it back."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_nested:
        return None
    if tensor.untyped_storage().nbytes() < max(LARGE, 2 * tensor.numel() * tensor.element_size()):
        return None
    return tuple(tensor.detach().clone().requires_grad_(tensor.requires_grad).__reduce_ex__(5))


def _returned_jax_array(array: Any) -> Reduced:
    """Even a CPU array would start JAX's GPU backend on loading."""
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return numpy.asarray, (numpy.array(array),)


def _data_loader(loader: Any) -> Reduced:
    """Persistent workers belong to the process that started them."""
    return object.__new__, (type(loader),), vars(loader) | {"_iterator": None}


def _training_arguments(arguments: Any) -> Reduced:
    """They remember the kernel's GPU count, which multiplies the batch size."""
    state = {k: v for k, v in vars(arguments).items() if not k.endswith("_setup_devices")}
    state["distributed_state"] = None
    return object.__new__, (type(arguments),), state, None, None, set_up_devices


def set_up_devices(arguments: Any, state: dict[str, Any]) -> None:
    vars(arguments).update(state)
    _ = arguments.device  # reading it looks at the devices


def compiled_function(wrapper: Any) -> Reduced:
    """What `torch.compile` returned. The job compiles the original again."""
    context = inspect.getclosurevars(wrapper).nonlocals.get("self")
    return (call, (context, wrapper._torchdynamo_orig_callable)) if context else None


def call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def _compile_options(context: Any) -> Reduced:
    """PyTorch's own pickle forgets most of them."""
    names = ("fullgraph", "error_on_graph_break", "export", "compiler_config")
    options = {name: getattr(context, name) for name in names if hasattr(context, name)}
    cls: Any = type(context)
    accepted = inspect.signature(cls).parameters
    options = {k: v for k, v in options.items() if k in accepted} | {"dynamic": context._dynamic}
    arguments = (context.callback, context._backend_ctx_ctor, context.first_ctx)
    return call, (functools.partial(cls, **options), *arguments)


def _script_function(function: Any) -> Reduced:
    """From its source if it has one, since other scripted code can call only that kind."""
    jit, original = sys.modules["torch"].jit, getattr(function, "_torchdynamo_inline", None)
    if original and jit._state._try_get_jit_cached_function(original):
        return jit.script, (original,)
    return load_script, (function.save_to_buffer(), "cpu")


def _script_module(module: Any, homeward: bool = False) -> Reduced:
    saved = io.BytesIO()
    sys.modules["torch"].jit.save(module, saved)
    device = next((tensor.device.type for tensor in module.state_dict().values()), "cpu")
    return load_script, (saved.getvalue(), "cpu" if homeward else device)


def load_script(saved: bytes, device: str) -> Any:
    torch = import_module("torch")
    usable = device != "cpu" and getattr(torch, device).is_available()
    return torch.jit.load(io.BytesIO(saved), map_location=device if usable else "cpu")


def _parametrized(module: Any) -> Reduced:
    """PyTorch refuses one under `weight_norm`, since plain pickle cannot store its made-up class."""
    return object.__new__, (type(module),), vars(module)


def find_operator(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), import_module("torch").ops)


def _returned_generator(generator: Any) -> Reduced:
    """A GPU's generator cannot be rebuilt without the GPU, so its state comes back."""
    return None if generator.device.type == "cpu" else tuple(generator.get_state().__reduce_ex__(5))


def _triton_kernel(kernel: Any) -> Reduced:
    """It holds a lock and compiled code; the job builds its own from the source."""
    if is_named_by_its_module(kernel):
        return getattr, (sys.modules[kernel.__module__], kernel.__qualname__)
    if type(kernel).__name__ == "ConstexprFunction":
        return type(kernel), (kernel.fn,)
    names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    options = {name: getattr(kernel, name, None) for name in (*names, "launch_metadata")}
    options["repr"] = getattr(kernel, "_repr", None)
    given = {name: value for name, value in options.items() if value is not None}
    return call, (functools.partial(sys.modules["triton"].jit, **given), kernel.fn)


def _triton_tuner(tuner: Any) -> Reduced:
    """What was fastest on the kernel's card need not be on the job's."""
    measured = ("best_config", "bench_time", "configs_timings", "nargs", "do_bench")
    state = {name: value for name, value in vars(tuner).items() if name not in measured}
    if "_do_bench" not in state and "do_bench" in vars(tuner):  # older releases set it only once
        state["do_bench"] = tuner.do_bench
    return object.__new__, (type(tuner),), state | {"cache": {}}


def essence(obj: Any) -> tuple[Any, ...] | None:
    """For a fingerprint: what an object is made from, without the caches that using it fills."""
    name, library = type(obj).__name__, str(type(obj).__module__).partition(".")[0]
    if library == "logging" and name == "Logger":
        return (obj.name,)
    if library == "pandas" and name in ("DatetimeArray", "TimedeltaArray"):
        return str(obj.dtype), str(getattr(obj, "freq", None)), obj.asi8
    if library in ("scipy", "sklearn") and _CACHE_HOLDER.fullmatch(name):
        return type(obj), {k: v for k, v in vars(obj).items() if k not in _CACHES}
    if name == "PjitFunction":
        state = obj.__getstate__()
        return state["fun"], state["static_argnums"], state["static_argnames"]
    return (obj.compiler_config, obj._dynamic) if name == "OptimizeContext" else None


EITHER_WAY: Reducers = {
    "torch._dynamo.eval_frame.OptimizeContext": _compile_options,
    "torch._ops.OpOverload": lambda operator: (find_operator, (str(operator),)),
    "torch.backends": _backend_flags,
    "torch.nn.utils.parametrize.Parametrized": _parametrized,
    "torch.jit.ScriptFunction": _script_function,
    "torch.storage.TypedStorage": _typed_storage,
    "torch.utils.data.dataloader.DataLoader": _data_loader,
    "triton.runtime.autotuner.Autotuner": _triton_tuner,
    "triton.runtime.jit.ConstexprFunction": _triton_kernel,
    "triton.runtime.jit.JITFunction": _triton_kernel,
}
OUTWARD: Reducers = {
    "numpy.ndarray": _array,
    "torch.jit._script.ScriptModule": _script_module,
    "torch.storage.UntypedStorage": _storage,
    "transformers.training_args.TrainingArguments": _training_arguments,
}
HOMEWARD: Reducers = {
    "cupy.ndarray": lambda array: (sys.modules["numpy"].asarray, (array.get(),)),
    "jax.Array": _returned_jax_array,
    "torch._C.Generator": _returned_generator,
    "torch.jit._script.ScriptModule": functools.partial(_script_module, homeward=True),
    "torch.storage.UntypedStorage": functools.partial(_storage, homeward=True),
    "torch.Tensor": _returned_tensor,
}
