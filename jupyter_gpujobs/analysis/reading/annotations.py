"""Annotations, which Python computes on demand from 3.14, when they may name what does not exist.

cloudpickle 3.1 then drops a class's, fails on a function's that cannot be computed, and follows a
forward reference into every variable of the notebook.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

ARE_LAZY = sys.version_info >= (3, 14)


def of(definition: type | FunctionType) -> dict[str, Any]:
    """A definition's own annotations, with a forward reference for each name that is missing."""
    if sys.version_info >= (3, 14):
        import annotationlib

        try:
            return annotationlib.get_annotations(definition, format=annotationlib.Format.FORWARDREF)
        except Exception:  # such as `"Tensor" | None`, which does not stop the code from running
            return {}
    if isinstance(definition, type):
        return vars(definition).get("__annotations__") or {}
    return definition.__annotations__


def signature(function: Callable[..., object], follow_wrapped: bool) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def computed(function: FunctionType) -> FunctionType:
    """A copy whose annotations can be read. The notebook's own may still resolve later."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
        setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    copy.__annotations__ = of(function)
    return copy


def reduce_forward_reference(reference: Any) -> tuple[Any, ...] | None:
    """Pickle a forward reference with its module's name, in place of that module's variables."""
    if reference.__globals__ is None:
        return None
    library = sys.modules["annotationlib"]
    text = reference.evaluate(format=library.Format.STRING)
    module = reference.__globals__.get("__name__")
    return functools.partial(library.ForwardRef, module=module), (text,)
