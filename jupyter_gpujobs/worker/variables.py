"""Keeping the variables that a cell's body ends with.

Numbers go into the first line of the result. The rest is pickled only once the result is safe, so
that whatever goes wrong then costs the job nothing but variables.
"""

import contextlib
import inspect
import json
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .. import secrets
from ..shipping import job_notices
from ..shipping.values import results
from ..store import variables as stored
from ..store.records import AnyDict, Attempt
from ..wording import cut_middle, size_text

_SECONDS_EACH = 10.0  # to measure one variable
_SECONDS_IN_ALL = 120.0  # after which the keeper stops a process that is stuck in one
_HEADER_BYTES = 200


class Final(NamedTuple):
    values: dict[str, Any]  # the variables that the body assigned or changed
    counters: frozenset[str]  # the names that are loop counters
    grown: frozenset[str]  # those of lists, or dicts of lists, that it appended to inside a loop


_final: Final | None = None


def keep(final: Final) -> None:
    """Take the variables of a body that has ended. They are stored if the job succeeds."""
    global _final
    _final = final


def take() -> Final | None:
    """Give what `keep` was given, without definitions, and let go of it."""
    global _final
    final, _final = _final, None
    return final and final._replace(
        values={name: value for name, value in final.values.items() if _is_data(name, value)}
    )


def _is_data(name: str, value: object) -> bool:
    if name == "_" or name.startswith("__"):
        return False
    with contextlib.suppress(Exception):
        is_decorated = callable(value) and inspect.isroutine(getattr(value, "__wrapped__", None))
        is_code = inspect.isfunction(value) or inspect.ismethod(value) or inspect.isbuiltin(value)
        return not (is_decorated or is_code or inspect.isclass(value) or inspect.ismodule(value))
    return True


def number(value: Any) -> float | None:
    """The Python number that a number, or an array or tensor of one element, stands for."""
    with contextlib.suppress(Exception):  # a tensor without data, say
        is_date = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
        if not (is_date or isinstance(value, list | tuple)):
            plain = results.scalar(value)
            return plain if isinstance(plain, int | float) else None
    return None


def header(final: Final, attempt: Attempt, result: object, duration: float) -> AnyDict:
    """The fields for the first line of the result."""
    plain: AnyDict = {}
    numbers, has_result = {}, not _is_a_leftover(result)
    for name, value in final.values.items():
        if value is None or (type(value) is str and results.scalar(value) == secrets.masked(value)):
            plain[name] = value
        elif (found := number(value)) is not None:
            if type(value) is type(found) or getattr(value, "shape", None) == ():
                plain[name] = found
            if not (has_result or name in final.counters or name in attempt.config):
                numbers[name] = found
    for name in (name for name in attempt.save if name not in final.values):
        job_notices.found[
            f"--save {name} kept nothing in a job whose cell did not assign or change a variable "
            "of that name. Modules, functions and classes are never kept."
        ] = None
    figures = [each for each in numbers.items() if _is_figure(each[1], duration)]
    return {
        "variables": plain,
        "pickled": [name for name in final.values if name not in plain],
        "numbers": dict(figures[: results.SUMMARY_ENTRIES]),
    }


def _is_a_leftover(result: object) -> bool:
    """Whether it is no result, or only what a last line such as `plt.plot(losses)` gives."""
    first = result[0] if type(result) is list and result else result
    return result is None or str(type(first).__module__).startswith(("matplotlib", "seaborn"))


def _is_figure(value: float, duration: float) -> bool:
    """Whether it belongs in a table, which a flag or `start = time.time()` does not."""
    return type(value) is not bool and not time.time() - duration - 1 <= value <= time.time()


def store(
    values: Mapping[str, Any], attempt: Attempt, path: Path, tell: Callable[[AnyDict], None]
) -> None:
    """Write those that `--save` names, and then the others that fit, the smallest first."""
    with contextlib.suppress(OSError), open(path, "wb", 0) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user's filter must not turn these into errors
        writer = _Writer(file, path.parent, attempt.room)
        for name in (name for name in values if name in attempt.save):
            with writer.or_reason(name):
                size = results.measure(_Meter(writer.disk_limit()), name, values[name])
                writer.write(name, values[name], size, counts=False)
        tell({"patience": _SECONDS_IN_ALL})
        sizes = {}
        for name in (name for name in values if name not in attempt.save):
            with writer.or_reason(name):
                meter = _Meter(writer.share_limit(name), name, time.monotonic() + _SECONDS_EACH)
                sizes[name] = results.measure(meter, name, values[name])
        for name in sorted(sizes, key=sizes.__getitem__):
            with writer.or_reason(name):
                writer.write(name, values[name], sizes[name], counts=True)
    tell({"patience": None})


class _Refused(OSError):
    """A variable is not kept. The text says why. Pickling passes on only this kind of error."""


class _Limit(NamedTuple):
    size: int
    reason: str  # continues "It takes 3 GB, and"

    def check(self, size: int, is_whole: bool = False) -> None:
        if size > self.size:
            amount = f"{'about' if is_whole else 'at least'} {size_text(size)}"
            raise _Refused(f"It takes {amount}, and {self.reason}")


class _Meter:
    """A file that refuses what is too much or too late, and passes the rest on to `sink`."""

    def __init__(
        self, limit: _Limit, name: str = "", deadline: float = math.inf, sink: Any = None
    ) -> None:
        self._limit, self._name, self._deadline, self._sink = limit, name, deadline, sink
        self._size, self._secrets = 0, None if sink else secrets.Secrets()

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data)
        self._size += view.nbytes
        self._limit.check(self._size)
        if self._secrets and self._secrets.names and self._secrets.occur_in(bytes(view)):
            raise _Refused("It holds a secret from the environment.")
        if time.monotonic() > self._deadline:
            raise _Refused(
                f"Pickling it takes over {_SECONDS_EACH:g} s. {_advice(self._name)}",
            )
        while self._sink and view:
            view = view[self._sink.write(view) :]


class _Writer:
    def __init__(self, file: BinaryIO, folder: Path, room: int) -> None:
        self._file, self._folder, self._share, self._room = file, folder, room, room

    def share_limit(self, name: str) -> _Limit:
        return _Limit(
            self._room,
            f"{size_text(self._room)} was left of this job's share, {size_text(self._share)}. A "
            f"sweep keeps {size_text(stored.TOTAL)} of variables, or less where the disk is nearly "
            f"full. {_advice(name)}",
        )

    def disk_limit(self) -> _Limit:
        reason = "that is over half of the disk's free space. Free some, and run the job again."
        return _Limit(stored.disk_room(self._folder), reason)

    def write(self, name: str, value: object, size: int, counts: bool) -> None:
        limit = min(self.disk_limit(), self.share_limit(name)) if counts else self.disk_limit()
        limit.check(size + _HEADER_BYTES, is_whole=True)
        fields = {"name": name} | ({"counts": True} if counts else {})
        with self._entry(limit) as meter:
            results.write(meter, fields | results.import_path(), value)
        self._room -= meter.tell() * counts

    @contextlib.contextmanager
    def or_reason(self, name: str) -> Iterator[None]:
        """If the block fails, store why in place of the variable."""
        try:
            yield
        except (Exception, SystemExit) as error:
            is_worded = isinstance(error, _Refused | results.UnpicklableResult)
            reason = str(error) if is_worded else f"Storing it failed: {error}."
            fields = {"name": name, "reason": cut_middle(secrets.masked(reason), 600)}
            with contextlib.suppress(OSError), self._entry(_Limit(1 << 20, "")) as meter:
                meter.write(json.dumps(fields).encode() + b"\n")

    @contextlib.contextmanager
    def _entry(self, limit: _Limit) -> Iterator[Any]:
        file, start = self._file, self._file.tell()
        try:
            file.write(stored.first_line())
            yield _Meter(limit, sink=file)
            end = file.tell()
            file.seek(start)
            file.write(stored.first_line(end))
            file.seek(end)
        except BaseException:
            file.truncate(file.seek(start))
            raise


def _advice(name: str) -> str:
    return f"To keep it, add --save {name} to the magic's line, and run it as a new sweep."
