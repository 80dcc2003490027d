"""One sweep's live dashboard: what it sends on each tick, and how it answers the page."""

import threading
import time
import weakref
from array import array
from typing import Any

from ..client.sweep import Sweep, view_of
from ..model.view import SweepView
from ..store.layout import SweepPaths
from ..store.records import AnyDict, from_record
from . import commands
from .cells import cells
from .feed import Feed
from .page_state import PageState
from .parts import Parts, encode
from .plain import PlainView
from .renderer import renderer
from .widget import DashboardWidget

_BATCH = 400_000  # bytes in one message
_KEPT = 200_000  # bytes that outlast the sweep's handle, so that a reloaded page is not empty
_REFUSAL_SHOWN = 8.0  # seconds
_TRIES = 5  # a file server can be away for a moment
_TOO_LATE = "A cell was running, so that click was not acted on."


class Board:
    latest: "weakref.ref[Board] | None" = None

    def __init__(self, sweep: Sweep) -> None:
        self.awake = False
        self._handle = weakref.ref(sweep)  # which holds the configs, and the captured values
        self._lock = threading.RLock()
        self._parts, self._page_state = Parts(), PageState()
        self._is_watched = not cells.unattended  # or jobs' folders would be read for nobody
        self._error, self._problem, self._errors, self._error_until = "", "", 0, 0.0
        self.has_buttons = self._is_live = self._has_shed = False
        self._sent, self._news = 0, AnyDict()
        self.plain = PlainView()
        Board.latest = weakref.ref(self)
        with self._lock:  # a new record may wake it before it has a widget
            self._feed: Feed | None = self._open(view_of(sweep).without_configs())
            self._update(0.05)  # before the comm opens, so that the page starts complete
            self._sent, self._news = self._parts.stamp, self._status(self._parts.stamp)
            self.widget = DashboardWidget(self._parts, self._current_pulse, self._receive)

    def wake(self) -> threading.Event:
        self.awake = True
        return renderer.wake(self)

    def tick(self) -> float | None:
        renderer.wait_for_budget()
        with self._lock:
            is_eager = self._page_state.tab in ("curves", "job") and not cells.is_blocked
            began = time.thread_time()
            self._try_to_update(0.25 if is_eager else 0.04)
            self._send(self._sent, always=self._is_live)
            feed, cost = self._feed, time.thread_time() - began
            if self._errors or not feed:
                self.awake = 0 < self._errors < _TRIES
                return 3.0 if self.awake else None
            with feed.snapshot.view.reader.lock:  # or a record could slip in before the sleep
                self.awake = self._is_live or bool(self._error) or not feed.snapshot.is_current
        if feed.behind or self._sent < self._parts.stamp:
            return 0.25 if is_eager else 0.5
        return max(0.5, min(2.0, cost / 0.005)) if self.awake else None

    def release(self) -> bool:
        """Let go of the sweep, if the notebook has and it has ended. A click opens it again."""
        is_held = self._handle() is not None  # a sweep is a sequence, whose truth reads its journal
        if is_held or self.awake or not self._lock.acquire(blocking=False):
            return False
        try:
            if self._feed:
                view = self._feed.snapshot.view
                numbers = array("l", (job.number for job in view.jobs))
                self._address = str(view.reader.paths.folder), view.state.created, numbers
                self._feed, self._has_shed = None, self._parts.shed(_KEPT)
        finally:
            self._lock.release()
        return True

    def _open(self, view: SweepView) -> Feed:
        # An ended sweep is not polled, but `add` and `retry_failed` read what they have written.
        view.reader.listeners.append(lambda: self.awake or self.wake())
        cells.watch(self)
        return Feed(view, self._parts)

    def _receive(self, message: Any) -> None:
        """Act on a message from the page, and answer it from this thread, which Colab insists on."""
        with self._lock:
            self._is_watched = True
            if "pageState" in message:
                self._page_state = from_record(PageState, message["pageState"])
            try:
                if not self._feed:
                    folder, created, numbers = self._address
                    runs = [(number, None, "") for number in numbers]
                    self._feed = self._open(SweepView.reopen(folder, created, [*runs]))
                if "action" in message:
                    self._error = "" if cells.was_heard_in_time(message["at"]) else _TOO_LATE
                    if (sweep := self._handle()) is None:
                        sweep = Sweep(self._feed.snapshot.view)
                    if not self._error:
                        commands.run(sweep, message["action"], message.get("argument"))
            except Exception as error:  # a traceback would land in the front end's console
                self._error = str(error) or repr(error)
            if "action" in message or not self._feed:
                self._error_until = time.monotonic() + _REFUSAL_SHOWN
            self._try_to_update(0.1)
            self._send(min(message["have"], self._sent), always=True, answers=message["id"])
        self.wake()

    def _try_to_update(self, seconds: float) -> None:
        try:
            self._update(seconds)
        except Exception as error:  # a thread's traceback would land in some other cell
            self._error = f"The dashboard cannot be updated: {error!r}"
            self._errors += 1
        else:
            self._error, self._errors = "" if self._errors else self._error, 0

    def _update(self, seconds: float) -> None:
        if time.monotonic() > self._error_until and not self._errors:
            self._error = ""
        if not (feed := self._feed):
            return
        view = feed.snapshot.view
        if (sweep := self._handle()) is not None:
            original = view_of(sweep)
            view.jobs, view.unstored_notices = original.jobs, original.unstored_notices
            # As text, since its traceback holds the study and all that that has.
            problem = original.problem
            self._problem = f"{type(problem).__name__}: {problem}" if problem else ""
        unsent = sum(map(len, self._parts.since(self._sent, _BATCH)[0].values()))
        feed.update(self._page_state, seconds * self._is_watched, _BATCH - unsent)
        is_latest = Board.latest is not None and Board.latest() is self
        earlier = commands.earlier_sweeps(view) if is_latest or not feed.snapshot.done else []
        self._parts.put("kernel", {"earlier": earlier, "attach": _attach_call(view)})
        self._is_live = not feed.snapshot.done or bool(earlier)
        self.has_buttons = self._is_live or feed.head["canRetry"]
        self.plain.update(feed, self._problem)
        self._parts.put(
            "plain", self.plain.content["data"] if self._page_state.wants_plain else None
        )

    def _send(self, have: int, always: bool, answers: str = "") -> None:
        parts, reached = self._parts.since(have, _BATCH)
        news = self._status(reached)
        if always or parts or news != self._news:
            self._sent, self._news = max(self._sent, reached), news
            stamps = {"since": have, "reached": reached, "now": time.time(), "answers": answers}
            renderer.count_message()
            self.widget.deliver(parts | {"pulse": encode(news | stamps)})

    def _current_pulse(self) -> str:
        """For a page that gets the whole state, as after a reload."""
        stamps = {"since": 0, "reached": self._sent, "now": time.time(), "answers": ""}
        return encode(self._status(self._sent) | stamps)

    def _status(self, reached: int) -> AnyDict:
        """What goes with every message, as its pulse. page/link.js explains the fields."""
        return {
            "live": self._is_live,
            "more": reached < self._parts.stamp or bool(self._feed and self._feed.behind),
            "blocked": self.has_buttons and cells.is_blocked,
            "shed": self._has_shed and not self._feed,
            "error": self._error or self._problem,
            "plain": self.plain.classes,
            "pageState": vars(self._page_state),
        }


def _attach_call(view: SweepView) -> str:
    paths, name, variable = view.reader.paths, view.state.name, view.state.spec.variable or "sweep"
    if paths == SweepPaths.named(name):
        return f"from jupyter_gpujobs import attach; ({variable} := attach({name!r}))"
    folder = f"pathlib.Path({str(paths.folder)!r})"
    return f"import pathlib, jupyter_gpujobs; ({variable} := jupyter_gpujobs.attach({folder}))"
