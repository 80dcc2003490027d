"""Text as a terminal would show it: enough of one for progress bars, without colours."""

import re

_CONTROL = re.compile(
    r"(\n|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f])"
)
_ANY_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MOVE = re.compile(r"\x1b\[(\d{0,4})([ABGK])")


class Terminal:
    def __init__(self) -> None:
        self.lines = [""]
        self.row = self.column = 0

    def feed(self, text: str) -> None:
        # The current line is a list meanwhile, since a long one may come in very many pieces.
        row, cells = self.row, list(self.lines[self.row])
        for position, piece in enumerate(_CONTROL.split(text)):
            if position % 2:
                self._control(piece, cells)
                if self.row != row:
                    self.lines[row] = "".join(cells)
                    row, cells = self.row, list(self.lines[self.row])
            elif piece:
                cells += " " * (self.column - len(cells))
                cells[self.column : self.column + len(piece)] = piece
                self.column += len(piece)
        self.lines[row] = "".join(cells)

    def _control(self, code: str, cells: list[str]) -> None:
        if code == "\n":
            self.row, self.column = self.row + 1, 0
            if self.row == len(self.lines):
                self.lines.append("")
        elif code == "\r":
            self.column = 0
        elif code == "\b":
            self.column = max(0, self.column - 1)
        elif move := _MOVE.fullmatch(code):
            count = int(move[1] or 0)
            if move[2] == "A":
                self.row = max(0, self.row - (count or 1))
            elif move[2] == "B":
                self.row = min(len(self.lines) - 1, self.row + (count or 1))
            elif move[2] == "G":
                self.column = max(0, count - 1)
            elif count == 1:
                cells[: self.column] = " " * min(self.column, len(cells))
            else:
                del cells[0 if count else self.column :]


def render(text: str) -> str:
    text = _COLOUR.sub("", text)  # most codes are these, and leave the text as it is
    # Erasing to the end of a line does nothing either, unless the cursor can have moved back.
    if not _ANY_CONTROL.search(plain := text.replace("\x1b[K", "")):
        return plain
    terminal = Terminal()
    terminal.feed(text)
    return "\n".join(terminal.lines)


def without_escapes(text: str) -> str:
    """Remove control codes, except those that end or restart a line."""
    if not _ANY_CONTROL.search(text):
        return text
    return _CONTROL.sub(lambda code: code[0] if code[0] in "\r\n" else "", text)
