"""Filling once what the code fills only if it is missing, while the other jobs wait.

A fill lasts until its statement ends, which tracing that one frame shows.
"""

import dis
import json
import os
import sys
import time
from pathlib import Path
from types import FrameType
from typing import Any

from ... import system
from ...analysis import generators
from ...store.copies import wait_for_lock
from ...store.following import Follower, append_lines, size_of
from ...store.patterns import is_users
from .own import FILLING, OwnFiles
from .usage import unwatched

_CLOCK_TICK = 0.02  # seconds; files have coarser times than the clock


class Fills:
    def __init__(self, files: OwnFiles) -> None:
        self._files, self._copies, self._guards = files, files.copies, files.rules.named.guards
        self._lock: int | None = None
        files.on_fill = self._note

    def _guard(self) -> tuple[FrameType, tuple[int, int, int, bool]] | None:
        frame: FrameType | None = sys._getframe() if self._guards else None
        while frame:
            for guard in self._guards.get(frame.f_code.co_filename, ())[::-1]:
                if guard[0] <= (frame.f_lineno or 0) <= (guard[1] or guard[2]):
                    return frame, guard
            frame = frame.f_back
        return None

    def look(self, path: str) -> None:
        """The job is about to see whether the path exists."""
        if os.environ.get(FILLING):
            return self._note(path)
        if not (found := self._guard()) or not found[1][3] or self._files.to_read(path) != path:
            return None
        frame, (first, looks_until, last, _) = found
        if not (looks_until or is_users(path)):  # a library's own cache
            return None
        record = self._copies.fill(f"{frame.f_code.co_filename} {first}")
        if os.path.lexists(path) and not size_of(record):
            return None
        if _is_own(record):
            return None
        lock = wait_for_lock(record)
        self._copies.undo_fill(record, lock, -1)  # of a job that was killed
        if os.path.lexists(path) or _is_own(record):
            return os.close(lock)
        system.after_fork(self._let_go)
        self._lock, self._record, os.environ[FILLING] = lock, record, "1"
        self._note(path)
        self._began = record.stat().st_ctime_ns
        self._draws = generators.states() if looks_until else {}
        return self._trace(frame, range(first, last + 1))

    def _note(self, path: str) -> None:
        if self._lock is not None and not os.path.lexists(path):
            os.lseek(self._lock, 0, os.SEEK_END)
            os.write(self._lock, f"{json.dumps(path)}\n".encode())

    def _trace(self, frame: FrameType, lines: range) -> None:
        usual, own, handling = sys.gettrace(), frame.f_trace, sys.exc_info()[1]

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "return" or (event == "line" and frame.f_lineno not in lines):
                frame.f_trace = own
                sys.settrace(usual)
                last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
                has_raised = event == "return" and not last.startswith(
                    ("RETURN", "YIELD", "RESUME")
                )
                self.end(has_raised or sys.exc_info()[1] is not handling)
                return own
            return trace

        sys.settrace(usual or (lambda *_: None))
        frame.f_trace = trace

    def end(self, has_failed: bool) -> None:
        if (lock := self._lock) is None:
            return
        record, files, now = self._record, self._files, generators.states()
        with unwatched:
            made = [path for path in Follower(record).json_lines() if os.path.lexists(path)]
            has_drawn = bool(made) and any(now[name] != was for name, was in self._draws.items())
            if has_drawn:  # so another job would have made something else
                record.with_suffix(".own").touch()
            if has_failed or has_drawn:
                for path in (
                    made
                    if files.takes_turns
                    else self._copies.undo_fill(record, lock, files.number)
                ):
                    files.adopt(path)
            elif made:
                os.write(lock, b"\n")
                append_lines(self._copies.paths.written, [self._began, record.stat().st_ctime_ns])
                time.sleep(_CLOCK_TICK)
            os.ftruncate(lock, 0)
        del os.environ[FILLING]
        self._let_go()

    def _let_go(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None


def _is_own(record: Path) -> bool:
    return record.with_suffix(".own").exists()
