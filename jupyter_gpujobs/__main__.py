"""The `gpujobs` command, for when the notebook is closed. Only `debug` unpickles anything."""

import argparse
import codecs
import json
import os
import sys
import time
from collections.abc import Sequence

from . import system
from .backends.environment import job_environment
from .client.stored import attach, list_sweeps
from .client.sweep import view_of
from .client.view import View, config_text
from .scheduler.devices import choose, discover
from .shipping.manifest import PYTHON, Manifest
from .store import control, jobfiles
from .store.layout import store_root
from .store.records import UNFINISHED, Attempt, JobState, Status
from .store.terminal import one_line, without_escapes


def main() -> None:
    arguments = vars(_parser().parse_args())
    try:
        arguments.pop("run")(**arguments)
    except BrokenPipeError:  # `gpujobs log ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LookupError, OSError, ValueError) as error:
        sys.exit(f"gpujobs: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpujobs",
        description="Look at and control the sweeps in ./.gpujobs, or in GPUJOBS_DIR.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for run, takes in (
        (_list, ()),
        (_status, ("name",)),
        (_log, ("name", "index")),
        (_cancel, ("name",)),
        (_clean, ()),
        (_debug, ("name", "index")),
    ):
        command = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        for each in takes:
            command.add_argument(each, metavar=each.upper(), type=int if each == "index" else str)
    commands.choices["log"].add_argument(
        "-f", "--follow", action="store_true", help="until it ends"
    )
    commands.choices["clean"].add_argument(
        "names", nargs="*", metavar="NAME", help="all sweeps that have ended, by default"
    )
    commands.choices["clean"].add_argument("-y", "--yes", action="store_true", help="do not ask")
    return parser


def _list() -> None:
    """List the stored sweeps."""
    views = [view_of(sweep) for sweep in list_sweeps()]
    if not views:
        print(f"There are no sweeps in {store_root()}.")
        return
    rows = [(v.state.name, v.state.title, _date(v.state.started), v.summary()) for v in views]
    _print_table([("NAME", "FUNCTION", "LAUNCHED", "JOBS"), *rows])


def _status(name: str) -> None:
    """Show each job of a sweep."""
    view = view_of(attach(name))
    print(one_line(f"{name}: {view.summary()}{', paused' if view.state.paused else ''}"))
    rows = [("INDEX", "STATUS", "ON", "TIME", "CONFIG", "VALUES", "")]
    for job in view.jobs:
        seconds, fraction = view.duration(job), view.progress(job)
        running = job.status is Status.RUNNING
        values = view.metrics(job) | (job.summary or {})
        rows.append(
            (
                str(job.index),
                f"running {fraction:.0%}" if running and fraction is not None else job.status.words,
                view.where(job),
                "" if seconds is None else f"{seconds:.1f} s",
                config_text(job.config),
                ", ".join(
                    f"{k}={f'{v:.4g}' if type(v) is float else v}" for k, v in values.items()
                ),
                "" if running or job.status is Status.DONE else view.reason(job),
            )
        )
    _print_table(rows)


def _log(name: str, index: int, follow: bool) -> None:
    """Print a job's output."""
    view, job = _find_job(name, index)
    if not follow:
        print(jobfiles.read_log(view.paths(job)), end="")
        return
    offset, decoder = 0, codecs.getincrementaldecoder("utf-8")("replace")
    while True:
        view.refresh()
        ended = job.status not in UNFINISHED
        while data := jobfiles.read_log_bytes(view.paths(job), offset):
            offset += len(data)
            print(without_escapes(decoder.decode(data)), end="", flush=True)
        if ended:
            return
        time.sleep(0.1)


def _cancel(name: str) -> None:
    """Stop a sweep. Its finished results stay."""
    sweep = attach(name)
    sweep.cancel()
    print(repr(sweep.wait()))


def _clean(names: list[str], yes: bool) -> None:
    """Delete sweeps that have ended, with their results, logs and checkpoints."""
    sweeps = [attach(name) for name in names] or list_sweeps()
    ended = [sweep for sweep in sweeps if sweep.done]
    for sweep in sweeps:
        if not sweep.done:
            print(one_line(f"Keeping {sweep.name}, which is still running."))
    if not ended:
        print("There is nothing to delete.")
        return
    print(f"This would delete from {store_root()}, with their results and checkpoints:")
    _print_table([(each.name, view_of(each).summary(), _size(each.path)) for each in ended])
    if not yes:
        print("Delete them? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("Nothing was deleted.")
            return
    # One may have been resumed while we were asking.
    deleted = [control.delete(view_of(sweep).reader, cancel=False) for sweep in ended]
    print(f"Deleted {sum(deleted)} sweep(s).")


def _debug(name: str, index: int) -> None:
    """Run one job again in this terminal, and open the debugger where it fails."""
    view, job = _find_job(name, index)
    state = view.state
    payload = view.reader.paths.payload(state.plan.payload)
    if job.status is Status.RUNNING:
        raise LookupError(
            f"Job {index} is running, and both would write to its folder. Cancel it first."
        )
    if not payload.manifest.exists():
        raise LookupError(f"No job of {name!r} failed, so its code is no longer stored.")
    manifest = Manifest.read(payload)
    if manifest.python != PYTHON:
        raise LookupError(f"{name!r} was launched on Python {manifest.python}. Debug it with that.")
    # Not the stored cards: this terminal may be on another host, or in another allocation.
    visible = discover() if state.plan.cluster else choose(state.plan)
    devices = sorted(visible, key=lambda each: each.key not in job.devices)[
        : state.plan.gpus_per_job
    ]
    seed = job.seed_from(state.plan.base_seed)
    attempt = Attempt(job.number, job.index, job.attempts + 1, seed, job.config_to_send())
    attempt.gpu_ids = [device.id for device in devices if device.id is not None]
    paths = view.paths(job)
    paths.files.mkdir(parents=True, exist_ok=True)
    print(
        one_line(f"Running job {index} ({config_text(job.config)}) on {devices[0].label}."),
        flush=True,
    )
    command = system.python_command(
        "worker.debugging", payload.folder, paths.folder, json.dumps(vars(attempt))
    )
    os.execve(command[0], command, job_environment(manifest, devices, 1, shared=True))


def _find_job(name: str, index: int) -> tuple[View, JobState]:
    view = view_of(attach(name))
    if not 0 <= index < len(view.jobs):
        raise LookupError(
            f"{name!r} has {len(view.jobs)} job(s), numbered from 0, so no job {index}."
        )
    return view, view.jobs[index]


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _size(folder: os.PathLike[str]) -> str:
    files = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return f"{sum(os.lstat(path).st_size for path in files) / 10**6:,.1f} MB"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


if __name__ == "__main__":
    main()
