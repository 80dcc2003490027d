"""At launch: gathering the code and values in which to look for the paths that jobs will use."""

import inspect
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from ..analysis.reading import paths
from ..analysis.reading.bytecode import code_info, compiled
from ..analysis.snapshots import ATOMS, variables
from ..store.patterns import NamedPaths
from .stream import PickleStream

_MOST_FIELDS = 300  # of an object that may hold settings


def named(
    stream: PickleStream, function: Any, cells: Mapping[str, str], files: Mapping[str, bytes]
) -> NamedPaths:
    lines = defaultdict[str, set[int]](set)
    codes = [each.__code__ for each in stream.found.functions]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        lines[code.co_filename].update(line or 0 for _, _, line in code.co_lines())
    sources = [paths.SourceFile(name, text, lines[name]) for name, text in cells.items()]
    for name, data in files.items():
        info = code_info(found) if name not in cells and (found := compiled(data, name)) else None
        if info and paths.may_name_a_path(info.names, info.strings):
            sources.append(paths.SourceFile(name, data.decode(errors="replace")))
    own = getattr(getattr(function, "func", function), "__code__", None)
    parameters = own.co_varnames[: own.co_argcount + own.co_kwonlyargcount] if own else ()
    values = [*_texts(stream.shipped), *_texts(getattr(function, "keywords", {}))]
    configs = [
        {k.rpartition(".")[2]: v for k, v in _flat(stored)} | dict(_texts(config))
        for config, (_, stored) in zip(stream.given, stream.jobs, strict=True)
    ]
    stateful = {name for name, value in stream.shipped.items() if not _is_constant(value)}
    return paths.find(sources, values, configs, parameters, stateful)


def _is_constant(value: Any) -> bool:
    """Taking a table of plain values, such as one of addresses, for one."""
    if type(value) in (list, tuple, dict):
        items = value.values() if type(value) is dict else value
        return 0 < len(value) < _MOST_FIELDS and set(map(type, items)) <= ATOMS
    is_code = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
    return is_code or type(value) in ATOMS or isinstance(value, PurePath)


def _flat(stored: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """A stored config's values, with a tuple in place of each that is no number or text."""
    for key, entry in stored.items():
        if isinstance(entry, dict):
            yield key, (entry["text"], str(entry.get("exact")))
            yield from (entry.get("fields") or {}).items()
        else:
            yield key, entry


def _texts(values: Mapping[Any, Any], depth: int = 3) -> Iterator[tuple[str, str]]:
    """The texts and paths among these and their fields, each under its last name."""
    for name, value in values.items():
        cls = type(value)
        if cls is str or issubclass(cls, PurePath):
            yield str(name).rpartition(".")[2], os.fspath(value)
        elif (
            depth
            and cls not in (int, float)
            and not (inspect.ismodule(value) or inspect.isroutine(value))
        ):
            fields = value if cls is dict else variables(value)
            yield from _texts(fields, depth - 1) if len(fields) < _MOST_FIELDS else ()
