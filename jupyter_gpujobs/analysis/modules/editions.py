"""Which text of each local module the kernel has run, since a job runs what is on disk at launch."""

import contextlib
import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

from ..reading import files
from ..reading.bytecode import cache_header, code_info, compiled
from ..reading.syntax import root
from .origins import stamp


class Load(NamedTuple):
    """An import or a reload."""

    module: str
    path: str
    digest: int | None  # of the file's text; None if that is not known

    def differs(self) -> bool:
        return self.digest != hash(_text(self.path))


class Editions:
    """Each import or reload of a local module, to compare with its file later."""

    def __init__(self) -> None:
        self._loads: list[Load] = []
        self._stamps: dict[Load, object] = {}
        self._read: list[tuple[str, files.Stamps]] = []  # by a package, while it was imported

    def add(self, module: str, path: str, is_observed: bool) -> None:
        is_known = is_observed or not _is_newer_than_its_cache(path)
        text = _text(path)
        self._loads.append(load := Load(module, path, hash(text) if is_known else None))
        if read := files.read_on_import(path, text):
            self._read.append((root(module), read))
        self._stamps.setdefault(load, stamp(path))

    def edited(self) -> dict[str, bool]:
        """Whether each module's file differs from its last load, in the order of first imports."""
        return {load.module: load.differs() for load in self._loads}

    def touched(self) -> set[str]:
        """The packages with a file that has been written since the last call."""
        was, self._stamps = self._stamps, {load: stamp(load.path) for load in self._stamps}
        return {root(load.module) for load in was if was[load] != self._stamps[load]}

    def outdated(self) -> dict[str, str]:
        """The packages that may have run other code than a job would, each with an edited file.

        A reload does not end that, as the older definitions live on in whatever has imported them.
        """
        found = {root(load.module): load.path for load in self._loads if load.differs()}
        found |= {name: path for name, read in self._read for path in sorted(files.changed(read))}
        imports = {load: _imported_by(load.path) for load in self._loads} if found else {}
        for package in (pending := list(found)):
            for load, names in imports.items():
                if root(load.module) not in found and (names is None or package in names):
                    found[root(load.module)] = found[package]
                    pending.append(root(load.module))
        return found


def _imported_by(path: str) -> set[str] | None:
    """The packages that a file imports. None if it may be any."""
    if not (code := compiled(_text(path), path)):
        return None
    if (info := code_info(code)).imports_by_text:
        return None
    return {root(each.module) for each in info.imports if not each.level}


def _text(path: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _is_newer_than_its_cache(path: str) -> bool:
    """Whether Python's cache shows that it last imported another text of the file."""
    with contextlib.suppress(OSError), open(importlib.util.cache_from_source(path), "rb") as file:
        now = os.stat(path)
        made_from = cache_header(now.st_mtime, now.st_size)
        return (header := file.read(16)[4:])[:4] == made_from[:4] and header != made_from
    return False
