"""One job: load, run, write the outcome, exit."""

import contextlib
import functools
import io
import json
import os
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn

from .. import secrets, system
from ..analysis.observing.imports import temporary_hooks
from ..shipping import job_notices, shell
from ..shipping.manifest import Manifest
from ..shipping.values import job_globals, results
from ..store.layout import PayloadPaths, StoreError, atomic_write, explained_writes
from ..store.records import AnyDict, Status, resume_advice
from . import (
    assumptions,
    cards,
    children,
    display,
    failures,
    lifetime,
    packages,
    reporting,
    restoring,
    variables,
    watching,
)
from .commands import CommandFailed
from .emitted import lists
from .files import maps
from .files.builtin import explain_failure
from .files.own import MustTakeTurns
from .reuse.resetting import Process
from .session import Session, disable_keyboard, first_steps

_SYNC_AFTER = 1.0  # seconds of work, above which the result must also survive a power cut
_EXPLAINED = (StoreError, secrets.MissingSecret, results.UnpicklableResult)
_is_prepared = False


def prepare(manifest: Manifest, payload: PayloadPaths) -> None:
    """Do what every job's process needs, and a fork can inherit. This runs none of the user's code."""
    global _is_prepared
    if not _is_prepared:
        packages.preloaded()
        children.prepare_process(manifest, payload)
        disable_keyboard()
        display.install()
        watching.prepare()
        restoring.decode_settings(manifest)
        _is_prepared = True


def run(manifest: Manifest, payload: PayloadPaths, notes: int) -> NoReturn:
    """Run the attempt that the keeper sends, and with `reuse` any that follow. Then exit.

    `notes` is a connection to the keeper. It works when the disk is full, which a file would not.
    """

    def tell(note: AnyDict) -> None:
        system.send(notes, json.dumps(note).encode() + b"\n")

    try:
        prepare(manifest, payload)
        for step in first_steps:
            step()
        lifetime.prepare()
        if order := _next_order(notes):
            _run_all(Session.ordered(manifest, payload, order), notes, tell)
    except Exception as error:
        reason = f"jupyter_gpujobs itself failed in this job: {failures.headline(error)}."
        tell({"status": Status.FAILED, "reason": reason, "diagnostic": traceback.format_exc()})
    os._exit(0)


def _run_all(session: Session, notes: int, tell: Callable[[AnyDict], None]) -> None:
    process = Process(session.manifest) if session.attempt.reuse else None
    await_memory_sample, terminated = functools.partial(_await_memory_sample, notes, tell), False
    try:
        while _run(session, tell, await_memory_sample, process) and process:
            is_fit = process.reset()
            tell({"notices": _notices()})
            if not (is_fit and (following := _next_session(session, notes, tell))):
                break
            session = following
    except lifetime.Terminated:
        terminated = True
        assumptions.fail_runs(was_stopped=True)
    job_globals.arrived.clear()
    lifetime.finish(["__main__", *session.manifest.modules])
    if terminated:
        signal.raise_signal(signal.SIGTERM)


def _next_session(session: Session, notes: int, tell: Callable[[AnyDict], None]) -> Session | None:
    """Say that this job is over, and wait for the next. None if the keeper has none."""
    lifetime.flush_streams()
    if reporting.channel:
        reporting.channel.close()
    reporting.channel = None
    job_notices.found.clear()
    tell({"free": True})
    order = _next_order(notes)
    return Session.ordered(session.manifest, session.payload, order) if order else None


def _next_order(notes: int) -> AnyDict | None:
    line = bytearray()
    while not line.endswith(b"\n"):
        if not (data := system.receive(notes)[0]):
            return None
        line += data
    order: AnyDict | None = json.loads(
        line.lstrip(b".")
    )  # those were answers to `_await_memory_sample`
    return order


def _await_memory_sample(notes: int, tell: Callable[[AnyDict], None]) -> None:
    """Stay until the supervisor has read our cards, which it may not have done during a short job."""
    if system.cuda_is_initialised():
        peak = 0
        with contextlib.suppress(Exception):  # no PyTorch, or a broken context
            cuda = sys.modules["torch"].cuda
            if cuda.is_initialized():
                peak = max(map(cuda.max_memory_reserved, range(cuda.device_count())))
        tell({"measure": peak})
        if system.wait([notes], 1.0):
            os.read(notes, 64)


def _notices() -> list[str]:
    return [*job_notices.found, *(reporting.channel.notices() if reporting.channel else ())]


def _run(
    session: Session,
    tell: Callable[[AnyDict], None],
    await_memory_sample: Callable[[], None],
    process: Process | None,
) -> bool:
    """Run one attempt, and return whether it succeeded."""
    pid, started = os.getpid(), time.monotonic()
    given = os.getenv("CUDA_VISIBLE_DEVICES") if session.attempt.gpu_ids else None
    try:
        lifetime.begin()
        try:
            with temporary_hooks() if process else contextlib.nullcontext():
                result = session.call(process=process)
        finally:
            lifetime.stop_pruning()
            if os.getpid() == pid:
                maps.write_back(session.manifest, session.payload, _has_failed())
            watching.finish()
            final = variables.take()
            if os.getpid() == pid and session.attempt.gpu_ids:
                await_memory_sample()
        if os.getpid() == pid and lifetime.signalled:
            reason = (
                f"It got {signal.Signals(lifetime.signalled[0]).name} from outside, so what it then "
                f"returned may be half-trained. {resume_advice(session.attempt.variable)}"
            )
            tell({"status": Status.INTERRUPTED, "reason": reason})
            assumptions.fail_runs(was_stopped=True)
        elif os.getpid() == pid:  # not a child of the job's own fork()
            cards.require_working(given)
            told = {"stored": True, "cuda": cards.use() if given else ""}
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user's filter must not turn ours into errors
                pickled = _store(result, final, session, time.monotonic() - started)
                del result
                results.check(session.paths.result_draft)
            tell({**told, "notices": _notices(), "imported": packages.imported()})
            if final and reporting.channel and (curves := lists.offered(final, reporting.channel)):
                tell({"curves": curves})
            if pickled:
                variables.store(pickled, session.attempt, session.paths.variables, tell)
            return True
    except lifetime.Terminated:
        raise
    except BaseException as error:
        if os.getpid() != pid:
            os._exit(error.code if isinstance(error, SystemExit) and type(error.code) is int else 1)
        tell({**_fail(error, session), "notices": _notices()})
        if isinstance(error, reporting.Pruned):
            lifetime.end_children()
        elif not _is_pruning(error):
            assumptions.fail_runs(was_stopped=False)
    return False


def _store(
    result: object, final: variables.Final | None, session: Session, duration: float
) -> dict[str, object]:
    """Write the result, and return the variables that its first line does not hold."""
    paths = session.paths
    summary = results.summarise(result)
    if (name := session.attempt.objective) and len(summary) == results.SUMMARY_ENTRIES:
        summary |= {k: v for k, v in results.summarise(result, most=None).items() if k == name}
    summary |= {k: secrets.masked(v) for k, v in summary.items() if type(v) is str}
    header: AnyDict = {"summary": summary, "nested": True, "duration": duration}
    header |= results.import_path()
    if final:
        header |= variables.header(final, session.attempt, result, duration)
    if (digest := results.digest(result)) is not None:
        header["digest"] = digest
    with explained_writes(paths.folder), open(paths.result_draft, "wb") as file:
        results.write(file, header, result)
        if duration > _SYNC_AFTER:
            file.flush()
            os.fsync(file.fileno())
    return {name: final.values[name] for name in header["pickled"]} if final else {}


def _has_failed() -> bool:
    """In a `finally` block: whether the job is ending in another way than by returning or pruning."""
    error = sys.exc_info()[1]
    return bool(lifetime.signalled or (error and not _is_pruning(error)))


def _is_pruning(error: BaseException) -> bool:
    return isinstance(error, reporting.Pruned) or type(error).__name__ == "TrialPruned"


def _fail(error: BaseException, session: Session) -> AnyDict:
    if _is_pruning(error):
        return {"status": Status.PRUNED, "reason": str(error) or "The job raised TrialPruned."}
    if isinstance(error, CommandFailed):  # the keeper has its output
        return {"reason": str(error), "see_log": True, "quote_log": True}
    if isinstance(error, MustTakeTurns):
        return {}
    explain_failure(error)
    hint = failures.hint(error, session.manifest, session.attempt)
    if isinstance(error, SystemExit):
        hint = "The job exited without returning a result."
    text = failures.format_traceback(error, session.manifest) + (f"\n{hint}\n" if hint else "")
    os.write(2, text.encode(errors="backslashreplace"))
    stored = io.BytesIO()
    try:
        results.write(stored, {"traceback": text}, error)
        is_fit = not secrets.Secrets().occur_in(stored.getvalue())
    except Exception:
        is_fit = False
    if not is_fit:  # the text alone, then
        stored = io.BytesIO()
        results.write(stored, {"traceback": text}, None)
    with contextlib.suppress(OSError), atomic_write(session.paths.error) as file:
        file.write(stored.getbuffer())
    reason = f"{failures.headline(error)} {f'({hint})' if hint else ''}".strip()
    note: AnyDict = {"reason": reason, "cause": failures.gpu_cause(error)}
    # It may only be that a script failed, and left no file to read.
    is_a_childs = isinstance(error, subprocess.CalledProcessError)
    note["see_log"] = is_a_childs or getattr(shell.current, "any_failed", False)
    # The job's own traceback hides our frames, which here may be all that there is to see.
    if failures.only_in_our_code(error) and not isinstance(error, _EXPLAINED):
        note["diagnostic"] = "".join(traceback.format_exception(error))
    return note
