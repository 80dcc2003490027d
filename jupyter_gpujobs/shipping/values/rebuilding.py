"""Rebuilding the objects of numerical libraries. Stored pickles name these functions: keep them."""

import contextlib
import dataclasses
import functools
import inspect
import io
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..definitions import loading
from . import on_host
from .buffers import LARGE

mapped: set[str] = set()  # the files of the notebook's memory maps


def map_again(path: str, *layout: Any) -> Any:
    mapped.add(path)
    return import_module("numpy").memmap(path, *layout)


def part_of_map(whole: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    part = import_module("numpy").ndarray.__new__(type(whole), shape, dtype, whole, offset, strides)
    vars(part).update(vars(whole))  # so that it can be flushed
    return part


def viewed_as(array: Any, dtype: Any, cls: type) -> Any:
    return array.view(dtype, cls)


def make_typed_storage(storage: Any, dtype: Any) -> Any:
    return import_module("torch").TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def make_storage(memory: Any, device: str) -> Any:
    torch = import_module("torch")
    if device == "meta":
        return torch.UntypedStorage(memory, device=device)
    tensor = (
        torch.frombuffer(memory, dtype=torch.uint8) if len(memory) else torch.empty(0, device="cpu")
    )
    if device != "cpu" and getattr(torch, device).is_available():
        tensor = tensor.to(device)  # the job's first GPU, whichever one the kernel used
    elif len(memory) < LARGE and not isinstance(memory, memoryview):  # which is of the data file
        tensor = tensor.clone()  # a storage that owns its memory can be resized
    return tensor.untyped_storage()


def set_up_devices(arguments: Any, state: dict[str, Any]) -> None:
    vars(arguments).update(state)
    _ = arguments.device  # reading it looks at the devices


def call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def load_script(saved: bytes, device: str) -> Any:
    torch = import_module("torch")
    usable = device != "cpu" and getattr(torch, device).is_available()
    return torch.jit.load(io.BytesIO(saved), map_location=device if usable else "cpu")


def find_operator(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), import_module("torch").ops)


def register_dataclass(cls: type, data: list[str], meta: list[str]) -> None:
    others = [f.name for f in dataclasses.fields(cls) if f.init and f.name not in (*data, *meta)]
    trees = import_module("jax").tree_util
    _register(cls, lambda: trees.register_dataclass(cls, data, meta, others))


def register_pytree(cls: Any, flatten: Any, unflatten: Any) -> None:
    trees = import_module("jax").tree_util
    # JAX keeps no record of the function that gives the keys, except inside the one made from it.
    made_from = inspect.getclosurevars(flatten).nonlocals if inspect.isfunction(flatten) else {}
    with_keys = made_from.get("flatten_with_keys") or getattr(cls, "tree_flatten_with_keys", None)
    _register(cls, lambda: trees.register_pytree_node(cls, flatten, unflatten, with_keys))


def _register(cls: type, register: Callable[[], object]) -> None:
    if cls not in import_module("jax._src.tree_util")._registry:  # or a base class has seen to it
        register()


def view_of(
    whole: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writable: bool = True
) -> Any:
    view = import_module("numpy").ndarray(shape, dtype, whole, offset, strides)
    view.flags.writeable &= is_writable
    return view


def storage_of(whole: Any, offset: int, size: int) -> Any:
    memory = view_of(whole, size, "u1", offset, None)
    return import_module("torch").from_numpy(memory).untyped_storage()


def view_on_card(whole: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return import_module("cupy").ndarray(shape, dtype, whole.data + offset, strides)


def storage_on_card(whole: Any, offset: int, size: int) -> Any:
    return import_module("torch").from_dlpack(whole[offset : offset + size]).untyped_storage()


def on_jax_cpu(array: Any, number: int) -> Any:
    jax = import_module("jax")
    return jax.device_put(array, jax.devices("cpu")[number])


def refuse_gradient(gradient: object) -> None:
    raise RuntimeError(
        "A gradient has reached a tensor that was computed from weights before the launch, and a copy "
        "does not lead back to those. Compute it in the job, or put %%gpu_setup at the top of its "
        "cell. If it is meant as data, .detach() it."
    )


vars(refuse_gradient)["__torch_unserializable__"] = True  # or `torch.save` would warn of it


def set_gradient(tensor: Any, state: tuple[Any, list[Any]]) -> None:
    tensor.grad, hooks = state
    for each in hooks:  # a table with its name, or in stored sweeps one hook
        setattr(tensor, *each) if type(each) is tuple else tensor.register_hook(each)


def load_keras(custom_objects: dict[str, Any], load: Any, arguments: Any) -> Any:
    keras = import_module("keras")
    where = contextlib.nullcontext() if loading.is_in_job() else on_host.keras_weights(keras)
    with keras.saving.custom_object_scope(custom_objects), where:
        return load(*arguments)
