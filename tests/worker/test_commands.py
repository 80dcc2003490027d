"""`!python train.py` and `%run train.py` are real jobs."""

import json
import random

import pytest
from harness import until

SCRIPT = """
import argparse, random, sys
from jupyter_gpujobs import current_job, progress, report
import helper

parser = argparse.ArgumentParser()
parser.add_argument("--how")
how = parser.parse_args().how
report(drawn=random.random(), value=helper.VALUE, items=sum(current_job().config["items"]))
progress(1, 4)
if how == "raise": raise ValueError("boom")
if how == "memory": raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
sys.exit(int(how))
"""
RUNNERS = ["!{sys.executable}", "%run", "!PYTHONPATH=. {sys.executable}"]


@pytest.fixture
def scripts(shared_workspace):
    shared_workspace.write("src/train.py", SCRIPT)
    shared_workspace.write("src/helper.py", "VALUE = 1")
    return shared_workspace


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.heavy
def test_the_closing_command_decides(shared, scripts, runner):
    shared.run(f"""
        %%gpu_sweep how=[0, 3, "raise", "memory"] seed=7 items=[[1, 2]] --retries 1
        if how is not None:
            {runner} src/train.py --how {{how}}
    """)
    assert shared.value("statuses(sweep.wait())") == ["done", "failed", "failed", "failed"]
    reasons = shared.value("[job.reason for job in sweep]")
    assert "exited with code 3" in reasons[1] and "ValueError: boom" in reasons[2]
    assert "CUDA out of memory" in reasons[3] and "--gpu-memory or --skip-busy" in reasons[3]
    assert shared.value("[job.attempts for job in sweep]") == [1, 2, 2, 1]
    assert shared.value("sweep[0].metrics") == {
        "drawn": random.Random(7).random(),
        "value": 1,
        "items": 3,
    }
    assert shared.value("sweep[1].progress, sweep.notices") == (0.25, [])
    assert 'raise ValueError("boom")' in shared.fails("sweep[2].result()")


@pytest.mark.parametrize("runner", RUNNERS[:2])
def test_an_earlier_failure_is_a_notice(shared, scripts, runner):
    shared.run(f"%%gpu_sweep items=[[]]\n{runner} src/train.py --how raise\nprint('went on')")
    assert shared.value("statuses(sweep.wait())") == ["done"]
    assert "src/train.py --how raise` failed in a job" in shared.value("sweep.notices[-1]")
    assert "ValueError: boom" in shared.value("sweep[0].log")


@pytest.mark.parametrize(
    "line", [*(f"{each} src/train.py" for each in RUNNERS), "!cd src && {sys.executable} -m train"]
)
def test_a_script_and_its_imports_are_frozen_and_fingerprinted(shared, scripts, line):
    cell = f"%%gpu_sweep items=[[]] --name frozen\ngate()\n{line} --how 0"
    shared.run(cell)
    scripts.write("src/train.py", "raise SystemExit('edited')")
    scripts.write("src/helper.py", "VALUE = 22")
    scripts.write("go")
    assert shared.value("statuses(sweep.wait()), sweep[0].metrics['value']") == (["done"], 1)
    scripts.write("src/train.py", SCRIPT)
    error = shared.fails(cell)
    assert "module helper" in error and "--if-changed rerun" in error and "if_changed" not in error


@pytest.mark.parametrize(
    ("line", "edited"),
    [
        ("!{sys.executable} {name}", "part.py"),
        ("%run {name}", "other.py"),
        ("__import__('importlib').machinery.SourceFileLoader('c', name).load_module()", "other.py"),
        ("exec(open(name).read())", "other.py"),
        ("exec(open('other.py').read())", "other.py"),
        (
            "import twice; exec(compile(open(twice.__file__).read(), 'twice.py', 'exec'))",
            "twice.py",
        ),
        ("script = name[:-2] + 'sh'\n        !sh {script}", "other.sh"),
    ],
)
@pytest.mark.slow
def test_code_with_a_computed_name_is_compared(shared, shared_workspace, line, edited):
    shared_workspace.write("other.py", "import sys; sys.path.insert(0, '.'); import part")
    shared_workspace.write("part.py", "print(1)")
    shared_workspace.write("other.sh", "echo 1")
    shared_workspace.write("twice.py", "if __name__ == '__main__': print(1)")
    cell = f"""
        %%gpu_sweep n=[0, 1] --name computed
        name = "yp.rehto"[::-1]
        if n:
            gate()
        {line}
    """
    shared.run(cell)
    until(lambda: shared.value("statuses(sweep)")[0] == "done")
    shared_workspace.write(edited, "print(22)")
    shared_workspace.write("go")
    assert shared.value("statuses(sweep.wait()), sweep[0].log") == (["done", "failed"], "1\n")
    assert f"{edited} has changed since" in shared.value("sweep[1].log + sweep[1].reason")
    assert f"the file {edited}" in shared.fails(cell)


@pytest.mark.posix
def test_a_script_that_its_command_writes_is_no_input(shared, shared_workspace):
    shared_workspace.write("made0.sh", "echo old")
    cell = """
        %%gpu_sweep n=[0, 1] --name made
        script = "made" + str(n) + "." + "sh"[:n + 2]
        !echo echo {n} > {script} && sh {script}
    """
    for _ in range(2):
        shared.run(cell)
        assert shared.value("[(job.log, job.attempts) for job in sweep.wait()]") == [
            ("0\n", 1),
            ("1\n", 1),
        ]


@pytest.mark.slow
def test_code_that_is_edited_twice_is_not_mixed(shared, shared_workspace):
    shared_workspace.write("late.py", "print(0)")
    shared.run("""
        def work(n):
            gate(f"go{n}")
            if n:
                exec(open("late.py").read())
            open("late.py").close()
        sweep = launch(work, grid(n=[0, 1, 2]), gpu_ids=[0])
    """)
    shared_workspace.write("late.py", "print(1)")
    shared_workspace.write("go0")
    shared_workspace.write("go1")
    assert shared.value("sweep[1].result(), sweep[1].log") == (None, "1\n")
    shared_workspace.write("late.py", "print(22)")
    shared_workspace.write("go2")
    assert shared.value("statuses(sweep.wait())") == ["done", "done", "failed"]


@pytest.mark.slow
def test_a_shell_does_not_hide_a_failure(shared, shared_workspace):
    shared_workspace.write("bad.py", "raise RuntimeError('boom')")
    shared.run("""
        %%gpu_sweep n=range(5)
        if n == 0:
            !{sys.executable} bad.py 2>&1 | cat
        elif n == 1:
            !yes | head -1
        elif n == 2:
            !{sys.executable} bad.py; echo finished
        elif n == 3:
            !echo {n} {undefined}
        else:
            !echo late &
    """)
    assert shared.value("statuses(sweep.wait())") == ["failed", "done", "done", "failed", "failed"]
    assert "Remove the &" in shared.value("sweep[4].reason")
    assert "would not get the swept n" in shared.value("sweep[3].reason")
    assert "bad.py raised RuntimeError in a job, but" in shared.value("sweep.notices[0]")


def test_a_script_that_the_job_writes_is_not_frozen(shared, shared_workspace):
    for name in ("by_open.py", "by_shell.py"):
        shared_workspace.write(name, "print('old')")
    shared.run("""
        %%gpu_sweep n=[5]
        with open("by_open.py", "w") as file: file.write(f"print({n})")
        !echo "print({n})" > by_shell.py
        !{sys.executable} by_open.py; {sys.executable} by_shell.py
    """)
    assert shared.value("sweep.wait()[0].log, sweep.notices") == ("5\n5\n", [])


ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
AWKWARD = ["cost $5", "x > OUT", 'it\'s "so"', "a;b & c|d", "%PATH% ^ `id` *", "back\\", " é "]


@pytest.mark.parametrize("runner", RUNNERS[:2])
@pytest.mark.slow
def test_a_swept_value_is_one_argument_inside_quotes_or_not(shared, shared_workspace, runner):
    shared_workspace.write("echo.py", ECHO)
    shared.run(f"""
        %%gpu_sweep p={AWKWARD!r}
        inside = f"--in={{p}} last"
        {runner} echo.py {{p}} "<{{p}}>" --x=$p {{inside}} {{current_job().path / "a b"}}
    """)
    printed = shared.value("[(job.log, str(job.path / 'a b')) for job in sweep.wait()]")
    for text, (log, path) in zip(AWKWARD, printed, strict=True):
        assert json.loads(log) == [text, f"<{text}>", f"--x={text}", f"--in={text}", "last", path]
    assert not (shared_workspace.folder / "OUT").exists()


@pytest.mark.posix
def test_a_lookup_by_a_swept_key_is_pasted_and_a_substitution_has_its_own_quotes(shared):
    shared.run("""
        %%gpu_sweep data=["my data/set 1"]
        RUN = {"my data/set 1": "printf [%s]"}
        !{RUN[data]} "$(basename {data})" "out/$(basename "{data}")"
    """)
    assert shared.value("sweep.wait()[0].log") == "[set 1][out/set 1]"


@pytest.mark.slow
def test_flags_and_lists_give_several_arguments(shared, shared_workspace):
    shared_workspace.write("echo.py", ECHO)
    shared.run("""
        %%gpu_sweep v=["", "--amp --bs 8", "--to 'a b' > $x", [1, "two words"]]
        import shlex
        program = f"{sys.executable} echo.py"
        !{program} {v} "{v}" {shlex.quote("kept")}
    """)
    assert [json.loads(log) for log in shared.value("[job.log for job in sweep.wait()]")] == [
        ["", "kept"],
        ["--amp", "--bs", "8", "--amp --bs 8", "kept"],
        ["--to", "a b", ">", "$x", "--to 'a b' > $x", "kept"],
        ["1", "two words", "[1, 'two words']", "kept"],
    ]


def test_run_leaves_its_variables_and_with_i_sees_the_notebooks(shared, shared_workspace):
    shared_workspace.write("inline.py", "total = lr + base")
    shared.run("base = 10")
    shared.run("%%gpu_sweep lr=[1, 2]\n%run -i inline\ntotal")
    assert shared.value("sweep.results(), sweep.notices") == ([11, 12], [])


@pytest.mark.slow
def test_any_python_below_a_job_belongs_to_it(shared, shared_workspace):
    shared_workspace.write("own/sitecustomize.py", "print('own hook')")
    shared.run("""
        import subprocess
        def work():
            code = "from jupyter_gpujobs import *; import random; report(x=random.random())"
            for flags in ([], [], ["-I"]):
                subprocess.run([sys.executable, *flags, "-c", code], check=True)
        sweep = launch(work, [{}], env={"PYTHONPATH": os.path.abspath("own")}).wait()
    """)
    assert shared.value("sweep.history().step.tolist(), sweep.history().x.nunique()") == (
        [0, 1, 2],
        3,
    )
    assert shared.value("sweep[0].log") == "own hook\n" * 2


@pytest.mark.slow
def test_exiting_with_0_is_success(shared):
    shared.run("%%gpu_sweep n=[0, 2]\nsys.exit(n)")
    assert shared.value("statuses(sweep.wait()), sweep.notices") == (["done", "failed"], [])
    shared.run("%%gpu_sweep n=[0]\nsys.exit(n)\n'never'")
    assert shared.value("sweep.results()") == [None]
    assert "before the end of its code" in shared.value("sweep.notices[0]")


@pytest.mark.heavy
def test_papermill_reports_through_its_kernel(shared):
    shared.run("""
        import nbformat.v4 as v4
        cells = [v4.new_code_cell("lr = 0", metadata={"tags": ["parameters"]}),
                 v4.new_code_cell("from jupyter_gpujobs import report; report(loss=1 / lr)")]
        kernel = {"name": "python3", "language": "python", "display_name": "Python"}
        open("inner.ipynb", "w").write(v4.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})))
    """)  # noqa: E501
    shared.run("""
        %%gpu_sweep lr=[2, 0] --gpu-ids 0
        !{sys.executable} -m papermill inner.ipynb {current_job().path}/out.ipynb -p lr {lr}
    """)
    assert shared.value("statuses(sweep.wait()), sweep[0].metrics") == (
        ["done", "failed"],
        {"loss": 0.5},
    )
    assert "ZeroDivisionError" in shared.value("sweep[1].reason")


@pytest.mark.posix
@pytest.mark.slow
def test_a_signal_that_a_script_sends_to_its_own_child_interrupts_no_job(shared, shared_workspace):
    shared_workspace.write("child.py", """
        import signal, sys, time
        signal.signal(signal.SIGINT, lambda *_: sys.exit())
        print(flush=True)
        while True: time.sleep(0.01)
    """)  # fmt: skip
    shared_workspace.write("parent.py", """
        import os, signal, subprocess, sys
        child = subprocess.Popen([sys.executable, "child.py"], stdout=-1, start_new_session=True)
        child.stdout.readline()
        os.killpg(child.pid, signal.SIGINT)
        child.wait()
    """)  # fmt: skip
    shared.run("%%gpu_sweep n=[1]\n!python parent.py {n}")
    assert shared.value("statuses(sweep.wait())") == ["done"]


def answer(kernel, code, *answers):
    """Run a cell, and type these at its prompts."""
    request = kernel.start(code)
    for text in answers:
        assert kernel.client.get_stdin_msg(timeout=90)["content"]["prompt"] == "(Pdb) "
        kernel.client.input(text)
    return kernel.finish(request)


@pytest.mark.slow
def test_debug_opens_the_debugger_in_the_notebook_on_a_copy(shared, shared_workspace):
    shared.run("""
        def train(n):
            assert os.getpid()
            with open(current_job().path / "runs", "a") as file: file.write("x")
            runs = (current_job().path / "runs").read_text()
            return 1 / n
        job = launch(train, grid(n=[0])).wait()[0]
    """)
    printed = answer(shared, "job.debug()", f"p runs, n, os.getpid() != {shared.pid}", "c").stream(
        "stdout"
    )
    assert "ZeroDivisionError" in printed and "('xx', 0, True)" in printed
    assert shared.value("(job.path / 'runs').read_text(), job.attempts") == ("x", 1)
    request = shared.start("job.debug()")
    shared.client.get_stdin_msg(timeout=90)
    shared.interrupt()
    assert shared.finish(request).error.startswith("KeyboardInterrupt")
    assert "ZeroDivisionError" in shared.run("job.debug()", interactive=False).stream("stdout")
    assert not shared_workspace.processes() and not list(shared_workspace.store.glob("*/debug-*"))


@pytest.mark.slow
def test_debug_stops_inside_a_script_and_ends_with_the_kernel(kernel, workspace):
    workspace.write("bad.py", "secret = 41\n1 / 0")
    kernel.run("%%gpu_sweep seed=[1]\n!{sys.executable} bad.py")
    assert "42" in answer(kernel, "sweep.wait()[0].debug()", "p secret + 1", "q").stream("stdout")
    kernel.start("sweep[0].debug()")
    kernel.client.get_stdin_msg(timeout=90)
    kernel.kill()
    until(lambda: not workspace.processes())
