"""Importing a job's libraries ahead of it saves time, and changes nothing else."""

import psutil
import pytest
from harness import alive, until

from jupyter_gpujobs.system import CAN_FORK, usable_cores

LIBRARIES = {
    "plain/__init__.py": "import os\nPID, FLAG = os.getpid(), 'off'",
    "plain/lazy.py": "import plain\nplain.FLAG = 'on'",
    "configured/__init__.py": "",
    "configured/late.py": "import os\nMODE = os.environ.get('MODE')",
    "drawing/__init__.py": "",
    "drawing/late.py": "import random\nrandom.random()",
    "eager.py": "import simcuda\nsimcuda.alloc(1)",
    "patched.py": "import os\nMODE = os.environ.get('PATCHED')",
    "patching.py": "import os, eager\nos.environ['PATCHED'] = 'yes'",
    "follower.py": "import tuned\nLEVEL = tuned.LEVEL",
    "tuned.py": "LEVEL = 1",
    "threaded.py": """
        import concurrent.futures
        pool = concurrent.futures.ThreadPoolExecutor(1)
        pool.submit(int).result()
    """,
    "placed.py": "import os\nFOLDER = os.path.basename(os.getcwd())",
    "reading.py": "FILE = open(__file__)",
    "noisy.py": "import warnings\nprint('a banner')\nwarnings.warn('an old driver')",
    "broken.py": "raise RuntimeError('cannot load')",
    "crashing.py": "import faulthandler\nfaulthandler._read_null()",
    "tidy.py": """
        import atexit, os, shutil, tempfile
        FOLDER = tempfile.mkdtemp(dir=".")
        atexit.register(shutil.rmtree, FOLDER)
    """,
}


@pytest.fixture(scope="module")
def site_packages(shared_workspace):
    for name, text in LIBRARIES.items():
        shared_workspace.write(f"../site-packages/{name}", text)
    return str(shared_workspace.root / "site-packages")


@pytest.fixture
def notebook(shared, set_up, site_packages):
    shared.run(f"sys.path[:] = dict.fromkeys([*sys.path, {site_packages!r}])")
    return set_up(shared)


@pytest.mark.slow
def test_a_library_is_imported_once_and_no_jobs_imports_reach_another(notebook, preload):
    notebook.run("""
        import plain
        def work(load):
            mine = plain.PID == os.getpid()
            if load:
                from plain import lazy
            return mine, plain.FLAG
    """)
    for _ in range(2):
        results = notebook.value("launch(work, grid(load=[False, True, False])).results()")
        assert results == [(not (preload and CAN_FORK), flag) for flag in ("off", "on", "off")]


@pytest.mark.slow
def test_a_library_that_only_a_local_package_imports(kernel, workspace, site_packages):
    workspace.write("project/__init__.py", "from .models import net")
    workspace.write("project/models/__init__.py", "")
    workspace.write("project/models/net.py", "import os, plain, tuned\ntuned.LEVEL = 5")
    workspace.write(
        "project/training.py",
        """
        import os, follower, plain
        def work(): return plain.PID != os.getpid(), follower.LEVEL
        """,
    )
    kernel.run(f"import sys; sys.path.append({site_packages!r})")
    kernel.run("from jupyter_gpujobs import launch\nfrom project.training import work")
    assert kernel.value("launch(work, [{}] * 2).results()") == [(CAN_FORK, 5)] * 2


@pytest.mark.slow
def test_such_a_library_is_imported_in_the_folder_that_it_was(kernel, workspace, site_packages):
    workspace.write("source/locating.py", "import placed\ndef work(): return placed.FOLDER")
    kernel.run(f"import os, sys; sys.path += [{site_packages!r}, os.path.abspath('source')]")
    kernel.run("from jupyter_gpujobs import launch")
    kernel.run("os.chdir('source')\nfrom locating import work\nos.chdir('..')")
    assert kernel.value("[work(), *launch(work, [{}]).results()]") == ["source"] * 2


def test_a_module_that_initialises_cuda_on_import(notebook, preload):
    notebook.run("""
        def work():
            import plain, eager, simcuda
            simcuda.alloc(1)
            return simcuda.visible(), plain.PID == os.getpid()
    """)
    results = notebook.value("launch(work, [{}] * 2).results()")
    assert results == [([0], not (preload and CAN_FORK))] * 2


def test_imports_keep_their_order_though_the_first_cannot_be_preloaded(notebook):
    notebook.run("def work():\n    import patching, patched\n    return patched.MODE")
    assert notebook.value("[in_job(work) for _ in range(2)]") == ["yes"] * 2


def test_a_library_is_imported_after_a_setting_that_it_reads(notebook):
    notebook.run("import tuned\ntuned.LEVEL = 5\nimport follower")
    assert notebook.value("in_job(lambda: follower.LEVEL)") == 5


def test_modules_that_start_threads_or_open_files_on_import(notebook):
    notebook.run("""
        def work():
            import reading, threaded
            return threaded.pool.submit(abs, -1).result(timeout=30), reading.FILE.read(4)
    """)
    assert notebook.value("launch(work, [{}] * 2).results()") == [(1, "FILE")] * 2


@pytest.mark.parametrize(
    "setting",
    ["os.environ['MODE'] = mode", "getattr(os, 'envi' + 'ron').__setitem__('MODE', mode)"],
)
def test_a_variable_set_before_an_import_is_seen_by_it(notebook, setting):
    notebook.run(f"""
        import configured
        def work(mode):
            configured.__name__
            if mode:
                {setting}
            from configured import late
            return late.MODE
    """)
    modes = ["a", "b", "c"]
    assert notebook.value(f"launch(work, grid(mode={modes})).results()") == modes


def test_a_variable_that_a_local_module_sets_is_seen_too(notebook, shared_workspace):
    shared_workspace.write("setup_mode.py", "import os\nos.environ['MODE'] = 'local'")
    notebook.run(
        "def work():\n    import setup_mode, configured.late\n    return configured.late.MODE"
    )
    assert notebook.value("launch(work, [{}] * 2).results()") == ["local"] * 2


def test_a_variable_that_only_a_later_job_sets_is_seen_too(notebook):
    notebook.run("""
        import configured
        def work(settings):
            os.environ.update(settings, UNUSED=configured.__name__) if settings else None
            from configured import late
            return late.MODE
        sweep = launch(work, grid(settings=[{}, {}, {"MODE": "a"}]))
    """)
    assert notebook.value("sweep.results()") == [None, None, "a"]


def test_an_import_that_draws_random_numbers_shifts_every_job_alike(notebook):
    notebook.run("""
        import drawing, random
        def work(seed):
            drawing.__name__
            from drawing import late
            return random.random()
    """)
    assert notebook.value("len(set(launch(work, [{'seed': 1}] * 3).results()))") == 1


def test_what_an_import_prints_is_in_every_log(notebook):
    notebook.run("def work():\n    import noisy\nsweep = launch(work, [{}] * 2).wait()")
    for log in notebook.value("[job.log for job in sweep]"):
        assert log.count("a banner") == log.count("UserWarning: an old driver") == 1


@pytest.mark.slow
def test_an_import_that_fails_or_crashes_does_so_in_the_job(notebook):
    notebook.run("""
        def fails():
            import broken
        def crashes():
            import crashing
        failed, crashed = (launch(work, [{}]).wait()[0] for work in (fails, crashes))
    """)
    error = notebook.value("failed.traceback")
    assert "RuntimeError: cannot load" in error and "import broken" in error
    assert "a crash in native code" in notebook.value("crashed.reason")


def test_one_jobs_exit_does_not_tidy_away_what_the_next_needs(notebook):
    notebook.run("""
        def work():
            import tidy
            return os.path.isdir(tidy.FOLDER), tidy.FOLDER
        results = launch(work, [{}] * 2).results()
        until(lambda: not any(os.path.exists(folder) for _, folder in results), 20)
    """)
    assert notebook.value("[there for there, _ in results]") == [True, True]


@pytest.mark.skipif(not CAN_FORK or usable_cores() < 2, reason="nothing is forked ahead")
@pytest.mark.parametrize("is_killed", [False, True])
def test_the_next_jobs_process_waits_ahead_and_can_be_lost(shared, is_killed):
    shared.run(f"""
        def work(n):
            print(os.getpid())
            gate("ahead-{is_killed}")
            return os.getpid()
        sweep = launch(work, grid(n=range(2)), gpu_ids=0)
        until(lambda: sweep[0].log.strip())
    """)
    job = psutil.Process(shared.value("int(sweep[0].log)"))
    keeper, template = job.parents()[:2]
    [waiting] = until(lambda: [c for k in template.children() if k != keeper for c in k.children()])
    if is_killed:
        waiting.kill()
        until(lambda: not alive(waiting.pid))
    (shared.folder / f"ahead-{is_killed}").touch()
    first, second = shared.value("sweep.results()")
    assert (first, second == waiting.pid) == (job.pid, not is_killed)
    assert shared.value("[job.attempts for job in sweep]") == [1, 1]
