"""Mistakes raise at launch, name the culprit, and start nothing."""

import dataclasses
import inspect
import itertools
import re
from datetime import timedelta
from pathlib import Path

import numpy
import pandas
import pytest

import jupyter_gpujobs
from jupyter_gpujobs import grid
from jupyter_gpujobs.client import configs
from jupyter_gpujobs.store import options
from jupyter_gpujobs.store.records import WHOLE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("[{'lr': 1}, {'lr': 1, 'widht': 2}]", "configs[1] does not fit train(lr, width=1)"),
        ("[{'lr': 1, 'widht': 2}]", "Did you mean width?"),
        ("[{'width': 1}]", "missing a required argument: 'lr'"),
        ("{'lr': [1, 2]}", "configs is a single dict"),
        ("[0.1]", "configs[0] is 0.1"),
        ("[{1: 2}]", "keys must be argument names"),
        ("'lr'", "must be a list of dicts"),
        ("({'lr': n} for n in __import__('itertools').count())", "limit of 100,000"),
        ("grid(lr=range(10**30))", "at most 100,000"),
        ("grid(lr=range(1000), width=range(1000))", "1,000 lr x 1,000 width"),
        ("ok, gpu_ids=[0, 5]", "there is no GPU 5. Choose from 0 (Simulated GPU 16GB), 1"),
        ("ok, gpu_ids=[]", "gpu_ids must be"),
        ("ok, gpu_ids='0,1'", "gpu_ids must be"),
        ("ok, jobs_per_gpu=0", "jobs_per_gpu must be a whole number from 1"),
        ("ok, jobs_per_gpu=0.5", "jobs_per_gpu must be"),
        ("ok, gpus_per_job=3", "only 2 GPU(s)"),
        ("ok, job_per_gpu=2", "Did you mean jobs_per_gpu?"),
        ("ok, gpu_memory=6", "a size with its unit"),
        ("ok, gpu_memory='17GB'", "GPU 0 has 16 GB"),
        ("ok, timeout='soon'", "timeout must be"),
        ("ok, if_changed='yes'", "if_changed must be"),
        ("ok, name=''", "name must be"),
        ("ok, env={'A': None}", "env must be"),
        ("ok, env={'CUDA_VISIBLE_DEVICES': '0'}", "Use gpu_ids"),
    ],
)
def test_a_mistake_raises_before_anything_starts(shared, shared_workspace, arguments, message):
    shared.run("def train(lr, width=1): pass\nok = [{'lr': 1}]")
    shared.run(f"""
        try: launch(train, {arguments})
        except (TypeError, ValueError) as error: said = str(error)
    """)
    assert message in shared.value("said")
    assert not shared_workspace.processes() and not list(shared_workspace.store.glob("[!.]*"))


def test_grid_varies_the_last_axis_fastest():
    assert grid(a=[1, 2], name="xy", b=range(2)) == [
        {"a": a, "name": "xy", "b": b} for a, b in itertools.product([1, 2], [0, 1])
    ]


def test_grid_knows_axes_from_fixed_values():
    matrix = numpy.eye(2)
    first, second = grid(lr=numpy.array([0.5, 2.0]), m=matrix, d={"k": 1}, s=[{1, 2}], t=((1, 2),))
    assert first == {"lr": 0.5, "m": matrix, "d": {"k": 1}, "s": {1, 2}, "t": (1, 2)}
    assert type(second["lr"]) is float
    assert grid() == [{}] and grid(a=[], b=range(10**30)) == []


def test_grid_refuses_what_could_be_an_axis_or_one_value():
    for value, advice in (({1, 2}, "sorted"), ({"a": 1}.keys(), "list"), (iter("ab"), "list")):
        with pytest.raises(TypeError, match=rf"write m={advice}\("):
            grid(m=value)
    with pytest.raises(TypeError, match=r"write grid\(\*\*dict\)"):
        grid({"lr": [1, 2]})
    assert grid({"lr": 1}) == [{"lr": 1}] and grid([{"lr": [1, 2]}]) == [{"lr": [1, 2]}]


def test_a_dataframe_keeps_its_types_and_leaves_gaps_out():
    frame = pandas.DataFrame({"lr": [0.1, 0.2], "depth": [2, 3], "act": ["relu", None]})
    rows = configs.normalise(frame)
    assert rows == [{"lr": 0.1, "depth": 2, "act": "relu"}, {"lr": 0.2, "depth": 3}]
    assert type(rows[0]["depth"]) is int
    assert configs.normalise(pandas.DataFrame({"depth": [2, None]})) == [{"depth": 2.0}, {}]


def test_configs_are_captured_as_they_are_yielded():
    @dataclasses.dataclass
    class Config:
        lr: float

    def reusing():
        config = {}
        for config["lr"] in (1, 2):
            yield config
        config = Config(0)
        for config.lr in (3, 4):
            yield config

    found = configs.normalise(reusing())
    assert [each["lr"] for each in found] == [1, 2, 3, 4]
    assert [each[WHOLE] for each in found[2:]] == [Config(3), Config(4)]


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("timeout", "90s", 90),
        ("timeout", "1h30m", 5400),
        ("timeout", "1.5 h", 5400),
        ("timeout", timedelta(minutes=2), 120),
        ("gpu_memory", "6GB", 6 * 2**30),
        ("gpu_memory", "1.5 GiB", 3 * 2**29),
        ("gpu_ids", (1, 1, 0), [1, 0]),
        ("gpu_ids", numpy.int64(2), [2]),
    ],
)
def test_options_are_read(name, given, value):
    assert getattr(options.check({name: given}), name) == value


@pytest.mark.parametrize("name", ["launch", "launch_widget", "launch_study"])
def test_every_option_is_visible_to_help(name):
    function = getattr(jupyter_gpujobs, name)
    parameters = inspect.signature(function).parameters
    for option in options.FIELDS:
        assert parameters[option].kind is inspect.Parameter.KEYWORD_ONLY
        assert f"\n{option}: " in function.__doc__


CALLS = """
from datetime import timedelta
from jupyter_gpujobs import launch, launch_study, launch_widget
def f() -> None: ...
sweep = launch(func=f, configs=[{}], gpu_ids=0, gpu_memory="6GB", timeout=timedelta(1), env={"A": 1})
launch_widget(f, [], wait=True, gpu_ids=range(2), jobs_per_gpu="auto", timeout="2h").results()
launch_study(f, None, {}, 3, metric="loss", wait=False, if_changed="keep", name="x")
sweep.configure(now=True, retries=1, timeout=None)
launch(f, [], retires=1)  # wrong
launch(f, [], retries="1")  # wrong
launch(f, [], wait=True)  # wrong
launch(f, []).result()  # wrong
launch_widget(f, [], if_changed="yes")  # wrong
launch_widget(f, [], gpu_memory=6)  # wrong
launch_study(f, None, {}, 3, retires=1)  # wrong
sweep.configure(name="x")  # wrong
"""


@pytest.mark.heavy
def test_a_type_checker_knows_the_options(workspace):
    path = Path(jupyter_gpujobs.__file__).parents[1]
    arguments = [
        "--follow-imports=silent",
        "--no-site-packages",
        workspace.write("calls.py", CALLS),
    ]
    said = workspace.python("-m", "mypy", *arguments, check=False, MYPYPATH=str(path)).stdout
    lines = enumerate(CALLS.strip().splitlines(), 1)
    wrong = [number for number, line in lines if line.endswith("# wrong")]
    assert [int(each) for each in re.findall(r"calls.py:(\d+): error", said)] == wrong, said
    assert 'did you mean "retries"?' in said
