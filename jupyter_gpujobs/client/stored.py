"""Finding sweeps in the store."""

import os
from pathlib import Path

from ..model.view import SweepView
from ..store.journal import Reader
from ..store.layout import StoreError, SweepPaths, store_root
from ..wording import date, listed, suggestion, table
from .notices import warn
from .sweep import Sweep, view_of


class SweepList(list[Sweep]):
    """A list that shows itself as a table."""

    def __repr__(self) -> str:
        if not (self and all(isinstance(each, Sweep) for each in self)):
            return super().__repr__()
        rows = [("NAME", "TITLE", "LAUNCHED", "JOBS")]
        for view in map(view_of, self):
            state = view.refresh()
            rows.append((state.name, state.title, date(state.started), view.stored_summary()))
        return table(rows)


def attach(name: str | os.PathLike[str]) -> Sweep:
    """The stored sweep of that name, or in the folder that a `Path` gives, running or finished."""
    if isinstance(name, os.PathLike):
        return _attach_folder(Path(name).expanduser().absolute())
    if not isinstance(name, str):
        raise TypeError(f"attach takes a sweep's name or a Path, not {type(name).__name__}.")
    sweep = open_folder(str(SweepPaths.named(name).folder))
    if not sweep.name:
        hint = suggestion(name, [each.name for each in list_sweeps()])
        if os.path.isfile(SweepPaths(Path(os.path.expanduser(name))).journal):
            hint = f" For the one in that folder, use attach(pathlib.Path({name!r}))."
        raise LookupError(
            f"There is no sweep named {name!r} in {store_root()}.{hint} list_sweeps() and "
            "`gpujobs list` show what is there; GPUJOBS_DIR chooses another store."
        )
    return sweep


def _attach_folder(folder: Path) -> Sweep:
    if (sweep := open_folder(str(folder))).name:
        return sweep
    inside = [*SweepPaths.all_in(folder), *SweepPaths.all_in(folder / ".gpujobs")]
    advice = "A sweep's folder is its `path`, and holds journal.jsonl."
    if inside:
        advice = f"Give one of the sweeps in it: {listed(str(each.folder) for each in inside)}."
    raise LookupError(f"There is no sweep in {folder}. {advice}")


def list_sweeps() -> SweepList:
    """Every sweep in the store, oldest first."""
    sweeps = []
    for paths in SweepPaths.all_in(store_root()):
        try:
            sweeps.append(open_folder(str(paths.folder)))
        except (StoreError, PermissionError) as error:  # one bad sweep must not hide the others
            warn(str(error))
    stored = (each for each in sweeps if each.name)
    return SweepList(sorted(stored, key=lambda each: view_of(each).state.created))


def open_folder(folder: str) -> Sweep:
    reader = Reader(SweepPaths(Path(folder)))
    reader.refresh()
    return Sweep(SweepView(reader))
