"""Waiting for a sweep: in a terminal with a bar, and everywhere open to an interrupt."""

import contextlib
import numbers
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..model.view import SweepView
from ..store.records import UNFINISHED, Status
from ..wording import one_line

sleep: Callable[[float], None] = time.sleep  # a dashboard puts one here that answers its clicks
_PAUSED = (
    "The sweep is paused, so this waits until it is unpaused. Press Unpause on its dashboard, or "
    "interrupt and call its unpause()."
)


def in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def is_interactive() -> bool:
    """Whether somebody is at a prompt. IPython sets one even for a script, so it is asked."""
    ipython = sys.modules.get("IPython")
    application = getattr(ipython and ipython.get_ipython(), "parent", None)
    return in_kernel() or (hasattr(sys, "ps1") and getattr(application, "interact", True))


def pauses(timeout: float | None, what: Callable[[], str]) -> Iterator[float]:
    """Yield how long to sleep between reads of the journal, which on NFS cannot be watched."""
    if not isinstance(timeout, numbers.Real | None):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}.")
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            raise TimeoutError(f"{what()} after {timeout:g} s. It goes on; you can wait again.")
        pause = min(0.1, 0.01 + waited / 100)
        yield pause if timeout is None else min(pause, timeout - waited)


def looks(view: SweepView, timeout: float | None, what: Callable[[], str]) -> Iterator[None]:
    """Each `next` sleeps until the next look at the sweep. Says so when a pause is in the way."""
    was_held = False
    for seconds in pauses(timeout, what):
        is_held = view.state.paused and bool(view.counts()[Status.QUEUED])
        if is_held and not was_held:
            print(_PAUSED, file=sys.stderr, flush=True)
        was_held = is_held
        sleep(seconds)
        yield


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        message = "Stopped waiting. The sweep goes on; call its cancel() to stop it."
        raise KeyboardInterrupt(message) from None


def wait(view: SweepView, timeout: float | None = None, show_text: bool | None = None) -> None:
    if show_text is None:
        show_text = not in_kernel() and bool(sys.stderr and sys.stderr.isatty())
    with _text_bar(view) if show_text and not view.done else contextlib.nullcontext(None) as update:
        look = looks(view, timeout, lambda: f"The sweep has {view.summary()}")
        while not view.done:
            if update:
                update()
            next(look)
    view.raise_problem()


@contextlib.contextmanager
def _text_bar(view: SweepView) -> Iterator[Callable[[], None]]:
    from tqdm.std import tqdm

    bar: Any = tqdm(
        desc=one_line(view.state.title),
        total=len(view.jobs),
        bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]",
        dynamic_ncols=True,
    )
    on_terminal = sys.stderr.isatty()

    def update(last: bool = False) -> None:
        counts = view.counts()
        text = one_line(f"{view.summary()} {view.state.waiting}".strip())
        due = not bar.disable and time.time() - bar.last_print_t > (0.2 if on_terminal else 2)
        if last or (due and (on_terminal or text != bar.postfix)):
            bar.total, bar.postfix, bar.last_print_t = counts.total(), text, time.time()
            bar.n = sum(count for status, count in counts.items() if status not in UNFINISHED)
            bar.refresh()

    with bar:
        try:
            yield update
        finally:
            update(last=True)
