"""Keeping apart jobs that use one path: watching for writers that were not redirected, and then
having the jobs take turns."""

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import system
from ..shipping.manifest import Manifest
from ..store import inputs, patterns
from ..store.copies import OWN, TURNS, Copies, discard, transfer
from ..store.edits import Edits
from ..store.following import Follower, append_lines, size_of
from ..store.layout import SweepPaths
from ..store.options import LaunchSpec
from ..store.patterns import NamedPaths, PathRules
from ..store.records import Attempt, Outcome, Status, from_record
from ..wording import listed
from .last_copies import LastCopies, Stamp, published, stamp_of

_MOST_WATCHED = 500  # files of one folder
_LARGEST_BACKUP = 32 << 20  # bytes, of a file that the code is not seen to read
_ADVICE = "Put the swept values in its name, or write it under current_job().path."
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".csv", ".tsv", ".txt")


class SharedFiles:
    def __init__(
        self, paths: SweepPaths, spec: LaunchSpec, stop: Callable[[int, str, str], None]
    ) -> None:
        manifest = Manifest.read(paths.payload(spec.payload))
        self._rules = PathRules(
            from_record(NamedPaths, manifest.paths), manifest.directory or os.getcwd()
        )
        self._paths, self._stop, self._is_remote = paths, stop, spec.cluster
        self._copies = Copies(paths, spec.payload, self._rules)
        self._running: dict[int, Attempt] = {}
        self._verdicts: dict[int, Outcome] = {}  # in place of their own outcomes
        self._stamps: dict[str, Stamp] = {}
        self._native: set[str] = set()  # written by the attempts that are running
        self._last, self._edits = LastCopies(self._copies), Edits(paths)
        self._log, self._in_place = Follower(paths.written, size_of(paths.written)), set[str]()
        self._filled: list[list[int]] = []  # times between which a job filled a folder
        self._turns = self._last.withdraw()  # the path for which jobs take turns
        self._is_restored, self._has_told = False, bool(self._last.paths)
        self._failure: Outcome | None = None  # of every attempt from now on
        self._ending = -1  # the number of the attempt whose end is being looked at

    def must_wait(self) -> bool:
        return bool(self._turns and self._running)

    def begin(self, attempt: Attempt) -> Attempt:
        """Note that it is about to start, and say how it is to use files."""
        if not self._running:
            with contextlib.suppress(OSError):
                self._prepare(attempt)
        mode = attempt.files and (TURNS if self._turns else OWN)
        self._running[attempt.number] = replace(attempt, files=mode, is_remote=self._is_remote)
        return self._running[attempt.number]

    def _prepare(self, attempt: Attempt) -> None:
        if self._turns and not self._is_restored:
            self._is_restored = True
            for path in (each for each in self._last.paths if not os.path.lexists(each)):
                transfer(self._copies.original(path), path, keep=True)
        was, self._stamps = self._stamps, self._watched()
        named = self._rules.named
        # A native writer leaves nothing of the file that the next job would read first.
        is_read = set(
            patterns.existing([*named.read, *named.checked], self._rules.directory, 0)
            if self._stamps
            else ()
        )
        for path in patterns.existing(
            named.handed if attempt.files else (), self._rules.directory, 0
        ):
            stamp = self._stamps.get(path)
            is_wanted = (
                stamp and stamp != was.get(path) and (path in is_read or stamp[0] < _LARGEST_BACKUP)
            )
            if is_wanted and not os.path.exists(self._copies.original(path)):
                transfer(path, self._backup(path), keep=True)

    def _backup(self, path: str) -> str:
        return os.path.join(self._paths.shared, "backups", self._rules.name_of(path))

    def _watched(self) -> dict[str, Stamp]:
        with contextlib.suppress(OSError):
            found = patterns.existing(
                self._rules.named.handed, self._rules.directory, _MOST_WATCHED
            )
            return {path: stamp_of(path) for path in found if self._rules.is_common(path)}
        return self._stamps

    def look(self) -> None:
        """See whether something has written a common path, and void the attempts that may have."""
        if self._failure:
            return self._end_all(self._failure)
        if not (self._running and self._rules.named.handed):
            return None
        was, self._stamps = self._stamps, self._watched()
        # An empty file is a signal, which stays shared, or else a later look finds it filled.
        changed = [
            p for p, stamp in self._stamps.items() if stamp and stamp[0] and stamp != was.get(p)
        ]
        if not (changed := changed and self._not_explained(changed)):
            return None
        if not any(each.files for each in self._running.values()):
            return self._note_written(changed)
        if edited := [each for each in changed if self._was_read(each, was.get(each))]:
            problem = (
                f"{edited[0]} changed while the sweep ran, after a job had read it. If you edited it, "
                f"launch again. If the jobs write it: {_ADVICE}"
            )
            self._failure = Outcome(Status.FAILED, problem)
            return self._end_all(self._failure)
        self._note_written(changed)
        self._native.update(changed)
        self._turns = self._turns or changed[0]
        if self._is_remote:
            self._end_all(self._refusal(changed[0]))
        elif len(self._running) > 1:
            self._end_all(self._rerun(changed[0]))
        return None

    def _not_explained(self, changed: list[str]) -> list[str]:
        """Those that no job has said that it writes in place, or fills."""
        filling = any(map(size_of, self._copies.fills.glob("*")))
        for line in self._log.json_lines():
            if isinstance(line, list):
                self._filled.append(line)
            else:
                self._in_place.add(line if isinstance(line, str) else line["open"])
        own = {
            path for number in self._running for path in self._own(number)
        } | self._last.paths.keys()
        sweeps = SweepPaths.all_in(self._paths.folder.parent)
        given = [published(each) for each in sweeps if each != self._paths]
        return [
            path
            for path in changed
            if path in own
            or inputs.name_of(self._paths, path) not in self._in_place
            or path in self._native
            if not (filling or any(a <= self._stamps[path][2] <= b for a, b in self._filled))
            if not any(each.get(path) == self._stamps[path] for each in given)
        ]

    def _was_read(self, path: str, stamp: Stamp | None) -> bool:
        """Whether a job read it as it was, and it is of a kind that people edit."""
        if not (stamp and path.endswith(_SETTINGS)) or self._turns:
            return False
        lines = Follower(
            self._paths.inputs(next(iter(self._running.values())).version)
        ).json_lines()
        return ["file", inputs.name_of(self._paths, path), *stamp[:2]] in (
            e[:4] for e in lines if len(e) == 5
        )

    def _note_written(self, changed: list[str]) -> None:
        with contextlib.suppress(OSError):
            append_lines(
                self._paths.written, *(inputs.name_of(self._paths, each) for each in changed)
            )

    def _end_all(self, outcome: Outcome) -> None:
        new = self._running.keys() - self._verdicts.keys()
        self._verdicts |= dict.fromkeys(new, outcome)
        for number in new - {self._ending}:
            if number in self._running:
                self._stop(number, outcome.status, outcome.reason)

    def _rerun(self, path: str) -> Outcome:
        return Outcome(
            Status.QUEUED, f"Will run again, with {self._rules.name_of(path)} to itself."
        )

    def _refusal(self, path: str) -> Outcome:
        return Outcome(
            Status.FAILED,
            f"On a cluster, jobs cannot each have their own {path}, which native code or a command "
            f"uses. {_ADVICE}",
        )

    def _own(self, number: int) -> list[str]:
        own = self._paths.job(number).own
        return list(dict.fromkeys(Follower(own).json_lines())) if size_of(own) else []

    def end(self, number: int, outcome: Outcome) -> Outcome:
        """Keep the attempt's files, and give the outcome that counts."""
        self._ending = number
        self.look()
        self._ending = -1
        attempt, verdict = self._running.pop(number), self._verdicts.pop(number, None)
        if (path := outcome.unredirected) and not verdict:
            self._turns = self._turns or path
            verdict = self._refusal(path) if self._is_remote else self._rerun(path)
        if outcome.status == Status.DONE and not verdict and (path := self._edits.spoiled(number)):
            verdict = Outcome(
                Status.FAILED,
                f"Jobs change {path} in place, so this one may have read another's change. Restore "
                "the file, and have each job edit a copy under current_job().path. To share it, "
                "open it only while holding a lock, such as a filelock.FileLock.",
            )
        if verdict and outcome.status not in (Status.CANCELLED, Status.INTERRUPTED):
            system.remove(self._paths.job(number).result)
            outcome = replace(verdict, duration=outcome.duration, notices=outcome.notices)
        if not attempt.files:
            return outcome
        try:
            self._keep(attempt, is_void=bool(verdict))
        except OSError as error:
            system.remove(self._paths.job(number).result)
            return Outcome(Status.FAILED, f"Its files could not be kept apart: {error}. {_ADVICE}")
        return replace(outcome, notices=[*(outcome.notices or ()), *self._notices()])

    def _keep(self, attempt: Attempt, is_void: bool) -> None:
        copies, number = self._copies, attempt.number
        for record in copies.fills.glob("*") if self._rules.named.guards else ():
            if (
                size_of(record) and (lock := system.try_lock(record)) is not None
            ):  # its job was killed
                copies.undo_fill(record, lock, -1)
                os.close(lock)
        own = self._own(number)
        native = [] if self._running or self._is_remote else sorted(self._native)
        in_place = {*(own if attempt.files == TURNS else ()), *native}
        for path in sorted(p for p in in_place if in_place.isdisjoint(map(str, Path(p).parents))):
            discard(copy := copies.unclaimed(path) if is_void else copies.of_job(number, path))
            transfer(path, copy)
            transfer(self._backup(path), copies.original(path))
            transfer(copies.original(path), path, keep=True)
            self._last.note(path, copy, is_void)
        self._native.difference_update(native)
        for path in own if attempt.files == OWN else ():
            self._last.note(path, copies.of_job(number, path), is_void)

    def _notices(self) -> list[str]:
        if self._has_told or not (kept := self._last.kept()):
            return []
        self._has_told, names = True, listed(map(self._rules.name_of, kept), 4)
        text = f"Each job has its own {names}, under its job.path."
        if not self._is_remote:
            text += " When the sweep ends, the working directory gets the last that a job wrote."
        if self._turns:
            text += (
                f" Native code or a command uses {self._rules.name_of(self._turns)}, so the jobs run "
                f"one at a time. To run them together: {_ADVICE}"
            )
        return [text]

    def publish(self) -> None:
        self._edits.note_end()
        if not self._is_remote:
            self._last.publish(self._turns)
            shutil.rmtree(self._paths.shared / "backups", ignore_errors=True)
            if self._rules.named.guards:
                shutil.rmtree(self._copies.fills, ignore_errors=True)
