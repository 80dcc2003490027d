"""Text as a terminal would show it: enough of one for progress bars, without colours."""

import re

_CONTROL = re.compile(
    r"(\n|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f])"
)
_ANY_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOVE = re.compile(r"\x1b\[(\d{0,4})([ABGK])")


class Terminal:
    def __init__(self) -> None:
        self.lines = [""]
        self.row = self.column = 0

    def feed(self, text: str) -> None:
        for position, piece in enumerate(_CONTROL.split(text)):
            if position % 2:
                self._control(piece)
            elif piece:
                line, end = self.lines[self.row].ljust(self.column), self.column + len(piece)
                self.lines[self.row] = line[: self.column] + piece + line[end:]
                self.column = end

    def _control(self, code: str) -> None:
        if code == "\n":
            self.row, self.column = self.row + 1, 0
            if self.row == len(self.lines):
                self.lines.append("")
        elif code == "\r":
            self.column = 0
        elif code == "\b":
            self.column = max(0, self.column - 1)
        elif move := _MOVE.fullmatch(code):
            count, line = int(move[1] or 0), self.lines[self.row]
            if move[2] == "A":
                self.row = max(0, self.row - (count or 1))
            elif move[2] == "B":
                self.row = min(len(self.lines) - 1, self.row + (count or 1))
            elif move[2] == "G":
                self.column = max(0, count - 1)
            else:
                before, after = line[: self.column], line[self.column :].rjust(len(line))
                self.lines[self.row] = {0: before, 1: after}.get(count, "")


def render(text: str) -> str:
    if not _ANY_CONTROL.search(text):
        return text
    terminal = Terminal()
    terminal.feed(text)
    return "\n".join(terminal.lines)


def without_escapes(text: str) -> str:
    """Remove control codes, except those that end or restart a line."""
    return _CONTROL.sub(lambda code: code[0] if code[0] in "\r\n" else "", text)


def one_line(text: str) -> str:
    """Make a user's text safe to print, by spelling its control characters out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
