"""What only a real card can show. No simulated driver is loaded here."""

import pytest
from real_card import succeeds

pytestmark = [pytest.mark.gpu, pytest.mark.heavy]

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def double(x):
    return x * 2

@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], key=["n"])
@triton.jit
def kernel(source, target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, double(tl.load(source + at, mask=at < n)), mask=at < n)

def work():
    source = torch.arange(200.0, device="cuda")
    target = torch.empty_like(source)
    kernel[lambda meta: (triton.cdiv(200, meta["BLOCK"]),)](source, target, 200)
    return target.tolist()
"""


@pytest.fixture
def gpu(on_card, set_up):
    kernel = set_up(on_card.kernel())
    kernel.run("import torch")
    return kernel


def test_results_come_back_on_the_host_and_the_kernel_never_initialises_cuda(gpu):
    gpu.run("""
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
                self.second.weight = self.first.weight
        def work(fail):
            net = Net().cuda()
            optimiser = torch.optim.Adam(net.parameters())
            loss = net.first(torch.ones(2, device="cuda")).sum()
            loss.backward()
            optimiser.step()
            report(loss=loss)
            if fail:
                raise ValueError(loss)
            nested = [{"x": torch.arange(3, device="cuda")}]
            return net, optimiser.state_dict(), nested, torch.Generator("cuda")
        sweep = launch_widget(work, grid(fail=[False, True]), gpu_ids=0, preload=PRELOAD)
        (net, state, nested, generator), error = sweep.results(errors="return")
        tensors = net.first.weight, state["state"][0]["exp_avg"], nested[0]["x"], generator
        assert {each.device.type for each in (*tensors, error.__cause__.args[0])} == {"cpu"}
        assert type(net) is Net and net.second.weight is net.first.weight
        assert nested[0]["x"].tolist() == [0, 1, 2] and "loss" in sweep[0].metrics
    """)
    assert gpu.value("driver_is_initialised()") is False
    assert gpu.value("torch.ones(1).cuda().item(), driver_is_initialised()") == (1, True)


def test_cupy_arrays_come_back_as_numpy(gpu):
    if not succeeds("import cupy"):
        pytest.skip("needs CuPy")
    gpu.run("""
        def work():
            import cupy
            return [cupy.arange(3)]
        (array,) = in_job(work)
    """)
    assert gpu.value("type(array).__module__, array.tolist()") == ("numpy", [0, 1, 2])
    assert gpu.value("driver_is_initialised()") is False


def test_the_kernels_cuda_tensors_arrive_on_the_jobs_gpu(gpu):
    gpu.run("""
        last = f"cuda:{torch.cuda.device_count() - 1}"
        small, large = torch.arange(3, device=last), torch.ones(10**6, device=last)
        net = torch.nn.Linear(2, 1).to(last)
        def work(given):
            tensors = small, large, net(large[:2]), given
            return [str(each.device) for each in tensors], small.tolist(), large.sum().item()
    """)
    assert gpu.value("in_job(work, given=small + 1)") == (["cuda:0"] * 4, [0, 1, 2], 10**6)


def test_a_job_runs_on_the_card_that_is_shown(gpu):
    gpu.run("""
        from jupyter_gpujobs.gpus.devices import discover
        def work():
            assert torch.cuda.device_count() == 1
            return f"GPU-{torch.cuda.get_device_properties(0).uuid}"
        cards = discover(None)
        jobs = [launch(work, [{}], gpu_ids=card.id)[0] for card in cards]
        assert [job.result() for job in jobs] == [card.key for card in cards]
        assert [job.gpu_ids for job in jobs] == [[card.id] for card in cards]
    """)


def test_jobs_per_gpu_holds(gpu):
    gpu.run("""
        def work():
            held = torch.ones(10**6, device="cuda")
            began = time.monotonic()
            print("holding")
            gate()
            return began, time.monotonic()
        sweep = launch(work, [{}] * 5, jobs_per_gpu=2)
        until(lambda: all("holding" in sweep[at].log for at in (0, 1)))
    """)
    assert gpu.value("statuses(sweep)") == ["running"] * 2 + ["queued"] * 3
    gpu.run("open('go', 'w').close()")
    spans = gpu.value("sweep.results()")
    assert max(sum(began <= at <= ended for began, ended in spans) for at, _ in spans) == 2


def test_running_out_of_memory_is_recognised(gpu):
    gpu.run("""
        def work():
            torch.empty(2**40, dtype=torch.uint8, device="cuda")
        (error,) = launch(work, [{}], retries=2).results(errors="return")
    """)
    assert "out of memory" in gpu.value("error.job.reason")
    assert gpu.value("error.job.attempts") == 1  # any other failure would be retried


HOLD = """
from jupyter_gpujobs.gpus.devices import discover
card = discover(None)[0]
def hold(share):
    held = torch.ones(int(card.memory * share), dtype=torch.uint8, device="cuda")
    print("holding")
    gate()
def holding(sweep): return sum("holding" in job.log for job in sweep)
"""


def test_auto_packs_jobs_and_their_peak_is_recorded(gpu):
    gpu.run(HOLD)
    gpu.run("""
        sweep = launch(hold, [{"share": 0.2}] * 6, gpu_ids=card.id, jobs_per_gpu="auto")
        until(lambda: holding(sweep) >= 2)
        open("go", "w").close()
    """)
    assert gpu.value("[job.attempts for job in sweep.wait()]") == [1] * 6
    assert 0.2 <= gpu.value("sweep[0].peak_gpu_memory / card.memory") < 0.4


def test_gpu_memory_starts_as_many_as_fit(gpu):
    gpu.run(HOLD)
    gpu.run("""
        size = f"{card.memory * 0.4 / 2**30:.2f}GB"
        sweep = launch(hold, [{"share": 0.25}] * 4, gpu_ids=card.id, gpu_memory=size)
        until(lambda: holding(sweep) == 2)
    """)
    assert gpu.value("statuses(sweep)") == ["running"] * 2 + ["queued"] * 2


def test_skip_busy_waits_for_another_process_but_not_for_the_kernel(gpu):
    gpu.run(HOLD)
    gpu.run("""
        import subprocess
        code = "import torch; x = torch.ones(2**28, device='cuda'); print(flush=True); input()"
        torch.ones(1, device="cuda")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
            other.stdout.readline()
            sweep = launch(int, [{}], gpu_ids=card.id, skip_busy=True)
            until(lambda: "somebody else's process" in sweep[0].reason)
            other.kill()
    """)
    assert gpu.value("sweep.wait(60).results()") == [0]


def test_jax_jobs_share_a_card_and_return_to_the_host(gpu):
    if not succeeds("import jax; jax.devices('gpu')"):
        pytest.skip("needs a CUDA build of JAX")
    gpu.run("""
        import jax
        def work():
            array = jax.numpy.arange(3) * 2
            print("holding", array.device.platform)
            gate()
            return array
        sweep = launch(work, [{}] * 2, gpu_ids=0, jobs_per_gpu=2)
        until(lambda: all("holding gpu" in job.log for job in sweep))
        open("go", "w").close()
    """)
    assert gpu.value("[each.tolist() for each in sweep.results()]") == [[0, 2, 4]] * 2
    assert gpu.value("driver_is_initialised()") is False


def test_a_triton_kernel_from_a_cell_runs(gpu):
    if not succeeds("import triton"):
        pytest.skip("needs Triton")
    gpu.run(TRITON)
    doubled = [2.0 * at for at in range(200)]
    assert gpu.value("in_job(work)") == doubled
    assert gpu.value("work(), in_job(work)") == (doubled, doubled)  # now that it has been compiled
