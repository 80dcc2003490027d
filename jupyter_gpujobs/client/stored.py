"""Finding sweeps in the store."""

from pathlib import Path

from ..store.journal import Reader
from ..store.layout import StoreError, SweepPaths, store_root
from .configs import suggestion
from .job import Job
from .notices import warn
from .sweep import Sweep, view_of
from .view import Run, View


def attach(name: str) -> Sweep:
    """The stored sweep of that name, whether it is running or has finished."""
    if not isinstance(name, str):
        raise TypeError(f"attach takes a sweep's name, not {type(name).__name__}.")
    sweep = open_folder(str(SweepPaths.named(name).folder))
    if not sweep.name:
        hint = suggestion(name, [each.name for each in list_sweeps()])
        raise LookupError(
            f"There is no sweep named {name!r} in {store_root()}.{hint} list_sweeps() and "
            "`gpujobs list` show what is there; GPUJOBS_DIR chooses another store."
        )
    return sweep


def list_sweeps() -> list[Sweep]:
    """Every sweep in the store, oldest first."""
    sweeps = []
    for paths in SweepPaths.all_in(store_root()):
        try:
            sweeps.append(open_folder(str(paths.folder)))
        except (StoreError, PermissionError) as error:  # one bad sweep must not hide the others
            warn(str(error))
    return sorted((each for each in sweeps if each.name), key=lambda each: each._view.state.created)


def open_folder(folder: str) -> Sweep:
    reader = Reader(SweepPaths(Path(folder)))
    reader.refresh()
    return Sweep(View(reader))


def reopen(folder: str, created: float, runs: list[Run]) -> Sweep:
    """Unpickles a handle. Since then, its name may have been launched with other configs or code."""
    for paths in [SweepPaths(Path(folder)), *SweepPaths.all_in(Path(folder).parent)]:
        reader = Reader(paths)
        if reader.refresh().created == created:
            jobs = [reader.state.stored[number] for number, _, _ in runs]
            return Sweep(View(reader, None if jobs == reader.state.jobs else jobs))
    raise StoreError(f"The sweep that was in {folder} has been deleted, or is on another machine.")


def reopen_job(folder: str, created: float, runs: list[Run]) -> Job:
    view = view_of(reopen(folder, created, runs))
    return Job(View(view.reader), view.jobs[0])
