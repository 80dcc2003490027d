"""Configs as people write them: whole objects, nested values, and lists crossed with axes."""

import argparse
import dataclasses
import random

import pytest
from page import Page

from jupyter_gpujobs import grid


@dataclasses.dataclass(frozen=True)
class Optim:
    lr: float = 0.1
    tenth: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "tenth", self.lr / 10)


def test_lists_are_crossed_with_each_other_and_with_axes():
    zipped = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert grid(zipped, [{"c": 5}], d=[6, 7]) == [
        z | {"c": 5, "d": d} for z in zipped for d in (6, 7)
    ]
    assert grid({"a": 1, "b": 2}, a=[3]) == [{"a": 3, "b": 2}]
    assert grid([], a=[1]) == []
    with pytest.raises(ValueError, match="a varies in a list"):
        grid(zipped, a=[1, 2])
    with pytest.raises(ValueError, match="at most 100,000"):
        grid(zipped, c=range(10**9))


def test_a_dotted_key_sets_a_nested_value_in_a_copy():
    base = argparse.Namespace(optim=Optim(), model={"width": 1})
    [made] = grid([base], **{"optim.lr": [1.0], "model.width": [2], "data.size": [3]})
    assert made == argparse.Namespace(optim=Optim(1.0), model={"width": 2}, data={"size": 3})
    assert base == argparse.Namespace(optim=Optim(), model={"width": 1})
    assert grid(**{"a.b": [1]}) == [{"a.b": 1}]
    with pytest.raises(ValueError, match=r"Did you mean optim\.lr\?"):
        grid([base], **{"optim.lrr": [1]})
    with pytest.warns(UserWarning, match="Did you mean width"):
        grid([base], **{"model.widht": [1]})


@pytest.mark.heavy
def test_add_refuses_an_optimiser_that_would_train_nothing(shared):
    shared.run("""
        import torch
        net = torch.nn.Linear(1, 1)
        sgd = torch.optim.SGD(net.parameters(), lr=1)
        def tied(opt, model=None): return opt.param_groups[0]["params"][0] is (model or net).weight
        sweep = launch(tied, [{"opt": sgd}])
    """)
    assert "would get its own copy" in shared.fails("sweep.add([{'opt': sgd}])")
    shared.run("sweep.add([{'opt': sgd, 'model': net}]);")
    assert shared.value("sweep.results()") == [True, True]


@pytest.mark.heavy
def test_a_function_can_take_the_whole_config(shared):
    shared.run("""
        import argparse, dataclasses, typing
        @dataclasses.dataclass
        class Config:
            lr: float = 0
            optim: dict = dataclasses.field(default_factory=dict)
        def train(config): return config
        def typed(settings: Config): return settings
        def mapping(settings: "typing.Mapping[str, float]", verbose=False): return settings
        def default(args=None): return args
        given = [{"lr": 1}, Config(2), argparse.Namespace(lr=3), {"config": 4}, {"optim.lr": 5}]
        sweep = launch(train, given, name="whole")
        assert sweep.results() == [*given[:3], 4, {"optim": {"lr": 5}}]
        assert launch(typed, grid(lr=[1], **{"optim.n": 2})).results() == [Config(1, {"n": 2})]
        assert launch(mapping, grid(lr=[1])).results() == [{"lr": 1}]
        assert launch(default, [{}, {"a": 1}]).results() == [None, {"a": 1}]
        assert launch(lambda lr, optim: lr, [Config(2)]).results() == [2]
        assert sweep.add([Config(6)])[0].result() == Config(6)
        assert launch(train, given, name="whole").wait()[1].attempts == 1
    """)
    assert shared.value("attach('whole')[1].config") == {"lr": 2, "optim": {}}
    assert "Did you mean lr?" in shared.fails("launch(typed, grid(lrr=[1]))")
    assert "does not fit" in shared.fails("launch(lambda rate: 0, grid(lr=[1]))")


@pytest.mark.slow
def test_nested_values_get_columns_and_a_config_objects_seed_is_the_jobs(shared):
    shared.run("""
        import random
        from types import SimpleNamespace
        base = SimpleNamespace(seed=0, optim={"lr": 0, "betas": [1, 2], "name": "adam"})
        made = grid([base], seed=[3, 4], **{"optim.lr": [1], "optim.betas": [[1], [2]]})
        sweep = launch(lambda cfg: [random.random(), cfg.optim], [{"cfg": each} for each in made])
    """)
    assert shared.value("[r[0] for r in sweep.results()]") == [
        random.Random(n).random() for n in (3, 3, 4, 4)
    ]
    frame = shared.value("attach(sweep.name).to_dataframe().filter(like='.').to_dict('list')")
    assert frame == {"cfg.seed": [3, 3, 4, 4], "cfg.optim.betas": [[1], [2], [1], [2]]}
    assert "<b>cfg.optim.betas</b>" in str(shared.run("sweep").displays)
    shared.run("other = launch(lambda data, n: 0, grid(data={'seed': 3}, n=[1, 2]))")
    assert shared.value("other[0].seed != other[1].seed")


@pytest.mark.heavy
def test_omegaconf_arrives_as_itself(shared):
    shared.run("""
        from omegaconf import OmegaConf
        base = OmegaConf.create({"optim": {"lr": 0, "same": "${optim.lr}"}, "sizes": [1, 2]})
        def train(cfg): return type(cfg).__name__, cfg.optim.same
        def again(): return launch(train, grid([base], **{"optim.lr": [1, 2]}), name="omega").wait()
    """)
    assert shared.value("again().results(), base.optim.lr") == (
        [("DictConfig", 1), ("DictConfig", 2)],
        0,
    )
    assert shared.value("again().to_dataframe()['optim.lr'].tolist(), again()[0].attempts") == (
        [1, 2],
        1,
    )
    assert "n=list(...)" in shared.fails("grid(n=base.sizes)")
    shared.run("%%gpu_sweep base.optim.lr=[3, 4]\nbase.optim.same")
    assert shared.value("sweep.results(), sweep.notices") == ([3, 4], [])


@pytest.mark.slow
def test_limit_runs_the_first_configs_and_a_resume_the_rest(shared):
    shared.run("%%gpu_sweep n=range(4) --name trial --limit 2 --wait\nn")
    assert shared.value("sweep.results(), sweep.notices") == ([0, 1], [])
    shared.run("%%gpu_sweep n=range(4) --name trial --wait\nn")
    assert shared.value("[job.attempts for job in sweep], sweep.notices") == ([1] * 4, [])
    shared.run("%%gpu_sweep n=[3] --name trial --wait\nn")
    assert shared.value("sweep.notices") == []
    Page(shared, "attach('trial')").says("Not shown: 3 results")


def test_multi_job_handler_passes_on_whole_lines(shared):
    printed = shared.run("""
        def speak(me, other):
            print(f"{me} begins", end="")
            open(me, "w").close(); gate(other)
            time.sleep(0.3)  # a chance for half a line to be passed on
            print(" and ends\\nlast", end="")
        MultiJobHandler([0, 1], 1).launch(speak, [dict(me="a", other="b"), dict(me="b", other="a")])
    """).stream("stdout")
    assert sorted(printed.splitlines()) == [
        "a begins and ends",
        "b begins and ends",
        "last",
        "last",
    ]


def test_a_suggestion_shows_control_characters_as_text():
    with pytest.warns(UserWarning, match=r"Did you mean lr\\x1b\?"):
        grid([{"optim": {"lr\x1b": 1}}], **{"optim.lr": [2]})
