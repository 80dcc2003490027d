"""A named sweep knows whether its code and data have changed, across kernels."""

import pytest

PLAIN = [
    "import dataclasses, enum, functools, typing, numpy, pandas, pydantic, tools; "
    "from sklearn.feature_extraction.text import TfidfVectorizer",
    """
    class Kind(enum.Enum):
        A = "a"
        B = "b"
    class Mode(enum.Flag):
        X = 1
        Y = 2
    @dataclasses.dataclass
    class Config:
        kind: Kind = Kind.A
        layers: list[int] = dataclasses.field(default_factory=lambda: [1])
        limit: typing.Optional[float] = None
    class Pair(typing.NamedTuple):
        a: int
    class Schema(pydantic.BaseModel):
        rate: float = pydantic.Field(0.5, gt=0)
        kind: Kind = Kind.B
        @pydantic.field_validator("rate")
        @classmethod
        def capped(cls, rate):
            return min(rate, 1.0)
    """,
    """
    words = {"alpha", "beta", "gamma", "delta", Kind.A, ("x", 1)}
    frame = pandas.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": pandas.Categorical(["u", "v"])})
    frame["day"] = pandas.date_range("2020", periods=2)
    vectoriser = TfidfVectorizer().fit(["aa bb", "cc"])
    sparse = vectoriser.transform(["aa"])
    array, large = numpy.arange(5.0), numpy.zeros(200_000)
    scale, schema, pair = 2, Schema(rate=0.25), Pair(1)
    """,
    """
    @functools.cache
    def helper(x):
        class Inner:
            size = 1
        return x * scale + Inner.size + (x in {"one", "two", "three"})
    """,
    """
    def train(x, config):
        open(os.devnull).close()
        uses = Config(), Mode.X, Schema(), schema, pair, words, frame, array, large
        also = vectoriser, sparse
        return helper(x) + tools.offset(), os.getpid()
    def start():
        return launch(train, grid(x=[1], config=[Config(Kind.B)]), name="kept").results()
    """,
]
TORCH = [
    "import jax, torch",
    """
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
        def forward(self, x):
            return self.layers(x)
    """,
    """
    @jax.jit
    def jitted(x):
        return jax.nn.relu(x)
    @torch.compile(backend="eager")
    def compiled(x):
        return x + 1
    torch.manual_seed(0)
    net, data, large = Net(), torch.ones(4, 2), torch.zeros(400_000)
    optimiser = torch.optim.Adam(net.parameters())
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(data), batch_size=2)
    """,
    """
    def train(dtype):
        uses = optimiser, loader, large, jitted, compiled
        return net(data).sum().item(), os.getpid()
    def start():
        return launch(train, grid(dtype=[torch.float32]), name="kept").results()
    """,
]


def restart(workspace, cells):
    """Run the cells in two kernels, the second time moved and commented. Returns that kernel."""
    first = workspace.kernel(PYTHONHASHSEED="1")
    for cell in cells:
        first.run(cell)
    results = first.value("start()")
    workspace.write("tools.py", "# a comment\n\ndef offset(): return 1")
    second = workspace.kernel(PYTHONHASHSEED="2")
    second.run("unrelated = 1")
    for cell in cells:
        second.run(
            "    # a comment\n" + cell.replace(":\n", ":  # another\n\n") if "\n" in cell else cell
        )
    assert second.value("start()") == results  # with the job's pid, so it did not run again
    return second


def changed(kernel, change, undo):
    kernel.run(change)
    reply = kernel.run("try: start()\nexcept ValueError as error: print(error)")
    kernel.run(undo)
    return reply.stream("stdout").partition("this has changed: ")[2].partition(". ")[0]


@pytest.mark.heavy
def test_survives_a_restart_and_names_what_changed(workspace):
    workspace.write("tools.py", "def offset(): return 1")
    kernel = restart(workspace, PLAIN)
    kernel.run("train(1, None); frame.describe(); repr(schema); Mode.X | Mode.Y; start()")
    kernel.run("frame.values, frame.T, sparse.max(), vectoriser.transform(['bb']), start()")
    for name, change, undo in [
        ("helper", "def helper(x): return x", PLAIN[3]),
        ("scale", "scale = 2.0", "scale = 2"),
        ("array", "array[3] = 0", "array[3] = 3"),
        ("large", "large[-1] = 1", "large[-1] = 0"),
        ("words", "words.add('new')", "words.remove('new')"),
        ("frame", "frame.loc[0, 'b'] = 'z'", "frame.loc[0, 'b'] = 'x'"),
        ("frame", "frame.day += pandas.Timedelta(days=1)", "frame.day -= pandas.Timedelta(days=1)"),
        ("sparse", "sparse.data *= 2", "sparse.data /= 2"),
        ("vectoriser", "vectoriser.lowercase = False", "vectoriser.lowercase = True"),
        ("schema", "schema.rate = 0.75", "schema.rate = 0.25"),
        ("Config", "Config.extra = 1", "del Config.extra"),
    ]:
        assert changed(kernel, change, undo) == name
    edit = "open('tools.py', 'w').write('def offset(): return {}')".format
    assert changed(kernel, edit(2), edit(1)) == "module tools"
    redefine = "\n    " + PLAIN[1].strip() + "\n    schema, pair = Schema(rate=0.25), Pair(1)"
    for name, old, new in [
        ("Schema", "gt=0", "gt=0.1"),
        ("Schema", "rate, 1.0", "rate, 2.0"),
        ("Config", "lambda: [1]", "lambda: [2]"),
        ("Mode", "Y = 2", "Y = 4"),
    ]:
        cells = redefine + "\n    " + PLAIN[2].strip()
        assert changed(kernel, cells.replace(old, new), cells) == name
    kernel.run("start()")


@pytest.mark.heavy
def test_torch_modules_tensors_and_settings(workspace):
    kernel = restart(workspace, TORCH)
    kernel.run("train(None); list(loader); jitted(1.0); compiled(data); start()")
    for name, change, undo in [
        ("large", "large[5] = 1", "large[5] = 0"),
        ("jitted", "kept, jitted = jitted, jax.jit(lambda x: x)", "jitted = kept"),
        ("net", "net.eval()", "net.train()"),
        ("Net", "kept = Net.forward; Net.forward = lambda self, x: x", "Net.forward = kept"),
        (
            "torch setting default_dtype",
            "torch.set_default_dtype(torch.float64)",
            "torch.set_default_dtype(torch.float32)",
        ),
    ]:
        assert changed(kernel, change, undo) == name
    assert changed(kernel, "net.layers[0].bias.data += 1", "") == "net, optimiser"


@pytest.mark.parametrize("handle", ["first", "first[0]"])
def test_an_earlier_sweep_ships_and_its_new_results_are_a_change(shared, handle):
    shared.run(f"""
        def second(): return (earlier if hasattr(earlier, "result") else earlier[0]).result()
        def stages(n):
            global earlier
            first = launch(lambda n: n, grid(n=n), name="one").wait()
            earlier = {handle}
            return launch(second, [{{}}], name="two").results()
    """)
    assert shared.value("stages(1), stages(1)") == ([1], [1])
    assert "has changed: earlier." in shared.fails("stages(99)")


def test_shadowing_a_built_in_is_a_change(shared):
    shared.run("def work(): return round(0.4)\nlaunch(work, [{}], name='x').wait()")
    shared.run("def round(number): return 'mine'")
    assert "has changed: round." in shared.fails("launch(work, [{}], name='x')")


@pytest.mark.heavy
def test_importing_a_library_later_is_a_change_only_with_other_settings(kernel):
    kernel.run("def start(): launch(int, [{}], name='x').wait()\nstart()")
    kernel.run("import jax, torch\nstart()")
    kernel.run("torch.set_default_dtype(torch.float64)")
    assert "has changed: torch setting default_dtype." in kernel.fails("start()")
