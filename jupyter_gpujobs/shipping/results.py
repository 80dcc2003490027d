"""Storing results: a line of JSON that anything can read, then a pickle that stays off the GPU."""

import json
import numbers
import pickle
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, BinaryIO

from ..store.records import Record
from . import definitions
from .diagnosis import locate
from .manifest import PYTHON
from .pickler import CodePickler
from .rebinding import rebinding_warnings

SUMMARY_ENTRIES, _SUMMARY_TEXT = 200, 200
arrived: dict[str, object] = {}  # in a job: the globals that came from the notebook


class UnpicklableResult(Exception):
    pass


class _ResultPickler(CodePickler):
    returning = True

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, leave_out=_is_unchanged_global)
        self._serves_a_class: dict[int, bool] = {}  # for helpers, by id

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
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if int(value).bit_length() < 1024 else None
    return float(value) if isinstance(value, numbers.Real) else None


def summarise(result: Any, most: int | None = SUMMARY_ENTRIES) -> Record:
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        result = dict(zip(result._fields, result, strict=False))
    summary: Record = {}
    for name, value in result.items() if isinstance(result, Mapping) else [("result", result)]:
        if len(summary) == most:
            break
        try:
            if (plain := scalar(value)) is not None:
                summary[str(name)] = plain
        except Exception:  # a tensor without data, say; the result itself is still stored
            continue
    return summary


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


def load(path: Path) -> tuple[Any, list[str]]:
    """Load a result, and return it with what its user should be warned of."""
    with open(path, "rb") as file, definitions.loading(in_job=False) as loaded:
        written_by = json.loads(file.readline())["python"]
        unpickler = _SameCodeOnly(file) if written_by != PYTHON else pickle.Unpickler(file)
        value = unpickler.load()
    return value, rebinding_warnings(loaded.ignored_attributes, loaded.namespace)


class _SameCodeOnly(pickle.Unpickler):
    """Loads data, but refuses code, since another Python's bytecode can crash the kernel."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "marshal":
            raise pickle.UnpicklingError(
                "it holds code, and another version of Python wrote it. Load it with that version"
            )
        return super().find_class(module, name)
