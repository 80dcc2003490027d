"""What a call does, or depends on, that no look at its objects shows."""

import builtins
import contextlib
import dis
import functools
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from types import CodeType
from typing import Any

from ...analysis import generators
from ...analysis.modules.loggers import all_loggers
from ...analysis.modules.origins import is_installed_path
from ...shipping.definitions.loading import main_namespace
from ...store.patterns import is_inside
from .. import reporting
from ..emitted import lines
from ..files import auditing, routing
from ..listening import listen

_CLOCKS = {"time", "time_ns", "perf_counter", "monotonic", "strftime", "now", "utcnow", "today"}


@dataclass
class SideEffects:
    read: set[str] = field(default_factory=set)  # of the user's files
    seeded: set[str] = field(default_factory=set)  # the generators, before anything was drawn
    is_unrepeatable: bool = False  # so sparing the call would give a job something else


def reads_the_clock(run: Any, reached: Iterable[CodeType]) -> bool:
    function = getattr(run, "func", run)
    codes = [*reached, *(getattr(function, "codes", None) or [function.__code__])]
    for code in codes:
        codes += (each for each in code.co_consts if type(each) is CodeType)
        for step in dis.get_instructions(code) if _CLOCKS.intersection(code.co_names) else ():
            is_module = step.argval == "time" and main_namespace().get("time", time) is time
            is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
            if (
                step.opcode in dis.hasname
                and step.argval in _CLOCKS
                and (is_attribute or not is_module)
            ):
                return True
    return False


def is_a_librarys(logger: Any) -> bool:
    module = sys.modules.get(logger.name.partition(".")[0])
    return is_installed_path(getattr(module, "__file__", "") or "")


def loggers() -> dict[Any, tuple[int, list[Any]]]:
    """The level and the handlers of each that has one."""
    found = (each for each in all_loggers() if each.level or each.handlers)
    return {each: (each.level, each.handlers[:]) for each in found}


def _reporting() -> object:
    own = {logger: state for logger, state in loggers().items() if not is_a_librarys(logger)}
    return own, [
        each for each in warnings.filters if each[0] == "error" and each[2].__module__ == "builtins"
    ]


@contextlib.contextmanager
def watched(states: generators.States) -> Iterator[SideEffects]:
    """`states` are those of the generators now."""
    random, found = import_module("random"), SideEffects()
    before = import_module("logging") and _reporting()
    usage, paths = routing.job.usage, reporting.channel and reporting.channel.paths
    real_print, real_urandom, is_on = builtins.print, os.urandom, True

    def opening(path: str, writes: bool) -> None:
        is_own = paths and any(
            is_inside(path, str(each)) for each in (paths.files, paths.sweep.shared)
        )
        if is_own or (
            usage and usage.is_data(path) and not path.endswith((".py", f"__pycache__{os.sep}"))
        ):
            found.read.add(path)
            found.is_unrepeatable |= bool(writes or is_own)

    def seeding(name: str, /, *_: object, **__: object) -> None:
        if is_on and generators.state(name) == states[name]:
            found.seeded.add(name)

    def printing(*values: object, **options: Any) -> None:
        text = " ".join(str(each) for each in values if isinstance(each, str | int | float))
        found.is_unrepeatable |= is_on and bool(lines.parse(text[:2000]).found)
        real_print(*values, **options)

    def urandom(size: int) -> bytes:
        frame: Any = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        found.is_unrepeatable |= not frame  # an import's own use is no part of the result
        return real_urandom(size)

    for name in states:
        listen(sys.modules[name], generators.SEEDERS[name], functools.partial(seeding, name), True)
    auditing.observers.append(opening)
    vars(builtins)["print"], vars(os)["urandom"], vars(random)["_urandom"] = (
        printing,
        urandom,
        urandom,
    )
    try:
        yield found
    finally:
        vars(builtins)["print"], is_on = real_print, False
        vars(os)["urandom"] = vars(random)["_urandom"] = real_urandom
        auditing.observers.remove(opening)
        found.is_unrepeatable |= _reporting() != before
