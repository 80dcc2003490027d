"""Putting a job's own files in the way of the libraries that open files in compiled code.

One that is not listed here makes its jobs take turns, and so costs time, but no result.
"""

import contextlib
import functools
import os
import sys
from typing import Any

from ...analysis.observing.imports import when_imported
from ...analysis.snapshots import variables
from .routing import absolute, for_mode, route

# By module: functions that open a file in compiled code, the path's position and name, and its mode.
_NATIVE = {
    "torch": [
        ("save", 1, "f", "w"),
        ("load", 0, "f", "r"),
        ("serialization.save", 1, "f", "w"),
        ("serialization.load", 0, "f", "r"),
        ("jit.save", 1, "f", "w"),
        ("jit.load", 0, "f", "r"),
        ("jit.RecursiveScriptModule.save", 1, "f", "w"),
    ],
    "h5py": [("File.__init__", 1, "name", "")],
    "safetensors": [("serialize_file", 1, "filename", "w"), ("safe_open", 0, "filename", "r")],
    "tokenizers": [("Tokenizer.save", 1, "path", "w"), ("Tokenizer.from_file", 0, "path", "r")],
    "pandas": [("DataFrame.to_parquet", 1, "path", "w"), ("read_parquet", 0, "path", "r")],
    "pyarrow.parquet": [("write_table", 1, "where", "w"), ("read_table", 0, "source", "r")],
}


def patch() -> None:
    for name in _NATIVE:
        when_imported(name, functools.partial(_patch_native, name))


def _patch_native(library: str, module: Any) -> None:
    wrappers: dict[int, Any] = {}
    for dotted, position, keyword, mode in _NATIVE[library]:
        *owners, name = dotted.split(".")
        with contextlib.suppress(AttributeError, TypeError):  # another release of that library
            real = getattr(owner := functools.reduce(getattr, owners, module), name)
            if not hasattr(real, "_gpujobs_routed"):
                wrapper = wrappers.setdefault(id(real), _native(real, position, keyword, mode))
                # The libraries that build on it import these by name.
                for user in list(sys.modules.values()) if library == "safetensors" else ():
                    if variables(user).get(name) is real:
                        variables(user)[name] = wrapper
                setattr(owner, name, staticmethod(wrapper) if name == "from_file" else wrapper)


def _native(real: Any, position: int, keyword: str, mode: str) -> Any:
    @functools.wraps(real, updated=())
    def routed(*given: Any, **options: Any) -> Any:
        arguments = list(given)
        holder, key = (arguments, position) if len(given) > position else (options, keyword)
        path = options.get(keyword) if holder is options else given[position]
        if (whole := absolute(path)) and "://" not in str(path):
            how = mode or str(
                options.get("mode") or "".join(given[position + 1 : position + 2]) or "r"
            )
            how = "w" if how in ("w-", "x", "a") and not os.path.exists(whole) else how
            holder[key] = chosen = route(path, for_mode(how))  # type: ignore[index]
            flags = os.O_RDONLY if how == "r" else os.O_WRONLY | os.O_TRUNC * (how == "w")
            sys.audit("open", os.fspath(chosen), how, flags)
        return real(*arguments, **options)

    vars(routed)["_gpujobs_routed"] = True
    return routed
