"""What every process of a job has watched: its bars, what it emits, and the files that it writes."""

import contextlib
import os
import sys
from typing import Any

from ..analysis.modules.origins import is_installed_path
from ..analysis.observing.imports import when_imported
from ..analysis.reading import files
from ..store.jobfiles import WROTE
from . import bars
from .emitted import libraries
from .listening import listen
from .reporting import Channel

_MOST_PATHS = 10_000
_writes: list["_Writes"] = []


def install(channel: Channel, may_drive: bool = True) -> None:
    bars.install(channel, may_drive)
    if channel.auto_metrics:
        libraries.install(channel)
    if channel.paths:
        writes = _Writes(channel, os.path.join(channel.paths.folder.parents[1], ""))
        if not _writes:  # a hook cannot be removed, so one serves every job of this process
            sys.addaudithook(_audit)
        _writes[:] = [writes]
        when_imported("torch", writes.watch_torch)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" or event == "os.rename":
        _writes[0].audit(event, arguments)


class _Writes:
    """Notes the paths written outside the store, so that the supervisor can see two jobs share one."""

    def __init__(self, channel: Channel, store: str) -> None:
        self._channel, self._store, self._seen = channel, store, set[str]()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            flags = arguments[2]
            if flags & os.O_WRONLY or (flags & os.O_RDWR and flags & os.O_CREAT):
                self._note(arguments[0], appends=bool(flags & os.O_APPEND))
        elif event == "os.rename":
            self._note(arguments[1])

    def watch_torch(self, torch: Any) -> None:
        """`torch.save` opens its file in C++."""
        listen(torch.serialization, "save", lambda obj, f, *_, **__: self._note(f))
        if torch.save is torch.serialization.save.__wrapped__:
            torch.save = torch.serialization.save

    def _note(self, file: Any, appends: bool = False) -> None:
        with contextlib.suppress(TypeError, OSError):  # a descriptor or a stream; a full disk
            path = os.path.abspath(os.fsdecode(file))
            if "tfevents" in os.path.basename(path):  # TensorBoard reads a folder as one run
                path = os.path.dirname(path)
            # Appending loses nothing, and `tempfile` names its folder when it opens a new file.
            elif appends or os.path.isdir(path):
                return
            if path.startswith(self._store) or path in self._seen or len(self._seen) > _MOST_PATHS:
                return
            self._seen.add(path)
            if files.is_users(path) and not is_installed_path(path):
                self._channel.append("notes", (WROTE, os.path.realpath(path)))
