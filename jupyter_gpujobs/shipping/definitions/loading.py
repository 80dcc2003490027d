"""Rebuilding notebook functions and classes. Stored results name these functions: keep them."""

import contextlib
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ...analysis.reading.syntax import root

Setter = Callable[[Any, Any], object]

_HOOK, _METACLASS_HOOKS = "__init_subclass__", {"__prepare__", "__new__", "__init__"}
known_classes: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()
class_tokens: "weakref.WeakKeyDictionary[type, str]" = weakref.WeakKeyDictionary()
notebook_classes: "weakref.WeakSet[type]" = weakref.WeakSet()  # those that came from the kernel
without_hooks: "weakref.WeakSet[type]" = weakref.WeakSet()  # rebuilt without their modules' hooks
used_classes: set[type] = set()  # an earlier job in this process may have changed their attributes
_rebuilt_classes: "weakref.WeakSet[type]" = weakref.WeakSet()  # that this process did not have


class IncompleteClassError(RuntimeError):
    """A library's hook would have been shown a class without its fields."""


@dataclass
class _Load:
    namespace: dict[str, Any]
    in_job: bool
    unfilled: set[int] = field(default_factory=set)
    ignored_attributes: dict[type, dict[str, Any]] = field(default_factory=dict)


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


def make_class(
    token: str, name: str | None, make: Callable[..., type], arguments: Any, *done: str
) -> type:
    """Find or create a class. `name` is set if the notebook defines it, and finds it after a restart.

    `done` are the local packages whose hooks must not run, as the job is sent what they did.
    """
    load, main = _current(), main_namespace()
    cls = known_classes.get(token)
    if (cls is None or cls in _rebuilt_classes) and name and not load.in_job:
        namesake = _find(main, name)
        if isinstance(namesake, type) and namesake.__module__ == "__main__":
            cls = namesake
    if cls is None:
        cls = known_classes[token] = _make_empty_class(make, arguments, {"__main__", *done})
        if done:
            without_hooks.add(cls)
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


def _make_empty_class(make: Callable[..., type], arguments: Any, done: Collection[str]) -> type:
    """Create a class without its attributes, and without the hooks of the `done` packages.

    What those did travels anyway, and must not be done twice. A library's may keep a registry that
    does not travel, so they run if they can.
    """
    bases = [
        base for each in arguments if type(each) is tuple for base in types.resolve_bases(each)
    ]
    ancestors = {cls for base in bases for cls in getattr(base, "__mro__", ())}
    metas = {*map(type, ancestors), *(each for each in arguments if isinstance(each, type))}
    on_bases = _subclass_hooks(ancestors)
    on_metas = [
        (cls, name)
        for cls in {cls for meta in metas if issubclass(meta, type) for cls in meta.__mro__}
        for name in vars(cls).keys() & _METACLASS_HOOKS
    ]
    skipped = {(cls, name) for cls, name in on_bases + on_metas if root(cls.__module__) in done}
    try:
        with _without(skipped):
            return make(*arguments)
    except IncompleteClassError:
        raise
    except Exception:
        with _without(skipped.union(on_bases)):
            return make(*arguments)


def _subclass_hooks(classes: Iterable[type]) -> list[tuple[type, str]]:
    return [(cls, _HOOK) for cls in classes if isinstance(vars(cls).get(_HOOK), classmethod)]


def without_subclass_hooks(cls: type) -> contextlib.AbstractContextManager[None]:
    """Meanwhile, neither the class nor its bases hear of a new subclass."""
    return _without(_subclass_hooks(cls.__mro__))


@contextlib.contextmanager
def _without(methods: Collection[tuple[type, str]]) -> Iterator[None]:
    removed = [(cls, name, vars(cls)[name]) for cls, name in methods]
    for cls, name in methods:
        type.__delattr__(cls, name)
    try:
        yield
    finally:
        for cls, name, method in removed:
            type.__setattr__(cls, name, method)


def new_class(
    meta: Any, name: str, bases: Any, least: dict[str, Any], body: dict[str, Any]
) -> type:
    """Create a class from a body like the written one. To read a result, the `least` will do."""

    def create(body: dict[str, Any]) -> type:
        return types.new_class(name, bases, {"metaclass": meta}, lambda names: names.update(body))

    try:
        return create(body | least)
    except Exception as error:
        cls = create(least)
        if is_in_job():
            raise IncompleteClassError(
                f"A job cannot build the class {name} from its fields ({type(error).__name__}: "
                f"{error}), so its bases would not know them. Put %%gpu_setup at the top of its cell."
            ) from error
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
