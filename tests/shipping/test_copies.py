"""A copy keeps what rests on identity, and none of its class's code runs to make it."""

import pytest
from cells import compare, play, swept

SAME = {
    "containers and numbers with methods of their own": (
        """
        import collections
        class Recent(collections.OrderedDict):
            def __init__(self, most=1): self.most = most
            def __setitem__(self, key, value):
                super().__setitem__(key, value)
                if len(self) > self.most: self.popitem(last=False)
        class Multi(dict):
            def __setitem__(self, key, value): super().__setitem__(key, [value])
        class Buffer(collections.deque):
            def __init__(self, most): super().__init__(maxlen=most)
        class Tree(collections.defaultdict):
            def __init__(self): super().__init__(Tree)
        class Percent(float):
            def __new__(cls, value): return super().__new__(cls, value / 100)
        class Counts(collections.Counter): pass
        recent, multi, buffer, tree = Recent(3), Multi(), Buffer(2), Tree()
        half, counts = Percent(50), Counts("aa")
        recent.update(a=1, b=2)
        multi["a"], tree["a"]["b"], counts.documents = 1, 2, 3
        buffer += [1, 2]
        def work():
            buffer.append(3)
            values = list(recent), multi["a"], list(buffer), tree["a"]["b"], len(tree["new"])
            return *values, half + 0, counts["a"], counts.documents
        """,
        (["a", "b"], [1], [2, 3], 2, 0, 0.5, 2, 3),
    ),
    "objects that answer to any name": (
        """
        from unittest.mock import MagicMock
        class Wrapper:
            def __init__(self, inner): self.inner = inner
            def __getattr__(self, name): return getattr(self.inner, name)
        wrapped, run = Wrapper([1, 1]), MagicMock()
        run.log(loss=3)
        work = lambda: (wrapped.count(1), run.log.call_args.kwargs)
        """,
        (2, {"loss": 3}),
    ),
    "a generator that is seeded anew in another process": (
        """
        import os, random
        class Masker:
            pid = None
            def __call__(self):
                if self.pid != os.getpid(): self.pid, self.stream = os.getpid(), random.Random(0)
                return self.stream.randrange(100)
        mask = Masker()
        mask()
        work = lambda: mask()
        """,
        97,
    ),
    "a dict that is its own attributes": (
        """
        class Settings(dict):
            def __init__(self): self.__dict__ = self
        settings = Settings()
        def work():
            settings.lr = 2
            return settings["lr"]
        """,
        2,
    ),
    "nodes that are hashed by name, in a circle": (
        """
        class Node:
            def __init__(self, name): self.name, self.near = name, set()
            def __hash__(self): return hash(self.name)
        a, b = Node(1), Node(2)
        a.near.add(b), b.near.add(a)
        work = lambda: [node.name for node in a.near]
        """,
        [2],
    ),
    "ids and missing values as keys": (
        """
        import math, numpy as np
        layers = [[1], [2]]
        frozen, codes = {id(layers[0])}, {np.nan: 1, math.nan: 2}
        column = [np.nan, math.nan]
        work = lambda: ([e for e in layers if id(e) not in frozen], [codes.get(v) for v in column])
        """,
        ([[2]], [1, 2]),
    ),
    "texts that are compared by identity": (
        """
        # by_identity.py
        def is_mean(kind): return kind is "mean"
        ---
        import by_identity
        layers, kinds = [{"act": "sum"}], ["mean", "".join(["me", "an"])]
        work = lambda: (layers[0]["act"] is "sum", list(map(by_identity.is_mean, kinds)))
        """,
        (True, [True, False]),
    ),
    "an enum's aliases": (
        """
        import enum
        Mode = enum.IntFlag("Mode", dict(R=1, W=2, RW=3, DEFAULT=1))
        work = lambda: (list(Mode.__members__), Mode["DEFAULT"] is Mode.R)
        """,
        (["R", "W", "RW", "DEFAULT"], True),
    ),
    "a module's array and generator in its defaults": (
        """
        # drawn.py
        import numpy as np, random
        weights, stream = np.zeros(3), random.Random(0)
        def total(pair=(weights, 1), draw=stream.randrange): return int(pair[0].sum()), draw(100)
        ---
        import drawn
        drawn.weights[:] = 2
        drawn.stream.randrange(100)
        work = lambda: drawn.total()
        """,
        (6, 97),
    ),
    "an item of a module's long table": (
        """
        # long_table.py
        rows = {n: {"seen": 0} for n in range(2000)}
        ---
        import long_table
        row = long_table.rows[5]
        def work():
            row["seen"] = 1
            return long_table.rows[5]
        """,
        {"seen": 1},
    ),
    "a module that was loaded by its path": (
        """
        # loose.py
        def rate(): return RATE
        ---
        import importlib.util
        spec = importlib.util.spec_from_file_location("by_path", "loose.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        def work():
            module.RATE = 3
            return module.rate()
        """,
        3,
    ),
    "settings from a cache that the job does not ask": (
        """
        import functools, itertools
        counter = itertools.count()
        settings = functools.cache(lambda: {"run": next(counter)})
        first = settings()
        next(counter)
        work = lambda: first
        """,
        {"run": 0},
    ),
    "settings that caches keep": (
        """
        # cached.py
        import functools
        class Settings: lr = size = 1
        get = functools.lru_cache(lambda: Settings())
        def resize(size): get().size = size
        ---
        import cached, functools
        own = functools.cache(lambda: {"n": 1})
        cached.get().lr = 2
        cached.resize(3)
        own()["n"] = 4
        work = lambda: (cached.get().lr, cached.get().size, own()["n"])
        """,
        (2, 3, 4),
    ),
    "what caches keep, changed through variables that the job does not read": (
        """
        import functools, numpy
        settings = functools.cache(lambda: {"n": 1, "sizes": [1]})
        weights = functools.lru_cache(2)(lambda: numpy.zeros(10**5))
        own, w = settings(), weights()
        sizes = settings()["sizes"]
        own["n"] = 2
        sizes.append(3)
        w[0] = 4
        work = lambda: (settings(), float(weights()[0]))
        """,
        ({"n": 2, "sizes": [1, 3]}, 4.0),
    ),
    "a cached draw": (
        """
        import functools, random
        random.seed(0)
        start = functools.cache(lambda: [random.random()])
        first = start()
        work = lambda: round(start()[0], 3)
        """,
        0.844,
    ),
    "a dict that exec has filled": (
        """
        scope = {"k": 1}
        exec("def get(): return k", scope)
        get = scope["get"]
        def work():
            scope["k"] = 2
            return get(), scope["get"]()
        """,
        (2, 2),
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_a_job_gives_what_the_cell_gives(shared, shared_workspace, case):
    text, expected = SAME[case]
    compare(shared, shared_workspace, text, [expected])


def test_results_are_not_made_again_by_their_classes(shared, shared_workspace):
    text = """
        class One:
            def __new__(cls):
                cls.only = vars(cls).get("only") or super().__new__(cls)
                return cls.only
        class Diverged(Exception):
            def __init__(self, step): super().__init__(f"at {step}")
        def work(lr):
            One().lr = lr
            return One(), Diverged(lr)
        One().lr = 1
        results = launch(work, grid(lr=[2, 3])).results()
    """
    play(shared, shared_workspace, text)
    assert shared.value("[(one.lr, str(error)) for one, error in results]") == [
        (2, "at 2"),
        (3, "at 3"),
    ]
    assert shared.value("One().lr") == 1


def test_a_swept_field_reaches_the_code_that_gets_the_same_settings(shared, shared_workspace):
    text = """
        import functools
        class Settings: lr = 1
        get = functools.cache(lambda: Settings())
        settings = get()
        ---
        %%gpu_sweep settings.lr=[2]
        settings.lr, get().lr
    """
    assert swept(shared, shared_workspace, text) == [(2, 2)]


def test_a_set_of_numbers_has_the_order_that_run_all_gives(shared, shared_workspace):
    text = "rest = set(range(200))\nfor k in range(190): rest.discard(k)\n"
    text += "---\n%%gpu_sweep n=[3]\nlist(rest)[:n]"
    assert swept(shared, shared_workspace, text) == [shared.value("list(rest)[:3]")]


def test_a_modules_generator_does_not_start_again(shared, shared_workspace):
    play(
        shared,
        shared_workspace,
        "# counting.py\nids = (n for n in range(9))\nnew = lambda: next(ids)",
    )
    shared.run("import counting\nfirst = counting.new()")
    assert "counting.ids was changed" in shared.fails("launch(lambda: counting.new(), [{}])")
