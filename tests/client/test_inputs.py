"""A resume compares the data files that its jobs read, and the packages that they imported."""

import os
import shutil

import pytest
from harness import until

WORK = """
import pathlib
def work(n):
    with open("seen.log", "a") as file: file.write("x")
    pathlib.Path("state.txt").write_text(open("state.txt").read() + "x")
    return n * int(open("train.csv").read()) * len(os.listdir("images"))
def again(count, **options):
    return launch(work, grid(n=range(1, count + 1)), name="data", **options)
"""


@pytest.mark.slow
def test_changed_data_is_treated_as_changed_code(shared, shared_workspace):
    for name, text in {"train.csv": "1", "state.txt": "", "images/a": ""}.items():
        shared_workspace.write(name, text)
    shared.run(WORK)
    assert shared.value("again(2).results()") == [1, 2]
    os.utime(shared_workspace.write("train.csv", "1"), (1, 1))  # as Run All rewrites it
    assert shared.value("(sweep := again(3)).results(), sweep[0].attempts") == ([1, 2, 3], 1)
    shared_workspace.write("train.csv", "5")
    assert "this has changed: the file train.csv. " in shared.fails("again(4)")
    assert "train.csv. Launch again" in shared.fails("sweep.add(grid(n=[9]))")
    kept = "[(job.result(), job.code_version) for job in again(4, if_changed='keep')]"
    assert shared.value(kept) == [(1, 1), (2, 1), (3, 1), (20, 2)]
    assert shared.value("again(4, if_changed='rerun').results()") == [5, 10, 15, 20]
    shared_workspace.write("images/b")
    assert f"this has changed: what matches images{os.sep}*. " in shared.fails("again(4)")


def test_a_glob_a_memory_map_and_a_database_are_data_unless_a_job_writes_them(
    shared, shared_workspace
):
    shared_workspace.write("map.bin", "1"), shared_workspace.write("mine.bin", "1")
    shared.run("""
        import glob, numpy, sqlite3
        def query(text):
            with sqlite3.connect("data.db") as db: db.execute(text)
            db.close()
        query("create table t (x)")
        def work():
            with open("mine.bin", "r+") as file: file.write("22")
            return glob.glob("*.dat"), int(numpy.memmap("map.bin")[0]), query("select * from t")
        def again(): launch(work, [{}], name="kinds").results()
        again(), again(), query("create table u (x)")
    """)
    shared_workspace.write("map.bin", "22"), shared_workspace.write("new.dat")
    changes = "the file map.bin, what matches *.dat, the file data.db. "
    assert f"this has changed: {changes}" in shared.fails("again()")


@pytest.mark.slow
def test_another_sweeps_file_is_data_too(shared):
    shared.run("""
        def first(text):
            parent = launch(lambda: (current_job().path / "enc.pt").write_text(text), [{}], name="first", if_changed="rerun")
            return launch(lambda path: path.read_text(), [{"path": parent.wait()[0].path / "enc.pt"}], name="second")
    """)  # noqa: E501
    assert shared.value("first('a').results()") == ["a"]
    assert "enc.pt. Pass" in shared.fails("first('b')")


@pytest.mark.slow
def test_an_upgrade_counts_only_for_a_package_that_jobs_imported(shared, shared_workspace):
    def install(name, version):
        for old in shared_workspace.folder.glob(f"site-packages/{name}-*"):
            shutil.rmtree(old)
        info = f"site-packages/{name}-{version}.dist-info"
        shared_workspace.write(f"{info}/METADATA", f"Name: {name}\nVersion: {version}\n")
        shared_workspace.write(f"{info}/RECORD", f"{name}_code.py,,\n")
        shared_workspace.write(f"site-packages/{name}_code.py")

    install("used", "1.0"), install("unused", "1.0")
    shared.run("sys.path.append(os.path.abspath('site-packages'))")
    again = "launch(lambda: __import__('used_code').__name__, [{}], name='packages').results()"
    assert shared.value(again) == ["used_code"]
    install("unused", "2.0")
    assert shared.value(again) == ["used_code"]
    install("used", "2.0")
    assert "this has changed: the package used (1.0, now 2.0). " in shared.fails(again)
    shared.run("sys.path.pop();")


@pytest.mark.slow
def test_no_mean_pools_two_versions_of_one_config(shared):
    shared.run("""
        configs = grid(lr=[1], seed=range(3))
        launch(lambda lr, seed: {"acc": 0.7}, configs, name="fixed").wait()
        sweep = launch(lambda lr, seed: {"acc": 0.9}, configs, name="fixed", if_changed="keep")
        sweep.add(configs)
    """)
    rows = shared.value("sweep.wait().summary('acc').round(3)[['mean', 'n']].values.tolist()")
    assert rows == [[0.9, 3]]


PREEMPTED = """
import os, signal, time
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
print(os.getpid())
while not stop: time.sleep(0.01)
"""


@pytest.mark.posix
@pytest.mark.parametrize("line", ["exec(open('loop.py').read())", "!{sys.executable} loop.py"])
@pytest.mark.slow
def test_a_job_that_returns_after_a_signal_from_outside_is_interrupted(
    shared, shared_workspace, line
):
    shared_workspace.write("loop.py", PREEMPTED)
    shared.run(f"%%gpu_sweep seed=[1]\n{line}")
    os.kill(int(until(lambda: shared.value("sweep[0].log"))), 15)
    assert shared.value("statuses(sweep.wait())") == ["interrupted"]
    assert "SIGTERM from outside" in shared.value("sweep[0].reason")


@pytest.mark.posix
def test_a_signal_that_a_job_sends_itself_is_its_own_affair(shared):
    shared.run("""
        import signal
        def work():
            signal.signal(signal.SIGUSR1, handler := lambda *_: None)
            os.kill(os.getpid(), signal.SIGUSR1), signal.raise_signal(signal.SIGUSR1)
            return signal.getsignal(signal.SIGUSR1) is handler
    """)
    assert shared.value("launch(work, [{}]).results()") == [True]
