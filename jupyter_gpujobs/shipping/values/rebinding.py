"""Letting a returned object's methods read the globals that they read in its job.

A model whose `forward` reads a swept `temperature` would otherwise predict with the notebook's. Such
an object gets a subclass that has the job's methods, and that pickles as the notebook's class.
"""

import contextlib
import copyreg
import enum
import functools
import inspect
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from types import FunctionType
from typing import Any

from ...analysis.observing.digests import digest
from ...analysis.reading.bytecode import code_info, global_names
from ...analysis.snapshots import MISSING, variables
from .. import libraries
from ..definitions import loading

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__init_subclass__")
_DEVICE = re.compile(r"(cuda|mps|xpu)(:\d+)?")
_METHODS = (
    *(FunctionType, classmethod, staticmethod, property),
    *(functools.cached_property, functools.singledispatchmethod),
)
_is_keras = libraries.is_one_of(["keras.src.saving.keras_saveable.KerasSaveable"])
Attributes = dict[str, Any]


def rebind(
    unpickler: Any, copies: dict[type, Attributes], scope: Attributes, changed: list[str] | None
) -> list[str]:
    """Give the loaded objects the job's `copies` of their classes' attributes, where that matters.

    `scope` has the globals of those, and `changed` the ones that the job had for itself, if it said.
    Where a subclass would not do, nothing is changed, and a warning is returned.
    """
    here = loading.main_namespace()
    own = {*scope, *(cls.__qualname__ for cls in copies)} if changed is None else set(changed)
    loaded = unpickler.memo.copy().values() if copies and own else ()
    held = {base for cls in set(map(type, loaded)) for base in cls.__mro__}
    if not (classes := _Classes(copies, scope, own, held)).causes:
        return []
    objects = [each for each in loaded if classes.differs(type(each))]
    if not classes.can_bind(objects):
        return [
            f"The methods of {cls.__qualname__} read {', '.join(sorted(names))}. In this result they "
            "get the notebook's value, which is not the one that the job had. Keep such a value on "
            "self, or set it in the notebook before you call them."
            for cls, names in classes.causes.items()
            if reached(copies[cls], scope, with_constructors=True)
        ]
    for name, value in list(scope.items()):
        if isinstance(value, type) and not reached(copies.get(value, {}), scope):
            scope[name] = classes.subclass(value)
        elif name in here and (_is_a_device(value) or not (name in own or callable(value))):
            scope[name] = here[name]
    for each in objects:
        object.__setattr__(each, "__class__", classes.subclass(type(each)))
    return []


class _Classes:
    """The notebook's classes in one result. It has objects of those that are `held`."""

    def __init__(
        self, copies: dict[type, Attributes], scope: Attributes, own: set[str], held: set[type]
    ) -> None:
        self._held = held
        self._copies, self._scope, self._made = copies, scope, dict[type, type]()
        self._functions = {f for copy in copies.values() for f in reached(copy, scope)}
        named = {name for each in self._functions for name in code_info(each.__code__).names}
        # A method may make an object of a class that it names, or that came by itself.
        read = {
            c: globals_read(copies[c], scope, c.__name__ in named or c not in held) for c in copies
        }
        here = loading.main_namespace()
        other = {
            name
            for name in own & set().union(*read.values())
            if not _is_a_device(scope[name]) and _differ(scope[name], here.get(name, MISSING))
        }
        found = {cls: read[cls] & other for cls in copies}
        for cls in (each for each in copies if each.__qualname__ in own):
            found[cls] |= _other_attributes(cls, copies[cls], named)
        self.causes = {cls: names for cls, names in found.items() if names}
        while new := {
            cls: found[cls] | names
            for cls in copies
            if (names := {name for name in read[cls] if self._leads_to_one(scope[name])})
            if not names <= self.causes.get(cls, set())
        }:
            self.causes |= new

    def _leads_to_one(self, value: object) -> bool:
        return self.differs(value if isinstance(value, type) else type(value))

    def differs(self, cls: type) -> bool:
        return not self.causes.keys().isdisjoint(cls.__mro__)

    def can_bind(self, objects: Collection[Any]) -> bool:
        """Whether giving those objects subclasses reaches all the methods, and breaks nothing."""
        notebooks = set(map(id, loading.main_namespace().values()))
        if any(id(each) in notebooks or _goes_by_exact_class(each) for each in objects):
            return False
        with_code = {c for c in self.causes if reached(self._copies[c], self._scope, True)}
        named = (
            self._scope.get(name)
            for each in self._functions
            for name in global_names(each)
            if not {"super", name} <= code_info(each.__code__).names or not _is_within(each, name)
        )
        return with_code <= self._held and not any(
            isinstance(each, type) and with_code.intersection(each.__mro__) for each in named
        )

    def subclass(self, cls: type) -> type:
        if self.differs(cls) and cls not in self._made:
            # After the class itself come its bases' subclasses, so that `super()` leads to those.
            bases = (cls, *(self.subclass(base) for base in cls.__bases__ if self.differs(base)))
            causes = self.causes.get(cls, set())
            body = {  # the rest stay the notebook's, and so follow its later edits
                name: value
                for name, value in self._copies.get(cls, {}).items()
                if name in causes or causes & globals_read({name: value}, self._scope, False)
            }
            body |= {
                "__module__": cls.__module__,
                "__qualname__": cls.__qualname__,
                "__slots__": (),
            }
            self._made[cls] = _metaclass(type(cls))(cls.__name__, bases, body)
        return self._made.get(cls, cls)


class _StandIn(type):
    """Its classes pickle as their first bases, so that `torch.save` can store their objects."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: Attributes) -> type:
        copyreg.pickle(cls, lambda each: (operator.getitem, (each.__bases__[:1], 0)))
        with loading.without_subclass_hooks(bases[0]):
            return type.__new__(cls, name, bases, body)

    def __init__(cls, *arguments: object) -> None:
        """Keep the notebook's metaclass from hearing of it."""

    def __instancecheck__(cls, obj: object) -> bool:
        return isinstance(obj, cls.__bases__[0])

    def __subclasscheck__(cls, other: type) -> bool:
        return cls in other.__mro__  # an abstract class asks all its subclasses


@functools.cache
def _metaclass(meta: Any) -> Any:
    return _StandIn if meta is type else type(meta)(meta.__name__, (_StandIn, meta), {})


def _goes_by_exact_class(obj: object) -> bool:
    """As the equality of dataclasses does, and the registries of JAX and Keras."""
    cls = type(obj)
    is_registered = libraries.registrations_of(cls) or _is_keras(obj)
    return bool(cls.__eq__ is not object.__eq__ or is_registered or isinstance(obj, enum.Enum))


def _is_within(function: FunctionType, class_name: str) -> bool:
    return class_name in function.__qualname__.split(".")[:-1]


def globals_read(
    attributes: Mapping[str, Any], scope: Attributes, with_constructors: bool
) -> set[str]:
    """The globals that a class's methods read, and if asked for, those that its constructors do."""
    return scope.keys() & {
        n for f in reached(attributes, scope, with_constructors) for n in global_names(f)
    }


def reached(
    attributes: Mapping[str, Any],
    scope: Attributes,
    with_constructors: bool = False,
    names: Callable[[FunctionType], Iterable[str]] = global_names,
) -> set[FunctionType]:
    """A class's methods, and the other functions of the notebook that they may call."""
    pending = [
        value
        for name, value in attributes.items()
        if with_constructors or name not in _CONSTRUCTORS
    ]
    found = set[FunctionType]()
    for each in filter(_is_method, pending):
        function = inspect.unwrap(getattr(each, "fget", None) or getattr(each, "func", each))
        is_own = type(function) is FunctionType and function.__globals__ is scope
        if is_own and function not in found:
            found.add(function)
            pending += [scope[name] for name in names(function) if name in scope]
            pending += _enclosed(function)
    return found


def _enclosed(function: FunctionType) -> list[object]:
    found = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            found.append(cell.cell_contents)
    return found


def _is_method(value: object) -> bool:
    return issubclass(type(value), _METHODS) or "__wrapped__" in variables(value)


def _is_data(name: str, value: object) -> bool:
    return not (name.startswith(("__", "_abc_")) or hasattr(type(value), "__get__"))


def _other_attributes(cls: type, copy: Attributes, named: Iterable[str]) -> set[str]:
    """The data of those names, and the methods' defaults, that the job's copy has otherwise."""
    data = (name for name in copy.keys() & named if _is_data(name, copy[name]))
    methods = (k for k, v in copy.items() if type(v) is FunctionType and k not in _CONSTRUCTORS)
    return {name for name in (*data, *methods) if _differ(copy[name], vars(cls).get(name, MISSING))}


def _is_a_device(value: object) -> bool:
    """A result has left the job's device, so that name stays the notebook's."""
    return type(value).__name__ in ("str", "device") and bool(_DEVICE.fullmatch(str(value)))


def _differ(one: Any, other: Any) -> bool:
    """Whether the job's value is another than the notebook's."""
    if type(one) is FunctionType and type(other) is FunctionType:  # a copy has another code object
        one, other = (
            (
                f.__qualname__,
                f.__defaults__,
                f.__kwdefaults__,
                [c for c in _enclosed(f) if not callable(c)],
            )
            for f in (one, other)
        )
    return one is not other and (not (found := digest(one)) or found != digest(other))
