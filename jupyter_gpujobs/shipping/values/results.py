"""Storing results: a line of JSON that anything can read, then a pickle that stays off the GPU."""

import hashlib
import io
import json
import math
import numbers
import os
import pickle
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, BinaryIO

from ...analysis.modules.places import VARIABLE, Place
from ...analysis.snapshots import variables
from ...configs import dotted
from ...store.records import AnyDict
from .. import libraries
from ..definitions import loading
from ..manifest import PYTHON
from ..modules import updates
from ..modules.index import ModuleIndex
from ..moved import Unpickler
from . import job_globals, on_host, rebinding
from .buffers import LimitedBuffer
from .diagnosis import locate
from .pickler import CodePickler

SUMMARY_ENTRIES, _SUMMARY_TEXT = 200, 200
_MOST_NESTED = 100_000  # values inside a result's entries; one may hold itself
_LARGEST_CHECKED = 1 << 30  # bytes; a second copy of more could cost the job its life
_LARGEST_DIGESTED = 64 << 20
first_path: list[str] = []  # in a job: `sys.path` before it has added to it
_ARRAY_OVERHEAD = 100  # bytes of pickle around an array's data


class UnpicklableResult(Exception):
    pass


class _ResultPickler(CodePickler):
    returning = True

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(
            file, leave_out=lambda name: job_globals.is_left_to_notebook(name, _without_arrays)
        )
        self._serves_a_class: dict[int, bool] = {}  # for helpers, by id
        self._index = ModuleIndex()

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is object and (
            name := next((k for k, v in job_globals.arrived.items() if v is obj), None)
        ):
            notebooks = Place("__main__", ((VARIABLE, name),))
            return self._as_marker(obj) or (updates.claim, (notebooks, object))
        return self._as_marker(obj) or super().reducer_override(obj)

    def _as_marker(self, obj: Any) -> tuple[Any, ...] | None:
        """Send a module's `AUTO = object()`, whose only content is its identity, by its place."""
        cls = type(obj)
        if not updates.is_plain(cls) or cls.__module__ == "__main__":
            return None
        if variables(obj) or updates.container_type(obj):
            return None
        return (updates.claim, (place, cls)) if (place := self._index.home(obj)) else None

    def _left_out(self, function: FunctionType, named: dict[str, object]) -> list[str]:
        """The globals that need not come back: those that only a notebook class's methods name.

        Any other function needs the job's values: the model that it names may have been trained.
        """
        owner = self._main.get(function.__qualname__.partition(".")[0])
        is_method = isinstance(owner, type) and owner in loading.notebook_classes
        serves = is_method or self._serves_a_class.get(id(function), False)
        for value in named.values():
            self._serves_a_class[id(value)] = serves and self._serves_a_class.get(id(value), True)
        return super()._left_out(function, named) if serves else []


class _MeasuringPickler(_ResultPickler):
    """Adds up the sizes of arrays in place of writing them, so that none leaves its device."""

    bulk = 0

    def reducer_override(self, obj: Any) -> Any:
        if (found := _bulk(obj)) is None:
            return CodePickler.reducer_override(self, obj)  # markers are slow to find, and small
        self.bulk += found[0] + _ARRAY_OVERHEAD
        return int, ()


def _tensor_bulk(tensor: Any) -> tuple[int] | None:
    """None for a sparse tensor, a subclass and their like, whose storages are then counted."""
    torch = sys.modules["torch"]
    is_usual = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return (tensor.numel() * tensor.element_size(),) if is_usual and not tensor.is_meta else None


def _keras_bulk(saveable: Any) -> tuple[int]:
    owners = (saveable, getattr(saveable, "optimizer", None))
    values = [each.value for owner in owners for each in getattr(owner, "variables", ())]
    return (sum(getattr(each, "nbytes", 4 * math.prod(each.shape)) for each in values),)


_bulk = libraries.table(
    [
        dict.fromkeys(("jax*.Array", "jax*.ArrayImpl", "cupy.ndarray"), lambda a: (a.nbytes,)),
        {
            "numpy.ndarray": lambda array: None if array.dtype.hasobject else (array.nbytes,),
            "torch.Tensor": _tensor_bulk,
            "torch.storage.UntypedStorage": lambda s: (s.nbytes() * (s.device.type != "meta"),),
            "torch.jit._script.ScriptModule": lambda module: (
                sum(each.numel() * each.element_size() for each in module.state_dict().values()),
            ),
            "keras.src.saving.keras_saveable.KerasSaveable": _keras_bulk,
        },
    ]
)


def _without_arrays(value: object) -> bytes:
    _MeasuringPickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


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


def summarise(result: Any, most: int | None = SUMMARY_ENTRIES) -> AnyDict:
    """The result's scalars, the outermost first. Nested ones have dotted names."""
    summary: AnyDict = {}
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


def write(file: BinaryIO, header: AnyDict, value: object) -> None:
    header = {**header, "python": PYTHON, "changed": job_globals.changed()}
    file.write(json.dumps(header).encode() + b"\n")
    _dump(_ResultPickler(file), "result", value, "The job's result", "Return plain data, or save")


def measure(file: Any, name: str, value: object) -> int:
    """About how many bytes `write` would take for a variable. `file` gets all but its arrays."""
    _dump(pickler := _MeasuringPickler(file), name, value, "It", "Keep plain data, or save")
    return int(file.tell()) + pickler.bulk


def import_path() -> AnyDict:
    """For a header: the folders that the job has added to `sys.path`, which loading may need."""
    added = [os.path.abspath(each) for each in sys.path if each not in first_path]
    return {"path": added} if added else {}


def _dump(pickler: _ResultPickler, name: str, value: object, subject: str, advice: str) -> None:
    try:
        pickler.dump(value)
    except OSError:
        raise
    except Exception as error:
        raise UnpicklableResult(
            f"{subject} cannot be pickled: {locate(name, value, pickler.last_seen, error)}"
            f" ({error}). {advice} it under current_job().path."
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


def load(path: Path, offset: int = 0) -> tuple[Any, list[str]]:
    """Load what `write` wrote there, and return it with what its user should be warned of."""
    value, *for_methods = _load(path, offset)
    return value, rebinding.rebind(*for_methods)


def _load(path: Path, offset: int = 0) -> tuple[Any, ...]:
    """The value, and then what `rebinding.rebind` takes."""
    with open(path, "rb") as file, loading.directed(in_job=False) as loaded:
        file.seek(offset)
        header = json.loads(file.readline())
        unpickler = _SameCodeOnly(file) if header["python"] != PYTHON else Unpickler(file)
        # The job may have imported the result's class from a folder that only it had on its path.
        added = [folder for folder in header.get("path", ()) if folder not in sys.path]
        sys.path += added
        try:
            with on_host.importing():
                value = unpickler.load()
        finally:
            for folder in added:
                sys.path.remove(folder)
    return value, unpickler, loaded.ignored_attributes, loaded.namespace, header.get("changed")


class _SameCodeOnly(Unpickler):
    """Loads data, but refuses code, since another Python's bytecode can crash the kernel."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "marshal":
            raise pickle.UnpicklingError(
                "it holds code, and another version of Python wrote it. Load it with that version"
            )
        return super().find_class(module, name)
