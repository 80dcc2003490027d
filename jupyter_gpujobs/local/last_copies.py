"""Giving the working directory the last job's copy of each common path, when a sweep ends."""

import contextlib
import json
import os
from typing import Any

from ..store.copies import Copies, discard, files_in, transfer
from ..store.layout import SweepPaths, atomic_write

Stamp = list[int]  # a file's size, and its times of writing and of change


class LastCopies:
    def __init__(self, copies: Copies) -> None:
        self.paths: dict[str, str] = {}  # each with the copy that is to take its place
        self._copies = copies

    def note(self, path: str, copy: str, is_void: bool) -> None:
        if not (is_void and path in self.paths):
            self.paths.pop(path, None)
            self.paths[path] = copy

    def kept(self) -> list[str]:
        """Those that a job has left, and not only used for a while."""
        unclaimed = self._copies.unclaimed
        return [p for p, copy in self.paths.items() if copy != unclaimed(p) and files_in(copy)]

    def publish(self, turns: str) -> None:
        """Copy them, and record what `withdraw` needs. `turns` is the path for which jobs took turns."""
        if not self.paths:
            return
        stamps: dict[str, Stamp] = {}
        for path, copy in self.paths.items():
            with contextlib.suppress(OSError):
                self._copies.rescue(path)
                if turns and os.path.lexists(self._copies.original(path)):  # it was put back
                    discard(path)
                self._copies.put_back_claimed(path)
                transfer(copy, path if os.path.islink(copy) else os.path.realpath(path), keep=True)
                stamps |= {(p := path + each[len(copy) :]): stamp_of(p) for each in files_in(copy)}
        with contextlib.suppress(OSError):
            self._copies.paths.shared.mkdir(exist_ok=True)
            with atomic_write(self._copies.paths.shared / "published") as file:
                file.write(
                    json.dumps({"turns": turns, "paths": self.paths, "files": stamps}).encode()
                )

    def withdraw(self) -> str:
        """Take back what an earlier run published, unless it was edited. Returns `turns`."""
        record = _record(self._copies.paths)
        with contextlib.suppress(OSError):
            for path, stamp in record.get("files", {}).items():
                if (now := stamp_of(path)) and not os.path.islink(path):
                    os.remove(path) if now == stamp else discard(self._copies.original(path))
            for path, copy in record.get("paths", {}).items():
                self.paths |= {} if os.path.isfile(path) else {path: copy}
                for folder, _, _ in os.walk(path, topdown=False):
                    os.rmdir(folder) if not os.listdir(folder) else None
        return str(record.get("turns", ""))


def _record(paths: SweepPaths) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads((paths.shared / "published").read_bytes()))
    return {}


def published(paths: SweepPaths) -> dict[str, Stamp]:
    return dict(_record(paths).get("files", {}))


def stamp_of(path: str) -> Stamp:
    with contextlib.suppress(OSError):
        return [(found := os.stat(path)).st_size, found.st_mtime_ns, found.st_ctime_ns]
    return []
