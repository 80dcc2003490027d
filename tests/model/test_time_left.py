"""The time left, worked out from journals whose times are made up."""

import os
import time

import pytest

from jupyter_gpujobs.model import time_left
from jupyter_gpujobs.model.stats import SweepStats
from jupyter_gpujobs.model.view import SweepView
from jupyter_gpujobs.store import events, jobfiles
from jupyter_gpujobs.store.journal import Reader
from jupyter_gpujobs.store.layout import SweepPaths
from jupyter_gpujobs.store.options import LaunchSpec
from jupyter_gpujobs.store.records import Device


def sweep_with(tmp_path, ended, queued, spent, **spec):
    """One slot, jobs that have ended with that status and duration, and one that has `spent`."""
    reader, now = Reader(SweepPaths(tmp_path)), time.time() - spent - sum(d for _, d in ended)
    records = [
        events.Launch("train", LaunchSpec(**spec), {}, 0, time=now),
        events.Devices([Device(None, "cpu", "", "CPU")], {"cpu": 1}),
        events.Add([(str(n), {"n": n}) for n in range(len(ended) + 1 + queued)], {}),
    ]
    for number, (status, duration) in enumerate(ended):
        records.append(events.AttemptStart(number, ["cpu"], 0, now))
        records.append(events.AttemptEnd(number, status, now := now + duration, duration=duration))
    for record in [*records, events.AttemptStart(len(ended), ["cpu"], 0, now)]:
        reader.state.apply(record)
    return SweepView(reader)


def left(view):
    return time_left.of_sweep(view, SweepStats(view))


@pytest.mark.parametrize(
    ("busy", "queued", "slots", "expected"),
    [([4, 9], 0, 2, 9), ([4, 9], 1, 2, 14), ([4], 3, 4, 10), ([2, 2, 2, 2], 4001, 4, 10_012)],
)
def test_it_allows_for_the_slots(busy, queued, slots, expected):
    assert time_left.finish_time(busy, queued, slots, typical=10) == expected


def test_it_allows_for_pruning_and_is_absent_until_that_has_begun(tmp_path):
    first = [("done", 1000)] * 5
    assert left(sweep_with(tmp_path, first, 50, 0, study=True, metric="loss")) is None
    later = [("pruned", 100)] * 6 + [("done", 1000)] * 2
    view = sweep_with(tmp_path, first + later, 9, 0, study=True, metric="loss")
    assert left(view) == pytest.approx(10 * 325, rel=0.02)


@pytest.mark.parametrize(("kind", "expected"), [(jobfiles.IN_ROUNDS, 250), ("", None)])
def test_a_bar_counts_up_to_its_last_move_and_only_if_it_spans_the_job(tmp_path, kind, expected):
    view = sweep_with(tmp_path, [], 0, 150)
    path = view.paths(view.jobs[0]).progress
    path.parent.mkdir(parents=True)
    path.write_bytes(jobfiles.progress_slot(1, 4, kind))
    os.utime(path, (0, view.jobs[0].started + 100))
    assert left(view) == (expected and pytest.approx(expected, abs=20))


def test_a_job_whose_bar_has_stalled_does_not_count_down(tmp_path):
    view = sweep_with(tmp_path, [("done", 400)], 0, 350)
    path = view.paths(view.jobs[1]).progress
    path.parent.mkdir(parents=True)
    path.write_bytes(jobfiles.progress_slot(10, 40, jobfiles.EXPLICIT))
    os.utime(path, (0, view.jobs[1].started + 100))
    assert left(view) is None


def test_an_estimate_that_swings_is_withheld_and_one_that_wobbles_is_smoothed():
    swinging, wobbling = time_left.Steady(), time_left.Steady()
    assert {swinging.update([3, 1200, 60][now % 3], now) for now in range(30)} == {None}
    shown = [wobbling.update(600 - now + [-30, 0, 30][now % 3], now) for now in range(30)]
    assert max(abs(shown[now] - 600 + now) for now in range(3, 30)) <= 15


def test_elapsed_time_leaves_out_the_wait_before_a_retry(tmp_path):
    view = sweep_with(tmp_path, [], 0, 5000)
    began = view.state.started
    for record in [
        events.AttemptEnd(0, "failed", began + 10),
        events.Retry([0]),
        events.Owner("host", "socket", began + 4000),
        events.AttemptStart(0, ["cpu"], 0, began + 4000),
        events.AttemptEnd(0, "done", began + 4020),
    ]:
        view.state.apply(record)
    assert view.elapsed == pytest.approx(30)
