"""Recording the files that a job reads and writes, for a resume and for the supervisor's watch."""

import contextlib
import os
import stat
import threading
import time
from collections import defaultdict
from pathlib import Path

from ...analysis.modules.origins import is_installed_path, stamp
from ...store import inputs, jobfiles
from ...store.following import Follower, append_lines
from ...store.layout import JobPaths
from ...store.patterns import PathRules, is_inside, is_users
from ..reporting import Channel

_FEW, _SMALL = 50, 1 << 20  # files and bytes that are cheaper to digest again than to look up
_CODE = (".py", ".pyc", ".pyi", ".so", ".pyd", ".sh")  # which a fingerprint covers, or `ran`
_FILE_CLOCK_LAG = 0.02  # seconds by which a file's time may be before its writing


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
    def __init__(
        self, channel: Channel, paths: JobPaths, version: int, rules: PathRules, manifest: Path
    ) -> None:
        self._rules, self._manifest, self._editable = rules, manifest, dict[str, object]()
        self._channel, self._sweep, self._started = channel, paths.sweep, channel.started
        self._store = str(self._sweep.folder.parent)
        self._log = Follower(self._sweep.inputs(version))
        self._logged = defaultdict[str, dict[tuple[int, int], str]](dict)
        self._read, self._written, self._ran = set[str](), set[str](), set[str]()
        self._sources = defaultdict[bytes, set[str]](set)  # the Python files read, by their text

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
        if path.endswith(".py") and self.is_data(path) and os.path.isfile(path):
            with contextlib.suppress(OSError):
                self._sources[Path(path).read_bytes().replace(b"\r", b"")].add(path)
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
                self._record(path, found, len(self._read) > _FEW or found.st_size > _SMALL)

    def compiled(self, source: object) -> None:
        """Note a file whose text is about to run. One that is only copied or shown is no input."""
        if self._sources and type(source) is bytes and source:
            for path in self._sources.get(source.replace(b"\r", b""), ()):
                self.ran(path)

    def ran(self, path: str) -> None:
        """Note code that was not frozen, as a script with a computed name. Refuse an edit to it."""
        is_known = path in self._ran or path in self._written
        if is_known or not self.is_data(path) or not os.path.isfile(path):
            return
        found = os.stat(path)
        is_new = found.st_mtime_ns > self._manifest.stat().st_mtime_ns
        if is_new:
            name, *_, digest = inputs.file_line(self._sweep, path)[1:]
            if set(self._logged_states(name).values()) - {digest}:
                raise RuntimeError(
                    f"{name} has changed since other jobs of this sweep ran it. Launch again."
                )
        may_be_its_work = is_new and found.st_mtime > self._started - _FILE_CLOCK_LAG
        if not may_be_its_work:
            with contextlib.suppress(OSError):
                self._record(path, found, is_new or len(self._ran) > _FEW)
        self._ran.add(path)

    def _record(self, path: str, found: os.stat_result, look_up: bool) -> None:
        logged = self._logged_states(inputs.name_of(self._sweep, path)) if look_up else {}
        if (found.st_size, found.st_mtime_ns) not in logged:
            append_lines(self._log.path, inputs.file_line(self._sweep, path))

    def _logged_states(self, name: str) -> dict[tuple[int, int], str]:
        """The digest for each size and time that the sweep's jobs have found that file with."""
        for kind, *rest in self._log.json_lines():
            if kind == "file":
                self._logged[rest[0]][rest[1], rest[2]] = rest[3]
        return self._logged[name]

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
