"""PyTorch, JAX and scikit-learn code from notebook cells, run as jobs."""

import pytest
from harness import until

pytestmark = pytest.mark.heavy

NET = """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return activate(self.layer(x))
def activate(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(min=-5.0)
"""


def test_a_notebook_module_can_be_saved_and_scripted(notebook):
    notebook.run(NET)
    notebook.run("""
        import joblib
        import torch.backends.cudnn as cudnn
        from torch.backends.cuda import matmul
        def work():
            cudnn.deterministic = matmul.allow_tf32 = True
            assert torch.backends.cudnn.deterministic and torch.backends.cuda.matmul.allow_tf32
            net, x = Net(), torch.ones(2)
            torch.save(net, current_job().path / "net.pt")
            joblib.dump(net, current_job().path / "net.joblib")
            assert torch.jit.script(net)(x) == net(x) and torch.jit.script(activate)(x * -9)[0] == -5
            return net
        (job,) = launch(work, [{}])
        net = job.result()
        saved = torch.load(job.path / "net.pt", weights_only=False)
        for each in (net, saved, joblib.load(job.path / "net.joblib")):
            assert type(each) is Net and torch.equal(each.layer.weight, net.layer.weight)
        torch.manual_seed(job.seed)
        assert torch.equal(Net().layer.weight, net.layer.weight)
    """)


def test_compiled_and_scripted_definitions_ship(own_notebook):
    notebook = own_notebook  # the globals that torch.compile adds make %reset fail
    notebook.run(NET)
    notebook.run("""
        @torch.jit.script
        def scripted(x: torch.Tensor, n: int = 2):
            return x * n
        @torch.compile(backend="eager", fullgraph=True)
        def compiled(x):
            return x + 1
        @torch.no_grad()
        def evaluate(net, x):
            return net(x)
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                return x * 2
            @staticmethod
            def backward(context, gradient):
                return gradient * 3
        net, x = Net(), torch.ones(2)
        nets = torch.jit.script(net), torch.compile(net, backend="eager")
        def work():
            leaf = torch.ones(1, requires_grad=True)
            Double.apply(leaf).backward()
            outputs = scripted(x), compiled(x), leaf.grad, *(evaluate(each, x) for each in nets)
            assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= 2
            return [each.tolist() for each in outputs], nets[0]
        expected, (found, returned) = work()[0], in_job(work)
        assert found == expected and returned(x) == net(x)
    """)


def test_loader_workers_run_notebook_code_under_every_start_method(notebook):
    notebook.run("""
        import torch
        from torch.utils.data import DataLoader, Dataset
        table = torch.arange(400_000.0)
        class Rows(Dataset):
            def __init__(self, transform):
                self.transform = transform
            def __len__(self):
                return 4
            def __getitem__(self, at):
                return self.transform(table[at])
        def collate(rows):
            return torch.stack(rows) + 1
        rows = Rows(lambda x: x * 2)
        used = DataLoader(
            rows, 2, num_workers=1, collate_fn=collate, persistent_workers=True,
            multiprocessing_context="fork",  # the only kind that works in a kernel
        )
        next(iter(used))
        def work():
            loaders = [
                DataLoader(rows, 2, num_workers=2, collate_fn=collate, multiprocessing_context=method)
                for method in ("fork", "spawn", "forkserver")
            ]
            return [[batch.tolist() for batch in loader] for loader in (used, *loaders)]
    """)
    assert notebook.value("in_job(work)") == [[[1, 3], [5, 7]]] * 4
    notebook.run("del used; import gc; gc.collect()")


def test_tensors_keep_their_ties_both_ways(notebook):
    notebook.run(NET)
    notebook.run("""
        net, base = Net(), torch.zeros(1000, 1000)
        optimiser, row = torch.optim.SGD(net.parameters(), lr=1), base[1]
        odd = [
            torch.ones(2, dtype=torch.bfloat16), torch.empty(0, 3), torch.eye(2).to_sparse(),
            torch.tensor([1j]).conj(), torch.empty(2, device="meta"), torch.tensor(True),
        ]
        def work():
            net(torch.ones(2)).backward()
            optimiser.step()
            row[0] = 7
            return net, optimiser, base[1, :2], odd
        (job,) = launch(work, [{}])
        trained, stepped, corner, returned = job.result()
        assert trained.layer.bias == net.layer.bias - 1 and base.sum() == 0
        assert stepped.param_groups[0]["params"][0] is trained.layer.weight
        assert corner.tolist() == [7, 0] and corner.untyped_storage().nbytes() == 8
        assert repr(returned) == repr(odd)
    """)


def test_what_pytorch_itself_will_not_pickle_travels_both_ways(notebook):
    notebook.run("""
        import torch
        normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 1))
        add, names, x = torch.ops.aten.add, torch._C._jit_get_operation, torch.ones(2)
        def work():
            made = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(2, 2))
            return add(normed(x), 1), callable(names), normed, made, made(x)
        found, _, returned, made, output = in_job(work)
        assert found == normed(x) + 1 == returned(x) + 1 and torch.equal(made(x), output)
    """)


def test_a_failure_describes_tensors(notebook):
    notebook.run(NET + "def work():\n    batch = torch.ones(5, 3)\n    batch @ batch")
    described = "batch = Tensor(shape=(5, 3), dtype=torch.float32, device=cpu)"
    assert described in notebook.fails("in_job(work)")


def test_torch_settings_travel_and_a_late_import_is_seeded(own_notebook):
    own_notebook.run("""
        import torch
        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("high")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        torch.backends.cuda.enable_flash_sdp(False)
        def work(seed):
            print("not imported yet")
            import torch
            cudnn = torch.backends.cudnn
            return (
                torch.rand(1).item(), torch.get_float32_matmul_precision(),
                torch.get_deterministic_debug_mode(), cudnn.benchmark, cudnn.allow_tf32,
                torch.backends.cuda.matmul.allow_tf32, torch.backends.cuda.flash_sdp_enabled(),
            )
        torch.manual_seed(3)
        direct = work(3)
    """)
    assert own_notebook.value("in_job(work, seed=3)") == own_notebook.value("direct")


def test_seeding_torch_leaves_a_jobs_tracebacks_whole(own_notebook):
    own_notebook.run("""
        def work():
            import torch, traceback
            return [frame.name for frame in traceback.extract_stack()][-1:]
    """)
    assert own_notebook.value("in_job(work)") == ["work"]


def test_pytorchs_choices_of_gpu_kernels_arrive(own_notebook):
    own_notebook.run("""
        import torch
        from torch.backends import cuda
        cuda.matmul.allow_fp16_accumulation = True
        cuda.allow_fp16_bf16_reduction_math_sdp(True)
        cuda.preferred_blas_library("cublas")
        def work():
            flags = cuda.matmul.allow_fp16_accumulation, cuda.fp16_bf16_reduction_math_sdp_allowed()
            return *flags, cuda.preferred_blas_library().name
        sweep = launch(work, [{}])
    """)
    assert own_notebook.value("sweep.results()") == [(True, True, "Cublas")]
    assert 'preferred_blas_library("cublas")' in own_notebook.value("sweep.source")


def test_a_jax_array_stays_on_the_cpu_device_that_it_was_put_on(workspace):
    kernel = workspace.kernel(JAX_NUM_CPU_DEVICES="2")
    kernel.run("import jax\nput = jax.device_put(jax.numpy.ones(2), jax.devices('cpu')[1])")
    work = "lambda: (put.device.id, put.committed, put.tolist())"
    assert kernel.value(f"launch({work}, [{{}}]).results()") == [(1, True, [1, 1])]


def test_jax_gives_the_same_numbers_and_returns_host_arrays(own_notebook):
    own_notebook.run("""
        import functools, jax, numpy
        import jax.numpy as jnp
        jax.config.update("jax_enable_x64", True)
        data, key = jnp.linspace(0, 1, 8), jax.random.key(0)
        @jax.custom_jvp
        def square(x):
            return x * x
        square.defjvp(lambda x, dx: (square(x[0]), 2 * x[0] * dx[0]))
        @functools.partial(jax.jit, static_argnames="steps")
        def fit(w, steps):
            for _ in range(steps):
                w -= 0.1 * gradient(w)
            return w
        gradient = jax.grad(lambda w: square(jax.nn.relu(w) * data - 1).mean())
        def work(seed):
            start = jax.random.uniform(jax.random.fold_in(key, seed), (8,))
            return {"w": [fit(start, steps=3)], "key": key, "half": start.astype(jnp.bfloat16)}
        direct, found = work(1), launch(work, [{"seed": 1}], name="jax").results()[0]
        assert {type(each) for each in (*found["w"], found["key"], found["half"])} == {numpy.ndarray}
        assert found["w"][0].dtype == "float64" and (found["w"][0] == direct["w"][0]).all()
        assert launch(work, [{"seed": 1}], name="jax").wait()[0].attempts == 1
    """)


def test_scikit_learn_with_two_workers(own_notebook, workspace):
    workspace.write("scaling.py", "FACTOR = 2")
    own_notebook.run("""
        import joblib, numpy, sklearn
        from sklearn.base import BaseEstimator, TransformerMixin
        from sklearn.datasets import load_iris
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.model_selection import cross_val_score
        from sklearn.pipeline import make_pipeline
        sklearn.set_config(assume_finite=True)
        X, y = load_iris(return_X_y=True)
        def factor():
            import scaling
            return scaling.FACTOR
        class Scale(TransformerMixin, BaseEstimator):
            def fit(self, X, y):
                return self
            def transform(self, X):
                return X[:, :2] * factor()
        def work(seed):
            gate()
            forest = RandomForestClassifier(3, random_state=numpy.random.randint(1000))
            scores = cross_val_score(make_pipeline(Scale(), forest), X, y, n_jobs=2)
            (seen,) = joblib.Parallel(2)([joblib.delayed(factor)()])
            return scores.tolist(), seen, sklearn.get_config()["assume_finite"]
        sweep = launch(work, [{"seed": 4}])
    """)
    workspace.write("scaling.py", "FACTOR = 0")
    workspace.write("go")
    found = own_notebook.value("sweep.results()[0]")
    assert own_notebook.value("sweep[0].log") == ""  # no leaked semaphores
    workspace.write("scaling.py", "FACTOR = 2")
    own_notebook.run("""
        numpy.random.seed(4)
        direct = work(4)
        joblib.externals.loky.get_reusable_executor().shutdown()
    """)
    assert found == own_notebook.value("direct") and found[1:] == (2, True)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_four_jobs_share_one_copy_of_a_gigabyte(notebook, shared_workspace, library):
    notebook.run(f"""
        import {library} as library
        def work(i):
            total = float(data.sum())
            data[i] = 0
            print("ready")
            gate()
            return total, data[:4].tolist()
    """)

    def memory_outside_the_kernel(count):
        notebook.run(f"""
            data = library.ones({count}, dtype=library.float64)
            sweep = launch(work, grid(i=range(4)), jobs_per_gpu=4)
            until(lambda: all("ready" in job.log for job in sweep))
        """)
        total = sum(each.memory_full_info().pss for each in shared_workspace.processes())
        go = shared_workspace.write("go")
        own = [(count, [float(at != i) for at in range(4)]) for i in range(4)]
        assert notebook.value("sweep.results()") == own
        until(lambda: not shared_workspace.processes())
        go.unlink()
        return total

    extra = -memory_outside_the_kernel(4) + memory_outside_the_kernel(2**27)
    print(f"{library}: {extra / 2**30:.3f} GiB above the baseline")
    assert extra < 1.5 * 2**30
