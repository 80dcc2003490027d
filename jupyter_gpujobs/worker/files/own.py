"""A job's view of the file system, in which it has its own copy of each common path that it writes."""

import contextlib
import fnmatch
import os
import re
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from ...store import edits
from ...store.copies import TURNS, Copies, discard, files_in, transfer
from ...store.following import Follower, append_lines, size_of
from ...store.patterns import is_inside
from .. import guarding
from .usage import FileUsage

FILLING = "GPUJOBS_FILLING"  # a variable, so that the job's commands know too
_MOST_CLAIMS = 10_000
_MISSING = re.compile(r"no such file|not exist|cannot find|not found|(unable|failed) to open", re.I)
_PYTHON = re.compile(
    r"""["']?\S*(python[\d.]*|torchrun|accelerate|papermill)(\.exe)?["']?\s[^|<>;&]*"""
)
_REMOVES = re.compile(r"(^|[;&]\s*)(rm|mv|rmdir|del|move)\s")
_RUNS_A_SCRIPT = re.compile(r"\.(sh|bat)\b|^make\b")


class MustTakeTurns(BaseException):
    """Ends an attempt that uses a common path in a way that cannot be redirected."""


class OwnFiles:
    """Each method takes an absolute path, and gives the one to use in its place."""

    def __init__(
        self, copies: Copies, number: int, mode: str, is_remote: bool, usage: FileUsage
    ) -> None:
        self.copies, self.rules, self.number, self._usage = copies, copies.rules, number, usage
        self.takes_turns, self._is_remote = mode == TURNS, is_remote
        self._list = Follower(copies.paths.job(number).own)  # which its other processes add to
        self._own: set[str] = set()  # each with all that is inside it
        self._in_place: set[str] = set()
        self.missed: set[str] = set()  # that the user's code has looked for in vain
        self._folders: set[str] = set()  # shared ones that it has made
        # Paths that are never redirected, the job's copies among them.
        self.ours = (
            *(
                os.path.join(each, "")
                for each in (copies.paths.folder.parent, sys.prefix, sys.base_prefix)
                if not is_inside(self.rules.directory, str(each))
            ),
            "/proc/",
            "/dev/",
            "/sys/",
            os.path.join(copies.paths.folder, ""),
        )
        self._edits, self._editing = edits.Edits(copies.paths), set[str]()
        self._claims, self._started = 0, time.time()
        self.locks: dict[int, int] = {}  # the inode of each descriptor that it has locked
        self.on_fill: Callable[[str], None] = lambda path: None

    def paths(self) -> set[str]:
        if size_of(self._list.path) > self._list.offset:
            self._own.update(self._list.json_lines())
        return self._own

    def adopt(self, path: str) -> str:
        """Make the path the job's own from now on."""
        append_lines(self._list.path, path)
        self._own.add(path)
        self._usage.wrote(path)
        if self.takes_turns:
            return path
        os.makedirs(os.path.dirname(copy := self.copies.of_job(self.number, path)), exist_ok=True)
        return copy

    def _is_own(self, path: str) -> bool:
        own = self.paths()
        while own and path not in own and path != (parent := os.path.dirname(path)):
            path = parent
        return path in own

    def to_read(self, path: str) -> str:
        if self.takes_turns or not (self._own or self.rules.is_named(path)):
            return path
        if self._is_own(path):
            return self.copies.of_job(self.number, path)
        if os.access(self.copies.originals, os.F_OK) and self.rules.is_named(path):
            original = self.copies.original(path)
            if os.path.isfile(original) or (os.path.isdir(original) and not os.path.exists(path)):
                return original
        return path

    def to_replace(self, path: str) -> str:
        now = self.to_read(path)
        is_special = os.path.lexists(now) and not os.path.isfile(now)
        if (
            self._is_own(path)
            or is_special
            or not os.path.isdir(self.to_read(os.path.dirname(path)))
        ):
            return now
        guarding.check_write(path)
        if os.environ.get(FILLING) or self._holds_a_lock() or path in self._in_place:
            return self._use_in_place(path)
        if self.rules.is_log(path):
            return self._use_in_place(path)
        if self.rules.is_common(path) or self._marks_its_own(path):
            return self._take(
                os.path.realpath(path) if self.takes_turns and os.path.islink(path) else path
            )
        self._claims += 1
        if (
            self._claims > _MOST_CLAIMS
            or not self.rules.may_clash(path)
            or self.copies.claim(path, self.number)
        ):
            return self._use_in_place(path)
        if self.takes_turns:
            self.copies.rescue(path)
        elif path.endswith((".py", ".sh")):
            self.take_turns(path)
        elif self._usage.has_read(path):
            raise RuntimeError(
                f"This job read {path}, which another job wrote, and was about to replace it. Put the "
                "swept values in its name, or write it under current_job().path."
            )
        return self.adopt(path)

    def _marks_its_own(self, path: str) -> bool:
        """Whether it may tell later jobs that something is there which only this one has."""
        return path in self.missed and bool(self.paths()) and not self.rules.is_varied(path)

    def to_touch(self, path: str) -> str:
        is_own = self._marks_its_own(path) and not (
            os.environ.get(FILLING) or os.path.lexists(path)
        )
        return self.adopt(path) if is_own else self.to_change(path)

    def _take(self, path: str) -> str:
        if os.path.lexists(path) and self._is_remote:
            raise RuntimeError(
                f"Each job would replace {path}, which its worker already has. Remove that file, or "
                "write under current_job().path."
            )
        is_there = os.path.exists(path) and not os.path.islink(path)  # a link stays where it is
        if is_there and not (self.takes_turns and os.stat(path).st_mtime > self._started):
            self.copies.set_aside(path, keep=self.takes_turns)
        return self.adopt(path)

    def _use_in_place(self, path: str) -> str:
        self.on_fill(path) if os.environ.get(FILLING) else self._in_place.add(path)
        self._usage.wrote(path)
        if self.to_read(parent := os.path.dirname(path)) != parent:
            os.makedirs(parent, exist_ok=True)
        return path

    def to_change(self, path: str) -> str:
        """For appending, or writing in place. That stays shared, unless a job has replaced the file."""
        now = self.to_read(path)
        if self._is_own(path) or os.path.isdir(now):
            return now
        if now == path:
            return path
        transfer(now, copy := self.adopt(path), keep=True)
        return copy

    def note_editing(self, path: str) -> None:
        if path not in self._editing and os.path.isfile(path):
            self._editing.add(path)
            self._edits.note(edits.OPENED, self.number, [path])

    def finish(self) -> None:
        self._edits.note(edits.READ, self.number, filter(self._usage.has_read, self._edits.paths()))

    def to_create(self, path: str) -> str:
        """For a file that must be new, as a lock or a temporary file must. That stays shared."""
        now = self.to_read(path)
        return now if self._is_own(path) or os.path.lexists(now) else self._use_in_place(path)

    def to_remove(self, path: str) -> str | None:
        """None if it is gone already, as far as this job can see."""
        now = self.to_read(path)
        if self._is_own(path) or not os.path.lexists(now):
            return now
        if (
            path.endswith((".db", ".sqlite", ".sqlite3"))
            and self.rules.is_named(path)
            and not self.takes_turns
        ):
            self.take_turns(path)  # another job may have it open
        guarding.check_write(path)
        if not self.is_others(path):
            return path
        if not self.takes_turns:
            discard(self.copies.of_job(self.number, path))
        self._take(path)
        return path if self.takes_turns else None

    def to_clear(self, path: str) -> str:
        """For a folder that is to be removed, and is not there. The code expects it to begin empty."""
        return (
            self.adopt(path)
            if self.is_others(path) and self.rules.is_named_itself(path)
            else self.to_read(path)
        )

    def to_make_folder(self, path: str, must_be_new: bool) -> str | None:
        """A folder that the code names is shared, unless it matters to the code that it was missing.

        None if there is nothing to do.
        """
        is_first = path not in self._folders
        self._folders.add(path)
        if self._is_own(path) or os.path.lexists(self.to_read(path)):
            # Alone, it would not have found what another job of the sweep has made.
            return (
                None
                if is_first and self.copies.is_claimed(path) and not self._is_own(path)
                else self.to_read(path)
            )
        if os.environ.get(FILLING):
            self.on_fill(path)
        elif self.rules.is_common(path) and not (
            self.rules.holds_particular(path) or self._holds_a_lock()
        ):
            is_own = must_be_new or path in self.missed or not self.rules.is_named_itself(path)
            if is_own and os.path.isdir(self.to_read(os.path.dirname(path))):
                if self._is_remote:  # where an earlier attempt's copy comes without its record
                    discard(self.copies.of_job(self.number, path))
                return self.adopt(path)
        elif must_be_new and self.rules.is_common(path):
            self.copies.claim(path, -1)
        return path

    def to_enter(self, path: str) -> str:
        """For `chdir`. From inside a copy, relative paths would lead astray."""
        return self.take_turns(path) if self.to_read(path) != path else path

    def to_link(self, path: str, target: str) -> str:
        """For a symbolic link, which the system follows without us."""
        is_moved = self.rules.is_common(path) or self.to_read(target) != target
        if is_moved and not (self.takes_turns or os.environ.get(FILLING) or self._holds_a_lock()):
            self.take_turns(path)
        return path if os.path.lexists(path) else self.to_replace(path)

    def has_inside(self, folder: str) -> bool:
        return not self._is_own(folder) and any(is_inside(each, folder) for each in self._moved())

    def listed(self, path: str) -> list[tuple[str, set[str]]]:
        """For a shared folder: its own entries and those set aside, as a folder and names, if any."""
        if self.takes_turns or self._is_own(path):
            return []
        own = {os.path.basename(each) for each in self.paths() if os.path.dirname(each) == path}
        original = self.copies.original(path)
        aside = set(os.listdir(original) if os.path.isdir(original) else ())
        return [(self.copies.of_job(self.number, path), own), (original, aside)] * bool(
            own or aside
        )

    def is_others(self, path: str) -> bool:
        """Whether it is a common path that was there before this job wrote anything."""
        is_shared = path in self._in_place or os.environ.get(FILLING) or self._holds_a_lock()
        return self.rules.is_common(path) and not (is_shared or self._is_own(path))

    def _holds_a_lock(self) -> bool:
        for descriptor, inode in list(self.locks.items()):
            with contextlib.suppress(OSError):
                if os.fstat(descriptor).st_ino == inode:
                    return True
            del self.locks[descriptor]
        return False

    def note_lock(self, descriptor: int, is_taken: bool) -> None:
        """Note it, unless it is on the job's own copy, where it keeps nobody out."""
        self.locks.pop(descriptor, None)
        copies = (self.copies.of_job(self.number, each) for each in self.paths())
        inode = os.fstat(descriptor).st_ino
        if is_taken and not any(
            os.path.exists(each) and os.stat(each).st_ino == inode for each in copies
        ):
            self.locks[descriptor] = inode
            locked = (each for each in self._editing if os.stat(each).st_ino == inode)
            self._edits.note(edits.LOCKED, self.number, locked)

    def _moved(self) -> set[str]:
        """The paths at which a program that is not redirected would miss something."""
        if self.takes_turns:
            return set()
        originals = files_in(folder := self.copies.originals)
        return self.paths() | {self.rules.directory + each[len(folder) :] for each in originals}

    def _words(self, text: str) -> list[str]:
        store = str(self.copies.paths.folder)
        return [
            e for e in re.split(r"""[\s"'=,;:()<>|&]+""", text) if e and not is_inside(e, store)
        ]

    def _mentioned(self, text: str) -> str:
        names = {name for word in self._words(text) for name in re.split(r"[/\\]", word)}
        return next((each for each in sorted(self._moved()) if os.path.basename(each) in names), "")

    def check_command(self, command: str) -> None:
        """Take turns if it may need a path that we have moved, or remove what other jobs use."""
        if self.takes_turns or os.environ.get(FILLING) or _PYTHON.fullmatch(command):
            return
        named = [os.path.abspath(each) for each in self._words(command)]
        for path in filter(self.rules.is_common, named) if _REMOVES.search(command) else ():
            self.take_turns(path)
        for path in sorted(self._moved()):
            holders = [
                each for each in named if fnmatch.fnmatch(path, each) or is_inside(path, each)
            ]
            if _RUNS_A_SCRIPT.search(command) or any(
                is_inside(each, self.rules.directory) for each in holders
            ):
                self.take_turns(path)
        if path := self._mentioned(command):
            self.take_turns(path)

    def check_failure(self, text: str) -> None:
        """Take turns if native code may have failed for want of a path that we have moved."""
        if _MISSING.search(text):
            folders = (each for each in self._moved() if os.path.isdir(self.to_read(each)))
            if path := self._mentioned(text) or min(folders, default=""):
                self._usage.note_turns(path)

    def take_turns(self, path: str) -> NoReturn:
        self._usage.note_turns(path)
        raise MustTakeTurns(path)
