"""Objects that cloudpickle refuses, or copies when it should not.

Types are recognised by name, so that looking never imports a library. Stored results name the
public functions here: keep them.
"""

import ctypes
import functools
import mmap
import pickle
import sys
import weakref
from collections.abc import Callable
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any

from . import shell

LARGE = 1 << 20  # bytes; a smaller array is cheaper to copy than to share
Reduced = tuple[Any, ...] | None

_GENERATOR_WARNING = (
    "The jobs capture a random generator ({}). Each gets a copy in the same state, and so draws the "
    "same numbers. Create it inside the job, from current_job().seed."
)
_GLOBAL_GENERATORS = (
    ("random", "_inst"),
    ("numpy.random.mtrand", "_rand"),
    ("torch", "default_generator"),
)
_kinds: "weakref.WeakKeyDictionary[type, str | None]" = weakref.WeakKeyDictionary()


def reduce(obj: Any, homeward: bool, warnings: dict[str, None]) -> Reduced:
    cls = type(obj)
    if cls is FunctionType:
        dispatches = "registry" in vars(obj) and obj.__code__.co_filename == functools.__file__
        return _single_dispatch(obj) if dispatches and not _is_importable(obj) else None
    if cls is MethodType:
        is_shell = obj.__name__ == "get_ipython" and _kind(type(obj.__self__)) == _SHELL
        return (getattr, (shell, "get_ipython")) if is_shell else None
    kind = _kind(cls)
    if kind is None:
        return None
    if kind in _GENERATORS:
        for module, name in _GLOBAL_GENERATORS:  # `from random import random` is bound to one
            if getattr(sys.modules.get(module), name, None) is obj:
                return getattr, (sys.modules[module], name)
        warnings[_GENERATOR_WARNING.format(type_name(cls))] = None
        return None
    reducer = _EITHER_WAY.get(kind) or (_HOMEWARD if homeward else _OUTWARD).get(kind)
    return reducer(obj) if reducer else None


def type_name(cls: type) -> str:
    module = cls.__module__
    return (
        cls.__qualname__ if module in ("builtins", "__main__") else f"{module}.{cls.__qualname__}"
    )


def module_name(module: ModuleType) -> str | None:
    """The name to import it by. `torch.backends.cudnn` and others are instances of subclasses."""
    if type(module) is ModuleType:
        by_value = sys.modules["cloudpickle"].list_registry_pickle_by_value()
        name = module.__name__
        importable = getattr(module, "__spec__", None) or "." in name or name == "__main__"
        return (
            name
            if importable and sys.modules.get(name) is module and name not in by_value
            else None
        )
    return next((name for name, other in list(sys.modules.items()) if other is module), None)


def _kind(cls: type) -> str | None:
    try:
        return _kinds[cls]
    except KeyError:
        names = [f"{base.__module__}.{base.__name__}" for base in cls.__mro__]
        known = {*_EITHER_WAY, *_OUTWARD, *_HOMEWARD, *_GENERATORS}
        kind = next((name for name in names if name in known), None)
        if kind is None and names[0].startswith("torch.backends"):
            kind = "torch.backends"
        _kinds[cls] = kind
        return kind


def _is_importable(obj: Any) -> bool:
    module = sys.modules.get(obj.__module__)
    return obj.__module__ != "__main__" and getattr(module, obj.__qualname__, None) is obj


def _cached_function(wrapper: Any) -> Reduced:
    if _is_importable(wrapper):
        return None
    state = {name: value for name, value in vars(wrapper).items() if name != "cache_parameters"}
    return make_cached, (wrapper.__wrapped__, wrapper.cache_parameters()), state


def make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _single_dispatch(function: Any) -> Reduced:
    state = (function.__module__, function.__qualname__, dict(function.registry))
    return functools.singledispatch, (function.__wrapped__,), state, None, None, register_all


def register_all(function: Any, state: tuple[str, str, dict[type, Any]]) -> None:
    function.__module__, function.__qualname__, registry = state
    for cls, implementation in registry.items():
        function.register(cls, implementation)


def _backend_flags(flags: Any) -> Reduced:
    """`torch.backends.cuda.matmul` stands for process state, and must be the job's own."""
    module = import_module(type(flags).__module__)
    for name, value in vars(getattr(module, "m", module)).items():
        if value is flags:
            return getattr, (module, name)
    return None


def _stream(stream: Any) -> Reduced:
    return getattr, (sys, "stderr" if stream.name == "stderr" else "stdout")


def _array(array: Any) -> Reduced:
    numpy = sys.modules["numpy"]
    if isinstance(array, numpy.memmap):
        if isinstance(array.base, mmap.mmap) and array.mode != "w+" and array.filename:
            order = "C" if array.flags.c_contiguous else "F"
            layout = (array.dtype, array.mode, array.offset, array.shape, order)
            return numpy.memmap, (str(array.filename), *layout)
        return numpy.asarray, (numpy.asarray(array),)
    scattered = not (array.flags.c_contiguous or array.flags.f_contiguous)
    if type(array) is numpy.ndarray and scattered and array.nbytes >= LARGE:
        return array.copy().__reduce_ex__(5)  # only contiguous memory can be shared
    return None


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


def _triton_kernel(kernel: Any) -> Reduced:
    """It holds a lock and compiled code; the job builds its own from the source."""
    if _is_importable(kernel):
        return getattr, (sys.modules[kernel.__module__], kernel.__qualname__)
    names = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    options = {name: getattr(kernel, name) for name in names if hasattr(kernel, name)}
    return make_triton_kernel, (kernel.fn, options)


def make_triton_kernel(function: Any, options: dict[str, Any]) -> Any:
    return import_module("triton").jit(function, **options)


_SHELL = "IPython.core.interactiveshell.InteractiveShell"
_GENERATORS = {
    "random.Random",
    "numpy.random._generator.Generator",
    "numpy.random.mtrand.RandomState",
    "torch._C.Generator",
}
_EITHER_WAY: dict[str, Callable[[Any], Reduced]] = {
    "functools._lru_cache_wrapper": _cached_function,
    "functools.cached_property": lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
    "os._Environ": lambda environ: (getattr, (sys.modules["os"], "environ")),
    "ipykernel.iostream.OutStream": _stream,
    _SHELL: lambda _: (shell.get_ipython, ()),
    "torch.backends": _backend_flags,
    "torch.storage.TypedStorage": _typed_storage,
    "torch.utils.data.dataloader.DataLoader": _data_loader,
    "triton.runtime.jit.JITFunction": _triton_kernel,
}
_OUTWARD: dict[str, Callable[[Any], Reduced]] = {
    "numpy.ndarray": _array,
    "torch.storage.UntypedStorage": _storage,
    "transformers.training_args.TrainingArguments": _training_arguments,
}
_HOMEWARD: dict[str, Callable[[Any], Reduced]] = {
    "torch.storage.UntypedStorage": functools.partial(_storage, homeward=True),
    "torch.Tensor": _returned_tensor,
    "cupy.ndarray": lambda array: (sys.modules["numpy"].asarray, (array.get(),)),
    "jax.Array": _returned_jax_array,
}
