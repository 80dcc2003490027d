"""The supervisor: owns one running sweep, writes its journal, and never unpickles anything."""

import contextlib
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .. import system
from ..backends.loop import Link, Loop
from ..store.control import Ownership
from ..store.journal import RESUME_ADVICE, Reader
from ..store.layout import SweepPaths, explain_write_error
from ..store.records import FAILURES, Attempt, Device, JobState, Outcome, Record, Status
from .placement import Wait
from .runner import Runner

_TICK = 0.5  # seconds between looks at the kernel and the store; job exits wake us at once
_POLL = 0.1  # while waiting for another sweep, whose jobs' exits do not
_ALONE = "Ran out of GPU memory while sharing a card, and will run again alone."
_TOO_BIG = (
    "(None of your other jobs was on the card. Use a smaller batch or model; if somebody else's "
    "process holds memory there, pass gpu_memory or skip_busy.)"
)


class Supervisor:
    def __init__(self, paths: SweepPaths, lock: int, listener: socket.socket) -> None:
        reader = Reader(paths)
        reader.read()
        self.problem = ""  # why the journal cannot be written
        self._paths, self._state, self._ownership = paths, reader.state, Ownership(reader, lock)
        self._listener, self._loop = listener, Loop()
        self._active: dict[int, Attempt] = {}
        self._unwritten: list[Record] = []
        self._cancelled: set[int] = set()  # active jobs that must not be queued again
        self._ending = ""  # why the sweep is being interrupted
        self._terminated = False
        self._failures_before = self._state.failures
        self._runner = self._make_runner(lock)

    def _make_runner(self, lock: int) -> Runner:
        state = self._state
        if state.plan.cluster:
            from .cluster import ClusterRunner

            return ClusterRunner(self._loop, self, self._paths, state.name, state.plan)
        from .host import HostRunner

        devices = [state.devices[key] for key in state.slots]
        return HostRunner(self._loop, self, self._paths, state.name, state.plan, devices, [lock])

    @property
    def kernels(self) -> list[int]:
        return [pid for pid, _ in self._state.clients]

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        self._loop.watch(self._listener.fileno(), self._accept)
        next_tick = time.monotonic() + _TICK
        while True:
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + _TICK
                self._check_surroundings()
                self._runner.tick()
            wait = self._dispatch()
            self._note_waiting(wait)
            self._flush()
            if not self._active and (self._ending or self.problem or not self._state.unfinished):
                break
            self._loop.run_once(_POLL if wait.behind else next_tick - time.monotonic())
        if self._state.unfinished:
            self.record({"event": "interrupt", "reason": self._ending or self.problem})
        self._flush()
        with contextlib.suppress(OSError):
            os.unlink(self._listener.getsockname())
        self._listener.close()
        self._runner.close()
        if not self._unwritten:
            self._ownership.remove_unneeded_payloads()

    def record(self, record: Record) -> None:
        self._unwritten.append(record)
        self._state.apply(record)

    def started(self, attempt: Attempt, devices: Sequence[Device]) -> None:
        place = {"devices": [device.key for device in devices], "seed": attempt.seed}
        self.record({"event": "start", "job": attempt.number, "time": time.time(), **place})
        self._flush()  # before it can finish, so that its result is found whatever happens to us

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        del self._active[attempt.number]
        job, plan = self._state.stored[attempt.number], self._state.plan
        record = outcome.as_record()
        if outcome.out_of_memory and outcome.shared and not job.alone:
            record |= {"status": Status.QUEUED, "reason": _ALONE, "alone": True}
        elif outcome.out_of_memory:  # it would only happen again
            record["reason"] = f"{outcome.reason} {_TOO_BIG}"
        elif outcome.status in FAILURES and job.retries_used < plan.retries:
            reason = f"Will be tried again after: {outcome.reason}"
            record |= {"status": Status.QUEUED, "reason": reason, "retry": 1}
        if record["status"] == Status.QUEUED and attempt.number in self._cancelled:
            record |= {"status": Status.CANCELLED, "reason": "Cancelled."}
        self._cancelled.discard(attempt.number)
        self.record({"event": "end", "job": job.number, "time": time.time(), **record})
        failures = self._state.failures - self._failures_before
        if plan.max_failures and failures >= plan.max_failures and self._state.unfinished:
            reason = f"Cancelled, since {failures} failed and max_failures is {plan.max_failures}."
            self.record({"event": "cancel", "jobs": None, "running": False, "reason": reason})

    def _flush(self) -> None:
        """If the disk is full, no job starts, and those that are running may still finish."""
        if self._unwritten:
            try:
                self._ownership.append(self._unwritten)
            except OSError as error:
                self.problem = f"{error} {RESUME_ADVICE}"
            else:
                self._unwritten, self.problem = [], ""

    def _dispatch(self) -> Wait:
        wait = None
        while not (self._state.paused or self._ending or self.problem) and (job := self._next()):
            plan = self._state.plan
            attempt = Attempt(
                number=job.number,
                index=job.index,
                attempt=job.attempts + 1,
                seed=job.seed_from(plan.base_seed),
                config=job.config_to_send(),
                alone=job.alone,
                timeout=plan.timeout,
                prunable=plan.study,
            )
            self._active[job.number] = attempt
            if wait := self._runner.offer(attempt):
                del self._active[job.number]
                break
        if not wait:
            self._runner.withdraw()
        return wait or Wait(())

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
            self.record({"event": "waiting", "reason": wait.reason, "behind": behind})

    def _check_surroundings(self) -> None:
        state = self._state
        alive = any(system.start_time(pid) == started for pid, started in state.clients)
        if self._ending:
            return
        if not self._journal_is_in_place():
            self._ending = f"The sweep's folder, {self._paths.folder}, was deleted or moved."
        elif self._terminated:
            self._ending = f"The sweep's supervisor was told to stop. {RESUME_ADVICE}"
        elif not (alive or state.detached):
            self._ending = f"The kernel that launched the sweep ended. {RESUME_ADVICE}"
        for number in list(self._active) if self._ending else []:
            self._runner.stop(number, Status.INTERRUPTED, self._ending)

    def _journal_is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._ownership.journal), self._paths.journal.stat())
        except FileNotFoundError:
            return False
        except OSError:  # a file server that is away for a moment is no reason to stop jobs
            return True

    def _accept(self) -> None:
        link = Link(self._listener.accept()[0])
        self._loop.watch(link.fileno(), lambda: self._serve(link))

    def _serve(self, link: Link) -> None:
        messages = link.receive()
        if messages == []:
            return
        # Hanging up tells the sender to try again, by which time it can be the owner itself.
        if messages and not self._ending:
            for record in messages[0]:
                self._obey(record)
            self._flush()
            link.send(self.problem)
        self._loop.forget(link.fileno())
        link.close()

    def _obey(self, record: Record) -> None:
        self.record(record)
        chosen = record.get("jobs") if record["event"] in ("cancel", "prune") else []
        for number in self._active.keys() & (self._active if chosen is None else chosen):
            if record["event"] == "prune":
                self._runner.prune(number)
            else:
                self._cancelled.add(number)
                self._runner.stop(number, Status.CANCELLED, record["reason"])
        if record["event"] == "retry":
            self._failures_before = self._state.failures


def main() -> None:
    folder, lock, listener = json.loads(sys.argv[1])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # in case the kernel ignores it
    paths = SweepPaths(Path(folder))
    try:
        supervisor = Supervisor(paths, lock, socket.socket(fileno=listener))
        supervisor.run()
        problem = supervisor.problem
    except OSError as error:
        problem = explain_write_error(error, Path(error.filename or folder))
    with contextlib.suppress(OSError):  # the kernel reads this, unless it has gone
        os.write(2, problem.encode(errors="replace"))
    os._exit(0)
