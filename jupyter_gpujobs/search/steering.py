"""What a supervisor does for a sweep with an objective, a budget or a search, between its jobs."""

import random
import time
from collections.abc import Callable

from ..store import events
from ..store.layout import SweepPaths
from ..store.records import MAX_JOBS, JobState, Status
from ..store.reports import LastMetrics
from ..store.state import SweepState
from ..wording import listed, span, suggestion
from .curves import Curve
from .halving import End
from .trials import Trials, final_value

_MOST_FAILURES = 10  # of a search in which no job has finished


class Steering:
    def __init__(
        self,
        state: SweepState,
        paths: SweepPaths,
        record: Callable[[events.Event], None],
        end: End,
    ) -> None:
        """`end` ends a job with that status, whether it is running or queued."""
        self._state, self._paths, self._record, spec = state, paths, record, state.spec
        self._began, self._failures_before = time.monotonic(), state.failures
        self._trials = Trials(state, paths, end) if spec.search or spec.stop_early else None
        self._held: list[JobState] = []
        self._has_objective = not spec.metric or spec.study
        self._is_checked = not spec.stop_early

    def step(self, active: int) -> None:
        """Act on what is new, just before jobs are started. That many have a slot."""
        state, trials, spec = self._state, self._trials, self._state.spec
        is_spent = spec.budget and time.monotonic() - self._began >= spec.budget
        if is_spent and (state.expected or state.counts[Status.QUEUED]):
            reason = (
                f"Cancelled, since the {spec.spell('budget')} of {span(spec.budget or 0)} is spent."
            )
            self._record(events.Cancel(reason=reason, running=False))
        if not trials:
            return
        if trials.adopt() and spec.stop_early and not spec.search:
            self._shuffle(trials)
        for job in list(state.running):
            trials.begin(job)
        trials.follow()
        held, self._held = self._held, []
        state.queue.extendleft(job for job in reversed(held) if not self.holds(job))
        if state.expected:
            self._propose(trials, has_room=active < max(1, state.total_slots))

    def holds(self, job: JobState) -> bool:
        """Take a queued job that is not to start yet. A later `step` queues it again."""
        if self._trials and self._trials.holds(job):
            self._held.append(job)
            return True
        return False

    def _shuffle(self, trials: Trials) -> None:
        """In a grid's own order each setting may beat all before it, so that none is stopped."""
        queue = self._state.queue
        settings = list(dict.fromkeys(trials.setting_of[job] for job in queue))
        random.Random(self._state.spec.base_seed).shuffle(settings)
        ranks = {each: (each.trial is None, at) for at, each in enumerate(settings)}
        jobs = sorted(queue, key=lambda job: ranks[trials.setting_of[job]])
        queue.clear()
        queue.extend(jobs)

    def _propose(self, trials: Trials, has_room: bool) -> None:
        state, space = self._state, trials.space
        assert space
        room = (MAX_JOBS - len(state.jobs)) // space.replicates
        most = min(state.spec.trials or space.size, space.size, len(trials.tried) + room)
        left = max(0, int(most) - len(trials.tried))
        is_waiting = state.counts[Status.QUEUED] > len(self._held)
        if left and has_room and not (is_waiting or state.paused):
            self._record(events.Add(trials.propose(), {}))
            trials.adopt()
            left -= 1
        # With only a budget, there is no telling how many more there will be.
        expected = (left if state.spec.trials else min(left, 1)) * space.replicates
        if expected != state.expected:
            self._record(events.Expect(expected))

    def ended(self, job: JobState) -> None:
        state, name = self._state, self._state.spec.metric
        if self._trials:
            self._trials.adopt()
            self._trials.begin(job)
        if self._trials and self._trials.space and state.expected and not state.counts[Status.DONE]:
            failed = (state.failures - self._failures_before) // self._trials.space.replicates
            if failed >= _MOST_FAILURES:
                self._give_up(f"its first {_MOST_FAILURES} trials failed.")
        if job.status is not Status.DONE:
            return
        if not self._has_objective:
            running = (LastMetrics(self._paths.job(j.number), j.attempts) for j in state.running)
            self._has_objective = any(final_value(each, name) is not None for each in state.jobs)
            self._has_objective |= any(name in each.update() for each in running)
        if not self._has_objective and (state.expected or state.counts[Status.QUEUED]):
            self._give_up(self._lacks(job))
        elif not self._has_objective:
            self._tell(f"The sweep has no leader, since {self._lacks(job)}")
        elif not self._is_checked:
            self._is_checked = True
            curve = Curve(self._paths.job(job.number), name).read(has_ended=True)
            if len(curve.values) < 2 and final_value(job, name) is not None:
                self._tell(
                    f"No job can be stopped early: {name} comes only at the end. Print it too."
                )

    def _lacks(self, job: JobState) -> str:
        spec, values = self._state.spec, (job.metrics or {}) | (job.summary or {})
        names = [name for name, value in values.items() if isinstance(value, int | float)]
        advice = suggestion(spec.metric, names) or " Print, report or return it."
        return (
            f"its first job ended without {spec.metric!r}, which {spec.spell(f'{spec.direction}imize')} "
            f"names. It has {listed(names, 30) or 'no numbers'}.{advice}"
        )

    def _give_up(self, why: str) -> None:
        self._record(events.Cancel(reason=f"The sweep stopped, since {why}", running=False))
        self._tell(f"The sweep stopped, since {why}")

    def _tell(self, notice: str) -> None:
        self._has_objective = self._is_checked = True  # so that it is said once
        self._record(events.Add([], {}, notices=[notice]))
