"""PyTorch's tensors, compiled code and settings."""

import collections
import contextlib
import ctypes
import functools
import inspect
import io
import pickle
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..values.buffers import LARGE, host_copies
from ..values.rebuilding import (
    call,
    find_operator,
    load_script,
    make_storage,
    make_typed_storage,
    refuse_gradient,
    set_gradient,
)
from ..values.whole import rebuild
from .library import Library, Reduced, Values

_FLAGS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *("mkldnn.enabled", "mkldnn.deterministic"),
    *("cudnn.benchmark_limit", "cuda.matmul.allow_fp16_accumulation"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    *("fp32_precision", "cuda.matmul.fp32_precision", "cudnn.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
)
_OWN = (
    "cuda",
    "xpu",
    "mps",
    "mtia",
    "distributed",
    "backends",
    "Storage",
    "_GLOBAL_DEVICE_CONTEXT",
)
_HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")


def _backend_flags(flags: Any) -> Reduced:
    """Pickle an object such as `torch.backends.cuda.matmul` as the job's own."""
    module = import_module(type(flags).__module__)
    for name, value in vars(getattr(module, "m", module)).items():
        if value is flags:
            return getattr, (module, name)
    return None


def _storage(storage: Any, returning: bool = False) -> Reduced:
    """Pickle a storage as a buffer. PyTorch would copy it, untie views, and keep its device."""
    device, size = storage.device.type, storage.nbytes()
    if device == "meta":
        return make_storage, (size, device)
    copies, key = host_copies.get(), (str(storage.device), storage.data_ptr(), size)
    if copies is None or device == "cpu":
        copies = {}
    if key not in copies:
        copies[key] = storage.cpu(), storage  # which keeps its address from being used again
    host = copies[key][0]
    memory: Any = (ctypes.c_char * size).from_address(host.data_ptr()) if size else bytearray()
    if size:
        memory.owner = host
    return make_storage, (pickle.PickleBuffer(memory), "cpu" if returning else device)


def _tensor(tensor: Any, returning: bool = False) -> Reduced:
    """Pickle a tensor as PyTorch does, where that would not load, or would lose gradient and hooks."""
    torch = sys.modules["torch"]
    whole = _without_its_base(tensor, torch) if returning else tensor
    # A returned model's gradients would double its size, for nothing.
    is_wanted = not (returning and isinstance(tensor, torch.nn.Parameter))
    gradient = tensor.grad if is_wanted and tensor.is_leaf else None
    # The tables themselves, since a hook's handle removes it from there.
    hooks = {k: v for k in _HOOK_TABLES if not returning and (v := getattr(tensor, k, None))}
    if tensor.grad_fn is not None and not returning:
        hooks = {"_backward_hooks": collections.OrderedDict({-1: refuse_gradient})}
    has_more = gradient is not None or hooks
    is_usual = type(tensor) in (torch.Tensor, torch.nn.Parameter) and whole is tensor
    if is_usual and not has_more and tensor.dtype not in torch.storage._new_dtypes():
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "backward hook")  # PyTorch says that it drops them
        reduced = _loadable(torch, returning, *whole.__reduce_ex__(5))
    if isinstance(tensor, torch.nn.Parameter) and type(tensor) is not torch.nn.Parameter:
        reduced = rebuild, (type(tensor), False, reduced[0], *reduced[1]), *reduced[2:]
    if not has_more or len(reduced) > 2:
        return reduced
    return *reduced, (gradient, [*hooks.items()]), None, None, set_gradient


def _loadable(
    torch: Any, returning: bool, make: Any, arguments: Any, *rest: Any
) -> tuple[Any, ...]:
    name = getattr(make, "__name__", "")
    if name == "_rebuild_from_type_v2":  # a subclass, or a tensor with attributes
        inner, cls, given, state = arguments
        arguments = (inner, cls, _loadable(torch, returning, inner, given)[1], state)
    elif name == "_rebuild_tensor_v3":  # it pickles a bare storage, and expects a typed one back
        arguments = (make_typed_storage(arguments[0], torch.uint8), *arguments[1:])
    elif name == "_rebuild_wrapper_subclass" and returning:
        is_on_card = [isinstance(a, torch.device) and a.type != "meta" for a in arguments]
        cpu = torch.device("cpu")
        arguments = tuple(
            cpu if moved else a for a, moved in zip(arguments, is_on_card, strict=True)
        )
    return make, arguments, *rest


def _without_its_base(tensor: Any, torch: Any) -> Any:
    """Copy a small view of a large tensor, so that the whole does not come back with it."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_nested:
        return tensor
    if tensor.untyped_storage().nbytes() < max(LARGE, 2 * tensor.numel() * tensor.element_size()):
        return tensor
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _returned_generator(generator: Any) -> Reduced:
    """Return a GPU's generator as its state, since rebuilding it needs the GPU."""
    return None if generator.device.type == "cpu" else tuple(generator.get_state().__reduce_ex__(5))


def _data_loader(loader: Any) -> Reduced:
    """Pickle a loader without its persistent workers, which belong to the kernel."""
    return object.__new__, (type(loader),), vars(loader) | {"_iterator": None}


def compiled_function(wrapper: Any) -> Reduced:
    """Pickle what `torch.compile` returned as a call that compiles the original again."""
    context = inspect.getclosurevars(wrapper).nonlocals.get("self")
    return (call, (context, wrapper._torchdynamo_orig_callable)) if context else None


def _compile_options(context: Any) -> Reduced:
    """Pickle the options of `torch.compile`, most of which PyTorch's own pickle forgets."""
    names = ("fullgraph", "error_on_graph_break", "export", "compiler_config")
    options = {name: getattr(context, name) for name in names if hasattr(context, name)}
    cls: Any = type(context)
    accepted = inspect.signature(cls).parameters
    options = {k: v for k, v in options.items() if k in accepted} | {"dynamic": context._dynamic}
    arguments = (context.callback, context._backend_ctx_ctor, context.first_ctx)
    return call, (functools.partial(cls, **options), *arguments)


def _script_function(function: Any) -> Reduced:
    """Pickle a scripted function as its source if it has one, so that other scripts can call it."""
    jit, original = sys.modules["torch"].jit, getattr(function, "_torchdynamo_inline", None)
    if original and jit._state._try_get_jit_cached_function(original):
        return jit.script, (original,)
    return load_script, (function.save_to_buffer(), "cpu")


def _script_module(module: Any, returning: bool = False) -> Reduced:
    saved = io.BytesIO()
    sys.modules["torch"].jit.save(module, saved)
    device = next((tensor.device.type for tensor in module.state_dict().values()), "cpu")
    return load_script, (saved.getvalue(), "cpu" if returning else device)


def _parametrized(module: Any) -> Reduced:
    """Pickle a module under `weight_norm` and its like, which PyTorch refuses to."""
    return object.__new__, (type(module),), vars(module)


def _accessors(torch: Any) -> dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]:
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
        """The default device's type. `get_default_device` would initialise CUDA."""
        context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return context.device.type if context else None

    handles = torch.utils.hooks.RemovableHandle
    return {
        "tensor_type": (
            lambda: torch._C._get_default_device() == "cuda",
            lambda on_card: torch.set_default_tensor_type(f"torch{'.cuda' * on_card}.FloatTensor"),
        ),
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
        "grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
        "fast_attention": (
            lambda: attribute("mha.get_fastpath_enabled")(),
            lambda value: attribute("mha.set_fastpath_enabled")(value),
        ),
        "attention_reduction": (
            lambda: attribute("cuda.fp16_bf16_reduction_math_sdp_allowed")(),
            lambda value: attribute("cuda.allow_fp16_bf16_reduction_math_sdp")(value),
        ),
        # Or a new hook would take the key of a copied one, and so its place.
        "hook_count": (
            lambda: handles.next_id,
            lambda count: setattr(handles, "next_id", max(count, handles.next_id)),
        ),
        **{f"backends.{path}": flag(path) for path in _FLAGS},
        **{f"{name}_attention": kernel(name) for name in _ATTENTION_KERNELS},
    }


def _read(torch: Any) -> Values:
    values = {}
    for name, (get, _) in _accessors(torch).items():
        with contextlib.suppress(AttributeError, RuntimeError):  # not in this release
            values[name] = get()
    return values


def _apply(torch: Any, values: Values) -> None:
    """Set only what differs, since PyTorch objects if both its old and new precision flags are set."""
    for name, (get, put) in _accessors(torch).items():
        with contextlib.suppress(AttributeError, RuntimeError):
            if name in values and get() != values[name]:
                put(values[name])


LIBRARY = Library(
    reducers={
        "torch._dynamo.eval_frame.OptimizeContext": _compile_options,
        "torch._ops.OpOverload*": lambda operator: (find_operator, (str(operator),)),
        "torch.backends*": _backend_flags,
        "torch.nn.utils.parametrize.Parametrized*": _parametrized,
        "torch.jit.ScriptFunction": _script_function,
        "torch.storage.TypedStorage": lambda s: (make_typed_storage, (s._untyped_storage, s.dtype)),
        "torch.utils.data.dataloader.DataLoader": _data_loader,
    },
    outgoing={
        "torch.jit._script.ScriptModule": _script_module,
        "torch.storage.UntypedStorage": _storage,
        "torch.Tensor": _tensor,
    },
    returning={
        "torch._C.Generator": _returned_generator,
        "torch.jit._script.ScriptModule": functools.partial(_script_module, returning=True),
        "torch.storage.UntypedStorage": functools.partial(_storage, returning=True),
        "torch.Tensor": functools.partial(_tensor, returning=True),
    },
    parts={
        "torch.jit._script.ScriptModule": lambda m: (*m.modules(), *m.parameters(), *m.buffers())
    },
    comparable={
        "torch._dynamo.eval_frame.OptimizeContext": lambda c: (c.compiler_config, c._dynamic)
    },
    read_settings=_read,
    apply_settings=_apply,
    compared=lambda values: [] if values.get("grad_enabled", True) else ["grad_enabled"],
    own=tuple(f"torch.{name}." for name in _OWN),
    compiled=("torch.library.", "torch._library.", "torch._ops.", "torch.ops."),
    cosmetic=("torch._tensor_str.",),
    compared_defaults=dict(
        default_dtype="float32", default_device=None, matmul_precision="highest", deterministic=0
    ),
)
