"""The promises that each system keeps in a way of its own. These run on all three."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from harness import alive, until

from jupyter_gpujobs import system

SLEEPER = """
import subprocess
def orphan():
    "Starts a process whose parent ends at once, and which leaves our session."
    inner = "[sys.executable, '-S', '-c', 'import time; time.sleep(600)']"
    how = "stdout=-3, stderr=-3, start_new_session=True"
    code = f"import subprocess, sys; print(subprocess.Popen({inner}, {how}).pid)"
    return int(subprocess.check_output([sys.executable, "-S", "-c", code]))
"""


@pytest.mark.parametrize("ending", ["return", "cancel", "timeout", "keeper", "kernel"])
@pytest.mark.slow
def test_a_jobs_orphans_end_with_it(workspace, kernel, ending):
    kernel.run(SLEEPER)
    kernel.run("""
        def work():
            print(os.getpid(), orphan(), os.getppid())
            gate()
    """)
    kernel.run(f"sweep = launch(work, [{{}}], timeout={8 if ending == 'timeout' else None})")
    kernel.run("until(lambda: sweep[0].log.endswith('\\n'))")
    job, orphan, keeper = map(int, kernel.value("sweep[0].log").split()[:3])
    assert alive(orphan)
    {
        "return": lambda: workspace.write("go"),
        "cancel": lambda: kernel.run("sweep.cancel()"),
        "timeout": lambda: None,
        "keeper": psutil.Process(keeper).kill,
        "kernel": kernel.kill,
    }[ending]()
    if ending == "kernel":
        until(lambda: not workspace.processes(), timeout=30)
    else:
        status = {"return": "done", "cancel": "cancelled", "timeout": "timed_out"}.get(
            ending, "failed"
        )
        assert kernel.value("statuses(sweep.wait())") == [status]
        assert ("in gate" in kernel.value("sweep[0].log")) == (ending == "timeout")
    until(lambda: not alive(job) and not alive(orphan), timeout=5)


@pytest.mark.slow
def test_a_stop_wakes_a_sleeping_job_and_its_script(shared, shared_workspace):
    shared_workspace.write("train.py", """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("saved by the script"))
        print("up")
        time.sleep(600)
    """)  # fmt: skip
    shared.run("""
        import subprocess
        def work(script):
            try:
                if script: child = subprocess.Popen([sys.executable, "train.py"])
                else: print("up")
                time.sleep(600)
            finally:
                print("saved")
                if script: child.wait()
        sweep = launch(work, grid(script=[False, True]))
        until(lambda: all("up" in job.log for job in sweep))
        sweep.cancel()
    """)
    plain, script = shared.value("[job.log for job in sweep.wait()]")
    assert "saved" in plain and "saved by the script" in script


@pytest.mark.slow
def test_a_lease_outlasts_a_killed_supervisor(workspace):
    gpus, kernel = workspace.cards("16"), workspace.kernel()
    kernel.run("""
        import signal, simcuda
        def work():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            simcuda.alloc(10); print("up"); gate()
        first = launch(work, [{}]); until(lambda: first[0].log)
        second = launch(lambda: simcuda.alloc(10), [{}])
    """)
    psutil.Process(kernel.value("first._view.refresh().supervisor")).kill()
    assert kernel.value("statuses(second.wait()), statuses(first.wait())") == (
        ["done"],
        ["interrupted"],
    )
    assert not gpus.events("oom")


@pytest.mark.slow
def test_a_detached_sweep_survives_a_kernel_that_tidies_up(workspace, kernel):
    kernel.run("sweep = launch(lambda: print(1) or gate(), [{}], name='x', detach=True)")
    kernel.run("until(lambda: sweep[0].log)")
    kernel.manager.shutdown_kernel()  # on which ipykernel kills the descendants that it finds
    later = workspace.kernel()
    workspace.write("go")
    assert later.value("statuses(attach('x').wait())") == ["done"]


@pytest.mark.posix
@pytest.mark.parametrize("start", ["cold", pytest.param("warm", marks=pytest.mark.forking)])
@pytest.mark.slow
def test_vs_codes_signals_to_all_descendants_reach_no_sweep(workspace, start):
    kernel = workspace.kernel(GPUJOBS_WARM_SECONDS="0" if start == "cold" else "")
    kernel.run("""
        from jupyter_gpujobs.client import warmth
        def work(): print("up"); gate()
    """)
    if start == "warm":
        kernel.run("until(lambda: warmth._current() and warmth._warm[0].is_ready)")
    kernel.run("""
        sweeps = launch(work, [{}], name="tied"), launch(work, [{}], name="free", detach=True)
        until(lambda: all(each[0].log for each in sweeps))
    """)
    warm, family = kernel.warm(), psutil.Process(kernel.pid)
    assert sorted(each.pid for each in family.children(recursive=True)) == sorted(warm)
    for number in (signal.SIGINT, signal.SIGTERM):  # Interrupt, and Restart
        assert kernel.value("[statuses(each) for each in sweeps]") == [["running"]] * 2
        assert kernel.warm() == warm
        for process in (*family.children(recursive=True), family):
            process.send_signal(number)
    later = workspace.kernel()
    assert later.value("statuses(attach('tied').wait())") == ["interrupted"]
    workspace.write("go")
    assert later.value("statuses(attach('free').wait())") == ["done"]


@pytest.mark.slow
def test_any_text_and_any_name_survive(workspace):
    workspace.folder = workspace.folder / "résumé 日本"
    workspace.folder.mkdir()
    workspace.write("train.py", "print('script: ✓ é 日本')")
    kernel = workspace.kernel()
    kernel.run("""
        %%gpu_sweep word=["✓ é 日本"] --name con --wait
        print(word)
        !"{sys.executable}" train.py
        word
    """)
    assert kernel.value("sweep.results(), sweep[0].log") == (
        ["✓ é 日本"],
        "✓ é 日本\nscript: ✓ é 日本\n",
    )
    for name in ("nul.txt", "lpt1", "dot.", "dot"):
        assert kernel.value(f"launch(lambda: {name!r}, [{{}}], name={name!r}).results()") == [name]
    printed = workspace.python("-m", "jupyter_gpujobs", "log", "con", 0, PYTHONIOENCODING="ascii")
    assert printed.stdout.startswith("\\u2713 \\xe9")


def test_a_script_gets_a_long_config_and_fails_as_it_was_launched(shared, shared_workspace):
    source = (
        "import sys, jupyter_gpujobs as g\nsys.exit(len(g.current_job().config['text']) // 10**4)"
    )
    shared_workspace.write("long.py", source)
    shared.run("""
        %%gpu_sweep text=["x" * 150_000]
        text, gate()
        !"{sys.executable}" long.py
    """)
    shared_workspace.write("long.py", "pass")
    shared_workspace.write("go")
    assert "exited with code 15" in shared.value("sweep.wait()[0].reason")


def test_a_crash_is_explained(shared):
    shared.run(
        "import faulthandler\njob = launch(lambda: faulthandler._read_null(), [{}]).wait()[0]"
    )
    assert "a crash in native code" in shared.value("job.reason")
    assert "<lambda>" in shared.value("job.log")


def test_nothing_of_ours_has_a_network_socket(shared, shared_workspace):
    shared.run("sweep = launch(lambda: print(1) or gate(), [{}]); until(lambda: sweep[0].log)")
    ours = {each.pid for each in shared_workspace.processes()}
    owners = {each.pid for each in psutil.net_connections("inet")}
    assert len(ours) >= 3 and not ours & owners


@pytest.mark.spawning
def test_the_next_jobs_imports_are_hidden_behind_this_job(workspace):
    source = "import os\nopen(f'imported-{os.getpid()}', 'w').close()"
    library = workspace.write("site-packages/slow.py", source)
    kernel = workspace.kernel(
        PYTHONPATH=f"{library.parent}{os.pathsep}{workspace.env['PYTHONPATH']}"
    )
    kernel.run("def work():\n    import slow\n    gate()\n    return os.getpid()")
    kernel.run("sweep = launch(work, [{}] * 2)")
    until(lambda: len(list(workspace.folder.glob("imported-*"))) == 2)
    early = {int(path.name.partition("-")[2]) for path in workspace.folder.glob("imported-*")}
    assert kernel.value("statuses(sweep)") == ["running", "queued"]
    workspace.write("go")
    assert set(kernel.value("sweep.results()")) == early


@pytest.mark.spawning
@pytest.mark.posix
def test_without_a_driver_there_is_one_device_whatever_the_notebook_sets(workspace):
    done = workspace.script(
        """
        from jupyter_gpujobs import *
        sweep = launch(lambda: current_job().gpu_ids, [{}])
        print(sweep.results(), [each.label for each in sweep._view.state.devices.values()])
        """,
        LD_LIBRARY_PATH="",
        CUDA_VISIBLE_DEVICES="0,1",
    )
    assert done.stdout == "[[]] ['CPU']\n"


@pytest.mark.windows
def test_a_cluster_is_refused(shared):
    assert "not available on Windows" in shared.fails(
        "launch(int, [{}], cluster='tcp://127.0.0.1:1')"
    )


@pytest.mark.windows
def test_only_this_user_may_open_a_pipe(shared):
    import ctypes
    import msvcrt

    listener, library = system.Listener(), ctypes.windll.advapi32
    rules, text, dacl = ctypes.c_void_p(), ctypes.c_wchar_p(), 4
    handle = msvcrt.get_osfhandle(listener.descriptor)
    assert not library.GetSecurityInfo(handle, 6, dacl, None, None, None, None, ctypes.byref(rules))
    os.close(listener.descriptor)
    library.ConvertSecurityDescriptorToStringSecurityDescriptorW(
        rules, 1, dacl, ctypes.byref(text), None
    )
    user, other = (rule.rpartition(";")[2] for rule in text.value.split(")")[:-1])
    assert user.startswith("S-1-5-21-") and other == "SY"


@pytest.mark.windows
def test_a_virtual_environment_is_kept(workspace, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "v"],
        check=True,
    )
    code = (
        "import sys, jupyter_gpujobs as g; print(g.launch(lambda: sys.prefix, [{}]).results()[0])"
    )
    command = [tmp_path / "v/Scripts/python.exe", "-c", code]
    printed = subprocess.check_output(command, cwd=workspace.folder, env=workspace.env, text=True)
    assert printed.strip() == str(tmp_path / "v")
