"""The values that a launch captured, each in a few words, for `source` and `diff`."""

import dataclasses
import enum
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from .. import secrets
from ..analysis.snapshots import variables
from ..configs import dotted
from ..configs.describing import describe

_MOST, _MOST_FIELDS, _LONGEST = 500, 100, 200  # values; parts of one; characters of one
_PLAIN = (type(None), bool, int, float, complex, PurePath, range, enum.Enum)
# These words outlast the payload, and are printed. So a text that is merely named like a secret is
# left out, where the environment has to be sure of one.
_PRIVATE = re.compile(
    r"(?i)token(?!i[sz])|secret|passw|pwd|credential|key(?![a-z])|auth(?!or\b)|cookie|hook"
)
_CREDENTIALS = re.compile(r"://[^/@]*:[^/@]*@")
INEXACT = "<"  # begins a description that two different values may share


def described(values: Mapping[str, Any]) -> dict[str, str]:
    """With each field of settings, class attribute and default under its dotted name."""
    found = (pair for name in sorted(values) for pair in _described(name, values[name], 4))
    return {secrets.masked(name): text for name, text in itertools.islice(found, _MOST)}


def _described(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if (parts := _parts(value)) is not None and depth and len(parts) <= _MOST_FIELDS:
        for key, each in parts.items():
            yield from _described(f"{name}.{key}", each, depth - 1)
    elif not (inspect.isroutine(value) or isinstance(value, type | ModuleType)):
        yield name, _text(value, bool(_PRIVATE.search(name)))


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, type | FunctionType):
        if value.__module__ != "__main__":
            return None
        if isinstance(value, FunctionType):
            code = value.__code__
            defaults = zip(
                code.co_varnames[: code.co_argcount][::-1],
                (value.__defaults__ or ())[::-1],
                strict=False,
            )
            return dict(defaults) | (value.__kwdefaults__ or {})
        attributes = ((k, v) for k, v in vars(value).items() if not k.startswith("_"))
        return {k: v for k, v in attributes if _is_plain(v, 3) and k not in _unshown(value)}
    if type(value) is dict:
        return value if value and all(type(key) in (str, int) for key in value) else None
    if isinstance(value, Mapping) or not dotted.is_record(value):
        return None
    return {k: v for k, v in variables(value).items() if k not in _unshown(value)} or None


def _unshown(record: Any) -> set[str]:
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {each.name for each in fields if not each.repr}


def _text(value: Any, is_private: bool) -> str:
    if type(value).__module__ == "numpy":
        return f"<{describe(value)}>" if getattr(value, "shape", ()) else describe(value)
    if not _is_plain(value, 3):  # its own repr may be slow, or read a device's memory
        return f"<{type(value).__name__}>"
    text = describe(value, length=10 * _MOST_FIELDS)
    if (is_private and re.search("['\"]", text)) or _CREDENTIALS.search(text):
        return "<hidden>"
    return text if len(text) <= _LONGEST else f"<{text[:_LONGEST]}…>"


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) in (list, tuple, set, frozenset) and len(value) <= _MOST_FIELDS:
        return bool(depth) and all(_is_plain(each, depth - 1) for each in value)
    return len(value) <= _LONGEST if type(value) in (str, bytes) else isinstance(value, _PLAIN)
