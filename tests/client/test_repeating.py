"""A named sweep keeps its code: it can be told from another, added to, and run again elsewhere."""
# ruff: noqa: E501

import shutil
import subprocess
import sys

import pytest
from page import words

TRAIN = """
    %%gpu_sweep lr=[1, 2] seed=[0] --name {name} --base-seed 1 --wait
    import kit, random
    {{"value": lr * step + SMOOTH + cfg["depth"] + float(table.sum()) + kit.read(),
      "drawn": random.random(), "mode": os.getenv("MODE"){more}}}
"""
KIT = (
    "import pathlib\ndef read(): return int((pathlib.Path(__file__).parent / 'n.txt').read_text())"
)


def gpujobs(workspace, *arguments, **more):
    command = [sys.executable, "-m", "jupyter_gpujobs", *map(str, arguments)]
    env = workspace.env | more.pop("env", {})
    return subprocess.run(command, env=env, capture_output=True, text=True, **more)


@pytest.fixture
def notebook(workspace):
    workspace.write("kit.py", KIT)
    workspace.write("n.txt", "100")
    kernel = workspace.kernel(SLACK_WEBHOOK="only-the-kernels")
    kernel.run("import numpy\nos.environ['MODE'] = 'fast'\nlr = 1\nstep = 10")
    kernel.run("SMOOTH, cfg, table = 0.5, {'depth': 2}, numpy.zeros(2**21)")
    return kernel


@pytest.mark.slow
def test_a_diff_shows_code_values_data_and_the_commit(notebook, workspace):
    git = ["git", "-C", workspace.folder, "-c", "user.name=a", "-c", "user.email=a@localhost"]
    notebook.run(TRAIN.format(name="a", more=""))
    assert notebook.value("repr(sweep.diff(sweep))") == "Nothing that is recorded differs."
    for command in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:12]
    workspace.write("n.txt", "2000")
    notebook.run("SMOOTH, cfg, other = '<b>', {'depth': 3}, numpy.ones(2**21)\nSMOOTH = 0.75")
    notebook.run(TRAIN.format(name="b", more=", '<i>': other[0]").replace("[1, 2]", "[1, 3]"))
    values = notebook.value("(found := attach('a').diff(sweep)).values")
    assert [each[:7] for each in values.pop("the file n.txt")] == ["3 bytes", "4 bytes"]
    assert values == {
        "SMOOTH": ("0.5", "0.75"),
        "cfg.depth": ("2", "3"),
        "other": ("(none)", "<ndarray(shape=(2097152,), dtype=float64, device=cpu)>"),
        "the config key lr": ("1, 2", "1, 3"),
        "the git commit": ("(none)", commit),
    }
    assert """+ "drawn": random.random(), "mode": os.getenv("MODE"), '<i>'""" in words(
        notebook.value("found._repr_html_()")
    )
    assert "# SMOOTH = 0.75\n" in notebook.value("sweep.source")
    # The array that both captured is stored once, though their other data differs.
    large = [p.stat().st_ino for p in workspace.store.rglob("*.data") if p.stat().st_size > 2**20]
    assert (len(large), len(set(large))) == (3, 2)
    notebook.run("table[5] = 1")
    notebook.run(TRAIN.format(name="c", more=", '<i>': other[0]").replace("[1, 2]", "[1, 3]"))
    assert notebook.value("list(attach('b').diff(sweep).values)") == ["table"]


@pytest.mark.slow
def test_it_runs_again_in_another_folder_and_takes_more_configs(notebook, workspace, tmp_path):
    notebook.run(TRAIN.format(name="a", more=""))
    first = notebook.value("sweep.results()")
    assert [(each["value"], each["mode"]) for each in first] == [(112.5, "fast"), (122.5, "fast")]
    stored = "b''.join(p.read_bytes() for p in sweep.path.rglob('[!.]*.json*'))"
    notebook.run(f"until(lambda: b'only-the-kernels' not in {stored})")
    (theirs := tmp_path / "theirs").mkdir()
    shutil.copytree(workspace.store / "a", theirs / "received")
    (theirs / "n.txt").write_text("200")
    where = {"cwd": theirs, "env": {"GPUJOBS_DIR": str(theirs / ".gpujobs")}}
    for _ in range(2):  # as when a batch job is queued again
        done = gpujobs(workspace, "run", "received", "--name", "b", "--retries", 1, **where)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "<Sweep 'b': 2 done>")
    assert "the file n.txt was 3 bytes" in done.stdout
    notebook.run(f"import pathlib; again = attach(pathlib.Path({str(theirs / '.gpujobs/b')!r}))")
    assert notebook.value("again.results()") == [e | {"value": e["value"] + 100} for e in first]
    assert notebook.value("[job.attempts for job in again]") == [1, 1]
    assert notebook.value("attach('a').add(grid(lr=[5], seed=[0]))[0].result()['value']") == 152.5

    (theirs / "n.txt").unlink()
    assert gpujobs(workspace, "run", "received", "--name", "c", **where).returncode == 1
    refused = gpujobs(workspace, "run", ".gpujobs/b", "--name", "b", **where)
    assert "the stored sweep itself" in refused.stderr
    unnamed = notebook.value("str(launch(int, [{}]).wait().path)")
    notebook.run("until(lambda: not any(list_sweeps()[-1].path.glob('payloads/*')))")
    assert "has not kept its code" in gpujobs(workspace, "run", unnamed, "--name", "d").stderr


PAIRS = {
    "arrays in configs": ("configs = [{'x': numpy.zeros(3)}]", "configs = [{'x': numpy.ones(3)}]", {"the configs"}),
    "a default": ("LR = 1", "LR = 2", {"work.lr"}),
    "a class attribute": ("C.depth = 1", "C.depth = 2", {"C.depth"}),
    "an array beside a number": ("cfg = dict(n=1, w=numpy.zeros(3))", "cfg = dict(n=2, w=numpy.ones(3))", {"cfg.n", "cfg"}),
    "a secret": ("cfg = {'api_key': 'hunter-1'}", "cfg = {'api_key': 'hunter-2'}", {"cfg"}),
}  # fmt: skip


@pytest.mark.parametrize("case", PAIRS)
def test_no_difference_is_missed_and_no_secret_shown(shared, case):
    *cells, expected = PAIRS[case]
    shared.run("import numpy\nclass C: depth = 0\nconfigs, LR, cfg, both = [{}], 0, {}, []")
    for cell in cells:
        shared.run(cell)
        shared.run(
            f"# {len(cell)} {cells.index(cell)}\ndef work(x=0, lr=LR): return C.depth, len(cfg)"
        )
        shared.run("both.append(launch(work, configs, base_seed=0).wait())")
    assert shared.value("set(both[0].diff(both[1]).values)") == expected
    assert "hunter" not in shared.value("repr(both[0].diff(both[1])) + both[0].source")


@pytest.mark.slow
def test_a_run_elsewhere_leaves_the_first_folder_and_the_users_password_alone(workspace, tmp_path):
    kernel = workspace.kernel(DB="x://alice:her-password@hers")
    kernel.run("""
        import numpy
        rows = numpy.memmap("rows", mode="w+", shape=1)
        def fill(): rows[0] += 1
        launch(fill, [{}], name="fill").wait()
        launch(lambda: os.environ["DB"] == "x://bob:his-password@his", [{}], name="db").wait();
    """)
    (theirs := tmp_path / "theirs").mkdir()
    where = {
        "cwd": theirs,
        "env": {"DB": "x://bob:his-password@his", "GPUJOBS_DIR": str(workspace.store)},
    }
    for name in ("fill", "db"):
        gpujobs(workspace, "run", workspace.store / name, "--name", f"{name}2", **where)
    assert "the stored sweep's own files" in kernel.value("attach('fill2')[0].reason")
    assert kernel.value("bytes(rows), attach('db2').results()") == (b"\x01", [True])


@pytest.mark.slow
def test_a_search_and_configs_that_share_objects_run_again(shared, shared_workspace):
    shared.run("""
        known = [bytearray(b"a"), bytearray(b"b")]
        def work(item, x): return {"loss": x, "same": any(item is each for each in known)}
        launch(work, grid(item=known, x=uniform(0, 1)), trials=2, minimize="loss", name="s").wait();
    """)
    stored, here = shared_workspace.store / "s", shared_workspace.folder
    done = gpujobs(shared_workspace, "run", stored, "--name", "t", "--trials", 3, cwd=here)
    assert done.stdout == "<Sweep 't': 3 done>\n", done.stderr
    assert shared.value("[each['same'] for each in attach('t').results()]") == [True] * 3
