"""A job's log, which cannot fill the disk."""

import contextlib
import os
from collections import deque
from pathlib import Path

from .. import system

HEAD, TAIL = 256 << 20, 4 << 20  # bytes of a job's output, and then of each attempt's


class LogFile:
    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, -1
        self._size = self._held = self._dropped = 0
        self._tail: deque[bytes] = deque()

    def write(self, data: bytes) -> None:
        if self._size < HEAD:
            self._append(data)
            return
        if not self._tail:
            self._append(
                f"\n[Over {HEAD >> 20} MB. The log's end follows when the attempt ends.]\n".encode()
            )
        self._tail.append(data)
        self._held += len(data)
        while self._held > TAIL:
            size = len(self._tail.popleft())
            self._held, self._dropped = self._held - size, self._dropped + size

    def close(self) -> None:
        if self._dropped:
            self._append(f"[{self._dropped:,} bytes were left out here.]\n".encode())
        if self._tail:
            self._append(b"".join(self._tail))
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def _append(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk loses these lines, not the job
            if self._descriptor < 0:
                self._descriptor = system.open_file(
                    self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT
                )
                self._size = os.fstat(self._descriptor).st_size
            self._size += os.write(self._descriptor, data)
