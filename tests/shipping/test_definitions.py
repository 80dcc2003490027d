"""What a notebook defines and captures reaches a job, or the launch says why it cannot."""

import pytest


def test_definitions_live_in_the_jobs_main_with_their_source(notebook):
    notebook.run("""
        class Bare:
            size = 3
    """)
    notebook.run("""
        import inspect, pickle
        class Model(Bare):
            class Part:
                pass
            def __init__(self):
                super().__init__()
                self.part = self.Part()
        def helper(x):
            return x + 1  # a comment
        def work():
            (current_job().path / "model").write_bytes(pickle.dumps((Model(), helper)))
            return [inspect.getsource(each) for each in (helper, Bare, Model, Model.Part)]
        sweep = launch(work, [{}])
    """)
    helper, bare, model, part = notebook.value("sweep.results()[0]")
    assert helper == "def helper(x):\n    return x + 1  # a comment\n"
    assert bare == "class Bare:\n    size = 3\n"
    assert model.startswith("class Model(Bare):") and part.strip().startswith("class Part:")
    notebook.run("""
        model, function = pickle.loads((sweep[0].path / "model").read_bytes())
        assert type(model) is Model and type(model.part) is Model.Part and function is helper
    """)


def test_a_pool_runs_notebook_code_under_every_start_method(notebook):
    notebook.run("""
        import dataclasses, multiprocessing
        @dataclasses.dataclass
        class Point:
            x: int
        def shift(x):
            return x + 100
        older = shift
        def shift(x):
            return x + 200
        offset, main = 0, 1000
        def move(point):
            report(x=point.x)
            return Point(point.x + offset + main)
        def work(method):
            global offset, log
            offset, log = 10, open(current_job().path / "log", "w")
            with multiprocessing.get_context(method).Pool(1) as pool:
                moved = pool.map(move, [Point(1), Point(2)])
                assert moved == [Point(1011), Point(1012)], moved
                return pool.map(lambda x: x * offset, [1]), pool.map(older, [1]), shift(1)
        methods = grid(method=["fork", "spawn", "forkserver"])
        def uses_the_file():
            return log.name
        sweep = launch(lambda method: uses_the_file and work(method), methods)
    """)
    assert notebook.value("sweep.results()") == [([10], [101], 201)] * 3
    assert notebook.value("[job.metrics for job in sweep]") == [{"x": 2}] * 3


@pytest.mark.slow
def test_a_scripts_spawned_children_are_seeded_and_never_run_it_again(workspace):
    done = workspace.script("""
        import multiprocessing, random
        from jupyter_gpujobs import launch
        open("runs", "a").write("x")
        def draw():
            return random.random()
        def work(seed):
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                return pool.apply(draw), pool.apply(draw), draw()
        first, second = launch(work, [{"seed": 1}] * 2).results()
        print(first == second, len(set(first)), open("runs").read())
    """)
    assert done.stdout.split() == ["True", "3", "x"]


def test_common_definitions_ship(notebook):
    notebook.run("""
        import abc, collections, contextlib, dataclasses, enum, functools, logging, re, typing
        T = typing.TypeVar("T")
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.lru_cache(maxsize=2)
        def double(n):
            return 2 * n
        @functools.singledispatch
        def kind(x):
            return "other"
        @kind.register
        def _(x: int):
            return "int"
        class Colour(enum.Enum):
            RED = (1, "r")
            def __init__(self, number, letter):
                self.letter = letter
        class Mode(enum.IntFlag):
            A = 1
            B = 2
        class Split(str, enum.Enum):
            TRAIN = "train"
            def loud(self):
                return self.value.upper()
        @dataclasses.dataclass(frozen=True, slots=True)
        class Config:
            colour: Colour = Colour.RED
            layers: list = dataclasses.field(default_factory=list)
        class Pair(typing.NamedTuple):
            a: int
            b: int = 2
        class Row(typing.TypedDict):
            a: int
        class Base(abc.ABC, typing.Generic[T]):
            registry = {}
            def __init_subclass__(cls, key):
                Base.registry[key + cls.suffix] = cls
            @abc.abstractmethod
            def run(self) -> T: ...
        class Child(Base[int], key="Chi"):
            suffix = "ld"
            @functools.cached_property
            def cached(self):
                return 5
            @functools.cache
            def run(self):
                return self.cached
            @classmethod
            def make(cls):
                return cls()
        @contextlib.contextmanager
        def managed():
            yield "inside"
        counts = collections.defaultdict(lambda: 7)
        logger, pattern, environ, out = logging.getLogger("x"), re.compile("a+"), os.environ, sys.stdout
        fib(10)
        def work(config):
            with managed() as text:
                print(text, file=out)
            return [
                fib.cache_info().currsize, fib(30), double(2), double.cache_info().maxsize,
                kind(1), kind("a"), config.colour.letter, config.colour is Colour.RED,
                [f.name for f in dataclasses.fields(config)], dataclasses.replace(config) == Config(),
                int(Mode.A | Mode.B), Split("train").loud(), tuple(Pair(1)), Row(a=1),
                Base.registry["Child"].make().run(), counts["new"], logger.name,
                pattern.match("aab")[0], "GPUJOBS_INSIDE_JOB" in environ, eval("double(4)"),
            ]
        sweep = launch(work, [{"config": Config()}])
    """)
    assert notebook.value("sweep.results()[0]") == [
        *(0, 832040, 4, 2, "int", "other", "r", True, ["colour", "layers"], True),
        *(3, "TRAIN", (1, 2), {"a": 1}, 5, 7, "x", "aa", True, 8),
    ]
    assert notebook.value("sweep[0].log").strip() == "inside"


def test_pydantic_models_ship_without_their_defining_namespace(notebook):
    notebook.run("""
        import enum, pydantic, threading
        class Kind(enum.Enum):
            ADAM = "adam"
        class Optimiser(pydantic.BaseModel):
            kind: Kind = Kind.ADAM
            lr: float = pydantic.Field(0.1, gt=0)
            @pydantic.field_validator("lr")
            @classmethod
            def capped(cls, lr):
                return min(lr, 1.0)
        def define():
            unrelated = threading.Lock()
            class Run(pydantic.BaseModel):
                optimiser: Optimiser
                parent: "Run | None" = None
            return Run
        Run = define()
        def work(run):
            assert type(run.optimiser) is Optimiser
            return Run(optimiser={"lr": "5"}, parent=run), run.model_dump(mode="json")
        made, dumped = in_job(work, run=Run(optimiser=Optimiser()))
        assert made == Run(optimiser=Optimiser(lr=1), parent=Run(optimiser=Optimiser())), made
    """)
    assert notebook.value("dumped") == {"optimiser": {"kind": "adam", "lr": 0.1}, "parent": None}


def test_shell_lines_run(notebook):
    notebook.run("""
        greeting = "hello"
        def work(name):
            !echo {greeting} $name
            lines = !echo a; echo b
            return list(lines)
        sweep = launch(work, [{"name": "job"}])
    """)
    assert notebook.value("sweep.results()[0], sweep[0].log.strip()") == (["a", "b"], "hello job")


def test_ipythons_own_builtins_do_not_drag_it_into_the_job(notebook):
    notebook.run("""
        def work(leave):
            open(current_job().path / "file", "w").close()
            return exit(3) if leave else "IPython" in sys.modules
        sweep = launch(work, grid(leave=[False, True])).wait()
    """)
    assert notebook.value("sweep[0].result()") is False
    assert notebook.value("sweep[1].reason").startswith("SystemExit: 3")


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ("def train(): return dataset", "train -> dataset.db: sqlite3.Connection"),
        (
            "def load(): return parts\nparts = {'a': [dataset]}\ndef train(): load()",
            "train -> load -> parts['a'][0].db: sqlite3.Connection",
        ),
        ("deep = []\nfor _ in range(99_000): deep = [deep]\ntrain = lambda: deep", "too deeply"),
        ("rows = (x for x in [1])\ndef train(): return rows", "train -> rows: generator"),
        ("log = open('log', 'w')\ndef train(): log", "train -> log: _io.TextIOWrapper"),
        (
            "class Net:\n  def fit(self): return dataset\ndef train(): Net()",
            "train -> Net.fit -> dataset.db: sqlite3.Connection",
        ),
        (
            "def train(x): pass\nconfigs = [{'x': 1}, {'x': dataset}]",
            "configs[0]['x'].db: sqlite3.",
        ),
    ],
)
def test_what_cannot_ship_is_named_at_launch(shared, setup, path):
    shared.run("""
        import sqlite3
        class Dataset:
            def __init__(self):
                self.size, self.db = 3, sqlite3.connect(":memory:")
        dataset, configs = Dataset(), [{}]
    """)
    shared.run(setup)
    # As if no cell had made them, so that no job can make them again.
    shared.run(
        "get_ipython().run_cell('dataset = Dataset(); rows = (x for x in [1])', silent=True)"
    )
    shared.run("parts, configs = {'a': [dataset]}, [c and c | {'x': dataset} for c in configs]")
    error = shared.fails("launch(train, configs)")
    assert error.startswith("ShippingError") and path in error
    assert shared.value("len(list_sweeps())") == 0


def test_values_are_those_at_launch_and_a_jobs_writes_stay_its_own(notebook):
    notebook.run("""
        import numpy
        big, small, scale = numpy.zeros(300_000), [0], 1
        same = big
        def work(i):
            gate()
            big[i] += scale
            small[0] += 1
            return same[:3].tolist(), small
        sweep = launch(work, grid(i=range(2)))
        big[2], scale = 9, 5
        open("go", "w").close()
    """)
    assert notebook.value("sweep.results()") == [([1, 0, 0], [1]), ([0, 1, 0], [1])]


@pytest.mark.slow
def test_a_large_capture_is_written_once(shared):
    shared.run("""
        import numpy
        images = numpy.zeros(110_000_000, "uint8")
        def work(data):
            gate()
            return data is images
        sweep = launch(work, [{"data": images}] * 3, gpu_ids=0)
        stored = sum(file.stat().st_size for file in sweep.path.rglob("*") if file.is_file())
        open("go", "w").close()
    """)
    assert shared.value("sweep.results(), stored // 10**6") == ([True] * 3, 110)


@pytest.mark.slow
def test_names_in_strings_ship_and_a_computed_one_is_explained(shared):
    shared.run("""
        import pandas
        hidden, limit, chosen, frame = 1, 2, "by name", pandas.DataFrame({"a": [1, 2]})
        work = lambda name: (len(frame.query("a < @limit")), globals()[name])
    """)
    assert shared.value("launch(work, [{'name': 'chosen'}]).results()") == [(1, "by name")]
    error = shared.fails("launch(lambda: eval('HIDDEN'.lower()), [{}]).results()")
    assert "The notebook has hidden" in error


@pytest.mark.slow
def test_a_cloudpickle_whose_reducers_have_another_shape_is_refused(kernel):
    kernel.run("""
        import cloudpickle
        usual = cloudpickle.Pickler._dynamic_function_reduce
        cloudpickle.Pickler._dynamic_function_reduce = lambda self, f: usual(self, f)[:3]
    """)
    assert "Upgrade jupyter_gpujobs" in kernel.fails("launch(lambda: 1, [{}])")
