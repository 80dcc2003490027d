"""One job: load, run, write the outcome, exit."""

import contextlib
import io
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from ..shipping import results
from ..shipping.manifest import Manifest
from ..store.layout import JobPaths, PayloadPaths, appearing, explained_writes
from ..store.records import Attempt, Record, Status
from . import failures, lifetime, reporting, session

_WORTH_SYNCING = 1.0  # seconds of work, above which the result must also survive a power cut


def run(
    manifest: Manifest, payload: PayloadPaths, attempt: Attempt, paths: JobPaths, notes: int
) -> NoReturn:
    """`notes` is a pipe to the keeper. It works when the disk is full, which a file would not."""
    pid, started, terminated = os.getpid(), time.monotonic(), False

    def tell(note: Record) -> None:
        with open(notes, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(note).encode() + b"\n")

    watcher = session.watch(manifest, payload, attempt)
    session.refuse_keyboard(watcher)
    try:
        lifetime.begin()
        try:
            result = session.call(manifest, payload, attempt, paths, watcher)
        finally:
            lifetime.stop_pruning()
        if os.getpid() == pid:  # not a child of the job's own fork()
            _store(result, paths, time.monotonic() - started)
            tell({"stored": True, "imports": watcher.learned()})
        del result
    except lifetime.Terminated:
        terminated = True
    except BaseException as error:
        if os.getpid() != pid:
            os._exit(error.code if isinstance(error, SystemExit) and type(error.code) is int else 1)
        tell({**_fail(error, manifest, attempt, paths), "imports": watcher.learned()})
        if isinstance(error, reporting.Pruned):
            lifetime.end_children()
    results.arrived.clear()
    lifetime.finish(["__main__", *manifest.modules])
    if terminated:
        signal.raise_signal(signal.SIGTERM)
    os._exit(0)


def _store(result: object, paths: JobPaths, duration: float) -> None:
    with explained_writes(paths.folder), open(paths.result_draft, "wb") as file:
        results.write(file, {"summary": results.summarise(result), "duration": duration}, result)
        if duration > _WORTH_SYNCING:
            file.flush()
            os.fsync(file.fileno())


def _fail(error: BaseException, manifest: Manifest, attempt: Attempt, paths: JobPaths) -> Record:
    if isinstance(error, reporting.Pruned) or type(error).__name__ == "TrialPruned":
        return {"status": Status.PRUNED, "reason": str(error) or "The job raised TrialPruned."}
    hint = failures.hint(error, manifest, len(attempt.gpu_ids))
    if isinstance(error, SystemExit):
        hint = "The job exited without returning a result."
    text = failures.format_traceback(error, manifest) + (f"\n{hint}\n" if hint else "")
    os.write(2, text.encode(errors="backslashreplace"))
    stored = io.BytesIO()
    try:
        results.write(stored, {"traceback": text}, error)
    except Exception:  # the text alone, then
        stored = io.BytesIO()
        results.write(stored, {"traceback": text}, None)
    with contextlib.suppress(OSError), appearing(paths.error) as file:
        file.write(stored.getbuffer())
    return {
        "status": Status.FAILED,
        "reason": f"{failures.headline(error)} {f'({hint})' if hint else ''}".strip(),
        "out_of_memory": failures.is_out_of_gpu_memory(error),
    }


def main() -> None:
    """With `preload=False`, a job starts here, in a new interpreter."""
    folder, job_folder, notes, attempt = sys.argv[1:]
    os.set_inheritable(int(notes), False)
    payload = PayloadPaths(Path(folder))
    manifest = Manifest.read(payload)
    session.prepare_interpreter(manifest, payload)
    run(manifest, payload, Attempt(**json.loads(attempt)), JobPaths(Path(job_folder)), int(notes))
