"""The body that a class is created with, so that its metaclass and its bases' hooks see its fields.

cloudpickle creates a class empty and sets its attributes afterwards, which is too late for those.
"""

import ast
import contextlib
import dataclasses
import functools
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

from ...analysis.reading import annotations
from . import loading

_PLAIN = (type(None), bool, int, float, str, bytes)
MakeCall = Callable[..., object]


def has_foreign_hooks(cls: type) -> bool:
    """Whether creating the class runs code of a library's, or of a local module's."""
    if "__pydantic_fields__" in vars(cls):  # all that its metaclass makes is among its attributes
        return False
    hooked = [base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base)]
    packages = {each.__module__.partition(".")[0] for each in (*hooked, *type(cls).__mro__)}
    return bool(packages - {"__main__", *sys.stdlib_module_names})


def body_of(cls: type, call: MakeCall, plain_only: bool) -> dict[str, Any]:
    """The fields, constants and methods that the class was written with.

    With `plain_only`, placeholders stand for whatever could refer to the class itself.
    """
    written, own = _written_names(cls), vars(cls)
    annotated = {k: v for k, v in annotations.of(cls).items() if written is None or k in written}
    if plain_only:
        annotated = {k: v if isinstance(v, str) else Any for k, v in annotated.items()}
    body: dict[str, Any] = {}
    for name, value in own.items():
        if written is None or name in written:
            if method := _outline(value, call):
                body[name] = method
            elif not name.startswith(("__", "_abc_")) and not inspect.isdatadescriptor(value):
                body[name] = value if isinstance(value, _PLAIN) or not plain_only else None
    if "__dataclass_fields__" in own:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name in annotated:
            if name in fields:
                body[name] = call(loading.make_field, _options(fields[name], plain_only))
            else:
                annotated[name] = ClassVar
    for name in own.get("__slots__", ()):
        body.pop(name, None)
    return body | {"__annotations__": annotated, "__qualname__": cls.__qualname__}


def _outline(value: Any, call: MakeCall) -> object:
    if isinstance(value, classmethod | staticmethod | property):
        inner = _outline(value.fget if isinstance(value, property) else value.__func__, call)
        return inner and call(type(value), inner)
    if not isinstance(value, FunctionType):
        return None
    function = inspect.unwrap(value)  # a hook may have wrapped it, and will again
    if not isinstance(function, FunctionType) or function.__code__.co_filename == "<string>":
        return None  # `dataclass` wrote it
    return call(loading.outline, function.__code__, len(function.__defaults__ or ()))


def _options(field: "dataclasses.Field[Any]", plain_only: bool) -> dict[str, Any]:
    names = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
    options = {k: v for k in names if (v := getattr(field, k)) is not dataclasses.MISSING}
    metadata = dict(field.metadata)
    if plain_only:
        options = {k: v if isinstance(v, _PLAIN) else object for k, v in options.items()}
        metadata = {k: v for k, v in metadata.items() if isinstance(v, _PLAIN)}
    return options | {"metadata": metadata}


def _written_names(cls: type) -> set[str] | None:
    """What the class's text binds, in any of its versions, as opposed to what hooks added."""
    cells = [name for name, entry in list(linecache.cache.items()) if entry[1:2] == (None,)]
    files = [*cells, loading.main_namespace().get("__file__") or ""]
    start = re.compile(rf"\bclass\s+{re.escape(cls.__name__)}\b")
    texts = [text for name in files if start.search(text := "".join(linecache.getlines(name)))]
    versions = [names for text in texts for name, names in _classes(text) if name == cls.__name__]
    return set().union(*versions) if versions else None


@functools.lru_cache(maxsize=256)
def _classes(text: str) -> list[tuple[str, set[str]]]:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        classes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef)]
        return [(node.name, _bound_in(node)) for node in classes]
    return []


def _bound_in(definition: ast.ClassDef) -> set[str]:
    names, pending = set(), list[ast.AST](definition.body)
    for node in pending:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            pending += ast.iter_child_nodes(node)
    return names
