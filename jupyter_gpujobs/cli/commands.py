"""The subcommands. Each one's docstring is its help. Only `debug` unpickles anything."""

import ast
import os
import sys
import time
from pathlib import Path

from ..client import configuring, debugging, differences, repeating
from ..client.stored import attach, list_sweeps
from ..client.sweep import Sweep, view_of
from ..model import banners, failures, leaders, ranking, time_left
from ..model.configs import config_text
from ..model.labels import Labels
from ..model.settings import seed_keys
from ..model.stats import SweepStats
from ..model.view import SweepView
from ..store import control, jobfiles
from ..store.following import Follower
from ..store.layout import store_root
from ..store.options import flag
from ..store.records import RETRYABLE, UNFINISHED, JobState, Status
from ..store.terminal import without_escapes
from ..wording import gigabytes, one_line, plural, span, suggestion, table


def list_() -> None:
    """List the stored sweeps."""
    print(repr(sweeps) if (sweeps := list_sweeps()) else f"There are no sweeps in {store_root()}.")


def status(name: str, order: ranking.Order | None) -> None:
    """Show each job of a sweep, the time left, the best job, and what has failed."""
    view = view_of(attach(name))
    stats = SweepStats(view)
    if order and order.name not in stats.names:
        raise LookupError(
            f"No job has a value for {order.name!r}.{suggestion(order.name, stats.names)} There "
            f"are values for: {one_line(', '.join(stats.names)) or 'nothing'}."
        )
    left = time_left.TimeLeft(view, stats).of_sweep()
    ending = "" if left is None else f", about {span(max(1, left))} left"
    print(one_line(f"{name}: {view.summary()}{', paused' if view.state.paused else ending}"))
    jobs = ranking.ranked(view.jobs, view.values, order, len(view.jobs)) if order else view.jobs
    titles = ("INDEX", "STATUS", "ON", "TIME", "CONFIG", "VALUES", "")
    rows = [titles, *(_row(view, job) for job in jobs)]
    if view.mixes_code:
        versions = ["CODE", *(str(job.code_version or "") for job in jobs)]
        rows = [(*row[:2], version, *row[2:]) for row, version in zip(rows, versions, strict=True)]
    if any(job.peak_gpu_memory for job in jobs):
        peaks = [
            "GPU MEMORY",
            *(gigabytes(j.peak_gpu_memory) if j.peak_gpu_memory else "" for j in jobs),
        ]
        rows = [(*row[:-3], peak, *row[-3:]) for row, peak in zip(rows, peaks, strict=True)]
    print(table(rows))
    lines = [text for _, text in banners.current(view, stats, most=None)]
    if order := order or leaders.objective(view, stats, stats.names):
        lines += _standing(view, stats, order)
    for group in stats.failures:
        lines.append(f"{plural(len(group), 'job')}, first job {group[0].index}: {group[0].reason}")
    if stats.failures:
        lines += ["", *failures.excerpt(view, stats.failures[0][0])]
    if lines:
        print("", *map(one_line, lines), sep="\n")


def _standing(view: SweepView, stats: SweepStats, order: ranking.Order) -> list[str]:
    labels = Labels(view.jobs)
    groups = leaders.replicates(view.jobs, seed_keys(labels.varying, view.state.spec.seed_keys))
    board = leaders.Leaderboard(view, stats, labels, groups)
    return [*map(str, board.standing(view.values, order, view.done))]


def _row(view: SweepView, job: JobState) -> tuple[str, ...]:
    seconds, fraction = view.duration(job), view.progress(job).fraction
    running = job.status is Status.RUNNING
    share = f" {fraction:.0%}" if running and fraction is not None else ""
    return (
        str(job.index),
        "stopping" if job.cancelling else job.status.words + share,
        view.where(job),
        "" if seconds is None else f"{seconds:.1f} s",
        config_text(job),
        ", ".join(f"{name}={_value(value)}" for name, value in view.values(job).items()),
        "" if running or job.status is Status.DONE else view.reason(job),
    )


def _value(value: object) -> str:
    return f"{value:.4g}" if type(value) is float else str(value)


def log(name: str, index: int, follow: bool) -> None:
    """Print a job's output."""
    view, job = _find_job(name, index)
    if not follow:
        print(jobfiles.read_log(view.paths(job)), end="")
        return
    follower = Follower(view.paths(job).log)
    while True:
        view.refresh()
        ended = job.status not in UNFINISHED
        for text in follower.text():
            print(without_escapes(text), end="", flush=True)
        if ended:
            return
        time.sleep(0.1)


def report(name: str, output: str | None) -> None:
    """Write a sweep's dashboard as one HTML file, which opens without Python."""
    sweep = attach(name)
    print(one_line(str(sweep.to_html(output or f"{sweep.path.name}.html"))))


def cancel(name: str) -> None:
    """Stop a sweep. Its finished results stay."""
    sweep = attach(name)
    sweep.cancel()
    print(repr(sweep.wait()))


def wait(name: str) -> None:
    """Block until a sweep has ended. Exits with 1 if a job failed, timed out or was interrupted."""
    _finish(attach(name))


def run(folder: Path, name: str, **texts: str | None) -> None:
    """Run the sweep in that folder afresh, here and under that name, and wait for it as `wait` does."""
    given = {option: _option(option, text) for option, text in texts.items() if text is not None}
    stored = attach(folder)
    sweep = repeating.repeat(view_of(stored), name, given).wait()
    # Only what both used, since a job that failed early has not come to the rest.
    for what, pair in stored.diff(sweep).values.items():
        is_used = what.startswith(("the package", "the file")) and differences.ABSENT not in pair
        if is_used or (what.startswith("os.environ") and pair[0] == differences.ABSENT):
            print(one_line(f"Unlike the stored sweep: {what} was {pair[0]}, and is {pair[1]}."))
    _finish(sweep)


def _finish(sweep: Sweep) -> None:
    print(repr(sweep.wait()))
    sys.exit(any(view_of(sweep).counts()[status] for status in RETRYABLE))


def set_(name: str, now: bool, **texts: str | None) -> None:
    """Change how a sweep's jobs run. "none" removes a limit."""
    given = {option: _option(option, text) for option, text in texts.items() if text is not None}
    if not given:
        raise ValueError(f"Give one or more of {', '.join(map(flag, texts))}.")
    sweep = attach(name)
    configuring.configure(view_of(sweep), given, now, flag)
    print(repr(sweep))


def _option(name: str, text: str) -> object:
    if text.lower() == "none" or (name, text) == ("gpu_ids", "all"):
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def clean(names: list[str], yes: bool) -> None:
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
    print(table([(each.name, view_of(each).stored_summary(), _size(each.path)) for each in ended]))
    if not yes:
        print("Delete them? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("Nothing was deleted.")
            return
    # One may have been resumed while we were asking.
    deleted = [control.delete(view_of(sweep).reader, cancel=False) for sweep in ended]
    print(f"Deleted {sum(deleted)} sweep(s).")


def debug(name: str, index: int) -> None:
    """Run one job again on a copy of its folder, and open the debugger where it fails."""
    view, job = _find_job(name, index)
    sys.exit(debugging.run_on_copy(view, job))


def _find_job(name: str, index: int) -> tuple[SweepView, JobState]:
    view = view_of(attach(name))
    if not 0 <= index < len(view.jobs):
        raise LookupError(
            f"{name!r} has {len(view.jobs)} job(s), numbered from 0, so no job {index}."
        )
    return view, view.jobs[index]


def _size(folder: os.PathLike[str]) -> str:
    files = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return f"{sum(os.lstat(path).st_size for path in files) / 10**6:,.1f} MB"
