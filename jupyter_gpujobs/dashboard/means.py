"""The parts that come from several jobs' curves: each setting's mean, and the charts' frames."""

import time
from collections import defaultdict
from dataclasses import dataclass

from ..model import lines, settings
from ..model.lines import JobLines, Span
from ..store.records import AnyDict, JobState, Status
from .parts import Parts
from .readers import CurveReader
from .snapshot import SweepSnapshot


@dataclass(eq=False)
class Drawn:
    """What is kept of one part of one job's curves."""

    about: AnyDict  # which metrics, and against what
    spans: dict[str, Span | None]
    to_average: dict[str, JobLines] | None  # only of a finished replicate

    @classmethod
    def of(cls, reader: CurveReader, is_averaged: bool) -> "Drawn":
        spans = {name: lines.span_of(each.line) for name, each in reader.lines.items()}
        return cls(reader.about, spans, reader.lines if is_averaged else None)


class Means:
    def __init__(self, snapshot: SweepSnapshot, parts: Parts) -> None:
        self._snapshot, self._parts = snapshot, parts
        self._made_from: dict[str, list[Drawn]] = {}  # by part

    def update(self, drawn: dict[str, tuple[JobState, Drawn | None]], deadline: float) -> bool:
        """`drawn` has the jobs' parts, by name. Returns whether there was time for all."""
        groups = defaultdict[tuple[str, int], list[str]](list)
        for name, (job, _) in sorted(drawn.items(), key=lambda each: each[1][0].index):
            if job.status is Status.DONE and job in self._snapshot.setting_of:
                groups[name.partition("/")[0], self._snapshot.setting_of[job]].append(name)
        # A setting's mean goes by the name and the job of its first part.
        wanted = {f"mean {names[0]}": names for names in groups.values()}
        for name in self._made_from.keys() - wanted.keys() - {"frames"}:
            del self._made_from[name]
            self._parts.put(name, None)
        self._put_frames([each for k, (_, each) in drawn.items() if each and "curves" in k])
        for name, members in wanted.items():
            found = [each for k in members if (each := drawn[k][1]) and each.to_average is not None]
            if len(found) == len(members) and found != self._made_from.get(name):
                if time.thread_time() > deadline:
                    return False
                self._made_from[name] = found
                self._parts.put(name, self._mean(drawn[members[0]][0], found))
        return True

    def _put_frames(self, drawn: list[Drawn]) -> None:
        if drawn != self._made_from.get("frames"):
            self._made_from["frames"] = drawn
            names = dict.fromkeys(name for each in drawn for name in each.spans)
            usual = {k: lines.usual_span(each.spans.get(k) for each in drawn) for k in names}
            self._parts.put("ceilings", {name: span[1] for name, span in usual.items() if span})

    def _mean(self, job: JobState, drawn: list[Drawn]) -> AnyDict:
        snapshot, seeds = self._snapshot, [each.to_average or {} for each in drawn]
        setting, traces = snapshot.settings[snapshot.setting_of[job]], {}
        for name in dict.fromkeys(name for each in seeds for name in each):
            members = lines.in_step([each[name] for each in seeds if name in each])
            if figures := lines.band(members):
                xs, *values = zip(*figures, strict=True)
                final = settings.spread(setting, settings.finite(snapshot.values, name), name)
                traces[name] = {
                    "line": [xs, *([float(f"{v:.7g}") for v in each] for each in values)],
                    "n": f"{final.n} of {len(setting)}" if final.missing else len(members),
                    "final": final.mean,
                    "lacksSeed": bool(final.missing),
                }
        return {"traces": traces, "job": snapshot.position(job), **drawn[0].about}
