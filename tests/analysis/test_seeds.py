"""A notebook's own random numbers, and replicates."""

import random

import pytest
from cells import play_notebook, swept


def draws(seed, count):
    generator = random.Random(seed)
    return [generator.random() for _ in range(count)]


def test_a_seeded_notebook_gives_its_own_numbers_and_repeats_differ(shared, shared_workspace):
    text = """
        import random
        random.seed(42)
        first = random.random()
        ---
        %%gpu_sweep [{"lr": 1}, {"lr": 2}, {"lr": 1}]
        lr * first, random.random()
    """
    one, two, repeat = swept(shared, shared_workspace, text)
    first, second = draws(42, 2)
    assert (one, two) == ((first, second), (2 * first, second)) and repeat != one
    assert swept(shared, shared_workspace, text) == [one, two, repeat]


def test_a_swept_seed_reaches_all_that_was_drawn_after_it(shared, shared_workspace):
    text = """
        import random
        early, SEED = random.random(), 42
        def set_seed(seed): random.seed(seed)
        set_seed(SEED)
        w = [random.random()]
        random.random()
        ---
        %%gpu_sweep SEED=[1, 2]
        w[0], random.random(), early
    """
    results, early = swept(shared, shared_workspace, text), shared.value("early")
    assert results == [(*draws(seed, 3)[::2], early) for seed in (1, 2)]


def test_a_statement_that_runs_again_draws_what_it_drew(shared, shared_workspace):
    text = "import random\nscale = 1\nx = scale * random.random()\n---\n%%gpu_sweep scale=[2]\nx"
    assert swept(shared, shared_workspace, text) == [2 * shared.value("x")]


def test_a_draw_that_only_a_job_makes_moves_the_generator_or_stops_it(shared, shared_workspace):
    start = (
        "import random\nrandom.seed(3)\nn, f = 0, [random.random]\nx = [f[0]() for _ in range(n)]"
    )
    text = "{}\n---\n%%gpu_sweep n=[2]\n[*x, random.random()]"
    assert swept(shared, shared_workspace, text.format(start)) == [draws(3, 3)]
    play_notebook(shared, shared_workspace, text.format(f"{start}\nlater = random.random()"))
    assert "Seed the generator again" in shared.value("sweep.wait()[0].reason")


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("where", ["import", "call"])
def test_a_module_may_be_what_seeds(shared, shared_workspace, where, runs):
    name = f"seeds_on_{where}_{runs}"
    module = "def load():\n    np.random.seed(1)\n    return np.random.rand()"
    module = module if where == "call" else "np.random.seed(1)\nload = np.random.rand"
    cells = f"#a\nimport numpy as np, {name}\n---\n#b\nx = {name}.load()\n---\n"
    cells += "#s\nnp.random.rand()\n---\n"
    text = f"# {name}.py\nimport numpy as np\n{module}\n---\n{cells * runs}"
    text += "#s\n%%gpu_sweep n=[1]\nround(x * n, 3), round(np.random.rand(), 3)"
    assert swept(shared, shared_workspace, text) == [(0.417, 0.72)]


TRAIN = "for _ in range(2): w -= 0.1 * x[:2]\nfloat(w[0]), float(x.sum()), rows[:5].tolist()"
GLOBAL = "x = np.random.rand(50)\nw = np.random.rand(2)\nrows = np.random.permutation(50)"
OWN = GLOBAL.replace("np.random.rand", "rng.random").replace("np.random", "rng")
ESTIMATOR = (
    "# seeds_model.py\nimport functools, numpy\nclass Forest:\n"
    "    def __init__(self, random_state): self.rng = numpy.random.default_rng(random_state)\n"
    "    def fit(self): return self.rng.random(2)\n"
    "SETTINGS = {'random_state': 0}\ndef start(): return Forest(**SETTINGS).fit()\n"
    "@functools.cache\ndef cached(): return float(Forest(random_state=0).fit()[0])"
)
# Each has the notebook, and the start of the sweep's cell.
REPLICATES = {
    "weights from an earlier cell": (GLOBAL, ""),
    "a literal seed": (f"np.random.seed(42)\n{GLOBAL}", ""),
    "a generator of the notebook's": (f"rng = np.random.default_rng(0)\n{OWN}", ""),
    "a literal seed in the cell": ("", f"np.random.seed(42)\n{GLOBAL}"),
    "a generator in the cell": ("", f"rng = np.random.default_rng(0)\n{OWN}"),
    "a default seed": (
        f"{GLOBAL}\ndef make(seed=0): return np.random.default_rng(seed).random(2)\nw = make()",
        "",
    ),
    "a seed among settings": (
        "# seeds_net.py\nimport numpy\ndef Net(random_state):\n"
        "    return numpy.random.default_rng(random_state).random(2)\n---\n"
        f"import seeds_net\n{GLOBAL}\nsettings = dict(random_state=0)",
        "w = seeds_net.Net(**settings)",
    ),
    "a split inside the function that trains": (
        "def random_split(): return np.random.rand(50), np.random.permutation(50)\n"
        "def main():\n    np.random.seed(0)\n    x, rows = random_split()\n"
        "    return x, rows, np.random.rand(2)",
        "x, rows, w = main()",
    ),
    **{
        f"a split by hand inside the function that trains, {how}": (
            f"{GLOBAL}\ndef main():\n    {order}\n    rows, val = order[:40], order[40:]\n"
            "    return rows, np.random.rand(2)",
            "rows, w = main()",
        )
        for how, order in {
            "of an order": "order = np.random.permutation(50)",
            "of a seeded one": "np.random.seed(1); order = np.random.permutation(50)",
            "of a shuffled list": "order = np.arange(50); np.random.shuffle(order)",
            "of the data": "at = np.random.permutation(50); order = x[at]",
            "by a legacy generator": "order = np.random.RandomState(0).permutation(50)",
            "by a generator": "order = np.random.default_rng(0).permutation(50)",
            "by a named one": "rng = np.random.default_rng(0); order = rng.permutation(50)",
        }.items()
    },
    "a split by hand, from a generator of the notebook's": (
        f"rng = np.random.default_rng(0)\n{OWN}\ndef main():\n    order = rng.permutation(50)\n"
        "    rows, val = order[:40], order[40:]\n    return rows, rng.random(2)",
        "rows, w = main()",
    ),
    **{
        f"a split {how}, {where}": (
            f"{GLOBAL}\ndef main():\n    {split}\n    return rows, np.random.rand(2)",
            "rows, w = main()" if where == "in a function" else split,
        )
        for where in ("in a function", "unseeded")
        for how, split in {
            "by a mask": "m = np.random.rand(50) < 0.8; rows, val = x[m], x[~m]",
            "by a choice": "rows = np.random.choice(50, 9); val = np.setdiff1d(range(50), rows)",
            "at an index": "rows, val = np.split(np.random.permutation(50), [40])",
        }.items()
    },
    "folds from a generator function": (
        f"{GLOBAL}\ndef kfold():\n    parts = np.array_split(np.random.permutation(50), 2)\n"
        "    for k in (0, 1): yield parts[k], np.concatenate(parts[:k] + parts[k + 1 :])",
        "for rows, val in kfold(): w = np.random.rand(2)",
    ),
    "a split class by class": (
        f"np.random.seed(0)\n{GLOBAL}",
        "val = []\nfor c in (9, 50): val.extend(np.random.choice(c, 3, replace=False))\n"
        "rows = np.array(val)",
    ),
    "data that the cell copies, and updates": (
        GLOBAL,
        "rest = x.copy()\nfor _ in range(2): rest -= 1",
    ),
    "weights that the cell makes, and updates through a list": (
        f"np.random.seed(0)\n{GLOBAL}",
        "first = np.random.rand(2)\nall_ = [first]\nfor p in all_: p *= 2\nw = first + 0",
    ),
    "weights that a copy and a log were made of": (
        f"np.random.seed(0)\n{GLOBAL}\nstart, log = w.copy(), [w.sum()]",
        "log.append(start[0])",
    ),
    "weights that the cell copies": (
        f"np.random.seed(0)\n{GLOBAL}\nw_init = w",
        "w = w_init.copy()",
    ),
    "data that a function takes something from, in a loop": (
        f"{GLOBAL}\ndef centre(x):\n    for _ in range(2): x = x - 0.5\n    return x",
        "x = centre(x)",
    ),
    "labels that the cell only copies, and updates": (
        f"{GLOBAL}\ny = np.random.rand(50)",
        "rest = y.copy()\nfor _ in range(2): rest -= x\nx = rest",
    ),
    "a split by hand in a loop": (
        GLOBAL,
        "for fold in range(2):\n    order = np.random.permutation(50)\n"
        "    rows, val = order[:40], order[40:]\n    w = np.random.rand(2)",
    ),
    "rows that an unseeded cell picks": (GLOBAL, "rows = np.random.permutation(50)"),
    "a start that an unseeded cell picks": (GLOBAL, "w = x[np.random.choice(50, 2)] + np.zeros(2)"),
    "a function that gives training data": (
        f"np.random.seed(0)\n{GLOBAL}\ndef training_data(): return np.random.rand(50)",
        "x = training_data()",
    ),
    "a module's loaders": (
        "# seeds_data.py\nimport numpy\ndef get_loaders(): return numpy.random.permutation(50)\n---\n"
        f"from seeds_data import get_loaders\nnp.random.seed(0)\n{GLOBAL}",
        "rows = get_loaders()",
    ),
    "a function that trains on a fold": (
        f"{GLOBAL}\ndef train_fold(): return np.random.default_rng(42).random(2)",
        "w = train_fold()",
    ),
    "one seed for a split and a model": (
        f"{GLOBAL}\ndef random_split(seed): return np.random.default_rng(seed).permutation(50)\n"
        "def main(seed=42): return random_split(seed=seed), np.random.default_rng(seed).random(2)",
        "rows, w = main()",
    ),
    "a function that loads a model": (
        f"np.random.seed(0)\n{GLOBAL}\ndef load_model(): return np.random.rand(2)",
        "w = load_model()",
    ),
    "a module that trains": (
        "# seeds_fit.py\ndef descend(w, x):\n    for row in x: w = w - 0.1 * (w - row)\n    return w\n"
        f"---\nfrom seeds_fit import descend\nnp.random.seed(0)\n{GLOBAL}\nstart = np.random.rand(2)",
        "w = descend(start, x)",
    ),
    "a start that the cell copies": (
        f"np.random.seed(0)\n{GLOBAL}\nw0 = np.random.rand(2)",
        "w = w0.copy()",
    ),
    **{
        f"centres that a loop works out by way of labels, from {start}": (
            f"np.random.seed(0)\n{GLOBAL}",
            f"{start}\nfor _ in range(1):\n    near = abs(x[:, None] - c).argmin(1)\n"
            "    c = np.array([x[near == j].mean() for j in (0, 1)])\nw = c + 0",
        )
        for start in (
            "c = x[np.random.choice(50, 2)]",
            "start = np.random.choice(50, 2); c = x[start]",
        )
    },
    **{
        f"weights that a module's {how}": (
            "# seeds_sgd.py\nclass SGD:\n    def __init__(self, ws): self.ws = ws\n"
            "    def move(self, w): w *= 2\n    def step(self):\n        for w in self.ws: w *= 2\n"
            f"---\nimport seeds_sgd\nnp.random.seed(0)\n{GLOBAL}\nv = np.random.rand(2)\n"
            f"sgd = seeds_sgd.SGD({held})",
            f"for _ in range(2): sgd.{call}\nw = v + 0",
        )
        for how, held, call in (
            ("method updates", [], "move(v)"),
            ("object holds", "[v]", "step()"),
        )
    },
    "a module's method that splits by hand": (
        "# seeds_run.py\nimport numpy\nclass Base: rows = 50\nclass Run(Base):\n    def go(self):\n"
        "        order = numpy.random.permutation(super().rows)\n"
        "        rows, val = order[:40], order[40:]\n        return rows, numpy.random.rand(2)\n---\n"
        f"from seeds_run import Run\n{GLOBAL}\nrun = Run()",
        "rows, w = run.go()",
    ),
    **{
        f"data from {how}, in the function that trains": (
            "def blobs(seed): return np.random.default_rng(seed).random(50), 1\n"
            "class Points:\n    def __init__(s): s.at = np.random.default_rng(0).random(50)\n"
            "    def __getitem__(s, i): return s.at[i]\n"
            f"def main():\n    rng = np.random.default_rng(0)\n    {lines}\n    w = rng.random(2)\n"
            "    for _ in range(2): w *= 2\n    return X + y, np.arange(9), w",
            "x, rows, w = main()",
        )
        for how, lines in {
            "a function of any name": "X, y = blobs(1)",
            "a class with items": "X = Points().at; y = 0",
            "draws": "X = rng.random(50); noise = rng.normal(size=50); y = X + noise",
        }.items()
    },
    "weights that are named like data": (
        f"np.random.seed(0)\n{GLOBAL}",
        "X = np.random.rand(2)\nY = np.random.rand(2)\nfor _ in range(2): X += Y; Y += X\nw = X + 0",
    ),
    "a module's helper that deals the rows with a seed of its own": (
        "# seeds_deal.py\nimport numpy\n"
        "def train_rows(): return numpy.random.RandomState(0).permutation(50)\n"
        f"---\nimport seeds_deal\n{GLOBAL}",
        "rows = seeds_deal.train_rows()",
    ),
    "loaded data that a loop goes over": (
        f"np.random.seed(0)\n{GLOBAL}\ndef load(): return np.random.rand(50)\nx = load()",
        "for _ in range(2): centred = x - 0.5; x = np.clip(centred, 0, 1)",
    ),
    "a seed among a class's settings": (
        f"{ESTIMATOR}\n---\nimport seeds_model\n{GLOBAL}\nclass CFG: params = {{'random_state': 0}}",
        "w = seeds_model.Forest(**CFG.params).fit()",
    ),
    "an estimator that a module makes": (
        f"{ESTIMATOR}\n---\nimport seeds_model\n{GLOBAL}",
        "w = seeds_model.start()",
    ),
    "labels that a function works out": (
        f"np.random.seed(0)\n{GLOBAL}\ndef cluster():\n"
        "    for _ in range(2): found = np.random.default_rng(0).random(2)\n    return found",
        "labels = cluster()\nw = labels + 0",
    ),
    "a module's helper that only seeds": (
        "# seeds_fix.py\nimport numpy\ndef fix(): numpy.random.seed(42)\n---\nimport seeds_fix",
        f"seeds_fix.fix()\n{GLOBAL}",
    ),
    "a module's helper that seeds, inside the function that trains": (
        "# seeds_fix.py\nimport numpy\ndef fix(): numpy.random.seed(42)\n---\nimport seeds_fix\n"
        "def main():\n    seeds_fix.fix()\n    X = np.random.rand(50); y = X + 1\n"
        "    w = np.random.rand(2)\n    for _ in range(2): w *= 2\n    return X, np.arange(9), w",
        "x, rows, w = main()",
    ),
    "a global generator that data and weights both come from": (
        "rng = np.random.default_rng(0)\ndef blobs(): return rng.random(50), 1\n"
        "def main():\n    X, y = blobs()\n    w = rng.random(2)\n"
        "    for _ in range(2): w *= 2\n    return X, np.arange(9), w",
        "x, rows, w = main()",
    ),
    "a generator that the function which trains hands on for its data": (
        "def blobs(g): return g.random(50), 1\n"
        "def main():\n    rng = np.random.default_rng(0)\n    X, y = blobs(rng)\n"
        "    w = rng.random(2)\n    for _ in range(2): w *= 2\n    return X, np.arange(9), w",
        "x, rows, w = main()",
    ),
    "an optimiser whose step calls another object's": (
        f"np.random.seed(0)\n{GLOBAL}\nv = np.random.rand(2)\nclass Clock:\n    def step(self): pass\n"
        "class SGD:\n    def __init__(self, ws): self.ws, self.clock = ws, Clock()\n"
        "    def step(self):\n        for each in self.ws: each *= 2\n        self.clock.step()\n"
        "sgd = SGD([v])",
        "for _ in range(2): sgd.step()\nw = v + 0",
    ),
    "tasks that a loop draws by way of another function": (
        f"{GLOBAL}\nrng = np.random.default_rng(0)\ndef task(): return rng.random(2), 1\n"
        "def inner():\n    X, y = task()\n    return X\ndef outer(): return inner()",
        "w = np.zeros(2)\nfor _ in range(2): w = w + outer()",
    ),
    "an object's generator, for data and weights": (
        "class Run:\n    def __init__(self): self.rng = np.random.default_rng(0)\n"
        "    def blobs(self): return self.rng.random(50), 1\n"
        "    def run(self):\n        X, y = self.blobs()\n        w = self.rng.random(2)\n"
        "        for _ in range(2): w *= 2\n        return X, np.arange(9), w",
        "x, rows, w = Run().run()",
    ),
    "a function that gives both the data and the weights": (
        "def begin():\n    rng = np.random.default_rng(0)\n    X = rng.random(50)\n"
        "    return X, X + 1, rng.random(2)\n"
        "def main():\n    X, y, w = begin()\n"
        "    for _ in range(2): w *= 2\n    return X, np.arange(9), w",
        "x, rows, w = main()",
    ),
    "a module that seeds itself": (
        "# seeds_kit.py\nimport numpy\ndef start():\n    numpy.random.seed(42)\n"
        f"    return numpy.random.rand(2)\n---\nimport seeds_kit\n{GLOBAL}",
        "w = seeds_kit.start()",
    ),
}


@pytest.mark.parametrize(("earlier", "start"), REPLICATES.values(), ids=REPLICATES)
def test_replicates_differ_in_their_weights_alone(shared, shared_workspace, earlier, start):
    text = f"import numpy as np\n---\n{earlier or 'pass'}\n---\n"
    text += f"%%gpu_sweep seed=range(3)\n{start}\n{TRAIN}"
    weights, sums, splits = zip(*swept(shared, shared_workspace, text), strict=True)
    assert len(set(weights)) == 3 and len(set(sums)) == 1 and splits[0] == splits[1] == splits[2]


@pytest.mark.parametrize("flags", ["", "--reuse --jobs-per-gpu 1 --gpu-ids 0"])
def test_a_modules_cached_model_differs_too(shared, shared_workspace, flags):
    text = f"{ESTIMATOR}\n---\nimport seeds_model\n---\n"
    text += f"%%gpu_sweep seed=range(3) {flags}\nseeds_model.cached()"
    assert len(set(swept(shared, shared_workspace, text))) == 3


EPOCHS = {
    "under the split's name": (
        "def main():\n    at = np.random.permutation(50)\n    rows, val = at[:40], at[40:]\n"
        "    for _ in range(2): at = np.random.permutation(rows)\n    return at\norder = main()"
    ),
    "that is used up": (
        "for _ in range(2):\n    at = np.random.permutation(50)\n"
        "    while len(at): order, at = at[:25], at[25:]; w += order[0]"
    ),
    "from an object's generator": (
        "g = np.random.default_rng(0)\nnet = Net(g)\n"
        "for _ in range(2): order = net.g.permutation(50); w += order[0]"
    ),
    "that is a mask": (
        "for _ in range(2):\n    m = np.random.rand(50) < 0.5\n    order = np.arange(50)[~m]; w += 1"
    ),
    "that is cut in halves": (
        "def main():\n    p = np.random.rand(4)\n    return p[:3], p[3:]\norder = main()"
    ),
    "with a seed of its own": (
        "for epoch in range(2): order = shuffle(50, random_state=epoch); w += order[0]"
    ),
}


@pytest.mark.parametrize("cell", EPOCHS.values(), ids=EPOCHS)
def test_replicates_differ_in_an_epochs_order(shared, shared_workspace, cell):
    text = (
        "import numpy as np\nnp.random.seed(0)\nw = np.zeros(1)\n"
        "class Net:\n    def __init__(self, g): self.g = g\n"
        "def shuffle(n, random_state): return np.random.default_rng(random_state).permutation(n)\n"
        f"---\n%%gpu_sweep seed=range(3)\n{cell}\nstr(order)"
    )
    assert len(set(swept(shared, shared_workspace, text))) == 3


@pytest.mark.heavy
@pytest.mark.parametrize("seeding", ["pass", "np.random.seed(0); torch.manual_seed(0)"])
def test_libraries_split_alike_whichever_code_asks_them(shared, shared_workspace, seeding):
    text = f"""
        # seeds_main.py
        import numpy, torch
        from sklearn.model_selection import KFold, train_test_split
        def run(rows):
            folds = [test.tolist() for _, test in KFold(2, shuffle=True).split(rows)]
            part = torch.utils.data.random_split(rows, [25, 25])[0].indices
            return str([folds, part, train_test_split(rows)]), numpy.random.rand(), torch.rand(1).item()
        ---
        import numpy as np, torch, seeds_main
        {seeding}
        ---
        %%gpu_sweep seed=range(3)
        seeds_main.run([*range(50)])
    """
    found = zip(*swept(shared, shared_workspace, text), strict=True)
    assert [len(set(each)) for each in found] == [1, 3, 3]


def test_replicates_that_return_one_tuple_are_said_to_be_none(shared, shared_workspace):
    play_notebook(shared, shared_workspace, "%%gpu_sweep seed=range(2)\n0, 0.5")
    assert "not replicates" in shared.value("sweep.wait().notices")[0]


def test_seeds_that_the_code_keeps_apart_stay_apart(shared, shared_workspace):
    text = """
        import random
        def train(fold):
            random.seed(fold)
            return random.random()
        ---
        %%gpu_sweep run=range(2)
        print(run)
        train(0), train(1), train(0)
    """
    first, second = swept(shared, shared_workspace, text)
    assert first[0] == first[2] and len({*first, *second}) == 4


def test_code_that_reads_its_seed_gets_exactly_that(shared, shared_workspace):
    text = """
        import random
        random.seed(42)
        ---
        %%gpu_sweep seed=[1, 2]
        random.seed(seed + 10)
        x = random.random()
        [x, random.random()]
    """
    assert swept(shared, shared_workspace, text) == [draws(11, 2), draws(12, 2)]


@pytest.mark.heavy
def test_keras_goes_on_from_the_notebooks_draws(kernel, workspace):
    kernel.run("os.environ['KERAS_BACKEND'] = 'jax'")
    body = "float(keras.random.normal((1,))[0]) * n"
    text = "import keras\nkeras.utils.set_random_seed(0)\nfirst = keras.random.normal((1,))\n---\n"
    text += f"n = 1\n---\n#s\ntried = {body}\n---\n#s\n%%gpu_sweep n=[1]\n{body}"
    assert swept(kernel, workspace, text) == [kernel.value("tried")]


HIDDEN = {
    "polars": (
        "import polars\npolars.set_random_seed(0)\nrows = polars.Series(range(999))",
        "rows.sample(3).to_list()",
    ),
    "numba": (
        "import numba, numpy\n@numba.njit\ndef seed(n): numpy.random.seed(n)\n"
        "@numba.njit\ndef draw(): return numpy.random.rand()\nseed(0)",
        "draw()",
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize(("seeding", "draw"), HIDDEN.values(), ids=HIDDEN)
def test_so_do_the_generators_in_compiled_code(kernel, workspace, seeding, draw):
    text = f"{seeding}\n---\nn, first = 1, {draw}\n---\n#s\ntried = n, {draw}\n---\n"
    assert swept(kernel, workspace, f"{text}#s\n%%gpu_sweep n=[1]\nn, {draw}") == [
        kernel.value("tried")
    ]


@pytest.mark.heavy
@pytest.mark.parametrize("host", ["", "torch.manual_seed(1)\n"])
def test_a_seed_that_waits_for_cuda_to_start_reaches_the_job(kernel, workspace, host):
    text = f"""import torch\n{host}torch.cuda.manual_seed(2)\nn = 1\n---\n%%gpu_sweep n=[1, 2]
n, torch.cuda._lazy_seed_tracker.get_calls()[-1][0].__closure__[0].cell_contents"""
    assert swept(kernel, workspace, text) == [(1, 2), (2, 2)]
