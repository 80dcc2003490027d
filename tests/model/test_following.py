"""Reading logs and reports while a job writes them."""

from jupyter_gpujobs.model.logs import LogTail
from jupyter_gpujobs.model.series import Series
from jupyter_gpujobs.store.jobfiles import LastMetrics
from jupyter_gpujobs.store.layout import JobPaths


def write_losses(paths, steps):
    with open(paths.reports, "a") as file:
        file.writelines(f'[1,{step},0,{{"loss":{-step}}}]\n' for step in steps)


def test_a_log_comes_in_pieces_as_a_terminal_would_show_it(tmp_path):
    path = tmp_path / "log"
    tail, seen = LogTail(path), []
    for byte in "naïve \x1b[31mred\x1b[0m\n10%\r99%\nrest".encode():
        with open(path, "ab") as file:
            file.write(bytes([byte]))
        _, lines, rest = tail.read()
        seen += lines
    assert (seen, rest) == (["naïve red", "99%"], "rest")


def test_a_long_history_is_sampled_from_end_to_end(tmp_path):
    paths = JobPaths(tmp_path)
    write_losses(paths, range(100_000))
    series = Series(paths)
    series.read_sample(64 << 10)
    steps = [step for step, _ in series.points["loss"]]
    assert steps == sorted(steps)
    assert len(steps) <= 800
    assert (steps[0], steps[-1]) == (0, 99_999)
    assert {step // 5000 for step in steps} == set(range(20))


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
