"""The files in a job's folder: reading them, and clearing them for the next attempt."""

import hashlib
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from .. import system
from . import variables
from .following import Follower
from .layout import JobPaths
from .records import AnyDict, Outcome, Status, leaves
from .reports import LastMetrics, curves_digest
from .terminal import render

# The progress file has two slots of this many bytes, for the job's bar and for a counter of epochs.
PROGRESS_SLOT = 64
# The kinds of note.
WROTE, NOTICE, RAN, CRASHED, SIGNALLED = "wrote", "notice", "ran", "crashed", "signalled"
SENT = "sent"  # a signal, by one of its processes to another
IMPORTED = "imported"  # by a script
TURNS = "turns"  # with a path that the job uses in a way that cannot be redirected
# Among the outputs, for `clear_output`. The second waits for the next output.
CLEAR, CLEAR_LATER = None, False
_NOTE_BYTES = 2 << 20
EXPLICIT, IN_ROUNDS = "explicit", "rounds"  # a bar that `progress` moved; one of several in a loop


def reset(paths: JobPaths) -> None:
    """Remove what the last attempt left, except its log, reports and `job.path`."""
    outputs = (paths.result, paths.variables, paths.error, paths.progress, paths.outputs)
    for stale in (*outputs, paths.prune_request, paths.notes):
        system.remove(stale)
    for path in (paths.reports, paths.emitted):
        if b"".join(Follower(path).read(1, newest=True)).strip():  # it died in mid-line
            with open(path, "ab") as file:
                file.write(b"\n")


class Progress(NamedTuple):
    done: float | None = None  # in the units of the job's bar
    fraction: float | None = None  # None if the bar has no total
    is_whole: bool = False  # it is known to span the job, and is not just its first bar


def progress_slot(done: float, total: float | None, kind: str = "") -> bytes:
    return f"{float(done)} {float(total or 0)} {kind}".ljust(PROGRESS_SLOT).encode()


def read_progress(paths: JobPaths) -> Progress:
    try:
        data = paths.progress.read_bytes().decode()
    except (OSError, ValueError):
        return Progress()
    slot = data[:PROGRESS_SLOT]
    bar, epochs = _progress(slot), _progress(data[PROGRESS_SLOT:])
    is_finer = IN_ROUNDS in slot and (bar.fraction or 0) > (epochs.fraction or 0)
    if epochs.fraction is None or EXPLICIT in slot or is_finer:
        return bar._replace(is_whole=EXPLICIT in slot or IN_ROUNDS in slot)
    return epochs._replace(is_whole=True)


def _progress(slot: str) -> Progress:
    try:
        done, total = map(float, slot.split()[:2])
    except ValueError:
        return Progress()
    if not math.isfinite(done):
        return Progress()
    return Progress(done, min(1.0, max(0.0, done / total)) if 0 < total < math.inf else None)


def read_notes(paths: JobPaths, kind: str) -> list[str]:
    return all_notes(paths)[kind]


def all_notes(paths: JobPaths) -> dict[str, list[str]]:
    found = defaultdict(list)
    for kind, text in Follower(paths.notes).json_lines(_NOTE_BYTES):
        found[kind].append(text)
    return found


def read_log(paths: JobPaths, last_bytes: int | None = None) -> str:
    """The log as a terminal would show it; with `last_bytes`, at a cost that ignores its size."""
    return render("".join(Follower(paths.log).text(last_bytes, newest=True)))


def read_header(path: Path) -> AnyDict | None:
    """The first line of a result or error file. The pickle follows it."""
    try:
        with open(path, "rb") as file:
            return dict(json.loads(file.readline()))
    except (OSError, ValueError):
        return None


def recover(paths: JobPaths, attempt: int, config: AnyDict) -> Outcome | None:
    """The outcome of a job that stored its result, whatever became of its processes."""
    header = read_header(paths.result)
    if header is None:
        return None
    last = LastMetrics(paths, attempt)
    metrics = last.update()
    # Not in the job itself, which does not know the metrics that its output gave.
    header["summary"] |= {k: v for k, v in header.get("numbers", {}).items() if k not in metrics}
    return Outcome(
        Status.DONE,
        duration=header["duration"],
        progress=1.0,
        metrics=metrics,
        summary=header["summary"],
        sources=last.sources,
        digest=_digest(paths, last, header, config),
        variable_bytes=variables.counted_bytes(paths.variables) if header.get("pickled") else None,
    )


def _digest(paths: JobPaths, last: LastMetrics, header: AnyDict, config: AnyDict) -> str:
    """Tells whether two jobs gave the same result and curves. Empty if one gave nothing."""
    echoes = {(key.rpartition(".")[2], value) for key, value in leaves(config).items()}
    summary = [each for each in header["summary"].items() if each not in echoes]
    names = {name for name, value in last.values.items() if (name, value) not in echoes}
    if "digest" not in header or not (summary or names or header["digest"]):
        return ""
    curves = curves_digest(paths.emitted if last.sources else paths.reports, last.attempt, names)
    return hashlib.sha1(ascii((summary, header["digest"], curves)).encode()).hexdigest()[:12]
