"""cloudpickle, taught that notebook code lives in `__main__` and keeps its source."""

import enum
import marshal
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from . import annotations, definitions, reducers
from .bytecode import global_names
from .diagnosis import ShippingError
from .modules import is_local


@dataclass
class Dependencies:
    """The modules, definitions and globals that pickling came across."""

    modules: dict[str, None] = field(default_factory=dict)  # those that unpickling imports
    functions: list[FunctionType] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # the notebook globals that code reads
    warnings: dict[str, None] = field(default_factory=dict)


class Call:
    """Unpickles as the result of calling `function` with the arguments."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    returning = False  # True for results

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
        self._main = definitions.main_namespace()
        self._cells: dict[int, CellType] = {}  # by the id of the cell that each stands for

    def reducer_override(self, obj: Any) -> Any:
        self.last_seen = obj
        if type(obj) is CodeType:  # cloudpickle drops the file name, and so the source
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ModuleType) and (name := reducers.module_name(obj)):
            self.found.modules[name] = None
            return import_module, (name,)
        reduced = reducers.reduce(obj, self.returning, self.found.warnings)
        if reduced is not None:
            return reduced
        try:
            reduced = super().reducer_override(obj)
        except Exception:
            if not (annotations.ARE_LAZY and isinstance(obj, FunctionType)):
                raise
            reduced = super().reducer_override(annotations.computed(obj))
        if not isinstance(obj, type | FunctionType):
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
                "jupyter_gpujobs does not know. Upgrade jupyter_gpujobs, or install cloudpickle 3.1."
            )
        return reduced

    def _own_name(self, obj: Any) -> str | None:
        return obj.__qualname__ if definitions.is_named_by_main(obj) else None

    def _left_out(self, function: FunctionType, named: dict[str, object]) -> list[str]:
        return [name for name in named if self._leave_out(name)]

    def _function(self, function: Any, make: Any, arguments: Any, state: Any, setter: Any) -> Any:
        self.found.functions.append(function)
        scope, slots, left_out = function.__globals__, state[1], []
        names = global_names(function)
        slots["__globals__"] = {name: scope[name] for name in names if name in scope}
        module = sys.modules.get(scope.get("__name__"))
        if scope is self._main:
            self.found.names.update(names)
            left_out = self._left_out(function, slots["__globals__"])
            for name in left_out:
                del slots["__globals__"][name]
            arguments = (arguments[0], Call(definitions.namespace), *arguments[2:])
        elif module and vars(module) is scope and is_importable(module):
            slots["__globals__"] = {}  # a lambda or wrapper from a module uses the real one
            arguments = (arguments[0], Call(vars, module), *arguments[2:])
        if function.__closure__:  # cloudpickle would give each function its own `nonlocal`s
            cells = tuple(self._cells.setdefault(id(c), CellType()) for c in function.__closure__)
            arguments = (*arguments[:-1], cells)
        state = (setter, state, self._own_name(function), left_out)
        return make, arguments, state, None, None, definitions.fill_function

    def _class(self, cls: Any, make: Any, arguments: Any, state: Any, setter: Any) -> Any:
        self.found.classes.append(cls)
        token = definitions.class_tokens.setdefault(cls, os.urandom(8).hex())
        definitions.known_classes[token] = cls
        name = self._own_name(cls)
        if self.returning and cls not in definitions.notebook_classes:
            name = None  # the job defined it; the notebook's namesake is another class
        state[0]["__qualname__"] = cls.__qualname__  # cloudpickle forgets that it is nested
        if "__pydantic_parent_namespace__" in state[0]:  # every local of the defining function
            state[0]["__pydantic_parent_namespace__"] = None
        if annotations.ARE_LAZY:
            state[0].pop("__classdictcell__", None)  # only for computing them
            state[0]["__annotations__"] = annotations.of(cls)
        members = {}
        if issubclass(cls, enum.Enum):  # what an enum's own __init__ stored
            for member in cls:
                members[member.name] = {k: v for k, v in vars(member).items() if k[-1] != "_"}
        return (
            *(definitions.make_class, (token, name, make, arguments)),
            *((setter, state, members), None, None, definitions.fill_class),
        )


def is_importable(module: ModuleType) -> bool:
    return (
        module.__name__ != "__main__"
        and getattr(module, "__spec__", None) is not None
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    )


def was_reloaded(obj: Any) -> bool:
    """Whether this is a definition from before its local module was reloaded."""
    module = sys.modules.get(obj.__module__)
    if module is None or not is_importable(module) or not is_local(module.__name__):
        return False
    current: Any = vars(module).get(obj.__qualname__)
    if current is obj or type(current) is not type(obj):
        return False
    inner = current
    while (inner := getattr(inner, "__wrapped__", None)) is not None:
        if inner is obj:  # not an older version, but the undecorated one
            return False
    return isinstance(obj, type) or current.__code__.co_name == obj.__code__.co_name
