"""A card's readings, and asking a driver that may never answer, as when a card has hung.

Each question is put by a thread of its own, which is waited for only briefly, and is not put again
while that thread is still waiting.
"""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import system

SILENT, LOST, PROHIBITED = "does not answer", "has been lost", "is in prohibited mode"
START_PATIENCE, PATIENCE = 20.0, 3.0  # seconds; waking eight idle cards takes many
_FRESH = 1.0  # seconds for which a late answer is still of use
_MAX_READINGS = 8  # of a card whose processes keep changing
Processes = dict[int, int | None]  # pid: bytes
Answer = TypeVar("Answer")


class DriverError(RuntimeError):
    """A GPU driver is installed, and does not work."""

    def __init__(self, maker: str, words: object, tool: str) -> None:
        self.words = " ".join(str(words).split()).rstrip(".")
        super().__init__(
            f"The {maker} driver is installed, but fails: {self.words}. See what {tool} says; after "
            'an upgrade, restart the machine. To run on the CPU, set CUDA_VISIBLE_DEVICES to "".'
        )


@dataclass(frozen=True)
class Usage:
    """A card's readings, with None wherever its driver has no figure."""

    used: int | None = None
    total: int | None = None
    utilisation: int | None = None  # per cent
    processes: Processes | None = None
    graphics: int = 0  # bytes that a desktop holds
    problem: str = ""
    alive: tuple[int, ...] = ()  # the listed pids that were alive in our namespace at the time


def read_together(
    memory: Callable[[], tuple[int | None, int | None]], processes: Callable[[], Processes | None]
) -> Usage:
    """Read the used and total memory, and the process list, as of one moment.

    They are separate questions. What a job freed or took between them would pass for somebody
    else's, so the list must be the same before and after the memory.
    """
    listed = processes()
    for _ in range(_MAX_READINGS):
        alive = tuple(pid for pid in listed or () if system.start_time(pid) is not None)
        used, total = memory()
        before, listed = listed, processes()
        if listed == before:
            break
    return Usage(used, total, processes=listed, alive=alive)


class _Question(threading.Thread):
    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__(name="gpujobs-driver", daemon=True)
        self._function, self.asked = function, time.monotonic()
        self.answer: Any = None
        self.error: Exception | None = None
        self.answered = 0.0
        self.start()

    def run(self) -> None:
        try:
            self.answer = self._function()
        except Exception as error:
            self.error = error
        finally:
            self.answered = time.monotonic()


_late: dict[Hashable, _Question] = {}


def bounded(questions: Mapping[Any, Callable[[], Any]], patience: float) -> dict[Any, Any]:
    """The answers that come in that many seconds."""
    asked, answers = {}, {}
    for key, function in questions.items():
        late = _late.pop(key, None)
        is_of_use = late and (not late.answered or time.monotonic() - late.answered < _FRESH)
        asked[key] = late if late and is_of_use else _Question(function)
    for key, question in asked.items():
        question.join(max(0, question.asked + patience - time.monotonic()))
        if question.answered and question.error:
            raise question.error
        if question.answered:
            answers[key] = question.answer
        else:
            _late[key] = question
    return answers


def started(maker: str, tool: str, start: Callable[[], Answer]) -> Answer:
    """What `start` returns, once that has woken the driver."""
    if not (answers := bounded({maker: start}, START_PATIENCE)):
        raise TimeoutError(f"The {maker} driver does not answer. See whether {tool} does.")
    answer: Answer = answers[maker]
    return answer
