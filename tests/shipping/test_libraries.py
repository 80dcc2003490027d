"""Real libraries' classes, settings and registries give in a job what they give in the notebook."""

import pytest
from cells import compare, play, swept

pytestmark = pytest.mark.heavy


@pytest.fixture
def notebook(workspace):
    return workspace.kernel(KERAS_BACKEND="jax")


def same_as_the_cell(kernel, workspace, text, configs):
    """The jobs' results, which must be those of direct calls, and survive a resume."""
    play(kernel, workspace, text)
    kernel.run(f"run = lambda: launch(work, {configs}, name='x')\nfirst = run().results()")
    assert kernel.value("(again := run()).results() == first, again.notices") == (True, [])
    assert kernel.value("first") == kernel.value(f"[work(**config) for config in {configs}]")
    return kernel.value("first")


def test_flax_and_equinox_train(notebook, workspace):
    text = """
        import dataclasses, jax, jax.numpy as jnp, optax, equinox as eqx, flax.linen as nn
        from flax import struct
        from flax.training.train_state import TrainState
        class State(TrainState):
            scale: float = 1.0
            label: str = struct.field(pytree_node=False, default="a")
        class Net(nn.Module):
            width: int = 3
            @nn.compact
            def __call__(self, x):
                return nn.Dense(1)(nn.tanh(nn.Dense(self.width)(x)))
        class Line(eqx.Module):
            slope: jax.Array = eqx.field(converter=lambda value: jnp.asarray(value, float))
            power: int = eqx.field(static=True, default=1)
            def __call__(self, x):
                return self.slope * x**self.power
        class Stack(eqx.Module):
            line: Line
            def __init__(self, slope):
                super().__init__()
                self.line = Line(slope)
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Pair:
            left: float
            right: float
        @struct.dataclass
        class Step:
            size: float
        @jax.tree_util.register_pytree_node_class
        class Box:
            def __init__(self, value): self.value = value
            def tree_flatten(self): return (self.value,), None
            @classmethod
            def tree_unflatten(cls, _, parts): return cls(*parts)
        x, captured = jnp.ones((4, 2)), Stack(2)
        @jax.jit
        def step(state):
            loss = lambda p: state.scale * ((state.apply_fn(p, x) - 1) ** 2).mean()
            return state.apply_gradients(grads=jax.grad(loss)(state.params)), loss(state.params)
        def work(scale):
            params = Net().init(jax.random.key(0), x)
            state = State.create(apply_fn=Net().apply, params=params, tx=optax.sgd(0.1), scale=scale)
            for _ in range(3):
                state, loss = step(state)
            gradient = eqx.filter_jit(eqx.filter_grad(lambda m: (m.line(scale) - 1) ** 2))
            trained = eqx.apply_updates(captured, jax.tree.map(lambda g: -0.1 * g, gradient(captured)))
            leaves = jax.tree.leaves([Pair(1, 2), Step(3), Box(4), Line(5)])
            return round(float(loss), 5), round(float(trained.line.slope), 5), list(map(float, leaves))
    """
    small, large = same_as_the_cell(notebook, workspace, text, "grid(scale=[0.5, 2.0])")
    assert small[0] != large[0] and large[1:] == (0.8, [1, 2, 3, 4, 5])
    notebook.run("""
        def define():
            class Made(eqx.Module):
                value: float
            @jax.tree_util.register_dataclass
            @dataclasses.dataclass
            class Two:
                a: float
                b: float
            return Made(1.0), Two(2.0, 3.0), Stack(4)
    """)
    leaves = "[float(leaf) for leaf in jax.tree.leaves(launch(define, [{}]).results())]"
    assert notebook.value(leaves) == [1, 2, 3, 4]


def test_keras_trains_with_its_policy_and_custom_layers(notebook, workspace):
    text = """
        import keras, numpy
        keras.mixed_precision.set_global_policy("mixed_float16")
        @keras.saving.register_keras_serializable("mine")
        class Double(keras.layers.Layer):
            def call(self, x):
                return 2 * x
        x = numpy.ones((8, 2), "float32")
        def train(lr):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1), Double()])
            model.compile(keras.optimizers.SGD(lr), "mse")
            return model, model.fit(x, x[:, :1], epochs=2, verbose=0).history["loss"][-1]
        def work(lr):
            model, loss = train(lr)
            name = keras.saving.get_registered_name(Double)
            return model.layers[0].compute_dtype, round(loss, 3), name
    """
    [(dtype, _, name)] = same_as_the_cell(notebook, workspace, text, "grid(lr=[0.01])")
    assert (dtype, name) == ("float16", "mine>Double")
    notebook.run("model, _ = launch(train, grid(lr=[0.01])).results()[0]")
    assert notebook.value("type(model.layers[1]) is Double")
    assert notebook.value(
        "launch(lambda: float(model(x).sum()), [{}]).results() == [model(x).sum()]"
    )
    notebook.run("keras.mixed_precision.set_global_policy('float32')")
    assert "dtype_policy" in notebook.fails("run()")


@pytest.mark.parametrize("shares", ["a whole model", "some layers"])
def test_keras_objects_keep_their_ties_and_seeds(notebook, workspace, shares):
    made = {"a whole model": "base", "some layers": "keras.Model(x, top(hidden))"}[shares]
    text = f"""
        import keras, numpy
        from keras.layers import Dense, Dropout
        keras.utils.set_random_seed(0)
        x = keras.Input((2,))
        hidden, top, optimiser = Dense(8)(x), Dense(1), keras.optimizers.SGD(1e-9)
        base = keras.Model(x, hidden)
        other = {made}
        ---
        model = keras.Sequential([x, base, Dropout(0.5), Dense(1)])
        model.compile(optimiser, "mse")
        unbuilt = keras.Sequential([Dense(1)])
        def work():
            optimiser.learning_rate.assign(0.1)
            model.fit(numpy.eye(2), numpy.ones(2), shuffle=False, verbose=0)
            return [each(numpy.eye(2)).tolist() for each in (other, unbuilt)]
    """
    play(notebook, workspace, text)
    assert notebook.value("launch(work, [{}]).results()") == [notebook.value("work()")]


def test_keras_models_of_one_graph_train_together(notebook, workspace):
    body = "whole.compile('sgd', 'mse'); whole.fit(X, X, verbose=0, shuffle=False, epochs=n)"
    text = f"""
        import keras, numpy
        keras.utils.set_random_seed(0)
        n, X, x = 1, numpy.eye(2), keras.Input((2,))
        code = keras.layers.Dense(1)(x)
        whole, encoder = keras.Model(x, keras.layers.Dense(2)(code)), keras.Model(x, code)
        ---
        %%gpu_sweep n=[1]
        {body}
        encoder(X).tolist()
    """
    results = swept(notebook, workspace, text)
    notebook.run(body)
    assert results == [notebook.value("encoder(X).tolist()")]


def test_keras_objects_have_what_their_archives_lack(notebook, workspace):
    text = """
        import keras, numpy
        class Scaled(keras.layers.Layer):
            beta = 1.0
            def call(self, x): return x * self.beta
        def cubic(y, guess): return abs(y - guess) ** 3
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1), Scaled()])
        model.compile("sgd", cubic)
        model.layers[1].beta, model.layers[0].bias.trainable = 5.0, False
        own, mean = keras.optimizers.SGD(0.1, momentum=0.9), keras.metrics.Mean()
        def step(value):
            own.apply([numpy.ones((2, 1), "float32")], model.trainable_weights)
            mean.update_state([value])
        step(5.0)
        def work():
            step(1.0)
            return model.evaluate(numpy.eye(2), numpy.ones(2), verbose=0), float(mean.result())
    """
    play(notebook, workspace, text)
    assert notebook.value("launch(work, [{}]).results()") == [notebook.value("work()")]


def test_a_keras_model_keeps_its_regularisers_and_its_metric_objects(notebook, workspace):
    text = """
        import keras, numpy
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), keras.layers.Dense(1)])
        error = keras.metrics.MeanAbsoluteError()
        model.layers[0].kernel_regularizer = keras.regularizers.L2(1.0)  # too late to count
        model.layers[1].kernel.regularizer = keras.regularizers.L1(1.0)
        model.compile("sgd", "mse", metrics=[keras.metrics.R2Score(), error])
        model.evaluate(numpy.eye(2), numpy.eye(2)[:, :1], verbose=0)
        def work():
            before = float(error.result())
            scores = model.evaluate(numpy.eye(2), numpy.eye(2)[:, 1:], verbose=0)
            return before, scores, float(error.result())
    """
    play(notebook, workspace, text)
    assert notebook.value("launch(work, [{}]).results()") == [notebook.value("work()")]


def test_a_traced_graph_keeps_its_hooks(notebook, workspace):
    text = """
        import torch
        graph = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU()))
        graph.register_forward_hook(lambda graph, x, named, y: y + 10, with_kwargs=True)
        def work(): return graph(torch.tensor(1)).item()
    """
    compare(notebook, workspace, text, [11])


def test_objects_have_the_edits_that_their_own_pickles_lack(notebook, workspace):
    text = """
        import sympy, tokenizers
        from PIL import Image, ImageOps
        (tags := Image.Exif())[274] = 1
        Image.new("RGB", (4, 2)).save("photo.jpg", exif=tags)
        photo = Image.open("photo.jpg")
        photo.getexif()[274] = 6  # which turns it
        factored = sympy.factor(2 * sympy.Symbol("x") + 2)
        raw = tokenizers.Tokenizer(tokenizers.models.BPE({"<": 0, ">": 1}, []))
        raw.add_special_tokens(["<>"])
        raw.encode_special_tokens = True
        def work(): return ImageOps.exif_transpose(photo).size, str(factored), raw.encode("<>").ids
    """
    compare(notebook, workspace, text, [((2, 4), "2*(x + 1)", [0, 1])])


def test_a_scripted_model_stays_tied_to_its_optimiser(notebook, workspace):
    text = """
        import torch
        eager = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
        torch.nn.init.zeros_(eager[0].weight)
        model = torch.jit.script(eager)
        optimiser = torch.optim.SGD(model.parameters(), 1)
        def work():
            model(x := torch.ones(1)).backward()
            optimiser.step()
            return model(x).item(), eager(x).item()
    """
    compare(notebook, workspace, text, [(-1, -1)])


def test_a_copied_transformer_gives_its_hidden_states(notebook, workspace):
    text = """
        import torch, transformers
        sizes = dict(vocab_size=8, hidden_size=4, num_attention_heads=1, intermediate_size=4)
        model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, **sizes))
        def work(): return len(model(torch.tensor([[1]]), output_hidden_states=True).hidden_states)
    """
    compare(notebook, workspace, text, [3])


def test_pytorchs_hooks_stay_apart_and_can_be_removed(notebook, workspace):
    text = """
        import torch
        def add_ten(weight): weight.grad += 10
        layer, weight = torch.nn.Identity(), torch.ones(1, requires_grad=True)
        layer.register_forward_hook(lambda layer, x, y: y + 1)
        handle = weight.register_hook(lambda gradient: gradient * 0)
        weight.register_post_accumulate_grad_hook(add_ten)
        def work():
            layer.register_forward_hook(lambda layer, x, y: y + 100)
            handle.remove()
            (weight * 2).sum().backward()
            return layer(torch.tensor(0)).item(), weight.grad.item()
    """
    compare(notebook, workspace, text, [(101, 12)])


def test_a_gradient_does_not_end_silently_at_a_copy(notebook):
    notebook.run("import torch\nweight = torch.ones(1, requires_grad=True)")
    notebook.run("tripled = weight * 3")
    assert notebook.value("launch(lambda: tripled.item(), [{}]).results()") == [3]
    launched = "launch(lambda: (tripled.backward(), weight.grad.item()), [{}]).wait()"
    assert "%%gpu_setup" in notebook.value(f"{launched}[0].reason")
    notebook.run("%%gpu_setup\ntripled = weight * 3")
    assert notebook.value(f"{launched}.results()") == [(None, 3)]


def test_a_palette_and_the_codes_of_categories_arrive(notebook, workspace):
    text = """
        import polars
        from PIL import Image
        mask = Image.new("RGB", (1, 1), (10, 20, 30)).quantize()
        held_out = polars.Series(["z", "b", "a"], dtype=polars.Categorical)[2:]
        def work(): return mask.convert("RGB").getpixel((0, 0)), held_out.to_physical().item()
    """
    compare(notebook, workspace, text, [((10, 20, 30), 2)])
    returned = "launch(lambda: mask, [{}]).results()[0].convert('RGB').getpixel((0, 0))"
    assert notebook.value(returned) == (10, 20, 30)


def test_polars_prints_as_it_does_in_the_notebook(own_notebook, workspace):
    text = """
        import polars
        polars.Config.set_float_precision(2)
        def work(): return "0.33 " in str(polars.DataFrame({"loss": [1 / 3]}))
    """
    compare(own_notebook, workspace, text, [True])


def test_categories_are_sent_only_to_jobs_that_may_use_them(notebook, workspace):
    notebook.run(
        "import polars\nusers = polars.Series(range(10**5)).cast(str).cast(polars.Categorical)"
    )
    assert notebook.value("launch(lambda: 1, [{}], name='plain').results()") == [1]
    [manifest] = workspace.store.rglob("manifest.json")
    assert manifest.stat().st_size < 10**5


def test_pytorch_is_in_the_context_that_a_cell_entered(notebook, workspace):
    text = """
        import torch
        torch.autocast("cpu", dtype=torch.bfloat16).__enter__()
        torch.backends.mha.set_fastpath_enabled(False)
        def work():
            product = torch.ones(1, 1) @ torch.ones(1, 1)
            return str(product.dtype), torch.backends.mha.get_fastpath_enabled()
    """
    expected = [("torch.bfloat16", False)]
    compare(notebook, workspace, text, expected)
    assert notebook.value("launch(work, [{}] * 2, reuse=True).results()") == expected * 2


def test_a_private_flag_that_a_helper_switches_off_stays_off(notebook, workspace):
    text = """
        import torch
        def set_up():
            torch.distributions.Distribution.set_default_validate_args(False)
            return torch.device("cpu")
        device = set_up()
        def work(): return torch.distributions.Normal(0.0, -1.0).scale.item()
    """
    compare(notebook, workspace, text, [-1])


def test_a_captured_keras_model_counts_as_changed_only_if_it_is(notebook):
    notebook.run("""
        import keras, numpy
        def build():
            keras.backend.clear_session(), keras.utils.set_random_seed(0)
            return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), keras.layers.Dense(1)])
        def work(): return float(model(numpy.ones((1, 2))).sum())
        def run(): return launch(work, [{}], name="kept").wait()
    """)
    notebook.run("first = model = build()\nrun();")
    notebook.run("model = build()")
    assert notebook.value("[(job.attempts, job.result() == work()) for job in run()]") == [
        (1, True)
    ]
    notebook.run("model.layers[1].bias.assign([1.0]);")
    assert "model" in notebook.fails("run()")


def test_gymnasium_trains_on_registered_environments(notebook, workspace):
    text = """
        import gymnasium as gym, numpy
        class Coin(gym.Env):
            action_space = observation_space = gym.spaces.Discrete(2)
            def reset(self, seed=None, options=None):
                super().reset(seed=seed)
                return 0, {}
            def step(self, action):
                return 0, float(action), True, False, {}
        gym.register("Coin-v0", entry_point=Coin)
        gym.register("Named-v0", entry_point="__main__:Coin")
        pole = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
        gym.register("Short-v0", entry_point=pole, max_episode_steps=3)
        def work(name):
            env, values = gym.make(name), numpy.zeros(2)
            for episode in range(6):
                env.reset(seed=episode)
                values[episode % 2] += 0.5 * (env.step(episode % 2)[1] - values[episode % 2])
            return values.tolist(), env.spec.max_episode_steps
    """
    results = same_as_the_cell(
        notebook, workspace, text, "grid(name=['Coin-v0', 'Named-v0', 'Short-v0'])"
    )
    assert results == [([0, 0.875], None), ([0, 0.875], None), ([0.875, 0.875], 3)]


def test_registries_and_settings(notebook, workspace):
    text = """
        import decimal, logging, pandas, seaborn, matplotlib.pyplot as plt
        from fastprogress import master_bar, progress_bar
        from omegaconf import OmegaConf
        from tqdm.auto import tqdm
        OmegaConf.register_new_resolver("twice", lambda x: 2 * x)
        OmegaConf.register_new_resolver("largest", max)
        @pandas.api.extensions.register_dataframe_accessor("mine")
        class Mine:
            def __init__(self, frame):
                self.width = frame.shape[1]
        tqdm.pandas()
        pandas.options.display.max_rows = 7
        seaborn.set_theme()
        decimal.getcontext().prec = 3
        logging.basicConfig(style="$", format="said $message")
        def work():
            frame = pandas.DataFrame({"a": [1, 2]})
            config = OmegaConf.create({"a": "${twice:4}", "b": "${largest:1,2}"})
            outer = master_bar(range(1))
            bars = [n for _ in outer for n in progress_bar([5], parent=outer)]
            logging.warning("this")
            return (
                config.a, config.b, frame.mine.width, frame.a.progress_apply(str).tolist(), bars,
                plt.imshow([[1]]).cmap.name, pandas.get_option("display.max_rows"),
                str(decimal.Decimal(1) / 3),
            )
    """
    compare(notebook, workspace, text, [(8, 2, 1, ["1", "2"], [5], "rocket", 7, "0.333")])
    assert "said this" in notebook.value("sweep[0].log")
    heavy = "[name for name in ('seaborn', 'pandas', 'matplotlib') if name in sys.modules]"
    assert notebook.value(f"launch(lambda: {heavy}, [{{}}]).results()") == [[]]


def test_settings_arrive_after_real_use_and_what_that_left_does_not(notebook, workspace):
    text = """
        import accelerate, datasets, sklearn, torch
        datasets.disable_caching()
        rows = datasets.Dataset.from_dict({"a": [1, 2]}).map(lambda row: row)
        @torch.library.custom_op("mine::next", mutates_args=())
        def following(x: torch.Tensor) -> torch.Tensor:
            return x + 1
        sklearn.set_config(assume_finite=True)
        torch._dynamo.config.recompile_limit = 99
        net = torch.nn.Linear(1, 2)
        torch.optim.Adam(net.parameters()).step()
        out = torch.compile(net, backend="eager")(torch.ones(1))
        accelerator = accelerate.Accelerator(gradient_accumulation_steps=4)
        def work():
            return (
                datasets.is_caching_enabled(), len(rows), torch.ops.mine.next(torch.ones(1)).item(),
                sklearn.get_config()["assume_finite"], torch._dynamo.config.recompile_limit,
                accelerator.gradient_accumulation_steps, accelerate.state.GradientState().num_steps,
                len(torch.compile(net, backend="eager")(torch.ones(1))),
            )
    """
    assert same_as_the_cell(notebook, workspace, text, "[{}]") == [(False, 2, 2, True, 99, 4, 4, 2)]


def test_a_store_a_plug_in_and_an_environment_arrive_but_a_trials_run_does_not(notebook, workspace):
    body = """
        run = mlflow.start_run()
        with hydra.initialize(version_base=None), h5py.File("data.h5") as file:
            found = hydra.compose("mine").rate * n, int(file["x"][5])
        name = mlflow.get_experiment(run.info.experiment_id).name
        *found, name, gymnasium.make("CartPole-v1").spec.max_episode_steps"""
    text = f"""
        import gymnasium, h5py, hdf5plugin, hydra, mlflow
        from hydra.core.config_store import ConfigStore
        n = 1
        mlflow.set_tracking_uri("file:" + os.path.abspath("runs"))
        mlflow.set_experiment("tried")
        ConfigStore.instance().store(name="mine", node=dict(rate=3))
        pole = gymnasium.spec("CartPole-v1").entry_point
        gymnasium.register("CartPole-v1", entry_point=pole, max_episode_steps=7)
        with h5py.File("data.h5", "w") as made:
            made.create_dataset("x", data=range(100), **hdf5plugin.Zstd())
        ---{body}
        ---
        %%gpu_sweep n=[2]{body}
    """
    assert swept(notebook, workspace, text) == [(6, 5, "tried", 7)]


@pytest.mark.parametrize("first", [True, False], ids=["us first", "us last"])
def test_a_scripts_settings_arrive(workspace, first):
    ours = "from jupyter_gpujobs import launch"
    done = workspace.script(
        f"""
        {ours * first}
        import gymnasium, keras, pandas, sklearn
        from omegaconf import OmegaConf
        from tqdm import tqdm
        keras.mixed_precision.set_global_policy("mixed_float16")
        gymnasium.register("Mine-v0", entry_point="no:where")
        OmegaConf.register_new_resolver("largest", max)
        pandas.set_option("display.max_rows", 7)
        sklearn.set_config(assume_finite=True)
        tqdm.pandas()
        def work():
            return (
                keras.config.dtype_policy().name, gymnasium.spec("Mine-v0").entry_point,
                OmegaConf.has_resolver("largest"), pandas.get_option("display.max_rows"),
                sklearn.get_config()["assume_finite"], hasattr(pandas.Series, "progress_apply"),
            )
        {ours}
        print(*launch(work, [{{}}]).results()[0])
        """,
        KERAS_BACKEND="jax",
    )
    assert done.stdout == "mixed_float16 no:where True 7 True True\n"


def test_torch_patches_dtypes_gradients_and_a_modules_model(notebook, workspace):
    text = """
        # nets.py
        import torch
        model = torch.nn.Linear(1, 1)
        def predict():
            return round(model(torch.ones(1)).item(), 5)
        ---
        import torch, torch.nn.functional as F, nets
        relu = F.relu
        F.relu = lambda x, inplace=False: relu(x) - 0.5
        optimiser = torch.optim.SGD(nets.model.parameters(), lr=1)
        names = ("uint16", "uint32", "float8_e4m3fn", "complex32")
        odd = [torch.ones(2).to(getattr(torch, name)) for name in names]
        leaf = torch.ones(1, requires_grad=True)
        (3 * leaf).sum().backward()
        def work():
            nets.model(torch.ones(1)).backward()
            optimiser.step()
            dtypes = [str(each.dtype) for each in odd]
            return torch.nn.ReLU()(torch.ones(1)).item(), leaf.grad.item(), dtypes, nets.predict()
    """
    [(patched, gradient, _, _)] = same_as_the_cell(notebook, workspace, text, "[{}]")
    assert (patched, gradient) == (0.5, 3)
    notebook.run("""
        class Wrapper(torch.Tensor):
            def __new__(cls, inner):
                made = cls._make_wrapper_subclass(cls, inner.shape, device="cuda:0")
                made.inner = inner
                return made
            @classmethod
            def __torch_dispatch__(cls, *arguments):
                raise NotImplementedError
        back, wrapper = launch(lambda: (odd, Wrapper(torch.ones(1))), [{}]).results()[0]
    """)
    assert (
        notebook.value(
            "[a.dtype == b.dtype and a.tolist() == b.tolist() for a, b in zip(odd, back)]"
        )
        == [True] * 4
    )
    assert notebook.value("wrapper.device.type") == "cpu"


def test_a_cython_function(notebook, workspace):
    text = """
        %load_ext cython
        ---
        %%cython
        def triple(int n):
            return 3 * n
        ---
        def work():
            return triple(2)
    """
    compare(notebook, workspace, text, [6])


def test_a_set_up_cell_serves_what_cannot_be_pickled(notebook, workspace):
    text = """
        import h5py, numba, torch
        from loguru import logger
        with h5py.File("data.h5", "w") as file:
            file["x"] = [1, 2]
        lr, model = 0.1, torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        ---
        %%gpu_setup
        data = h5py.File("data.h5")["x"]
        logger.add("run.log", format="{message}")
        @numba.experimental.jitclass([("n", numba.int64)])
        class Counter:
            def __init__(self, n):
                self.n = n
        optimiser = torch.optim.SGD(model.parameters(), lr=lr)
        ---
        %%gpu_sweep lr=[1, 2] --wait
        model(torch.ones(1)).backward()
        optimiser.step()
        logger.info(f"trained {lr}")
        model.weight.item(), Counter(int(data[1])).n
    """
    play(notebook, workspace, text)
    assert notebook.value("sweep.results()") == [(-1, 2), (-2, 2)]
    assert notebook.value("sweep.notices") == []
    assert sorted((workspace.folder / "run.log").read_text().splitlines()) == [
        "trained 1",
        "trained 2",
    ]
    notebook.run("%gpu_setup clear\nlogger.add('other.log')")
    assert "%%gpu_setup" in notebook.fails("launch(lambda: logger.info('a'), [{}])")


def test_polars_and_numba_keep_to_a_jobs_share_of_the_cores(workspace):
    workspace.cards("16")
    kernel = workspace.kernel()
    kernel.run("""
        import numba, polars
        from jupyter_gpujobs.system import usable_cores
        threads = lambda: (polars.thread_pool_size(), numba.get_num_threads())
    """)
    share = max(1, kernel.value("usable_cores()") // 2)
    assert (
        kernel.value("launch(threads, [{}] * 2, jobs_per_gpu=2).results()") == [(share, share)] * 2
    )


def test_calling_a_captured_tokenizer_is_no_change(notebook):
    notebook.run("""
        from tokenizers import Tokenizer, models, pre_tokenizers
        from transformers import PreTrainedTokenizerFast
        backend = Tokenizer(models.WordLevel({"a": 0, "b": 1, "?": 2}, "?"))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="?")
        work = lambda: tokenizer(["a b", "a"], padding=True, truncation=True, max_length=4)["input_ids"]
        run = lambda: launch(work, [{}], name="x").results()
    """)
    assert notebook.value("run() == [work()] == run()")
    notebook.run("tokenizer.add_tokens(['c'])")
    assert "has changed: tokenizer" in notebook.fails("run()")


def test_a_launch_copies_memory_from_a_card_once(notebook):
    notebook.run("""
        import torch
        copies = []
        def cpu(self):
            copies.append(self.nbytes())
            return torch.UntypedStorage(b"weights!")
        # The CPU build cannot allocate on a card, so this storage only says that it is on one.
        OnCard = type("UntypedStorage", (torch.UntypedStorage,), {
            "__module__": "torch.storage", "device": torch.device("cuda:0"), "cpu": cpu
        })
        weights = OnCard(8)
        launch(lambda: weights.nbytes(), [{}], name="x").cancel()
    """)
    assert notebook.value("copies") == [8]
