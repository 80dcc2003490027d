"""Notebooks as people really write them. Each changes its kernel, so each has its own."""

import pytest
from cells import compare

pytestmark = pytest.mark.heavy
SAME = {
    "autoreload": (
        """
        # kit.py
        opts = {"a": 1}
        def read(): return opts, "first"
        ---
        %load_ext autoreload
        %autoreload 2
        import kit
        kit.opts["a"] = 5
        ---
        text = open("kit.py").read()
        open("kit.py", "w").write(text.replace("first", "second"))
        os.utime("kit.py", (time.time() + 5,) * 2)
        ---
        work = lambda: kit.read()
        """,
        ({"a": 5}, "second"),
    ),
    "a package with a registry, plug-ins and an attribute dict": (
        """
        # pkg/__init__.py
        class Config(dict):
            __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
        config, found = Config(train=Config(lr=1)), {}
        def register(function):
            found[function.__name__] = function
        ---
        # pkg/plugin.py
        import pkg
        @pkg.register
        def rate(): return pkg.config.train.lr
        ---
        import importlib, pkg
        importlib.import_module("pkg." + "plugin")
        @pkg.register
        def mine(): return 2
        pkg.config.train.lr = 7
        train = pkg.config.train
        def work():
            train.lr += 1
            return {name: function() for name, function in pkg.found.items()}
        """,
        {"rate": 8, "mine": 2},
    ),
    "objects that cannot be refilled": (
        """
        # kit.py
        import collections, dataclasses, logging, numpy
        @dataclasses.dataclass(slots=True)
        class Slotted:
            x: int = 1
        slotted, weights, groups = Slotted(), numpy.ones(2), collections.defaultdict(list)
        def read():
            return slotted.x, weights.tolist(), dict(groups), logging.getLogger("kit").level
        ---
        import kit, logging
        from kit import slotted, weights
        slotted.x = 4
        weights *= 2
        kit.groups["a"].append(1)
        logging.getLogger("kit").setLevel(10)
        def work():
            weights[0], slotted.x = 9, slotted.x + 1
            return kit.read()
        """,
        (5, [9, 2], {"a": [1]}, 10),
    ),
    "built-ins and the standard library": (
        """
        import builtins, math, statistics, unittest.mock
        builtins.GAIN, root = 3, math.sqrt
        math.sqrt = lambda x: root(x) + 1
        unittest.mock.patch("statistics.median", lambda values: 5).start()
        work = lambda: (GAIN, math.sqrt(4), root(4), statistics.median([1]))
        """,
        (3, 3, 2, 5),
    ),
    "a script and a helper that patch": (
        """
        # helper.py
        import statistics
        def set_up(): statistics.mode = lambda values: "patched"
        ---
        # settings.py
        import csv
        csv.excel.delimiter = ";"
        ---
        %run settings.py
        import helper, statistics
        helper.set_up()
        work = lambda: (csv.excel.delimiter, statistics.mode([1]))
        """,
        (";", "patched"),
    ),
    "subclasses that are counted, listed and swapped in": (
        """
        # kit.py
        class Base:
            kinds = []
            def __init_subclass__(cls): Base.kinds.append(cls.__name__)
        class Model:
            def size(self): return 1
        def build(): return Model().size()
        ---
        import kit
        class Z(kit.Base): pass
        class A(kit.Base): pass
        class Model(kit.Model):
            def size(self): return super().size() + 1
        kit.Model = Model
        work = lambda: (A.kinds, [cls.__name__ for cls in kit.Base.__subclasses__()], kit.build())
        """,
        (["Z", "A"], ["Z", "A"], 2),
    ),
    "a variable of the environment that overrides a set-up cell": (
        """
        %%gpu_setup
        os.environ["MODE"] = "a"
        ---
        os.environ["MODE"] = "b"
        work = lambda: os.environ["MODE"]
        """,
        "b",
    ),
    "a cell that overrides a set-up cell": (
        """
        # kit.py
        opts = {"lr": 0}
        ---
        %%gpu_setup
        import kit
        kit.opts["lr"] = 1
        ---
        kit.opts["lr"] = 99
        work = lambda: kit.opts
        """,
        {"lr": 99},
    ),
    "a namespace and its dict": (
        """
        import types
        config = types.SimpleNamespace(lr=1)
        options = vars(config)
        work = lambda: options.update(lr=3) or config.lr
        """,
        3,
    ),
    "a tensor's hook": (
        """
        import torch
        weight = torch.ones(1, requires_grad=True)
        weight.register_hook(lambda gradient: gradient * 5)
        work = lambda: weight.sum().backward() or weight.grad.item()
        """,
        5,
    ),
    "a custom gradient": (
        """
        import jax
        @jax.custom_vjp
        def clip(x): return x
        clip.defvjp(lambda x: (x, None), lambda _, gradient: (gradient * 5,))
        work = lambda: float(jax.grad(clip)(1.0))
        """,
        5,
    ),
    "an entry of sys.modules, and the program's arguments": (
        """
        sys.modules["wave"] = type(sys)("wave")
        sys.modules["wave"].RATE = 8
        sys.argv = ["train.py", "--epochs", "7"]
        def work():
            import wave
            return wave.RATE, sys.argv[1:]
        """,
        (8, ["--epochs", "7"]),
    ),
    "the last item of a large array, set by the module": (
        """
        # kit.py
        import numpy
        TABLE = numpy.zeros(2 << 20)
        def mark(): TABLE[-1] = 3
        ---
        import kit
        kit.mark()
        work = lambda: float(kit.TABLE[-1])
        """,
        3,
    ),
    "a class that has no hash, and a path that is no text": (
        """
        # kit.py
        class Meta(type):
            def __eq__(cls, other): return cls is other
        class Odd(metaclass=Meta): pass
        ODD, RATE = Odd(), 1
        ---
        sys.path.append(None)
        import kit
        kit.RATE = 2
        ---
        work = lambda: kit.RATE
        """,
        2,
    ),
    "an optimiser's hook, and a subclass of Parameter": (
        """
        import torch
        class Packed(torch.nn.Parameter): pass
        weight = Packed(torch.zeros(1))
        weight.bits = 4
        optimiser = torch.optim.SGD([weight], lr=8)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, 5)
        optimiser.register_step_post_hook(lambda *_: weight.data.clamp_(-1, 1))
        def work():
            weight.sum().backward()
            optimiser.step()
            return weight.item(), type(weight).__name__, weight.bits
        """,
        (-1, "Packed", 4),
    ),
    "an object that opens again what its pickle leaves out": (
        """
        import pandas
        class Reader:
            is_open = False
            def read(self):
                if not self.is_open:
                    self._file, self.is_open = open(os.devnull), True
                return self._file.read(), self._scale
            def __getstate__(self): return {"path": 1}
        reader, frame = Reader(), pandas.DataFrame({"a": [1]})
        reader._scale, frame.hashtags = 3, "mine"
        reader.read()
        work = lambda: (reader.read(), frame.hashtags)
        """,
        (("", 3), "mine"),
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_a_job_gives_what_the_cell_gives(kernel, workspace, case):
    text, expected = SAME[case]
    compare(kernel, workspace, text, [expected])


def test_a_trial_run_that_fills_a_cache_is_no_change(kernel, workspace):
    workspace.write("data.py", "_cache = {}\ndef get(key): return _cache.setdefault(key, 2 * key)")
    kernel.run("import data\nrun = lambda: launch(data.get, [{'key': 1}], name='x').results()")
    assert kernel.value("run(), data.get(1), run()") == ([2], 2, [2])
