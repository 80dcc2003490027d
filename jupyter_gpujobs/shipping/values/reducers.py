"""Objects that cloudpickle refuses, or copies when it should not.

Types are recognised by name, so that looking never imports a library. Stored results name the
public functions here: keep them.
"""

import builtins
import functools
import os
import sys
import weakref
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ...analysis import generators
from ...analysis.modules.loggers import is_listener
from ...analysis.modules.places import Weakly
from ...analysis.reading import annotations
from ...analysis.snapshots import variables
from .. import libraries, shell
from ..definitions.loading import is_named_by_its_module
from ..libraries import torch
from ..libraries.library import Reduced, Reducers


def reduce(obj: Any, returning: bool) -> Reduced:
    cls = type(obj)
    if cls is FunctionType:
        return _function(obj)
    if cls is BuiltinFunctionType and type(obj.__self__).__module__ == "pybind11_builtins":
        return _extension_function(obj)
    if cls is MethodType:
        is_shell = obj.__name__ == "get_ipython" and _is_shell(obj.__self__)
        return (getattr, (shell, "get_ipython")) if is_shell else None
    if _is_generator(obj) and (home := generators.home(obj)):
        return getattr, home  # `from random import random` is bound to one
    return _returning(obj) if returning else _outgoing(obj)


def process_ids_beside_generators(obj: Any) -> list[str]:
    """The attributes by which an object would take a job for a loader's worker, and seed itself anew."""
    own = variables(obj)
    names = [k for k, v in own.items() if type(v) is int and "pid" in str(k) and v == os.getpid()]
    return names if names and any(map(_is_generator, own.values())) else []


def type_name(cls: type) -> str:
    module = cls.__module__
    return f"{module}.{cls.__qualname__}".removeprefix("builtins.").removeprefix("__main__.")


def module_name(module: ModuleType) -> str | None:
    """The name to import it by. `torch.backends.cudnn` and others are instances of subclasses."""
    if type(module) is ModuleType:
        by_value = sys.modules["cloudpickle"].list_registry_pickle_by_value()
        name = module.__name__
        importable = getattr(module, "__spec__", None) or "." in name or name == "__main__"
        is_registered = sys.modules.get(name) is module
        return name if importable and is_registered and name not in by_value else None
    return next((name for name, other in list(sys.modules.items()) if other is module), None)


def _function(function: Any) -> Reduced:
    code, attributes = function.__code__, vars(function)
    if code.co_name == "_modified_open":  # a notebook's `open`, which would import IPython
        return getattr, (builtins, "open")
    if not attributes or is_named_by_its_module(function):
        return None
    if "registry" in attributes and code.co_filename == functools.__file__:
        return _single_dispatch(function)
    if function.__globals__.get("__name__") == "torch._dynamo.eval_frame":
        is_compiled = "_torchdynamo_orig_callable" in attributes
        return torch.compiled_function(function) if is_compiled else None
    return None


def _extension_function(function: Any) -> Reduced:
    """Pickle a pybind11 function by name. Its own pickle holds a record that cannot be pickled."""
    module, name = sys.modules.get(function.__module__), function.__name__
    return (getattr, (module, name)) if getattr(module, name, None) is function else None


def _cached_function(wrapper: Any) -> Reduced:
    if is_named_by_its_module(wrapper):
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


def _stream(stream: Any) -> Reduced:
    return getattr, (sys, "stderr" if stream.name == "stderr" else "stdout")


def _logger(logger: Any) -> Reduced:
    """Pickle a logger with the level and format that a cell gave it, which its name would lose."""
    logging = sys.modules["logging"]
    if logger is logging.root or logging.getLogger(logger.name) is not logger:
        return None
    plain = (each for each in logger.handlers if not is_listener(each))  # the rest travel whole
    writers = [each for each in plain if isinstance(each, logging.StreamHandler)]
    formatters = [w.formatter if type(w.formatter) is logging.Formatter else None for w in writers]
    return configured_logger, (logger.name, logger.level, logger.propagate, formatters[:1])


def configured_logger(name: str, level: int, propagate: bool, formatters: list[Any]) -> Any:
    logging = import_module("logging")
    logger = logging.getLogger(name)
    if not logger.handlers:  # or its own module has seen to it
        logger.setLevel(level)
        logger.propagate = propagate
        for formatter in formatters:
            logger.addHandler(handler := logging.StreamHandler())
            handler.setFormatter(formatter)
    return logger


weak_members: list[object] = []  # until the job ends


def kept(member: object) -> object:
    """Keep a weak container's member alive, as whatever does so in the kernel may not have come."""
    weak_members.append(member)
    return member


def add_kept(container: Any, members: list[object]) -> None:
    container.update(map(kept, members))


def _weak_set(members: Any) -> Reduced:
    is_plain = type(members) is weakref.WeakSet
    return (weakref.WeakSet, (), list(members), None, None, add_kept) if is_plain else None


_WEAK: Reducers = {
    f"{Weakly.__module__}.Weakly": lambda reference: (kept, (reference(),)),
    "_weakrefset.WeakSet": _weak_set,
}
_SHELL: Reducers = {
    "IPython.core.interactiveshell.InteractiveShell": lambda _: (shell.get_ipython, ())
}
GENERATORS = (
    *("random.Random", "torch._C.Generator"),
    *("numpy.random._generator.Generator", "numpy.random.mtrand.RandomState"),
)
_STANDARD: Reducers = {
    "annotationlib.ForwardRef": annotations.reduce_forward_reference,
    "functools._lru_cache_wrapper": _cached_function,
    "functools.cached_property": lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
    "os._Environ": lambda environ: (getattr, (sys.modules["os"], "environ")),
    "ipykernel.iostream.OutStream": _stream,
    "IPython.core.autocall.ExitAutocall": lambda _: (getattr, (sys, "exit")),
}
_KNOWN = libraries.ALL.values()
_EITHER_WAY = [_SHELL, _STANDARD, *(library.reducers for library in _KNOWN)]
_outgoing = libraries.table(
    [*_EITHER_WAY, _WEAK, {"logging.Logger": _logger}, *(k.outgoing for k in _KNOWN)]
)
_returning = libraries.table([*_EITHER_WAY, *(library.returning for library in _KNOWN)])
_is_shell, _is_generator = libraries.is_one_of(_SHELL), libraries.is_one_of(GENERATORS)
has_reducer = libraries.is_one_of(GENERATORS, *_EITHER_WAY, *(k.outgoing for k in _KNOWN))
