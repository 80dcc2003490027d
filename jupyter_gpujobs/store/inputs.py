"""The data files and packages that a version of a sweep's code used, and whether they have changed.

Its log has a line for each: `file`, `listing`, `installed` at a launch, `imported`, and `filled`
for a job that changed a memory map, with one of the items as it was before.
"""

import contextlib
import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any

import xxhash

from .following import Follower
from .layout import SweepPaths
from .patterns import is_inside

LARGEST_DIGESTED = 2 << 30  # bytes. A job may read only a part of a larger file.
_MOST_NAMES = 2000
Line = list[Any]


def name_of(paths: SweepPaths, path: str) -> str:
    """From the store's folder if it lies beside that, so that the two can be moved together."""
    home = str(paths.folder.parents[1])
    return os.path.relpath(path, home) if is_inside(path, home) else path


def _path_of(paths: SweepPaths, name: str) -> str:
    return os.path.normpath(paths.folder.parents[1] / name)


def file_line(paths: SweepPaths, path: str, largest: int = LARGEST_DIGESTED) -> Line:
    found = os.stat(path)
    stamp = found.st_size, found.st_mtime_ns
    return [
        "file",
        name_of(paths, path),
        *stamp,
        _digest(path, *stamp) if stamp[0] <= largest else "",
    ]


@functools.lru_cache(maxsize=1024)
def _digest(path: str, size: int, time: int) -> str:
    found = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 20):
            found.update(piece)
    return found.hexdigest()


def listing_line(paths: SweepPaths, pattern: str) -> Line:
    """With the names that match a glob pattern or, if they are many, their digest."""
    names = _matches(paths, pattern)
    return [
        "listing",
        name_of(paths, pattern),
        names if len(names) <= _MOST_NAMES else _digest_of(names),
    ]


def _matches(paths: SweepPaths, pattern: str) -> list[str]:
    found = glob.glob(pattern, recursive=True)
    return sorted(name_of(paths, each) for each in found if "__pycache__" not in each)


def _digest_of(names: list[str]) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(names)))


def installed() -> dict[str, str]:
    """The version of each distribution, from the names of its folders. Reading them is slow."""
    found: dict[str, str] = {}
    for folder in (each for each in sys.path if isinstance(each, str)):
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith("-info") and (parts := re.match(r"([^-]+)-(.+)\.\w+-info", name)):
                    found.setdefault(parts[1].lower(), parts[2])
    return found


def used(paths: SweepPaths, version: int) -> dict[str, str]:
    """The version of each package that those jobs imported, and words for each file that they read."""
    found, versions, imported = dict[str, str](), dict[str, str](), set[str]()
    for kind, first, *rest in Follower(paths.inputs(version)).json_lines():
        if kind == "installed":
            versions = first
        elif kind == "imported":
            imported.update(first)
        elif kind == "file":
            found[f"the file {first}"] = f"{rest[0]:,} bytes, {rest[2][:8] or 'no digest'}"
    owners = _owners(frozenset(installed().items())) if imported else {}
    names = {re.sub(r"[-.]", "_", n).lower() for k in imported for n in owners.get(k, [k])}
    return found | {f"the package {k}": v for k, v in sorted(versions.items()) if k in names}


@functools.lru_cache(maxsize=1)
def _owners(versions: object) -> dict[str, list[str]]:
    """The distributions of each package. Slow, so kept for as long as those versions are installed."""
    return dict(import_module("importlib.metadata").packages_distributions())


def written(paths: SweepPaths) -> set[str]:
    return {
        _path_of(paths, each) for each in Follower(paths.written).json_lines() if type(each) is str
    }


def changes(paths: SweepPaths, version: int) -> list[str]:
    """Words for what is no longer as those jobs had it. What the sweep itself wrote is no change."""
    lines = list(Follower(paths.inputs(version)).json_lines())
    own, now = (written(paths), installed()) if lines else (set(), {})
    holding = {folder for path in own for folder in _with_parents(path)}

    def is_own(name: str) -> bool:
        return (path := _path_of(paths, name)) in holding or not own.isdisjoint(_with_parents(path))

    changed, matched, packages, versions = dict[str, None](), set(), set(), dict[str, str]()
    for kind, *rest in sorted(lines, key=lambda line: line[0] == "file" and not line[4]):
        if kind == "installed":
            versions = {k: v for k, v in rest[0].items() if v != now.get(k, v)}
        elif kind == "imported":
            packages |= {(k, v, name) for k, v in versions.items() for name in rest[0]}
        elif kind == "filled":
            if _is_undone(paths, *rest):
                changed[f"what its jobs wrote to {rest[0]}"] = None
        elif (state := repr(rest[:3])) not in matched:
            matched.add(state)
            if kind == "listing" and _has_other_names(paths, is_own, *rest):
                changed[f"what matches {rest[0]}"] = None
            elif kind == "file" and not is_own(rest[0]) and not _is_unchanged(paths, *rest[:4]):
                changed[f"the file {rest[0]}"] = None
    upgraded = {(k, v) for k, v, name in packages if name in _modules_of(k, now[k])}
    return [*changed, *(f"the package {k} ({v}, now {now[k]})" for k, v in sorted(upgraded))]


def _with_parents(path: str) -> Iterator[str]:
    while path != (parent := os.path.dirname(path)):
        yield path
        path = parent


def _has_other_names(
    paths: SweepPaths, is_own: Callable[[str], bool], pattern: str, was: list[str] | str
) -> bool:
    now = _matches(paths, _path_of(paths, pattern))
    if isinstance(was, str):
        return _digest_of(now) != was and not any(map(is_own, now))
    return not all(map(is_own, {*now} ^ {*was}))


def _is_undone(paths: SweepPaths, name: str, offset: int, before: str) -> bool:
    """Whether a map has lost a job's changes, as it does when Run All makes it anew."""
    with contextlib.suppress(OSError), open(_path_of(paths, name), "rb") as file:
        file.seek(offset)
        return file.read(len(before) // 2).hex() == before
    return False


def _is_unchanged(paths: SweepPaths, name: str, size: int, time: int, digest: str) -> bool:
    with contextlib.suppress(OSError):
        now = os.stat(path := _path_of(paths, name))
        is_same = now.st_mtime_ns == time or (
            digest and digest == _digest(path, now.st_size, now.st_mtime_ns)
        )
        return bool(now.st_size == size and is_same)
    return False


@functools.lru_cache(maxsize=256)
def _modules_of(distribution: str, version: str) -> Iterable[str]:
    metadata = import_module("importlib.metadata")
    files = [
        file for each in metadata.distributions(name=distribution) for file in each.files or ()
    ]
    return {distribution, *(file.parts[0].partition(".")[0] for file in files)}
