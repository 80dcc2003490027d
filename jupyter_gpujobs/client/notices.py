"""Telling the user something, in a way that no warning filter hides."""

import contextlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from ..model.view import SweepView
from ..system import PACKAGE_FOLDER
from ..wording import one_line

_gathered: ContextVar[list[str] | None] = ContextVar("gathered", default=None)


def warn(message: str) -> None:
    """Print a notice. It is a `UserWarning` too, for programs that catch or raise those."""
    if (gathered := _gathered.get()) is not None:
        if message in gathered:
            return
        gathered.append(message)
    print(f"Notice: {one_line(message)}", file=sys.stderr, flush=True)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    # Python would print it a second time, with a path and a line of source.
    usual, warnings.formatwarning = warnings.formatwarning, lambda *arguments, **options: ""
    try:
        warnings.warn(message, stacklevel=level)
    finally:
        warnings.formatwarning = usual


@contextlib.contextmanager
def gathering() -> Iterator[list[str]]:
    """Collect the notices of a launch, to be stored with its sweep. Nested uses share one list."""
    outer = _gathered.get()
    token = _gathered.set(gathered := [] if outer is None else outer)
    try:
        yield gathered
    finally:
        _gathered.reset(token)


def announce(view: SweepView, unstored: Iterable[str] = ()) -> None:
    """Print those of the sweep's notices that this handle has not printed yet."""
    view.unstored_notices |= dict.fromkeys(unstored)
    for message in view.notices():
        if message not in view.announced:
            view.announced.add(message)
            warn(message)
