"""In a job: importing the user's modules, and reading the notebook's cells, as they were."""

import contextlib
import importlib.util
import inspect
import linecache
import marshal
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from ...store.layout import PayloadPaths, atomic_write
from ..manifest import Manifest


def install(manifest: Manifest, payload: PayloadPaths) -> None:
    for filename, text in manifest.sources.items():
        remember_source(filename, text)
    sys.meta_path.insert(0, _Finder(manifest, payload))
    find_file = inspect.getfile

    def getfile(obj: Any) -> str:
        """Find a notebook class's cell. Python would look for its module's file."""
        if isinstance(obj, type) and obj.__module__ == "__main__":
            for name in (obj.__qualname__, obj.__qualname__.partition(".")[0]):
                if name in manifest.class_files:
                    return manifest.class_files[name]
        return find_file(obj)

    inspect.getfile = getfile  # type: ignore[assignment]


def remember_source(filename: str, text: str) -> None:
    """Have tracebacks and the debugger show this text, whatever the file has by then."""
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    for name in (filename, os.path.normcase(filename)):  # the debugger asks for the second
        linecache.cache[name] = (len(text), None, lines, filename)  # no time: never read again


class _Finder:
    def __init__(self, manifest: Manifest, payload: PayloadPaths) -> None:
        self._manifest, self._payload = manifest, payload
        self._packages = {
            name[:at] for name in manifest.modules for at, c in enumerate(name) if c == "."
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._manifest.modules:
            if name in self._packages and not PathFinder.find_spec(name, path):
                return ModuleSpec(name, None, is_package=True)  # a folder that is not here
            return None
        filename, offset, size = self._manifest.modules[name]
        if not filename.endswith(".py"):
            return self._extension(name, filename, offset, size)
        added = [entry for entry in sys.path if entry not in self._manifest.path]
        if path is None and added and PathFinder.find_spec(name, added):
            found = PathFinder.find_spec(name)
            if found and found.origin and os.path.abspath(found.origin) != filename:
                return found  # the job put another module of this name first
        if path and name.rpartition(".")[0] in self._manifest.modules:
            folder = os.path.dirname(filename.removesuffix(f"{os.sep}__init__.py"))
            if folder not in path:
                return None  # a submodule of that other one
        loader = _Loader(name, filename, self._payload, offset, size)
        return importlib.util.spec_from_file_location(name, filename, loader=loader)

    def _extension(self, name: str, filename: str, offset: int, size: int) -> ModuleSpec | None:
        """Load a compiled module from a file of its own, as the system needs."""
        if not (path := self._payload.compiled(name)).exists():
            with atomic_write(path) as file:
                file.write(_Loader(name, filename, self._payload, offset, size).get_data(filename))
        loader = ExtensionFileLoader(name, str(path))
        return importlib.util.spec_from_file_location(name, path, loader=loader)


class _Loader(SourceFileLoader):
    """Loads a frozen module under its real path, so that `__file__` leads to the data beside it."""

    def __init__(self, name: str, path: str, payload: PayloadPaths, offset: int, size: int) -> None:
        super().__init__(name, path)
        self._payload, self._offset, self._size = payload, offset, size

    def get_data(self, path: str) -> bytes:
        if path != self.path:
            return super().get_data(path)
        with open(self._payload.modules, "rb") as file:
            file.seek(self._offset)
            return file.read(self._size)

    def get_code(self, fullname: str | None = None) -> CodeType:
        """Compile the frozen source. `__pycache__` would miss an edit made in the same second."""
        source, compiled = self.get_data(self.path), self._payload.compiled(self.name)
        remember_source(self.path, importlib.util.decode_source(source))
        with contextlib.suppress(OSError):
            return marshal.loads(compiled.read_bytes())  # type: ignore[no-any-return]
        code = compile(source, self.path, "exec", dont_inherit=True)
        with contextlib.suppress(OSError), atomic_write(compiled) as file:
            marshal.dump(code, file)
        return code
