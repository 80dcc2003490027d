"""The time left, worked out from journals whose times are made up."""

import heapq
import os
import random
import time

import pytest

from jupyter_gpujobs import grid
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
        events.Add([(str(n), {"seed": n}) for n in range(len(ended) + 1 + queued)], {}),
    ]
    for number, (status, duration) in enumerate(ended):
        records.append(events.AttemptStart(number, ["cpu"], 0, now))
        records.append(events.AttemptEnd(number, status, now := now + duration, duration=duration))
    for record in [*records, events.AttemptStart(len(ended), ["cpu"], 0, now)]:
        reader.state.apply(record)
    return SweepView(reader)


def left(view):
    return time_left.TimeLeft(view, SweepStats(view)).of_sweep()


def replay(tmp_path, monkeypatch, configs, length, slots, change):
    """Run jobs on three cards by a made-up clock. Gives, at 50 moments, the estimate and the truth.

    From the `change`-th job's start on, the cards have the second of `slots`.
    """
    cards = [Device(n, f"gpu{n}", "", "GPU") for n in range(3)]
    now, running, records = 0.0, [], []

    def give(slots):
        records.append((now, events.Devices(cards, {f"gpu{n}": s for n, s in enumerate(slots)})))
        return slots

    def end_one():
        end, number, _, took = heapq.heappop(running)
        records.append((end, events.AttemptEnd(number, "done", end, duration=took)))
        return end

    room, changed = give(slots[0]), 0.0
    for number, config in enumerate(configs):
        while not (free := [n for n in range(3) if sum(r[2] == n for r in running) < room[n]]):
            now = end_one()
        took = length(**config)
        heapq.heappush(running, (now + took, number, free[0], took))
        records.append((now, events.AttemptStart(number, [f"gpu{free[0]}"], 0, now)))
        if number == change:
            room, changed = give(slots[1]), now
    while running:
        now = end_one()
    reader, found = Reader(SweepPaths(tmp_path)), []
    reader.state.apply(events.Launch("train", LaunchSpec(), {}, 0, time=0))
    reader.state.apply(events.Add([(str(n), each) for n, each in enumerate(configs)], {}))
    for moment in (changed + (now - changed) * (n + 0.5) / 50 for n in range(50)):
        while records[0][0] <= moment:
            reader.state.apply(records.pop(0)[1])
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda moment=moment: moment)
            found.append((left(SweepView(reader)), now - moment))
    return found


ALL, ONE, TWICE = (1, 1, 1), (0, 1, 0), (2, 2, 2)
REPLAYS = {
    "equal jobs": (grid(lr=[0.1, 0.2, 0.3], seed=range(8)), lambda **_: 60, ALL),
    "cards switched off": (grid(i=range(20)), lambda i: 20, ONE),
    "more slots": (grid(i=range(60)), lambda i: 20, TWICE),
    "epochs first": (grid(epochs=[5, 10, 40], seed=range(6)), lambda epochs, seed: epochs, ALL),
    "epochs last": (grid(seed=range(8), epochs=[5, 10, 40]), lambda epochs, seed: 3 + epochs, ONE),
    "two sizes": (
        grid(width=[64, 128, 256, 512], batch=[16, 64], lr=[0.1, 0.2], seed=range(2)),
        lambda width, batch, **_: 5 + width**1.5 / batch,
        ALL,
    ),
    "a slow model": (
        grid(model=["small", "large"], seed=range(12)),
        lambda model, seed: {"small": 10, "large": 90}[model],
        TWICE,
    ),
}


@pytest.mark.parametrize("name", REPLAYS)
def test_it_is_within_a_quarter_of_the_truth_or_absent(tmp_path, monkeypatch, name):
    (configs, length, later), noise = REPLAYS[name], random.Random(name)

    def noisy(**config):
        return length(**config) * noise.uniform(0.9, 1.1)

    found = replay(tmp_path, monkeypatch, configs, noisy, (ALL, later), change=4)
    shown = [estimate / truth for estimate, truth in found if estimate]
    right = [each for each in shown if 0.75 <= each <= 1.25]
    assert len(shown) >= 12 and len(shown) - len(right) <= 5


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
