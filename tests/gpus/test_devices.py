"""Which card a job lands on, and what it is told about it."""

import json

import pytest

from jupyter_gpujobs.gpus.visibility import parse_visible

SEEN = """
import json, os, simcuda
from jupyter_gpujobs import *
from jupyter_gpujobs.client.sweep import view_of

def look(i):
    simcuda.alloc(1)
    return simcuda.visible(), os.environ["CUDA_VISIBLE_DEVICES"]

sweep = launch(look, grid(i=range(%d)), %s)
view = view_of(sweep)
print(json.dumps({
    "pid": os.getpid(),
    "jobs": [[*result, job.gpu_ids] for result, job in zip(sweep.results(), sweep)],
    "shown": [view.devices(job)[0].key for job in view.jobs],
}))
"""
DISCOVER = """
from jupyter_gpujobs.gpus.devices import discover
print([(d.id, d.entry, d.detected) for d in discover(%s)])
"""


@pytest.mark.parametrize(
    ("value", "entries"),
    [
        ("2,5", ["2", "5"]),
        ("0, 1", ["0", "1"]),
        ("1gpu2,2x", ["1", "2"]),
        ("0,2,-1,1", ["0", "2"]),
        ("0,GPU-ab", ["0"]),
        ("GPU-ab,GPU-cd", ["GPU-ab", "GPU-cd"]),
        ("MIG-GPU-ab/1/0", ["MIG-GPU-ab/1/0"]),
        *((none, []) for none in ("", "-1", "NoDevFiles", "0,0")),
    ],
)
def test_the_variable_is_read_as_the_driver_reads_it(value, entries):
    assert parse_visible(value) == entries


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ({}, "gpu_ids=[0, 1]", [[[0], "0", [0]], [[1], "1", [1]]]),
        ({"CUDA_VISIBLE_DEVICES": "0,2"}, "", [[[1], "0", [0]], [[0], "2", [1]]]),
        (
            {"CUDA_VISIBLE_DEVICES": "0,2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            "",
            [[[0], "0", [0]], [[2], "2", [1]]],
        ),
    ],
)
@pytest.mark.slow
def test_on_mixed_cards_a_job_runs_on_the_card_shown(workspace, env, options, expected):
    gpus = workspace.cards("8,24,16")  # CUDA's own order is 1, 2, 0
    seen = json.loads(workspace.script(SEEN % (2, options), **env).stdout)
    assert seen["jobs"] == expected
    assert seen["shown"] == [gpus.uuids[cards[0]] for cards, _, _ in expected]
    assert seen["pid"] not in {event["pid"] for event in gpus.events("init")}


@pytest.mark.slow
def test_uuids_stay_uuids(workspace):
    gpus = workspace.cards("16,16,16")
    entries = [gpus.uuids[2][:12], gpus.uuids[0]]
    seen = json.loads(
        workspace.script(SEEN % (2, ""), CUDA_VISIBLE_DEVICES=",".join(entries)).stdout
    )
    assert seen["jobs"] == [[[2], entries[0], [0]], [[0], entries[1], [1]]]


@pytest.mark.parametrize("value", ["", "-1", "NoDevFiles", "7", "GPU-unknown"])
def test_hidden_cards_are_never_used(workspace, value):
    workspace.cards("16,16")
    assert (
        workspace.script(DISCOVER % "", CUDA_VISIBLE_DEVICES=value).stdout == "[(None, '', True)]\n"
    )
    refused = workspace.script(DISCOVER % "[0]", check=False, CUDA_VISIBLE_DEVICES=value)
    assert "there is no GPU 0" in refused.stderr


def test_a_mig_instance_that_nvml_does_not_know_is_passed_on(workspace):
    workspace.cards("16")
    done = workspace.script(DISCOVER % "", CUDA_VISIBLE_DEVICES="MIG-1234")
    assert done.stdout == "[(0, 'MIG-1234', False)]\n"


def test_without_nvml_ids_are_taken_on_trust(workspace):
    broken = workspace.write("broken/libnvidia-ml.so.1", "not a library").parent

    def run(ids, **env):
        return workspace.script(DISCOVER % ids, LD_LIBRARY_PATH=str(broken), **env).stdout

    assert run("[3]") == "[(3, '3', False)]\n"
    assert run("[1]", CUDA_VISIBLE_DEVICES="4,6") == "[(1, '6', False)]\n"
    assert run("") == "[(None, '', True)]\n"


@pytest.mark.slow
def test_an_exclusive_card_takes_one_job_and_one_without_figures_works(workspace):
    gpus = workspace.cards("16x,16n")
    seen = json.loads(workspace.script(SEEN % (12, "jobs_per_gpu=3")).stdout)
    assert {cards[0] for cards, _, _ in seen["jobs"]} == {0, 1}
    assert not gpus.events("unavailable")


@pytest.mark.slow
def test_a_job_that_picks_its_own_card_is_told(shared):
    shared.run("""
        import simcuda
        def choose(): os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        changed = launch(choose, [{}], gpu_ids=1).wait()
        second = launch(lambda: simcuda.alloc(1, device=1), [{}]).wait()
    """)
    assert "changes CUDA_VISIBLE_DEVICES" in shared.value("changed[0].log")
    assert "numbered from cuda:0" in shared.value("second[0].reason")


@pytest.mark.heavy
def test_threads_and_preallocation_suit_the_jobs_that_run_at_once(shared):
    shared.run("""
        from jupyter_gpujobs.system import usable_cores
        names = "OMP_NUM_THREADS MKL_NUM_THREADS XLA_PYTHON_CLIENT_PREALLOCATE TF_FORCE_GPU_ALLOW_GROWTH"
        def seen(jobs=4, **options):
            sweep = launch(lambda: [os.getenv(n) for n in names.split()], [{}] * jobs, **options)
            return sweep.results()[0]
    """)
    cores = shared.value("usable_cores()")
    assert shared.value("seen(gpu_ids=0)") == [str(cores), str(cores), None, None]
    assert shared.value("seen(jobs=1)") == [str(cores), str(cores), None, None]
    assert shared.value("seen(gpu_ids=0, jobs_per_gpu='auto')")[0] == str(cores)
    each = str(max(1, cores // 4))
    assert shared.value("seen(jobs_per_gpu=2)") == [each, each, "false", "true"]
    chosen = "dict(OMP_NUM_THREADS='5', XLA_PYTHON_CLIENT_PREALLOCATE='true')"
    assert shared.value(f"seen(jobs_per_gpu=2, env={chosen})") == ["5", None, "true", "true"]
