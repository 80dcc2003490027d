"""Which paths the code names, and which of its guarded statements every job would run alike."""

import pytest

from jupyter_gpujobs.analysis.reading import paths

CONFIGS = [{"lr": lr, "seed": seed, "out": "runs"} for lr in (1, 2) for seed in (0, 1)]


def find(text):
    return paths.find([paths.SourceFile("cell", text)], [("ROOT", "data")], CONFIGS, (), {"net"})


@pytest.mark.parametrize(
    ("text", "kind", "pattern"),
    [
        ("save(x, os.path.join(out, 'best.pt'))", "handed", "runs/best.pt"),
        ("save(x, f'm_{lr}.pt')", "handed", "m_*.pt"),
        (
            "name = 'm_{}_{}'.format(lr, seed); save(x, Path(ROOT) / name)",
            "particular",
            "data/m_*_*",
        ),
        ("save(x, 'run-%d' % os.getpid())", "particular", "run-*"),
        (
            "p.add_argument('--to', default='ck'); save(args.to + '/last.h5')",
            "handed",
            "ck/last.h5",
        ),
        ("get_ipython().system('tool --out {ROOT}/o.bin >> all.log')", "handed", "data/o.bin"),
        ("pd.read_csv(f'{ROOT}/train.csv')", "read", "data/train.csv"),
    ],
)
def test_a_path_is_found_however_it_is_put_together(text, kind, pattern):
    found = find(text)
    assert pattern in getattr(found, kind) and "all.log" not in found.handed
    assert (pattern in found.common) == (kind != "particular")


GUARDS = {
    "def get(to):\n with open(to) as f: f.write(load(URL))\nif not exists(ROOT): get(ROOT)": True,
    "for name in ('a',):\n path = f'{name}.zip'\n if not exists(path): urlretrieve(name, path)": True,
    "if not exists(f'f{lr}'): save(f'f{lr}', lr)": True,
    "DataLoader(MNIST(ROOT, download=True, transform=Resize(lr)), batch_size=lr)": True,
    "class D:\n def __init__(self, r='d'): self.r = r\n def f(self): MNIST(self.r, download=True)": True,
    "if not exists('f'): save('f', lr)": False,
    "def make(): return lr\nif not exists('f'): save('f', make())": False,
    "def keep(): save('f', net)\nif not exists('f'): keep()": False,
    "m = Net()\nif not exists('f'): save('f', m)": False,
    "w = 1\nif lr > 1: w = 2\nif not exists('f'): save('f', w)": False,
    "def f():\n if exists('f'): return\n save('f', Net().fit())": False,
}


@pytest.mark.parametrize(("text", "is_alike"), GUARDS.items())
def test_a_fill_is_shared_only_if_every_job_would_make_the_same(text, is_alike):
    assert [guard[3] for guard in find(text).guards["cell"]] == [is_alike]
