"""Giving the functions of the user's modules the code in which their seeds follow the replicate."""

import functools
from collections.abc import Mapping
from types import CodeType, FunctionType

from ..analysis.observing.imports import when_imported
from ..analysis.reading import callees

replaced: dict[FunctionType, CodeType] = {}  # each with its own code


def replace(edited: Mapping[tuple[str, str], CodeType]) -> None:
    """`edited` has the code by module and qualified name."""
    for (module, name), code in edited.items():
        when_imported(module, functools.partial(_replace, name, code))


def _replace(name: str, code: CodeType, module: object) -> None:
    for function, _ in callees.reached([(module, name)], lambda _, depth: not depth):
        # A decorator's wrapper may have taken its name.
        if function.__qualname__ == name and function.__code__.co_name == code.co_name:
            replaced.setdefault(function, function.__code__)
            function.__code__ = code


def undo() -> None:
    while replaced:
        function, code = replaced.popitem()
        function.__code__ = code
