"""The text of the cells that shipped code came from, for tracebacks and for compilers."""

import inspect
import linecache
import os
import re

from ...analysis.modules.origins import is_installed_path, shell
from ..manifest import Manifest
from ..values.pickler import Dependencies
from .loading import main_namespace


def texts(found: Dependencies) -> dict[str, str]:
    names = {function.__code__.co_filename for function in found.functions}
    for cls in found.classes:  # one without methods has no code to say where it came from
        definition = re.compile(rf"\s*class {re.escape(cls.__name__)}\b")
        cells = [name for name, entry in list(linecache.cache.items()) if entry[1:2] == (None,)]
        matches = (n for n in reversed(cells) if any(map(definition.match, linecache.getlines(n))))
        names.add(next(matches, main_namespace().get("__file__") or ""))
    local = (name for name in names if not is_installed_path(name))
    return {name: text for name in local if (text := "".join(linecache.getlines(name)))}


def class_files(found: Dependencies, sources: dict[str, str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for name, text in sources.items():
        files |= dict.fromkeys(re.findall(r"^(?:class|def) (\w+)", text, re.MULTILINE), name)
    for cls in found.classes:
        for method in filter(inspect.isfunction, vars(cls).values()):
            if f"class {cls.__name__}" in sources.get(method.__code__.co_filename, ""):
                files[cls.__qualname__] = method.__code__.co_filename
    return files


def labels(sources: dict[str, str]) -> dict[str, str]:
    compiler = getattr(shell(), "compile", None)
    describe = getattr(compiler, "format_code_name", lambda name: None)
    return {name: " ".join(label) for name in sources if (label := describe(name))}


def for_reading(manifest: Manifest, files: dict[str, bytes]) -> dict[str, str]:
    """The text of the shipped files, and then of the cells in the order in which they ran."""
    found = {_nearby(path): data.decode(errors="replace") for path, data in files.items()}
    named = {
        manifest.labels.get(name) or _nearby(name): text for name, text in manifest.sources.items()
    }
    return found | {name: named[name] for name in sorted(named, key=lambda name: (len(name), name))}


def _nearby(path: str) -> str:
    try:
        return os.path.relpath(path)
    except ValueError:  # it is on another drive
        return path
