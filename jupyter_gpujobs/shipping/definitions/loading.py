"""Rebuilding notebook functions and classes. Stored results name these functions: keep them."""

import contextlib
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from .. import job_notices

Setter = Callable[[Any, Any], object]

known_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()
class_tokens: "weakref.WeakKeyDictionary[type, str]" = weakref.WeakKeyDictionary()
notebook_classes: "weakref.WeakSet[type]" = weakref.WeakSet()  # those that came from the kernel
used_classes: set[type] = set()  # an earlier job in this process may have changed their attributes
_rebuilt_classes: "weakref.WeakSet[type]" = (
    weakref.WeakSet()
)  # for classes that the kernel did not have


@dataclass
class _Load:
    namespace: dict[str, Any]
    in_job: bool
    unfilled: set[int] = field(default_factory=set)
    ignored_attributes: dict[type, dict[str, Any]] = field(
        default_factory=dict
    )  # attributes, by class


_load: ContextVar[_Load | None] = ContextVar("load", default=None)


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _find(namespace: dict[str, Any], qualified_name: str) -> Any:
    first, *rest = qualified_name.split(".")
    found = namespace.get(first)
    for name in rest:
        found = getattr(found, name, None)
    return found


def is_named_by_main(obj: Any) -> bool:
    """Whether plain pickle would find this function or class again in `__main__`."""
    return _find(main_namespace(), obj.__qualname__) is obj


def is_named_by_its_module(obj: Any) -> bool:
    """Whether plain pickle would find it again in a module that a job can import."""
    if type(obj) is FunctionType and obj.__globals__ is main_namespace():
        return False  # a patch that took the name of what it wraps
    namespace = getattr(sys.modules.get(obj.__module__), "__dict__", {})
    return obj.__module__ != "__main__" and _find(namespace, obj.__qualname__) is obj


@contextlib.contextmanager
def directed(in_job: bool) -> Iterator[_Load]:
    """Direct what is unpickled: into a job's `__main__`, but never into the kernel's."""
    load = _Load(main_namespace() if in_job else {"__name__": "__main__"}, in_job)
    token = _load.set(load)
    try:
        yield load
    finally:
        _load.reset(token)


def _current() -> _Load:
    if (load := _load.get()) is None:  # multiprocessing is unpickling, in a job's child
        load = _Load(main_namespace(), in_job=True)
        _load.set(load)
    return load


def is_in_job() -> bool:
    return _current().in_job


def namespace() -> dict[str, Any]:
    return _current().namespace


def fill_function(function: FunctionType, state: tuple[Setter, Any, str | None, list[str]]) -> None:
    setter, (attributes, slots), name, left_out = state
    load, main = _current(), main_namespace()
    values = {key: main[key] for key in left_out if key in main} | slots["__globals__"]
    # The first value of a global stands: a later load must not undo what the job has done to it.
    slots["__globals__"] = {k: v for k, v in values.items() if k not in function.__globals__}
    setter(function, (attributes, slots))
    if name and load.in_job and "." not in name:
        main.setdefault(name, function)


def make_class(token: str, name: str | None, make: Callable[..., type], arguments: Any) -> type:
    """Find or create a class. `name` is set if the notebook defines it, and finds it after a restart."""
    load, main = _current(), main_namespace()
    cls = known_classes.get(token)
    if (cls is None or cls in _rebuilt_classes) and name and not load.in_job:
        namesake = _find(main, name)
        if isinstance(namesake, type) and namesake.__module__ == "__main__":
            cls = namesake
    if cls is None:
        cls = known_classes[token] = _make_empty_class(make, arguments)
        class_tokens[cls] = token
        load.unfilled.add(id(cls))
        _rebuilt_classes.add(cls)
    if load.in_job and cls in used_classes:
        used_classes.remove(cls)
        load.unfilled.add(id(cls))
    if name and load.in_job:
        notebook_classes.add(cls)
        if "." not in name:
            main.setdefault(name, cls)
    return cls


def _make_empty_class(make: Callable[..., type], arguments: Any) -> type:
    """Create a class without its attributes, running only the hooks of bases that modules define.

    What the notebook's own hooks did travels anyway. A module's may keep a registry, so they run
    if they can.
    """
    bases = [base for each in arguments if type(each) is tuple for base in each]
    ancestors = {cls for base in bases for cls in getattr(base, "__mro__", ())}
    hooked = [c for c in ancestors if isinstance(vars(c).get("__init_subclass__"), classmethod)]
    try:
        with _without_hooks([cls for cls in hooked if cls.__module__ == "__main__"]):
            return make(*arguments)
    except Exception:
        with _without_hooks(hooked):
            return make(*arguments)


@contextlib.contextmanager
def _without_hooks(classes: list[type]) -> Iterator[None]:
    hooks = {cls: vars(cls)["__init_subclass__"] for cls in classes}
    for cls in hooks:
        type.__delattr__(cls, "__init_subclass__")
    try:
        yield
    finally:
        for cls, hook in hooks.items():
            type.__setattr__(cls, "__init_subclass__", hook)


def new_class(
    meta: Any, name: str, bases: Any, least: dict[str, Any], body: dict[str, Any]
) -> type:
    """Create a class from a body like the one that was written, or failing that from the `least`."""
    try:
        return _run_metaclass(meta, name, bases, body | least)
    except Exception as error:
        cls = _run_metaclass(meta, name, bases, least)
        job_notices.found[
            f"The class {name} could not be built from its fields ({type(error).__name__}: {error}), "
            "so its base classes may not know of them. Put %%gpu_setup at the top of its cell."
        ] = None
        return cls


def _run_metaclass(meta: Any, name: str, bases: Any, body: dict[str, Any]) -> type:
    """Run only what modules define of a metaclass. What the notebook's own part did travels anyway."""
    base = next(each for each in meta.__mro__ if each.__module__ != "__main__")
    if base is meta:
        return types.new_class(name, bases, {"metaclass": meta}, lambda names: names.update(body))
    resolved = types.resolve_bases(bases)
    body = body | ({} if resolved is bases else {"__orig_bases__": bases})
    cls: type = base.__new__(meta, name, resolved, body)
    base.__init__(cls, name, resolved, body)
    return cls


def outline(code: types.CodeType, defaults: int) -> FunctionType:
    """A method without its state, for a metaclass to look at. The real one then takes its place."""
    cells = tuple(types.CellType() for _ in code.co_freevars)
    return FunctionType(code, namespace(), None, (None,) * defaults or None, cells)


def make_field(options: dict[str, Any]) -> Any:
    return field(**options)


def share_variables(obj: object, variables: dict[str, Any]) -> None:
    """Sweeps of format 1 name this."""
    object.__setattr__(obj, "__dict__", variables)


def fill_class(cls: Any, state: tuple[Any, ...]) -> None:
    """Set a new class's attributes, and register it. The notebook's own class is left as it is."""
    setter, attributes, members, *registrations = state
    load = _current()
    if id(cls) in load.unfilled:
        load.unfilled.remove(id(cls))
        setter(cls, attributes)
        for name, values in members.items():
            vars(cls[name]).update(values)
        for register, *arguments in registrations:
            register(cls, *arguments)
    elif not load.in_job and cls not in _rebuilt_classes:
        load.ignored_attributes[cls] = attributes[0]
