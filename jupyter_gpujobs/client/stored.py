"""Finding sweeps in the store."""

from pathlib import Path

from ..model.view import SweepView
from ..store.journal import Reader
from ..store.layout import StoreError, SweepPaths, store_root
from ..wording import suggestion
from .job import reopen_job as reopen_job  # stored pickles look for both of these here
from .notices import warn
from .sweep import Sweep
from .sweep import reopen as reopen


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
    return Sweep(SweepView(reader))
