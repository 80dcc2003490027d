"""No job trains on the CPU while a GPU is shown, and no card is touched that is not the job's."""

import pytest

PROBING = {
    "ctypes": "import simcuda\nHAS_GPU = simcuda.is_available()",
    # As compiled code does, which Python's audit hooks do not see.
    "native": """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = libc.dlsym.restype = ctypes.c_void_p
        address = libc.dlsym(ctypes.c_void_p(libc.dlopen(b"libcuda.so.1", 2)), b"cuInit")
        HAS_GPU = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(address)(0) == 0
    """,
}
DISCOVER = """
from jupyter_gpujobs.gpus.devices import discover
print([(d.id, d.entry) for d in discover(%s)])
"""


def with_library(workspace, text):
    workspace.write("../site-packages/probing.py", text)
    return workspace.kernel(
        PYTHONPATH=f"{workspace.root}/site-packages:{workspace.env['PYTHONPATH']}"
    )


@pytest.mark.forking
@pytest.mark.parametrize("how", PROBING)
@pytest.mark.slow
def test_a_card_that_cannot_start_sends_no_job_to_the_cpu(workspace, how):
    workspace.cards("16,16").fault("dead", 0)
    kernel = with_library(workspace, PROBING[how])
    kernel.run("""
        def work(i):
            import probing, simcuda
            return probing.HAS_GPU and (simcuda.alloc(1) or simcuda.visible())
    """)
    for _ in ("cold", "warm"):
        assert kernel.value("launch(work, grid(i=range(6))).results()") == [[1]] * 6
    reason = kernel.value("launch(work, grid(i=0), gpu_ids=0).wait()[0].reason")
    assert "unknown error (error 999). So this job cannot have used its GPU" in reason


@pytest.mark.forking
@pytest.mark.parametrize("how", PROBING)
@pytest.mark.heavy
def test_only_the_chosen_card_is_touched_and_only_for_a_job(workspace, how):
    gpus = workspace.cards("16,16")
    kernel = with_library(workspace, PROBING[how])
    kernel.run("""
        from jupyter_gpujobs.client import warmth
        def work():
            import probing
            return probing.HAS_GPU
    """)
    for _ in range(2):
        assert kernel.value("launch(work, [{}], gpu_ids=1).results()") == [True]
        kernel.run("until(lambda: warmth._current() and all(w.is_ready for w in warmth._warm))")
    seen = {event["bytes"] for event in gpus.events("init")}  # a bit for each visible card
    assert seen == {0b10, 0}


def test_cuda_is_asked_only_about_the_chosen_cards(workspace):
    gpus = workspace.cards("8,24,16")
    assert workspace.script(DISCOVER % "[1]", CUDA_VISIBLE_DEVICES="0,2").stdout == "[(1, '2')]\n"
    assert [event["bytes"] for event in gpus.events("init")] == [0b001]


@pytest.mark.slow
def test_a_driver_that_fails_is_an_error_in_its_own_words(workspace):
    gpus = workspace.cards("16")
    gpus.fault("mismatch", 0)
    kernel = workspace.kernel()
    for options in ("", ", gpu_ids=0"):
        assert "NVML/RM version mismatch" in kernel.fails(f"launch(int, [{{}}]{options})")
    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    assert kernel.value("launch(int, [{}]).results()") == [0]
    gpus.fault("mismatch", 0, False)
    kernel.run("del os.environ['CUDA_VISIBLE_DEVICES']; first = launch(int, [{}]).wait()")
    assert kernel.value("first[0].gpu_ids") == [0]
    gpus.fault("mismatch", 0)  # an upgrade, which only new processes notice
    kernel.run("later = launch(int, [{}]); until(lambda: 'version mismatch' in later[0].reason)")
    gpus.fault("mismatch", 0, False)
    assert kernel.value("later.results()") == [0]


@pytest.mark.heavy
def test_a_card_that_fell_off_the_bus_renumbers_no_other(workspace):
    gpus = workspace.cards("16,16,16")
    gpus.fault("fallen", 0)
    kernel = workspace.kernel()
    kernel.run("import simcuda; sweep = launch(lambda: simcuda.alloc(1), [{}] * 4).wait(60)")
    assert kernel.value("sorted({job.gpu_ids[0] for job in sweep})") == [1, 2]
    assert kernel.value("sweep.notices") == ["GPU 0 has been lost. This sweep does without it."]
    assert {event["gpu"] for event in gpus.events("alloc")} == {1, 2}
    assert "GPU 0 has been lost" in kernel.fails("launch(int, [{}], gpu_ids=0)")


@pytest.mark.slow
def test_jobs_that_leave_their_card_unused_are_pointed_out(shared, shared_workspace):
    shared.run("""
        import simcuda, subprocess
        def work(how):
            if how == "asks": simcuda.is_available()
            if how == "uses": simcuda.alloc(1)
            if how == "child": subprocess.run([sys.executable, "-c", "import simcuda; simcuda.alloc(1)"])
        def run(name, *hows): return launch(work, grid(how=list(hows)), name=name).wait().notices
    """)

    def status(name):
        return shared_workspace.python("-m", "jupyter_gpujobs", "status", name).stdout

    assert shared.value("run('fine', 'uses', 'child')") == [] and "did not use" not in status(
        "fine"
    )
    [notice] = shared.value("run('not', 'uses', 'asks', 'nothing')")
    assert "ran on the CPU" in notice and "2 jobs did not use the GPU given" in status("not")


def test_each_mig_instance_gets_jobs_and_no_job_gets_two(workspace):
    gpus = workspace.cards("40,40")
    gpus.fault("mig", 0), gpus.fault("mig", 1)
    instances = str(list(enumerate(["MIG-101", "MIG-201", "MIG-102", "MIG-202"])))
    for env in ({}, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}):
        assert workspace.script(DISCOVER % "", **env).stdout.strip() == instances
    code = "from jupyter_gpujobs import *; launch(int, [{}], gpus_per_job=2)"
    assert "only one MIG instance" in workspace.script(code, check=False).stderr
