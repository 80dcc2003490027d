"""Telling the watch of each import, so that it copies a module before any statement can change it."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import FrameType, ModuleType

from .. import generators
from ..observing import imports
from ..reading.syntax import root
from ..snapshots import variables
from .history import Change, Import
from .origins import is_installed_path, is_kernel_machinery, is_standard, source_file
from .places import look
from .watch import ModuleWatch

_BETWEEN = ("importlib", "_frozen_importlib", "contextlib", "jupyter_gpujobs")  # an import and us


class ImportWatch:
    def __init__(self, watch: ModuleWatch) -> None:
        self._watch, self._thread = watch, threading.get_ident()
        self._stack: list[tuple[ModuleType, Import | None]] = []
        self._reloaded: list[Change] = []
        imports.ImportHook(self._wants, self._around).install()

    def _wants(self, name: str) -> bool:
        """Whether to watch this import: not within a library's, nor within one of the same package."""
        if threading.get_ident() != self._thread or is_kernel_machinery(name):
            return False
        if not self._stack:
            return True
        outer = self._stack[-1][1]
        return bool(outer and outer.is_local and root(name) != root(outer.name))

    def _around(self, spec: ModuleSpec) -> imports.Around | None:
        is_own = isinstance(spec.loader, SourceFileLoader | ExtensionFileLoader)
        return self._import if is_own else None  # other loaders serve many modules

    @contextlib.contextmanager
    def _import(self, module: ModuleType) -> Iterator[None]:
        watch, name, found, started = self._watch, module.__name__, None, time.thread_time()
        with watch.quietly():
            found = self._begin(module)
        self._stack.append((module, found))
        watch.unfinished.append(root(name))
        try:
            yield
        except BaseException:
            watch.history[:] = [each for each in watch.history if each is not found]
            raise
        finally:
            del self._stack[-1], watch.unfinished[-1]
            with watch.quietly():
                self._end(name, found)
            watch.started += (time.thread_time() - started) * (not self._stack)

    def _begin(self, module: ModuleType) -> Import | None:
        watch, name, is_local = self._watch, module.__name__, bool(source_file(module))
        self._reloaded = watch.forget(name) or self._reloaded
        is_lazy = not (is_local or is_users_import(sys._getframe()))
        if is_lazy and (is_standard(name) or not (watch.running and watch.running.aims)):
            return None
        if self._stack:  # what the local module that imports it has done so far
            importer, outer = self._stack[-1]
            named = map(watch.package_of, list(variables(importer).values()))
            watch.look(watch.around(named), outer)
        elif not is_standard(name):
            watch.catch_up()
        found = Import(name, watch.running, is_local, is_lazy=is_lazy)
        if is_local:
            found.environment, found.draws = os.environ.copy(), generators.states()
            with contextlib.suppress(OSError):  # it was removed
                found.folder = os.getcwd()
        watch.history.append(found)
        return found

    def _end(self, name: str, found: Import | None) -> None:
        known = set(self._watch.contents.packages)
        referred = self._watch.add_new(name)
        if not self._stack:  # a reload leaves the names that the file does not assign
            self._watch.history += [c for c in self._reloaded if look(c.place) is c.value]
            self._reloaded = []
        if not found:
            return
        if not is_standard(name):
            found.refers_to, found.loaded = referred, self._watch.contents.packages.keys() - known
            self._watch.look(referred | {root(name)}, found)
        now = generators.states() if self._stack or found.is_local else {}
        found.draws = {k: v for k, v in found.draws.items() if now.get(k, v) != v}
        for _, outer in self._stack:  # which may go on to draw from a generator that is new
            if outer and not found.is_local:
                outer.draws = now | outer.draws


def is_users_import(frame: FrameType | None) -> bool:
    """Whether the user's code asked for the import that is under way, and not a library's."""
    while frame and str(frame.f_globals.get("__name__")).startswith(_BETWEEN):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else "<frozen"
    return not (file.startswith("<frozen") or is_installed_path(file))
