"""The `gpujobs` command."""

import re
import subprocess

import pytest
from harness import until

NIGHT = """
import os, time
from jupyter_gpujobs import *

class Trap:
    "Unpickling one leaves a mark, outside a job."
    def __reduce__(self):
        return exec, ("import os; os.getenv('GPUJOBS_INSIDE_JOB') or open('unpickled', 'w')",)

def work(n, trap):
    print(f"job {n} \\x1b]0;title\\x07says hello")
    report(loss=0.25)
    secret = 41 + n
    if n == 2 and os.path.exists("slow"): time.sleep(5); progress(0.05)
    while n == 2 and not os.path.exists("go"): time.sleep(0.01)
    print("bye")
    return {"score": 1 / n, "trap": Trap()}

launch(work, grid(n=%s, trap=Trap()), name=%r, detach=%s)
"""


def gpujobs(workspace, *arguments, **options):
    return workspace.python("-m", "jupyter_gpujobs", *arguments, **options)


@pytest.mark.slow
def test_list_status_and_log_unpickle_nothing(workspace):
    assert "no sweeps" in gpujobs(workspace, "list").stdout
    workspace.script(NIGHT % ([0, 1], "night\x1b[2J", False))
    listing = gpujobs(workspace, "list").stdout
    assert "night\\x1b[2J" in listing and "1 done, 1 failed" in listing
    failed, done = gpujobs(workspace, "status", "night\x1b[2J").stdout.splitlines()[2:4]
    assert "ZeroDivisionError" in failed and "n=1" in done and "loss=0.25, score=1" in done
    assert gpujobs(workspace, "log", "night\x1b[2J", 1).stdout == "job 1 says hello\nbye\n"
    assert not (workspace.folder / "unpickled").exists()
    assert "no job 7" in gpujobs(workspace, "log", "night\x1b[2J", 7, check=False).stderr
    assert "no sweep named 'day'" in gpujobs(workspace, "status", "day", check=False).stderr


def test_log_follows_until_the_job_ends(workspace):
    workspace.script(NIGHT % ([2], "night", True))
    arguments = ("-m", "jupyter_gpujobs", "log", "night", "0", "-f")
    with workspace.start(*arguments, stdout=subprocess.PIPE, text=True) as follower:
        first = follower.stdout.readline()
        workspace.write("go")
        assert (first, follower.stdout.read()) == ("job 2 says hello\n", "bye\n")


@pytest.mark.slow
def test_cancel_and_clean(workspace):
    workspace.script(NIGHT % ([1], "ended", False))
    workspace.script(NIGHT % ([2, 3], "running", True))
    asked = gpujobs(workspace, "clean", input="n\n").stdout
    assert (
        "Keeping running" in asked and "ended  1 done" in asked and "Nothing was deleted" in asked
    )
    assert "Nothing was deleted" in gpujobs(workspace, "clean").stdout
    gpujobs(workspace, "clean", input="y\n")
    assert [path.name for path in workspace.store.glob("[!.]*")] == ["running"]
    assert "2 cancelled" in gpujobs(workspace, "cancel", "running").stdout
    until(lambda: not workspace.processes())


@pytest.mark.slow
def test_debug_stops_where_the_job_failed(workspace):
    workspace.script(NIGHT % ([0], "night", False))
    (workspace.folder / "script.py").unlink()
    before = gpujobs(workspace, "status", "night").stdout
    typed = "p secret + 1\n!import os; print(os.environ['MASTER_PORT'].isdigit())\n"
    typed += "!import jupyter_gpujobs as g; (g.current_job().path / 'scribble').touch()\nq\n"
    session = gpujobs(workspace, "debug", "night", 0, input=typed, check=False)
    assert "(Pdb) True" in session.stdout and session.returncode == 1
    assert "Error" not in session.stdout.partition("(Pdb)")[2] and not [
        *workspace.store.rglob("scribble")
    ]
    assert '-> return {"score": 1 / n' in session.stdout and "(Pdb) 42" in session.stdout
    assert gpujobs(workspace, "status", "night").stdout == before


@pytest.mark.heavy
def test_status_ranks_groups_failures_and_tells_the_time_left(workspace):
    workspace.write("slow")
    workspace.script(NIGHT % ([0, 0, 4, 1, 2], "night", True))
    until(lambda: "running 5%" in gpujobs(workspace, "status", "night").stdout)
    first, _, *lines = gpujobs(workspace, "status", "night").stdout.splitlines()
    assert re.fullmatch(r"night: 2 done, 2 failed, 1 running, about .*\ds left", first)
    assert any(line.startswith("Highest score so far: 1, job 3, n=1") for line in lines)
    assert "2 jobs, first job 0: ZeroDivisionError: division by zero" in lines
    ranked = gpujobs(workspace, "status", "night", "--min", "score").stdout.splitlines()
    assert [row.split()[0] for row in ranked[2:4]] == ["2", "3"]
    assert any(line.startswith("Lowest score so far: 0.25, job 2") for line in ranked)
    misspelt = gpujobs(workspace, "status", "night", "--max", "scor", check=False)
    assert "Did you mean score?" in misspelt.stderr
    workspace.write("go")
