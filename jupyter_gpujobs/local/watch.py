"""A keeper's watch over one attempt: its log, its timeout, stopping it, and its outcome."""

import contextlib
import dataclasses
import functools
import json
import math
import os
import shutil
import time
from pathlib import Path

from .. import system
from ..secrets import Secrets
from ..store import jobfiles
from ..store.diagnostics import log_diagnostic
from ..store.layout import JobPaths, explain_write_error
from ..store.records import AnyDict, Attempt, Outcome, Status, resume_advice
from ..store.reports import LastMetrics
from ..store.terminal import render
from ..worker import failures
from ..worker.emitted import lists
from ..worker.emitted.printed import PrintedMetrics
from ..worker.reporting import Channel
from .log_file import LogFile
from .loop import Link, Loop
from .protocols import JobProcess, Starter

GRACE = 5.0  # seconds from SIGTERM to SIGKILL
_LEFTOVER_GRACE = 1.0  # for helpers that tidy up after the job, such as resource trackers
_QUOTED_BYTES = 1 << 14
_PIPE_READS = 32  # empty any pipe, though a thread of the job's may print on
_secrets = functools.cache(Secrets)  # a keeper's environment is its jobs'


class Watch:
    process: JobProcess

    def __init__(self, link: Link, starter: Starter, order: AnyDict) -> None:
        self.is_kept = False  # whether its process waits for another job
        self.note: AnyDict = {}
        self._link, self._starter, self._order = link, starter, order
        self._attempt, self._paths = Attempt(**order["attempt"]), JobPaths(Path(order["folder"]))
        self._loop = Loop()
        self._log, self._timeout = LogFile(self._paths.log), self._attempt.timeout
        self._notes = b""
        self._stopping: tuple[str, str] | None = None
        self._kill_at, self._exit_code, self._has_failed = math.inf, 0, False
        self._patient_until = math.inf  # with a process that is storing its variables
        self._last_output = b""
        self._channel = Channel(self._attempt, self._paths)
        self._printed = PrintedMetrics(self._channel)

    def run(self, kept: JobProcess | None, messages: list[AnyDict]) -> Outcome:
        """Run the attempt, in the kept process if that is still alive."""
        try:
            if kept:
                self.process, self.is_kept = kept, True
            try:
                self._prepare_folder()
            except OSError as error:
                return Outcome(Status.FAILED, explain_write_error(error, self._paths.folder))
            if kept and self._is_alive():
                Link(kept.notes).send(self._order)
            else:
                if kept:
                    self._end_process()
                self._kill_at, self.process = math.inf, self._starter.start(self._order)
            self._started = time.monotonic()
            for message in messages:
                self._handle(message)
            return self._watch()
        finally:
            self._channel.close()
            self._log.close()

    def retire(self) -> None:
        """Have the kept process exit as any job's does. What it prints meanwhile ends the last log."""
        Link(self.process.notes).send(None)
        self._loop.forget(self._link.fileno())
        self._log, deadline = LogFile(self._paths.log), time.monotonic() + GRACE
        self._attempt = dataclasses.replace(self._attempt, auto_metrics=False, objective="")
        while self._is_alive() and time.monotonic() < deadline:
            self._wait(deadline)
        self._end_process()
        self._write_log(b"")
        self._log.close()

    def _is_alive(self) -> bool:
        return self.process.family.exit_code() is None

    def _wait(self, deadline: float) -> None:
        self._starter.wait(self._loop, deadline - time.monotonic(), self._give_up)

    def _end_process(self) -> None:
        family = self.process.family
        self._exit_code = family.exit_code() or 0
        if family.is_alive():
            if not self._stopping:
                family.terminate()
                self._kill_at = time.monotonic() + _LEFTOVER_GRACE
            while family.is_alive() and time.monotonic() < self._kill_at:
                self._wait(self._kill_at)
        family.kill()
        while self._read_output() or self._read_notes():
            pass
        for descriptor in (self.process.output, self.process.notes):
            self._loop.forget(descriptor)
            os.close(descriptor)
        self.is_kept = False

    def _prepare_folder(self) -> None:
        # One by one, so that a sweep that was moved does not come back.
        is_new = not self._paths.folder.exists()
        for folder in (self._paths.folder.parent, self._paths.folder, self._paths.files):
            folder.mkdir(exist_ok=True)
        if not is_new:
            jobfiles.reset(self._paths)
        if self._attempt.attempt > 1:
            self._log.write(f"\n--- attempt {self._attempt.attempt} ---\n".encode())

    def _watch(self) -> Outcome:
        self._loop.watch(self._link.fileno(), self._read_orders)
        self._loop.watch(self.process.output, self._read_output)
        self._loop.watch(self.process.notes, self._read_notes)
        while self._is_alive() and not self._is_free():
            time_out_at = self._started + (self._timeout or math.inf)
            if time.monotonic() >= self._kill_at:
                break
            if time.monotonic() >= time_out_at and not self._stopping:
                self._time_out()
            if time.monotonic() >= self._patient_until and not self._stopping:
                self._log.write(b"\nStoring the job's variables took too long. It was here:\n")
                self._stop(Status.TIMED_OUT, "Its variables took too long.", dump_stacks=True)
            self._wait(self._kill_at if self._stopping else min(time_out_at, self._patient_until))
        duration = time.monotonic() - self._started
        self.is_kept = self._is_free() and self._is_alive()
        if self.is_kept:
            for _ in range(_PIPE_READS):
                if not self._read_output():
                    break
        else:
            self._end_process()
        self._write_log(b"")
        shutil.rmtree(self._paths.maps, ignore_errors=True)
        self._printed.finish()
        lists.emit(self.note.pop("curves", []), self._channel)
        notes = jobfiles.all_notes(self._paths)
        told = [*self.note.get("notices", ()), *notes[jobfiles.NOTICE]]
        found: AnyDict = {
            "notices": [*map(_secrets().masked, told), *self._channel.notices()],
            "unredirected": "".join(notes[jobfiles.TURNS][:1]),
            "imported": [
                *self.note.get("imported", ()),
                *" ".join(notes[jobfiles.IMPORTED]).split(),
            ],
            "peak_gpu_memory": self.note.get("measure") or None,
            "cuda": self.note.get("cuda", ""),
        }
        return dataclasses.replace(self._outcome(duration), **found)

    def _is_free(self) -> bool:
        return "free" in self.note and not self._stopping

    def _handle(self, message: AnyDict) -> None:
        if "stop" in message:
            self._stop(*message["stop"])
        elif "timeout" in message:
            self._timeout = message["timeout"]
        elif "measured" in message:
            with contextlib.suppress(OSError):
                system.send(self.process.notes, b".")
        else:
            with contextlib.suppress(OSError):
                self._paths.prune_request.touch()

    def _give_up(self) -> None:
        advice = resume_advice(self._attempt.variable)
        self._stop(Status.INTERRUPTED, f"The sweep's supervisor ended. {advice}")

    def _read_orders(self) -> None:
        messages = self._link.receive()
        if messages is None:
            self._loop.forget(self._link.fileno())
            self._give_up()
        for message in messages or []:
            self._handle(message)

    def _stop(self, status: str, reason: str, dump_stacks: bool = False) -> None:
        if not self._stopping:
            while self._read_notes():  # a result stored by now is whole; a later one may not be
                pass
            self._has_failed = status == Status.PRUNED and "reason" in self.note
            self._stopping, self._kill_at = (status, reason), time.monotonic() + GRACE
            if dump_stacks:
                system.dump_stacks(self.process.family.pid)
            self.process.family.terminate()

    def _time_out(self) -> None:
        reason = f"Timed out after {self._timeout:g} s."
        self._read_output()
        self._log.write(f"\n{reason} The job was here:\n".encode())
        self._stop(Status.TIMED_OUT, f"{reason} The log shows where it was.", dump_stacks=True)

    def _read(self, pipe: int) -> bytes:
        if not system.wait([pipe], 0):
            return b""
        try:
            data = os.read(pipe, 1 << 16)
        except ConnectionError:  # the job ended without reading our answer
            data = b""
        if not data:
            self._loop.forget(pipe)
        return data

    def _read_output(self) -> bool:
        if data := self._read(self.process.output):
            self._write_log(data)
            self._read_metrics(data)
        return bool(data)

    def _write_log(self, data: bytes) -> None:
        if shown := _secrets().masked_piece(data):
            self._log.write(shown)
            self._last_output = (self._last_output + shown)[-_QUOTED_BYTES:]

    def _read_metrics(self, data: bytes) -> None:
        if self._attempt.emits:
            self._printed.feed(data)

    def _read_notes(self) -> bool:
        data = self._read(self.process.notes)
        *lines, self._notes = (self._notes + data).split(b"\n")
        for note in map(json.loads, lines):
            self.note |= note
            if "measure" in note:
                self._link.send({"measure": True})
            if "patience" in note:
                self._patient_until = time.monotonic() + (note["patience"] or math.inf)
            if "diagnostic" in note:
                log_diagnostic(f"Job {self._attempt.index} failed: {note['diagnostic']}")
            if note.get("stored") and not self._stopping:
                try:
                    system.replace(self._paths.result_draft, self._paths.result)
                except OSError as error:
                    reason = explain_write_error(error, self._paths.folder)
                    self.note |= {"status": Status.FAILED, "reason": reason}
        return bool(data)

    def _outcome(self, duration: float) -> Outcome:
        if outcome := jobfiles.recover(self._paths, self._attempt.attempt, self._attempt.leaves):
            return outcome
        with contextlib.suppress(OSError):
            self._paths.result_draft.unlink()
        if self._has_failed:  # by itself, just before it would have been stopped early
            self._stopping = None
        status, reason = self._stopping or (
            self.note.get("status", Status.FAILED),
            self.note.get("reason") or system.explain_exit(self._exit_code),
        )
        cause, last = self.note.get("cause"), LastMetrics(self._paths, self._attempt.attempt)
        if self._stopping:
            cause = None
        elif self.note.get("see_log"):
            line, found = failures.read_output(render(self._last_output.decode(errors="replace")))
            cause = cause or found
            reason = f"{reason} {line}".strip() if found or "quote_log" in self.note else reason
        causes: AnyDict = {cause: True} if cause else {}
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
