"""Letting unmodified tqdm and rich drive the job's bar. The outermost one with a total does."""

import functools
import math
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ..shipping.imports import when_imported
from .reporting import Channel

_open: dict[int, weakref.ref[Any]] = {}  # oldest first; by id, since tqdm's == compares positions


def install(channel: Channel, may_drive: bool = True) -> None:
    when_imported("tqdm.notebook", _make_text_bar)
    if may_drive:
        bars = _Bars(channel)
        when_imported("tqdm.std", bars.watch_tqdm)
        when_imported("rich.progress", bars.watch_rich)


def any_open() -> bool:
    return bool(_open)


def _is_first_rank() -> bool:
    """Whether this is the one child of a job whose bar is the job's: rank 0, and no loader worker."""
    distributed, data = sys.modules.get("torch.distributed"), sys.modules.get("torch.utils.data")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return False
    return distributed.get_rank() == 0 and not (data and data.get_worker_info())


class _Bars:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def watch_tqdm(self, module: Any) -> None:
        def moved(bar: Any) -> None:
            if not getattr(bar, "disable", True):
                self._moved(bar, bar.n, bar.total)

        def closing(bar: Any) -> None:
            moved(bar)
            _open.pop(id(bar), None)

        _notify(module.tqdm, "refresh", moved)
        _notify(module.tqdm, "close", closing, before=True)

    def watch_rich(self, module: Any) -> None:
        def moved(display: Any) -> None:
            tasks = [task for task in display.tasks if task.visible and task.total]
            for task in [task for task in tasks if not task.finished][:1] or tasks[-1:]:
                self._moved(display, task.completed, task.total)

        for method in ("add_task", "update", "advance", "reset"):
            _notify(module.Progress, method, moved)
        _notify(module.Progress, "stop", lambda display: _open.pop(id(display), None))

    def _moved(self, bar: Any, done: float, total: float | None) -> None:
        if self._channel.progress_is_explicit or not total or total == math.inf:
            return
        if os.getpid() != self._channel.pid and not _is_first_rank():
            return
        key = id(bar)
        if key not in _open:
            _open[key] = weakref.ref(bar, lambda _: _open.pop(key, None))
        if next(iter(_open.copy()), None) == key:  # another thread may be closing one
            self._channel.show_progress(done, total)


def _notify(cls: Any, name: str, listener: Callable[[Any], object], before: bool = False) -> None:
    method = getattr(cls, name)

    @functools.wraps(method)
    def notifying(self: Any, *arguments: Any, **options: Any) -> Any:
        if before:
            listener(self)
        result = method(self, *arguments, **options)
        if not before:
            listener(self)
        return result

    setattr(cls, name, notifying)


def _make_text_bar(module: Any) -> None:
    """Turn tqdm's widget bar into a text bar, in place, since it may already have subclasses."""
    cls = module.tqdm_notebook
    for name in [name for name in vars(cls) if name[0] != "_" or name == "__iter__"]:
        delattr(cls, name)

    def initialise(self: Any, *arguments: Any, display: bool = True, **options: Any) -> None:
        if not isinstance(options.get("ncols"), int):
            options.pop("ncols", None)  # such as "100%"
        super(cls, self).__init__(*arguments, **options)

    cls.__init__ = initialise
