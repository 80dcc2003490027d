"""Freezing the user's own modules at launch: everything importable that is not installed."""

import contextlib
import functools
import importlib.util
import itertools
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType

from ...analysis.reading.bytecode import CodeInfo, code_info
from ...system import PACKAGE_FOLDER

# Modules that no import statement leads to are frozen too, in case their name is computed. That
# search must end, even when the working directory is a home folder or holds a data set.
MAX_ENTRIES = 3000


@dataclass
class Snapshot:
    sources: dict[str, tuple[str, bytes]] = field(default_factory=dict)  # name: path and content
    reached: dict[str, CodeType | None] = field(default_factory=dict)  # None: does not compile
    code_info: list[CodeInfo] = field(default_factory=list)
    named: list[CodeInfo] = field(default_factory=list)  # without what a computed name may mean

    def names(self) -> set[str]:
        return {name for found in self.code_info for name in found.names}

    def packages(self) -> set[str]:
        """The top-level packages that its code imports."""
        imports = (each for found in self.named for each in found.imports if not each.level)
        return {each.module.partition(".")[0] for each in imports}

    def sets_environment(self) -> bool:
        return any(found.sets_environment for found in self.code_info)

    def index(self) -> dict[str, tuple[str, int, int]]:
        """Each module's path, and its offset and size when the sources are joined."""
        index, offset = {}, 0
        for name, (path, source) in self.sources.items():
            index[name] = (path, offset, len(source))
            offset += len(source)
        return index


@functools.cache
def _installed_roots() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    roots = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    roots += [os.path.join(sys.base_prefix, "DLLs")]  # the compiled part of Windows's stdlib
    # There, `site` also names the environment's own folder, which may be the user's project.
    roots += [each for each in site.getsitepackages() if each != sys.prefix]
    roots += [site.getusersitepackages(), PACKAGE_FOLDER]
    roots += [*map(os.path.realpath, roots)]
    return tuple(os.path.normcase(os.path.join(root, "")) for root in roots)


def is_installed_path(path: str) -> bool:
    path = os.path.normcase(path)
    in_packages_folder = any(
        f"{os.sep}{kind}-packages{os.sep}" in path for kind in ("site", "dist")
    )
    return in_packages_folder or path.startswith(_installed_roots())


def _spec(top: str) -> ModuleSpec | None:
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        return importlib.util.find_spec(top) if top and top != "__main__" else None
    return None


def _places(spec: ModuleSpec | None) -> list[str]:
    """A local package's folders, or a local module's file."""
    if spec is None:
        return []
    places = list(spec.submodule_search_locations or [spec.origin or ""])
    return [p for p in places if os.path.exists(p) and not is_installed_path(os.path.join(p, ""))]


def is_local(name: str) -> bool:
    return bool(_places(_spec(name.partition(".")[0])))


def is_installed(name: str) -> bool:
    return not is_local(name) and _spec(name.partition(".")[0]) is not None


def take_snapshot(modules: Iterable[str], code: list[CodeInfo], portable: bool) -> Snapshot:
    """Freeze these modules, those that the code imports, and so on."""
    importlib.invalidate_caches()
    snapshot = Snapshot(code_info=list(code))
    pending = [*modules, *(name for found in code for name in imported(found, ""))]
    _follow(snapshot, pending)
    snapshot.named = list(snapshot.code_info)
    computes_names = bool(snapshot.names() & {"import_module", "__import__"})
    if portable and not computes_names:  # an unrelated file may hold secrets, so it stays here
        return snapshot
    spare = [name for name in list(sys.modules) if "." not in name and _was_loaded_locally(name)]
    for folder in filter(os.path.isdir, map(os.path.abspath, sys.path)):
        if not is_installed_path(os.path.join(folder, "")):
            spare += [name for name, _ in walk(folder, "", MAX_ENTRIES, depth=1)]
    for top in dict.fromkeys(name.partition(".")[0] for name in spare):
        if len(snapshot.sources) < len(snapshot.reached) + MAX_ENTRIES:
            _freeze_package(snapshot, top)
    if computes_names:
        _follow(snapshot, list(snapshot.sources))  # any of them may be meant
    return snapshot


def _was_loaded_locally(name: str) -> bool:
    with contextlib.suppress(Exception):  # not a module, but something that stands in for one
        origin = object.__getattribute__(sys.modules[name], "__spec__").origin
        return origin.endswith(".py") and not is_installed_path(origin)
    return False


def _follow(snapshot: Snapshot, pending: list[str]) -> None:
    seen: set[str] = set()
    while pending:
        name = pending.pop()
        if not name or name in seen or name in snapshot.reached:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        top, *rest = name.split(".")
        if not rest:
            _freeze_package(snapshot, top)
        else:
            endings = (f"{os.sep}__init__.py", ".py")
            for place, ending in itertools.product(_places(_spec(top)), endings):
                _freeze(snapshot, name, os.path.join(place, *rest) + ending)
        if name in snapshot.sources:
            path_text, source = snapshot.sources[name]
            code = snapshot.reached[name] = compiled(source, path_text)
            if code:
                package = name if path_text.endswith("__init__.py") else name.rpartition(".")[0]
                snapshot.code_info.append(code_info(code))
                pending += imported(code_info(code), package)


def imported_by(source: bytes, spec: ModuleSpec) -> set[str]:
    """The modules that a module's source may import, with their packages."""
    code = compiled(source, spec.origin or "")
    names = set(imported(code_info(code), spec.parent or "")) if code else set()
    return names | {name.partition(".")[0] for name in names}


def imported(found: CodeInfo, package: str) -> Iterator[str]:
    for module, level, names in found.imports:
        with contextlib.suppress(ImportError):
            base = importlib.util.resolve_name("." * level + module, package)
            yield from (base, *(f"{base}.{name}" for name in names))


@functools.lru_cache(maxsize=4096)
def compiled(source: bytes, path: str) -> CodeType | None:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(source, path, "exec", dont_inherit=True)
    return None  # the job that imports it will show why


def _freeze_package(snapshot: Snapshot, top: str) -> None:
    for place in _places(_spec(top)):
        found = walk(place, f"{top}.", MAX_ENTRIES) if os.path.isdir(place) else [(top, place)]
        for name, path in found:
            _freeze(snapshot, name, path)


def _freeze(snapshot: Snapshot, name: str, path: str) -> None:
    # An extension that no import would find was built by the notebook, as `%%cython` does.
    is_built = path.endswith(tuple(EXTENSION_SUFFIXES)) and not PathFinder.find_spec(name)
    if name not in snapshot.sources and (path.endswith(".py") or is_built):
        with contextlib.suppress(OSError):
            snapshot.sources[name] = (os.path.abspath(path), Path(path).read_bytes())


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
