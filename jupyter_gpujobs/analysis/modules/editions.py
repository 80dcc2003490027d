"""Which text of each local module the kernel has run, since a job runs what is on disk at launch."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...store.patterns import ANY
from ..reading import files
from ..reading.bytecode import CodeInfo, cache_header, code_info, compiled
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
        self._packages: dict[str, set[str]] = {}  # with their files
        self._imports: dict[str, set[str]] = {}  # by package
        self._code: dict[str, list[CodeInfo]] = {}
        self._below = functools.cache(self._find_below)
        self._read: list[tuple[str, files.Stamps]] = []  # by a package, while it was imported

    def add(self, module: str, path: str, is_observed: bool) -> None:
        is_known = is_observed or not _is_newer_than_its_cache(path)
        text = _text(path)
        self._loads.append(load := Load(module, path, hash(text) if is_known else None))
        if read := files.read_on_import(path, text):
            self._read.append((root(module), read))
        self._stamps.setdefault(load, stamp(path))
        self._packages.setdefault(root(module), set()).add(path)
        self._imports.pop(root(module), None)
        self._code.pop(root(module), None)
        self._below.cache_clear()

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
        if found:
            self._imports, self._code = {}, {}
            self._below.cache_clear()
        for package in sorted(self._packages) if found else ():
            if edited := self.imported_by({package}) & found.keys():
                found.setdefault(package, found[min(edited)])
        return found

    def code(self, packages: Iterable[str]) -> list[CodeInfo]:
        """That of the modules which have been imported, if those are local packages."""
        local = self._packages.keys() & packages
        for name in local - self._code.keys():
            found = (compiled(_text(path), path) for path in self._packages[name])
            self._code[name] = [code_info(each) for each in found if each]
        return [each for name in local for each in self._code[name]]

    def imported_by(self, packages: set[str]) -> set[str]:
        """The local packages that those import, directly or not, and whose state they may so use."""
        every = self._packages.keys()
        if ANY in packages:
            return set(every)
        return set().union(*map(self._below, every & packages)) if len(every) > 1 else set()

    def _find_below(self, package: str) -> set[str]:
        found, every = set[str](), self._packages.keys()
        for name in (pending := [package]):
            if name not in self._imports:
                self._imports[name] = _imported_by(self.code([name]))
            own = self._imports[name]
            pending += (new := (every if ANY in own else every & own) - found)
            found |= new
        return found


def _imported_by(code: list[CodeInfo]) -> set[str]:
    named = {root(each.module) for info in code for each in info.imports if not each.level}
    return named | {ANY for info in code if info.imports_by_text}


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
