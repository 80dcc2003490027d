"""Grouping failed jobs, and finding the text that explains one."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..analysis.modules.origins import is_installed_path
from ..shipping.manifest import Manifest
from ..store import jobfiles
from ..store.records import FAILURES, JobState
from ..store.terminal import render
from ..system import PACKAGE_FOLDER
from .view import SweepView

# From Python 3.14 a crash's C stack follows the Python one, and would push out the user's lines.
_C_STACK = ("Current thread's C stack trace", '  Binary file "')
_NUMBER = re.compile(r"0x[0-9a-f]+|-?\d[\d.,]*(e[-+]?\d+)?( ?([KMGT]i?B|bytes))?")
_FRAME = re.compile(
    r'(?:File "(?P<file>.*)"|Cell In ?\[\d+\]), line (?P<line>\d+),? in (?P<name>.*)'
)
_FRAMES = 3


def group(jobs: Iterable[JobState]) -> list[list[JobState]]:
    """The failed jobs, by reason whatever its numbers: the first to fail, then the largest groups."""
    groups = defaultdict(list)
    for job in sorted((job for job in jobs if job.status in FAILURES), key=JobState.end_time):
        groups[_NUMBER.sub("0", job.reason)].append(job)
    found = list(groups.values())
    return found[:1] + sorted(found[1:], key=len, reverse=True)


def log_ending(view: SweepView, job: JobState, count: int) -> list[str]:
    lines = jobfiles.read_log(view.paths(job), last_bytes=1 << 14).rstrip().splitlines()
    noise = (*_C_STACK, f'  File "{PACKAGE_FOLDER}')
    return [line for line in lines if not line.startswith(noise)][-count:]


def excerpt(view: SweepView, job: JobState) -> list[str]:
    """The user's last frames, from its traceback or its crash. Failing that, the end of its log."""
    text = (view.traceback(job) or "").partition("\n\nVariables in ")[0].rstrip()
    lines = _own_frames(text) if text else _dumped_frames(view, job)
    lines = lines or text.splitlines()[-6:] or log_ending(view, job, 6)
    return [render(line[:300]) for line in lines]


def _own_frames(traceback: str) -> list[str]:
    lines = traceback.rpartition("Traceback (most recent call last):")[2].splitlines()
    frames, ending = list[str](), list[str]()
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if (frame := _FRAME.match(line.strip())) and not is_installed_path(frame["file"] or ""):
            code = following.strip() if following.startswith("    ") else ""
            frames.append(f"{line.strip()}: {code}".removesuffix(": "))
        elif ending or line[:1].strip():
            ending.append(line)
    # The first line of the exception's text is the job's reason, which is shown beside this.
    return frames and [*frames[-_FRAMES:], *filter(None, ending[1:4])]


def _dumped_frames(view: SweepView, job: JobState) -> list[str]:
    """The user's frames among those that a crash or a timeout wrote to the log, by cell."""
    log = jobfiles.read_log(view.paths(job), last_bytes=1 << 16).rpartition("\n--- attempt ")[2]
    dump = log.partition("(most recent call first)")[2]
    try:
        manifest = Manifest.read(view.reader.paths.payload(view.state.spec.payload))
    except (OSError, ValueError):
        return []
    frames = []
    for frame in _FRAME.finditer(dump):
        file, number = frame["file"] or "<", int(frame["line"])
        if file in manifest.sources or not (is_installed_path(file) or file.startswith("<")):
            code = "".join(manifest.sources.get(file, "").splitlines()[number - 1 : number]).strip()
            place = manifest.labels.get(file, f'File "{file}"')
            frames.append(f"{place}, line {number}, in {frame['name']}: {code}".removesuffix(": "))
    return frames[:_FRAMES][::-1]
