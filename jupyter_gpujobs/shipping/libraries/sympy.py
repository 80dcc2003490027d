"""SymPy's expressions, which loading would simplify, as it does `2*(x + 1)` to `2*x + 2`."""

from typing import Any

from .library import Library, Reduced


def _expression(expression: Any) -> Reduced:
    cls, arguments = type(expression), expression.args
    is_usual = arguments and expression.__reduce_ex__(5)[1:3] == ((cls, *arguments), None)
    return (as_written, (cls, arguments)) if is_usual else None


def as_written(cls: Any, arguments: tuple[Any, ...]) -> Any:
    """Build an expression without simplifying it. Stored pickles name this."""
    found = cls.__new__(cls, *arguments)  # since not every class takes `evaluate`
    is_same = type(found) is cls and found.args == arguments
    return found if is_same else cls.__new__(cls, *arguments, evaluate=False)


LIBRARY = Library(reducers={"sympy.core.basic.Basic": _expression})
