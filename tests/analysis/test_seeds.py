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


TRAIN = "for _ in range(2): w -= 0.1 * x[:2]\nfloat(w[0]), float(x.sum()), rows[:5].tolist()"
GLOBAL = "x = np.random.rand(50)\nw = np.random.rand(2)\nrows = np.random.permutation(50)"
OWN = GLOBAL.replace("np.random.rand", "rng.random").replace("np.random", "rng")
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
    "a function that loads a model": (
        f"np.random.seed(0)\n{GLOBAL}\ndef load_model(): return np.random.rand(2)",
        "w = load_model()",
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
