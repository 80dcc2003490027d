"""Storing results: a line of JSON that anything can read, then a pickle that stays off the GPU."""

import hashlib
import json
import numbers
import pickle
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, BinaryIO

from ..store.records import Record
from . import definitions, dotted
from .buffers import LimitedBuffer
from .diagnosis import locate
from .manifest import PYTHON
from .pickler import CodePickler
from .rebinding import rebinding_warnings
from .state import places
from .state.markers import Markers

SUMMARY_ENTRIES, _SUMMARY_TEXT = 200, 200
_MOST_NESTED = 100_000  # values inside a result's entries; one may hold itself
_LARGEST_CHECKED = 1 << 30  # bytes; a second copy of more could cost the job its life
_LARGEST_DIGESTED = 64 << 20
arrived: dict[str, object] = {}  # in a job: the globals that came from the notebook


class UnpicklableResult(Exception):
    pass


class _ResultPickler(CodePickler):
    returning = True

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, leave_out=_is_unchanged_global)
        self._serves_a_class: dict[int, bool] = {}  # for helpers, by id
        self._markers = Markers()

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is object and (
            name := next((k for k, v in arrived.items() if v is obj), None)
        ):
            notebooks = places.Place("__main__", ((places.VARIABLE, name),))
            return self._markers.reduce(obj) or (places.claim, (notebooks, object))
        return self._markers.reduce(obj) or super().reducer_override(obj)

    def _left_out(self, function: FunctionType, named: dict[str, object]) -> list[str]:
        """The globals that need not come back: those that only a notebook class's methods name.

        Any other function needs the job's values: the model that it names may have been trained.
        """
        owner = self._main.get(function.__qualname__.partition(".")[0])
        is_method = isinstance(owner, type) and owner in definitions.notebook_classes
        serves = is_method or self._serves_a_class.get(id(function), False)
        for value in named.values():
            self._serves_a_class[id(value)] = serves and self._serves_a_class.get(id(value), True)
        return super()._left_out(function, named) if serves else []


def _is_unchanged_global(name: str) -> bool:
    value = definitions.main_namespace()[name]
    small = isinstance(value, int | float | type | FunctionType | ModuleType | None)
    return not small and name in arrived and arrived[name] is value


def scalar(value: Any) -> Any:
    """A plain number or short text for the table; None for anything else."""
    if isinstance(value, str):
        return value[:] if len(value) <= _SUMMARY_TEXT else None
    if type(value) in (list, tuple) and len(value) == 1:
        value = value[0]
    if hasattr(value, "item") and set(getattr(value, "shape", [0])) <= {1}:
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if int(value).bit_length() < 1024 else None
    return float(value) if isinstance(value, numbers.Real) else None


def summarise(result: Any, most: int | None = SUMMARY_ENTRIES) -> Record:
    """The result's scalars, the outermost first. Nested ones have dotted names."""
    summary: Record = {}
    for name, value in _entries(result):
        if len(summary) == most:
            break
        try:
            if (plain := scalar(value)) is not None:
                summary.setdefault(name, plain)
        except Exception:  # a tensor without data, say; the result itself is still stored
            continue
    return summary


def _entries(result: Any) -> Iterator[tuple[str, Any]]:
    if (fields := _fields(result)) is None:
        yield "result", result
    pending, room = deque([("", fields or {})]), _MOST_NESTED
    while pending:
        prefix, fields = pending.popleft()
        for name, value in fields.items():
            yield f"{prefix}{name}", value
            if room > 0 and prefix.count(".") < 8 and (inner := _fields(value)):
                pending.append((f"{prefix}{name}.", inner))
                room -= len(inner)


def _fields(value: Any) -> dict[Any, Any] | None:
    try:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return dict(zip(value._fields, value, strict=False))
        return dotted.fields(value) if dotted.is_record(value) else None
    except Exception:  # a field that was never set, say
        return None


def write(file: BinaryIO, header: Record, value: object) -> None:
    file.write(json.dumps({**header, "python": PYTHON}).encode() + b"\n")
    pickler = _ResultPickler(file)
    try:
        pickler.dump(value)
    except OSError:
        raise
    except Exception as error:
        raise UnpicklableResult(
            f"The job's result cannot be pickled: {locate('result', value, pickler.last_seen, error)}"
            f" ({error}). Return plain data, or save it under current_job().path."
        ) from None


def digest(result: Any) -> str | None:
    """Tells apart the results that `summarise` does not. Empty where that holds all of one.

    None for a large one, which is not worth a second pickling.
    """
    values = list(result.values()) if type(result) is dict else [result]
    try:
        if len(values) <= SUMMARY_ENTRIES:
            values = [each for each in values if each is not None and scalar(each) is None]
        if not values:
            return ""
        stream = LimitedBuffer(_LARGEST_DIGESTED)
        _ResultPickler(stream).dump(values)
    except Exception:  # `write` says why
        return None
    return hashlib.sha1(stream.getvalue()).hexdigest()


def check(path: Path) -> None:
    """In a job: raise unless the result that it has just written can be loaded again."""
    try:
        if path.stat().st_size < _LARGEST_CHECKED:
            _load(path)
    except MemoryError:
        return
    except Exception as error:
        raise UnpicklableResult(
            f"The job's result was pickled, but cannot be loaded ({type(error).__name__}: {error}). "
            "Return plain data, or save it under current_job().path."
        ) from None


def load(path: Path) -> tuple[Any, list[str]]:
    """Load a result, and return it with what its user should be warned of."""
    value, loaded = _load(path)
    return value, rebinding_warnings(loaded.ignored_attributes, loaded.namespace)


def _load(path: Path) -> tuple[Any, Any]:
    with open(path, "rb") as file, definitions.loading(in_job=False) as loaded:
        header = json.loads(file.readline())
        unpickler = _SameCodeOnly(file) if header["python"] != PYTHON else pickle.Unpickler(file)
        # The job may have imported the result's class from a folder that only it had on its path.
        added = [folder for folder in header.get("path", ()) if folder not in sys.path]
        sys.path += added
        try:
            return unpickler.load(), loaded
        finally:
            for folder in added:
                sys.path.remove(folder)


class _SameCodeOnly(pickle.Unpickler):
    """Loads data, but refuses code, since another Python's bytecode can crash the kernel."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "marshal":
            raise pickle.UnpicklingError(
                "it holds code, and another version of Python wrote it. Load it with that version"
            )
        return super().find_class(module, name)
