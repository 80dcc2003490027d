"""The way back: a line of JSON that anything can read, then a pickle that stays off the GPU."""

import json
import numbers
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, BinaryIO

from ..store.records import Record
from . import definitions
from .diagnosis import locate
from .pickler import CodePickler

_SUMMARY_ENTRIES, _SUMMARY_TEXT = 200, 200
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
arrived: dict[str, object] = {}  # in a job: the globals that came from the notebook


class UnpicklableResult(Exception):
    pass


class _ResultPickler(CodePickler):
    homeward = True


def _stays_behind(name: str) -> bool:
    """A returned model's methods may name the data set. The kernel has that already."""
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


def summarise(result: Any) -> Record:
    summary: Record = {}
    for name, value in result.items() if isinstance(result, Mapping) else [("result", result)]:
        if len(summary) == _SUMMARY_ENTRIES:
            break
        try:
            if (plain := scalar(value)) is not None:
                summary[str(name)] = plain
        except Exception:  # a tensor without data, say; the result itself is still stored
            continue
    return summary


def write(file: BinaryIO, header: Record, value: object) -> None:
    file.write(json.dumps({**header, "python": _PYTHON}).encode() + b"\n")
    pickler = _ResultPickler(file, leave_out=_stays_behind)
    try:
        pickler.dump(value)
    except OSError:
        raise
    except Exception as error:
        raise UnpicklableResult(
            f"The job's result cannot be pickled: {locate('result', value, pickler.last_seen, error)}"
            f" ({error}). Return plain data, or save it under current_job().path."
        ) from None


def load(path: Path) -> Any:
    with open(path, "rb") as file, definitions.loading(in_job=False):
        written_by = json.loads(file.readline())["python"]
        unpickler = _SameCodeOnly(file) if written_by != _PYTHON else pickle.Unpickler(file)
        return unpickler.load()


class _SameCodeOnly(pickle.Unpickler):
    """Data loads on any Python, but another version's bytecode can crash the kernel."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "marshal":
            raise pickle.UnpicklingError(
                "it holds code, and another version of Python wrote it. Load it with that version"
            )
        return super().find_class(module, name)
