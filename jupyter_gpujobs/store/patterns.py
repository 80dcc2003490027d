"""The paths that a sweep's code names, and which of them every job would use alike."""

import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

ANY = "*"  # in a pattern: a part of a name or, at its start, any folders too
# Libraries keep their own files in these.
_LIBRARIES = re.compile(
    r"^/(dev|proc|sys|etc|/\.)/|(^|/)(\.\w|wandb/|torchinductor_)|^(\w:)?/.*cache[^/]*/|\.(lock|pyc)\b",
    re.IGNORECASE,
)
# Python finds code by ways of its own, and the others exist to be shared.
_NEVER_OWN = re.compile(r"\.(py|sh|pyc|lock|lck|db|sqlite3?)(-\w+)?$|(^|[/_-])lock(file)?$", re.I)
_NOT_OWN_IN_A_FOLDER = re.compile(r"cache|tfevents|(^|/)\.\w", re.I)


def is_users(path: str) -> bool:
    return not _LIBRARIES.search(
        path.removeprefix(os.path.join(os.getcwd(), "")).replace(os.sep, "/")
    )


def is_inside(path: str, other: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(other, ""))


@dataclass
class NamedPaths:
    common: list[str] = field(default_factory=list)  # the same for two jobs or more
    particular: list[str] = field(default_factory=list)  # that differ from job to job
    handed: list[str] = field(default_factory=list)  # common, and given to code that may write them
    read: list[str] = field(default_factory=list)  # given to code that reads them
    checked: list[str] = field(default_factory=list)  # for whether they exist
    logs: list[str] = field(default_factory=list)  # that are begun if missing, and else appended to
    marks: list[str] = field(default_factory=list)  # empty files that are left as signals
    # By file, the statements that may fill what is missing: their first line, the last of their
    # condition (0 if a library looks), their last, and whether all jobs would fill it alike.
    guards: dict[str, list[tuple[int, int, int, bool]]] = field(default_factory=dict)
    uses_job_path: bool = False


def existing(patterns: Iterable[str], directory: str, most: int) -> Iterator[str]:
    """The files at those patterns, with up to so many from each folder."""
    for pattern in patterns:
        whole = os.path.normpath(os.path.join(directory, pattern))
        escaped = ANY.join(map(glob.escape, whole.split(ANY)))
        pending, room = glob.glob(escaped), most
        for path in pending:
            if os.path.isfile(path):
                yield path
            elif os.path.isdir(path) and room > 0 and not is_inside(directory, path):
                names = sorted(name for name in os.listdir(path) if name[0] != ".")
                pending += [os.path.join(path, name) for name in names[:room]]
                room -= len(names)


class PathRules:
    """Answers for absolute paths, with relative patterns taken from `directory`."""

    def __init__(self, named: NamedPaths, directory: str) -> None:
        self.named, self.directory = named, directory

    def _regex(self, patterns: Iterable[str], ending: str) -> re.Pattern[str]:
        found = []
        for pattern in patterns:
            is_anywhere = pattern.startswith(f"{ANY}/")
            whole = pattern if is_anywhere else os.path.join(self.directory, pattern)
            if not is_inside(self.directory, whole := os.path.normpath(whole)):
                parts = map(re.escape, _plain(whole).split(ANY))
                found.append(".*" * is_anywhere + "[^/]*".join(parts))
        return re.compile(f"(?:{'|'.join(found) or '(?!)'}){ending}")

    @functools.cached_property
    def _exact(self) -> re.Pattern[str]:
        return self._regex((each for each in self.named.common if ANY not in each), "$")

    @functools.cached_property
    def _common(self) -> re.Pattern[str]:
        return self._regex(sorted(self.named.common, key=len, reverse=True), "(?=/|$)")

    @functools.cached_property
    def _particular(self) -> re.Pattern[str]:
        return self._regex(self.named.particular, "(?=/|$)")

    @functools.cached_property
    def _above_particular(self) -> re.Pattern[str]:
        patterns = [*self.named.particular, *self.named.logs]
        return self._regex(
            {p[:at] for p in patterns for at, c in enumerate(p) if c == "/" and at}, "$"
        )

    def is_named(self, path: str) -> bool:
        """Whether it is, or lies in, a path that no axis varies."""
        return bool(self._common.match(_plain(path)))

    def is_named_itself(self, path: str) -> bool:
        return bool((found := self._common.match(_plain(path))) and found.end() == len(path))

    @functools.cached_property
    def _logs(self) -> re.Pattern[str]:
        return self._regex(self.named.logs, "$")

    @functools.cached_property
    def _marks(self) -> re.Pattern[str]:
        return self._regex(self.named.marks, "$")

    def is_log(self, path: str) -> bool:
        return bool(self._logs.match(_plain(path)))

    def is_varied(self, path: str) -> bool:
        return bool(self._particular.match(_plain(path)) and not self._exact.match(_plain(path)))

    def is_particular(self, path: str) -> bool:
        """Whether it stays in the working directory, wherever it lies."""
        return self.is_varied(path) or self.is_log(path) or bool(self._marks.match(_plain(path)))

    def holds_particular(self, path: str) -> bool:
        return bool(self._above_particular.match(_plain(path)))

    def is_common(self, path: str) -> bool:
        """Whether each job that creates or replaces it needs its own."""
        if not (found := self._common.match(plain := _plain(path))) or _NEVER_OWN.search(plain):
            return False
        inner, in_a_cache = plain[found.end() :], "cache" in os.path.basename(found[0])
        is_for_libraries = inner and (
            in_a_cache or _NOT_OWN_IN_A_FOLDER.search(inner) or "/wandb/" in plain
        )
        return not (is_for_libraries or self.is_particular(path))

    def may_clash(self, path: str) -> bool:
        """Whether two jobs that replace it would spoil each other's."""
        is_shared = _NEVER_OWN.search(_plain(path)) and not path.endswith((".py", ".sh"))
        return is_users(path) and not is_shared

    def name_of(self, path: str) -> str:
        """What a copy of it is called, inside another folder."""
        if is_inside(path, self.directory):
            return os.path.relpath(path, self.directory)
        drive, rest = os.path.splitdrive(path)
        return os.path.join("elsewhere", re.sub(r"\W", "", drive), rest.lstrip(os.sep))


def _plain(path: str) -> str:
    return os.path.normcase(path).replace(os.sep, "/")
