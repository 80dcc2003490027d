"""Saying what a launch is doing, once it has taken long."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from ..analysis.modules.origins import shell

_PATIENCE = 3.0  # seconds
_listener: ContextVar[Callable[[str], None]] = ContextVar("listener", default=lambda text: None)


def doing(text: str) -> None:
    _listener.get()(text)


@contextlib.contextmanager
def shown_if_slow() -> Iterator[None]:
    """Show the latest text, in a line that goes away afterwards."""
    line, lock, latest = _Line(), threading.Lock(), [""]

    def hear(text: str | None = None) -> None:
        with lock:
            latest[0] = text or latest[0]
            if latest[0] and (text is None or line.is_shown):
                line.show(f"{latest[0]}...")

    token, timer = _listener.set(hear), threading.Timer(_PATIENCE, hear)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        _listener.reset(token)
        if line.is_shown:
            line.show("")


class _Line:
    is_shown = False

    def show(self, text: str) -> None:
        if kernel := getattr(shell(), "kernel", None):
            if kernel.get_parent().get("content", {}).get("allow_stdin"):  # somebody is there
                where = {"transient": {"display_id": f"launch {id(self)}"}, "update": self.is_shown}
                shell().display_pub.publish({"text/plain": text} if text else {}, **where)
        elif sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        self.is_shown = True
