"""Saying which variable stops something from being pickled, and what to do about it."""

import contextlib
import functools
from collections import deque
from collections.abc import Collection, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ...analysis.reading.bytecode import global_names
from .reducers import type_name

_SEARCH_LIMIT = 500_000  # objects


class ShippingError(Exception):
    """The function or a config cannot be sent to a job."""

    __module__ = "jupyter_gpujobs"
    kind: type | None = None  # of the object that could not be pickled
    problem = ""  # the message without its advice
    to_make: Collection[str] = ()  # the globals at fault, if each could be pickled by itself
    names: Collection[str] = ()  # the notebook's globals that the code was known to read by then


def locate(label: str, root: object, culprit: object, error: BaseException) -> str:
    """The path from `root` to the culprit, such as `train -> dataset.db: sqlite3.Connection`."""
    if isinstance(error.__cause__ or error, RecursionError):
        return f"{label}: something that is nested too deeply to pickle"
    queue, seen = deque([(label, root)]), {id(root): root}
    while queue and len(seen) < _SEARCH_LIMIT:
        path, obj = queue.popleft()
        if obj is culprit:
            label = path
            break
        with contextlib.suppress(Exception):
            for step, child in _children(obj):
                if id(child) not in seen and not isinstance(child, str | int | float | ModuleType):
                    seen[id(child)] = child
                    queue.append((path + step, child))
    return f"{label}: {type_name(type(culprit))}"


def shipping_error(
    label: str, root: object, culprit: object, error: BaseException
) -> ShippingError:
    if isinstance(error, ShippingError):
        return error
    path = locate(label, root, culprit, error)
    problem = f"Cannot send this to the jobs: {path} ({error})."
    found = ShippingError(
        f"{problem} Create it inside the job or in a cell under %%gpu_setup, or leave it out with a "
        "__getstate__ method."
    )
    found.problem = problem
    found.kind = type(culprit)
    return found


def _children(obj: Any) -> Iterator[tuple[str, Any]]:
    if type(obj).__name__ in ("Call", "SetupStep"):  # our own wrappers
        yield from (("", part) for part in (obj if isinstance(obj, tuple) else obj.__reduce__()[1]))
        return
    if isinstance(obj, FunctionType):
        if obj.__globals__.get("__name__") == "__main__":
            names = [name for name in global_names(obj) if name in obj.__globals__]
            yield from ((f" -> {name}", obj.__globals__[name]) for name in names)
        yield from ((" -> a default argument", value) for value in obj.__defaults__ or ())
        yield from ((f" -> {name}", value) for name, value in (obj.__kwdefaults__ or {}).items())
        for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
            yield f" -> {name}", cell.cell_contents
    elif isinstance(obj, MethodType):
        yield from ((" -> self", obj.__self__), ("", obj.__func__))
    elif isinstance(obj, functools.partial):
        yield "", obj.func
        yield from ((f" -> {name}", value) for name, value in obj.keywords.items())
        yield from ((f" -> argument {at}", value) for at, value in enumerate(obj.args))
    elif isinstance(obj, staticmethod | classmethod | property):
        yield "", obj.fget if isinstance(obj, property) else obj.__func__
    elif isinstance(obj, dict):
        yield from ((f"[{key!r:.40}]", value) for key, value in obj.items())
    elif isinstance(obj, list | tuple | set | frozenset | deque):
        yield from ((f"[{at}]", value) for at, value in enumerate(obj))
    if isinstance(obj, type):
        if obj.__module__ != "__main__":
            return
        yield from (("", base) for base in obj.__bases__)
    for name, value in getattr(obj, "__dict__", {}).items():
        yield "" if name.startswith("_gpujobs") else f".{name}", value
    yield "", type(obj)
    for name in getattr(type(obj), "__slots__", ()):
        yield f".{name}", getattr(obj, name, None)
