"""Choosing the path that the running job uses in place of the one that its code gave."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ... import system
from ...store.patterns import PathRules
from .fills import Fills
from .own import OwnFiles
from .usage import FileUsage, unwatched

TOUCH = "c"  # a mode beside those of `open`: to create a file, or leave it as it is
_WORD = re.compile(r"""(?<![^\s=>])(>\s*|tee\s+)?([\w./-]+)(?![^\s;&|])""")


@dataclass
class _Job:
    usage: FileUsage | None = None  # None under the debugger
    rules: PathRules | None = None
    files: OwnFiles | None = None  # None in a sweep of one job
    fills: Fills | None = None
    maps: dict[str, str] = field(default_factory=dict)  # its copy of each of the notebook's


job = _Job()


def absolute(path: Any) -> str:
    """Empty for a descriptor or a stream."""
    try:
        return os.path.abspath(os.fsdecode(path)) if path else ""
    except (TypeError, OSError, ValueError):
        return ""


def route(path: Any, choose: Callable[..., str | None], *more: Any) -> Any:
    """What to use in place of a path. `choose` is a method of `OwnFiles`."""
    if not (job.files and (whole := absolute(path))) or "\0" in whole:
        return path
    if whole in job.maps or whole.startswith(job.files.ours):
        return job.maps.get(whole, path)
    with unwatched:
        chosen = choose(job.files, whole, *more)
    unwatched.approved = whole
    if chosen == whole:
        return path
    return os.fsencode(chosen) if chosen and isinstance(path, bytes) else chosen


def for_mode(mode: str) -> Callable[..., str]:
    if "w" in mode or "x" in mode:
        return OwnFiles.to_replace if "w" in mode else OwnFiles.to_create
    if mode == TOUCH:
        return OwnFiles.to_touch
    return OwnFiles.to_change if "a" in mode or "+" in mode else OwnFiles.to_read


def mode_of(flags: int) -> str:
    if flags & os.O_EXCL or flags & os.O_TRUNC:
        return "x" if flags & os.O_EXCL else "w"
    if flags & os.O_APPEND or flags & os.O_CREAT:
        return "a" if flags & os.O_APPEND else TOUCH
    return "r+" if flags & (os.O_WRONLY | os.O_RDWR) else "r"


def in_command(line: str) -> str:
    """A `!` line with the job's own copies for the plain words that name one, or that it writes to."""

    def routed(found: re.Match[str]) -> str:
        writes, word = found[1] or "", found[2]
        is_append = line[: found.start()].endswith(">") or word[0] == "-"
        chosen = route(word, OwnFiles.to_replace if writes and not is_append else OwnFiles.to_read)
        is_quoted = system.with_argument(before := line[: found.start(2)], "", "") == before
        is_file = chosen is not word and not is_quoted and (writes or re.search(r"[./]", word))
        return writes + system.with_argument("", chosen, "") if is_file else found[0]

    return _WORD.sub(routed, line) if job.files and not re.search(r"\bcd\b", line) else line
