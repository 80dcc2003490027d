"""Reading logs and reports while a job writes them."""

import itertools
import json
import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_gpujobs.model.curves import Curves
from jupyter_gpujobs.model.lines import band
from jupyter_gpujobs.model.logs import LogTail
from jupyter_gpujobs.model.thinning import ThinLine
from jupyter_gpujobs.store.jobfiles import LastMetrics
from jupyter_gpujobs.store.layout import JobPaths
from jupyter_gpujobs.store.terminal import render

BAR = "\r 50%|#####     | 5/10 [00:01<00:01,  5.00it/s]"
INNER = f"\n{BAR}\x1b[A"


def write(path, reports):
    with open(path, "a") as file:
        file.writelines(f"{json.dumps([a, step, 0, *rest])}\n" for a, step, *rest in reports)


def write_losses(paths, steps):
    write(paths.reports, ((1, step, {"loss": -step}) for step in steps))


def caught_up(tail):
    while tail.read(1 << 18) and tail.behind:
        pass
    return tail.lines(1 << 30)


@given(st.lists(st.sampled_from(["naïve\n", "\n", "\x1b[31mred", BAR, INNER, "\r\n"])), st.data())
def test_a_log_that_comes_in_any_pieces_reads_as_a_terminal_would_show_it(pieces, data):
    text = "".join(pieces).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    with tempfile.TemporaryDirectory() as folder:
        tail = LogTail(path := Path(folder) / "log", 100)
        for cut in [*cuts, len(text)]:
            path.write_bytes(text[:cut])
            lines = caught_up(tail)
    shown = "\n".join(line.text for line in lines)
    assert shown.rstrip("\n") == render(text.decode()).rstrip("\n")


@pytest.mark.parametrize("bar", [BAR, INNER, "\r\x1b[2K\x1b[1A\x1b[2Kone\ntwo"])
@pytest.mark.parametrize("is_live", [False, True])
def test_no_printed_line_is_lost_behind_megabytes_of_bar(tmp_path, bar, is_live):
    tail = LogTail(path := tmp_path / "log", 3)
    with open(path, "w", newline="") as file:
        for epoch in range(8):
            file.write(f"\r\x1b[2Kepoch {epoch} is over\n\n")
            for _ in range(4):
                file.write(bar * 1500)
                file.flush()
                is_live and caught_up(tail)
            file.write("\n")
    lines = caught_up(tail)
    while lines[0].start:
        lines[:0] = caught_up(LogTail(path, 3, lines[0].start))
    assert all(one.end == other.start for one, other in itertools.pairwise(lines))
    whole = render(path.read_bytes().decode()).splitlines()
    assert [line.text.rstrip() for line in lines] == [each.rstrip() for each in whole]
    assert sum("is over" in line.text for line in lines) == 8


def test_an_endless_line_is_cut_in_the_middle(tmp_path):
    (path := tmp_path / "log").write_text(f"first\nstart{'.' * 10**6}end\nlast\n")
    first, long, last = (line.text for line in caught_up(LogTail(path, 10)))
    assert (first, long[:6], long[-4:], last) == ("first", "start.", ".end", "last")
    assert "…" in long and len(long) < 5000


@given(st.lists(st.lists(st.floats(), max_size=80), max_size=8), st.integers(4, 30))
def test_thinning_keeps_real_points_with_the_ends_the_extremes_and_a_gap(batches, most):
    line, values = ThinLine(), [value for batch in batches for value in batch]
    for batch in batches:
        for value in batch:
            line.add(line.count, value, 0)
        line.thin(most)
    kept = {step: value for _, step, value, _ in line.points()}
    assert list(kept) == sorted(kept) and all(values[at] is value for at, value in kept.items())
    assert len(kept) == len(values) if len(values) <= most else len(kept) < 2 * most + 30
    assert not values or {0, len(values) - 1} <= kept.keys()
    finite = list(filter(math.isfinite, values))
    assert not finite or {min(finite), max(finite)} <= set(kept.values())
    assert all(map(math.isfinite, kept.values())) == (len(finite) == len(values))


def test_a_rare_metric_is_whole_beside_a_frequent_one_and_a_spike_stays(tmp_path):
    paths = JobPaths(tmp_path)
    for epoch in range(30):
        write_losses(paths, range(1000 * epoch, 1000 * epoch + 999))
        write(
            paths.reports, [(1, 1000 * epoch + 999, {"val_acc": epoch, "loss": 9 * (epoch == 17)})]
        )
    curves = Curves(paths, 2000)
    while curves.unread():
        curves.read(50_000)
    loss, accuracy = curves.traces().values()
    assert [point[1:3] for point in accuracy.points] == [(1000 * n + 999, n) for n in range(30)]
    assert len(loss.points) < 450 and (17_999, 9) in [point[1:3] for point in loss.points]


def test_a_retry_without_steps_keeps_the_first_attempts_points(tmp_path):
    paths = JobPaths(tmp_path)
    write(paths.reports, [(a, n, {"loss": 10 - 3 * a - n}) for a in (1, 2) for n in range(3)])
    (curves := Curves(paths, None)).read()
    trace = curves.traces()["loss"]
    assert [[p[2] for p in each] for each in (*trace.replaced, trace.points)] == [
        [7, 6, 5],
        [4, 3, 2],
    ]


def test_x_is_its_value_at_the_same_step_or_else_its_latest(tmp_path):
    paths = JobPaths(tmp_path)
    given = [
        (0, "loss", 5),
        (1, "loss", 4),
        (1, "lr", 0.1),
        (2, "loss", 3),
        (3, "lr", 0.2),
        (4, "loss", 2),
    ]
    write(paths.emitted, [(1, step, {name: value}, "tensorboard") for step, name, value in given])
    (curves := Curves(paths, None, "loss", "lr")).read()
    curves.finish()
    assert [p[2:] for p in curves.traces()["loss"].points[1:]] == [(4, 0.1), (3, 0.1), (2, 0.2)]


def test_a_band_goes_only_as_far_as_every_line_and_interpolates():
    figures = band([[(0, 0), (1, 1), (2, 2), (3, 3)], [(0, 2), (2, 6)]])
    assert [(x, mean) for x, mean, _ in figures] == [(0, 1), (1, 2.5), (2, 4)]
    assert figures[0][2] == pytest.approx(2**0.5)


def test_a_limited_reader_is_current_at_once_and_comes_to_agree_with_a_full_one(tmp_path):
    paths = JobPaths(tmp_path)
    write_losses(paths, range(1000))
    with open(paths.reports, "a") as file:
        file.write('[1,1000,0,{"val_acc":0.9}]\n')
    write_losses(paths, range(1001, 2000))
    limited = LastMetrics(paths, attempt=1)
    assert limited.update(4096) == {"loss": -1999}
    for _ in range(20):
        limited.update(4096)
    assert limited.values == LastMetrics(paths, 1).update() == {"loss": -1999, "val_acc": 0.9}
