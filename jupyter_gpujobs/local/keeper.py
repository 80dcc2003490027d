"""A keeper: holds a job's lease, writes its log, and outlives every process that the job starts.

It runs no user code, so it can go on to the next job, which saves a second fork of a large process.
It stops the job when the supervisor says so or dies, so a slot is never freed while it is in use.
Rejected: killing the job's process group, which misses a child that starts its own session.
"""

import contextlib
import dataclasses
import json
import math
import os
import signal
import socket
import time
from pathlib import Path
from typing import Any, NamedTuple

from .. import system
from ..shipping.manifest import Manifest
from ..store import jobfiles
from ..store.diagnostics import log_diagnostic
from ..store.layout import JobPaths, PayloadPaths, explain_write_error
from ..store.records import RESUME_ADVICE, Attempt, Outcome, Record, Status
from ..store.reports import LastMetrics
from ..store.terminal import render
from ..worker import entry, failures
from ..worker.emitted.printed import PrintedMetrics
from ..worker.reporting import Channel, CurrentJob
from ..worker.session import Session
from .log_file import LogFile
from .loop import Link, Loop

GRACE = 5.0  # seconds from SIGTERM to SIGKILL
_LEFTOVER_GRACE = 1.0  # for helpers that tidy up after the job, such as resource trackers
_DUMP_TIME = 0.2
_QUOTED_BYTES = 1 << 14
_SUPERVISOR_GONE = (Status.INTERRUPTED, f"The sweep's supervisor ended. {RESUME_ADVICE}")
_CRASH = "a crash in native code. The log shows where; check the libraries in use there"
_SIGNAL_CAUSES = {
    signal.SIGKILL: "probably by the system's memory killer. Use less host memory, or fewer jobs",
    signal.SIGTERM: "by another process",
    signal.SIGBUS: f"full shared memory (/dev/shm), a mapped file that shrank, or {_CRASH}",
    **dict.fromkeys((signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE), _CRASH),
}


def serve(descriptor: int, manifest: Manifest, payload: PayloadPaths, options: Record) -> None:
    """Serve the supervisor, one job at a time, until it hangs up."""
    link = Link(socket.socket(fileno=descriptor))
    system.adopt_orphans()
    signals = _Signals()
    link.send({"keeper": os.getpid()})
    job: _JobProcess | None = None  # whose process waits for another job
    while (messages := link.receive()) is not None:
        for at, message in enumerate(messages):  # a late "stop" for the last job is passed over
            if "again" in message:
                link.send({"keeper": os.getpid()})
            elif "retire" in message:
                job = _retire(job, link)
                link.send({"retired": True})
            elif "attempt" in message:
                paths = JobPaths(Path(message["folder"]))
                session = Session(manifest, payload, Attempt(**message["attempt"]), paths)
                job = _JobProcess(link, signals, session, job.process if job else None)
                outcome = job.run(options, orders=messages[at + 1 :])
                job = job if job.process else _retire(None, link)
                link.send({"outcome": vars(outcome), "kept": bool(job)})
    _retire(job, link)


def _retire(job: "_JobProcess | None", link: Link) -> Any:
    """End the process that was kept, if any, and only then let go of its lease."""
    if job:
        job.retire()
    while link.descriptors:
        os.close(link.descriptors.pop())


class _Process(NamedTuple):
    pid: int
    output: int
    notes: int


def explain_death(code: int) -> str:
    if code >= 0:
        return f"The job's process exited with code {code} before it returned a result."
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    cause = _SIGNAL_CAUSES.get(-code)  # type: ignore[call-overload]
    return f"Killed by {name}: {cause}." if cause else f"Killed by {name}."


class _Signals:
    """Turns SIGCHLD and SIGTERM into bytes on a pipe."""

    _NUMBERS = (signal.SIGCHLD, signal.SIGTERM)

    def __init__(self) -> None:
        self.pipe, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in self._NUMBERS:
            signal.signal(number, lambda *_: None)

    def fork(self) -> int:
        """Fork with the signals blocked, or a child that is stopped at once would lose its SIGTERM."""
        signal.pthread_sigmask(signal.SIG_BLOCK, self._NUMBERS)
        try:
            if (child := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                for number in self._NUMBERS:
                    signal.signal(number, signal.SIG_DFL)
                os.close(self.pipe)
                os.close(self._writer)
            return child
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._NUMBERS)


class _JobProcess:
    def __init__(
        self, link: Link, signals: _Signals, session: Session, kept: _Process | None
    ) -> None:
        self.process = kept  # afterwards, the one that waits for another job
        self.note: Record = {}
        self._link, self._signals, self._session = link, signals, session
        self._attempt, self._paths = session.attempt, session.paths
        self._loop = Loop()
        self._log, self._timeout = LogFile(self._paths.log), self._attempt.timeout
        self._notes = b""
        self._exit_codes: dict[int, int] = {}
        self._stopping: tuple[str, str] | None = None
        self._kill_at = math.inf
        self._last_output = b""
        job = CurrentJob.of(self._attempt, self._paths)
        self._channel = Channel(job, self._paths, 0, self._attempt.auto_metrics)
        self._printed = PrintedMetrics(self._channel)

    def run(self, options: Record, orders: list[Record]) -> Outcome:
        try:
            try:
                self._prepare_folder()
            except OSError as error:
                return Outcome(Status.FAILED, explain_write_error(error, self._paths.folder))
            self._started = time.monotonic()
            if not self._hand_over():
                self._start(options)
            for order in orders:
                self._handle(order)
            return self._watch()
        finally:
            self._channel.close()
            self._log.close()

    def retire(self) -> None:
        """Have the kept process exit as any job's does. What it prints meanwhile ends the last log."""
        with socket.socket(fileno=os.dup(self._note_pipe)) as notes, contextlib.suppress(OSError):
            notes.shutdown(socket.SHUT_WR)
        self._loop.forget(self._link.fileno())
        self._log, deadline = LogFile(self._paths.log), time.monotonic() + GRACE
        self._attempt = dataclasses.replace(self._attempt, auto_metrics=False)
        while self._is_alive() and time.monotonic() < deadline:
            self._loop.run_once(deadline - time.monotonic())
        self._end_process()
        self._log.close()

    def _is_alive(self) -> bool:
        return system.reap(self._exit_codes) and self._job not in self._exit_codes

    def _hand_over(self) -> bool:
        """Give the attempt to the kept process, if there is one and it is still alive."""
        if not self.process:
            return False
        self._job, self._output, self._note_pipe = self.process
        if not self._is_alive():
            self._end_process()
            self._kill_at, self._exit_codes = math.inf, {}
            return False
        order = {"attempt": vars(self._attempt), "folder": str(self._paths.folder)}
        os.set_blocking(self._note_pipe, True)
        with contextlib.suppress(OSError), open(self._note_pipe, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(order).encode() + b"\n")
        os.set_blocking(self._note_pipe, False)
        return True

    def _end_process(self) -> None:
        self._end_descendants()
        while self._read_output() or self._read_notes():
            pass
        for descriptor in (self._output, self._note_pipe):
            self._loop.forget(descriptor)
            os.close(descriptor)
        self.process = None

    def _prepare_folder(self) -> None:
        for folder in (self._paths.folder.parent, self._paths.folder, self._paths.files):
            folder.mkdir(
                exist_ok=True
            )  # one by one, so that a sweep that was moved does not come back
        jobfiles.reset(self._paths)
        if self._attempt.attempt > 1:
            self._log.write(f"\n--- attempt {self._attempt.attempt} ---\n".encode())

    def _start(self, options: Record) -> None:
        # A pipe, not the log itself: `echo > /dev/stdout` would truncate a file.
        self._output, output = os.pipe()
        self._note_pipe, notes = (end.detach() for end in socket.socketpair())
        for pipe in (self._output, self._note_pipe):
            os.set_blocking(pipe, False)
        keeper = os.getpid()
        self._job = self._signals.fork()
        if self._job == 0:
            system.die_with_parent(keeper)
            os.setpgid(0, 0)  # a job that signals its own group must not reach us
            os.dup2(output, 1)
            os.dup2(output, 2)
            self._link.close()
            for descriptor in (
                output,
                self._output,
                self._note_pipe,
                *self._link.descriptors,
                *options["held"],
            ):
                os.close(descriptor)
            if options["preload"]:
                entry.run(self._session, notes)
            os.set_inheritable(notes, True)
            command = self._session.command("worker.entry", notes)
            os.execv(command[0], command)
        os.close(output)
        os.close(notes)
        self.process = _Process(self._job, self._output, self._note_pipe)

    def _watch(self) -> Outcome:
        self._loop.watch(self._signals.pipe, self._read_signals)
        self._loop.watch(self._link.fileno(), self._read_orders)
        self._loop.watch(self._output, self._read_output)
        self._loop.watch(self._note_pipe, self._read_notes)
        while self._is_alive() and not self._is_free():
            time_out_at = self._started + (self._timeout or math.inf)
            if time.monotonic() >= self._kill_at:
                break
            if time.monotonic() >= time_out_at and not self._stopping:
                self._time_out()
            deadline = self._kill_at if self._stopping else time_out_at
            self._loop.run_once(deadline - time.monotonic())
        duration = time.monotonic() - self._started
        if self._is_free() and self._is_alive():
            for _ in range(
                32
            ):  # all that a pipe can hold, though a thread of the job's may print on
                if not self._read_output():
                    break
        else:
            self._end_process()
        self._read_metrics(b"\n")
        told = [*self.note.get("notices", ()), *jobfiles.read_notes(self._paths, jobfiles.NOTICE)]
        found: Record = {
            "notices": [*told, *self._channel.notices()],
            "written": jobfiles.read_notes(self._paths, jobfiles.WROTE),
            "peak_gpu_memory": self.note.get("measure") or None,
        }
        return dataclasses.replace(self._outcome(duration), **found)

    def _is_free(self) -> bool:
        return "free" in self.note and not self._stopping

    def _handle(self, message: Record) -> None:
        if "stop" in message:
            self._stop(*message["stop"])
        elif "timeout" in message:
            self._timeout = message["timeout"]
        elif "measured" in message:
            with contextlib.suppress(OSError):
                os.write(self._note_pipe, b".")
        else:
            with contextlib.suppress(OSError):
                self._paths.prune_request.touch()

    def _read_signals(self) -> None:
        if signal.SIGTERM in os.read(self._signals.pipe, 512):
            self._stop(*_SUPERVISOR_GONE)

    def _read_orders(self) -> None:
        messages = self._link.receive()
        if messages is None:
            self._loop.forget(self._link.fileno())
            self._stop(*_SUPERVISOR_GONE)
        for message in messages or []:
            self._handle(message)

    def _stop(self, status: str, reason: str, dump_stacks: bool = False) -> None:
        if not self._stopping:
            while self._read_notes():  # a result stored by now is whole; a later one may not be
                pass
            self._stopping, self._kill_at = (status, reason), time.monotonic() + GRACE
            if dump_stacks:
                os.kill(self._job, system.STACK_DUMP_SIGNAL)
                time.sleep(_DUMP_TIME)
            system.signal_descendants(signal.SIGTERM)

    def _time_out(self) -> None:
        reason = f"Timed out after {self._timeout:g} s."
        self._read_output()
        self._log.write(f"\n{reason} The job was here:\n".encode())
        self._stop(Status.TIMED_OUT, f"{reason} The log shows where it was.", dump_stacks=True)

    def _end_descendants(self) -> None:
        if not self._stopping and system.reap():
            system.signal_descendants(signal.SIGTERM)
            self._kill_at = time.monotonic() + _LEFTOVER_GRACE
        while system.reap(self._exit_codes) and time.monotonic() < self._kill_at:
            self._loop.run_once(self._kill_at - time.monotonic())
        system.kill_descendants()

    def _read(self, pipe: int) -> bytes:
        try:
            data = os.read(pipe, 1 << 16)
        except BlockingIOError:
            return b""
        except ConnectionError:  # the job ended without reading our answer
            data = b""
        if not data:
            self._loop.forget(pipe)
        return data

    def _read_output(self) -> bool:
        if data := self._read(self._output):
            self._log.write(data)
            self._last_output = (self._last_output + data)[-_QUOTED_BYTES:]
            self._read_metrics(data)
        return bool(data)

    def _read_metrics(self, data: bytes) -> None:
        if self._attempt.auto_metrics:
            self._printed.feed(data)

    def _read_notes(self) -> bool:
        data = self._read(self._note_pipe)
        *lines, self._notes = (self._notes + data).split(b"\n")
        for note in map(json.loads, lines):
            self.note |= note
            if "measure" in note:
                self._link.send({"measure": True})
            if "diagnostic" in note:
                log_diagnostic(f"Job {self._attempt.index} failed: {note['diagnostic']}")
            if note.get("stored") and not self._stopping:
                try:
                    os.replace(self._paths.result_draft, self._paths.result)
                except OSError as error:
                    reason = explain_write_error(error, self._paths.folder)
                    self.note |= {"status": Status.FAILED, "reason": reason}
        return bool(data)

    def _outcome(self, duration: float) -> Outcome:
        if outcome := jobfiles.recover(self._paths, self._attempt.attempt, self._attempt.leaves):
            return outcome
        with contextlib.suppress(OSError):
            self._paths.result_draft.unlink()
        status, reason = self._stopping or (
            self.note.get("status", Status.FAILED),
            self.note.get("reason") or explain_death(self._exit_codes.get(self._job, 0)),
        )
        cause, last = self.note.get("cause"), LastMetrics(self._paths, self._attempt.attempt)
        if self._stopping:
            cause = None
        elif self.note.get("see_log"):
            line, found = failures.read_output(render(self._last_output.decode(errors="replace")))
            cause = cause or found
            reason = f"{reason} {line}".strip() if found or "quote_log" in self.note else reason
        causes: Record = {cause: True} if cause else {}
        return Outcome(
            status,
            reason,
            duration,
            jobfiles.read_progress(self._paths).fraction,
            last.update(),
            sources=last.sources,
            **causes,
            see_diagnostics=not self._stopping and "diagnostic" in self.note,
        )
