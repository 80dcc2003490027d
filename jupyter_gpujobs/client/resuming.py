"""Launching under the name of a stored sweep."""

import contextlib
import os
import shutil
import time
from collections import Counter

from .. import system
from ..analysis.modules.origins import is_installed_path
from ..errors import UsageValueError
from ..shipping.packing import Shipment
from ..shipping.values.config_values import refers_to_function
from ..store import events, inputs, journal, patterns, versions
from ..store.control import Ownership
from ..store.following import Follower, append_lines
from ..store.layout import SweepPaths, explained_writes
from ..store.options import CONFIGURABLE, LaunchSpec, RunOptions, Spelling, flag
from ..store.records import UNFINISHED, JobState, Status
from ..store.state import SweepState
from ..wording import listed, plural

_LARGEST_DIGESTED = 256 << 20  # bytes, at a launch. A job that opens a larger file digests it.


class Comparison:
    """How a launch relates to the stored sweep of its name."""

    def __init__(
        self, reader: journal.Reader, shipment: Shipment, base_seed: int | None, spell: Spelling
    ) -> None:
        self._state, self._spell = (state := reader.state), spell
        self.base_seed = state.spec.base_seed if base_seed is None else base_seed
        self._now = versions.with_seed(shipment.whole_fingerprint, self.base_seed)
        self._other_code = {
            number: changes
            for number, each in enumerate(state.code_versions, 1)
            if (changes := self._changes_since(each) + inputs.changes(reader.paths, number))
        }
        self.changes, self.outdated = (
            self._other_code.get(state.code_version, []),
            [*self._other_code],
        )
        found = (state.find(*each) for each in identities(shipment))
        self.jobs = state.jobs if state.spec.study else [job for job in found if job]

    @property
    def mixes(self) -> bool:
        """Whether the launch would use results or checkpoints of other code."""
        return bool(self.changes) or any(job.code_version in self._other_code for job in self.jobs)

    def error(self, running: bool) -> UsageValueError:
        name, spell = self._state.name, self._spell
        changed = self.changes or [n for each in self._other_code.values() for n in each]
        advice = (
            f"Pass {spell('if_changed', 'keep')} to keep its finished results and run the rest with the "
            f"new code, {spell('if_changed', 'rerun')} to set them aside and run everything, or another "
            "name."
        )
        if running:
            imports = "from jupyter_gpujobs import attach; " if spell is flag else ""
            cancel = f"`{imports}attach({name!r}).cancel()`"
            advice = f"It is still running: wait for it, or run {cancel}. {advice}"
        return UsageValueError(
            f"Since the sweep {name!r} was launched, this has changed: {listed(changed)}. {advice}"
        )

    def notices(self, asked_to_keep: bool) -> list[str]:
        """What the user should know of the stored results, when the launch resumes."""
        found, kept = [], [job for job in self.jobs if job.status is Status.DONE]
        old = [job.code_version or 0 for job in kept if job.code_version in self._other_code]
        if old and not asked_to_keep:
            changed = [name for number in dict.fromkeys(old) for name in self._other_code[number]]
            found.append(
                f"This sweep keeps {plural(len(old), 'result')} of other code. Since then, this has "
                f"changed: {listed(changed)}. The code_version column tells them apart, and "
                f"{self._spell('if_changed', 'rerun')} runs them again."
            )
        return found

    def carry_over(self, source: SweepPaths, target: SweepPaths) -> list[events.Event]:
        """Copy the finished jobs of today's code into an empty sweep, and return their records."""
        jobs = [job for job in self.jobs if self._is_current(job)]
        # A job is known by how many equal configs precede it, so those must come along too.
        kept, counts = list[JobState](), Counter[str]()
        for job in jobs:
            if job.occurrence == counts[job.key]:
                kept.append(job)
                counts[job.key] += 1
        if not kept or self._state.spec.is_open:
            return []
        records: list[events.Event] = [
            events.Devices(list(self._state.devices.values()), {}),
            events.Add([(job.key, job.stored_config()) for job in kept], {}),
        ]
        logs = [
            (source.inputs(n), target.inputs(1)) for n in {job.code_version or 0 for job in kept}
        ]
        for old, new in (*logs, (source.written, target.written)):
            with explained_writes(target.folder), open(new, "ab") as file:
                file.writelines(Follower(old).read())
        for number, job in enumerate(kept):
            with explained_writes(target.folder):
                folders = source.job(job.number).folder, target.job(number).folder
                shutil.copytree(*folders, symlinks=True, dirs_exist_ok=True)
            start = events.AttemptStart(number, list(job.devices), job.seed or 0, job.started or 0)
            outcome = (job.duration, job.progress, job.metrics, job.summary)
            records += [start] * job.attempts
            end = events.AttemptEnd(number, Status.DONE, job.end_time(), "", *outcome)
            end.sources, end.digest = job.sources, job.digest
            end.peak_gpu_memory, end.variable_bytes = job.peak_gpu_memory, job.variable_bytes
            records.append(end)
        return records

    def _is_current(self, job: JobState) -> bool:
        return job.status is Status.DONE and job.code_version not in self._other_code

    def _changes_since(self, fingerprint: versions.Fingerprint) -> list[str]:
        changed = versions.differences(fingerprint, self._now)
        if "the function" in changed and self._state.title in changed:
            changed.remove("the function")
        return changed


def record_inputs(paths: SweepPaths, version: int, shipment: Shipment) -> None:
    """Log the packages, and the files that the code names, since a job cannot see a native reader."""
    lines: list[object] = [["installed", inputs.installed()]]
    named = [*shipment.paths.read, *(each for each in shipment.paths.handed if "." in each[1:])]
    with contextlib.suppress(OSError):
        for path in patterns.existing([n for n in named if patterns.ANY not in n], os.getcwd(), 0):
            if not (
                path.endswith((".py", ".sh")) or is_installed_path(path) or path.startswith("/dev/")
            ):
                lines.append([*inputs.file_line(paths, path, _LARGEST_DIGESTED), "named"])
    with explained_writes(paths.folder):
        append_lines(paths.inputs(version), *lines)


def name_until_now(former: str) -> str:
    name = f"{former} (until {time.strftime('%Y-%m-%d %H:%M:%S')})"
    while SweepPaths.named(name).folder.exists():
        name += "'"
    return name


def set_aside(ownership: Ownership) -> SweepPaths:
    """Rename the stored sweep, which stays whole, and return its new place. Handles on it follow."""
    reader, former = ownership.reader, ownership.reader.state.name
    name = name_until_now(former)
    ownership.append([events.Rename(name)])
    paths, held = reader.paths, [ownership.lock, ownership.journal]
    with explained_writes(paths.folder):
        try:
            system.rename_folder(paths.folder, SweepPaths.named(name).folder, held)
        except OSError:
            with open(paths.journal, "ab") as file:
                journal.append(file.fileno(), [events.Rename(former)])
            raise
    return SweepPaths.named(name)


def identities(shipment: Shipment) -> list[tuple[str, int]]:
    """Each config's key, and how many equal configs come before it."""
    seen: Counter[str] = Counter()
    found = []
    for key, _ in shipment.jobs:
        found.append((key, seen[key]))
        seen[key] += 1
    return found


def joining_records(
    state: SweepState, shipment: Shipment, notices: list[str]
) -> list[events.Event]:
    """What a running sweep needs so that it covers this launch's configs too."""
    current = {(job.key, job.occurrence): job for job in state.jobs}
    wanted = identities(shipment)
    missing = [job for job, each in zip(shipment.jobs, wanted, strict=True) if each not in current]
    if any(refers_to_function(config) for _, config in missing):
        raise UsageValueError(
            f"The sweep {state.name!r} is still running, and the new configs hold objects that the "
            "function uses too, so they cannot join it. Wait for it, or cancel it, and launch again."
        )
    ended = [current[each] for each in wanted if each in current]
    settled = (*UNFINISHED, Status.DONE, *[Status.PRUNED] * state.spec.stop_early)
    again = [job.number for job in ended if job.status not in settled]
    add = events.Add(missing, shipment.config_fingerprint, 0, notices)
    add.occurrences = [each[1] for each in wanted if each not in current]  # another may join too
    return [add, events.Retry(again)]


def ignored_options(running: LaunchSpec, wanted: LaunchSpec) -> list[str]:
    """The notice for a launch that joins a running sweep, if it asked for other options."""
    compared = [*RunOptions.__dataclass_fields__, "save"]
    names = [name for name in compared if getattr(running, name) != getattr(wanted, name)]
    if not names:
        return []
    kept = ", ".join(f"{wanted.spell(n)}={_as_typed(n, getattr(running, n))!r}" for n in names)
    advice = "To change that, cancel it and launch again."
    if set(names) <= set(CONFIGURABLE):
        call = ", ".join(f"{name}={_as_typed(name, getattr(wanted, name))!r}" for name in names)
        advice = f"To change that, call {wanted.variable or 'sweep'}.configure({call})."
    return [f"This launch joined a running sweep, which keeps {kept}. {advice}"]


def _as_typed(name: str, value: object) -> object:
    return f"{value / 2**30:g}GB" if name == "gpu_memory" and isinstance(value, int) else value
