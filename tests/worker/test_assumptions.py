"""What other libraries assume of a program holds in a job."""

import pytest

pytestmark = pytest.mark.heavy


def test_two_jobs_can_use_accelerates_launcher_at_once(shared):
    shared.run("""
        from accelerate import notebook_launcher
        def rank(n):
            open(f"rank-{n}-{os.environ['RANK']}", "a").close()
            until(lambda: all(os.path.exists(f"rank-{k}-0") for k in range(2)))
        def work(n):
            notebook_launcher(rank, (n,), num_processes=2)
            return n
    """)
    assert shared.value("launch(work, grid(n=range(2))).results()") == [0, 1]


def test_trackers_record_failed_and_cancelled_jobs_as_such(shared, shared_workspace):
    shared.run("""
        def work(how):
            import mlflow, wandb
            mlflow.set_tracking_uri((current_job().path / "mlruns").as_uri())
            mlflow.start_run()
            wandb.init(dir=current_job().path)
            print("up")
            assert how != "fails"
            if how == "cancelled": gate()
        sweep = launch(work, grid(how=["returns", "fails", "cancelled"]))
        until(lambda: "up\\n" in sweep[2].log)
        sweep[2].cancel()

        def recorded(folder):
            import mlflow, struct
            from wandb.proto.wandb_internal_pb2 import Record
            data, at, code = next(folder.glob("wandb/offline*/*.wandb")).read_bytes(), 7, None
            while at < len(data):  # after a header, each record has a checksum, a size and a type
                size = struct.unpack_from("<H", data, at + 4)[0]
                record, at = Record.FromString(data[at + 7 : at + 7 + size]), at + 7 + size
                code = record.exit.exit_code if record.HasField("exit") else code
            [run] = mlflow.MlflowClient((folder / "mlruns").as_uri()).search_runs(["0"])
            return code, run.info.status
    """)
    found = shared.value("[recorded(job.path) for job in sweep.wait()]")
    assert found[:2] == [(0, "FINISHED"), (1, "FAILED")]
    assert (
        found[2][0] != 0 and found[2][1] == "KILLED"
    )  # W&B's helper is signalled too, and may be first


def test_colabs_hugging_face_secret_reaches_jobs_and_no_file(workspace):
    token = "hf_" + "a1B2c3D4" * 4
    workspace.write("../site-packages/google/colab/errors.py", "class Error(Exception): pass")
    workspace.write(
        "../site-packages/google/colab/userdata.py",
        f"def get(name): get_ipython().kernel; return {token!r}",
    )
    path = f"{workspace.root}/site-packages:{workspace.env['PYTHONPATH']}"
    kernel = workspace.kernel(PYTHONPATH=path, HF_HOME=str(workspace.root / "hf"))
    kernel.run("""
        type(get_ipython()).__str__ = lambda _: "<google.colab._shell.Shell object>"
        def work():
            import huggingface_hub
            print(token := huggingface_hub.get_token())
            return len(token)
        sweep = launch(work, [{}], name="kept")
    """)
    assert kernel.value("sweep.results(), sweep[0].log") == ([len(token)], "<hidden: HF_TOKEN>\n")
    assert kernel.value("launch(lambda: os.getenv('HF_TOKEN'), [{}]).results()") == [None]
    files = [each for each in workspace.store.rglob("*") if each.is_file()]
    assert not [each for each in files if token.encode() in each.read_bytes()]


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_loading_a_keras_model_starts_no_device_in_the_kernel(workspace, backend):
    gpus = workspace.cards("16")
    workspace.write(  # as JAX's CUDA plugin does
        "../site-packages/jax_plugins/simulated.py", "import simcuda\ninitialize = simcuda.init"
    )
    path = f"{workspace.root}/site-packages:{workspace.env['PYTHONPATH']}"
    kernel = workspace.kernel(PYTHONPATH=path, KERAS_BACKEND=backend, JAX_PLATFORMS="")
    if backend == "torch":
        kernel.run("""
            import simcuda, torch  # with the `is_available` of a CUDA build
            def is_available():
                return os.getenv("PYTORCH_NVML_BASED_CUDA_CHECK") != "1" and simcuda.init()
        """)
    kernel.run("""
        def work():
            import keras, numpy
            model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
            return model, float(model.predict(numpy.ones((1, 2)), verbose=0)[0, 0])
        sweep = launch(work, [{}]).wait()
    """)
    kernel.run("torch.cuda.is_available = is_available" if backend == "torch" else "")
    kernel.run("[(model, expected)] = sweep.results()")

    def has_started():
        return kernel.pid in {event["pid"] for event in gpus.events("init")}

    assert not has_started()
    kernel.run("import numpy; found = float(model.predict(numpy.ones((1, 2)), verbose=0)[0, 0])")
    assert kernel.value("found == expected")
    assert has_started() or backend == "torch"  # the user's own use of JAX still gets the GPU
