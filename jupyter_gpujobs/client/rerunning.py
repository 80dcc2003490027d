"""Running some of a named sweep's jobs again, and setting aside what they gave."""

import contextlib
import json
import os
import shutil
from pathlib import Path

from ..configs.describing import describe
from ..configs.texts import is_plain
from ..errors import UsageValueError
from ..model import settings
from ..store import events, journal
from ..store.control import Ownership
from ..store.layout import SweepPaths, explained_writes
from ..store.options import Spelling
from ..store.records import AnyDict, JobState, Status, leaves
from ..wording import listed
from .resuming import name_until_now


def matching(jobs: list[JobState], wanted: AnyDict, spell: Spelling) -> list[JobState]:
    """The jobs whose configs have all those values, or one from each list of them."""
    found = jobs
    for name, given in wanted.items() if jobs else ():
        try:
            key, *others = settings.resolve(jobs, name, spell("rerun"))
        except ValueError as error:
            raise UsageValueError(str(error)) from None
        key = name if others else key
        choices = [given, *given] if isinstance(given, list | tuple | range) else [given]
        values = {job: (job.shown_config() | leaves(job.config)).get(key) for job in found}
        if not (found := [job for job in found if _is_among(values[job], choices)]):
            known = listed(dict.fromkeys(map(repr, values.values())))
            raise UsageValueError(
                f"{spell('rerun')} matches no job: none has {key}={given!r:.60}. They have {known}."
            )
    return found


def _is_among(stored: object, choices: list[object]) -> bool:
    """An object is stored as its text."""
    return any(stored == (each if is_plain(each) else describe(each)) for each in choices)


def set_aside(ownership: Ownership, jobs: list[JobState]) -> None:
    """Keep the sweep as it is under another name, and then make these jobs as new."""
    if not (jobs := [job for job in jobs if job.attempts]):
        return
    paths, name = ownership.reader.paths, name_until_now(ownership.reader.state.name)
    copy = SweepPaths.named(name)
    # Nothing writes to these again, so the two sweeps can share their files.
    settled = {*jobs, *(job for job in ownership.reader.state.stored if job.status is Status.DONE)}
    shared = {paths.payloads, *(paths.job(job.number).folder for job in settled)}

    def link(source: str, target: str) -> None:
        with contextlib.suppress(OSError):  # not every file system has links
            if not shared.isdisjoint(Path(source).parents):
                return os.link(source, target)
        shutil.copy2(source, target)

    def ignore(folder: str, names: list[str]) -> list[str]:
        return [paths.lock.name, paths.journal.name] if Path(folder) == paths.folder else []

    with explained_writes(copy.folder):
        shutil.copytree(paths.folder, copy.folder, True, ignore, link)
        header = events.Header(name=name, named=True).to_record()
        lines = paths.journal.read_text().splitlines()[1:]
        lines = [each for each in lines if json.loads(each)["event"] != events.Rename.kind]
        copy.journal.write_text("".join(f"{each}\n" for each in (journal.encode(header), *lines)))
    ownership.append([events.Reset([job.number for job in jobs])])
    ownership.reader.read()
    for job in jobs:  # or it would take up the old checkpoints
        with explained_writes(paths.folder), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(paths.job(job.number).folder)
