"""Letting unmodified tqdm and rich drive the job's bar. The outermost one with a total does."""

import math
import sys
import weakref
from dataclasses import dataclass
from typing import Any

from ..analysis.observing.imports import when_imported
from ..store.jobfiles import IN_ROUNDS
from . import stack, text_bars
from .listening import is_first_process, listen
from .reporting import Channel

Rounds = list[
    tuple[float, float] | None
]  # for each loop around a bar: those done, and their number


@dataclass
class _Bar:
    reference: weakref.ref[Any]
    rounds: Rounds
    loop: object  # the outermost


_open: dict[int, _Bar] = {}  # oldest first; by id, since tqdm's == compares positions


def install(channel: Channel, may_drive: bool = True) -> None:
    _open.clear()
    text_bars.install()
    if may_drive:
        bars = _Bars(channel)
        when_imported("tqdm.std", bars.watch_tqdm)
        when_imported("rich.progress", bars.watch_rich)
        for name in ("lightning.pytorch", "pytorch_lightning"):
            when_imported(f"{name}.trainer.trainer", bars.watch_lightning)


def any_open() -> bool:
    return bool(_open)


class _Bars:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._places: set[object] = set()  # in the user's code, that have led to a bar
        self._furthest: tuple[object, float] = None, 0
        self._trainer: Any = lambda: None

    def watch_tqdm(self, module: Any) -> None:
        def moved(bar: Any, /, *_: Any, **__: Any) -> None:
            if not getattr(bar, "disable", True):
                self._moved(bar, bar.n, bar.total, bar.desc)

        def closing(bar: Any) -> None:
            moved(bar)
            _open.pop(id(bar), None)

        listen(module.tqdm, "refresh", moved)
        listen(module.tqdm, "close", closing, before=True)

    def watch_rich(self, module: Any) -> None:
        def moved(display: Any, /, *_: Any, **__: Any) -> None:
            tasks = [task for task in display.tasks if task.visible and task.total]
            for task in [task for task in tasks if not task.finished][:1] or tasks[-1:]:
                self._moved(display, task.completed, task.total, task.description)

        for method in ("add_task", "update", "advance", "reset"):
            listen(module.Progress, method, moved)
        listen(module.Progress, "stop", lambda display: _open.pop(id(display), None))

    def watch_lightning(self, module: Any) -> None:
        def fitting(trainer: Any, /, *_: Any, **__: Any) -> None:
            self._trainer = weakref.ref(trainer)

        listen(module.Trainer, "fit", fitting, before=True)

    def _moved(self, bar: Any, done: float, total: float | None, title: str) -> None:
        if self._channel.progress_is_explicit or not total or total == math.inf:
            return
        if not is_first_process(self._channel):
            return
        key = id(bar)
        if key not in _open:
            reference = weakref.ref(bar, lambda _: _open.pop(key, None))
            _open[key] = _Bar(reference, [], None) if _open else _Bar(reference, *self._around())
        first, known = next(iter(_open.copy().items()))  # another thread may be closing one
        if first != key:
            return
        rounds = self._with_epochs(known.rounds, title, total)
        if not rounds:
            self._channel.show_progress(done, total)
        elif None in rounds:
            self._channel.show_progress(done, None)
        else:
            whole = 1.0
            for before, count in filter(None, rounds[::-1]):
                done, total, whole = before + min(1, done / total), count, count
            # A validation bar follows a training bar in the same round.
            if self._furthest[0] == (known.loop, whole):
                done = max(done, self._furthest[1])
            self._furthest = (known.loop, whole), done
            self._channel.show_progress(done, total, IN_ROUNDS)

    def _around(self) -> tuple[Rounds, object]:
        """The loops that a new bar is only one round of."""
        if loops := list(stack.loops()):
            return [position for _, position in loops], loops[0][0]
        frame = sys._getframe()
        while frame.f_back and frame.f_globals.get("__package__") in (__package__, "tqdm", "rich"):
            frame = frame.f_back
        place = frame.f_code, frame.f_lineno
        is_again = place in self._places  # a library's loop, or one in code without a source
        self._places.add(place)
        return [None] if is_again else [], None

    def _with_epochs(self, rounds: Rounds, title: str, total: float) -> Rounds:
        """Add what a trainer, or a title such as `Epoch 3/10`, says of the loop around a bar."""
        if (
            (trainer := self._trainer())
            and trainer.state.fn == "fit"
            and not trainer.state.finished
        ):
            epochs = trainer.max_epochs or 0
            if trainer.sanity_checking or epochs < 1:
                return [None]
            return [*filter(None, rounds), (trainer.current_epoch, epochs)]
        from .emitted import lines  # slow to import, and a script without a bar never needs it

        epoch = lines.parse(title).epoch if title and rounds in ([], [None]) else None
        if not epoch or not epoch.total or (epoch.total == total and not rounds):
            return rounds
        return [(max(0, epoch.value - 1), epoch.total)]
