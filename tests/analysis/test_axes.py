"""An axis lands where the author put the value, or the launch says why it cannot."""

import pytest
from cells import play, play_notebook, refused, swept


@pytest.fixture
def run(shared, shared_workspace):
    """Play cells that end in a sweep, and give its results and notices."""

    def run(text):
        play(shared, shared_workspace, text)
        return shared.value("sweep.results(), sweep.notices")

    return run


def test_a_path_is_set_on_the_jobs_copy(run, shared):
    results, notices = run("""
        import argparse, collections, dataclasses
        class CFG: lr = 0
        @dataclasses.dataclass(frozen=True)
        class Frozen: size: int = 0
        @dataclasses.dataclass
        class Sizes: size: int = 0
        args, frozen = argparse.Namespace(gamma=0), Frozen()
        config = {"optim": {"lr": 0, "betas": (0, 0)}, "a.b": 0}
        alias, point = config["optim"], collections.namedtuple("P", "x y")(0, 0)
        def helper(): return CFG.lr
        ---
        %%gpu_sweep CFG.lr=[1, 2] args.gamma=3 config["optim"]['lr']=4 config["optim"]["betas"][1]=5 config["a.b"]=6 frozen.size=7 Sizes.size=8 point.y=9
        helper(), args.gamma, alias["lr"], alias["betas"], config["a.b"], frozen.size, Sizes().size, point.y
    """)  # noqa: E501
    assert (results, notices) == ([(lr, 3, 4, (0, 5), 6, 7, 8, 9) for lr in (1, 2)], [])
    assert shared.value("list(sweep[0].config)[:3]") == ["CFG.lr", "args.gamma", "config.optim.lr"]
    assert shared.value("CFG.lr, args.gamma, alias['lr']") == (0, 0, 0)
    assert shared.value("sweep.add([sweep[0].config | {'CFG.lr': 3}])[0].result()[0]") == 3


def test_a_path_into_a_module_reaches_its_code_set_up_cells_and_children(run):
    assert run("""
        # axis_kit.py
        class CFG: lr = 0
        options = {"depth": 0}
        WIDTH = 0
        def train(*_): return CFG.lr, options["depth"], WIDTH
        ---
        import axis_kit, multiprocessing
        from axis_kit import CFG, options, train
        CFG.lr = 50
        ---
        %%gpu_setup
        early = train()
        ---
        %%gpu_sweep CFG.lr=[1, 2] options["depth"]=3 axis_kit.WIDTH=4
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            child = pool.apply(train)
        early, train(), child
    """) == ([((lr, 3, 4),) * 3 for lr in (1, 2)], [])


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("CFG.lrr", "CFG has no 'lrr'. Did you mean CFG.lr?"),
        ("CGF.lr", "the notebook has no CGF. Did you mean CFG?"),
        ("config['optim']['rates']", "Did you mean config.optim.rate?"),
        ("config['items']", "config has no 'items'. It has optim."),
        ("config[key]", "not a path that can be swept"),
    ],
)
def test_a_path_that_does_not_exist_is_refused(shared, axis, message):
    shared.run("class CFG: lr = 0\nconfig = {'optim': {'rate': 0}}")
    assert message in shared.fails(f"%%gpu_sweep {axis}=[1]\nCFG, config")


def test_an_axis_replaces_the_cells_defaults(run):
    results, notices = run("""
        %%gpu_sweep lr=[1, 2] n=3 CFG.size=4 args.gamma=5 config["a"]=6 act="abs" scale=7
        import argparse
        lr = 1e-3
        other, n = 0.5, 10
        act = print
        class CFG:
            size: int = 0
            double = size * 2
        args = argparse.Namespace(gamma=0)
        config = {}
        config["a"] = 0
        scale = scale * 2
        lr, other, n, act, CFG.size, CFG.double, args.gamma, config["a"], scale
    """)
    assert results == [(lr, 0.5, 3, "abs", 4, 8, 5, 6, 14) for lr in (1, 2)]
    assert notices == []


def test_an_axis_replaces_a_set_up_cells_default_and_keeps_its_changes(run):
    results, notices = run("""
        scale = 1
        ---
        %%gpu_setup
        class CFG: pass
        lr = 0.1
        CFG.size = 1
        step, scale = (lr * 10, CFG.size), scale * 2
        ---
        %%gpu_sweep lr=[1, 2] CFG.size=3 scale=4
        lr, step, scale
    """)
    assert results == [(1, (10, 3), 8), (2, (20, 3), 8)]
    assert notices == []


LAYER = "class Drop:\n    def __init__(self, p): self.p = p\n"
DERIVES = "from dataclasses import dataclass, field, replace\n@dataclass\nclass C:\n"
DERIVES += "    lr: int = 1\n    def __post_init__(s): s.least = s.lr * 10\n"
# Each has the notebook, the sweep's line and cell, and its results.
DEFAULT = "from dataclasses import *\n@dataclass({})\nclass B:\n    lr: int = 1\n"
LANDS = {
    "a library's default": (
        "import textwrap\nwrapper = textwrap.TextWrapper()",
        "width=range(3, 5)\nwrapper.wrap('ab c')",
        [["ab", "c"], ["ab c"]],
    ),
    "a text that is compared by identity": (
        "",
        "kind=['sum', 'max']\nkind is 'sum'",
        [True, False],
    ),
    "not that of a label": (
        "import textwrap\nwrapper = textwrap.TextWrapper()",
        "width=[3]\nwrapper.wrap('ab c'), width",
        [(["ab c"], 3)],
    ),
    "the place that the job is sure to depend on": (
        "import types\nrows = [1]\nold = types.SimpleNamespace(rows=rows, fit=abs)\n"
        "import textwrap\nold.fit(len(textwrap.wrap('a', width=1)))",
        "width=[3]\ntextwrap.wrap('a b c' * rows[0], width=1)",
        [["a b", "c"]],
    ),
    **{
        f"{key} in a class, where an earlier cell read it from {what}": (
            f"{made}\n---\nearly = c.lr * 10",
            f"{key}=[2]\nearly, c.lr",
            [(20, 2)],
        )
        for key in ("lr", "B.lr")
        for what, made in {
            "an instance": "class B:\n    lr = 1\nc = B()",
            "an alias": "class B:\n    lr = 1\nc = B",
            "a subclass": "class B:\n    lr = 1\nclass c(B):\n    n = 2",
            "a dataclass": DEFAULT.format("") + "c = B()",
            "a dataclass's subclass": DEFAULT.format("")
            + "@dataclass\nclass C(B): n: int = 2\nc = C()",
        }.items()
    },
    "a default, and not the copy of an object that has slots": (
        DEFAULT.format("slots=True") + "b = B()\nc = asdict(b)",
        "lr=[2]\n-c['lr'], b.lr",
        [(-2, 2)],
    ),
    "a default that an undecorated subclass inherits": (
        DEFAULT.format("") + "class C(B): pass",
        "C.lr=[2]\n-C().lr",
        [-2],
    ),
    "a module's default, though an object that nothing uses has taken it": (
        "# axes_idle.py\n" + DEFAULT.format("") + "IDLE = B()\n---\nfrom axes_idle import B",
        "B.lr=[2]\n-B().lr",
        [-2],
    ),
    "a copy, and not the object with slots that it came from": (
        DEFAULT.format("slots=True") + "b = B()\nc = asdict(b)",
        "c.lr=[2]\n-c['lr'], b.lr",
        [(-2, 1)],
    ),
    "a keyword of partial, and not the default that it overrides": (
        "from functools import partial\ndef f(x, gamma=1): return x * gamma\ng = partial(f, gamma=2)",
        "gamma=[5]\ng(3)",
        [15],
    ),
    "a field that a branch set to what it was": (
        "c = {'lr': 1}\nis_small = True\nif is_small: c['lr'] = 1",
        "c.lr=[5]\n-c['lr']",
        [-5],
    ),
    "a field that its copy works from": (
        "c = dict(n=4 * 4)\nc = {**c, 'steps': 100 // c['n']}",
        "c.n=[5]\n-c['steps']",
        [-20],
    ),
    "a parameter that is kept twice": (
        "def make(lr): return {'lr': lr, 'sub': {'lr': lr}}\nc = make(1)",
        "c.lr=[5]\n-c['lr'], -c['sub']['lr']",
        [(-5, -5)],
    ),
    "a copy's own line, and not the base that a baseline used": (
        "base = dict(lr=1)\nref = base['lr'] * 2\nc = {**base, 'n': 3}\nc['lr'] = 1",
        "c.lr=[5]\nc['lr'] - ref",
        [3],
    ),
    **{
        f"an override that another axis decides, {where}": (
            above,
            f"{at}m=[0, 1] {at}p=[5]\n{cell}-{at}p",
            [-5, 0],
        )
        for where, (above, at, cell) in {
            "of a field": ("class C: m, p = 0, 9\nif C.m: C.p = 0", "C.", ""),
            "of a variable": ("m, p = 0, 9\nbig = m > 0\nif big: p = 0", "", ""),
            "in the cell": ("m, p = 0, 9", "", "if m: p = 0\n"),
            "in the class": ("class C:\n    m = 0\n    p = 9\n    if m: p = 0", "C.", ""),
        }.items()
    },
    "a field that is capped": (
        "c = {'k': 3}\nif c['k'] > 4: c['k'] = 4",
        "c.k=[2, 9]\n-c['k']",
        [-2, -4],
    ),
    "a field that is filled in": (
        "class C: k = None\nif C.k is None: C.k = 4",
        "C.k=[None, 9]\n-C.k",
        [-4, -9],
    ),
    **{
        f"a field that its class works from, {how}": (
            f"class C:\n    {body}",
            f"C.{path}=[5]\n-C.{result}",
            [-50],
        )
        for how, (body, path, result) in {
            "after a branch": ("if not 1: n = 1\n    else: n = 2\n    m = n * 10", "n", "m"),
            "after an override": ("n = 1\n    if 1: n = 2\n    m = n * 10", "n", "m"),
            "in an inner class": ("class D:\n        n = 1\n        m = n * 10", "D.n", "D.m"),
            "in a dict": ("d = {'n': 1}\n    d['m'] = d['n'] * 10", "d.n", "d['m']"),
        }.items()
    },
    "a field of an object that is fitted at once": (
        "class M:\n    def __init__(s, a): s.a = a\n"
        "    def fit(s):\n        s.w = [s.a * 10]\n        return s\nm = M(a=1).fit()",
        "m.a=[5]\n-m.w[0]",
        [-50],
    ),
    "a variable that was spread from settings": (
        "c = {'lr': 1}\nglobals().update(c)",
        "lr=[5]\n-lr, -c['lr']",
        [(-5, -5)],
    ),
    "an instance, whose class is also an annotation": (
        "class C: lr = 1\nc = C()\ndef fit(c: C): return -c.lr",
        "c.lr=[5]\nisinstance(c, C) * fit(c)",
        [-5],
    ),
    "an override in the cell, which no other axis decides": (
        "c = dict(lr=1, tunes=True, n=2)",
        "c.lr=[5] c.n=[3]\nif c['tunes']: c['lr'] = 2; print(c)\nc['lr'] * c['n']",
        [15],
    ),
    "a field that the last call of a chain gives": (
        "import typing\nclass C(typing.NamedTuple): lr: int = 1\nc = C()._replace(lr=2)",
        "c.lr=[5]\n-c.lr",
        [-5],
    ),
    "one of two copies": (
        "base = dict(lr=1)\nprint(base['lr'])\nb, n = dict(**base), 1\nc = dict(**base)",
        "c.lr=[5]\nc['lr'] - b['lr']",
        [4],
    ),
    "a copy of a base that is only printed": (
        "base = dict(lr=1)\nc = dict(**base)",
        "c.lr=[5]\nprint(base['lr'])\n-c['lr']",
        [-5],
    ),
    "one of two names, of which the job reads no other": ("h = w = 1", "h=[5]\n-h", [-5]),
    "both of two names": ("h = w = 1", "h=[5] w=[3]\nh * w", [15]),
    "a field that a branch would have overridden": (
        "class C:\n    n = 2\ntotal = C.n * 100\nif not total: C.n = 1",
        "n=[5]\ntotal + C.n",
        [505],
    ),
    "a variable that the cell would have overridden": (
        "lr = 1\nstep = lr * 2",
        "lr=[5]\nif not step: lr = 3\nlr + step",
        [15],
    ),
    "a field that a constructor's helper works from": (
        "class C:\n    def __init__(s):\n        s.lr = 1\n        s.derive()\n"
        "    def derive(s): s.least = s.lr * 10\nc = C()",
        "c.lr=[5]\nc.least",
        [50],
    ),
    "a field that a base class works from": (
        "class A:\n    lr = 1\n    least = lr * 10\nclass B(A): pass",
        "B.lr=[5]\nB.least",
        [50],
    ),
    "a field that was used before its holder was copied": (
        "c = {'lr': 1}\nstep = c['lr'] * 2\nc = {**c, 'n': 3}",
        "lr=[5]\nstep + c['lr']",
        [15],
    ),
    "a field that an update scales": (
        "c = {'lr': 1}\nc.update(lr=c['lr'] * 4)",
        "c.lr=[5]\n-c['lr']",
        [-20],
    ),
    "a literal inside an expression": (
        "d = [1]\nif (k := 1) > 2: d = d * 2",
        "k=[5] n=[3]\nr = d * (n := 1)\nlen(r) * k * n",
        [90],
    ),
    "a field of settings that a function makes": (
        DERIVES + "def get(): return C()\nc = get()",
        "c.lr=[5]\nc.least",
        [50],
    ),
    "a field of settings inside others": (
        DERIVES + "@dataclass\nclass D:\n    c: C = field(default_factory=C)\nd = D()",
        "d.c.lr=[5]\nd.c.least",
        [50],
    ),
    "a field that is given by **": (
        DERIVES + "c = C(**dict([('lr', 2)]))",
        "lr=[5]\nc.lr + c.least",
        [55],
    ),
    "a field that a copy scales": (
        DERIVES + "c = C(lr=2)\nc = replace(c, lr=c.lr * 4)",
        "c.lr=[5]\nc.least",
        [200],
    ),
    "a field that a variable passes on": (
        "cfg = {'n': 1}\nn = cfg['n']\nsteps = cfg['n'] * 100",
        "n=[2]\n-n, steps",
        [(-2, 200)],
    ),
    "a field that chooses an object of its name": (
        LAYER + "cfg = {'drop': 'some'}\ndrop = Drop(5) if cfg['drop'] == 'some' else Drop(0)",
        "drop=['none']\ndrop.p",
        [0],
    ),
    "the same in the cell": (
        LAYER + "cfg = {'drop': True}",
        "drop=[False]\nif cfg['drop']: drop = Drop(5)\nelse: drop = Drop(0)\ndrop.p",
        [0],
    ),
    "a field that has a module's name": (
        "import math\ncfg = {'math': 'floor'}",
        "math=['ceil']\ngetattr(math, cfg['math'])(1.5)",
        [2],
    ),
    "the number that an attribute is made from": (
        LAYER + "class Net:\n    def __init__(self): self.drop = Drop(0.5)\nnet = Net()",
        "drop=[0.1]\nnet.drop.p",
        [0.1],
    ),
    "the number that a variable is made from": (
        LAYER + "drop = Drop(0.5)",
        "drop=[0.1]\ndrop.p",
        [0.1],
    ),
    "a variable that the cell reads before it makes an object of that name": (
        LAYER + "drop = 0.5",
        "drop=[0.25]\nfirst = -drop\ndrop = Drop(0.9)\nfirst, drop.p",
        [(-0.25, 0.9)],
    ),
    "a variable that a function computes from a number": (
        "import numpy\nsigma = numpy.sqrt(0.5)",
        "sigma=[0.25]\n-sigma",
        [-0.25],
    ),
    "a variable that is made from another kind of number": (
        LAYER + "lr = Drop(1000)",
        "lr=[0.1]\n-lr",
        [-0.1],
    ),
    "a field, and not the size that a function measures": (
        "class C: n = 1\ndef fit(rows):\n    part = rows[: C.n]\n    n = len(part)\n    return -n",
        "n=[2]\nfit([0, 0, 0])",
        [-2],
    ),
    "a variable, and not the size that a loop measures": (
        "n = 1\nparts = ['abc'[:n], 'abc'[n:]]",
        "n=[2]\nsizes = []\nfor part in parts:\n    n = len(part)\n    sizes.append(n)\nsizes",
        [[2, 1]],
    ),
    "a tuple's field that an object is given": (
        "from collections import namedtuple\np = namedtuple('P', 'lr n')(lr=1, n=4)\n"
        "class Learner:\n    def __init__(self, lr): self.lr = lr\nlearner = Learner(lr=p.lr)",
        "lr=[2]\nlearner.lr * p.n",
        [8],
    ),
    "a keyword": ("def fit():\n    return dict(lr=0.03)", "lr=[2]\nfit()", [{"lr": 2}]),
    "a keyword that has another name's value": (
        "rate = 1\nopt = dict(lr=rate)",
        "lr=[2]\nprint(lr)\nopt['lr'] * 1, rate",
        [(2, 1)],
    ),
    "a default that is passed on": (
        "def train(rate): return dict(lr=rate)\ndef main(lr=0.1): return train(lr)",
        "lr=[2]\nmain()",
        [{"lr": 2}],
    ),
    "a keyword over a default": ("def main(lr=0.1): return -lr", "lr=[2]\nmain(lr=5)", [-2]),
    "a positional literal": ("def fit(decay): return -decay\nx = fit(3)", "decay=[2]\nx", [-2]),
    "a library's positional": (
        "import textwrap",
        "width=[2]\ntextwrap.wrap('abc', 9)",
        [["ab", "c"]],
    ),
    "a local variable": ("def main():\n    lr = 5\n    return -lr", "lr=[2]\nmain()", [-2]),
    "a module's default": (
        "# axis_fit.py\ndef fit(lr=1): return -lr\n---\nimport axis_fit",
        "lr=[2]\naxis_fit.fit()",
        [-2],
    ),
    "a class's field": ("class CFG:\n    lr = 1\n    least = lr * 10", "lr=[2]\nCFG.least", [20]),
    "an option's field": (
        "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--lr', default=1)\n"
        "args = parser.parse_args([])\nopt = dict(lr=args.lr)",
        "lr=[2]\nopt, args.lr",
        [({"lr": 2}, 2)],
    ),
    "a field that a dataclass works from": (
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n    lr: int = 1\n"
        "    def __post_init__(self): self.least = self.lr * 10\na, b = C(), C()",
        "a.lr=[2]\na.least, b.least",
        [(20, 10)],
    ),
    "a constructor's own": (
        "class C:\n    def __init__(self):\n        self.n = 1\n        self.m = self.n\nc = C()",
        "c.n=[2]\nc.n, c.m",
        [(2, 2)],
    ),
    "a path through a later name": (
        "optim = {'lr': 1}\nstep = optim['lr'] * 10\nconfig = {'optim': optim}",
        "config.optim.lr=[2]\nstep",
        [20],
    ),
    "the cell's computed default": ("", "lr=[2]\nprint('x')\nlr = float(5)\n-lr", [-2]),
    "both branches": (
        "big = True\nif big:\n    lr = 1\n    s = -lr\nelse: lr = 3",
        "lr=[2]\ns",
        [-2],
    ),
    "the last of two assignments": (
        "lr = 1\nfirst = -lr\nlr = 5\nsecond = -lr",
        "lr=[2]\nfirst, second, lr + 0",
        [(-1, -2, 2)],
    ),
    "before a schedule": (
        "lr = 1",
        "lr=[2]\nseen = []\nfor n in range(2):\n    if n: lr = 9\n    seen.append(lr)\nseen",
        [[2, 9]],
    ),
    "only in some configs": ("def f(lr=1): return -lr", "[{'lr': 2}, {}]\nf()", [-2, -1]),
    "the job's config": ("", "lr=[2]\ncurrent_job().config", [{"lr": 2}]),
    "a path into an object that is used": ("class C: lr = n = 1", "C.lr=[2]\nC.n", [1]),
}


@pytest.mark.parametrize(("earlier", "cell", "results"), LANDS.values(), ids=LANDS)
def test_an_axis_lands_on_its_one_place(shared, shared_workspace, earlier, cell, results):
    text = f"{earlier or 'pass'}\n---\n%%gpu_sweep {cell}"
    assert swept(shared, shared_workspace, text) == results


@pytest.mark.heavy
def test_a_setting_that_a_block_undoes_does_not_tie_two_runs(notebook, workspace):
    text = """
        import torch
        def fit(lr):
            with torch.set_grad_enabled(True): return -lr * torch.ones(1).item()
        earlier = fit(lr=1)
        ---
        %%gpu_sweep lr=[2]
        fit(lr=1)
    """
    assert swept(notebook, workspace, text) == [-2]


@pytest.mark.heavy
def test_an_axis_reaches_the_fields_that_omegaconf_interpolates(shared, shared_workspace):
    text = """
        from omegaconf import OmegaConf
        base = OmegaConf.create({"lr": 1, "least": "${lr}"})
        cfg = OmegaConf.to_container(base, resolve=True)
        ---
        %%gpu_sweep cfg.lr=[5]
        -cfg["least"]
    """
    assert swept(shared, shared_workspace, text) == [-5]


def test_the_cell_says_where_an_axis_landed(shared, shared_workspace):
    text = "opt = [dict(lr=0.1)]\ncfg = {'n': 1}\n---\n%%gpu_sweep lr=[2] n=[3]\nopt, cfg['n'] * 2"
    said = play_notebook(shared, shared_workspace, text).stream("stdout")
    assert "lr replaces the value in `lr=0.1` on line 1 of cell In[" in said
    assert "n replaces cfg.n." in said


def test_the_cell_names_a_keyword_that_the_variable_has_won_over(shared, shared_workspace):
    text = "def f(w, lr): return w - lr\nlr = 1\nw = f(0, lr)\n---\n%%gpu_sweep lr=[2]\nf(w, lr=10)"
    said = play_notebook(shared, shared_workspace, text).stream("stdout")
    assert "lr replaces the variable, and not `lr=10` on line 2 of this cell" in said
    assert shared.value("sweep.results()") == [-12]


CANNOT_LAND = {
    "two defaults of a library": (
        "from textwrap import TextWrapper\na, b = TextWrapper(), TextWrapper(**{})",
        "width=[3]\na.width + b.width",
        ["2 places", "`TextWrapper(**{})`"],
    ),
    "the default of a lookup": (
        "def f(**options): return -options.get('lr', 1)",
        "lr=[2]\nf()",
        ["Write lr in place of `options.get('lr', 1)`"],
    ),
    "a module's class, whose default one of its objects has taken": (
        "# axes_made.py\n" + DEFAULT.format("") + "def make(): return B()\nc = make()\n---\n"
        "from axes_made import B, c",
        "B.lr=[2]\n-c.lr",
        ["`c = make()`", "already used it"],
    ),
    "a module's named tuple, which its function reads": (
        "# axes_tuple.py\nimport collections\nc = collections.namedtuple('C', 'lr')(1)\n"
        "def fit(): return c.lr\n---\nfrom axes_tuple import c, fit",
        "c.lr=[2]\nfit() - c.lr",
        ["uses the c of axes_tuple"],
    ),
    "one of two names for a value": ("h = w = 1", "h=[5]\nh * w", ["`h = w = 1`", "Write w = h"]),
    "a copy of a base that is used too": (
        "base = dict(lr=1)\nstep = base['lr'] * 2\nc = {**base, 'n': 3}",
        "c.lr=[5]\nc['lr'] - step",
        ["c.lr comes from base.lr", "`step = base['lr'] * 2`", "Sweep base.lr"],
    ),
    "a function that makes two settings": (
        "def make():\n    c = {'lr': 1}\n    c['m'] = c['lr'] * 2\n    return c\na, b = make(), make()",
        "a.lr=[5]\na['m'] - b['lr']",
        ["already used it"],
    ),
    "a copy that works from its base": (
        "b = dict(lr=len('a'))\nc = {**b, 'm': b['lr'] * 2}",
        "c.lr=[5]\nc['m'] - b['lr']",
        ["Sweep b.lr to change both"],
    ),
    "a schedule": (
        "w = 1",
        "lr=[2]\nfor i in range(4):\n    lr = 0.1 if i < 2 else 0.01\n    w -= lr * w",
        ["`lr = 0.1 if i < 2 else 0.01`", "follows its loop"],
    ),
    "two keywords that have one variable": (
        "rate = 1\na = [dict(lr=rate)]",
        "lr=[2]\na[0]['lr'] + dict(lr=rate)['lr']",
        ["2 places", "Or sweep rate."],
    ),
    "a variable that only moves the generator, and a keyword": (
        "import random\nrandom.seed(0)\nepochs = 5\nfor _ in range(epochs): random.random()\n"
        "def fit(epochs): return [random.random() for _ in range(epochs)]",
        "epochs=[1]\nfit(epochs=3)",
        ["only moves the job's random numbers", "`epochs=3`"],
    ),
    "two places": (
        "a = dict(size=64)\nb = dict(size=1000)",
        "size=[2]\na['size'] + b['size']",
        ["2 places", "(size=64)` on line 1", "(size=1000)` on line 2"],
    ),
    "two objects": (
        "a, b = {'lr': 1}, {'lr': 1}",
        "lr=[2]\na['lr'] + b['lr']",
        ["a.lr=[...]", "b.lr=[...]"],
    ),
    "a default that is overwritten": (
        "def main(lr=1):\n    lr = 5\n    return -lr",
        "lr=[2]\nmain()",
        ["2 places", "`lr = 5`"],
    ),
    "a loop's variable": (
        "",
        "lr=[2]\nfor lr in [5]: pass\nlr",
        ["`for lr in [5]: pass` on line 2"],
    ),
    "after a helper": (
        "def fit(): return lr",
        "lr=[2]\nfirst = fit()\nlr = 5\nfirst, fit()",
        ["`lr = 5` on line 3 of this cell overwrites it"],
    ),
    "in a function": (
        "def main():\n    global lr\n    lr = 5\n    return -lr",
        "lr=[2]\nmain()",
        ["`lr = 5` on line 3"],
    ),
    "the assignment that is not used": (
        "lr = 1\nstep = -lr",
        "lr=[2]\nlr = 1\nprint(lr)\nstep + 0",
        ["assigned twice", "`lr = 1` on line 2 of this cell"],
    ),
    "misspelt": ("momentum = 1", "momentun=[2]\n-momentum", ["Did you mean momentum?"]),
    "abbreviated": ("learning_rate = 1", "lr=[2]\n-learning_rate", ["Did you mean learning_rate?"]),
    "read by nothing that is needed": ("lr = 1\nopt = [lr]", "lr=[2]\n5", ["Nothing that the job"]),
    "the number of an object that nothing uses": (
        "class D:\n    def __init__(s, p): s.p = p",
        "drop=[0.1]\ndrop = D(0.5)\n1",
        ["Nothing that the job"],
    ),
    "overwritten by setattr": (
        "class C: lr = 1\nc = C()",
        "c.lr=[2]\nsetattr(c, 'lr', 7)\n-c.lr",
        ["`setattr(c, 'lr', 7)`", "overwrites it"],
    ),
    "a library's default": (
        "import textwrap",
        "width=[2]\ntextwrap.wrap('a')",
        ["add width=width"],
    ),
    "globals()": ("", "lr=[2]\n'x' in globals()", ["reads lr"]),
    "a flag": (
        "",
        "size=[2]\n!echo --size 64 --out run_{size}",
        ["`--size 64` on line 2", "{size}"],
    ),
    "a name, beside a value": (
        "def fit(name): return [name, dict(lr=0.03)['lr'] * 2]",
        "lr=[2]\nlen(fit(f'run_{lr}'))",
        ["only into a text", "`lr=0.03`"],
    ),
    "an object that the job does not use": (
        "def get(): return {'lr': 1}\nargs = get()\ndef main():\n    args = get()\n    return args",
        "args['lr']=[2]\nmain()",
        ["reads args.lr"],
    ),
    "worked out by its module": (
        "# axis_derived.py\nRATE = 1\nLEAST = RATE / 10\n---\nimport axis_derived",
        "axis_derived.RATE=[2]\naxis_derived.LEAST",
        ["`LEAST = RATE / 10` on line 2 of the module axis_derived"],
    ),
    "an option": ("", "n=[2] detach=True\nn", ["write --detach."]),
}


@pytest.mark.parametrize(("earlier", "cell", "parts"), CANNOT_LAND.values(), ids=CANNOT_LAND)
def test_an_axis_that_cannot_land_is_refused(shared, shared_workspace, earlier, cell, parts):
    error = refused(shared, shared_workspace, f"{earlier or 'pass'}\n---\n%%gpu_sweep {cell}")
    assert [part for part in parts if part not in error] == [], error


ORDINARY = {
    "made again": ("lr = 1\nopt = [lr]", "lr=[2, 3]\nopt = [lr]\nopt"),
    "rebound": ("lr = 1\nopt = [lr]\nopt = [0]", "lr=[2, 3]\nopt, lr * 1"),
    "loop variable": (
        "d = []\nfor n in range(3): d.append(n)\ne = [n for n in d]",
        "n=[2, 3]\nd, e, -n",
    ),
    "other part": (
        "class C: lr = size = 1\ndef load(c): return [c.size]\ndata = load(C)\nn = C.size",
        "C.lr=[2, 3]\ndata, n, C.lr",
    ),
    "literal elsewhere": ("", "size=[2, 3]\n[dict(size=size), dict(size=1000)]"),
    "by its text": ("", "lr=[2, 3]\nglobals()['lr']"),
    "in a command": ("", "lr=[2, 3]\nout = !echo {lr}\nlist(out)"),
    "splat": ("c = {'a': 1}\ndef f(**k): return k", "c['a']=[2, 3]\nf(**c)"),
    "own seed": ("import random", "seed=range(2)\nrandom.seed(seed)\nrandom.random()"),
    "an instance": ("class C: lr = 1\nc = C()", "C.lr=[2, 3]\n-c.lr"),
    "put in again": ("lr = 1\ngs = [{'lr': lr}]", "lr=[2, 3]\nfor g in gs: g['lr'] = lr\ngs"),
    "a path in a command": ("class C: lr = 1", "C.lr=[2, 3]\nout = !echo --lr {C.lr}\nlist(out)"),
    "made by set-up": (
        "lr = 1\nclass A:\n    def __init__(self): self.lr = lr\n---\n%%gpu_setup\na = A()",
        "lr=[2, 3]\na.lr",
    ),
    "in two steps": ("", "n=[2, 3]\nm = n + 1\nn = m * 2\nn"),
}


@pytest.mark.parametrize(("earlier", "cell"), ORDINARY.values(), ids=ORDINARY)
def test_ordinary_code_gets_none(run, earlier, cell):
    results, notices = run(f"{earlier or 'pass'}\n---\n%%gpu_sweep {cell}")
    assert results[0] != results[1] and notices == []


@pytest.mark.slow
def test_an_axis_that_made_no_difference_is_named_once_the_jobs_end(shared, shared_workspace):
    shared.run("""
        def train(a, b, c, d):
            report(curve=c); report(curve=0)
            return {"a": a, "score": b, "weights": [d]}
        sweep = launch(train, grid(a=[1, 2], b=[1, 2], c=[1, 2], d=[1, 2]), name="idle")
    """)
    assert "Notice: a made no difference to any result" in shared.run("sweep.wait();").stream(
        "stderr"
    )
    assert len(shared.value("attach('idle').notices")) == 1
    assert (
        "a made no diff"
        in shared_workspace.python("-m", "jupyter_gpujobs", "status", "idle").stdout
    )
    assert shared.value("launch(lambda a: None, grid(a=[1, 2])).wait().notices") == []
