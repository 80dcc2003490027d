"""Filling cards without overfilling them: leases, reservations, running out of memory, and "auto"."""

import pytest
from harness import until

from jupyter_gpujobs.gpus import leases

HOLD = """
import simcuda
def hold(i, gb=1, seconds=0.05, late=0):
    time.sleep(late)
    simcuda.alloc(gb)
    gate() if seconds is None else time.sleep(seconds)
    simcuda.free(gb)
    return time.time()
def running(sweep): return statuses(sweep).count("running")
"""


def prepared(workspace, cards, **options):
    workspace.cards(cards, **options)
    kernel = workspace.kernel()
    kernel.run(HOLD)
    return kernel


@pytest.mark.heavy
def test_two_notebooks_take_turns_and_say_whom_they_wait_for(workspace):
    first = prepared(workspace, "16")
    second = workspace.kernel(GPUJOBS_DIR=str(workspace.root / "another store"))
    first.run("a = launch(hold, grid(i=range(8), seconds=[None]), jobs_per_gpu=2, name='earlier')")
    until(lambda: workspace.gpus.most_at_once() == {0: 2})
    second.run(HOLD + "b = launch(hold, grid(i=range(4)), jobs_per_gpu=2)")
    second.run("until(lambda: \"the sweep 'earlier'\" in b[0].reason)")
    workspace.write("go")
    a, b = first.value("a.results()"), second.value("b.results()")
    assert workspace.gpus.most_at_once() == {0: 2}
    assert min(b) < max(a)


@pytest.mark.heavy
def test_a_job_on_several_cards_does_not_starve(workspace):
    kernel = prepared(workspace, "16,16")
    kernel.run("""
        stream = launch(hold, grid(i=range(5000)), jobs_per_gpu=2)
        until(lambda: stream[3].status == "done")
        wide = [launch(hold, grid(i=range(2)), gpus_per_job=2, gpu_ids=ids) for ids in ([0, 1], [1, 0])]
    """)
    assert kernel.value("[statuses(each.wait()) for each in wide], stream.done") == (
        [["done"] * 2] * 2,
        False,
    )


@pytest.mark.parametrize("host_pids", [False, True])
@pytest.mark.heavy
def test_reservations_allow_for_late_allocation_and_other_people(workspace, stranger, host_pids):
    kernel = prepared(workspace, "32", host_pids=host_pids)
    stranger(7.7)
    kernel.run("""
        configs = grid(i=0, gb=9.5, late=0.2, seconds=[None, None, *[0.3] * 4])
        sweep = launch(hold, configs, gpu_memory="10GB")
    """)
    until(lambda: workspace.gpus.most_at_once()[0] > 2)
    workspace.write("go")
    assert (
        kernel.value("[(str(job.status), job.attempts) for job in sweep.wait()]")
        == [("done", 1)] * 6
    )
    assert workspace.gpus.most_at_once() == {0: 1 + 2}


def test_what_the_driver_reserves_cannot_be_asked_for(workspace):
    workspace.cards("24")
    kernel = workspace.kernel(GPUSIM_RESERVED_MIB="512")
    assert "GPU 0 has 23.5 GB" in kernel.fails("launch(int, [{}], gpu_memory='24GB')")
    assert kernel.value("launch(int, [{}], gpu_memory='23.5GB').wait(60).results()") == [0]


@pytest.mark.slow
def test_a_reservation_waits_for_memory_and_says_so(workspace, stranger):
    kernel = prepared(workspace, "16")
    leave = stranger(10)
    kernel.run("sweep = launch(hold, [{'i': 0}], gpu_memory='8GB')")
    kernel.run("until(lambda: 'other processes leave 5.71 GB on GPU 0' in sweep[0].reason)")
    leave()
    assert kernel.value("statuses(sweep.wait())") == ["done"]


@pytest.mark.slow
def test_busy_cards_come_last(workspace, stranger):
    kernel = prepared(workspace, "16,16")
    stranger(1)
    assert kernel.value("launch(hold, [{'i': 0}]).wait()[0].gpu_ids") == [1]


@pytest.mark.slow
def test_an_exclusive_card_that_the_kernel_holds_is_passed_over(workspace):
    kernel = prepared(workspace, "16x,16x")
    kernel.run("simcuda.alloc(1); sweep = launch(hold, grid(i=range(2))).wait()")
    assert kernel.value("[(str(job.status), job.gpu_ids) for job in sweep]") == [("done", [1])] * 2


@pytest.mark.slow
def test_a_job_that_runs_out_of_memory_beside_another_runs_again_alone(workspace):
    kernel = prepared(workspace, "16")
    kernel.run("""
        configs = [dict(i=0, gb=10, seconds=None), dict(i=1, gb=10, seconds=None), *grid(i=range(4))]
        sweep = launch(hold, configs, jobs_per_gpu=2)
        until(lambda: any("again alone" in job.reason for job in sweep))
        open("go", "w").close()
    """)
    assert kernel.value("statuses(sweep.wait())") == ["done"] * 6
    assert sorted(kernel.value("[job.attempts for job in sweep]")) == [1] * 5 + [2]
    assert kernel.value("max(sweep.results()[:2]) < min(sweep.results()[2:])")
    kernel.run("job = launch(hold, [dict(i=0, gb=20)], jobs_per_gpu=2, retries=3).wait()[0]")
    assert kernel.value("str(job.status), job.attempts") == ("failed", 1)
    assert "smaller batch" in kernel.value("job.reason")


@pytest.mark.parametrize(
    ("text", "recognised"),
    [
        ("CUDA out of memory. Tried to allocate 2.00 GiB", True),
        ("CUDA error: out of memory", True),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.", True),
        ("OOM when allocating tensor with shape[9] on /job:localhost/device:GPU:0", True),
        ("Out of memory allocating 8,000 bytes (allocated so far: 0 bytes).", True),
        ("Out of memory while trying to allocate 8 bytes", True),
        ("failed to allocate memory [Op:AddV2]", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("cudaErrorMemoryAllocation: out of memory", True),
        ("NVML_SUCCESS == r INTERNAL ASSERT FAILED", True),
        ("HIP out of memory", True),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling cublasCreate", True),
        ("HIP out of memory. Tried to allocate 2.00 GiB", True),
        ("MPS backend out of memory (MPS allocated: 9.00 GB)", True),
        ("DNN library initialization failed", True),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes", False),
        ("OOM when allocating tensor with shape[9] on /job:localhost/device:CPU:0", False),
    ],
)
def test_each_frameworks_error_is_recognised(shared, text, recognised):
    shared.run(f"""
        def work(fail):
            if not fail: gate()
            elif current_job().attempt == 1: raise RuntimeError({text!r})
        sweep = launch(work, grid(fail=[False, True]), gpu_ids=0, jobs_per_gpu=2)
        until(lambda: sweep[1].attempts and sweep[1].status != "running")
        open("go", "w").close()
    """)
    assert shared.value("str(sweep.wait()[1].status)") == ("done" if recognised else "failed")


def test_an_ambiguous_error_keeps_its_retries(shared):
    shared.run("def work(): raise RuntimeError('CUBLAS_STATUS_NOT_INITIALIZED')")
    assert shared.value("launch(work, [{}], retries=2).wait()[0].attempts") == 3


PID_LISTS = [
    "right",
    "host",
    *(pytest.param(each, marks=pytest.mark.heavy) for each in ("none", "one", "mps")),
]


def with_pids(workspace, cards, pids):
    workspace.env["GPUSIM_PIDS"] = pids
    return prepared(workspace, cards, host_pids=pids == "host")


@pytest.mark.parametrize("pids", PID_LISTS)
@pytest.mark.heavy
def test_busy_holds_whatever_the_process_list_shows(workspace, stranger, pids):
    kernel = with_pids(workspace, "16,16", pids)
    leave = stranger(2)
    kernel.run("""
        simcuda.alloc(3, device=1)  # the notebook's own process is not somebody else's
        sweep = launch(hold, grid(i=range(2), seconds=[None]), skip_busy=True, jobs_per_gpu=2)
        until(lambda: running(sweep) == 2)
        other = launch(hold, [{"i": 0}], skip_busy=True, gpu_ids=0)
        until(lambda: "somebody else's process is using GPU 0" in other[0].reason)
        open("go", "w").close()
    """)
    assert kernel.value("[job.gpu_ids for job in sweep.wait()]") == [[1]] * 2
    kernel.run("big = launch(hold, [{'i': 0}], gpu_ids=1, gpu_memory='14GB')")
    kernel.run("until(lambda: 'this kernel holds 3.29 GB of GPU 1. To free it' in big[0].reason)")
    leave()
    assert kernel.value("statuses(other.wait())") == ["done"]


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.slow
def test_a_process_that_ends_as_its_card_is_read_is_no_neighbour(workspace, stranger, when):
    kernel = prepared(workspace, "16")
    stranger(2)
    kernel.run("""
        from concurrent.futures import ThreadPoolExecutor
        from jupyter_gpujobs.client.sweep import view_of
        from jupyter_gpujobs.gpus import occupancy, vendors
        [card] = view_of(launch(int, [{}]).wait()).refresh().devices.values()
    """)
    leave = stranger(12)
    workspace.gpus.fault("slow", 0, when == "during")
    kernel.run("reading = ThreadPoolExecutor().submit(vendors.usages, [card], patience=90)")
    if when == "during":
        until((workspace.gpus.state / "answering").exists)
    else:
        kernel.run("reading.result()")
    leave()
    workspace.gpus.fault("slow", 0, False)
    kernel.run("measured = occupancy.measure_card(card, reading.result()[card.key], 1, [], {})")
    assert kernel.value("measured.foreign, measured.ours") == (2 * 2**30 + 300 * 2**20, 0)


@pytest.mark.slow
def test_jobs_start_under_mps_on_an_exclusive_card(workspace):
    kernel = with_pids(workspace, "16x", "mps")
    assert (
        kernel.value("statuses(launch(hold, grid(i=range(2)), skip_busy=True).wait(60))")
        == ["done"] * 2
    )


@pytest.mark.parametrize("pids", PID_LISTS)
@pytest.mark.heavy
def test_auto_runs_4_gb_jobs_three_at_a_time_without_waiting_for_one_to_end(workspace, pids):
    kernel = with_pids(workspace, "16", pids)
    kernel.run("sweep = launch(hold, grid(i=range(12), gb=4, seconds=[None]), jobs_per_gpu='auto')")
    until(lambda: workspace.gpus.most_at_once() == {0: 3}, timeout=30)
    workspace.write("go")
    assert kernel.value("[job.attempts for job in sweep.wait()]") == [1] * 12
    assert workspace.gpus.most_at_once() == {0: 3} and not workspace.gpus.events("oom")


@pytest.mark.heavy
def test_auto_waits_for_jobs_that_load_their_data_first(workspace):
    kernel = prepared(workspace, "16")
    kernel.run("""
        def work(i):
            simcuda.alloc(0.1)
            time.sleep(4 if i < 2 else 0)  # longer than a steady job needs to be believed
            return hold(i, gb=6, seconds=0.6)
        sweep = launch(work, grid(i=range(5)), jobs_per_gpu="auto")
    """)
    assert kernel.value("[job.attempts for job in sweep.wait()]") == [1] * 5
    assert not workspace.gpus.events("oom")


@pytest.mark.heavy
def test_auto_stops_at_the_size_of_a_card_that_overflows_into_host_memory(workspace):
    kernel = with_pids(workspace, "16", "wddm")
    kernel.run("""
        from jupyter_gpujobs.client.sweep import view_of
        def work(i):
            simcuda.alloc(3)
            gate("grow")
            simcuda.alloc(3)
            gate()
        sweep = launch(work, grid(i=range(8)), jobs_per_gpu="auto")
        until(lambda: running(sweep) == 4)
        open("grow", "w").close()
        until(lambda: view_of(sweep).refresh().total_slots < 4)
    """)
    assert workspace.gpus.most_at_once() == {0: 4}


@pytest.mark.heavy
def test_a_windows_desktop_does_not_make_a_card_busy(workspace, stranger):
    kernel = with_pids(workspace, "16,16", "wddm")
    stranger(4)
    kernel.run("sweep = launch(hold, grid(i=range(2)), skip_busy=True)")
    assert kernel.value("[job.gpu_ids for job in sweep.wait(60)]") == [[1], [1]]


@pytest.mark.slow
def test_the_debugger_waits_for_a_card_and_holds_it(shared, shared_workspace):
    shared.run(HOLD)
    shared.run("""
        def work():
            assert os.path.exists("fixed")
            print("debugging", flush=True)
            gate("debugged")
        failed = launch(work, [{}], gpu_ids=0, name="failed").wait()
        other = launch(hold, [dict(i=0, seconds=None), dict(i=1)], gpu_ids=0, name="other")
        until(lambda: running(other))
        open("fixed", "w").close()
    """)
    request = shared.start("failed[0].debug()")

    def await_output(text):
        while text not in str(
            [each["content"] for each in shared.messages if "text" in each["content"]]
        ):
            shared.messages.append(shared.client.get_iopub_msg(timeout=60))

    await_output("Waiting for GPUs used by the sweep")
    shared_workspace.write("go")
    await_output("debugging")
    card = shared_workspace.gpus.uuids[0]
    holders = [lease.name for lease in leases.peek() if card in lease.shares]
    shared_workspace.write("debugged")
    assert not shared.finish(request).error and holders == ["failed (debugger)"]
    assert shared.value("statuses(other.wait())") == ["done"] * 2


@pytest.mark.heavy
def test_auto_backs_off_after_running_out_of_memory(workspace):
    kernel = prepared(workspace, "16")
    kernel.run("""
        from jupyter_gpujobs.client.sweep import view_of
        def spiky(i):
            simcuda.alloc(3)
            if (i, current_job().attempt) == (3, 1):
                gate("spike")
                simcuda.alloc(8)
            gate()
        sweep = launch(spiky, grid(i=range(8)), jobs_per_gpu="auto")
    """)
    # Any earlier, the spike would fit, and a neighbour would be the one to run out.
    until(lambda: workspace.gpus.most_at_once() == {0: 4})
    workspace.write("spike")
    kernel.run("""
        until(lambda: "again alone" in sweep[3].reason)
        until(lambda: view_of(sweep).refresh().total_slots == 3)
        open("go", "w").close()
    """)
    assert kernel.value("statuses(sweep.wait())") == ["done"] * 8


@pytest.mark.heavy
def test_auto_stays_at_one_where_nothing_can_be_measured(workspace):
    kernel = prepared(workspace, "16n")
    kernel.run("launch(hold, [dict(i=0, seconds=3.5), dict(i=1)], jobs_per_gpu='auto').results()")
    assert workspace.gpus.most_at_once() == {0: 1}


@pytest.mark.heavy
def test_64_slots_fit_in_1024_open_files(workspace):
    kernel = prepared(workspace, ",".join(["16"] * 8))
    kernel.run("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        def wait_for_all(i):
            simcuda.alloc(1)
            if i < 64: open("pipe").close()  # blocks without polling
            simcuda.free(1)
        os.mkfifo("pipe")
        sweep = launch(wait_for_all, grid(i=range(128)), jobs_per_gpu=8)
    """)
    until(lambda: workspace.gpus.most_at_once() == dict.fromkeys(range(8), 8))
    with open(workspace.folder / "pipe", "w"):
        assert kernel.value("statuses(sweep.wait())") == ["done"] * 128
