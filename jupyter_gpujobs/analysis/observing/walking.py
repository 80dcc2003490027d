"""What each kind of object holds, for a snapshot. Nothing here reads a device's memory."""

import collections
import contextlib
import contextvars
import dis
import enum
import functools
import gc
import itertools
import sys
import threading
import types
import weakref
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from xxhash import xxh3_64_intdigest

from .. import generators
from ..snapshots import ATOMS, Has, Package, variables
from . import attributes, memory, serials
from .passes import LARGE, WORTH, Pass

# Their objects serve the kernel, or cannot change.
_LEFT_ALONE = {
    *("IPython", "ipykernel", "jupyter_gpujobs", "zmq", "comm", "traitlets", "asyncio", "logging"),
    *("threading", "_thread", "typing", "_abc", "pyarrow", "tqdm"),
}
_WRAPPERS = (
    *(types.MethodType, types.CellType, types.MappingProxyType, property, staticmethod),
    *(classmethod, functools.partial, *map(type, ({}.keys(), {}.values(), {}.items()))),
)
_NO_STATE = (
    *(weakref.ref, *weakref.ProxyTypes, types.CodeType, types.FrameType, types.TracebackType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_MAPPINGS = (collections.OrderedDict, dict)


class Walk(Pass):
    def _readers(self) -> Callable[[Any], Callable[[Any, Any], None]]:
        return _way_into

    def sequence(self, obj: Any) -> None:
        base: Any = next(each for each in _SEQUENCES if issubclass(type(obj), each))
        if not self._meets_bulk(obj, size := base.__len__(obj)):
            self._items(size, base.__iter__(obj))
            if base not in (tuple, frozenset):
                self._part(obj)
            if type(obj) is not base:
                self._pending += [type(obj), *self._state_of(obj).values()]

    def mapping(self, obj: Any) -> None:
        size = dict.__len__(obj)
        if not size and type(obj) in _MAPPINGS:  # a layer has a dozen of these
            self.found.parts.update(() if self._is_temporary else [id(obj)])
        elif not self._meets_bulk(obj, size):
            base: Any = next(each for each in _MAPPINGS if issubclass(type(obj), each))
            self._items(size, itertools.chain(base.keys(obj), base.values(obj)))
            self._part(obj)
            if type(obj) is not base:
                self._pending += [type(obj), *self._state_of(obj).values()]

    def _state_of(self, obj: object) -> dict[str, Any]:
        cls: Any = type(obj)
        package = (layout := attributes.layout(cls)).package
        if package not in self._is_users:
            self._is_users[package] = self._known.is_local(package)
        return attributes.of_object(obj, layout, self._is_users[package])

    def instance(self, obj: Any) -> None:
        cls: Any = type(obj)
        state = self._state_of(obj)
        self._part(obj)
        if state and not self._is_temporary:
            self.found.parts.add(id(variables(obj) or obj))  # which `vars` may have given away
        self.found.has |= attributes.layout(cls).has
        self._marks.append(hash(tuple(state)))
        self._pending += [type(obj), *state.values()]

    def recurrent(self, obj: Any) -> None:
        self.instance(obj)
        own = variables(obj)
        if own.get("dropout") and own.get("num_layers", 1) > 1:
            self.found.has |= Has.CUDNN_DROPOUT * any(each.is_cuda for each in obj.parameters())

    def weak(self, obj: Any) -> None:
        """A weak container, whose members can be changed through it."""
        self.instance(obj)
        self._pending += obj.values() if isinstance(obj, weakref.WeakValueDictionary) else obj

    def package(self, obj: Package) -> None:
        self._part(obj)
        self._pending += obj.contents()

    def wrapper(self, obj: Any) -> None:
        self._pending += gc.get_referents(obj)

    def wrapped(self, obj: Any) -> None:
        """A cached or compiled function, whose cache is no part of its value."""
        self._pending.append(variables(obj).get("__wrapped__"))

    def cached(self, obj: Any) -> None:
        """Filling the cache is no change, but its callers share what it keeps."""
        self.wrapped(obj)
        for kept in attributes.of_cache(obj):
            inner = kept if type(kept) is tuple else [kept]
            self.found.parts.update(id(each) for each in inner if type(each) not in ATOMS)

    def built_in(self, obj: Any) -> None:
        self._marks.append(hash(obj.__name__))
        self._pending += [] if isinstance(obj.__self__, types.ModuleType) else [obj.__self__]

    def function(self, obj: types.FunctionType) -> None:
        if obj.__globals__ is self._known.namespace:
            self.found.code.add(obj.__code__)
            self.found.definitions.add(id(obj))
            self._marks.append(_digest_of_code(obj.__code__))
            self.found.has |= Has.CHANGED_BY_USE * bool(
                obj.__closure__ and _has_nonlocal(obj.__code__)
            )
        else:
            self._marks.append(id(obj.__code__))
        if obj.__globals__ is self._known.namespace or self._is_local(
            obj.__globals__.get("__name__")
        ):
            self._pending += [obj.__defaults__, *(obj.__kwdefaults__ or {}).values()]
            self._pending += vars(obj).values()
        self._pending += obj.__closure__ or ()

    def definition(self, cls: type) -> None:
        self._marks.append(id(cls))
        module = variables(cls).get("__module__")
        if module == "__main__" or self._is_local(module):
            self.found.definitions.add(id(cls))
            own = attributes.of_class(cls)
            self._marks.append(hash(tuple(own)))
            self._pending += [*own.values(), *cls.__bases__]

    def module(self, obj: types.ModuleType) -> None:
        self._marks.append(id(obj))
        self._is_local(variables(obj).get("__name__"))

    def _is_local(self, module: object) -> bool:
        if is_local := self._known.is_local(package := str(module).partition(".")[0]):
            self.found.packages.add(package)
        return is_local

    def value(self, obj: Any) -> None:
        self._marks.append(found := hash(obj) if obj == obj else 0)  # each NaN has its own hash
        if found == -2:  # which -1 has too
            self._marks.append(bool(obj == -2))

    def constant(self, obj: Any) -> None:
        self._unread(obj)

    def hidden(self, obj: Any) -> None:
        self._part(obj)
        self._unread(obj)
        if type(obj) is types.GeneratorType and (frame := obj.gi_frame):
            # How far it has got, and what it holds. `f_locals` would keep a copy of that alive.
            scopes = id(frame.f_globals), id(frame.f_builtins)
            held = (each for each in gc.get_referents(obj, frame) if id(each) not in scopes)
            own = (each for each in held if type(each) in ATOMS or not self._is_copy)
            self._pending += [frame.f_lasti, *own]
        self.found.has |= Has.HIDDEN | Has.OBJECT | Has.ITERATOR * hasattr(type(obj), "__next__")

    def per_thread(self, obj: Any) -> None:
        """A `threading.local` or a `ContextVar`, as this thread sees it."""
        self.hidden(obj)
        is_local = isinstance(obj, threading.local)
        self._pending += attributes.of_thread(obj).values() if is_local else [obj.get(None)]

    def threaded(self, obj: Any) -> None:
        self.hidden(obj)
        self.found.has |= Has.THREAD

    def on_device(self, obj: Any) -> None:
        self._part(obj)
        self._unread(obj)
        self.found.has |= Has.DEVICE | Has.UNCOUNTED
        if span := memory.on_device(obj):
            self.found.spans.append(span)
            self.found.borrowed.append(span)

    def cuda_graph(self, obj: Any) -> None:
        """Once captured, it reads and writes tensors that it does not hold."""
        self.hidden(obj)
        with contextlib.suppress(RuntimeError):  # it is not captured yet
            self._marks.append(obj.pool())
            self.found.has |= Has.UNLISTED

    def generator(self, obj: Any) -> None:
        if generators.home(obj) or type(obj).__name__ == "SystemRandom":
            return
        self.generators.append(obj)
        self.found.has |= Has.GENERATOR | Has.CHANGED_BY_USE
        self._part(obj)
        self._marks.append(xxh3_64_intdigest(generators.own_state(obj)))

    def jax_array(self, obj: Any) -> None:
        self._part(obj)
        self._unread(obj)
        self.found.has |= Has.GENERATOR * generators.is_jax_key(obj)

    def reduced(self, obj: Any, copies: bool = True) -> None:
        """An object whose state is in C, and shows only in its pickle."""
        variables(obj)  # some make their `__dict__` when it is first asked for, which is no change
        try:
            parts = obj.__reduce_ex__(5)
        except Exception:
            return self.hidden(obj)
        if isinstance(parts, str):
            return self.constant(obj)
        self._part(obj)
        self.found.has |= Has.OBJECT * copies
        was, self._is_copy = self._is_copy, copies
        self._temporarily([*parts[1:3], *(list(more or ()) for more in parts[3:5])])
        self._is_copy = was

    def table(self, obj: Any) -> None:
        """One of pandas's objects, which fill caches whenever they are read."""
        if (column := variables(obj).get("_pa_array")) is not None:
            return self._arrow(column)
        if (manager := variables(obj).get("_mgr")) is None:
            return self.reduced(obj, copies=False)
        self._part(obj)
        blocks = [(each.values, each.mgr_locs.as_array.tobytes()) for each in manager.blocks]
        has = self.found.has
        self._temporarily([*manager.axes, *blocks, obj.attrs, variables(obj).get("_name")])
        self.found.has = has

    def _arrow(self, column: Any) -> None:
        """Arrow's data is replaced and never changed, so a large column need not be read."""
        self._marks.append(hash(column.type))
        if column.get_total_buffer_size() >= LARGE and not self._is_copy:
            self._marks += [id(column), serials.of(column)]
            return
        for chunk in column.chunks:
            buffers = [each for each in chunk.buffers() if each is not None]
            self._marks += [chunk.offset, len(chunk), *map(xxh3_64_intdigest, buffers)]

    def array(self, obj: Any) -> None:
        numpy, whole = sys.modules["numpy"], obj
        self._part(obj)
        self._marks += [obj.shape, hash(obj.dtype)]
        # `as_strided` puts an object of its own between a view and its base.
        while isinstance(base := variables(whole.base).get("base", whole.base), numpy.ndarray):
            whole = base
        if isinstance(whole, numpy.memmap):  # which is a data file, and too slow to read
            self.found.has |= Has.DEVICE * whole.flags.writeable
            return
        if type(obj) is not numpy.ndarray:
            self._pending += self._state_of(obj).values()
        if whole.flags.forc and not whole.dtype.hasobject:
            start = whole.__array_interface__["data"][0]
            if whole is not obj:
                self._marks += [obj.__array_interface__["data"][0] - start, obj.strides]
            return self._buffer((start, start + whole.nbytes), whole.base is not None)
        self._part(whole)
        if not self._meets_bulk(whole, whole.size):
            plain = numpy.asarray(whole)
            items = plain.flat if plain.dtype == object else plain.astype(object).flat
            self._items(whole.size, items)

    def tensor(self, obj: Any) -> None:
        self._part(obj)
        is_weight = obj.requires_grad and obj.is_leaf
        self.found.has |= Has.LEARNER * is_weight
        self._marks += [obj.requires_grad, len(obj._backward_hooks or ())]
        self._pending += [obj.grad] if is_weight else []
        try:
            version = 0 if obj.is_inference() else obj._version
            self._marks += [version, tuple(obj.shape), id(obj.dtype)]
            self._marks += [obj.storage_offset(), obj.stride()]
            start, size = (storage := obj.untyped_storage()).data_ptr(), storage.nbytes()
        except (RuntimeError, ValueError):  # it is sparse, lazy, or a wrapper of others
            self.found.has |= Has.DEVICE
            return
        if obj.is_cpu:
            return self._buffer((start, start + size), not storage.resizable())
        # Not the tensor, which PyTorch would refuse to swap. Older releases wrap a storage anew.
        if storage is obj.untyped_storage():
            self._unread(storage)
        self._marks.append(start)
        self.found.parts.add(start)
        self.found.spans.append((start, start + size))
        self.found.has |= Has.DEVICE

    def byte_array(self, obj: Any) -> None:
        self._part(obj)
        view = memoryview(obj)
        self.found.work += view.nbytes // WORTH
        self._marks.append(xxh3_64_intdigest(view if view.c_contiguous else view.tobytes()))


@functools.lru_cache(maxsize=4096)
def _digest_of_code(code: types.CodeType) -> int:
    """The same for a function that has only moved within its cell."""
    constants = [
        _digest_of_code(c) if type(c) is types.CodeType else repr(c) for c in code.co_consts
    ]
    return hash((code.co_code, code.co_names, code.co_varnames, code.co_argcount, *constants))


@functools.lru_cache(maxsize=4096)
def _has_nonlocal(code: types.CodeType) -> bool:
    stored = (each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF")
    return not set(code.co_freevars).isdisjoint(stored)


_BY_NAME = {
    "numpy.ndarray": Walk.array,
    "torch.Tensor": Walk.tensor,
    "_random.Random": Walk.generator,
    "torch._C.Generator": Walk.generator,
    "torch.nn.modules.rnn.RNNBase": Walk.recurrent,
    "torch.cuda.graphs.CUDAGraph": Walk.cuda_graph,
    "numpy.random._generator.Generator": Walk.generator,
    "numpy.random.mtrand.RandomState": Walk.generator,
    "cupy.random._generator.RandomState": Walk.hidden,
    "cupy.random._generator_api.Generator": Walk.hidden,
    "numba.cuda.cudadrv.devicearray.DeviceNDArrayBase": Walk.on_device,
    "functools._lru_cache_wrapper": Walk.cached,
    "threading.Thread": Walk.threaded,
    "queue.Queue": Walk.threaded,
    "multiprocessing.queues.Queue": Walk.threaded,
    "array.array": Walk.byte_array,
    "pickle.PickleBuffer": Walk.byte_array,
}
_BY_BASE: list[tuple[Any, Callable[[Walk, Any], None]]] = [
    (type, Walk.definition),
    (Package, Walk.package),
    (types.FunctionType, Walk.function),
    (types.BuiltinFunctionType, Walk.built_in),
    (types.ModuleType, Walk.module),
    ((enum.Enum, *_NO_STATE), Walk.constant),
    ((PurePath, str, bytes, int, float), Walk.value),
    (dict, Walk.mapping),
    (_SEQUENCES, Walk.sequence),
    (_WRAPPERS, Walk.wrapper),
    ((bytearray, memoryview), Walk.byte_array),
    (types.SimpleNamespace, Walk.instance),
    ((threading.local, contextvars.ContextVar), Walk.per_thread),
    ((weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary), Walk.weak),
]


@functools.lru_cache(maxsize=4096)
def _way_into(cls: Any) -> Callable[[Walk, Any], None]:
    names = [f"{base.__module__}.{base.__name__}" for base in cls.__mro__]
    library = names[0].partition(".")[0]
    found: list[Callable[[Walk, Any], None]] = [
        _BY_NAME[name] for name in names if name in _BY_NAME
    ]
    found += [way for bases, way in _BY_BASE if issubclass(cls, bases)]
    if found:
        return found[0]
    if library in _LEFT_ALONE:
        return Walk.constant
    if library in ("jax", "jaxlib") and any(name.endswith(".Array") for name in names):
        return Walk.jax_array
    if cls.__name__ == "PjitFunction":
        return Walk.wrapped
    if library == "matplotlib":  # a figure is too large to look at after each stroke
        return Walk.hidden
    if library == "pandas" and hasattr(cls, "ndim"):
        return Walk.table
    in_c = [base for base in cls.__mro__[:-1] if attributes.is_kept_in_c(base)]
    if not in_c:
        return Walk.instance
    if hasattr(cls, "__cuda_array_interface__") or hasattr(cls, "__dlpack_device__"):
        return Walk.on_device
    return Walk.reduced if cls.__hash__ in (None, object.__hash__) else Walk.value


def is_array(cls: type) -> bool:
    return _way_into(cls) in (Walk.array, Walk.tensor, Walk.byte_array, Walk.generator)


def is_generator(cls: type) -> bool:
    """Whether its objects are random generators whose state can be read and set."""
    return _way_into(cls) is Walk.generator


def is_opaque(cls: type) -> bool:
    """Whether its objects have state that is no attribute or item, and that a walk can read."""
    return is_array(cls) or _way_into(cls) in (Walk.reduced, Walk.table)


def is_left_alone(cls: type) -> bool:
    """Whether its objects serve the kernel or a thread."""
    return str(cls.__module__).partition(".")[0] in _LEFT_ALONE or cls.__name__ == "Queue"


def is_resource(cls: type) -> bool:
    """Whether its objects may stand for something of this process's, as a file or a lock does."""
    natives = Walk.reduced, Walk.hidden, Walk.per_thread, Walk.threaded, Walk.on_device
    is_native = _way_into(cls) in (*natives, Walk.cuda_graph)
    return is_native or is_left_alone(cls) or issubclass(cls, (weakref.ref, *weakref.ProxyTypes))
