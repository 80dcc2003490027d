"""cloudpickle, taught that notebook code lives in `__main__` and keeps its source."""

import contextlib
import enum
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from ...analysis.modules.origins import is_users
from ...analysis.reading import annotations
from ...analysis.reading.bytecode import global_names
from .. import libraries
from ..definitions import class_bodies, loading
from ..modules.freezing import is_local
from . import blanks, reducers, whole
from .diagnosis import ShippingError
from .rebuilding import map_again


@dataclass
class Dependencies:
    """The modules, definitions and globals that pickling came across."""

    modules: dict[str, None] = field(default_factory=dict)  # those that unpickling imports
    functions: list[FunctionType] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # the notebook globals that code reads
    maps: dict[str, Any] = field(default_factory=dict)  # the writable memory maps, by file


class Call:
    """Unpickles as the result of calling `function` with the arguments."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    returning = False  # True for results
    completes = True  # the objects whose own pickles leave something out
    scopes: Container[int] = ()  # the ids of dicts that are sent too, as one that `exec` has filled

    def __init__(
        self,
        file: IO[bytes],
        found: Dependencies | None = None,
        leave_out: Callable[[str], bool] = lambda name: False,
        buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None,
    ) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        self.found = found or Dependencies()
        self.last_seen: object = None  # after a failure, the likely cause
        self._leave_out = leave_out
        self._main = loading.main_namespace()
        self._cells: dict[int, CellType] = {}  # by the id of the cell that each stands for
        self._begun: set[int] = set()  # the ids of classes

    def reducer_override(self, obj: Any) -> Any:
        self.last_seen = obj
        if type(obj) is CodeType:  # cloudpickle drops the file name, and so the source
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ModuleType) and (name := reducers.module_name(obj)):
            self.found.modules[name] = None
            return import_module, (name,)
        if type(obj) is ModuleType:  # without arguments that lead back to it, as cloudpickle's do
            own = {name: value for name, value in vars(obj).items() if name != "__builtins__"}
            return ModuleType, (obj.__name__,), own
        reduced = reducers.reduce(obj, self.returning)
        if reduced is not None:
            if reduced[0] is map_again and obj.mode in ("w+", "r+"):
                self.found.maps[str(obj.filename)] = obj
            return reduced
        is_instance = not issubclass(type(obj), type | FunctionType)
        has_no_reducer = is_instance and type(obj) not in self.dispatch_table
        if has_no_reducer and (names := reducers.process_ids_beside_generators(obj)):
            return whole.completed(obj, self.returning, dict.fromkeys(names, Call(os.getpid)))
        if has_no_reducer and (reduced := blanks.reduce(obj, self.returning)):
            return reduced
        try:
            # A patch can take the name of what it wraps, which a job would then find in its place.
            in_disguise = type(obj) is FunctionType and obj.__globals__ is self._main
            in_disguise = in_disguise and obj.__module__ != "__main__"
            reduced = super().reducer_override(annotations.computed(obj) if in_disguise else obj)
        except Exception:
            if not (annotations.ARE_LAZY and isinstance(obj, FunctionType)):
                raise
            reduced = super().reducer_override(annotations.computed(obj))
        if not isinstance(obj, type | FunctionType):
            with contextlib.suppress(Exception):  # a compiled or cached function goes by name too
                if callable(obj) and loading.is_named_by_its_module(obj):
                    self.found.modules[obj.__module__] = None
            is_own = reduced is NotImplemented and type(obj) not in self.dispatch_table
            if is_own and self.completes and whole.has_own_way(type(obj)):
                return whole.completed(obj, self.returning)
            return reduced
        if reduced is NotImplemented:
            self.found.modules[obj.__module__] = None
        elif was_reloaded(obj):
            self.found.modules[obj.__module__] = None
            return getattr, (sys.modules[obj.__module__], obj.__qualname__)
        elif len(reduced) == 6:
            by_value = self._class if isinstance(obj, type) else self._function
            make, arguments, state, _, _, setter = reduced
            return by_value(obj, make, arguments, state, setter)
        elif isinstance(obj, FunctionType) or obj.__module__ == "__main__":
            raise ShippingError(
                f"cloudpickle {cloudpickle.__version__} pickles definitions in a way that this "
                "jupyter_gpujobs does not know. Upgrade jupyter_gpujobs, or install cloudpickle 3.1. "
                "Definitions under %%gpu_setup are not pickled."
            )
        return reduced

    def _own_name(self, obj: Any) -> str | None:
        return obj.__qualname__ if loading.is_named_by_main(obj) else None

    def _left_out(self, function: FunctionType, named: dict[str, object]) -> list[str]:
        return [name for name in named if self._leave_out(name)]

    def _function(self, function: Any, make: Any, arguments: Any, state: Any, setter: Any) -> Any:
        self.found.functions.append(function)
        scope, slots, left_out = function.__globals__, state[1], []
        names = global_names(function)
        slots["__globals__"] = {name: scope[name] for name in names if name in scope}
        module = self._module_of(scope)
        if scope is self._main:
            self.found.names.update(names)
            left_out = self._left_out(function, slots["__globals__"])
            for name in left_out:
                del slots["__globals__"][name]
            arguments = (arguments[0], Call(loading.namespace), *arguments[2:])
        elif module and vars(module) is scope:
            slots["__globals__"] = {}  # a lambda or wrapper from a module uses the real one
            arguments = (arguments[0], Call(vars, module), *arguments[2:])
        elif id(scope) in self.scopes:
            slots["__globals__"], arguments = {}, (arguments[0], scope, *arguments[2:])
        if function.__closure__:  # cloudpickle would give each function its own `nonlocal`s
            cells = tuple(self._cells.setdefault(id(c), CellType()) for c in function.__closure__)
            arguments = (*arguments[:-1], cells)
        state = (setter, state, self._own_name(function), left_out)
        return make, arguments, state, None, None, loading.fill_function

    def _module_of(self, scope: dict[str, Any]) -> ModuleType | None:
        """The module that may have those globals, if a job has it: by an import, or in a variable."""
        module = sys.modules.get(scope.get("__name__", ""))
        if scope is self._main or (module and is_importable(module)):
            return module
        held = (each for each in self._main.values() if type(each) is ModuleType)
        return next((each for each in held if vars(each) is scope and not self.returning), None)

    def _class(self, cls: Any, make: Any, arguments: Any, state: Any, setter: Any) -> Any:
        self.found.classes.append(cls)
        token = loading.class_tokens.setdefault(cls, os.urandom(8).hex())
        loading.known_classes[token] = cls
        name = self._own_name(cls)
        if self.returning and cls not in loading.notebook_classes:
            name = None  # the job defined it; the notebook's namesake is another class
        state[0]["__qualname__"] = cls.__qualname__  # cloudpickle forgets that it is nested
        if "__pydantic_parent_namespace__" in state[0]:  # every local of the defining function
            state[0]["__pydantic_parent_namespace__"] = None
        if annotations.ARE_LAZY:
            state[0].pop("__classdictcell__", None)  # only for computing them
            state[0]["__annotations__"] = annotations.of(cls)
        members, hooking = {}, class_bodies.hooking_packages(cls)
        # A local hook may choose the options of a library's, so they run together or not at all.
        is_done = self._sends_updates_for(cls) and all(map(is_users, hooking))
        if issubclass(cls, enum.Enum):  # what an enum's own __init__ stored
            for member in cls:
                members[member.name] = {k: v for k, v in vars(member).items() if k[-1] != "_"}
            values = {name: member.value for name, member in cls.__members__.items()}
            arguments = (*arguments[:3], values, *arguments[4:])  # with aliases and combined flags
            state = ({k: v for k, v in state[0].items() if k not in values}, *state[1:])
        else:
            make, arguments = self._creation(cls, make, arguments, bool(hooking) and not is_done)
        state = (setter, state, members, *libraries.registrations_of(cls))
        creation = (token, name, make, arguments, *(sorted(hooking) if is_done else ()))
        return loading.make_class, creation, state, None, None, loading.fill_class

    def _sends_updates_for(self, cls: type) -> bool:
        """Whether the receiver also gets what defining the class did to local modules."""
        return not self.returning and cls in loading.without_hooks

    def _creation(self, cls: Any, make: Any, arguments: Any, runs_hooks: bool) -> tuple[Any, Any]:
        """How to create the class, where cloudpickle's empty one would not do."""
        meta, name, bases, least = arguments[:4]
        slots = {"__slots__": cls.__slots__} if "__slots__" in vars(cls) else {}
        if issubclass(cls, tuple):  # its slots are empty, and `NamedTuple` refuses to be told so
            slots = {}
        body = {}
        if runs_hooks:
            # If the body leads back to the class, we get here again, and must then end the circle.
            body = class_bodies.body_of(cls, Call, plain_only=id(cls) in self._begun)
            self._begun.add(id(cls))
        if not (body or slots):
            return make, arguments
        return loading.new_class, (meta, name, bases, least | slots, body)


def is_importable(module: ModuleType) -> bool:
    return (
        module.__name__ != "__main__"
        and getattr(module, "__spec__", None) is not None
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    )


def was_reloaded(obj: Any) -> bool:
    """Whether this is a definition from before its local module was reloaded."""
    module = sys.modules.get(obj.__module__)
    if getattr(obj, "__globals__", None) is loading.main_namespace():
        return False
    if module is None or not is_importable(module) or not is_local(module.__name__):
        return False
    current: Any = vars(module).get(obj.__qualname__)
    if current is obj or type(current) is not type(obj):
        return False
    inner = current
    while (inner := getattr(inner, "__wrapped__", None)) is not None:
        if inner is obj:  # not an older version, but the undecorated one
            return False
    if isinstance(obj, type):
        return bool(current.__module__ == obj.__module__)
    is_a_patch = current.__globals__ is loading.main_namespace()
    return not is_a_patch and current.__code__.co_name == obj.__code__.co_name
