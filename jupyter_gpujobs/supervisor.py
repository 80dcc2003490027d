"""The supervisor: owns one running sweep, writes its journal, and never unpickles anything."""

import contextlib
import os
import signal
import time
import traceback
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from . import system
from .gpus.occupancy import Kernels
from .gpus.placement import Wait
from .local.awaiting import Awaiting
from .local.keeper_factories import BaseTemplate
from .local.loop import Link, Loop
from .local.protocols import Runner
from .local.retrying import RetryPolicy
from .local.runner import HostRunner
from .shipping import manifest
from .store import events, variables
from .store.control import Ownership, other_release
from .store.copies import OWN
from .store.diagnostics import log_diagnostic
from .store.following import append_lines
from .store.journal import Reader
from .store.layout import SweepPaths, explain_write_error
from .store.records import (
    PROTOCOL,
    UNFINISHED,
    AnyDict,
    Attempt,
    Device,
    JobState,
    Outcome,
    Status,
    resume_advice,
)

if TYPE_CHECKING:
    from .search.steering import Steering

_WATCH = 0.01  # seconds between looks at the curves of jobs that may be stopped early
_TICK = 0.5  # seconds between looks at the kernel and the store; job exits wake us at once
_LOOK_AHEAD = 256  # queued jobs among which to look for one that fits a small card
_POLL = 0.1  # while waiting for another sweep, whose jobs' exits do not


class Supervisor:
    def __init__(
        self, paths: SweepPaths, lock: int, listener: system.Listener, base: BaseTemplate | None
    ) -> None:
        reader = Reader(paths)
        reader.read()
        self.problem = ""  # why the journal cannot be written
        self._paths, self._state, self._ownership = paths, reader.state, Ownership(reader, lock)
        self._listener, self._loop = listener, Loop()
        self._active: dict[int, Attempt] = {}
        self._unwritten: list[events.Event] = []
        self._cancelled: set[int] = set()  # active jobs that must not be queued again
        self._ending = ""  # why the sweep is being interrupted
        self._terminated = False
        self._resume_advice = resume_advice(self._state.spec.variable)
        self._at_once = 1
        self._failures_before = self._state.failures
        self._retry_policy, self._imported = RetryPolicy(self._state), set[str]()
        self._health, self._awaiting = self._retry_policy.health, Awaiting(self._state)
        self._runner = self._make_runner(lock, base)
        self._steering: Steering | None = None
        self._stopped: set[tuple[int, int]] = set()  # jobs and attempts, by the steering

    def _make_runner(self, lock: int, base: BaseTemplate | None) -> Runner:
        state = self._state
        if state.spec.cluster:
            from .cluster.runner import ClusterRunner

            return ClusterRunner(self._loop, self, self._paths, state.name, state.spec)
        devices = [state.devices[key] for key in state.slots]
        return HostRunner(
            self._loop, self, self._paths, state.name, state.spec, devices, [lock], base
        )

    @property
    def kernels(self) -> Kernels:
        return self._state.kernels

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        self._loop.watch(self._listener.descriptor, self._accept)
        self.record(events.SupervisorStart(os.getpid()))
        next_tick, spec = time.monotonic() + _TICK, self._state.spec
        while True:
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK
                self._check_kernel_and_folder()
                with contextlib.suppress(OSError):
                    self._listener.keep()
                self._runner.tick()
                if self._health.restore(time.monotonic(), self._runner.foreign_memory()):
                    self._note_aside()
            self._steer()
            wait = self._dispatch()
            self._note_waiting(wait)
            if self._active or (self._state.unfinished and not self._ending):
                self._flush()
            if not self._active and (self._ending or self.problem or not self._state.unfinished):
                break
            is_polling = wait.behind or self._awaiting.reason
            pause = _POLL if is_polling else next_tick - time.monotonic()
            has_room = len(self._active) < self._state.total_slots and not self._state.paused
            is_eager = spec.stop_early or (spec.search and self._state.expected and has_room)
            self._loop.run_once(min(pause, _WATCH) if is_eager else pause)
        self._runner.finish()
        if self._state.unfinished:
            self.record(events.Interrupt(self._ending or self.problem))
        self._flush()
        with contextlib.suppress(OSError):
            system.remove_address(self._listener.address)
        self._loop.forget(self._listener.descriptor)
        os.close(self._listener.descriptor)
        self._runner.close()
        if not self._unwritten:
            self._ownership.remove_unneeded_payloads(manifest.trim)

    def _steer(self) -> None:
        spec = self._state.spec
        if not self._steering and (spec.metric or spec.budget or spec.search):
            from .search.steering import Steering

            self._steering = Steering(self._state, self._paths, self.record, self._end_early)
        if self._steering and not (self._ending or self.problem):
            self._steering.step(len(self._active))

    def _end_early(self, job: JobState, status: Status, reason: str) -> None:
        if not (attempt := self._active.get(job.number)):
            so_far: AnyDict = {
                "duration": job.duration,
                "metrics": job.metrics,
                "sources": job.sources,
            }
            self.record(events.AttemptEnd(job.number, status, reason=reason, **so_far))
        elif (job.number, attempt.attempt) not in self._stopped:
            self._stopped.add((job.number, attempt.attempt))
            self._runner.stop(job.number, status, reason)

    def record(self, event: events.Event) -> None:
        self._unwritten.append(event)
        self._state.apply(event)

    def started(self, attempt: Attempt, devices: Sequence[Device]) -> None:
        self.record(
            events.AttemptStart(attempt.number, [device.key for device in devices], attempt.seed)
        )
        self._flush()  # before it can finish, so that its result is found whatever happens to us

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        del self._active[attempt.number]
        job, spec = self._state.stored[attempt.number], self._state.spec
        end = events.AttemptEnd.of(job.number, outcome)
        if new := set(outcome.imported or ()) - self._imported:
            self._imported |= new
            with contextlib.suppress(OSError):
                append_lines(self._paths.inputs(attempt.version), ["imported", sorted(new)])
        if outcome.see_diagnostics:
            log_diagnostic(f"Job {job.index}, attempt {attempt.attempt}: {outcome.reason}")
            end.reason = f"{outcome.reason} {self._paths.diagnostics_advice}"
        self._retry_policy.decide(job, outcome, end)
        if end.status == Status.QUEUED and attempt.number in self._cancelled:
            end.status, end.reason = Status.CANCELLED, "Cancelled."
        self._cancelled.discard(attempt.number)
        self.record(end)
        if end.status != Status.QUEUED:
            self._health.forget(job.number)
        self._note_aside()
        if self._steering:
            self._steering.ended(job)
        failures = self._state.failures - self._failures_before
        if spec.max_failures and failures >= spec.max_failures and self._state.unfinished:
            limit = f"{spec.spell('max_failures')} is {spec.max_failures}"
            reason = f"Cancelled, since {failures} failed and {limit}."
            self.record(events.Cancel(reason=reason, running=False))

    def _note_aside(self) -> None:
        if (
            aside := {key: self._retry_policy.why_aside(key) for key in self._health.aside}
        ) != self._state.aside:
            self.record(events.SetAside(aside))

    def _flush(self) -> None:
        """Write the pending records. While that fails, no job starts, but running ones go on."""
        if self._unwritten:
            try:
                self._ownership.append(self._unwritten)
            except OSError as error:
                self.problem = f"{error} {self._resume_advice}"
            else:
                self._unwritten, self.problem = [], ""

    def _dispatch(self) -> Wait:
        state, first = self._state, None
        for cancel in self._awaiting.release():
            self.record(cancel)
        passed: list[JobState] = []  # they wait for other cards than the free one
        waits: dict[object, Wait] = {}  # by the cards that those avoid
        stuck: set[int] = set()  # behind another sweep, for however long that takes
        while not (state.paused or self._ending or self.problem) and (job := self._next()):
            if self._awaiting.holds(state.queue.popleft()):
                for cancel in self._awaiting.release() if not self._awaiting.reason else ():
                    self.record(cancel)
                continue
            if self._steering and self._steering.holds(job):
                continue
            unfit = self._retry_policy.fitting.unfit(job)
            if wait := waits.get((job.failed_on, unfit)) or self._offer(job, unfit, stuck):
                first, waits[job.failed_on, unfit] = first or wait, wait
                passed.append(job)
                stuck.update([job.number] if wait.behind else ())
                if job.alone or not (job.failed_on or (unfit and len(passed) < _LOOK_AHEAD)):
                    break
        state.queue.extendleft(reversed(passed))
        if not first:
            self._runner.withdraw()
        return first or Wait((), self._awaiting.reason)

    def _offer(self, job: JobState, unfit: Sequence[str], stuck: Collection[int]) -> Wait | None:
        state = self._state
        self._at_once = max(self._at_once, state.unfinished)
        barred = dict.fromkeys([*unfit, *self._health.suspects(job.number, stuck)], "")
        barred |= {key: f"Waiting for a GPU that works. {why}" for key, why in state.aside.items()}
        attempt = job.next_attempt(state.spec, self._at_once)
        attempt = self._active[job.number] = replace(
            attempt,
            avoid=[*job.failed_on],
            barred=barred,
            room=self._room_for_variables(),
            version=state.code_version,
            files=OWN if len(state.stored) > 1 or state.spec.is_open else "",
        )
        if wait := self._runner.offer(attempt):
            del self._active[job.number]
        return wait

    def _room_for_variables(self) -> int:
        state = self._state
        if not state.spec.variable:  # a function has none
            return 0
        promised = sum(attempt.room for attempt in self._active.values())
        waiting = state.unfinished - len(self._active)
        return variables.share(
            self._paths.folder, len(state.jobs), waiting, state.variable_bytes, promised
        )

    def _next(self) -> JobState | None:
        queue = self._state.queue
        while queue and (queue[0].status is not Status.QUEUED or queue[0].number in self._active):
            queue.popleft()
        return queue[0] if queue else None

    def _note_waiting(self, wait: Wait) -> None:
        other, behind = wait.behind, None
        if other and SweepPaths(Path(other.sweep)).journal.exists():  # a cluster's agent has none
            behind = {"name": other.name, "folder": other.sweep}
        if (wait.reason, behind) != (self._state.waiting, self._state.behind):
            self.record(events.Waiting(wait.reason, behind))

    def _check_kernel_and_folder(self) -> None:
        state = self._state
        alive = any(system.start_time(pid) == started for pid, started in state.clients)
        if self._ending:
            return
        if not self._journal_is_in_place():
            self._ending = f"The sweep's folder, {self._paths.folder}, was deleted or moved."
        elif self._terminated:
            self._ending = f"The sweep's supervisor was told to stop. {self._resume_advice}"
        elif not (alive or state.detached):
            self._ending = f"The kernel that launched the sweep ended. {self._resume_advice}"
        else:
            return
        for number in list(self._active):
            self._runner.stop(number, Status.INTERRUPTED, self._ending)

    def _journal_is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._ownership.journal), self._paths.journal.stat())
        except FileNotFoundError:
            return False
        except OSError:  # a file server that is away for a moment is no reason to stop jobs
            return True

    def _accept(self) -> None:
        link = Link(self._listener.accept())
        self._loop.watch(link.fileno(), lambda: self._serve(link))

    def _serve(self, link: Link) -> None:
        messages = link.receive()
        if messages == []:
            return
        # Hanging up tells the sender to try again, by which time it can be the owner itself.
        # A sender that has hung up itself has given up waiting, and said that nothing was changed.
        if messages and not (self._ending or link.has_hung_up()):
            link.send(self._obey(messages[0]))
        self._loop.forget(link.fileno())
        link.close()

    def _obey(self, message: object) -> str:
        """Apply a message's commands, and return what went wrong, if anything."""
        if not isinstance(message, dict) or message["protocol"] != PROTOCOL:
            return other_release(self._state.name, os.getpid())
        for command in map(events.parse, message["events"]):
            if command and (rest := self._state.unapplied(command)):
                self._handle(rest)
        self._flush()
        return self.problem

    def _handle(self, command: events.Event) -> None:
        self.record(command)
        if isinstance(command, events.Cancel):
            chosen = self._active if command.jobs is None else command.jobs
            for number in self._active.keys() & chosen:
                self._cancelled.add(number)
                self._runner.stop(number, Status.CANCELLED, command.reason)
            self._health.keep_only(lambda number: self._state.stored[number].status in UNFINISHED)
        elif isinstance(command, events.Configure):
            self._configure(command.now)
        elif isinstance(command, events.Prune):
            for number in self._active.keys() & command.jobs:
                self._runner.prune(number)
        elif isinstance(command, events.Retry):
            self._at_once = 1
        # A study's own commands are no sign that somebody has seen the failures.
        if not self._state.spec.study or isinstance(command, events.Retry):
            self._failures_before = self._state.failures

    def _configure(self, now: bool) -> None:
        state = self._state
        self._runner.configure(state.spec, [state.devices[key] for key in state.slots])
        for number in list(self._active) if now else ():
            if not state.slots.keys() >= set(state.stored[number].devices):
                self._runner.stop(number, Status.QUEUED, "Its card was given up.")


def main() -> None:
    (folder, address), (lock, listener) = system.started_with()
    serve(folder, lock, system.Listener(address, listener))


def serve(
    folder: str, lock: int, listener: system.Listener, base: BaseTemplate | None = None
) -> NoReturn:
    paths = SweepPaths(Path(folder))
    try:
        supervisor = Supervisor(paths, lock, listener, base)
        supervisor.run()
        problem = supervisor.problem
    except OSError as error:
        log_diagnostic(f"The supervisor stopped: {traceback.format_exc()}")
        problem = explain_write_error(error, Path(error.filename or folder))
    with contextlib.suppress(OSError):  # the kernel reads this, unless it has gone
        os.write(1, problem.encode(errors="replace"))
    os._exit(0)
