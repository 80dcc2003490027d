"""Outside a notebook: plain scripts, and MultiJobHandler."""

import pytest
from harness import until


def test_a_script_needs_no_main_guard_and_waits_at_its_end(workspace):
    done = workspace.script("""
        from pathlib import Path
        from jupyter_gpujobs import grid, launch
        print("the script runs")
        launch(lambda n: Path(f"out{n}").write_text(Path(__file__).name), grid(n=range(3)))
    """)
    assert done.stdout == "the script runs\n"
    assert [path.read_text() for path in workspace.folder.glob("out?")] == ["script.py"] * 3


@pytest.mark.heavy
def test_a_script_run_by_ipython_waits_too(workspace):
    workspace.write("script.py", """
        import time, jupyter_gpujobs as g
        print(g.launch_widget(time.time, [{}]))
        g.launch(lambda: time.sleep(2) or open("out", "w").close(), [{}])
    """)  # fmt: skip
    assert "1 done" in workspace.python("-m", "IPython", "script.py").stdout
    assert (workspace.folder / "out").exists()


@pytest.mark.slow
def test_a_script_that_crashes_does_not_wait(workspace):
    code = "import time, jupyter_gpujobs as g\ng.launch(lambda: time.sleep(900), [{}])\n1 / 0"
    assert "ZeroDivisionError" in workspace.script(code, check=False).stderr
    until(lambda: not workspace.processes())


def test_launch_widget_in_a_script_waits_with_text_progress(workspace):
    done = workspace.script("""
        from jupyter_gpujobs import grid, launch_widget
        def square(n): return n * n
        print(launch_widget(square, grid(n=range(3))))
    """)
    assert done.stdout == "<Sweep of square: 3 done>\n"
    assert "square: 100%" in done.stderr and "3/3" in done.stderr


def test_local_files_named_like_the_standard_library_do_no_harm(workspace):
    workspace.write(
        "app/main.py", "import jupyter_gpujobs as g\nprint(g.launch(int, [{}]).results())"
    )
    workspace.write("json.py", "raise SystemExit")
    assert workspace.python("app/main.py").stdout == "[0]\n"


@pytest.mark.heavy
def test_multi_job_handler_is_a_drop_in(workspace):
    gpus = workspace.cards(",".join(["16"] * 8))
    done = workspace.script(
        """
        import functools, os, threading, time, simcuda
        from jupyter_gpujobs import MultiJobHandler

        def work(n):
            simcuda.alloc(1)
            while not os.path.exists("go"): time.sleep(0.01)
            simcuda.free(1)
            if n == 1: raise ValueError("job one")
            print("hello from", n)
            return threading.Lock()

        def watch():
            while [len(jobs) for jobs in handler.proc_list_per_gpu.values()] != [2, 2]: time.sleep(0.01)
            while len([e for e in simcuda.events() if e["event"] == "alloc"]) < 4: time.sleep(0.01)
            open("go", "w").close()

        simcuda.init()  # the original cannot fork after this
        handler = MultiJobHandler([1, 2, 1], 2)
        assert (handler.gpu_ids, handler.job_per_gpu) == ([1, 2], 2)
        assert handler.cuda_visible_devices == {1: "3", 2: "5"}
        threading.Thread(target=watch, daemon=True).start()
        assert handler.launch(work, [{"n": n} for n in range(6)]) is None
        assert handler.proc_list_per_gpu == {1: [], 2: []}
        assert [job.gpu_ids for job in handler.sweep[:4]] == [[1], [2], [1], [2]]
        assert [job.status for job in handler.sweep].count("done") == 5
        assert MultiJobHandler(gpu_ids=3, job_per_gpu=1).cuda_visible_devices == {3: "7"}
        handler.run(2, lambda word: print(word, os.environ["CUDA_VISIBLE_DEVICES"]), {"word": "here"})
        supplied = functools.wraps(work)(lambda **kwargs: None)  # as a decorator that passes `n`
        handler.launch(supplied, [{}])
        """,
        CUDA_VISIBLE_DEVICES="1,3,5,7",
    )
    assert gpus.most_at_once() == {3: 2, 5: 2}
    assert done.stdout.count("hello from") == 5 and done.stdout.endswith("here 5\n")
    assert 'raise ValueError("job one")' in done.stdout and "Job 1 (n=1)" in done.stderr


@pytest.mark.posix
def test_a_python_built_without_the_names_of_the_lock_commands(workspace):
    workspace.cards("16")
    site = workspace.write(
        "../site/sitecustomize.py",
        """
        import fcntl
        for name in ("F_OFD_GETLK", "F_OFD_SETLK", "F_OFD_SETLKW"):
            vars(fcntl).pop(name, None)
        """,
    )
    script = """
        import fcntl
        from jupyter_gpujobs import launch
        print(launch(lambda: hasattr(fcntl, "F_OFD_GETLK"), [{}]).results())
    """
    assert workspace.script(script, PYTHONPATH=str(site.parent)).stdout == "[False]\n"
