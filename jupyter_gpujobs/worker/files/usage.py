"""Recording the files that a job reads and writes, for a resume and for the supervisor's watch."""

import contextlib
import os
import stat
import threading
import time

from ...analysis.modules.origins import is_installed_path, stamp
from ...store import inputs, jobfiles
from ...store.following import Follower, append_lines
from ...store.layout import JobPaths
from ...store.patterns import PathRules, is_inside, is_users
from ..reporting import Channel

_FEW, _SMALL = 50, 1 << 20  # files and bytes that are cheaper to digest again than to look up
_CODE = (".py", ".pyc", ".pyi", ".so", ".pyd", ".sh")  # which a fingerprint covers


class _Unwatched(threading.local):
    """Inside it, this thread's use of files is ours, and not the job's."""

    depth = 0
    approved = ""  # the path that was last chosen for the job to write to

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


unwatched = _Unwatched()


class FileUsage:
    def __init__(self, channel: Channel, paths: JobPaths, version: int, rules: PathRules) -> None:
        self._rules, self._editable = rules, dict[str, object]()
        self._channel, self._sweep, self._started = channel, paths.sweep, time.time()
        self._store = str(self._sweep.folder.parent)
        self._log = Follower(self._sweep.inputs(version))
        self._logged: set[tuple[object, ...]] = set()
        self._read, self._written = set[str](), set[str]()

    def is_data(self, path: str) -> bool:
        """Whether it is the user's, and not a library's or ours. Another job's folder is the user's."""
        if is_inside(path, self._store):
            return f"{os.sep}files{os.sep}" in path and not is_inside(path, str(self._sweep.folder))
        return (is_users(path) or self._rules.is_named_itself(path)) and not is_installed_path(
            os.path.dirname(path) + os.sep
        )

    def has_read(self, path: str) -> bool:
        return path in self._read

    def read(self, path: str) -> None:
        if (
            path in self._read
            or path in self._written
            or path.endswith(_CODE)
            or not self.is_data(path)
        ):
            return
        self._read.add(path)
        with contextlib.suppress(OSError):
            found = os.stat(path)
            # A newer one is the work of this job's native code, or of another job's.
            if stat.S_ISREG(found.st_mode) and not self._started < found.st_mtime <= time.time():
                if len(self._read) > _FEW or found.st_size > _SMALL:
                    self._logged.update(
                        tuple(e[1:4]) for e in self._log.json_lines() if len(e) == 5
                    )
                name = inputs.name_of(self._sweep, path)
                if (name, found.st_size, found.st_mtime_ns) not in self._logged:
                    append_lines(self._log.path, inputs.file_line(self._sweep, path))

    def listed(self, pattern: str) -> None:
        if pattern not in self._read and self.is_data(pattern):
            self._read.add(pattern)
            with contextlib.suppress(OSError):
                append_lines(self._log.path, inputs.listing_line(self._sweep, pattern))

    def may_change(self, path: str) -> None:
        """Note a file that is open for reading and writing, as a database or a memory map often is."""
        if path not in self._editable and self.is_data(path):
            self._editable[path] = stamp(path)
            self.read(path)
            with contextlib.suppress(OSError):
                append_lines(self._sweep.written, {"open": inputs.name_of(self._sweep, path)})

    def filled(self, path: str, offset: int, before: bytes) -> None:
        """Note an item of a memory map that the job has changed."""
        with contextlib.suppress(OSError):
            name = inputs.name_of(self._sweep, path)
            append_lines(self._log.path, ["filled", name, offset, before.hex()])

    def finish(self) -> None:
        for path in [path for path, was in self._editable.items() if stamp(path) != was]:
            self.wrote(path)

    def wrote(self, path: str) -> None:
        if path not in self._written and not is_inside(path, self._store):
            self._written.add(path)
            if path.endswith((".py", ".sh")):
                self._channel.append("notes", (jobfiles.WROTE, os.path.realpath(path)))
            if self.is_data(path):
                with contextlib.suppress(OSError):
                    append_lines(self._sweep.written, inputs.name_of(self._sweep, path))

    def note_turns(self, path: str) -> None:
        self._channel.append("notes", (jobfiles.TURNS, path))
