"""What is read from one job's folder for the page: its curves, its log and its outputs."""

import contextlib
from collections.abc import Sequence
from typing import Protocol

from ..model import failures
from ..model.configs import shown
from ..model.curves import FINEST, Curves
from ..model.lines import JobLines, Line
from ..model.logs import LogTail
from ..store.layout import JobPaths
from ..store.records import FAILURES, AnyDict, JobState, Status
from ..store.terminal import render
from ..wording import cut_middle, gigabytes
from . import outputs
from .rows import safe
from .snapshot import SweepSnapshot

_PIECE = 1 << 18  # bytes of reports, which take some hundredths of a second


class JobFileReader(Protocol):
    @property
    def behind(self) -> bool:
        """Whether there is more to read than one look took."""

    def look(self, has_ended: bool) -> bool:
        """Read a little, and return whether the part may have changed."""

    def part(self) -> AnyDict: ...


class CurveReader:
    def __init__(
        self, paths: JobPaths, points: int, only: str, x: str, zoom: Sequence[float] | None
    ) -> None:
        self._curves, self.behind = Curves(paths, points, only, x, zoom), False
        self.about: AnyDict = {"only": only, "x": x, "zoom": zoom}
        self.lines: dict[str, JobLines] = {}  # by metric, as of the last part
        self.thinned: set[str] = set()  # metrics
        self.coarse: set[str] = set()  # those that it could draw more finely on their own

    def look(self, has_ended: bool) -> bool:
        if before := self._curves.unread():
            self._curves.read(_PIECE)
        self.behind = before > _PIECE and self._curves.unread() > 0
        if has_ended and not self.behind:
            self._curves.finish()
        return bool(before) or has_ended

    def part(self) -> AnyDict:
        traces = self._curves.traces()
        self.lines = {k: JobLines.of(trace, bool(self.about["x"])) for k, trace in traces.items()}
        self.thinned = {name for name, trace in traces.items() if trace.means}
        self.coarse = self.thinned if self._curves.most < FINEST else set()
        drawn = {name: _drawn(each, name in self.thinned) for name, each in self.lines.items()}
        return {"traces": drawn, "partial": self.behind, **self.about}


def _drawn(lines: JobLines, is_thinned: bool) -> AnyDict:
    replaced = [_columns(each) for each in lines.replaced]
    more = {"replaced": replaced, "restarted": lines.restarted, "thinned": is_thinned}
    return {"line": _columns(lines.line)} | {k: v for k, v in more.items() if v}


def _columns(line: Line) -> list[list[float]]:
    return [[x for x, _ in line], [y for _, y in line]]


class LogReader:
    def __init__(self, paths: JobPaths, lines: int, end: int | None = None) -> None:
        self._tail, self._room = LogTail(paths.log, lines, end), lines * 160

    @property
    def behind(self) -> bool:
        return self._tail.behind

    def look(self, has_ended: bool) -> bool:
        return self._tail.read(_PIECE)

    def part(self) -> AnyDict:
        lines = self._tail.lines(self._room)
        return {"lines": [line._replace(text=cut_middle(line.text, 8000)) for line in lines]}


class OutputReader:
    behind = False

    def __init__(self, paths: JobPaths, room: int) -> None:
        self._path, self._room = paths.outputs, room
        self._seen: tuple[int, ...] | None = None

    def look(self, has_ended: bool) -> bool:
        before, self._seen = self._seen, ()
        with contextlib.suppress(OSError):  # a retry's file can be as long as the last attempt's
            info = self._path.stat()
            self._seen = info.st_size, info.st_mtime_ns
        return before != self._seen

    def part(self) -> AnyDict:
        return outputs.latest(self._path, self._room)


class FactReader:
    """The job's whole config, all its values, and why it is as it is."""

    behind = False

    def __init__(self, snapshot: SweepSnapshot, job: JobState) -> None:
        self._snapshot, self._job = snapshot, job

    def look(self, has_ended: bool) -> bool:
        return True

    def part(self) -> AnyDict:
        view, job = self._snapshot.view, self._job
        trace = render(cut_middle(view.traceback(job) or "", 20_000)).rstrip()
        if not trace and job.status in FAILURES:
            trace = "\n".join(failures.excerpt(view, job))
        reason = "" if job.status in (Status.RUNNING, Status.DONE) else view.reason(job)
        facts = [
            f"attempt {job.attempts}" if job.attempts > 1 else "",
            f"{gigabytes(job.peak_gpu_memory)} of GPU memory" if job.peak_gpu_memory else "",
            "" if job.seed is None else f"seed {job.seed}",
        ]
        return {
            "config": [[key, str(value)] for key, value in shown(job).items()],
            "values": [[name, safe(value)] for name, value in self._snapshot.values(job).items()],
            "facts": list(filter(None, facts)),
            "reason": "" if reason in trace else cut_middle(reason, 2000),
            "traceback": trace,
        }
