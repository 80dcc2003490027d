"""The environment's variables and the libraries' settings are as Run All would have them."""

import pytest
from cells import play_notebook, refused, swept

READS = (
    "# {0}.py\nimport os\nEARLY = os.getenv('{0}')\ndef load(n): return os.getenv('{0}') * n\n---\n"
)
CACHED = "import functools, os\n@functools.cache\ndef get(): return {}"
RIGHT = {
    "a branch that the job does not take": (
        "on = 1\nif on: os.environ['OFF'] = '1'\n---\n%%gpu_sweep on=[0, 1]\nos.getenv('OFF'), -on",
        [(None, 0), ("1", -1)],
    ),
    "the same in a trial": (
        "#a\non = 1\n---\n#b\nif on: os.environ['TRIED'] = '1'\n---\n"
        "#b\n%%gpu_sweep on=[0]\nif on: os.environ['TRIED'] = '1'\n[os.getenv('TRIED')]",
        [[None]],
    ),
    "a line that was run twice": (
        "#a\nos.environ.update(dict.fromkeys(['TWICE'], '1'))\n---\n" * 2
        + "#s\n%%gpu_sweep n=[2]\nos.getenv('TWICE') * n",
        ["11"],
    ),
    "a line that was edited out, unless only libraries could read it": (
        "#a\nos.environ['GONE'] = os.environ['FOR_OTHERS'] = '1'\n---\n#a\npass\n---\n"
        "#s\n%%gpu_sweep n=[2]\nos.getenv('GONE'), os.getenv('_'.join(['FOR', 'OTHERS'])) * n",
        [(None, "11")],
    ),
    "a line that has moved to a module": (
        "# sets_moved.py\nimport os\ndef setup(): os.environ['MOVED'] = '1'\n---\n"
        "#a\nos.environ['MOVED'] = '1'\n---\n#a\nimport sets_moved\nsets_moved.setup()\n---\n"
        "#s\n%%gpu_sweep n=[2]\nos.getenv('MOVED') * n",
        ["11"],
    ),
    **{
        f"a line that became {line}": (
            f"#a\nos.environ['KEPT{n}'] = 'b'\n---\n#a\n{line}\n---\n"
            f"#s\n%%gpu_sweep n=[2]\nos.getenv('KEPT{n}') * n",
            ["bb"],
        )
        for n, line in enumerate(["%env KEPT0=b", "for k in ['KEPT1']: os.environ[k] = 'b'"])
    },
    "one that a loop has set again": (
        "n, os.environ['LOOP'] = 1, 'a'\nall_ = {'LOOP': 'b'}\nfor k in all_: os.environ[k] = all_[k]\n"
        "x = os.environ['LOOP'] * n\n---\n%%gpu_sweep n=[2]\nx",
        ["bb"],
    ),
    "a magic below a swept one": (
        "n = 1\nos.environ['SWEPT'] = str(n)\n%env FIXED=a\n---\n"
        "%%gpu_sweep n=[2]\nos.getenv('FIXED') + os.getenv('SWEPT')",
        ["a2"],
    ),
    "a hash seed, above a command": (
        "n = 1\nos.environ['PYTHONHASHSEED'] = str(n)\nif os.path.curdir:\n    !echo 3 > hashed.txt\n"
        "del os.environ['PYTHONHASHSEED']\n---\n%%gpu_sweep n=[2]\nint(open('hashed.txt').read()) * n",
        [6],
    ),
    "a swept one that a later line overrides": (
        "n = 1\nos.environ['LAST'] = str(n)\nos.environ['LAST'] = 'b'\n---\n"
        "%%gpu_sweep n=[2]\nos.getenv('LAST') * n",
        ["bb"],
    ),
    "an edit above a reader": (
        READS.format("EDITED") + "#a\nos.environ['EDITED'] = 'a'\n---\n"
        "#b\nfrom EDITED import load\nx, y = load(1), 0\nz = os.getenv('EDITED')\n---\n"
        "#a\nos.environ['EDITED'] = 'b'\n---\n#s\n%%gpu_sweep n=[2]\nx * n, z",
        [("bb", "b")],
    ),
    "a swept one that a module reads on import": (
        READS.format("SIZE")
        + "n = 1\nos.environ['SIZE'] = str(n)\n---\nfrom SIZE import EARLY\n---\n"
        "%%gpu_sweep n=[2]\nEARLY + '!'",
        ["2!"],
    ),
    "a default that was edited": (
        "#a\nos.environ.setdefault('DEFAULT', 'a')\n---\n#a\nos.environ.setdefault('DEFAULT', 'b')\n"
        "---\n#s\n%%gpu_sweep n=[2]\nos.getenv('DEFAULT') * n",
        ["bb"],
    ),
    "defaults from a loop that was run twice": (
        "#a\nfor t in ['LOOPED=1']:\n    k, v = t.split('=')\n    os.environ.setdefault(k, v)\n---\n"
        * 2
        + "#s\n%%gpu_sweep n=[2]\nos.getenv('LOOPED') * n",
        ["11"],
    ),
    "a default that is read and set, twice": (
        "#a\nx = os.getenv('AGAIN', 'a')\nos.environ['AGAIN'] = x\n---\n" * 2
        + "#s\n%%gpu_sweep n=[2]\nx * n",
        ["aa"],
    ),
    "an edit of one that no line spells out": (
        "KEY = 'un' + 'spelt'.upper()\n---\n#a\nos.environ[KEY] = 'a'\n---\nx = os.environ[KEY]\n---\n"
        "#a\nos.environ[KEY] = 'b'\n---\n%%gpu_sweep n=[2]\nx * n",
        ["bb"],
    ),
    **{
        f"an edit that a cache of {where} has hidden": (
            f"{getter}\n---\n#a\n{line} = 'a'\n---\n#b\nx = get()\n---\n"
            f"#a\n{line} = 'b'\n---\n#b\nx = get()\n---\n%%gpu_sweep n=[2]\nx * n",
            ["bb"],
        )
        for where, getter, line in [
            ("a global", CACHED.format("LATER"), "LATER"),
            ("a variable", CACHED.format("os.getenv('HID')"), "os.environ['HID']"),
            (
                "a module",
                "# hides.py\n" + CACHED.format("os.getenv('MOD')") + "\n---\nfrom hides import get",
                "os.environ['MOD']",
            ),
        ]
    },
    "a default that is swept": (
        "n = 1\nos.environ.setdefault('UNSET', str(n))\n---\n%%gpu_sweep n=[2]\nos.getenv('UNSET') * 2",
        ["22"],
    ),
    "a line that adds to one, and was run twice": (
        "#a\nos.environ['GROWN'] = os.getenv('GROWN', '') + 'a'\n---\n" * 2
        + "#s\n%%gpu_sweep n=[2]\nos.getenv('GROWN') * n",
        ["aa"],
    ),
    "a reader of one that was edited out": (
        "#a\nos.environ['WAS_SET'] = 'a'\n---\n#a\npass\n---\n#b\nx = os.getenv('WAS_SET', 'b')\n---\n"
        "#s\n%%gpu_sweep n=[2]\nx * n",
        ["bb"],
    ),
    **{
        f"an edit above {reader}": (
            f"#a\nos.environ['APP{n}_X'] = 'a'\n---\n#b\nx = {reader}\n---\n"
            f"#a\nos.environ['APP{n}_X'] = 'b'\n---\n#s\n%%gpu_sweep n=[2]\nx * n",
            ["bb"],
        )
        for n, reader in enumerate(
            [
                "os.getenv('APP0_' + 'x'.upper())",
                "''.join(v for k, v in os.environ.items() if k.startswith('APP1'))",
                "os.path.expandvars('$APP2_' + 'x'.upper())",
            ]
        )
    },
    **{
        f"an edit above a module that read it on import, and {how}": (
            READS.format(f"ONCE{n}")
            + f"#a\nos.environ['ONCE{n}'] = 'a'\n---\n#b\n{line}\n---\n"
            + f"#a\nos.environ['ONCE{n}'] = 'b'\n---\n#b\n{line}\n---\n"
            + f"#s\n%%gpu_sweep n=[2]\n{value} * n",
            ["bb"],
        )
        for n, (how, line, value) in enumerate(
            [
                ("is read in the job", "import ONCE0", "ONCE0.EARLY"),
                ("gave a name", "from ONCE1 import EARLY", "EARLY"),
                ("gave a value", "import ONCE2\nx = ONCE2.EARLY + ''", "x"),
                (
                    "is a function's",
                    "def f():\n    import ONCE3\n    return ONCE3.EARLY\nx = f()",
                    "x",
                ),
            ]
        )
    },
    "one that a module only writes, after a line that runs again": (
        "# hashes.py\nimport os\ndef fix(): os.environ['HASHES'] = '1'\ndef make(n): return [n]\n---\n"
        "import hashes\nn = 1\nx = hashes.make(n)\nhashes.fix()\n---\n%%gpu_sweep n=[2]\nx",
        [[2]],
    ),
}


@pytest.mark.parametrize(("text", "results"), RIGHT.values(), ids=RIGHT)
def test_variables_are_as_run_all_would_have_them(shared, shared_workspace, text, results):
    assert swept(shared, shared_workspace, text) == results


def test_a_module_cannot_read_again_what_has_since_changed(shared, shared_workspace):
    text = READS.format("SPLIT") + (
        "from SPLIT import load\nn = 1\nos.environ['SPLIT'] = 'a'\nx = load(n)\n"
        "os.environ['SPLIT'] = 'b'\n---\n%%gpu_sweep n=[2]\nx"
    )
    assert "environment variable SPLIT has changed" in refused(shared, shared_workspace, text)


def test_a_sweep_whose_name_was_taken_asks_for_another(shared, shared_workspace):
    second = "#b\n%%gpu_sweep n=[2] --wait\nopt"
    text = "n = 1\n---\n#a\n%%gpu_sweep k=[1] --wait\n-k\n---\nopt = [sweep.results(), n]\n---\n"
    assert swept(shared, shared_workspace, text + second) == [[[-1], 2]]
    assert "another name with -o" in play_notebook(shared, shared_workspace, second).error


def test_an_edited_variable_makes_only_its_readers_run_again(kernel, workspace):
    text = "#a\nos.environ['OTHER'] = 'a'\n---\nx = os.urandom(8)\n---\n#a\nos.environ['OTHER'] = 'b'\n"
    assert swept(kernel, workspace, text + "---\n%%gpu_sweep n=[2]\nx * n") == [
        kernel.value("x") * 2
    ]


@pytest.mark.parametrize(
    "line",
    [
        "os.environ['PATH'] += os.pathsep + 'nowhere'",
        "if 'guarded' not in sys.path: sys.path.insert(0, 'guarded')",
    ],
)
def test_a_second_run_that_harms_nothing_is_let_be(kernel, workspace, line):
    files = "# guarded/twin.py\nV = 1\n---\n# twin.py\nV = 2\n---\n"
    cells = (
        "#a\n{}\n---\n#b\nimport shutil, twin\nx = os.urandom(8), shutil.which('no'), twin.V\n---\n"
    )
    first = cells.format(line.rpartition(": ")[2])
    text = f"{files}{first}{cells.format(line)}%%gpu_sweep n=[2]\nx * n"
    assert swept(kernel, workspace, text) == [kernel.value("x") * 2]


def test_a_default_that_was_run_twice_makes_nothing_run_again(shared, shared_workspace):
    cell = "#a\nos.environ.setdefault('SAME', 'a')\nx = os.urandom(8)\n---\n"
    text = f"{cell}{cell}#s\n%%gpu_sweep n=[2]\nx * n"
    assert swept(shared, shared_workspace, text) == [shared.value("x") * 2]


def test_a_module_that_another_path_would_now_give_is_refused(kernel, workspace):
    cells = "#a\nimport sys\nsys.path.insert(0, '{}')\n---\n#b\nimport versioned\n---\n"
    sweep = "#s\n%%gpu_sweep n=[2]\nversioned.V * n"
    start = "# v1/versioned.py\nV = 1\n---\n# v2/versioned.py\nV = 2\n---\n" + cells.format("v1")
    assert "versioned is v2" in refused(kernel, workspace, start + cells.format("v2") + sweep)
    text = "# v3/later.py\nV = 3\n---\n# v4/later.py\nV = 4\n---\n#c\nsys.path.append('v3')\n---\n"
    text += "#c\nsys.path.append('v4')\n---\n#s\n%%gpu_sweep n=[2]\nimport later\nlater.V * n"
    assert "later is v4" in refused(kernel, workspace, text)
    assert swept(kernel, workspace, cells.format("v1") + sweep) == [2]


@pytest.mark.parametrize("shared_value", ["*rate", "[*rate, 1]", "${lr}"])
def test_a_value_that_yaml_shares_is_refused(shared, shared_workspace, shared_value):
    shared_workspace.write("shares.yaml", f"lr: &rate 1\nstep: {shared_value}\nn: 1\n")
    text = "def load(file): return dict(lr=1, step=1, n=1)\ncfg = load(open('shares.yaml'))\n---\n"
    text += "%%gpu_sweep {}\ncfg['step'] * cfg['lr'] * cfg['n']"
    assert "in shares.yaml has taken" in refused(shared, shared_workspace, text.format("lr=[2]"))
    assert swept(shared, shared_workspace, text.format("lr=[2] step=[3]")) == [6]
    assert swept(shared, shared_workspace, text.format("n=[5]")) == [5]


def test_a_magic_that_sets_a_swept_variable_is_refused(shared, shared_workspace):
    text = "lr = 1\n%env RATE=$lr\n---\n%%gpu_sweep lr=[2]\nos.getenv('RATE'), -lr"
    assert "Write that with os.environ" in refused(shared, shared_workspace, text)


def test_a_replaced_secret_is_not_stored(kernel, workspace):
    kernel.run(
        "os.environ['OLD_TOKEN'] = 'first' + '-secret-value'",
    )
    text = """
        #b
        os.environ["OLD_TOKEN"] = "second" + "-secret-value"
        ---
        #b
        %%gpu_sweep n=[2] --name kept
        len(os.environ["OLD_TOKEN"]) * n > 0
    """
    assert swept(kernel, workspace, text) == [True]
    stored = (each.read_bytes() for each in workspace.folder.rglob("*") if each.is_file())
    secret = b"-".join([b"first", b"secret", b"value"])  # this file may be frozen with the sweep
    assert not any(secret in each for each in stored)


@pytest.mark.heavy
def test_a_flag_of_pytorch_can_be_swept_off_and_a_trials_is_undone(kernel, workspace):
    cell = """
        #a
        import torch
        fast = True
        if fast: torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True
        w = torch.nn.Linear(1, 1).weight * fast
        ---"""
    text = f"""{cell}{cell}
        #b
        torch.set_grad_enabled(False)
        ---
        #b
        %%gpu_sweep fast=[False, True]
        torch.get_float32_matmul_precision(), torch.backends.cudnn.benchmark, w.requires_grad
    """
    assert swept(kernel, workspace, text) == [("highest", True, True), ("high", True, True)]
