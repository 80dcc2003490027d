"""Freezing the user's own modules at launch: everything importable that is not installed."""

import contextlib
import functools
import importlib.util
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType

from ...analysis.modules.origins import is_installed_path, is_standard, source_file
from ...analysis.reading.bytecode import CodeInfo, code_info, compiled, imported, leading_imports
from ...analysis.snapshots import variables

# Modules that no import statement leads to are frozen too, in case their name is computed. That
# search must end, even when the working directory is a home folder or holds a data set.
MAX_ENTRIES = 3000


class Frozen:
    """The local modules' files, as they are now. A `portable` one has only those that are reached."""

    def __init__(self, portable: bool) -> None:
        self.sources: dict[str, tuple[str, bytes]] = {}  # by name: path and content
        self.reached: dict[str, CodeType | None] = {}  # None: does not compile
        self.named: list[CodeInfo] = []  # the code that is shipped, or imported by name
        self.code_info: list[CodeInfo] = []  # and what a computed name may mean
        self.guessed: set[str] = set()  # those of `reached` that only a computed name may mean
        self._seen: set[object] = {""}
        self._places = functools.cache(_places)
        self._has_spares = False
        self._portable = portable
        importlib.invalidate_caches()

    def add(self, modules: Iterable[str], code: list[CodeInfo]) -> None:
        """Freeze these modules, those that the code imports, and so on."""
        new = [each for each in code if id(each) not in self._seen]
        self._seen.update(map(id, new))
        self.code_info += new
        self.named += new + self._follow(
            [*modules, *(n for each in new for n in imported(each.imports, ""))]
        )
        computes_names = any(each.imports_by_text for each in self.named)
        # An unrelated file may hold secrets, so it does not go to another machine.
        if not self._has_spares and (computes_names or not self._portable):
            self._add_spares()
        if computes_names:
            self.guessed |= self.sources.keys() - self.reached.keys()
            self._follow(list(self.sources))

    def _add_spares(self) -> None:
        self._has_spares, modules = True, list(sys.modules.items())
        spare = [name for name, module in modules if "." not in name and source_file(module)]
        for folder in (os.path.abspath(each) for each in sys.path if isinstance(each, str)):
            if os.path.isdir(folder) and not is_installed_path(os.path.join(folder, "")):
                spare += [name for name, _ in walk(folder, "", MAX_ENTRIES, depth=1)]
        for top in dict.fromkeys(name.partition(".")[0] for name in spare):
            if len(self.sources) < len(self.reached) + MAX_ENTRIES and top not in self._seen:
                self._freeze_package(top)

    def _follow(self, pending: list[str]) -> list[CodeInfo]:
        found = []
        while pending:
            if not (name := pending.pop()) or name in self._seen:
                continue
            self._seen.add(name)
            pending.append(name.rpartition(".")[0])
            top, *rest = name.split(".")
            if not rest:
                self._freeze_package(top)
            elif name.rpartition(".")[0] not in self.sources or self._is_package(name):
                endings = (f"{os.sep}__init__.py", ".py")
                for place, ending in itertools.product(self._places(top), endings):
                    self._freeze(name, os.path.join(place, *rest) + ending)
            if name in self.sources:
                path, source = self.sources[name]
                if code := self.reached.setdefault(name, compiled(source, path)):
                    package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
                    found.append(code_info(code))
                    pending += imported(found[-1].imports, package)
        self.code_info += found
        return found

    def _is_package(self, inner: str) -> bool:
        return self.sources[inner.rpartition(".")[0]][0].endswith("__init__.py")

    def _freeze_package(self, top: str) -> None:
        for place in self._places(top):
            found = walk(place, f"{top}.", MAX_ENTRIES) if os.path.isdir(place) else [(top, place)]
            for name, path in found:
                self._freeze(name, path)

    def _freeze(self, name: str, path: str) -> None:
        # An extension that no import would find was built by the notebook, as `%%cython` does.
        is_built = path.endswith(tuple(EXTENSION_SUFFIXES)) and not PathFinder.find_spec(name)
        if name not in self.sources and (path.endswith(".py") or is_built):
            with contextlib.suppress(OSError):
                self.sources[name] = (os.path.abspath(path), Path(path).read_bytes())

    def names(self) -> set[str]:
        return set().union(*(found.names for found in self.code_info))

    def packages(self) -> set[str]:
        """The top-level packages that its code imports."""
        imports = (each for found in self.named for each in found.imports if not each.level)
        return {each.module.partition(".")[0] for each in imports}

    def submodules_named(self, modules: Iterable[str]) -> list[str]:
        """The loaded submodules of those that the code could reach as attributes, as `xml.dom`."""
        pending = [name for name in modules if name and name not in self.sources]
        names, known = self.names(), len(pending)
        for parent in pending:
            inner = (f"{parent}.{n}" for n in names & variables(sys.modules.get(parent)).keys())
            pending += [
                name for name in sorted(inner) if _is_submodule(name) and name not in pending
            ]
        return pending[known:]

    def opening(self, name: str) -> list[str]:
        """The installed modules that importing a local one loads before any local statement runs."""
        found, entered = list[str](), set[str]()

        def only_imports(name: str) -> bool:
            parent = name.rpartition(".")[0]
            if not is_local(name):
                found.append(name)
                return is_installed(name)
            if parent and not only_imports(parent):
                return False
            if name in entered or name not in self.reached:
                return True
            entered.add(name)
            if not (code := self.reached[name]):
                return False
            package = name if self.sources[name][0].endswith("__init__.py") else parent
            leading, is_all = leading_imports(code)
            for each in leading:
                names = list(imported([each], package))
                if not all(map(only_imports, [*names[:1], *filter(is_local, names[1:])])):
                    return False
            return is_all

        only_imports(name)
        return [each for each in found if is_installed(each) and not is_standard(each)]

    def sets_environment(self) -> bool:
        return any(found.sets_environment for found in self.code_info)

    def index(self) -> dict[str, tuple[str, int, int]]:
        """Each module's path, and its offset and size when the sources are joined."""
        index, offset = {}, 0
        for name, (path, source) in self.sources.items():
            index[name] = (path, offset, len(source))
            offset += len(source)
        return index


def _is_submodule(name: str) -> bool:
    return getattr(variables(sys.modules.get(name)).get("__spec__"), "name", "") == name


def _spec(top: str) -> ModuleSpec | None:
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        return importlib.util.find_spec(top) if top and top != "__main__" else None
    return None


def _places(top: str) -> list[str]:
    """A local package's folders, or a local module's file."""
    if (spec := _spec(top)) is None:
        return []
    places = list(spec.submodule_search_locations or [spec.origin or ""])
    return [p for p in places if not is_installed_path(os.path.join(p, "")) and os.path.exists(p)]


def is_local(name: str) -> bool:
    return bool(_places(name.partition(".")[0]))


def is_installed(name: str) -> bool:
    return not is_local(name) and _spec(name.partition(".")[0]) is not None


def walk(root: str, prefix: str, budget: int, depth: int = 20) -> Iterator[tuple[str, str]]:
    """Module names and files under a folder, shallowest first, within a budget of entries."""
    folders = [(root, prefix, depth)]
    for folder, prefix, depth in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (budget := budget - 1) < 0:
                    return
                stem = entry.name.removesuffix(".py")
                if stem != entry.name and "." not in stem:
                    yield prefix[:-1] if stem == "__init__" else prefix + stem, entry.path
                elif depth and stem.isidentifier() and stem != "__pycache__" and entry.is_dir():
                    folders.append((entry.path, f"{prefix}{stem}.", depth - 1))
