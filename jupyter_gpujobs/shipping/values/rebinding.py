"""Letting a returned object's methods read the globals that they read in its job.

A model whose `forward` reads a swept `temperature` would otherwise predict with the notebook's. Such
an object gets a subclass that has the job's methods, and that pickles as the notebook's class.
"""

import copyreg
import enum
import functools
import inspect
import operator
import re
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, cast

from ...analysis.observing.walking import digest
from ...analysis.reading.bytecode import code_info, global_names
from ...analysis.snapshots import MISSING, variables
from .. import libraries
from ..definitions import loading
from .rebuilding import register_pytree

_ALREADY_RUN = ("__init__", "__post_init__", "__new__", "__init_subclass__")
_DEVICE = re.compile(r"(cuda|mps|xpu)(:\d+)?")
Attributes = dict[str, Any]


def rebind(
    unpickler: Any, copies: dict[type, Attributes], in_job: Attributes, changed: list[str] | None
) -> list[str]:
    """Give the loaded objects the job's `copies` of their classes' attributes, where that matters.

    `in_job` are the globals of those, and `changed` the ones that the job had for itself, if it said.
    Returns a warning for each class where it cannot be done.
    """
    here = loading.main_namespace()
    own = {*in_job, *(cls.__qualname__ for cls in copies)} if changed is None else set(changed)
    if not (subclasses := _Subclasses(copies, in_job, own)).differing:
        return []
    for name, value in list(in_job.items()):
        if _is_a_device(value) and name in here:  # the result has left the job's
            in_job[name] = here[name]
        elif isinstance(value, type) and subclasses.is_needed(value) and not _names_itself(value):
            in_job[name] = subclasses.of(value)
    notebooks, left = {*map(id, here.values())}, dict[type, None]()
    for each in unpickler.memo.copy().values():
        if subclasses.is_needed(cls := type(each)):
            if isinstance(each, enum.Enum) or id(each) in notebooks:
                left[cls] = None
            else:
                object.__setattr__(each, "__class__", subclasses.of(cls))
    return [
        f"The methods of {cls.__qualname__} read values that were others in the job. The notebook "
        "has this very object, so they get its values. Set those before you call them."
        for cls in left
    ]


class _Subclasses:
    def __init__(self, copies: dict[type, Attributes], in_job: Attributes, own: set[str]) -> None:
        self._copies, self._made, here = copies, dict[type, type](), loading.main_namespace()
        functions = (f for each in copies.values() for f in _reached(each, in_job))
        named = {name for each in functions for name in code_info(each.__code__).names}
        self.differing = {
            cls
            for cls, copy in copies.items()
            if cls.__qualname__ in own
            for name in named & copy.keys()
            if _is_data(name, copy[name]) and _differ(copy[name], getattr(cls, name, MISSING))
        }

        def differs(name: str) -> bool:
            value = in_job[name]
            if self.is_needed(value if isinstance(value, type) else type(value)):
                return True
            return (
                name in own and not _is_a_device(value) and _differ(value, here.get(name, MISSING))
            )

        read = {cls: globals_read(copy, in_job) for cls, copy in copies.items()}
        while new := {c for c in read.keys() - self.differing if any(map(differs, read[c]))}:
            self.differing |= new

    def is_needed(self, cls: type) -> bool:
        return not self.differing.isdisjoint(cls.__mro__)

    def of(self, cls: type) -> type:
        if not self.is_needed(cls) or issubclass(cls, enum.Enum):
            return cls
        if cls not in self._made:
            # After the class itself come its bases' subclasses, so that `super()` leads to those.
            bases = (cls, *(self.of(base) for base in cls.__bases__ if self.is_needed(base)))
            own = self._copies.get(cls, {}).items()
            body = {k: v for k, v in own if _is_method(v) or _is_data(k, v)} | {"__slots__": ()}
            body |= {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
            made = loading.without_hooks_of(cls, _metaclass(cast(Any, type(cls))), bases, body)
            self._made[cls] = _registered(made, cls)
        return self._made[cls]


def _registered(subclass: type, cls: type) -> type:
    """Register it as JAX has the class, so that tracing an object does not lose the subclass."""
    for register, *arguments in libraries.registrations_of(cls):
        if register is register_pytree:
            arguments[1] = functools.partial(_built_as, subclass, arguments[1])
        register(subclass, *arguments)
    return subclass


def _built_as(subclass: type, build: Callable[..., Any], *arguments: Any) -> Any:
    object.__setattr__(built := build(*arguments), "__class__", subclass)
    return built


@functools.cache
def _metaclass(meta: Any) -> Any:
    """One whose classes pickle as their first bases, so that `torch.save` can store their objects."""
    made = type(meta)(meta.__name__, (meta,), {})
    copyreg.pickle(made, lambda cls: (operator.getitem, (cls.__bases__[:1], 0)))
    return made


def globals_read(attributes: Mapping[str, Any], scope: Attributes) -> set[str]:
    """The globals that a class's methods read, also through the notebook's other functions."""
    return scope.keys() & {name for f in _reached(attributes, scope) for name in global_names(f)}


def _reached(attributes: Mapping[str, Any], scope: Attributes) -> set[FunctionType]:
    pending: list[Any] = [value for name, value in attributes.items() if name not in _ALREADY_RUN]
    found = set[FunctionType]()
    for each in filter(_is_method, pending):
        function = inspect.unwrap(getattr(each, "fget", None) or getattr(each, "func", each))
        if (
            type(function) is FunctionType
            and function.__globals__ is scope
            and function not in found
        ):
            found.add(function)
            pending += [scope[name] for name in global_names(function) if name in scope]
    return found


def _is_method(value: object) -> bool:
    kinds = FunctionType, classmethod, staticmethod, property, functools.cached_property
    return isinstance(value, kinds) or "__wrapped__" in variables(value)


def _names_itself(cls: type) -> bool:
    """As in `super(Net, self)`, which in a subclass would lead to the same method again."""
    functions = filter(None, (getattr(each, "__code__", None) for each in vars(cls).values()))
    return any({"super", cls.__name__} <= code_info(each).names for each in functions)


def _is_data(name: str, value: object) -> bool:
    return not (name.startswith("_") or hasattr(type(value), "__get__"))


def _is_a_device(value: object) -> bool:
    return type(value).__name__ in ("str", "device") and bool(_DEVICE.fullmatch(str(value)))


def _differ(one: Any, other: Any) -> bool:
    """Whether the job's value is another than the notebook's."""
    if type(one) is FunctionType and type(other) is FunctionType:  # a copy has another code object
        one, other = ((f.__qualname__, f.__defaults__, f.__closure__) for f in (one, other))
    return one is not other and (not (found := digest(one)) or found != digest(other))
