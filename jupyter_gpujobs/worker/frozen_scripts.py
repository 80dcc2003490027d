"""Running scripts, and the local modules that they import, as they were at launch."""

import io
import os
from pathlib import Path
from types import CodeType
from typing import Any

from ..shipping.manifest import Manifest
from ..shipping.modules import finder
from ..store import jobfiles
from ..store.layout import JobPaths, PayloadPaths

_open_code = io.open_code


class FrozenScripts:
    def __init__(
        self, manifest: Manifest, payload: PayloadPaths, paths: JobPaths, base: str
    ) -> None:
        self._payload, self._paths = payload, paths
        self.files = {
            os.path.normpath(os.path.join(base, k)): v for k, v in manifest.scripts.items()
        }

    def source(self, path: str) -> bytes | None:
        """The frozen source, unless there is none or the job has written that file itself."""
        path = os.path.realpath(path)
        if path not in self.files or self._is_the_jobs(path):
            return None
        return finder.read(self._payload, *self.files[path])

    def _is_the_jobs(self, path: str) -> bool:
        is_inside = path.startswith(os.path.realpath(self._paths.folder))
        return is_inside or path in jobfiles.read_notes(self._paths, jobfiles.WROTE)

    def is_edited(self, path: str) -> bool:
        source = self.source(path)
        return source is not None and not (
            os.path.isfile(path) and Path(path).read_bytes() == source
        )

    def code(self, path: str) -> CodeType:
        if (source := self.source(path)) is None:
            return compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
        return finder.compile_file(source, path)

    def install(self) -> None:
        if self.files:
            finder.FINDER.serve_files(self.files, self.source)
            io.open_code = self._open  # how `runpy` reads a script, for a spawned child too

    def _open(self, path: str) -> Any:
        return _open_code(path) if (source := self.source(path)) is None else io.BytesIO(source)
