"""Telling whether what a process has imported would still be imported alike."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ...analysis.modules.origins import is_installed_path


class Freshness:
    def __init__(self) -> None:
        self._folders = [entry for entry in sys.path if is_installed_path(os.path.join(entry, ""))]
        self._listing = self._list()
        self._files: dict[str, object] = {}
        self._opened: list[str] | None = None
        sys.addaudithook(self._audit)
        self.add(file for each in sys.modules.values() if (file := getattr(each, "__file__", None)))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note the files that are read meanwhile, such as a library's settings, or looked for."""
        opened = self._opened = list[str]()
        stat = os.stat

        @functools.wraps(stat)
        def noting(path: Any, *arguments: Any, **options: Any) -> Any:
            if self._opened is not None and not isinstance(path, int):
                self._opened.append(os.path.abspath(os.fsdecode(path)))
            return stat(path, *arguments, **options)

        os.stat = noting  # which Python does not audit
        try:
            yield
        finally:
            self._opened, os.stat = None, stat
        self.add(path for path in opened if not path.startswith(("/proc/", "/sys/", "/dev/")))

    def add(self, paths: Iterable[str]) -> None:
        self._files |= {path: _stamp(path) for path in paths if not path.endswith(".pyc")}

    def has_changed(self) -> bool:
        files = self._files.items()
        return self._list() != self._listing or any(_stamp(path) != was for path, was in files)

    def _list(self) -> list[set[str]]:
        """What is installed. A folder's time would also change when Python caches a module."""
        present = (folder for folder in self._folders if os.path.isdir(folder))
        return [set(os.listdir(folder)) - {"__pycache__"} for folder in present]

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._opened is not None and event == "open" and not isinstance(arguments[0], int):
            is_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
            self._opened += [os.path.abspath(os.fsdecode(arguments[0]))] * is_read


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return os.path.isdir(path) or (status.st_mtime_ns, status.st_size, status.st_ino)
