"""Running scripts, and the local modules that they import, as they were at launch."""

import importlib.util
import io
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..shipping.manifest import Manifest
from ..shipping.modules.finder import remember_source
from ..shipping.modules.scripts import module_files
from ..store import jobfiles
from ..store.layout import JobPaths, PayloadPaths


class FrozenScripts:
    """Also an entry of `sys.meta_path`. It goes by path, since each script has its own `sys.path`."""

    def __init__(
        self, manifest: Manifest, payload: PayloadPaths, paths: JobPaths, base: str
    ) -> None:
        self._payload, self._paths = payload, paths
        self.files = {
            os.path.normpath(os.path.join(base, k)): v for k, v in manifest.scripts.items()
        }
        self._folders = {str(folder) for path in self.files for folder in Path(path).parents}
        self._stems = {Path(path).stem for path in (*self.files, *self._folders)}

    def source(self, path: str) -> bytes | None:
        """The frozen source, unless there is none or the job has written that file itself."""
        path = os.path.realpath(path)
        if path not in self.files or self.is_the_jobs(path):
            return None
        offset, size = self.files[path]
        with open(self._payload.modules, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def is_the_jobs(self, path: str) -> bool:
        is_inside = path.startswith(os.path.realpath(self._paths.folder))
        return is_inside or path in jobfiles.read_notes(self._paths, jobfiles.WROTE)

    def is_edited(self, path: str) -> bool:
        source = self.source(path)
        return source is not None and not (
            os.path.isfile(path) and Path(path).read_bytes() == source
        )

    def code(self, path: str) -> CodeType:
        source = self.source(path)
        source = Path(path).read_bytes() if source is None else source
        remember_source(path, importlib.util.decode_source(source))
        return compile(source, path, "exec", dont_inherit=True)

    def install(self) -> None:
        if self.files and self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            open_code = io.open_code  # how `runpy` reads a script, for a spawned child too

            def open_frozen(path: str) -> Any:
                return (
                    open_code(path) if (source := self.source(path)) is None else io.BytesIO(source)
                )

            io.open_code = open_frozen

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (last := name.rpartition(".")[2]) not in self._stems or name in sys.builtin_module_names:
            return None
        folders = [os.path.abspath(each) for each in (sys.path if path is None else path)]
        for folder in folders:
            for file in module_files(folder, last):
                if self.source(file) is not None:
                    return importlib.util.spec_from_file_location(
                        name, file, loader=_Loader(name, file, self)
                    )
            if (found := PathFinder.find_spec(name, [folder])) and found.origin:
                return None
        inner = [
            each for folder in folders if (each := os.path.join(folder, last)) in self._folders
        ]
        if not inner or PathFinder.find_spec(name, path):
            return None
        spec = ModuleSpec(name, None, is_package=True)  # a folder that is not on this machine
        spec.submodule_search_locations = inner
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, scripts: FrozenScripts) -> None:
        super().__init__(name, path)
        self._scripts = scripts

    def get_code(self, fullname: str | None = None) -> CodeType:
        return self._scripts.code(self.path)
