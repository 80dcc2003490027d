"""Showing a live log, at a cost that does not depend on how fast the job writes."""

import re
from pathlib import Path

from ..store.following import Follower
from ..store.terminal import Terminal
from ..wording import cut_middle

_LOG_BYTES = 16 << 10  # per read
_LINE_LENGTH = 4000
_CURSOR_UP = re.compile(r"\x1b\[\d*A")
_HALF_AN_ESCAPE = re.compile(r"\x1b(\[[0-?]{0,16})?\Z")


class LogTail:
    """Splits a growing log into lines that are final, and those that a bar may still rewrite."""

    def __init__(self, path: Path) -> None:
        self._follower = Follower(path)
        self._start_over()

    def _start_over(self) -> None:
        self._terminal = Terminal()
        self._held = ""
        self._open_lines = 1

    def read(self) -> tuple[int, list[str], str]:
        """Return the number of bytes skipped, the lines that became final, and the rest."""
        new = "".join(self._follower.text(_LOG_BYTES, newest=True))
        if skipped := self._follower.skipped:
            self._start_over()
        new = self._held + new
        half = _HALF_AN_ESCAPE.search(new)
        new, self._held = (new[: half.start()], half[0]) if half else (new, "")
        if _CURSOR_UP.search(new):  # nested bars
            self._open_lines = 8
        terminal = self._terminal
        terminal.feed(new)
        lines = [cut_middle(line, _LINE_LENGTH) for line in terminal.lines]
        final = max(0, min(terminal.row, len(lines) - self._open_lines))
        terminal.lines, terminal.row = lines[final:], terminal.row - final
        terminal.column = min(terminal.column, _LINE_LENGTH)
        return skipped, lines[:final], "\n".join(terminal.lines).rstrip()
