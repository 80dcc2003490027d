"""Each job has what Run All would give it, or the launch is refused."""

import pytest
import random_notebooks
from cells import play_notebook, refused, swept
from harness import until

SCALED = (
    "from dataclasses import dataclass\n@dataclass\nclass C:\n    lr: int = 1\n"
    "    def __post_init__(s): s.lr *= 4\n"
)
HOLDS = "class C:\n    def __init__(s, a): s.a = a\n    def grow(s): s.a.extend([1] * k)\n"
# Each is a notebook that ends in a sweep, and that sweep's results.
ROWS = "k, a, b = 0, {'n': 0}, {'n': 0}\n"
CACHED = "import functools\nk = 0\nload = functools.cache(lambda: ([1], [2]))\n"
SETTINGS = (
    "import functools\n@functools.lru_cache(2)\ndef settings(): return {'k': 0}\n"
    "def build(): return settings()['k'] * 2"
)
RIGHT = {
    **{
        f"what is built from the cached settings of {where}, after `{line}`": (
            f"{home}\n---\nk = 0\n{line}\n---\nm = build()\n---\n%%gpu_sweep k=[3]\nm",
            [6],
        )
        for where, home in {
            "the notebook": SETTINGS,
            "a module": f"# plan_once.py\n{SETTINGS}\n---\nfrom plan_once import *",
        }.items()
        for line in ("own = settings(); own['k'] = k", "settings()['k'] = k")
    },
    "`+=` on a part of a cached result": (
        f"{CACHED}x, y = load()\nx += [5]\n---\n%%gpu_sweep k=[1]\nload()[0], k",
        [([1, 5], 1)],
    ),
    "`+=` on a cached result, in the cell": (
        f"{CACHED}x, y = load()\n---\n%%gpu_sweep k=[1]\nx += [k]\nload()[0]",
        [[1, 1]],
    ),
    "a generator that reads an integer too long to print": (
        "big = 10**5000\nrows = (big % 7 + n for n in range(9))\n---\n%%gpu_sweep k=[1]\nnext(rows) * k",
        [10**5000 % 7],
    ),
    "a callback that changed nothing": (
        f"{ROWS}def put(row): row['n'] = k\n---\nout = list(map(put, [a, b]))\n---\n"
        "%%gpu_sweep k=[1]\nb, k",
        [({"n": 1}, 1)],
    ),
    **{
        f"a change to the rows that `{rows}` would have had": (
            f"import collections\n{ROWS}first, rest = [a], [b]\n---\nrows = {rows}\n---\n"
            "b['n'] = 7\n---\n%%gpu_sweep k=[1]\nrows[-1]",
            [{"n": 7}],
        )
        for rows in ("first + rest[:k]", "collections.deque(rest, maxlen=k)")
    },
    "a module's function that is named like a logger": (
        "# plan_logs.py\ndef log_scale(row, keys):\n    for key in keys: row[key] = 9\n---\n"
        f"import plan_logs\n{ROWS}plan_logs.log_scale(a, 'n'[:k])\n---\n%%gpu_sweep k=[1]\na, k",
        [({"n": 9}, 1)],
    ),
    "a shuffle that was switched off": (
        "import functools, random\nrandom.seed(0)\nk = 0\n"
        "pick = functools.partial(lambda draw, shuffle: shuffle and draw(), random.random)\n"
        "---\nfirst = pick(shuffle=k)\n---\n%%gpu_sweep k=[1]\nround(random.random(), 3), k",
        [(0.758, 1)],
    ),
    "a shuffle that no axis decides, above a load that saves": (
        "import numpy\nnumpy.random.seed(0)\nk, on = 0, True\nloader = dict(size=k, shuffle=on)\n---\n"
        "def load():\n    numpy.save('rows', x := numpy.random.rand())\n    return x\nx = load()\n---\n"
        "%%gpu_sweep k=[2]\nround(x, 2), loader['size']",
        [(0.55, 2)],
    ),
    "a draw beside a plot, in a branch that was not taken": (
        "import random\nfrom IPython.display import Pretty\nk, rng = 0, random.Random(0)\n---\n"
        "if k: Pretty(str(rng.random()))\n---\n%%gpu_sweep k=[1]\nround(rng.random(), 3), k",
        [(0.758, 1)],
    ),
    **{
        f"`{save}` into memory": (
            f"import io, json, numpy, pandas, sqlite3\nk, own = 0, {made}\n---\n{save}\n---\n"
            f"%%gpu_sweep k=[3]\n{load}",
            [[3]],
        )
        for made, save, load in (
            ("io.StringIO()", "json.dump([k], own)", "json.loads(own.getvalue())"),
            ("io.BytesIO()", "numpy.save(own, [k])", "own.seek(0)\nnumpy.load(own).tolist()"),
            (
                "sqlite3.connect(':memory:')",
                "pandas.DataFrame({'a': [k]}).to_sql('t', own)",
                "pandas.read_sql('select a from t', own).a.tolist()",
            ),
        )
    },
    "no epochs of a function that could also save": (
        "import numpy\nk, w = 0, [0]\ndef fit(w, n, path=None):\n    for _ in range(n): w[0] += 1\n"
        "    if path: numpy.save(path, w)\n---\nfit(w, k)\n---\n%%gpu_sweep k=[2]\nw, k",
        [([2], 2)],
    ),
    **{
        f"a loop over `{rows}`, which changed nothing": (
            f"import itertools\n{ROWS}def both(*rows): return list(rows)\n---\n"
            f"for row in {rows}: row['n'] = k\n---\n%%gpu_sweep k=[1]\nb, k",
            [({"n": 1}, 1)],
        )
        for rows in (
            "[r for r in (a, b) if r]",
            "[a] + [b]",
            "itertools.chain([a], [b])",
            "both(a, b)",
        )
    },
    "a save that was not made": (
        "import numpy\nk, SAVE = 0, False\nw = numpy.ones(1) * k\nif SAVE: numpy.save('w', w.copy())\n"
        "---\n%%gpu_sweep k=[1]\nw.tolist()",
        [[1]],
    ),
    "what another value holds is not freed": (
        "import os, tempfile\nk = 0\nown = tempfile.TemporaryDirectory(str(k))\nheld = [own]\n"
        "path = own.name\ndel own\n---\n%%gpu_sweep k=[1]\nos.path.exists(path), k",
        [(True, 1)],
    ),
    "a bar that an earlier cell made": (
        "import tqdm\nk, bar = 0, tqdm.tqdm(total=9)\n---\n%%gpu_sweep k=[2]\nbar.update(k)\nbar.n",
        [2],
    ),
    "`+=` on what the axis has chosen": (
        "k, a, b = 0, [0], [1]\nx = b if k else a\n---\nb += [2]\nb += [3]\n---\n%%gpu_sweep k=[1]\nx",
        [[1, 2, 3]],
    ),
    "a change to what a key has chosen": (
        f"{ROWS}b['n'] = 1\nbest = min([a, b], key=lambda r: abs(r['n'] - k))\n---\n"
        "best['n'] += 5\n---\n%%gpu_sweep k=[1]\nb, k",
        [({"n": 6}, 1)],
    ),
    "a change to what a generator was given": (
        "k, d = 0, [1]\ndef batches(rows):\n    while True: yield rows[0]\nit = batches(d)\n---\n"
        "d[0] = 2\n---\n%%gpu_sweep k=[1]\nnext(it), k",
        [(2, 1)],
    ),
    "a change under a sliding window": (
        "import numpy\nk, s = 0, numpy.arange(3)\n"
        "W = numpy.lib.stride_tricks.sliding_window_view(s, 2)\n---\ns += k + 1\n---\n"
        "%%gpu_sweep k=[1]\nW[0].tolist()",
        [[2, 3]],
    ),
    "a trial's change to the default of a module's function": (
        "# tracking.py\ndef track(v, seen=[]): return seen.append(v) or seen\n---\n"
        "from tracking import track\nk = 0\n---\n#s\ntrack(k)\n---\n#s\n%%gpu_sweep k=[1]\ntrack(k)",
        [[1]],
    ),
    "a generator that is such a default": (
        "# noisy.py\nimport random\ndef noise(own=random.Random(0)): return own.randrange(100)\n---\n"
        "from noisy import noise\nk, first = 0, noise()\n---\n%%gpu_sweep k=[1]\nnoise(), k",
        [(97, 1)],
    ),
    "draws that a module makes only for the swept value": (
        "# drawing.py\nimport random\ndef make(n): return [random.randrange(100) for _ in range(n)]\n"
        "---\nimport drawing, random\nk = 0\nrandom.seed(0)\nextra = drawing.make(k)\n---\n"
        "%%gpu_sweep k=[1]\nrandom.randrange(100), k",
        [(97, 1)],
    ),
    "values for one thread or context": (
        "import contextvars, threading\nk, own = 0, threading.local()\n"
        "mode = contextvars.ContextVar('mode', default='')\n---\nown.n = 2\nmode.set('eval')\n---\n"
        "%%gpu_sweep k=[1]\ngetattr(own, 'n', 0) * k, mode.get()",
        [(2, "eval")],
    ),
    **{
        f"what is made again is freed by `{line}`": (
            "import weakref\nclass Net: pass\nk, other = 0, [0]\nteacher = Net(); teacher.k = k\n"
            f"alive, logits = weakref.ref(teacher), teacher.k * 2\n{line}\n---\n"
            "%%gpu_sweep k=[1]\nlogits, alive() is None",
            [(2, True)],
        )
        for line in ("del other, teacher", "teacher = None")
    },
    "a loop over functions, of which there were none": (
        "k, d = 0, [1]\ndef fill(x): return x.append(2)\nsteps = [fill] if k else []\n"
        "r = [s(d) for s in steps]\n---\n%%gpu_sweep k=[1]\nd",
        [[1, 2]],
    ),
    "the same in a helper, and on a global": (
        "k, d = 0, [1]\ndef fill(): d.append(2)\nsteps = [fill] if k else []\n"
        "def apply(fs): return [f() for f in fs]\nr = apply(steps)\n---\n%%gpu_sweep k=[1]\nd",
        [[1, 2]],
    ),
    "a global that a helper's helper would have changed": (
        "k, d = 0, [1]\ndef fill(): d.append(2)\ndef prepare(): fill()\nif k: prepare()\n---\n"
        "%%gpu_sweep k=[1]\nd * k",
        [[1, 2]],
    ),
    "a library's call for a result, which was not made": (
        "import heapq\nk, d = 0, [1, 2]\nif k: top = heapq.heappop(d)\n---\n%%gpu_sweep k=[1]\nd",
        [[2]],
    ),
    **{
        f"a library's call that {why}": (
            f"from heapq import heappop as take\nn, d, out = 1, [1, 2, 3], [0]\n{line}\n---\n"
            "%%gpu_sweep n=[2]\nlen(d) * n",
            [4],
        )
        for why, line in {
            "a loop's variable skipped": "for i in range(n):\n    if i: top = take(d)",
            "would have been added to a list": "for i in range(n):\n    if i: out.append(take(d))",
            "came after a break": "for i in range(3):\n    if i >= n - 1: break\n    top = take(d)",
            "handles an error": "try: x = 1 / (2 - n)\nexcept ZeroDivisionError: x = take(d)",
            "a function skipped": "import heapq\ndef f(): return n > 1 and heapq.heappop(d)\nr = f()",
        }.items()
    },
    **{
        f"a change of nothing, {how}": (
            f"k, d = 0, [1]\n{code}\n---\n%%gpu_sweep k=[1]\nd * k",
            [[1, 1]],
        )
        for how, code in {
            "by a constructor": "class C:\n    def __init__(s, a):\n        s.a = a\n"
            "        s.a.extend([1] * k)\nn = len(C(d).a)",
            "by a new object's method": HOLDS + "n = C(d).grow()",
            "by a function's own object": HOLDS + "def f(x):\n    c = C(x)\n    c.grow()\nn = f(d)",
            "through *": "def f(*all):\n    for a in all: a *= k + 1\nn = f(d)",
            "through **": "def f(a): a *= k + 1\nn = f(**dict(a=d))",
            "through a partial": "import functools\ndef f(n, a): a *= n + 1\n"
            "g = functools.partial(f, k)\nn = g(d)",
        }.items()
    },
    "changes of nothing to what definitions hold": (
        "k = 0\ndef counter():\n    n = 0\n    def add(d):\n        nonlocal n\n        n += d\n"
        "        return n\n    return add\nadd = counter()\n"
        "def log(n, all=[]):\n    all.extend(range(n))\n    return len(all)\n"
        "class C:\n    all = []\n    def __init__(s, n): s.all.extend(range(n))\n"
        "a = add(k)\nb = log(k)\nc = C(k)\n---\n%%gpu_sweep k=[2]\nadd(k), log(0), len(C.all)",
        [(4, 2, 2)],
    ),
    "a field beside one that a later cell set, after a replaced run had changed it": (
        "d = {'p': [1], 'n': 0}\n---\n#a\nd['p'].append(9)\n---\nd['n'] = 1\n---\np = d['p']\n---\n"
        "#a\npass\n---\n%%gpu_sweep k=[2]\np * k",
        [[1, 1]],
    ),
    "a field that a module's base class works from": (
        "# based.py\nimport dataclasses\n@dataclasses.dataclass\nclass Base:\n    lr: int = 1\n"
        "    def __post_init__(s): s.m = s.lr * 10\n---\nimport based, dataclasses\n"
        "@dataclasses.dataclass\nclass C(based.Base): n: int = 2\nc = C()\n---\n"
        "%%gpu_sweep c.lr=[5]\n-c.m",
        [-50],
    ),
    "a conversion that gives the array itself": (
        "import numpy as np\nkind, x = 'f4', np.zeros(3)\ny = np.asarray(x, kind)\ny[0] = 5\n---\n"
        "%%gpu_sweep kind=['f8']\nfloat(x.sum()), kind.upper()",
        [(5.0, "F8")],
    ),
    **{
        f"a function that is found by its name, in place of {first}": (
            f"d, name = [1], {first!r}\ndef leave(): pass\ndef fill(): d.append(2)\n"
            "r = globals()[name]()\n---\n%%gpu_sweep name=['leave', 'fill']\nd, name.upper()",
            [([1], "LEAVE"), ([1, 2], "FILL")],
        )
        for first in ("leave", "fill")
    },
    "edited files whose names are put together": (
        "# part.py\n1\n---\nimport glob\ncfg, files = {'at': 'part.py'}, ['part.py']\n"
        "def load(name): return int(open(f'{name}.py').read())\n---\n"
        "a = int(open(cfg['at']).read())\nb = load('part')\nc = [int(open(f).read()) for f in files]\n"
        "d = [int(open(f).read()) for f in glob.glob('par*.py')]\n---\n# part.py\n77\n---\n"
        "%%gpu_sweep n=[2]\na * n, b, c, d",
        [(154, 77, [77], [77])],
    ),
    **{
        f"a file that was added to a folder, as {listing} lists it": (
            f"# listed{n}/a/one.py\n1\n---\nimport glob, os, pathlib\ntop = 'listed{n}'\n"
            f"found = len({listing})\n---\n# listed{n}/a/two.py\n2\n---\n%%gpu_sweep n=[3]\nfound * n",
            [6],
        )
        for n, listing in enumerate(
            [
                "glob.glob(f'{top}/*/*.py')",
                "os.listdir(os.path.join(top, 'a'))",
                "[*pathlib.Path(top).rglob('*.py')]",
                "[*(pathlib.Path(top) / 'a').iterdir()]",
                "[f for _, _, names in os.walk(top) for f in names]",
            ]
        )
    },
    "an edit of the last of many files": (
        "import glob, os\nos.makedirs('many', exist_ok=True)\n"
        "paths = [f'many/{n}.py' for n in range(100)]\n"
        "for path in paths: os.path.exists(path) or open(path, 'w').write('0')\n---\n"
        "def load(path): return int(open(path).read())\n"
        "a = sum(load(path) for _, path in enumerate(paths))\n"
        "b = sum(load(path) for path in glob.glob('many/*'))\n"
        "c = sum(load(f'many/{n}.py') for n in range(100))\n"
        "import numpy as np\nd = int(sum(map(np.loadtxt, paths)))\n"
        "import fileinput\nread_all = fileinput.input\ne = sum(map(int, read_all(paths)))\n---\n"
        "# many/99.py\n7\n---\n%%gpu_sweep n=[2]\na * n, b, c, d, e",
        [(14, 7, 7, 7, 7)],
    ),
    **{
        f"settings that a sibling module reads, as {kind}": (
            f"# conf{n}.py\n{made}\n---\n# data{n}.py\nfrom conf{n} import cfg\n"
            f"def load(): return [0] * {size}\n---\n# model{n}.py\nfrom conf{n} import cfg\n"
            f"TABLE = [0] * {size}\n---\nfrom conf{n} import cfg\nfrom data{n} import load\n"
            f"n = 3\n{size} = n\n---\nimport model{n}\nx = load()\n---\n"
            f"%%gpu_sweep n=[5]\nlen(x), len(model{n}.TABLE)",
            [(5, 5)],
        )
        for n, (kind, made, size) in enumerate(
            [
                ("a class", "class cfg: size = 1", "cfg.size"),
                ("a dict", "cfg = {'size': 1}", "cfg['size']"),
            ]
        )
    },
    "a sibling module's setting, edited after it was used": (
        "# conf.py\nclass CFG: size = 1\n---\n# data.py\nfrom conf import CFG\n"
        "def load(): return [0] * CFG.size\n---\n#a\nfrom conf import CFG\nfrom data import load\n---\n"
        "#b\nCFG.size = 2\n---\n#c\nx = load()\n---\n#b\nCFG.size = 4\n---\n"
        "#s\n%%gpu_sweep n=[5]\nlen(x) * n",
        [20],
    ),
    "a trial's change to a module that only another module names": (
        "# tracker.py\nbest = [0]\n---\n# trains.py\nfrom tracker import best\n"
        "def fit(w):\n    best.append(w)\n    return max(best)\n---\n"
        "#a\nfrom trains import fit\nw = 5\n---\n#b\nfit(w)\n---\n#b\n%%gpu_sweep w=[3]\nfit(w)",
        [3],
    ),
    "imports and sizes that are run again, after a later cell's changes": (
        "# options.py\nN = 1\n---\n#a\nimport options\nx = [1]\n---\n"
        "#b\nimport options\nm = len(x)\n---\n#c\noptions.N, x = 5, [2]\n---\n"
        "#b\nimport options\nm = len(x)\n---\n#s\n%%gpu_sweep n=[3]\noptions.N * n * m",
        [15],
    ),
    "folders that later lines have added to, and emptied": (
        "import shutil\nos.makedirs('kinds/cat'), os.makedirs('runs/a')\n"
        "kinds, runs = os.listdir('kinds'), 1\nruns = os.listdir('runs')\n"
        "os.makedirs('kinds/val')\nshutil.rmtree('runs')\n---\n%%gpu_sweep n=[1]\nkinds * n, runs",
        [(["cat"], ["a"])],
    ),
    "a module that saves what it loads, and never names the swept field": (
        "# rates.py\nLR, SIZE = 1, 2\n---\n# loads.py\nimport rates\n"
        "def load(): return open('loaded.txt', 'w').write('a' * rates.SIZE)\n---\n"
        "import rates\nrates.LR = 2\nfrom loads import load\nx = load()\n---\n"
        "%%gpu_sweep rates.LR=[3]\nx * rates.LR",
        [6],
    ),
    "a script that reads a module's swept field": (
        "# sizes.py\nN = 1\n---\n# prepares.py\nimport sizes\nx = sizes.N * 2\n---\n"
        "import sizes\n%run prepares.py\n---\n%%gpu_sweep sizes.N=[3]\nx, -sizes.N",
        [(6, -3)],
    ),
    "fields that a module reads through a text, and through a callback": (
        "# opts.py\nA = B = 1\n---\n# reads_opts.py\nimport opts\n"
        "def name(): return '{o.A}'.format(o=opts)\n---\n# calls_back.py\nimport opts\n"
        "def get(f): return f(opts)\n---\nimport opts, reads_opts, calls_back\n"
        "a = reads_opts.name()\n---\n%%gpu_sweep opts.A=[3]\na, calls_back.get(lambda o: o.B)",
        [("3", 1)],
    ),
    "commands that make a swept folder, and name another field": (
        "c = {'lr': 1, 'to': 'copy.txt'}\nout = f\"made/{c['lr']}\"\n!mkdir -p {out}\n"
        "!echo 4 > {c['to']}\nx = int(open(c['to']).read())\n---\n"
        "%%gpu_sweep c.lr=[2]\nos.path.isdir(out), x * c['lr']",
        [(True, 8)],
    ),
    "a conditional expression beside a read": (
        "# one.py\n1\n---\nx = int(open('one.py' if os else 'two.py').read())\n---\n"
        "%%gpu_sweep n=[2]\nx * n",
        [2],
    ),
    "a look at an item that draws only for the swept value": (
        "import random\nrandom.seed(0)\nk = 0\nclass Data:\n"
        "    def __getitem__(s, i): return i + (random.random() if k else 0)\ndata = Data()\n---\n"
        "print(data[0])\n---\nw = random.random()\n---\n%%gpu_sweep k=[1]\nround(w * k, 4)",
        [0.758],
    ),
    "an edited cell, above one that has changed its input": (
        "#a\nx = 1\n---\n#b\ny = x * 2\n---\n#c\nx = 10\n---\n#b\ny = x * 3\n---\n"
        "#s\n%%gpu_sweep n=[1]\ny * n",
        [3],
    ),
    "an inserted cell, after a pass that left the imports out, and more runs": (
        "#top\nimport math\n---\n#a\nx = [1]\n---\n#b\ny = sum(x)\n---\n"
        "#a\nx = [1]\n---\n#new\nx.append(5)\n---\n#b\ny = sum(x)\n---\n"
        "#b\ny = sum(x)\n---\n#a\nx = [2]\n---\n#s\n%%gpu_sweep n=[1]\ny * n",
        [7],
    ),
    "a cell that a pass has shown to be below the one that is run again": (
        "#a\nx = [1]\n---\n#b\ny = sum(x)\n---\n#c\nx.append(5)\n---\n" * 2
        + "#b\ny = sum(x)\n---\n#s\n%%gpu_sweep n=[1]\ny * n",
        [1],
    ),
    "a field that its class scales": (SCALED + "c = C()\n---\n%%gpu_sweep c.lr=[2]\n-c.lr", [-8]),
    "the same by its last name": (SCALED + "c = C(lr=3)\n---\n%%gpu_sweep lr=[2]\n-c.lr", [-8]),
    "the same in the cell": (SCALED + "---\n%%gpu_sweep c.lr=[2]\nc = C(3)\n-c.lr", [-8]),
    "fields that their makers scale": (
        "def get():\n    c = {'lr': 1}\n    c['lr'] *= 4\n    return c\na = get()\n"
        "class B:\n    n = 1\n    n = n * 3\n---\n%%gpu_sweep a.lr=[2] B.n=[2]\n-a['lr'], -B.n",
        [(-8, -6)],
    ),
    "values that are looked up or added to": (
        "table, act, sizes = {'a': abs, 's': str}, 'a', [1]\nact = table[act]\nsizes = [0] + sizes\n"
        "---\n%%gpu_sweep act=['s'] sizes=[[2]]\nact(sizes)",
        ["[0, 2]"],
    ),
    "the functions themselves, in place of their names": (
        "table, act = {'a': abs}, 'a'\nact = table[act]\n---\n%%gpu_sweep act=[str]\nact(-1)",
        ["-1"],
    ),
    "a script that is read and run": (
        "# scaling.py\nstep = rates[0] * 10\n---\nlr = 1\nrates = [lr]\n"
        "exec(open('scaling.py').read())\n---\n%%gpu_sweep lr=[2]\nstep",
        [20],
    ),
    "edited files that only a module names": (
        "# early.py\n1\n---\n# late.py\n1\n---\n"
        "# reads_early.py\nN = int(open('early.py').read())\n---\n"
        "# reads_late.py\nNAME = 'late.py'\nclass Data:\n    def __init__(s): s.n = read()\n"
        "def read(): return int(open(NAME).read())\n---\n"
        "from reads_early import N\nfrom reads_late import Data\nm = Data().n\n---\n"
        "# early.py\n20\n---\n# late.py\n300\n---\n%%gpu_sweep n=[1]\n(N + m) * n",
        [320],
    ),
    "a file that a cell above has saved again": (
        "#a\nopen('again.txt', 'w').write('1')\n---\n#b\nx = open('again.txt').read()\n---\n"
        "#a\nopen('again.txt', 'w').write('22')\n---\n#s\n%%gpu_sweep n=[2]\nx * n",
        ["2222"],
    ),
    "a file that was edited, and one that a cell below has overwritten": (
        "# edited.py\n1\n---\nx = open('edited.py').read()\n---\n# edited.py\n22\n---\n"
        "open('later.txt', 'w').write('3')\ny = open('later.txt').read()\n"
        "open('later.txt', 'w').write('44')\n---\n%%gpu_sweep n=[1]\n(x + y) * n",
        ["22\n3"],
    ),
    "the order of a set": (
        "words = [*map(str, range(40))]\nknown = set(words)\n"
        "codes = {word: at for at, word in enumerate(known)}\n---\n%%gpu_sweep n=[1]\n"
        "names = list(set(words))\n[names[codes[word]] for word in words] == words * n",
        [True],
    ),
    "calls for no result, which were not made": (
        "import heapq\nclass Hooks(list): register_hook = list.append\n"
        "k, heaps, hooks = 0, [[1]], Hooks()\n"
        "_ = [heapq.heappush(heap, k) for heap in heaps if k]\n"
        "if k: handle = hooks.register_hook(k)\n---\n%%gpu_sweep k=[2]\nheaps, [*hooks]",
        [([[1, 2]], [2])],
    ),
    "a loader's field that the job does not read": (
        "import json\ndef load(text):\n    c = json.loads(text)\n    c['title'] = str(c['bs'])\n"
        "    return c\ncfg = load('{\"bs\": 1}')\n---\n%%gpu_sweep cfg.bs=[2]\n-cfg['bs']",
        [-2],
    ),
    "values that are scaled or capped": (
        "cfg, n = {'lr': 1}, 1\ndef scale(c): c['lr'] *= 4\nscale(cfg)\n"
        "if n: cfg['lr'] = cfg['lr'] + 1\nn = min(n, 5)\n---\n"
        "%%gpu_sweep cfg.lr=[2] n=[9]\ncfg['lr'] + 0, n + 0",
        [(9, 5)],
    ),
    "a model that a branch would have changed": (
        "import operator\nclass Model:\n    def __init__(self): self.layers = []\n"
        "    def fit(self): ...\nmodel, k = Model(), 0\n"
        "grown = operator.iadd(model.layers, [k]) if k else None\n---\n%%gpu_sweep k=[2]\nvars(model)",
        [{"layers": [2]}],
    ),
    "an imported value that its module does not use": (
        "# flat_config.py\nBS = 1\nif __name__ == '__main__': print(BS)\n---\n"
        "from flat_config import *\nsteps = 60 // BS\n---\n%%gpu_sweep BS=[2]\nsteps",
        [30],
    ),
    "worked out earlier": ("lr = 3; step = lr * 10\n---\n%%gpu_sweep lr=[1, 2]\nstep", [10, 20]),
    "a default argument and a class body": (
        "n = 1\ndef fit(k=n): return k\nclass C: k = -n\n---\n%%gpu_sweep n=[2]\nfit(), C.k",
        [(2, -2)],
    ),
    "a branch that was not taken": (
        "freeze, layers = False, [{'on': 1}]\n"
        "if freeze:\n    for each in layers: each['on'] = 0\nn = layers[0]['on']\n---\n"
        "%%gpu_sweep freeze=[False, True]\nn",
        [1, 0],
    ),
    "by a helper's global": (
        "lr = 1\ndef make():\n    global opt\n    opt = [lr]\nmake()\n---\n%%gpu_sweep lr=[2]\nopt",
        [[2]],
    ),
    "through a method's global": (
        "t = 1\nclass Net:\n    def __call__(self): return -t\nnet = Net()\nfirst = net()\n---\n"
        "%%gpu_sweep t=[2]\nfirst",
        [-2],
    ),
    "under magics": (
        "a = 1\n%time b = a + 1\nc = %time b + 1\n---\n%%time\nd = c + 1\n---\n%%capture\ne = d + 1\n"
        "---\n%%gpu_sweep a=[10]\n%%time\n%time f = e + 1\nf",
        [15],
    ),
    "through globals()": (
        "lr = 1\nconfig = {k: globals()[k] for k in ['lr']}\n---\n%%gpu_sweep lr=[2]\nconfig['lr'] * 1",
        [2],
    ),
    "through the environment": (
        "n = 1\nos.environ['PLAN_N'] = str(n)\nseen = os.getenv('PLAN_N')\n---\n%%gpu_sweep n=[2]\nseen",
        ["2"],
    ),
    "through a module, which a trial changed too": (
        "# plan_kit.py\nlog = []\n---\nimport plan_kit\nlr = 1\nplan_kit.log.append(lr)\n---\n"
        "plan_kit.log.append(0)\nplan_kit.log\n---\n"
        "%%gpu_sweep lr=[5]\nplan_kit.log.append(0)\nplan_kit.log",
        [[5, 0]],
    ),
    "a trial with the same text": (
        "w, lr, best = [0], 1, 0\n---\nw[0] += lr; best += 1\nw, best\n---\n"
        "%%gpu_sweep lr=[2, 3]\nw[0] += lr; best += 1  # edited\nw, best",
        [([2], 1), ([3], 1)],
    ),
    "a trial that gave one name the other's object": (
        "#a\nx = [1]\nbest = [2]\n---\n#b\nx = best\n---\n#b\n%%gpu_sweep n=[3]\nx * n, best",
        [([1, 1, 1], [2])],
    ),
    "a loop that adds in place": (
        "k = 0\nx = []\nfor _ in range(2): x += [k]\n---\n%%gpu_sweep k=[1]\nx",
        [[1, 1]],
    ),
    "a large array that an earlier run of a cell has changed": (
        "#a\nimport numpy\nx = numpy.ones(10**5)\n---\n"
        + "#b\ny = numpy.add(x, 1, x).sum()\n---\n" * 2
        + "#s\n%%gpu_sweep n=[1]\nint(y) * n",
        [200_000],
    ),
    "a trial with the same id": (
        "#a\nw = [0]\n---\n#b\nw[0] += 7\n---\n#b\n%%gpu_sweep lr=[2]\nw[0] += lr\nw",
        [[2]],
    ),
    "a trial on large values": (
        "#a\nimport numpy\nx, rows = numpy.zeros(10**5), [[0] for _ in range(999)]\nrow = rows[5]\n"
        "---\n#b\nx[7] += 1; rows[5][0] += 1\n---\n#b\n%%gpu_sweep n=[2]\nint(x[7]) + n, row",
        [(2, [0])],
    ),
    "a cell that was run twice, and one that was not run again": (
        "#a\nk = 1\n---\n#b\nx = [k]\n---\n#c\nx.append(2)\n---\n#c\nx.append(2)\n---\n#a\nk = 5\n---\n"
        "#s\n%%gpu_sweep n=[1]\nx * n",
        [[5, 2]],
    ),
    "a cell that was added above one that needs it": (
        "#a\nx = 1\n---\n#b\ny = x\n---\n#new\nz = 5\n---\n#b\ny = x + z\n---\n#s\n%%gpu_sweep x=[2]\ny",
        [7],
    ),
    "a cell that was added, and then Run All": (
        "#a\nx = [1]\n---\n#b\ny = sum(x)\n---\n#new\nx.append(5)\n---\n"
        "#a\nx = [1]\n---\n#new\nx.append(5)\n---\n#b\ny = sum(x)\n---\n#s\n%%gpu_sweep n=[1]\ny * n",
        [6],
    ),
    "a cell below, which reads what the trial made": (
        "#a\nw = [0]\n---\n#b\nw[0] += 1; loss = 1\n---\n#c\nw[0] = loss * 50\n---\n"
        "#b\n%%gpu_sweep n=[2]\nw[0] += n; loss = 1\nw",
        [[2]],
    ),
    "a cell that was run twice, and binds names that it does not show": (
        "# plan_script.py\nk = 3\n---\n"
        + "#a\nfrom math import *\n%run plan_script.py\n---\n" * 2
        + "#s\n%%gpu_sweep n=[4]\nsqrt(n) * k",
        [6],
    ),
    "a cell that raised": (
        "x = [1]\n---\nx.append(2)\n1 / 0\n---\n%%gpu_sweep n=[1]\nx * n",
        [[1]],
    ),
    "half a split is no split": (
        "import random\ndef split():\n    rows = random.SystemRandom().sample(range(99), 99)\n"
        "    return rows[:50], rows[50:]\ntrain, test = split()\nfirst = test[0]\n---\n"
        "train.pop()\nlen({*train, *test}), first == test[0]\n---\n"
        "%%gpu_sweep run=range(1)\ntrain.pop()\nlen({*train, *test}), first == test[0]",
        [(98, True)],
    ),
    "a connection": (
        "import sqlite3\ndb = sqlite3.connect(':memory:')\ncursor = db.cursor()\n"
        "cursor.execute('create table t(x)')\nr = db.execute('insert into t values (5)')\n---\n"
        "%%gpu_sweep n=[2]\ndb.execute('select x * ? from t', (n,)).fetchone()",
        [(10,)],
    ),
    "a generator that has begun": (
        "rows = (x for x in range(9))\nheader = next(rows)\n---\n%%gpu_sweep n=[2]\nnext(rows) * n",
        [2],
    ),
    "a config's object, which a trial changed": (
        "#a\nnet = [0]\n---\n#b\nnet[0] += 1\n---\n#b\n%%gpu_sweep model=[net]\nmodel[0] += 1\nmodel",
        [[1]],
    ),
    "a module's function, which changed nothing": (
        "# plan_freeze.py\ndef freeze(on, n):\n    on[:n] = [0] * n\n    return n\n---\n"
        "import plan_freeze\nn, on = 0, [1, 1]\ncount = plan_freeze.freeze(on, n)\n---\n"
        "%%gpu_sweep n=[1]\non",
        [[0, 1]],
    ),
    "a table of functions, a callback, and a call that works in place": (
        "import numpy\nn, a, b, x = 0, [], [], numpy.zeros(1)\n"
        "def add(v): b.append(v)\nways = [len, lambda v: v.append(7)]\n"
        "r = ways[n](a)\ns = list(map(add, range(n)))\ny = numpy.add(x, n, x)\n---\n"
        "%%gpu_sweep n=[1]\na, b, x.tolist()",
        [([7], [0], [1])],
    ),
    "a choice from a table of classes": (
        "kind = 'a'\nmade = {'a': list, 'b': tuple}[kind]('x')\n---\n%%gpu_sweep kind=['b']\nmade",
        [("x",)],
    ),
    "a keyword that overrides a class's default": (
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n    n: int = 3\n"
        "    def __post_init__(self): self.total = self.n * 10\nc = C(n=4)\n---\n"
        "%%gpu_sweep n=[2]\nc.total",
        [20],
    ),
    "a large value that was changed and changed back": (
        "rows, n = list(range(999)), 1\nrows.reverse()\nfirst = rows[0] * n\nrows.sort()\n---\n"
        "%%gpu_sweep n=[2]\nfirst",
        [1996],
    ),
    "a module's cache, and a property that keeps its value": (
        "# plan_cache.py\nclass Data:\n    cache = None\n    def get(self, n):\n"
        "        self.cache = self.cache or n\n        return self.cache\n---\n"
        "import functools, plan_cache\nclass C:\n    v = functools.cached_property(lambda _: n)\n"
        "n, data, c = 3, plan_cache.Data(), C()\nprint(data.get(n))\nprint(c.v)\n---\n"
        "%%gpu_sweep n=[1]\ndata.get(5), c.v",
        [(1, 1)],
    ),
    "a query in a variable": (
        "import pandas\nt, q = 0, 'a > @t'\nrows = pandas.DataFrame({'a': [1, 2]}).query(q)\n---\n"
        "%%gpu_sweep t=[1]\nlen(rows)",
        [1],
    ),
    "lines that work on the axis, or did not run": (
        "n = 3\na = n * 10\nif not a: n = 1\nn *= 2\nseen = []\n"
        "for _ in 'ab': seen.append(n); n += 1\n---\n%%gpu_sweep n=[5]\na, seen",
        [(50, [10, 11])],
    ),
    "a function that has the name of argparse's": (
        "import argparse\ndef parse_args():\n    parser = argparse.ArgumentParser()\n"
        "    parser.add_argument('--n', default=1)\n    args = parser.parse_args([])\n"
        "    args.total = args.n * 10\n    return args\nargs = parse_args()\n---\n"
        "%%gpu_sweep n=[2]\nargs.n, args.total",
        [(2, 20)],
    ),
    "a file that each job saves": (
        "n = 1\n---\n%%gpu_setup\nwith open('n.txt', 'w') as f: f.write(str(n))\n---\n"
        "with open('n.txt') as f: x = f.read()\n---\n%%gpu_sweep n=[2]\nx",
        ["2"],
    ),
    "a cell below, which only looks at what the trial changed": (
        "#a\nw = []\n---\n#b\nw.append(1)\n---\n#c\nprint(w[-1]); best = min(w)\n---\n"
        "#b\n%%gpu_sweep n=[2]\nw.append(n)\nw",
        [[2]],
    ),
    "a cell below, which shows what a method gives": (
        "#a\nn = 1\nw = [n]\n---\n#b\nw.append(5)\n---\n#c\nw.index(5)\n---\n"
        "#b\n%%gpu_sweep n=[2]\nw.append(5)\nw",
        [[2, 5]],
    ),
    **{
        f"a literal field, {how}": (
            f"k = 0\n{code}\n---\nearly = c.lr * 10\n---\n%%gpu_sweep k=[2]\nearly",
            [20],
        )
        for how, code in {
            "of one class among several": "class Base: lr = 2\nclass A(Base): lr = 1\n"
            "class B(Base): pass\nc = {0: A, 2: B}[k]()",
            "of one entry of a function's table": "from argparse import Namespace\nb = Namespace(lr=2)\n"
            "def get(k):\n    all = {0: Namespace(lr=1), 2: b}\n    return all[k]\nc = get(k)",
            "that a base's constructor overwrites": "class B:\n    def __init__(s): s.lr = k\n"
            "class C(B): lr = 0\nc = C()",
            "that a cell sets on the class": "class C: lr = 0\nC.lr = k\nc = C()",
            "that a module's class computes with": "---\n# plan_scaled.py\nclass C:\n"
            "    def __init__(s, lr, k): s.lr = lr * max(k, 1)\n---\n"
            "from plan_scaled import C\nc = C(lr=1, k=k)",
        }.items()
    },
    "a cell below, which Run All Above leaves out": (
        "#a\nw = [0]\n---\n#b\nw[0] += 1\n---\n#c\nw[0] = 50\n---\n#new\nk = 3\n---\n"
        "#a\nw = [0]\n---\n#new\nk = 3\n---\n#b\nw[0] += 1\n---\n#c\nw[0] = 50\n---\n"
        "#b\n%%gpu_sweep n=[2]\nw[0] += n\nw * k",
        [[2, 2, 2]],
    ),
    "--keep": (
        "#a\nlr = 1\nw = [lr]\nv = [-lr]\n---\n#b\nw[0] += 7\n---\n"
        "#b\n%%gpu_sweep lr=[2] --keep w\nw, v",
        [([8], [-2])],
    ),
}


@pytest.mark.parametrize(("text", "results"), RIGHT.values(), ids=RIGHT)
def test_a_sweep_gives_what_run_all_gives(shared, shared_workspace, text, results):
    assert swept(shared, shared_workspace, text) == results


SHARDS = "for i in range(n): open(f'shards/{i}.txt', 'w').close()\n---\n"
REFUSED = {
    **{
        f"a draw from {rng} beside a save, in a branch that was not taken": (
            "import numpy\nnumpy.random.seed(0)\nk, rng = 0, numpy.random.default_rng(0)\n---\n"
            f"if k: numpy.save('noise', {rng}.random())\n---\n%%gpu_sweep k=[1]\n{rng}.random() * k",
            ["`numpy.save()`"],
        )
        for rng in ("numpy.random", "rng")
    },
    "no epochs of a loop that would save each": (
        "import numpy\nk, w = 0, [0]\n---\nfor _ in range(k):\n    w[0] += 1\n"
        "    numpy.save('w.npy', w)\n---\n%%gpu_sweep k=[2]\nw, k",
        ["numpy.save()"],
    ),
    **{
        f"a script that has computed with {axis}": (
            f"# computes.py\n{text}\n---\n%run computes.py\n---\n%%gpu_sweep {axis}=[3]\n-{axis}",
            ["computes.py uses its own"],
        )
        for axis, text in {
            "LR": "LR = 1\nSTEP = LR * 2",
            "N": "N = 1\ndef fit(): return N",
            "C.lr": "class C:\n    lr = 1\n    step = lr * 2",
        }.items()
    },
    "a new cell, after only the one cell above it was run again": (
        "#top\nimport math\n---\n#a\nx = [4]\n---\n#s\nx[0]\n---\n#new\nx = [2]\n---\n#a\nx = [4]\n---\n"
        "#s\n%%gpu_sweep n=[3]\nx[0] * n",
        ["may lie below it"],
    ),
    **{
        f"a cell that may have been inserted, with {line}": (
            f"#a\nx = [1]\ndef f(): return 1\n---\n#b\ny = sum(x) + f()\n---\n#new\n{line}\n---\n"
            "#b\ny = sum(x) + f()\n---\n#s\n%%gpu_sweep n=[1]\ny * n",
            [f"last ran after `{line}`", "Run All Above"],
        )
        for line in ("x.append(5)", "x = [2]", "def f(): return 2")
    },
    **{
        f"a cell's result in {name}": (
            f"n = 1\n---\n[n * 2]\n---\nv = {name}\n---\n%%gpu_sweep n=[2]\nv * n",
            ["reads a cell's result", "Assign that result to a variable"],
        )
        for name in ("_", "Out[max(Out)]")
    },
    "files that are only counted": (
        f"import glob\nos.makedirs('shards', exist_ok=True)\nn = 1\n{SHARDS}"
        "found = glob.glob('shards/*.txt')\n---\n%%gpu_sweep n=[2]\nlen(found) * n",
        ["reads shards", "a save does not run again"],
    ),
    "files that a loop would have saved": (
        f"import glob\nos.makedirs('shards', exist_ok=True)\nn = 0\n{SHARDS}"
        "%%gpu_sweep n=[2]\nlen(glob.glob('shards/*')) * n",
        ["reads shards", "a save does not run again"],
    ),
    "a file that a branch would have saved": (
        "n = 0\nif n: open('unsaved.txt', 'w').close()\n---\n"
        "%%gpu_sweep n=[2]\nos.path.exists('unsaved.txt') * n",
        ["reads unsaved.txt", "may save for a swept value"],
    ),
    "a file that one module's function saves and another's reads": (
        "# stages.py\ndef prepare(n): open('staged.txt', 'w').write(str(n))\n"
        "def fetch(): return open('staged.txt').read()\n---\n"
        "import stages\nn = 1\nstages.prepare(n)\nx = stages.fetch()\n---\n%%gpu_sweep n=[2]\nx * n",
        ["`stages.prepare(n)`", "staged.txt"],
    ),
    "a field that a module's loader scales": (
        "# scaled_options.py\ndef get():\n    c = {'lr': 1}\n    c['lr'] *= 4\n    return c\n---\n"
        "import scaled_options\nc = scaled_options.get()\n---\n%%gpu_sweep c.lr=[2]\n-c['lr']",
        ["`c['lr'] *= 4`", "has already used it"],
    ),
    "a field that the notebook's loader works out": (
        "import json\ndef load(text):\n    c = json.loads(text)\n    c['steps'] = 60 // c['bs']\n"
        "    return c\ncfg = load('{\"bs\": 1}')\n---\n%%gpu_sweep cfg.bs=[2]\ncfg['bs'] * cfg['steps']",
        ["`c['steps'] = 60 // c['bs']`", "has already used it"],
    ),
    "a field that a module's loader works out": (
        "# late_options.py\nfrom argparse import Namespace\ndef finish(a): a.steps = 60 // a.bs\n"
        "def get():\n    finish(a := Namespace(bs=1))\n    return a\n---\n"
        "import late_options\nargs = late_options.get()\n---\n"
        "%%gpu_sweep args.bs=[2]\nargs.bs * args.steps",
        ["`a.steps = 60 // a.bs`", "has already used it"],
    ),
    "an imported value that its module uses": (
        "# used_config.py\nBS = 1\ndef steps(): return 60 // BS\n---\nfrom used_config import *\n---\n"
        "%%gpu_sweep BS=[2]\nsteps() * BS",
        ["def steps()", "uses the BS of used_config"],
    ),
    "a module's value that another has imported": (
        "# wide_config.py\nH = 1\n---\n# wide_net.py\nfrom wide_config import *\ndef net(): return H\n"
        "---\nimport wide_config, wide_net\n---\n%%gpu_sweep wide_config.H=[2]\nwide_net.net()",
        ["`from wide_config import *`", "has already used it"],
    ),
    "a file that was saved from the axis": (
        "import pickle\nlr = 1\nwith open(f'opt{lr}.pkl', 'wb') as f: pickle.dump(lr, f)\n---\n"
        "%%gpu_sweep lr=[2]\npickle.load(open('opt1.pkl', 'rb')) + lr",
        ["reads opt1.pkl", "on line 3 of cell"],
    ),
    "a value that was loaded from such a file": (
        "import numpy\nlr = 1\nnumpy.save('w.npy', [lr])\nw = numpy.load('w.npy')\n---\n"
        "%%gpu_sweep lr=[2]\nw + lr",
        ["`w = numpy.load('w.npy')` on line 4", "reads w.npy"],
    ),
    "a file that is open for writing": (
        "log = open('log.txt', 'w')\n---\n%%gpu_sweep n=[2]\nlog.write(str(n))",
        ["wrote log.txt", "%%gpu_setup"],
    ),
    "a statement that also saves": (
        "import numpy\nlr = 1\ndef fit():\n    numpy.save('fit.npy', [lr])\n    return [lr]\nw = fit()"
        "\n---\n%%gpu_sweep lr=[2]\nw",
        ["`w = fit()` on line 6", "wrote fit.npy", "%%gpu_setup", "--keep w"],
    ),
    "a command": ("n = 1\nout = !echo {n}\n---\n%%gpu_sweep n=[2]\nlist(out)", ["runs a command"]),
    "a cell that may lie below, and shows what an axis may make a change of": (
        "#a\nimport io\nn, f = 1, io.BytesIO(b'abc')\n---\n#b\nf.read(1)\n---\n#c\nf.seek(n)\n---\n"
        "#b\n%%gpu_sweep n=[2]\nf.read(1) * n",
        ["may lie below"],
    ),
    "a cell that may lie below": (
        "#a\nw = [0]\n---\n#b\nw[0] += 1\n---\n#c\nw[0] = 50\n---\n#b\n%%gpu_sweep n=[2]\nw[0] += n\nw",
        ["`w[0] = 50` on line 1", "may lie below"],
    ),
    "a cell that may lie below, and assigns what the trial read": (
        "#a\nk = 2\n---\n#b\nk\n---\n#c\nfor k in range(9): pass\n---\n#b\n%%gpu_sweep n=[2]\nk * n",
        ["`for k in range(9): pass`", "Run All Above"],
    ),
    "a file that was overwritten later": (
        "import numpy\nn = 1\nnumpy.save('t.npy', [1])\nx = numpy.load('t.npy') * n\n"
        "numpy.save('t.npy', [9])\n---\n%%gpu_sweep n=[2]\nx",
        ["reads t.npy", "`numpy.save('t.npy', [9])` on line 5"],
    ),
    "a file in a folder called cache": (
        "import numpy\nn = 1\nos.mkdir('cache')\nnumpy.save('cache/f.npy', [n])\n---\n"
        "%%gpu_sweep n=[2]\nnumpy.load('cache/f.npy') + n",
        ["reads cache"],
    ),
    "a module that was written from the axis": (
        "n = 1\nwith open('plan_made.py', 'w') as f: f.write(f'N = {n}')\n"
        "__import__('importlib').invalidate_caches()\nimport plan_made\n---\n"
        "%%gpu_sweep n=[2]\nplan_made.N + n",
        ["reads plan_made.py"],
    ),
    "a mapped file": (
        "import numpy\nn = 3\nx = numpy.lib.format.open_memmap('m.npy', 'w+', shape=(1,))\nx += n\n"
        "---\n%%gpu_sweep n=[2]\nx[0]",
        ["wrote m.npy"],
    ),
    "a variable of the environment that was set later": (
        "n = 1\nx = os.environ.get('PLAN_LATER', 'a') * n\nos.environ['PLAN_LATER'] = 'b'\n---\n"
        "%%gpu_sweep n=[2]\nx",
        ["environment variable PLAN_LATER has changed"],
    ),
    "a value from a cell that raised": (
        "x = [1]\n1 / 0\n---\n%%gpu_sweep n=[2]\nx * n",
        ["needs x", "--keep x"],
    ),
    "a cell whose edit raised": (
        "#a\nx = [1]\n---\n#b\nx.append(2)\n---\n#b\nx.append(3)\n1 / 0\n---\n"
        "#s\n%%gpu_sweep n=[2]\nx * n",
        ["`x.append(2)`", "edited, and raised"],
    ),
    "half of what belongs together": (
        "#a\nw = [0]\nopt = {'w': w}\n---\n#b\nw[0] += 1\n---\n"
        "#b\n%%gpu_sweep n=[2] --keep opt\nopt, w * n",
        ["--keep opt", "Keep that too"],
    ),
    "a config that holds a part": (
        "#a\nnet = [[0]]\n---\n#b\nnet[0][0] += 1\n---\n#b\n%%gpu_sweep layer=[net[0]]\nlayer, net",
        ["A config holds the kernel's net"],
    ),
}


@pytest.mark.parametrize(("text", "parts"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_made_right_is_refused(shared, shared_workspace, text, parts):
    error = refused(shared, shared_workspace, text)
    assert [part for part in parts if part not in error] == [], error


# Each has what comes before a statement, that statement, and a value that it changes only for k = 1.
UNSEEN = {
    "a draw in a branch": ("r = random.Random(0)", "n = r.random() if k else 0", "r.random()"),
    "a draw of nothing": ("r = random.Random(0)", "n = r.choices('ab', k=k), 0", "r.random()"),
    "an iterator": ("it = iter('abc')", "n = len(list(zip(range(k), it)))", "list(it)"),
    "a table that grows": (
        "v = collections.defaultdict(int)",
        "n = sum(v[i] for i in range(k))",
        "len(v)",
    ),
    "a closure": (
        "def mk(n): return lambda: n.append(0) or len(n)\nc = mk([])",
        "z = [c() for _ in range(k)]",
        "c()",
    ),
    "a bound method": ("d = []", "z = list(map(d.append, range(k)))", "d"),
    "a class": (
        "class L:\n    n = 0\n    def __init__(s): type(s).n += 1",
        "z = [L() for _ in range(k)]",
        "L.n",
    ),
    "a decorator": ("d = []\ndef reg(f): d.append(1)", "if k:\n    @reg\n    def f(): pass", "d"),
    "a method by its name": ("d = [1]", "n = getattr(d, ['copy', 'pop'][k])()", "d"),
    "a function from a table": ("d, T = [1], {0: len, 1: list.pop}", "n = T.get(k)(d)", "d"),
    "an option to work in place": (
        "x = numpy.array([numpy.nan])",
        "y = numpy.nan_to_num(x, copy=not k)",
        "str(x)",
    ),
    "an empty selection": ("d = [[1], [2]]", "some = d[:k]\nfor e in some: e.append(0)", "d"),
    "one of two objects": ("c, d = [1], [2]", "e = [c, d][k]\ne.append(0)", "d"),
    "an object that a branch adds": (
        "d, e = [1], []",
        "if k: e.append(d)\nfor x in e: x.append(0)",
        "d",
    ),
    "a field by its position": (
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n    n: int = 0",
        "c = C(k)\nm = c.n * 2",
        "m",
    ),
    "a field of a preset": ("", "c = [dict(n=1), dict(n=5)][k]\nm = c['n'] * 2", "m"),
    "a field that is overridden": (
        "more = [{}, {'n': 5}]",
        "c = {'n': 3, **more[k]}\nm = c['n'] * 2",
        "m",
    ),
    "a helper that gives its argument back": (
        "d = [1]\ndef prepare(x):\n    if k: return x\n    return list(x)",
        "e = prepare(d)\ne.append(2)",
        "d",
    ),
}


@pytest.mark.parametrize(("before", "statement", "value"), UNSEEN.values(), ids=UNSEEN)
def test_what_only_the_swept_value_runs_reaches_the_job(
    shared, shared_workspace, before, statement, value
):
    def direct(k):
        exec(f"k = {k}\n{text}", names := {})
        return eval(value, names)

    text = f"import collections, random, numpy\n{before}\n{statement}"
    assert direct(0) != direct(1)
    results = swept(shared, shared_workspace, f"k = 0\n{text}\n---\n%%gpu_sweep k=[1]\n{value}, -k")
    assert results == [(direct(1), -1)]


def test_a_print_is_not_blamed_for_the_change_of_a_large_value(shared, shared_workspace):
    text = """
        n = 1
        rows = [[n] for _ in range(90)]
        a, b, c, d, e, f = ([[0] for _ in range(190)] for _ in range(6))
        rows.append([7])
        print(rows[0], len(str(rows)))
        ---
        %%gpu_sweep n=[2]
        rows[0], rows[-1]
    """
    assert swept(shared, shared_workspace, text) == [([2], [7])]
    assert shared.value("sweep[0].log") == ""


@pytest.mark.heavy
@pytest.mark.parametrize("rounds", [2, 3, 100])
@pytest.mark.parametrize(
    ("start", "place"), [("jnp.zeros(2)", "w"), ("{'a': jnp.zeros(2)}", "w['a']")]
)
def test_a_new_array_at_the_old_address_is_a_change(shared, shared_workspace, rounds, start, place):
    body = f"for _ in range({rounds}): {place} = {place} + lr\nfloat({place}[0])"
    above = f"import jax.numpy as jnp\nw, lr = {start}, 0.5"
    text = f"#a\n{above}\n---\n#b\n{body}\n---\n#b\n%%gpu_sweep lr=[2.0]\n{body}"
    assert swept(shared, shared_workspace, text) == [2.0 * rounds]


@pytest.mark.heavy
def test_so_is_a_tensors_new_memory_at_the_old_address_of_a_device(shared):
    shared.run("""
        import torch
        from jupyter_gpujobs.analysis.observing.passes import Known
        from jupyter_gpujobs.analysis.observing.walking import Walk
        def look(): return Walk(Known({}, lambda package: False)).run(w).digest
        w = torch.zeros(2, device="meta")  # where every address is 0
        first, second = look(), look()
        w.data = w + 1
    """)
    assert shared.value("first == second != look()")


# Each has a value, a trial that changes it, and what the trial gives after a restart.
TRIED = {
    "a column of texts": (
        "d = pandas.DataFrame({'s': ['a']})",
        "d['s'] = d['s'] + '!'\nd.s[0]",
        "a!",
    ),
    "a long one": (
        "d = pandas.DataFrame({'s': ['abc'] * 10**5})",
        "for _ in range(2): d['s'] = d['s'].str.swapcase().str[1:]\nd.s[0]",
        "c",
    ),
    "the names of columns": (
        "d = pandas.DataFrame({'a': [1], 'b': [2]})",
        "d.columns = list(d.columns[::-1])\nint(d.a[0])",
        2,
    ),
    "a view": (
        "x = numpy.arange(10).reshape(5, 2)\nrow = x[0]",
        "n = int(row[0])\nfor at in range(1, 5): row = x[at]\nn",
        0,
    ),
    "a NumPy number": ("d = {'y': numpy.int64(-1)}", "d['y'] -= 1\nint(d['y'])", -2),
    "a generator's children": (
        "r = numpy.random.default_rng(0)",
        "r.spawn(1)[0].bit_generator.seed_seq.spawn_key[0]",
        0,
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize(("above", "body", "result"), TRIED.values(), ids=TRIED)
def test_a_trials_change_to_a_table_or_an_array_is_seen(
    shared, shared_workspace, above, body, result
):
    cells = [
        f"#a\nimport numpy, pandas\n{above}",
        f"#b\n{body}",
        f"#b\n%%gpu_sweep run=range(1)\n{body}",
    ]
    assert swept(shared, shared_workspace, "\n---\n".join(cells)) == [result]


def test_a_branch_that_no_axis_decides_is_taken_as_it_was_seen(shared, shared_workspace):
    text = """
        import heapq
        rows, lr, compare = [1, 2], 1, True
        if compare: baseline = heapq.nsmallest(lr, rows)
        ---
        %%gpu_sweep lr=[2]
        rows * lr
    """
    assert "again" not in play_notebook(shared, shared_workspace, text).stream("stdout")
    assert shared.value("sweep.results()") == [[1, 2, 1, 2]]


@pytest.mark.slow
def test_data_is_copied_and_nothing_is_saved_or_plotted_again(shared, shared_workspace):
    text = """
        import numpy, pandas, pathlib, matplotlib.pyplot as plt
        class CFG:
            lr, size = 1, 10**5
        def load(cfg):
            print("loading")
            return numpy.ones(cfg.size), pandas.DataFrame({"text": ["a"] * 999})
        x, frame = load(CFG)
        CFG.rows = len(frame.describe())
        if not CFG.rows: CFG.size = 1
        w = x[:2] * CFG.lr
        plt.plot(w)
        numpy.save("w.npy", w)
        pathlib.Path("lr.txt").write_text(str(CFG.lr))
        ---
        w += x[0] * len(frame.head()) * CFG.rows
        w.tolist()
        ---
        %%gpu_sweep lr=[2]
        w += x[0] * len(frame.head()) * CFG.rows
        w.tolist()
    """
    said = play_notebook(shared, shared_workspace, text).stream("stdout")
    assert shared.value("sweep.results(), sweep[0].log, sweep[0].outputs") == ([[22, 22]], "", [])
    assert "runs 1 statement of In[" in said and "second here: `w = x[:2] * CFG.lr`." in said
    assert shared.value("numpy.load('w.npy').tolist(), open('lr.txt').read()") == ([1, 1], "1")


@pytest.mark.slow
def test_a_file_that_a_module_only_names_makes_nothing_run_again(shared, shared_workspace):
    text = """
        # named_output.py
        1
        ---
        # plan_loading.py
        OUTPUT = "named_output.py"
        def load_rows(): return [1]
        def train(): open(OUTPUT, "w").write("22")
        ---
        import plan_loading
        rows = plan_loading.load_rows()
        ---
        # named_output.py
        333
        ---
        %%gpu_sweep n=[2]
        rows * n
    """
    assert "again" not in play_notebook(shared, shared_workspace, text).stream("stdout")
    assert shared.value("sweep.results()") == [[1, 1]]


@pytest.mark.slow
def test_a_write_that_no_cell_shows_stops_the_job(shared, shared_workspace):
    text = """
        # plan_maker.py
        def make(n):
            with open(".".join(["made", "txt"]), "w") as file: file.write(str(n))
            return [n]
        ---
        import plan_maker
        n = 1
        made = plan_maker.make(n)
        ---
        %%gpu_sweep n=[2]
        made
    """
    play_notebook(shared, shared_workspace, text)
    assert "about to overwrite" in shared.value("sweep.wait()[0].reason")
    assert (shared_workspace.folder / "made.txt").read_text() == "1"


@pytest.mark.slow
def test_a_stale_file_stops_the_job_whatever_names_it(shared, shared_workspace):
    text = """
        import numpy
        n = 1
        for k in "ab": numpy.save(f"{k}.npy", [n])
        parts = [numpy.load(f"{k}.npy") for k in "ab"]
        ---
        %%gpu_sweep n=[2]
        parts * n
    """
    play_notebook(shared, shared_workspace, text)
    assert "a.npy, which `for k in" in shared.value("sweep.wait()[0].reason")


@pytest.mark.slow
def test_an_added_config_cannot_bring_a_key_that_the_plan_left_out(shared, shared_workspace):
    text = "n, b, c = 1, 4, 0\ns = n * 10 + b\n---\n%%gpu_sweep n=[2]\ns + c, b"
    assert swept(shared, shared_workspace, text) == [(24, 4)]
    shared.run("right, wrong = sweep.add([{'n': 5, 'c': 100}, {'n': 5, 'b': 0}]); sweep.wait();")
    assert shared.value("right.result()") == (154, 4)
    assert "b was not swept at launch" in shared.value("wrong.reason")


def test_what_an_objects_own_thread_does_is_no_change(shared, shared_workspace):
    shared.run("""
        import queue, threading
        class Log:
            def __init__(self):
                self.rows, self.written = queue.Queue(), []
                threading.Thread(target=self.write, daemon=True).start()
            def write(self):
                while not os.path.exists("go"): time.sleep(0.01)
                self.written.append(1)
                open("written", "w").close()
        log = Log()
    """)
    shared_workspace.write("go")
    until((shared_workspace.folder / "written").exists)
    shared.run("%%gpu_sweep n=[2]\nlog.rows.qsize() + n")
    assert shared.value("sweep.results()") == [2]


def test_the_plan_is_frozen_compared_and_shown(shared):
    shared.run("n = 1", cell="a")
    shared.run("ratio = 6 // n", cell="b")
    cell = "%%gpu_sweep n=[0, 2] --name x\nratio"
    shared.run(cell, cell="s")
    assert "line 1, in <module>\n    ratio = 6 // n" in shared.value("sweep.wait()[0].traceback")
    assert "# Each job first runs\n# cell In[" in shared.value("sweep.source")
    shared.run("ratio = 8 // n", cell="b")
    assert shared.value("sweep.add([{'n': 3}])[0].result()") == 2
    assert "has changed: the line `ratio = 8 // n`" in shared.fails(cell, cell="s")


@pytest.mark.slow
def test_a_resume_does_not_take_a_trial_for_a_change(shared):
    cells = {"a": "import random\nrandom.seed(1)", "b": "w = [random.random()]"}
    body = "for _ in range(2): w[0] += n\nw"
    for trials in (["n = 1\n" + body], []):
        shared.run("%reset -f")
        for key, text in [*cells.items(), *(("s", each) for each in trials)]:
            shared.run(text, cell=key)
        shared.run(f"%%gpu_sweep n=[2] --name x --wait\n{body}", cell="s")
    assert shared.value("sweep[0].attempts") == 1
    shared.run("from jupyter_gpujobs import list_sweeps")


@pytest.mark.slow
def test_a_function_gets_only_what_cannot_be_pickled_made_again(notebook):
    notebook.run("""
        import multiprocessing, sqlite3
        db = sqlite3.connect(":memory:")
        db.execute("create table t as select 5")
        def load(): return print("loading") or db.execute("select * from t").fetchone()
        rows = load()
        holder = {"db": db}
        def child(): return holder["db"].execute("select * from t").fetchone()
        def work():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return rows, holder["db"] is db, pool.apply(child)
    """)
    for _ in range(2):
        notebook.run("sweep = launch(work, [{}])")
        assert notebook.value("sweep.results(), sweep[0].log") == ([((5,), True, (5,))], "")


@pytest.mark.slow
def test_a_function_is_refused_a_value_from_the_order_of_its_set(shared):
    shared.run("""
        classes = set("abcdefgh")
        codes = {name: at for at, name in enumerate(classes)}
        labels = [codes[name] for name in "bad"]
        def decode(): return "".join(list(classes)[at] for at in labels)
        def count(): return sum(name in classes for name in codes) + len(labels)
        def joined(): return "".join(sorted([name for name in classes]))
    """)
    error = shared.finish(shared.start("launch(decode, [{}])")).error
    assert "labels follows the kernel's order of the set classes, through `codes = " in error
    assert shared.value("[launch(f, [{}]).results() for f in (count, joined)]") == [
        [11],
        ["abcdefgh"],
    ]


@pytest.mark.slow
def test_cells_before_the_extension_are_planned_from_their_text_or_refused(workspace):
    kernel = workspace.kernel(prelude="lr, n = 1, 2\nstep = lr * 10\nsizes = [n]\nsizes.append(n)")
    kernel.run("%load_ext jupyter_gpujobs")
    kernel.run("%%gpu_sweep lr=[3]\nstep, sizes")
    assert kernel.value("sweep.results()") == [(30, [2, 2])]
    error = kernel.fails("%%gpu_sweep n=[3]\nsizes")
    assert "`sizes.append(n)` on line 4 of cell In[1]" in error and "%load_ext" in error


def check_random_notebooks(shared, workspace, seeds, flags=""):
    generated = [random_notebooks.generate(seed) for seed in seeds]
    for notebook, expected in zip(
        generated, random_notebooks.run_all(workspace, generated), strict=True
    ):
        assert random_notebooks.sweep(shared, notebook, flags) == expected, str(notebook)
        if "--reuse" in flags:  # a process that had to end says so
            assert not any("process ended" in each for each in shared.value("sweep.notices"))
    shared.run("from jupyter_gpujobs import list_sweeps")


@pytest.mark.slow
def test_random_notebooks_give_what_a_plain_interpreter_does(shared, shared_workspace):
    check_random_notebooks(shared, shared_workspace, range(15))


@pytest.mark.heavy
@pytest.mark.parametrize(("seeds", "flags"), [((15, 100), ""), ((100, 130), "--reuse --gpu-ids 0")])
def test_more_random_notebooks_do(shared, shared_workspace, seeds, flags):
    check_random_notebooks(shared, shared_workspace, range(*seeds), flags)


@pytest.mark.heavy
def test_a_gradient_from_an_earlier_cell_is_there(shared, shared_workspace):
    body = "net(torch.ones(1)).backward()\nnet.weight.grad.item()"
    text = "import torch\nk, net = 3, torch.nn.Linear(1, 1)\n---\n"
    text += (
        f"loss = net(torch.ones(1)) * k\nloss.backward()\n---\n#s\n{body}\n---\n#s\n%%gpu_sweep "
    )
    assert swept(shared, shared_workspace, f"{text}n=[2]\n{body} * n") == [8]
    assert swept(shared, shared_workspace, f"#s\n%%gpu_sweep k=[5]\n{body}") == [6]


@pytest.mark.heavy
@pytest.mark.parametrize("call", ["kit.train(target, data, lr)", "kernels[0](target, lr)"])
def test_a_trials_write_to_a_device_is_undone_though_no_version_shows_it(kernel, workspace, call):
    text = f"""
        # kit.py
        def soften(target, by): target.data.mul_(by)
        def train(target, data, lr):
            soften(target, lr)
            return data.numel()
        ---
        import kit, torch
        kernels, lr = [kit.soften], 1
        target = torch.zeros(2, device="meta")
        data = torch.zeros(3, device="meta")
        ---
        #s
        score = {call}
        ---
        #s
        %%gpu_sweep lr=[2]
        score = {call}
    """
    swept(kernel, workspace, text)
    plan = kernel.value("sweep.source").partition("# Each job first runs")[2].partition("# Cell")[0]
    assert "target = torch.zeros" in plan and "data = torch.zeros" not in plan


def test_a_change_by_a_method_that_calls_its_namesake(shared, shared_workspace):
    text = """
        class Agent:
            def __init__(self, table): self.table, self.log = table, {}
            def update(self):
                self.table[0] += 1
                self.log.update(done=True)
            def learn(self, n):
                for _ in range(n): self.update()
        table = [0]
        warm = 0
        ---
        Agent(table).learn(warm)
        ---
        %%gpu_sweep warm=[2]
        table[0]
    """
    assert swept(shared, shared_workspace, text) == [2]


def test_many_classes_whose_methods_share_a_name_and_call_each_other(shared, shared_workspace):
    classes = "".join(
        f"class C{n}:\n    def step(self, by): self.part{n}.step(by)\n" for n in range(40)
    )
    text = f"""{classes}class Leaf:
    total = 0
    def step(self, by):
        if by: self.total += by
chain = [kind() for kind in ({", ".join(f"C{n}" for n in range(40))}, Leaf)]
for n in range(40): setattr(chain[n], f"part{{n}}", chain[n + 1])
first, lr = chain[0], 0
---
first.step(lr)
---
%%gpu_sweep lr=[2]
chain[-1].total"""
    assert swept(shared, shared_workspace, text) == [2]


@pytest.mark.heavy
def test_exporting_a_network_to_a_program_is_no_save(kernel, workspace):
    text = """
        import torch
        width = 2
        program = torch.export.export(torch.nn.Linear(1, width), (torch.ones(1),))
        ---
        %%gpu_sweep width=[3]
        len(program.module()(torch.ones(1)))
    """
    assert swept(kernel, workspace, text) == [3]
