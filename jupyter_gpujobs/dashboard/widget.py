"""The widget, whose state is the dashboard's parts."""

from collections.abc import Callable, Iterable
from typing import Any

import anywidget

from . import bundle
from .parts import Parts

_PREFIX = "gj:"


class DashboardWidget(anywidget.AnyWidget):
    """Each part is a key of the state.

    Rejected: custom messages. The page misses those that come before its script has loaded, and
    cannot ask again while a cell runs. Also one trait for all parts, which is sent whole each time.
    """

    _esm = bundle.SCRIPT
    _css = bundle.STYLE

    def __init__(
        self, parts: Parts, pulse: Callable[[], str], receive: Callable[[Any], None]
    ) -> None:
        self._parts, self._pulse, self.receive = parts, pulse, receive
        self._batch: dict[str, str] = {}
        super().__init__()
        self.on_msg(lambda _, content, buffers: receive(content))

    def deliver(self, parts: dict[str, str]) -> None:
        self._batch = parts
        self.send_state(_PREFIX)
        self._batch = {}

    def get_state(self, key: str | Iterable[str] | None = None, **options: Any) -> dict[str, Any]:
        if key == _PREFIX:
            return _prefixed(self._batch)
        parts = {"pulse": self._pulse()} | self._parts.whole() if key is None else {}
        return dict(super().get_state(key, **options)) | _prefixed(parts)

    def __repr__(self) -> str:
        return "<Dashboard>"


def _prefixed(parts: dict[str, str]) -> dict[str, str]:
    return {_PREFIX + name: text for name, text in parts.items()}
