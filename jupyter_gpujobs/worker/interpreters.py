"""Making each Python that a job starts, such as `!python train.py`, a part of that job."""

import atexit
import functools
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import system
from ..analysis.modules.origins import is_installed_path
from ..shipping import job_notices
from ..shipping.manifest import PYTHON, Manifest
from ..store import jobfiles
from ..store.layout import JobPaths, PayloadPaths, explained_writes
from ..store.records import WHOLE, Attempt, from_record
from . import lifetime, packages, reporting, seeding, watching
from .frozen_scripts import FrozenScripts

STARTUP_FOLDER = str(Path(__file__).with_name("startup"))
_JOB, _IN_SCRIPT = "GPUJOBS_JOB", "GPUJOBS_IN_SCRIPT"
_LONGEST_VARIABLE = 30_000  # characters; Windows has no room for a much longer one


@dataclass
class _Job:
    """What the environment tells of the job above."""

    payload: str
    folder: str
    attempt: dict[str, Any] | None  # None if it is in a file instead
    directory: str
    pid: int
    started: float
    prune_signal: int
    recorded: bool

    @functools.cached_property
    def manifest(self) -> Manifest:
        return Manifest.read(PayloadPaths(Path(self.payload)))

    @functools.cached_property
    def scripts(self) -> FrozenScripts:
        payload = PayloadPaths(Path(self.payload))
        paths = JobPaths(Path(self.folder))
        return FrozenScripts(self.manifest, payload, paths, self.directory)


def announce(
    payload: PayloadPaths, paths: JobPaths, attempt: Attempt, channel: reporting.Channel
) -> None:
    """In a job: tell the processes that it will start about itself."""
    told: dict[str, Any] | None = vars(attempt) | {"env": {}, "leaves": {}}
    if len(text := json.dumps(told)) > _LONGEST_VARIABLE:
        told = None
        with explained_writes(paths.folder):
            paths.attempt.write_text(text)
    where = (str(payload.folder), str(paths.folder), told, os.getcwd())
    job = _Job(*where, channel.pid, channel.started, channel.prune_signal, bool(channel.paths))
    os.environ[_JOB] = json.dumps(vars(job))
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [STARTUP_FOLDER, os.getenv("PYTHONPATH")])
    )


@functools.cache
def _job() -> _Job:
    return _Job(**json.loads(os.environ[_JOB]))


def join_job() -> reporting.Channel:
    """Make `report`, `progress` and `current_job` work in this process."""
    if not reporting.channel:
        job = _job()
        paths = JobPaths(Path(job.folder))
        attempt = from_record(Attempt, job.attempt or json.loads(paths.attempt.read_bytes()))
        channel = reporting.Channel(attempt, paths, job.prune_signal, job.recorded)
        reporting.channel, channel.directory = channel, job.directory
        channel.pid, channel.started = job.pid, job.started
        channel.fill_config = functools.partial(_fill_config, channel, attempt)
        channel.continue_steps()
        atexit.register(_pass_notices_on, channel)
    return reporting.channel


def _pass_notices_on(channel: reporting.Channel) -> None:
    for notice in [*job_notices.found, *channel.notices()]:
        channel.append("notes", (jobfiles.NOTICE, notice))
    channel.append("notes", (jobfiles.IMPORTED, " ".join(packages.imported())))
    watching.finish()
    for number in lifetime.signalled[:1]:
        channel.append("notes", (jobfiles.SIGNALLED, str(number)))
    for number in () if lifetime.signalled else lifetime.sent:  # or it only passed that on
        channel.append("notes", (jobfiles.SENT, str(int(number))))
    error = getattr(sys, "last_value", None)  # which an uncaught exception leaves
    if error and sys.argv[0].endswith(".py") and not is_installed_path(sys.argv[0]):
        channel.append("notes", (jobfiles.CRASHED, f"{sys.argv[0]} raised {type(error).__name__}"))


def _fill_config(channel: reporting.Channel, attempt: Attempt) -> None:
    for key, entry in attempt.config.items():
        if key != WHOLE:
            channel.job.config[key] = _load(key, attempt) if isinstance(entry, dict) else entry


def _load(key: str, attempt: Attempt) -> Any:
    """A config's object or, if it needs the notebook's code, a placeholder that says so."""
    from ..shipping.definitions import loading
    from ..shipping.values import config_copies, config_values

    payload = PayloadPaths(Path(_job().payload))
    try:
        if _job().manifest.python == PYTHON:
            with loading.directed(in_job=False):
                return config_values.ConfigLoader(attempt.config, payload, None).load([key])[key]
    except Exception:
        pass
    return config_copies.load({k: v for k, v in attempt.config[key].items() if k != "kept"})


def start() -> None:
    """Prepare a new interpreter, before its script runs."""
    scripts, script = _job().scripts, sys.argv[0]
    options = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv)]
    if scripts.is_edited(script):  # Python would read the file itself
        code = f"__import__('sys').modules[{__name__!r}].run_frozen()"
        system.become_python([*options, "-c", code, *sys.argv])
    channel, program = join_job(), sys.orig_argv[len(options) :][:1]
    is_helper = any("from multiprocessing." in w or "loky.backend" in w for w in sys.orig_argv)
    os.environ[_IN_SCRIPT] = "1"
    system.receive_signals()
    scripts.install()
    if not is_helper and os.getenv("RANK", "0") == "0":
        channel.script_pid = os.getpid()
        lifetime.note_signals(is_script=True)
    watching.install(channel, _job().manifest, PayloadPaths(Path(_job().payload)))
    if not is_helper:
        _seed(channel, sys.argv[1] if program and "run_frozen" in program[0] else "".join(program))
    if not _job().recorded and not is_helper:
        from . import prompts

        prompts.debug_on_error()


def _seed(channel: reporting.Channel, program: str) -> None:
    """Give a script the job's seed, but each further run of it, and each further rank, its own."""
    seed, rank = channel.job.seed, os.getenv("RANK", "0")
    channel.append("notes", (jobfiles.RAN, name := f"{program[:200]} {rank} {os.getpid()}"))
    runs = jobfiles.read_notes(channel.paths, jobfiles.RAN) if channel.paths else []
    runs = [each for each in runs if each.rpartition(" ")[0] == name.rpartition(" ")[0]]
    number = runs.index(name) if name in runs else len(runs)
    seeding.seed_libraries(seeding.derived(seed, (rank, number)) if number or rank != "0" else seed)


def run_frozen() -> None:
    del sys.argv[0]
    path, main = os.path.abspath(sys.argv[0]), sys.modules["__main__"]
    sys.path[0], main.__file__ = os.path.dirname(os.path.realpath(path)), path
    exec(_job().scripts.code(path), vars(main))
