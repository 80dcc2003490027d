"""A config's values arrive as one whole with the function, as they would in a direct call."""

import pytest

MODEL = """
class Model:
    def __init__(self): self.weights = [0]
class Stepper:
    def __init__(self, weights, size): self.weights, self.size = weights, size
    def step(self): self.weights[0] += self.size
model = Model()
"""


def test_a_value_shares_objects_with_the_function_and_with_other_values(notebook):
    notebook.run(f"""{MODEL}
def on_global(stepper): stepper.step(); return model.weights
def on_argument(stepper, model, twin): stepper.step(); return model.weights, twin is model
steppers = [Stepper(model.weights, size) for size in (1, 2)]
other = Model()
configs = [
    dict(stepper=steppers[0], model=model, twin=model),
    dict(twin=model, model=model, stepper=steppers[0]),
    dict(model=other, stepper=steppers[0], twin=model),
]
""")
    assert notebook.value("launch(on_global, grid(stepper=steppers)).results()") == [[1], [2]]
    assert notebook.value("launch(on_argument, configs).results()") == [
        ([1], True),
        ([1], True),
        ([0], False),
    ]


@pytest.mark.heavy
def test_such_a_value_never_runs_against_another_launchs_function(shared):
    shared.run(f"""{MODEL}
import optuna
def work(stepper): gate(); stepper.step(); return 1 / (model.weights[0] - 1)
def start(*sizes):
    return launch(work, grid(stepper=[Stepper(model.weights, s) for s in sizes]), name="x")
sweep = start(1)
start(1)
""")
    assert "cannot join it" in shared.fails("start(1, 2)")
    shared.run("""
        open("go", "w").close()
        sweep.wait()
        later = launch_study(work, optuna.create_study(), lambda trial: {}, 0, name="x").wait()
    """)
    assert "tied to the code of an earlier" in shared.value("later.retry_failed().wait()[0].reason")


@pytest.mark.heavy
def test_an_optimiser_as_an_axis_trains_the_notebooks_model(shared):
    shared.run("""
        import torch
        net = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(net.weight)
    """)
    shared.run("""
        %%gpu_sweep optimiser=[torch.optim.SGD(net.parameters(), lr) for lr in (0.25, 0.5)]
        net(torch.ones(1)).backward()
        optimiser.step()
        net.weight.item()
    """)
    assert shared.value("sweep.results()") == [-0.25, -0.5]
    added = shared.fails("sweep.add(grid(optimiser=torch.optim.SGD(net.parameters())))")
    assert "not train the job's model" in added


def test_a_numpy_seed_in_a_dataclass_is_the_seed(shared):
    shared.run("""
        import dataclasses, numpy
        Config = dataclasses.make_dataclass("Config", ["seed"])
        sweep = launch(lambda seed: current_job().seed, map(Config, numpy.arange(2)))
    """)
    assert shared.value("sweep.results()") == [0, 1]


def test_writes_to_a_memory_map_or_a_part_of_one_reach_its_file(shared):
    shared.run("""
        import numpy
        table = numpy.memmap("table.dat", dtype="i4", mode="w+", shape=(2, 3))
        def fill(column, at):
            column[:] = at + 1
            table[1, at] *= 10
            column.flush()
        launch(fill, [dict(column=table[:, at], at=at) for at in range(3)]).results()
    """)
    assert shared.value("table.tolist()") == [[1, 2, 3], [10, 20, 30]]


def test_a_copy_on_write_map_is_copied_only_once_it_has_been_edited(shared):
    shared.run("""
        import numpy
        numpy.save("rows.npy", numpy.arange(3))
        rows = numpy.load("rows.npy", mmap_mode="c")
        def look(): return type(rows).__name__, rows.tolist()
    """)
    assert shared.value("rows.sum() and launch(look, [{}]).results()") == [("memmap", [0, 1, 2])]
    shared.run("rows -= 1")
    assert shared.value("launch(look, [{}]).results()") == [("ndarray", [-1, 0, 1])]


def test_closures_share_their_variables_and_keep_their_identity(shared):
    shared.run("""
        def counter():
            count = 0
            def bump(): nonlocal count; count += 1
            return [bump, lambda: count]
        pair = counter()
        def work(bump): bump(); return pair[1](), bump is pair[0]
    """)
    assert shared.value("launch(work, grid(bump=pair[:1])).results()") == [(1, True)]


def test_a_config_object_that_is_edited_later_shows_as_it_was_launched(shared):
    shared.run("""
        import argparse
        args = argparse.Namespace(lr=0.1)
        sweep = launch(lambda **_: 0, [dict(args=args, seed=2**62 + 1), {}])
        args.lr = 0.2
    """)
    assert shared.value("sweep[0].config['args'].lr") == 0.1
    assert shared.value("sweep.to_dataframe().seed[0]") == 2**62 + 1


@pytest.mark.heavy
def test_a_captured_handle_is_for_the_jobs_that_it_had(shared):
    shared.run("""
        def stage(*n, sign=1):
            return launch(lambda n: sign * n, grid(n=n), name="one", if_changed="rerun").wait()
        old = stage(1, 2)
        job = old[1]
        def read(): return old.results(), job.result(), job.index
    """)
    for since in ("stage(3, 2)", "stage(3)", "stage(1, 2, sign=-1)"):
        results, result, index = shared.value(f"{since} and launch(read, [{{}}]).results()[0]")
        assert (results, result, index) == ([1, 2], 2, 1)
    assert "has been deleted" in shared.fails("old.delete(); launch(read, [{}]).results()")


@pytest.mark.slow
def test_many_small_arrays_and_arrays_of_dates_are_shared(shared):
    shared.run("""
        import numpy as np, psutil
        images = [np.full((32, 32, 3), at % 251, np.uint8)[:, ::-1 if at % 2 else 1] for at in range(20_000)]
        dates = np.arange(5_000_000).astype("datetime64[s]")
        def is_shared(array):
            while isinstance(array, np.ndarray): array = array.base
            return type(getattr(array, "obj", None)).__name__ == "mmap"
        def work(own):
            before = int(images[-1][0, 0, 0]), int(own[-1][0]), str(dates[-1]), dates.dtype.name
            images[-1] += 1
            own[-1] += 1
            return before, [sum(map(is_shared, each)) / len(each) > 0.7 for each in (images, own, [dates])]
        rows = [np.full(500, at) for at in range(10_000)]
        sweep = launch(work, [{"own": rows}] * 2, gpu_ids=0)
    """)  # noqa: E501
    before = 19_999 % 251, 9999, "1970-02-27T20:53:19", "datetime64[s]"
    assert shared.value("sweep.results()") == [(before, [True] * 3)] * 2
    assert shared.value("(sweep.path / 'journal.jsonl').stat().st_size") < 100_000
