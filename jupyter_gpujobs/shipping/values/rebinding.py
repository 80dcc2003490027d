"""Noticing that a returned object's methods see other globals in the notebook than in its job.

A model whose `forward` reads a swept `temperature` would otherwise predict with the notebook's.
Rejected: returning a subclass that is bound to the job's globals, which `torch.save` cannot store.
"""

import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from ...analysis.reading.bytecode import global_names
from ..definitions.loading import main_namespace

_ALREADY_RUN = ("__init__", "__post_init__", "__new__", "__init_subclass__")


def rebinding_warnings(copies: dict[type, dict[str, Any]], in_job: dict[str, Any]) -> list[str]:
    """Compare the globals that each class's `copies` read `in_job` with the notebook's."""
    here, messages = main_namespace(), []
    for cls, attributes in copies.items():
        methods = [value for name, value in attributes.items() if name not in _ALREADY_RUN]
        names = [n for n in _read(methods, in_job) if n in here and _differ(in_job[n], here[n])]
        if names:
            messages.append(
                f"The methods of {cls.__qualname__} read {', '.join(sorted(names))}. In a result "
                "they get the notebook's value, which is not the one that the job had. Keep such a "
                "value on self, or set it in the notebook before you call them."
            )
    return messages


def _read(methods: list[Any], scope: dict[str, Any]) -> Iterator[str]:
    """The globals that these read, also through the notebook's other functions."""
    pending, seen = list(methods), set[str]()
    while pending:
        each = pending.pop()
        each = each.fget if isinstance(each, property) else each
        if isinstance(each, FunctionType | classmethod | staticmethod):
            function = inspect.unwrap(each)  # type: ignore[arg-type]
            if isinstance(function, FunctionType) and function.__globals__ is scope:
                for name in scope.keys() & set(global_names(function)) - seen:
                    seen.add(name)
                    pending.append(scope[name])
                    yield name


def _differ(one: Any, other: Any) -> bool:
    """Whether the job's value of a global is another than the notebook's."""
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        return one.__qualname__ != other.__qualname__
    try:
        return one is not other and bool(getattr(one, "ndim", 0) or one != other)
    except Exception:
        return True
