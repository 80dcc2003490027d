"""An axis takes effect where the author put the value, or the sweep says why it cannot."""

import pytest
from cells import play


@pytest.fixture
def run(shared, shared_workspace):
    """Play cells that end in a sweep, and give its results and notices."""

    def run(text):
        play(shared, shared_workspace, text)
        return shared.value("sweep.results(), sweep.notices")

    yield run
    shared.run("%gpu_setup clear")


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
    assert "lr is swept, in place of `lr = 1e-3` on line 3 of this cell." in notices
    assert [each for each in notices if " is swept, in place of " not in each] == []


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
    assert "`lr = 0.1` on line 3 of the set-up cell In[" in " ".join(notices)


CANNOT_WORK = {
    "earlier cell": (
        "lr = 1\nopt = dict(rate=lr * 2)\ndef make(): return [opt]\nschedule = make()",
        "lr=[2, 3]\nschedule, lr + 0",
        [
            "schedule was computed from lr by `schedule = make()` on line 4 of cell In[",
            "%%gpu_setup",
        ],
    ),
    "default argument": (
        "steps = 1\ndef fit(n=steps): return n",
        "steps=[2]\nfit() + steps",
        ["fit was computed from steps by `def fit(n=steps): return n`"],
    ),
    "built in a loop": (
        "depth, layers = 1, []\nfor _ in range(depth):\n    layers.append(0)",
        "depth=[2]\nlayers",
        ["layers was computed from depth by `layers.append(0)` on line 3"],
    ),
    "passed whole": (
        "class C: lr = 1\nclass Net:\n    def __init__(self, c): self.rate = c.lr\nnet = Net(C)",
        "C.lr=[2]\nnet.rate",
        ["net was computed from C.lr"],
    ),
    "class body": (
        "class CFG:\n    lr = 1\n    least = lr / 10",
        "CFG.lr=[2]\nCFG.lr, CFG.least",
        ["CFG.least was computed from CFG.lr by `least = lr / 10` on line 3", "%%gpu_setup"],
    ),
    "constructor": (
        "class C:\n    def __init__(self):\n        self.n = 1\n        self.m = self.n\nc = C()",
        "c.n=[2]\nc.n, c.m",
        ["c.m was computed from c.n by `self.m = self.n`"],
    ),
    "overwritten": ("", "lr=[2]\nfor lr in [5]: pass\nlr", ["`for lr in [5]: pass` on line 2"]),
    "computed": ("", "lr=[2]\nlr = float(5)\nlr", ["`lr = float(5)` on line 2", "overwrites it"]),
    "after a helper": (
        "def fit(): return lr",
        "lr=[2]\nfirst = fit()\nlr = 5\nfirst, fit()",
        ["`lr = 5` on line 3 of this cell overwrites it"],
    ),
    "literal": (
        "def fit():\n    return dict(lr=0.03)",
        "lr=[2]\nfit()",
        ["No code in this sweep reads 'lr'", "`lr=0.03` on line 2 of cell In["],
    ),
    "literal, shown": (
        "opt = dict(learning_rate=0.03)",
        "lr=[2]\nprint(f'{lr=}')\n{'lr': lr, 'opt': opt}",
        ["may not be used", "`learning_rate=0.03` on line 1"],
    ),
    "in an object": ("class CFG: lr = 1", "lr=[2]\nCFG.lr", ["write CFG.lr=[...]"]),
    "unread path": ("class CFG: lr = n = 1", "CFG.lr=[2]\nCFG.n", ["reads 'CFG.lr'"]),
    "globals()": ("", "lr=[2]\n'x' in globals()", ["No code in this sweep reads 'lr'"]),
    "seeds itself": (
        "import random",
        "seed=range(2)\nrandom.seed(42)\nrandom.random()",
        ["`random.seed(42)` on line 2 of this cell seeds the job again", "seed made no difference"],
    ),
    "a flag": (
        "",
        "size=[2]\n!echo --size 64 --out run_{size}",
        ["`--size 64` on line 2", "Put {size}"],
    ),
    "chosen": (
        "kind = 'a'\nif kind == 'a': opt = [1]\nelse: opt = [2]",
        "kind=['b']\nprint(kind); opt",
        ["opt was computed from kind by `if kind == 'a'"],
    ),
    "put in by a loop": (
        "lr, groups = 1, [{}]\nfor g in groups: g['lr'] = lr",
        "lr=[2]\ngroups",
        ["groups was computed from lr"],
    ),
    "by a helper": (
        "lr = 1\ndef make():\n    global opt\n    opt = [lr]\nmake()",
        "lr=[2]\nopt",
        ["opt was computed from lr by `make()`"],
    ),
    "only a label": (
        "c = {'lr': 1, 'n': 2}\ndef fit(c): return dict(lr=0.03), c['n']",
        "c['lr']=[2]\nname = f'run_{c[\"lr\"]}'\nfit(c)",
        ["`lr=0.03`", "put c['lr'] in place"],
    ),
    "a function's own": (
        "def get(): return {'lr': 1}\nargs = get()\n"
        "def main():\n    args = get()\n    return args['lr']",
        "args['lr']=[2]\nmain()",
        ["makes its own args, by `args = get()` on line 4"],
    ),
    "in a function": (
        "def main():\n    global lr\n    lr = 5\n    return -lr",
        "lr=[2]\nmain()",
        ["`lr = 5`"],
    ),
    "a namesake": (
        "lr = 1\nclass CFG:\n    lr = 3\n    least = lr / 10",
        "lr=[2]\nCFG.lr",
        ["write CFG.lr=[...]"],
    ),
    "an option": ("", "n=[2] detach=True\nn", ["write --detach."]),
}


@pytest.mark.parametrize(("earlier", "cell", "parts"), CANNOT_WORK.values(), ids=CANNOT_WORK)
def test_an_axis_that_cannot_work_gets_a_notice(run, earlier, cell, parts):
    _, notices = run(f"{earlier or 'pass'}\n---\n%%gpu_sweep {cell}")
    assert [part for part in parts if part not in " ".join(notices)] == [], notices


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


def test_two_jobs_that_write_one_file_get_a_notice(run):
    _, notices = run("""
        %%gpu_sweep n=[1, 2]
        for path in ("best.txt", f"own{n}.txt", current_job().path / "best.txt", os.devnull):
            open(path, "w").close()
        !{sys.executable} -c "open('by-script.txt', 'a')"
        n
    """)
    assert [each.partition(",")[0].rpartition("/")[2] for each in notices] == [
        "best.txt",
        "by-script.txt",
    ]
    assert notices[0].startswith("Jobs 0 and 1 both wrote /") and "current_job().path" in notices[0]
