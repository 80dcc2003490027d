"""Names, resuming, detaching, and what the store keeps."""

import json
import stat
from pathlib import Path

import pytest
from harness import until

WORK = """
def work(n):
    print("ran")
    (current_job().path / "checkpoint").write_text(VERSION)
    assert n not in broken
    return n, VERSION
"""


def test_jobs_are_matched_by_config_and_occurrence(shared):
    shared.run("""
        def work(a, b): return a, current_job().seed, time.time()
        first = launch(work, [dict(a=1, b=(2,)), dict(a=1, b=(2,)), dict(a=3, b={})], name="x")
        old = first.results()
        again = launch(work, [dict(a=9, b=0), dict(b={}, a=3), *[dict(b=(2,), a=1)] * 3], name="x")
        new = again.results()
    """)
    old, new = shared.value("old, new")
    assert new[1:4] == [old[2], old[0], old[1]] and new[4] not in old and new[0][0] == 9
    assert len({seed for _, seed, _ in new}) == 5
    assert shared.value("first.results() == old, again[1].path == first[2].path") == (True, True)
    assert shared.value("[job.index for job in [*again, *first]]") == [0, 1, 2, 3, 4, 0, 1, 2]


def test_a_launch_without_a_name_runs_afresh_and_can_be_resumed(shared):
    shared.run("def now(): return time.time()\na, b = launch(now, [{}]), launch(now, [{}])")
    assert shared.value("a.results() != b.results()")
    assert shared.value("launch(now, [{}], name=a.name).results() == a.results()")


@pytest.mark.slow
def test_changed_code_raises_or_keeps_or_reruns(shared):
    shared.run(
        WORK + "VERSION, broken = 'one', {1}\nold = launch(work, grid(n=[0, 1]), name='x').wait()"
    )
    shared.run("VERSION, broken = 'two', set()")
    error = shared.fails("launch(work, grid(n=[0, 1]), name='x')")
    assert "VERSION, broken" in error and 'if_changed="keep"' in error
    kept = shared.value("launch(work, grid(n=[0, 1]), name='x', if_changed='keep').results()")
    assert kept == [(0, "one"), (1, "two")]
    shared.run(
        "VERSION = 'three'\nnew = launch(work, grid(n=[0, 1]), name='x', if_changed='rerun')"
    )
    assert shared.value("new.results()") == [(0, "three"), (1, "three")]
    assert shared.value("old.results(), attach(old.name).results()") == (kept, kept)
    assert shared.value("old.name, (old[0].path / 'checkpoint').read_text()")[1] == "one"
    assert shared.value("len(list_sweeps())") == 2


def test_an_old_handle_cannot_add_to_newer_code(shared):
    shared.run("old = launch(lambda n: 1, grid(n=[0]), name='x').wait()")
    shared.run("launch(lambda n: 2, grid(n=[0]), name='x', if_changed='keep').wait()")
    assert "launched with other code" in shared.fails("old.add(grid(n=[1]))")


def test_launching_right_after_a_cancel_runs_everything(shared):
    shared.run("""
        def work(n):
            if current_job().attempt == 1 and n == 0:
                try: print("up"); gate()
                finally: time.sleep(0.5)  # saving a checkpoint
            return n
        sweep = launch(work, grid(n=range(2)), name="x", gpu_ids=0); until(lambda: sweep[0].log)
        sweep.cancel()
        sweep = launch(work, grid(n=range(2)), name="x")
    """)
    assert shared.value("sweep.results()") == [0, 1]


@pytest.mark.slow
def test_a_retry_from_another_session_uses_that_sessions_cards(workspace):
    workspace.cards("16,16")
    start = "import jupyter_gpujobs as g, simcuda\n"
    work = "lambda: simcuda.visible() * (1 // (g.current_job().attempt - 1))"
    workspace.script(f"{start}g.launch({work}, [{{}}], name='x')", CUDA_VISIBLE_DEVICES="0")
    retry = start + "print(g.attach('x').retry_failed().results())"
    assert "none here" in workspace.script(retry, check=False, CUDA_VISIBLE_DEVICES="").stderr
    assert workspace.script(retry, CUDA_VISIBLE_DEVICES="1").stdout == "[[1]]\n"


def test_a_config_stays_as_it_was_launched(shared):
    shared.run("""
        import numpy
        layers = [64]
        sweep = launch(lambda layers, seed: layers, [dict(layers=layers, seed=numpy.uint32(5))])
        layers.append(128)
    """)
    assert shared.value("sweep[0].config, sweep[0].seed") == ({"layers": [64], "seed": 5}, 5)


@pytest.mark.heavy
def test_a_launch_joins_a_running_sweep(workspace):
    first, second = workspace.kernel(), workspace.kernel()
    for kernel in (first, second):
        kernel.run("def work(n): gate(); return n, current_job().attempt")
    first.run("launch(work, grid(n=[0, 1]), name='x')")
    second.run("sweep = launch(work, grid(n=[2, 1]), name='x')")
    assert "still running" in second.fails(
        "launch(lambda n: 0, grid(n=[0]), name='x', if_changed='keep')"
    )
    first.kill()  # the second notebook now keeps it going
    workspace.write("go")
    assert second.value("sweep.results()") == [(2, 1), (1, 1)]
    assert second.value("attach('x').results()") == [(0, 1), (1, 1), (2, 1)]


@pytest.mark.parametrize(
    "launching",
    ["launch(work, configs, name='x', detach=True)", "launch(work, configs, name='x').detach()"],
)
@pytest.mark.slow
def test_a_detached_sweep_outlives_its_kernel(workspace, kernel, launching):
    kernel.run("def work(n): gate(); return n\nconfigs = grid(n=range(3))\n" + launching)
    kernel.kill()
    later = workspace.kernel()  # by now an undetached sweep would have stopped
    assert later.value("[(each.name, each.done) for each in list_sweeps()]") == [("x", False)]
    workspace.write("go")
    assert later.value("attach('x').results()") == [0, 1, 2]


@pytest.mark.parametrize("name", ["../../escape", "/etc/x", "a b/ü\n\x00", ".", "X", "n" * 500])
def test_a_name_is_text_and_never_a_path(shared, shared_workspace, name):
    shared.run(f"sweep = launch(int, [{{}}], name={name!r}); launch(float, [{{}}], name='x')")
    assert Path(shared.value("str(sweep.path)")).parent == shared_workspace.store
    assert shared.value(f"attach({name!r}).name, attach({name!r}).results()") == (name, [0])


def test_a_folder_that_is_not_a_sweep_is_left_alone(workspace):
    precious = workspace.write("data/labels.csv", "1,2")
    code = "import jupyter_gpujobs as g; g.launch(int, [{}], name='data')"
    assert "is not a sweep" in workspace.script(code, check=False, GPUJOBS_DIR=".").stderr
    assert list(precious.parent.iterdir()) == [precious]


def test_delete_stops_the_sweep_and_removes_it(shared, shared_workspace):
    shared.run("sweep = launch(gate, [{}], name='night'); sweep.delete()")
    assert not (shared_workspace.store / "night").exists()
    assert "no sweep named 'night'" in shared.fails("attach('night')")


def test_attach_gives_each_config_value_or_says_that_it_is_not_stored(shared):
    shared.run("""
        import dataclasses, numpy
        @dataclasses.dataclass
        class Options:
            layers: list
        defaults = Options([64, 64])
        config = dict(text="word " * 300, many=list(range(600)), options=Options([1]), kind=Options,
                      layers=defaults.layers, whole=defaults)
        launch(lambda **_: defaults, [config | {"data": numpy.ones(10**5)}], name="x").results()
        stored = attach("x")[0].config
    """)
    assert shared.value("repr(stored.pop('data'))").startswith("<not stored: ndarray(shape=")
    assert shared.value("stored == config")


def test_a_deleted_sweeps_handle_does_not_read_its_successor(shared):
    shared.run("""
        def work(n): print(n); return n
        old = launch(work, grid(n=1), name="x").wait()
        old.delete()
        launch(work, grid(n=5), name="x").wait()
    """)
    assert "its sweep has been deleted" in shared.fails("old.results()")
    assert shared.value("old[0].log") == ""


@pytest.mark.slow
def test_detaching_an_ended_sweep_covers_the_jobs_added_later(workspace, kernel):
    kernel.run("""
        sweep = launch(lambda n: n and gate(), grid(n=0), name="x").wait()
        sweep.detach()
        sweep.add(grid(n=1))
    """)
    kernel.close()
    later = workspace.kernel()
    later.run("canary = launch(gate, [{}], name='undetached')")
    later.close()
    last = workspace.kernel()
    last.run("attach('undetached').wait(); open('go', 'w').close()")  # by now x would have stopped
    assert last.value("statuses(attach('x').wait())") == ["done"] * 2


def test_attach_gives_configs_and_the_table(shared):
    shared.run("""
        import numpy, pathlib
        def work(shape, path, data): report(loss=0.5); return {"score": 2}
        config = dict(shape=(1, 2), path=pathlib.Path("a"), data=numpy.ones(10**6))
        launch(work, [config], name="x").wait()
        stored = attach("x")
    """)
    assert shared.value("stored[0].config['shape'], stored[0].config['path'].name") == ((1, 2), "a")
    data, *numbers = shared.value(
        "stored.to_dataframe()[['data', 'loss', 'score']].values.tolist()[0]"
    )
    assert data.startswith("ndarray(shape=(1000000,)") and numbers == [0.5, 2]


def stored_megabytes(workspace):
    until(lambda: not workspace.processes())
    files = {path.stat().st_ino: path.stat().st_size for path in workspace.store.rglob("*")}
    # The tests' own modules are on the path, so one frozen copy grows with them.
    frozen = max((path.stat().st_size for path in workspace.store.rglob("modules")), default=0)
    return (sum(files.values()) - frozen) // 10**6


@pytest.mark.heavy
def test_rerunning_a_cell_does_not_fill_the_disk(shared, shared_workspace):
    shared.run("import numpy\ndata = numpy.random.rand(3_000_000)")
    shared.run("sweep = launch(lambda n: data[n] * 0 + n, grid(n=[1])).wait()")
    assert stored_megabytes(shared_workspace) == 0
    assert shared.value("float(sweep.add(grid(n=[2]))[0].result())") == 2
    for divisor in range(3):  # a failed sweep keeps its payload, for a retry
        shared.run(f"launch(lambda: len(data) / 0 + {divisor}, [{{}}]).wait()")
    assert stored_megabytes(shared_workspace) == 24
    shared.run("data[0] = 5")
    assert "has changed: data" in shared.fails("sweep.add(grid(n=[3]))")
    assert "no longer stored" in shared.fails("attach(sweep.name).add(grid(n=[3]))")


@pytest.mark.posix
def test_other_users_can_neither_read_nor_control_a_sweep(shared, shared_workspace):
    shared.run(
        "sweep = launch(lambda: print(1) or gate(), [{}], name='x'); until(lambda: sweep[0].log)"
    )
    folder = shared_workspace.store / "x"
    records = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
    socket = Path(next(record["socket"] for record in records if record["event"] == "owner"))
    for private in (folder, folder.parent, socket.parent):
        assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert (folder.parent / ".gitignore").read_text() == "*\n"


def test_a_sweep_on_another_host_is_read_only(shared, shared_workspace):
    shared.run(
        "sweep = launch(lambda: print(1) or gate(), [{}], name='x'); until(lambda: sweep[0].log)"
    )
    elsewhere = {"event": "owner", "host": "another-node", "socket": "/nowhere"}
    with open(shared_workspace.store / "x/journal.jsonl", "a") as journal:
        journal.write(json.dumps(elsewhere) + "\n")
    assert shared.value("statuses(attach('x'))") == ["running"]
    assert "running on another-node" in shared.fails("attach('x').cancel()")
    shared.run("open('go', 'w').close(); sweep.wait()")
