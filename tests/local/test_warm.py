"""A warm process saves a sweep its imports, and changes nothing else."""

import psutil
import pytest
from harness import alive, until

LIBRARIES = {
    "plain/__init__.py": "import os\nPID, FLAG, MODE = os.getpid(), 'off', os.getenv('MODE')",
    "plain/lazy.py": "import plain\nplain.FLAG = 'on'",
    "carded.py": "import os\nCARD = os.environ.get('CUDA_VISIBLE_DEVICES')",
    "eager.py": "import simcuda\nsimcuda.alloc(1)",
    "configured.py": "import pathlib\nTEXT = pathlib.Path('settings.txt').read_text()",
    "seeking.py": "import os\nFOUND = os.path.exists('seekingrc')",
    "noisy.py": "print('a banner')",
}
READY = """
def ready():
    from jupyter_gpujobs.client import warmth
    until(lambda: warmth._current() and warmth._warm and all(w.is_ready for w in warmth._warm))
def one(work, **options):
    ready()
    return launch(work, [{}], **options).results()[0]
"""


@pytest.fixture
def notebook(workspace):
    for name, text in LIBRARIES.items():
        workspace.write(f"../site-packages/{name}", text)
    workspace.cards("16,16")
    kernel = workspace.kernel(
        PYTHONPATH=f"{workspace.root}/site-packages:{workspace.env['PYTHONPATH']}"
    )
    kernel.run(READY)
    return kernel


@pytest.mark.slow
def test_the_notebooks_imports_are_ready_before_the_first_launch_and_serve_every_card(notebook):
    notebook.run("import plain, noisy")
    notebook.run("""
        def work():
            import carded, eager, simcuda
            gate()
            return plain.PID, carded.CARD, simcuda.visible(), os.nice(0)
        def sweep_twice():
            for _ in range(2):
                ready()
                sweep = launch(work, [{}] * 2)
                until(lambda: statuses(sweep) == ["running"] * 2)
                open("go", "w").close()
                yield sorted(sweep.results(), key=lambda each: each[1]), sweep[0].log
                os.remove("go")
    """)
    notebook.run("ready()")
    (warm,) = notebook.warm()
    first, second = notebook.value("list(sweep_twice())")
    nice = notebook.value("os.nice(0)")
    assert second == ([(warm, "0", [0], nice), (warm, "1", [1], nice)], "")
    assert [each[1:] for each in first[0]] == [each[1:] for each in second[0]]


@pytest.mark.slow
def test_it_holds_no_card_and_ends_with_the_kernel_while_a_detached_sweep_goes_on(
    notebook, workspace
):
    notebook.run("import plain\ndef work(n):\n    import eager\n    gate()\n    return plain.PID")
    notebook.run("ready(); launch(work, grid(n=range(3)), name='night', detach=True); ready()")
    warm = notebook.warm()
    assert warm and not [pid for pid in warm if "libcuda" in str(psutil.Process(pid).memory_maps())]
    notebook.kill()
    until(lambda: not any(map(alive, warm)))
    workspace.write("go")
    assert workspace.kernel().value("len(attach('night').results())") == 3


@pytest.mark.slow
def test_a_changed_environment_path_package_or_settings_file_is_seen(notebook, workspace):
    workspace.write("settings.txt", "first")
    notebook.run(
        "def work():\n    import plain, configured\n    return plain.MODE, plain.FLAG, configured.TEXT"
    )

    def twice(expected, options=""):
        assert notebook.value(f"[one(work, {options}) for _ in range(2)]") == [expected] * 2

    twice((None, "off", "first"))
    workspace.write("settings.txt", "second")
    twice((None, "off", "second"))
    notebook.run("os.environ['MODE'] = 'a'")
    twice(("a", "off", "second"))
    twice(("b", "off", "second"), "env={'MODE': 'b'}")
    workspace.write("../site-packages/plain/__init__.py", "MODE, FLAG = 'upgraded', 'off'")
    twice(("upgraded", "off", "second"))
    other = workspace.write("../other/site-packages/plain.py", "MODE, FLAG = 'other', 'off'")
    notebook.run(f"sys.path.insert(0, {str(other.parent)!r})")
    twice(("other", "off", "second"))
    until(lambda: len(notebook.warm()) <= 2)


@pytest.mark.heavy
def test_a_changed_mask_limit_or_priority_and_a_new_file_are_seen(notebook, workspace):
    notebook.run("""
        import resource, seeking
        def work():
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1] == 999
            return os.umask(0) == 0o077, limit, seeking.FOUND, os.nice(0) == 19
    """)
    changes = ["os.umask(0o077)", "resource.setrlimit(resource.RLIMIT_NOFILE, (999, 999))"]
    changes += ["open('seekingrc', 'w').close()", "os.nice(40)"]
    for count, change in enumerate(changes, 1):
        notebook.run("ready()")
        assert notebook.value(f"[{change}, one(work)][1]") == (True,) * count + (False,) * (
            4 - count
        )


@pytest.mark.slow
def test_no_sweep_sees_anothers_imports_or_changes(notebook):
    notebook.run("""
        def first():
            import plain.lazy
            plain.MODE = "changed"
        def second():
            import plain
            return plain.FLAG, plain.MODE
    """)
    assert (
        notebook.value("one(first), one(first), one(second), one(second)")[2:]
        == (("off", None),) * 2
    )


@pytest.mark.slow
def test_a_variable_that_a_job_sets_reaches_a_library_that_the_notebook_has_imported(notebook):
    notebook.run("import plain")
    notebook.run(
        "def work():\n    os.environ['MODE'] = 'own'\n    import plain\n    return plain.MODE"
    )
    assert notebook.value("one(work), one(work)") == ("own", "own")


def test_a_launch_in_the_cell_that_imports_the_package_starts_from_one(workspace):
    kernel = workspace.kernel(prelude="")
    kernel.run("from jupyter_gpujobs import launch\nsweep = launch(int, [{}]).wait()")
    assert len(kernel.warm()) == 1  # a cold start would have left another


@pytest.mark.slow
def test_it_ends_when_idle_and_can_be_turned_off(workspace):
    kernel = workspace.kernel(GPUJOBS_WARM_SECONDS="1")
    until(lambda: not kernel.warm())
    kernel.run("os.environ['GPUJOBS_WARM_SECONDS'] = '0'")
    assert kernel.value("launch(int, [{}]).results()") == [0] and not kernel.warm()
    kernel.run("os.environ['GPUJOBS_WARM_SECONDS'] = 'off'")
    assert "must be a number of seconds" in kernel.fails("launch(int, [{}])")


@pytest.mark.slow
def test_a_stopped_warm_process_only_costs_time(notebook):
    notebook.run("ready()")
    psutil.Process(*notebook.warm()).suspend()
    assert notebook.value("launch(int, [{}]).results()") == [0]


@pytest.mark.heavy
def test_jobs_have_the_same_threads_and_numbers_warm_or_not(notebook):
    notebook.run("""
        import numpy, threadpoolctl, torch
        def work(seed):
            pools = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
            torch.optim.Adam([torch.ones(1)])
            return torch.get_num_threads(), sorted(pools), torch.rand(1).item(), numpy.random.rand()
    """)
    notebook.run("ready()")
    warm, cold = (
        notebook.value(f"launch(work, [{{'seed': 1}}], preload={preload}).results()")
        for preload in (True, False)
    )
    assert warm == cold
