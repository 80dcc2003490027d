"""The named pieces of JSON that a page draws, each sent again only when it has changed.

page/parts.js gives their shapes.
"""

import json
import math
from typing import Any

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_URGENT = ("head", "cards", "running")


def encode(value: object) -> str:
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def _finite(value: Any) -> Any:
    """The value with text for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    return value


class Parts:
    def __init__(self) -> None:
        self.stamp = 0  # of the latest change
        self._parts: dict[str, tuple[int, str]] = {}  # in the order of their stamps

    def put(self, name: str, value: object) -> int:
        """Set a part, and return how many bytes that leaves to send."""
        text = encode(value)
        if name in self._parts and self._parts[name][1] == text:
            return 0
        self.stamp += 1
        self._parts.pop(name, None)
        self._parts[name] = self.stamp, text
        return len(text)

    def whole(self) -> dict[str, str]:
        return {name: text for name, (_, text) in self._parts.copy().items()}

    def since(self, stamp: int, room: int) -> tuple[dict[str, str], int]:
        """About `room` bytes of what changed after that stamp, and the stamp that they bring it to."""
        found, reached = {}, stamp
        for name, (changed, text) in self._parts.items() if stamp < self.stamp else ():
            if changed > stamp and (room > 0 or name in _URGENT):
                found[name] = text
                reached = changed if room > 0 else reached
                room -= len(text)
        return found, self.stamp if room > 0 else reached

    def shed(self, room: int) -> bool:
        """Keep the smallest parts, up to `room` bytes. Returns whether any were dropped."""
        for name in sorted(self._parts, key=lambda name: len(self._parts[name][1])):
            if (room := room - len(self._parts[name][1])) < 0:
                del self._parts[name]
        return room < 0
