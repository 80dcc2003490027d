"""What the dashboard's buttons do, and which earlier runs it offers to cancel."""

from typing import Any

from ..client import configuring, stored, submitting
from ..client.sweep import Sweep, view_of
from ..model import provenance
from ..model.view import SweepView
from ..store import control, events
from ..store.records import UNFINISHED, AnyDict, JobState
from ..wording import one_line


def earlier_sweeps(view: SweepView) -> list[AnyDict]:
    """The sweeps of earlier runs of the same cell that are still running."""
    found = []
    for reader in submitting.launched():
        state = reader.refresh(1.0)
        is_other = reader.paths != view.reader.paths and state.started < view.state.started
        if is_other and state.unfinished and provenance.replaces(view.reader, reader):
            other = SweepView(reader)
            title = other.title if state.named else f"{other.title} ({state.name})"
            words = one_line(f"{title}: {other.summary()}")
            found.append({"folder": str(reader.paths.folder), "words": words})
    if count := len(_left_behind(view)):
        found.append({"folder": "", "words": f"another launch of this name: {count:,} unfinished"})
    return found


def _left_behind(view: SweepView) -> list[JobState]:
    """The unfinished jobs of the running sweep that this launch joined, other than its own."""
    own = set(view.jobs) if view.jobs is not view.state.jobs else None
    jobs = [] if own is None else view.state.jobs
    return [job for job in jobs if job.status in UNFINISHED and job not in (own or ())]


def run(sweep: Sweep, action: str, argument: Any) -> None:
    view = view_of(sweep)
    match action:
        case "pause" | "unpause" | "cancel" | "retry_failed":
            getattr(sweep, action)()
        case "cancel_job":
            sweep[argument].cancel()
        case "slots":
            configuring.set_slots(view, argument["key"], max(0, int(argument["count"])))
        case "cancel_others":
            _cancel_others(view, argument)


def _cancel_others(view: SweepView, folders: list[str]) -> None:
    """Cancel those that the user was asked about, and no sweep that has come since."""
    offered = [each["folder"] for each in earlier_sweeps(view)]
    offered += [view.state.behind["folder"]] if view.state.behind else []
    for folder in (folder for folder in folders if folder in offered):
        if folder:
            stored.open_folder(folder).cancel()
        else:
            control.send(view.reader, events.Cancel([job.number for job in _left_behind(view)]))
