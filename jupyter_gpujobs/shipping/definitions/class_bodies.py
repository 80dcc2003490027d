"""The body that a class is created with, so that its metaclass and its bases' hooks see its fields.

cloudpickle creates a class empty and sets its attributes afterwards, which is too late for those.
"""

import dataclasses
import inspect
import linecache
import re
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar

from ...analysis.reading import annotations, syntax
from . import loading

_PLAIN = (type(None), bool, int, float, str, bytes)
MakeCall = Callable[..., object]


def hooking_packages(cls: type) -> set[str]:
    """The libraries and local packages whose code runs when the class is created."""
    if "__pydantic_fields__" in vars(cls):  # all that its metaclass makes is among its attributes
        return set()
    hooked = [base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base)]
    packages = {syntax.root(each.__module__) for each in (*hooked, *type(cls).__mro__)}
    return packages - {"__main__", *sys.stdlib_module_names}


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
    versions = [
        names for text in texts for name, names in syntax.classes(text) if name == cls.__name__
    ]
    return set().union(*versions) if versions else None
