"""In a job: importing the user's modules, and reading the notebook's cells, as they were."""

import contextlib
import functools
import importlib.util
import inspect
import linecache
import marshal
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ... import secrets
from ...store.layout import PayloadPaths, atomic_write
from ..manifest import Manifest
from .scripts import module_files

_remembered: set[str] = set()


def install(manifest: Manifest, payload: PayloadPaths) -> None:
    for filename, text in manifest.sources.items():
        remember_source(filename, text)
    FINDER.serve_modules(manifest, payload)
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
    _remembered.add(filename)
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    for name in (filename, os.path.normcase(filename)):  # the debugger asks for the second
        linecache.cache[name] = (len(text), None, lines, filename)  # no time: never read again


class _Finder:
    """Finds the job's modules by their names, and those of its scripts by their paths.

    A module's folder may not be on `sys.path`, or on this machine, while each script has its own path.
    """

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, int, int]] = {}
        self._packages: set[str] = set()
        self._source: Callable[[str], bytes | None] = lambda path: None
        self._folders: set[str] = set()
        self._stems: set[str] = set()

    def serve_modules(self, manifest: Manifest, payload: PayloadPaths) -> None:
        self._modules, self._path, self._payload = manifest.modules, manifest.path, payload
        self._packages = {n[:at] for n in manifest.modules for at, c in enumerate(n) if c == "."}
        self._install()

    def serve_files(self, paths: Collection[str], source: Callable[[str], bytes | None]) -> None:
        self._source = source
        self._folders = {str(folder) for path in paths for folder in Path(path).parents}
        self._stems = {Path(path).stem for path in (*paths, *self._folders)}
        self._install()

    def is_frozen(self, path: str) -> bool:
        """Whether code of that file came from the sweep. A module loaded by its path does not."""
        return path in _remembered or self._source(path) is not None

    def _install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (spec := self._by_path(name, path)) or name in self._modules:
            return spec or self._by_name(name, path)
        last = name.rpartition(".")[2]
        folders = _folders(path) if last in self._stems else ()
        inner = [f for each in folders if (f := os.path.join(each, last)) in self._folders]
        if not (inner or name in self._packages) or PathFinder.find_spec(name, path):
            return None
        spec = ModuleSpec(name, None, is_package=True)  # a folder that is not on this machine
        spec.submodule_search_locations = inner
        return spec

    def _by_path(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        last = name.rpartition(".")[2]
        is_frozen = last in self._stems and name not in sys.builtin_module_names
        for folder in _folders(path) if is_frozen else ():
            for file in module_files(folder, last):
                if (source := self._source(file)) is not None:
                    return _Loader(name, file, functools.partial(bytes, source)).spec()
            if (found := PathFinder.find_spec(name, [folder])) and found.origin:
                break
        return None

    def _by_name(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        filename, offset, size = self._modules[name]
        source = functools.partial(read, self._payload, offset, size)
        cache = self._payload.compiled(name)
        if not filename.endswith(".py"):  # the system loads a compiled module only from a file
            if not cache.exists():
                with atomic_write(cache) as file:
                    file.write(source())
            loader = ExtensionFileLoader(name, str(cache))
            return importlib.util.spec_from_file_location(name, cache, loader=loader)
        added = [entry for entry in sys.path if entry not in self._path]
        if path is None and added and PathFinder.find_spec(name, added):
            found = PathFinder.find_spec(name)
            if found and found.origin and os.path.abspath(found.origin) != filename:
                return found  # the job put another module of this name first
        if path and name.rpartition(".")[0] in self._modules:
            folder = os.path.dirname(filename.removesuffix(f"{os.sep}__init__.py"))
            if folder not in path:
                return None  # a submodule of that other one
        return _Loader(name, filename, source, cache).spec()


FINDER = _Finder()
_secrets = functools.cache(secrets.Secrets)


def _folders(path: Sequence[str] | None) -> Iterator[str]:
    return (os.path.abspath(each) for each in path or sys.path if isinstance(each, str))


def read(payload: PayloadPaths, offset: int, size: int) -> bytes:
    with open(payload.modules, "rb") as file:
        file.seek(offset)
        data = file.read(size)
    return secrets.revealed(data) if b"\0" in data else data


def compile_file(source: bytes, path: str) -> CodeType:
    remember_source(path, importlib.util.decode_source(source))
    return compile(source, path, "exec", dont_inherit=True)


class _Loader(SourceFileLoader):
    """Loads a frozen module under its real path, so that `__file__` leads to the data beside it."""

    def __init__(
        self, name: str, path: str, source: Callable[[], bytes], cache: Path | None = None
    ) -> None:
        super().__init__(name, path)
        self._source, self._cache = source, cache

    def spec(self) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(self.name, self.path, loader=self)

    def get_data(self, path: str) -> bytes:
        return self._source() if path == self.path else super().get_data(path)

    def get_code(self, fullname: str | None = None) -> CodeType:
        """Compile the frozen source. `__pycache__` would miss an edit made in the same second."""
        if not self._cache:
            return compile_file(self._source(), self.path)
        with contextlib.suppress(OSError):
            code: CodeType = marshal.loads(self._cache.read_bytes())
            remember_source(self.path, importlib.util.decode_source(self._source()))
            return code
        code = compile_file(source := self._source(), self.path)
        if not _secrets().occur_in(source):
            with contextlib.suppress(OSError), atomic_write(self._cache) as file:
                marshal.dump(code, file)
        return code
