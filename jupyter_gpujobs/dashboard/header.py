"""The parts at the top: how far the sweep is, what holds it up, and what has failed."""

from pathlib import Path

from ..model import banners, failures, provenance
from ..store.layout import SweepPaths
from ..store.records import RETRYABLE, AnyDict, JobState, Status
from ..wording import cut_middle, one_line
from .snapshot import SweepSnapshot

# Finished first, so that a bar fills from the left.
ORDER = (Status.DONE, Status.PRUNED, *RETRYABLE, Status.CANCELLED, Status.RUNNING, Status.QUEUED)
_GROUPS, _EXCERPTS, _JOBS = 200, 30, 500


def head(snapshot: SweepSnapshot) -> AnyDict:
    view, state, counts = snapshot.view, snapshot.state, snapshot.counts
    told = banners.current(view, snapshot.stats)
    can_retry = any(counts[status] for status in RETRYABLE) and not view.reader.deleted
    if can_retry and state.spec.study:
        told.append(("info", "Optuna counts failed trials as failed, so they are not retried."))
    behind = None if snapshot.done else state.behind
    origin = behind and provenance.notebook_of(SweepPaths(Path(behind["folder"])))
    return {
        "title": one_line(view.title),
        "name": "" if state.named else state.name,
        "counts": [[status, counts[status]] for status in ORDER if counts[status]],
        "stopping": sum(job.cancelling for job in snapshot.running),
        "elapsed": round(view.elapsed),
        # The time stops at the last record, which may be long before a supervisor was killed.
        "elapsedIsLowerBound": state.was_interrupted,
        "left": round(snapshot.left[None] or 0) or None,
        "done": snapshot.done,
        "paused": state.paused,
        "canRetry": can_retry and not state.spec.study,
        "notices": [[level, one_line(cut_middle(text, 800))] for level, text in told],
        "behind": behind and behind | {"origin": origin},
    }


class Failures:
    def __init__(self, snapshot: SweepSnapshot) -> None:
        self._snapshot = snapshot
        self._excerpts: dict[tuple[JobState, int], list[str]] = {}

    def part(self) -> AnyDict:
        snapshot, groups = self._snapshot, self._snapshot.stats.failures
        firsts = [(group[0], group[0].attempts) for group in groups[:_EXCERPTS]]
        self._excerpts = {
            key: self._excerpts.get(key) or failures.excerpt(snapshot.view, key[0])
            for key in firsts
        }
        listed = [
            {
                "reason": one_line(cut_middle(group[0].reason, 400)),
                "varies": any(job.reason != group[0].reason for job in group),
                "count": len(group),
                "jobs": [snapshot.position(job) for job in group[:_JOBS]],
                "excerpt": self._excerpts.get((group[0], group[0].attempts), []),
            }
            for group in groups[:_GROUPS]
        ]
        return {"groups": listed, "others": sum(map(len, groups[_GROUPS:]))}
